# %% [markdown]
# # Five seeds, five task orders
#
# One run can flatter a learner: the order of the tasks matters, and so do the features and the
# split. Here a seed draws all three. The tasks are pairs of scikit-learn's digits, and one
# least-squares output on 400 random ReLU features must tell even from odd.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import icl_opt as icl
from icl_opt import baselines, scenarios

images, digits = load_digits(return_X_y=True)


def run(seed):
    rng = np.random.default_rng(seed)
    features = np.maximum((images / 8 - 1) @ rng.normal(size=(64, 400)) / 8, 0)
    order = rng.permutation(np.arange(10).reshape(5, 2)).tolist()
    stream = scenarios.split(features, digits, order, labels="sign", hold_out=0.9, seed=seed)
    w = cp.Variable(400)
    learners = {
        "ideal": icl.IdealLearner(w),
        "rehearsal, 8 a task": baselines.Rehearsal(w, memory=8, seed=seed),
        "rehearsal, 2 a task": baselines.Rehearsal(w, memory=2, seed=seed),
        "sequential": baselines.Sequential(w),
    }
    tasks = stream.tasks(w, icl.families.least_squares)
    return icl.compare(
        learners, tasks, test=stream.held_out, metric=scenarios.accuracy, higher_is_better=True
    )


# %% [markdown]
# `experiment` repeats the comparison for each seed. Give it `executor=` to spread the seeds over
# processes or a Dask cluster.

# %%
result = icl.experiment(run, range(5))
print(result)
assert result.ok

# %% [markdown]
# Each measure is an array over the seeds, so learners can be compared seed by seed. The ideal
# learner ends ahead on every one, and its result varies least.

# %%
ideal, sequential = result["ideal"], result["sequential"]
assert (ideal.final > sequential.final).all()
assert ideal.final.std() == min(runs.final.std() for runs in result.values())

print(result.to_frame().pivot(index="seed", columns="learner", values="final").round(3))

# %% [markdown]
# The figure has each learner's mean accuracy on the tasks so far, in a band of one standard
# deviation.

# %%
figure, ax = plt.subplots(figsize=(7, 3.8), layout="constrained")
result.plot(ax).set_title("Split digits, over five seeds and task orders")
plt.show()

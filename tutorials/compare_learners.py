# %% [markdown]
# # Learners side by side on split digits
#
# Five tasks arrive in turn: 0 against 1, 2 against 3, and so on. They share one output, so a model
# has to tell even digits from odd ones without being told the task. The model is least squares on
# 400 random ReLU features of scikit-learn's 8 × 8 digits. With some 36 training images a task
# there are more unknowns than samples, so the tasks have common minimizers: Assumption 1 holds.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import icl_opt as icl
from icl_opt import baselines

images, digits = load_digits(return_X_y=True)
mixing = np.random.default_rng(0).normal(size=(64, 400)) / 8
features = np.maximum((images / 8 - 1) @ mixing, 0)
stream = icl.scenarios.split(features, digits, 2, labels="sign", hold_out=0.9, seed=0)

w = cp.Variable(400)
tasks = stream.tasks(w, icl.families.least_squares)
print(stream)

# %% [markdown]
# `compare` trains each learner, and scores it on every task's held-out images after every step.

# %%
learners = {
    "ideal": icl.IdealLearner(w),
    "relaxed, slack 0.02": icl.RelaxedLearner(w, 0.02),
    "sequential": baselines.Sequential(w),
    "OGD": baselines.OGD(w),
    "OGD, threshold 0.03": baselines.OGD(w, threshold=0.03),
    "rehearsal, 8 a task": baselines.Rehearsal(w, memory=8, seed=0),
    "GEM, 8 a task": baselines.GEM(w, memory=8, seed=0),
    "regularized, identity": baselines.Regularized(w, 1.0),
    "regularized, Hessian": baselines.Regularized(w, 1.0, metric="hessian"),
}
comparison = icl.compare(
    learners, tasks, test=stream.held_out, metric=icl.scenarios.accuracy, higher_is_better=True
)
print(comparison)
assert comparison.ok

# %% [markdown]
# Under Assumption 1, OGD and the Hessian penalty reach the ideal learner's point by other means.
# Sequential training forgets most. Eight images a task, or OGD's strongest directions alone, buy
# back most of that in less memory.

# %%
ideal, sequential = comparison["ideal"], comparison["sequential"]
for name in ("OGD", "regularized, Hessian"):
    assert np.allclose(learners[name].point, learners["ideal"].point, atol=1e-8)
assert ideal.final > 0.9 and ideal.final > sequential.final + 0.1
assert sequential.forgetting == max(run.forgetting for run in comparison.values())
for name in ("OGD, threshold 0.03", "rehearsal, 8 a task", "GEM, 8 a task"):
    assert sequential.final < comparison[name].final
    assert sequential.nbytes < comparison[name].nbytes < ideal.nbytes

# %% [markdown]
# The ideal learner does lose a little accuracy on held-out images. What it never forgets is the
# training loss, which stays at 0 on every task. Its memory is one direction for each independent
# sample, so here, with all samples independent, it is no smaller than the training data.

# %%
assert max(task.value(learners["ideal"].point) for task in tasks) < 1e-20

# %%
figure, panels = plt.subplots(1, 3, figsize=(9, 3.4), sharey=True, layout="constrained")
columns = {
    "final held-out accuracy, %": [100 * run.final for run in comparison.values()],
    "memory, kB": [run.nbytes / 1000 for run in comparison.values()],
    "time, ms": [1000 * run.seconds for run in comparison.values()],
}
colors = ["C0", "C0", *["lightslategray"] * 7]
for ax, (title, values) in zip(panels, columns.items(), strict=True):
    ax.bar_label(ax.barh(list(comparison), values, color=colors), fmt="%.0f", padding=2)
    ax.set(title=title, xticks=[], xlim=(0, 1.2 * max(values)))
    ax.spines[["top", "right", "bottom"]].set_visible(False)
panels[0].invert_yaxis()
plt.show()

# %% [markdown]
# # Overparameterization and forgetting
#
# Goldfarb and Hand (arXiv 2502.10442) train a linear model on task A, and then on task B, whose
# inputs are A's under a random rotation. Nothing protects A. They prove that A survives all the
# same once the number of features p is far above the number of samples n. With R the risk on A,
# and b_A and b_BA the points after A and after B, they bound three quantities:
#
# 1. R(b_A), the risk after A;
# 2. R(b_BA), the risk after B;
# 3. (R(b_BA) − R(b_A)) / (R(0) − R(b_A)), the share of what was learned that is lost again.
#
# Here we measure them, and set the ideal learner beside sequential training.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import icl_opt as icl

d, n, draws = 20, 100, 5
widths = [250, 500, 1000, 2000, 4000, 8000]


def trial(p, seed):
    """The risk after A; then, for each learner, its risk and its training loss on A after B."""
    model = icl.scenarios.LatentModel(d, n, p, seed=[p, seed])
    w = cp.Variable(p)
    a, b = model.tasks(w)
    risks, losses = [], []
    for learner in (icl.baselines.Sequential(w), icl.IdealLearner(w)):
        learner.learn(a)
        first = model.risk(learner.point)  # the same for both: A's least-norm fit
        learner.learn(b)
        risks.append(model.risk(learner.point))
        losses.append(a.value(learner.point))
    return first, *risks, *losses


means = np.array([np.mean([trial(p, seed) for seed in range(draws)], axis=0) for p in widths])
after_a, sequential, ideal, sequential_loss, ideal_loss = means.T
# The risk of 0 is 1 in this model.
sequential_share, ideal_share = ((risk - after_a) / (1 - after_a) for risk in (sequential, ideal))

print("        risk on A                      training loss on A")
print("    p   after A  sequential     ideal  sequential    ideal")
for p, row in zip(widths, means, strict=True):
    print("{:5d}  {:8.5f}  {:10.5f}  {:8.5f}  {:10.5f}  {:7.0e}".format(p, *row))

# %% [markdown]
# All three quantities fall as p grows, and at p = 8000 sequential training loses less than one
# percent of what it had learned.

# %%
for quantity in (after_a, sequential, sequential_share):
    assert np.all(np.diff(quantity) < 0)
assert sequential_share[0] > 0.2 and sequential_share[-1] < 0.01

# %% [markdown]
# The ideal learner forgets no *training* loss: it still fits A's samples to rounding. Its *risk*
# on A rises nonetheless. To fit B it moves along directions that A's samples do not see, and new
# samples of A do see them. It ends well below sequential training, but never at R(b_A).

# %%
assert ideal_loss.max() < 1e-20 < 1e-3 < sequential_loss.min()
assert np.all(after_a < ideal) and np.all(ideal < sequential / 3)

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
left.loglog(widths, sequential, "o-", color="C1", label="after B: sequential")
left.loglog(widths, ideal, "s-", color="C0", label="after B: ideal")
left.loglog(widths, after_a, "^--", color="gray", label="after A: both")
left.set(title="Risk on task A")
right.loglog(widths, sequential_share, "o-", color="C1", label="sequential")
right.loglog(widths, ideal_share, "s-", color="C0", label="ideal")
right.set(title="Share of the gain on A that is lost")
for ax in (left, right):
    ax.set_xticks(widths, map(str, widths))
    ax.set_xticks([], minor=True)
    ax.set_xlabel(f"features p  (n = {n} samples, d = {d} latent)")
    ax.legend()
plt.show()

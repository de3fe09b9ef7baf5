# %% [markdown]
# # Choosing a slack from the whole curve
#
# A classifier that is best on average can serve a small group badly. Here each group's loss must
# stay within a slack of the best that the group could have alone. `icl.frontier` solves every slack
# at once, and held-out data then pick one.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

import icl_opt as icl

rng = np.random.default_rng(0)
TRUTHS = {"large": [2, 1, 0, 0], "middle": [2, 0, 1, 0], "small": [0, 1, 0, 2]}
SIZES = {"large": 800, "middle": 200, "small": 80}


def draw(group, size):
    X = rng.normal(size=(size, 4))
    return X, rng.random(size) < expit(X @ TRUTHS[group])


w = cp.Variable(4)
data = {group: draw(group, size) for group, size in SIZES.items()}
ridge = 1e-3 * cp.sum_squares(w)
groups = [icl.families.logistic(w, *data[name], penalty=ridge, name=name) for name in data]
everyone = icl.families.logistic(w, *map(np.concatenate, zip(*data.values(), strict=True)))

# %% [markdown]
# ## The curve
#
# It starts at the least slack that all groups can meet, and ends where no bound binds, at the fit
# that is best on average. Between the solved slacks, `at` is within `gap` of the best.

# %%
curve = icl.frontier(w, everyone, groups)
print(f"slacks from {curve.slacks[0]:.3f} to {curve.slacks[-1]:.3f}, gap {curve.gap:.1e}")
assert curve.slacks[0] > 0 and not curve.multipliers[-1].any()

middle = curve.slacks[[0, -1]].mean()
direct = icl.constrained(w, everyone, list(zip(groups, curve.optima + middle, strict=True)))
assert 0 <= everyone.value(curve.at(middle)) - direct.value + 1e-12 <= curve.gap

# %% [markdown]
# ## Held-out data pick the slack
#
# Say that we want the least loss when all groups count alike. A held-out loss leaves the penalty
# out. Neither end of the curve is best at that.

# %%
held_out = [task.on(*draw(task.name, 2000), penalty=None) for task in groups]


def score(point):
    return -np.mean([task.value(point) for task in held_out])


slack, point = curve.best(score)
print(f"slack {slack:.3f}: held-out loss {-score(point):.3f}")
assert curve.slacks[0] < slack < curve.slacks[-1]

# %%
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
curve.plot(left).set_title("Training loss on everyone")
for task in held_out:
    right.plot(curve.slacks, [task.value(each) for each in curve.points], label=task.name)
right.plot(curve.slacks, [-score(each) for each in curve.points], "k", label="mean")
right.axvline(slack, color="gray", linestyle=":", label="chosen")
right.set(title="Held-out loss", xlabel="slack")
right.legend()
plt.show()

# %% [markdown]
# # Kernel interpolation, with a model that grows
#
# Each task brings a few points to interpolate, and one new coefficient for each. The ideal learner
# gets those through `extend`, and ends with the interpolant of all the points at once.
#
# No earlier task may depend on a new coefficient. So a block's functions are not the kernels at its
# points, but what is left of those after interpolating them at the earlier points. They are 0
# there. This is the Newton basis (Müller and Schaback, Journal of Approximation Theory 161, 2009).

# %%
import cvxpy as cp
import numpy as np
from scipy.spatial.distance import cdist

import icl_opt as icl

rng = np.random.default_rng(0)
sites = np.split(rng.uniform(-1, 1, size=(60, 2)), 6)


def kernel(first, second):
    return np.exp(-3 * cdist(first, second))


def truth(points):
    return np.sin(3 * points[:, 0]) * points[:, 1]


def block(t, points):
    """The functions that task t brings, at some points."""
    if t == 0:
        return kernel(points, sites[0])
    earlier = np.vstack(sites[:t])
    weights = np.linalg.solve(kernel(earlier, earlier), kernel(earlier, sites[t]))
    return kernel(points, sites[t]) - kernel(points, earlier) @ weights


def features(count, points):
    return np.hstack([block(t, points) for t in range(count)])


# %% [markdown]
# ## Learning
#
# Each new block is free until its task fixes it, so no task conflicts.

# %%
learner = icl.IdealLearner([cp.Variable(10)])
for t, points in enumerate(sites):
    if t:
        learner.extend(cp.Variable(10))
        assert learner.solutions.dim == 10
    coefficients = cp.hstack(learner.w)
    learner.learn(icl.families.least_squares(coefficients, features(t + 1, points), truth(points)))

print(learner.history)
assert not any(step.conflict for step in learner.history)

# %% [markdown]
# ## It is the batch solution

# %%
every, fresh = np.vstack(sites), rng.uniform(-1, 1, size=(500, 2))
batch = kernel(fresh, every) @ np.linalg.solve(kernel(every, every), truth(every))
continual = features(len(sites), fresh) @ np.concatenate(learner.point)
print(f"largest difference on new points: {np.abs(continual - batch).max():.1e}")
assert np.abs(continual - batch).max() < 1e-9

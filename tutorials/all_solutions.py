# %% [markdown]
# # All solutions of a lasso, and of a linear program
#
# A solver returns one optimal point, and does not say whether there are others. `icl.argmin`
# returns them all.
#
# ## Which features does the lasso really select?
#
# The target depends on features 0 and 1. Feature 5 is a copy of feature 0.

# %%
import cvxpy as cp
import numpy as np

import icl_opt as icl

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 6))
X[:, 5] = X[:, 0]
y = 3 * X[:, 0] - 2 * X[:, 1] + 0.1 * rng.normal(size=40)

w = cp.Variable(6)
fits = icl.argmin(cp.Problem(cp.Minimize(cp.sum_squares(X @ w - y) + 10 * cp.norm1(w))))

low, high = fits.bounds(w)
print(fits)
for feature in range(6):
    print(f"feature {feature}: from {low[feature]:z.3f} to {high[feature]:z.3f}")
assert fits.dim == 1

# %% [markdown]
# Feature 1 is in every solution, and features 2 to 4 are in none. Either of the twins can be
# dropped, so a solver's choice between them means nothing. Their sum is settled, and so is every
# prediction. `point`, the solution of least norm, splits the weight evenly.

# %%
assert high[1] < 0 and np.allclose([low[2:5], high[2:5]], 0)
assert np.allclose(low[[0, 5]], 0) and np.all(high[[0, 5]] > 2)
assert np.allclose(*fits.bounds(w[0] + w[5])) and np.allclose(*fits.bounds(X @ w))
assert np.isclose(fits.point[0], fits.point[5])

# %% [markdown]
# ## Which routes does a cheapest plan need?
#
# Two depots supply three shops. The second depot pays 1 more than the first to reach shop 0 or 1,
# and 2 less to reach shop 2.

# %%
cost = np.array([[2, 4, 5], [3, 5, 3]])
stock, demand = np.array([30, 40]), np.array([20, 25, 25])

plan = cp.Variable((2, 3), nonneg=True)
rules = [cp.sum(plan, axis=1) <= stock, cp.sum(plan, axis=0) == demand]
plans = icl.argmin(cp.Problem(cp.Minimize(cp.sum(cp.multiply(cost, plan))), rules))

low, high = plans.bounds(plan)
print(f"least cost {plans.values[0]:.0f}, dimension {plans.dim}")
print("least on each route:", low.round(9) + 0, "most:", high.round(9) + 0, sep="\n")
assert plans.dim == 1 and np.isclose(plans.values[0], 230)
assert np.allclose(low, [[5, 10, 0], [0, 0, 25]])
assert np.allclose(high, [[20, 25, 0], [15, 15, 25]])

# %% [markdown]
# Shop 2 is always served by the second depot, and the rest has some play. So a plan that you prefer
# for other reasons can be moved to the nearest cheapest one, and `sample` shows others.

# %%
habit = np.array([[20, 0, 10], [0, 25, 15]])
nearest = plans.project(habit)
print("the cheapest plan nearest to the habit:", nearest.round(9) + 0, sep="\n")

assert not plans.contains(habit)
for other in [nearest, *plans.sample(3, seed=0)]:
    assert np.isclose(np.sum(cost * other), 230) and np.allclose(other.sum(axis=0), demand)

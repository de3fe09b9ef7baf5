# %% [markdown]
# # Models that are nearly as good as the best
#
# The best model is often unique, and yet far from the only one that the data support. With a
# slack, `icl.argmin` returns all that come close.
#
# ## Which coefficients have a sure sign?
#
# The outcome depends on feature 0 and on feature 1. Feature 2 is nearly a copy of feature 1.

# %%
import cvxpy as cp
import numpy as np

import icl_opt as icl

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 3))
X[:, 2] = X[:, 1] + 0.1 * X[:, 2]
y = X @ [1.5, -1, 0] + rng.logistic(size=400) > 0

w = cp.Variable(3, name="w")
problem = cp.Problem(cp.Minimize(icl.families.logistic(w, X, y).loss))
assert icl.argmin(problem).dim == 0

close = icl.argmin(problem, relative_slack=0.01)
low, high = close.bounds(w)
for feature in range(3):
    print(f"feature {feature}: from {low[feature]:.2f} to {high[feature]:.2f}")
assert low[0] > 0 and np.all(low[1:] < 0) and np.all(high[1:] > 0)

# %% [markdown]
# Within 1% of the best loss, either twin can have either sign. Their sum cannot. The same call
# tells whose prediction is open to dispute: some close model puts that sample on each side.

# %%
assert close.bounds(w[1] + w[2])[1] < 0
low, high = close.bounds(X[:20] @ w)
disputed = np.flatnonzero((low < 0) & (high > 0))
print("disputed samples among the first 20:", disputed)
assert 0 < len(disputed) < 10

# %% [markdown]
# ## Giving later goals a say
#
# A portfolio is ranked by return, then risk, then a rating. The best return alone decides
# everything, and `explain` shows why: the caps on the best assets are tight.

# %%
returns, ratings = rng.uniform(0.04, 0.1, 8), rng.uniform(size=8)
exposures = rng.normal(size=(12, 8)) / 10

x = cp.Variable(8, nonneg=True, name="share")
budget, caps = cp.sum(x) == 1, x <= 0.3
budget.label, caps.label = "budget", "caps"
goals = [cp.Maximize(returns @ x), cp.Minimize(cp.norm(exposures @ x)), cp.Maximize(ratings @ x)]

strict = icl.lexicographic(goals, [budget, caps])
print(strict.explain())
assert strict.dim == 0 and strict.tight(caps).sum() == 3

# %% [markdown]
# Give up 5% of the return, and then 10% of the least risk that is left. `values` still holds the
# optimum of each goal, over what the earlier ones allow.

# %%
eased = icl.lexicographic(goals, [budget, caps], relative_slack=[0.05, 0.1, 0])
print("strict:", np.round(strict.values, 3), "eased:", np.round(eased.values, 3))
assert returns @ eased.point >= 0.95 * strict.values[0] - 1e-12
assert eased.values[1] < strict.values[1] and eased.values[2] > strict.values[2]

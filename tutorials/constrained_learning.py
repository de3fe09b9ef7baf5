# %% [markdown]
# # Constrained learning, and its multipliers as a regularizer
#
# A classifier that is best on average can serve one group worse than it need. Here a logistic
# regression predicts whether diabetes progresses more than the median, with a bound on the loss of
# each sex and each age group. The data are those of Efron, Hastie, Johnstone and Tibshirani,
# "Least Angle Regression" (2004), which scikit-learn ships.

# %%
import cvxpy as cp
import numpy as np
from sklearn.datasets import load_diabetes

import icl_opt as icl

raw, progression = load_diabetes(return_X_y=True, scaled=False)
X, y = (raw - raw.mean(axis=0)) / raw.std(axis=0), progression > np.median(progression)
age, sex = raw[:, 0], raw[:, 1]
groups = {"sex 1": sex == 1, "sex 2": sex == 2, "under 40": age < 40, "40 and over": age >= 40}

w, b = cp.Variable(10), cp.Variable()
everyone = icl.families.logistic(w, X, y, intercept=b)
parts = [everyone.subset(rows) for rows in groups.values()]

free = icl.constrained([w, b], everyone, [])
before = np.array([part.value(free.point) for part in parts])
print(dict(zip(groups, before.round(4).tolist(), strict=True)))

# %% [markdown]
# ## Bound each group's loss
#
# A multiplier is the price of a bound: how much the overall loss would fall for each unit by which
# the bound rose. It is 0 for a bound that does not bind.

# %%
bounds = before + np.array([-0.01, 0.05, -0.03, 0.05])
result = icl.constrained([w, b], everyone, list(zip(parts, bounds, strict=True)))
print(f"overall loss: {free.value:.4f} without bounds, {result.value:.4f} with them")
for name, *row in zip(groups, bounds, result.losses, result.multipliers, strict=True):
    print("{:12} bound {:.4f}  loss {:.4f}  multiplier {:.4f}".format(name, *row))

assert (result.losses <= bounds + 1e-9).all()
assert result.multipliers.max() > 0 and np.allclose(
    result.multipliers * (bounds - result.losses), 0
)

# %% [markdown]
# ## Bounds that cannot be met
#
# The error says by how much.

# %%
try:
    icl.constrained([w, b], everyone, [(part, 0.4) for part in parts])
except icl.InfeasibleError as error:
    print(error)
    fairest = 0.4 + error.min_slack

barely = icl.constrained([w, b], everyone, [(part, fairest + 1e-6) for part in parts])
assert np.isclose(barely.losses.max(), fairest, atol=2e-6)

# %% [markdown]
# ## The same answer by regularization
#
# With weights λ ≥ 0, the Lagrangian L(w) + Σ λᵢ·(Lᵢ(w) − boundᵢ) is an ordinary loss with the
# groups' losses as penalties. Dual ascent finds the weights: minimize, raise the weight of each
# group that is over its bound, lower the others, and repeat. It needs a step size and many solves,
# and meets the bounds only in the limit.

# %%
weights = np.zeros(len(parts))
for rounds in range(1, 301):
    lagrangian = everyone.loss + weights @ cp.hstack([part.loss for part in parts])
    point = icl.argmin(cp.Problem(cp.Minimize(lagrangian))).point
    violations = np.array([part.value(point) for part in parts]) - bounds
    weights, previous = np.maximum(weights + 15 * violations, 0), weights
    if np.abs(weights - previous).max() < 1e-6:
        print(f"{rounds} rounds of dual ascent give the weights {weights.round(4)}")
        break

assert np.allclose(weights, result.multipliers, atol=1e-4)
assert np.allclose(np.hstack(point), np.hstack(result.point), atol=1e-4)

# %% [markdown]
# # A new task family
#
# Expectile regression is least squares that weighs the residuals above the fit by τ, and those
# below it by 1 − τ. A family is a function that gives one such loss for each sample. Its data are
# positional, and its settings are keywords.

# %%
import cvxpy as cp
import numpy as np

import icl_opt as icl


@icl.family
def expectile(w, X, y, *, tau=0.5):
    r = y - X @ w
    return tau * cp.square(cp.pos(r)) + (1 - tau) * cp.square(cp.neg(r))


# %% [markdown]
# ## Its sets are exact
#
# The function is made of atoms that have exact rules, so nothing more is needed. Each of three
# sites has 40 noisy samples that vary in only 2 of the 8 directions, and so fixes those 2.

# %%
rng = np.random.default_rng(0)
truth = rng.normal(size=8)


def measure(directions, samples):
    X = rng.normal(size=(samples, 2)) @ directions
    return X, X @ truth + 0.1 * rng.normal(size=samples)


sites = {name: rng.normal(size=(2, 8)) for name in ("north", "south", "west")}
data = {name: measure(directions, 40) for name, directions in sites.items()}

w = cp.Variable(8)
tasks = [expectile(w, X, y, tau=0.9, name=name) for name, (X, y) in data.items()]

learner = icl.IdealLearner(w)
learner.learn_all(tasks)
print(learner.history)
assert [step.dim for step in learner.history] == [6, 4, 2]

# %% [markdown]
# At an expectile fit, the weighted residuals are orthogonal to the features. That holds to rounding
# at every site, the first one included.

# %%
for X, y in data.values():
    r = y - X @ learner.point
    assert np.abs(X.T @ (np.where(r > 0, 0.9, 0.1) * r)).max() < 1e-10

# %% [markdown]
# ## What the decorator adds
#
# The task knows its samples. It can be declared again on held-out data or on some of its rows, with
# the same settings, so the learners that keep a memory work on it too.

# %%
north = tasks[0]
held_out = north.on(*measure(sites["north"], 1000)).value(learner.point)
print(f"north: training loss {north.value(learner.point):.4f}, held-out loss {held_out:.4f}")
assert held_out < 0.01
assert north.subset(slice(10)).samples == 10

rehearsal = icl.baselines.Rehearsal(w, memory=10, seed=0)
rehearsal.learn_all(tasks)
assert [record.task.samples for record in rehearsal.past] == [10, 10, 10]

# %% [markdown]
# Its data are checked before the function sees them.

# %%
X, y = data["north"]
try:
    expectile(w, X, np.where(np.arange(40) == 7, np.nan, y), name="faulty")
except icl.TaskError as error:
    print(error)
    assert "row 7" in str(error)

# %% [markdown]
# ## Its three programs
#
# The paper states a step in three ways: over the earlier set (Definition 1), under bounds on the
# earlier losses (Proposition 2), and where the earlier gradients are 0 (Proposition 3).

# %%
for form in ("exact", "value", "gradient"):
    stated = icl.IdealLearner(w, form=form)
    stated.learn_all(tasks[:2])
    print(f"form={form!r}", stated.formulate(tasks[2]), sep="\n", end="\n\n")

# %% [markdown]
# The gradient is a CVXPY expression, which is derived from the function above.

# %%
w.value = np.zeros(8)
assert np.allclose(north.gradient(w).value, -2 * X.T @ (np.where(y > 0, 0.9, 0.1) * y) / 40)

# %% [markdown]
# ## The propositions hold for it
#
# All but Propositions 5 and 6, that is, which are about least squares and do not apply.

# %%
report = icl.verify(w, tasks[:2])
print(report)
assert report.ok and all(report.checks[f"proposition-{k}"].status == "holds" for k in (1, 2, 3))

# %% [markdown]
# # The relaxed learner
#
# Noisy tasks seldom share a minimizer. The ideal learner then stays with the first task for ever.
# The relaxed learner lets each earlier task's loss rise above its best, by no more than a *slack*.
#
# The tasks are four weeks of a noisy regression, of which the first is short.

# %%
import cvxpy as cp
import numpy as np

import icl_opt as icl

rng = np.random.default_rng(0)
truth, w = rng.normal(size=5), cp.Variable(5)


def week(number, samples, drift=0.0):
    X = rng.normal(size=(samples, 5))
    y = X @ (truth + drift) + rng.normal(size=samples)
    return icl.families.least_squares(w, X, y, name=f"week {number}")


def error(learner):
    """The expected loss above the best possible, since the features are standard normal."""
    return np.sum((learner.point - truth) ** 2)


tasks = [week(1, 15), week(2, 200), week(3, 200), week(4, 400)]
ideal = icl.IdealLearner(w, on_conflict="ignore")
ideal.learn_all(tasks)
print(f"ideal: error {error(ideal):.3f}")
assert np.allclose(ideal.point, icl.argmin(cp.Problem(cp.Minimize(tasks[0].loss))).point)

# %% [markdown]
# ## A slack from the data
#
# A slack should be as large as the task's own uncertainty. `BootstrapSlack` measures that by
# resampling, so the short week gets the most room.

# %%
slack = icl.BootstrapSlack(0.1, seed=0)
learner = icl.RelaxedLearner(w, slack)
learner.learn_all(tasks)
slacks = [slack(record, 5) for record in learner.past]
print(f"relaxed: error {error(learner):.3f}; slacks for step 5: {np.round(slacks, 3)}")
assert error(learner) < error(ideal) / 5 and np.argmax(slacks) == 0

# %% [markdown]
# ## What the past costs
#
# In week 5 the world has changed, and the earlier weeks hold the learner back. Each multiplier is
# how much the new loss would fall for each unit of further slack on that week. `compile` gives the
# step as a plain CVXPY problem, whose dual values say the same.

# %%
changed = week(5, 200, drift=0.5)
problem = learner.compile(changed)
problem.solve(solver="CLARABEL")
step = learner.learn(changed)
print(learner.history)
assert step.conflict and max(step.multipliers) > 0
assert np.isclose(step.value, problem.value)
duals = [np.sum(rule.dual_value) for rule in problem.constraints]
assert np.allclose(step.multipliers, duals, rtol=1e-3, atol=1e-4)

# %% [markdown]
# ## When nothing fits all weeks
#
# Week 5 now has a bound too, and no point meets it along with the others. The error gives the least
# common slack that would do, and the learner is as it was.

# %%
following = week(6, 200, drift=0.5)
try:
    learner.learn(following)
except icl.InfeasibleError as refusal:
    print(refusal)
    least = refusal.min_slack
assert len(learner.history) == 5

lenient = icl.RelaxedLearner(w, 1.01 * least)
lenient.learn_all([*tasks, changed, following])
assert all(p.task.value(w.value) <= p.optimum + 1.01 * least + 1e-9 for p in lenient.past[:-1])

# %% [markdown]
# ## Letting go of old tasks
#
# A slack can be any function of an earlier task's record and the step's number. An infinite one
# drops the bound. This one protects the last week alone.

# %%
forgetful = icl.RelaxedLearner(
    w, lambda record, t: 0.1 if record.task.name == f"week {t - 1}" else np.inf
)
last = forgetful.learn_all([*tasks, changed, following])[-1]
print(f"week 6: loss {last.value:.3f}, where its best is {last.optimum:.3f}")
assert last.multipliers[:4] == (0, 0, 0, 0) and last.value < lenient.history[-1].value

# %% [markdown]
# ## Keeping less
#
# A least-squares task is kept as a triangular factor, whatever its length. Other losses need their
# samples, and `memory` keeps a random few of each task.

# %%
X = rng.normal(size=(3000, 5))
y = X @ truth + rng.standard_t(2, size=3000)
robust = icl.RelaxedLearner(w, 0.2, memory=100, seed=0)
robust.learn_all([icl.families.huber(w, X[rows], y[rows]) for rows in np.split(np.arange(3000), 3)])
print(f"huber, 100 samples kept of each 1,000: error {error(robust):.3f}")
assert [record.task.samples for record in robust.past] == [100] * 3 and error(robust) < 0.05

# %% [markdown]
# # Finding the cause of a conflict
#
# ## A sample with two targets
#
# Five days of 20 samples leave plenty of room in 200 unknowns. But on Thursday a sample from
# Tuesday is entered again, with another target.

# %%
import cvxpy as cp
import numpy as np

import icl_opt as icl

rng = np.random.default_rng(0)
X, y = rng.normal(size=(5, 20, 200)), rng.normal(size=(5, 20))
X[3, 11], y[3, 11] = X[1, 7], y[1, 7] + 0.5

w = cp.Variable(200)
days = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
tasks = [icl.families.huber(w, X[t], y[t], name=day) for t, day in enumerate(days)]

learner = icl.IdealLearner(w, on_conflict="ignore")
assert [step.name for step in learner.learn_all(tasks) if step.conflict] == ["Thursday"]

# %% [markdown]
# The learner knows only that Thursday disagrees with what came before. `icl.diagnose` finds the
# other side, and the rows. Steps count from 1, and rows from 0.

# %%
found = icl.diagnose(w, tasks)
print(found)
assert found.steps == [2, 4] and found.samples == {2: [7], 4: [11]}

# %% [markdown]
# Drop either row, and the tasks agree. Diagnose again after each repair, since one call finds one
# cause.

# %%
tasks[3] = tasks[3].subset(np.delete(np.arange(20), found.samples[4]))
assert icl.diagnose(w, tasks) is None

# %% [markdown]
# ## Constraints that cannot be met
#
# Three depots supply four shops, but only depot 0 has a road to shop 2, and it is too small. The
# error names the entries that contradict each other, and none besides.

# %%
plan = cp.Variable((3, 4), nonneg=True, name="plan")
stock = cp.sum(plan, axis=1) <= [20, 60, 60]
demand = cp.sum(plan, axis=0) == [10, 30, 25, 15]
roads = plan[1:, 2] == 0
stock.label, demand.label, roads.label = "stock", "demand", "no road"

blamed = {}
try:
    icl.argmin(cp.Problem(cp.Minimize(cp.sum(plan)), [stock, demand, roads]))
except icl.InfeasibleError as error:
    print(error)
    blamed = {rule.label: np.flatnonzero(mask).tolist() for rule, mask in error.constraints}
assert blamed == {"stock": [0], "demand": [2], "no road": [0, 1]}

# %% [markdown]
# ## A constraint that is missing
#
# Leave out the stock of depot 2, and the sales have no limit. The error gives the direction.

# %%
direction = np.zeros((3, 4))
try:
    icl.argmin(cp.Problem(cp.Maximize(cp.sum(plan)), [cp.sum(plan[:2], axis=1) <= [20, 60]]))
except icl.NoMinimizerError as error:
    print(error)
    direction = error.direction
assert direction[2].any() and not direction[:2].any()

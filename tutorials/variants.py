# %% [markdown]
# # Three learners of your own
#
# A variant is a subclass of `Learner` with one method, `compile`, which returns the next step as a
# CVXPY problem. History, rollback, the checked solve and `solutions` come from the base class.
#
# The tasks are three noisy regressions whose true parameters disagree.

# %%
import cvxpy as cp
import numpy as np

import icl_opt as icl

rng = np.random.default_rng(0)
w = cp.Variable(4)
tasks = []
for name in ("north", "east", "south"):
    X, truth = rng.normal(size=(40, 4)), 1 + 0.3 * rng.normal(size=4)
    tasks.append(icl.families.least_squares(w, X, X @ truth + 0.3 * rng.normal(size=40), name=name))


def excesses(learner):
    return np.array([p.task.value(learner.point) - p.optimum for p in learner.past])


# %% [markdown]
# ## The worst excess
#
# Make the task that is furthest from its own best as good as it can be. `self.past` has a record
# of each earlier task, and `self.optimum` gives the least loss of the new one.


# %%
class WorstCase(icl.Learner):
    def compile(self, task):
        excess = [p.task.loss - p.optimum for p in self.past] + [task.loss - self.optimum(task)]
        return cp.Problem(cp.Minimize(cp.max(cp.hstack(excess))), self.domain)


worst_case = WorstCase(w)
worst_case.learn_all(tasks)
print("excess of each task:", excesses(worst_case).round(4))

# That is also the least amount by which all three bounds must rise to admit a point.
try:
    icl.constrained(w, 0, [(p.task, p.optimum) for p in worst_case.past])
except icl.InfeasibleError as error:
    least = error.min_slack
assert np.isclose(excesses(worst_case).max(), least)

# %% [markdown]
# ## Slack bought at a price
#
# Each earlier task has a free allowance, and more can be bought. No step is ever infeasible. A
# problem may bring in variables of its own, and with one inequality for each earlier task a step
# reports their multipliers. None can pass the price.


# %%
class Priced(icl.Learner):
    allowance, price = 0.1, 0.5

    def compile(self, task):
        bought = [cp.Variable(nonneg=True) for _ in self.past]
        pairs = zip(self.past, bought, strict=True)
        rules = [p.task.loss <= p.optimum + self.allowance + extra for p, extra in pairs]
        return cp.Problem(cp.Minimize(task.loss + self.price * sum(bought)), rules + self.domain)


priced = Priced(w)
multipliers = np.array(priced.learn_all(tasks)[-1].multipliers)
print("excess of each task:", excesses(priced).round(4), "multipliers:", multipliers.round(4))

buying = excesses(priced)[:-1] > Priced.allowance + 1e-9
assert buying.any() and np.allclose(multipliers[buying], Priced.price)
assert (multipliers <= Priced.price + 1e-9).all()

# %% [markdown]
# ## A bound on CVaR
#
# Protect the hardest samples of each earlier task instead of its mean. `task.losses` has the loss
# of each sample, and `cp.cvar(losses, 0.9)` is the mean of the worst tenth.


# %%
class Tail(icl.Learner):
    level, bound = 0.9, 1.5

    def compile(self, task):
        rules = [cp.cvar(p.task.losses, self.level) <= self.bound for p in self.past]
        return cp.Problem(cp.Minimize(task.loss), rules + self.domain)


tail = Tail(w)
tail.learn_all(tasks)
hardest = [np.sort(task.losses.value)[-4:].mean() for task in tasks[:-1]]
print("mean of the 4 worst samples of 40:", np.round(hardest, 4))
assert np.isclose(max(hardest), Tail.bound)

# %% [markdown]
# ## Compare them, and check a conjecture
#
# `compare` takes any learner. So does `verify`, which asks whether it holds the ideal learner's set
# after every step. On tasks that share a minimizer, the worst-case learner should, and one with an
# allowance should not.

# %%
print(icl.compare({"worst case": WorstCase(w), "priced": Priced(w), "tail": Tail(w)}, tasks))

agreeing = [cp.abs(rng.normal(size=4) @ w - 1) for _ in range(3)]
report = icl.verify(w, agreeing, forms={"worst case": WorstCase(w), "priced": Priced(w)})
print(report)
assert report.checks["worst case"].status == "holds"
assert report.checks["priced"].status == "fails"

# %% [markdown]
# # From a conjecture to a counterexample
#
# Rehearsal minimizes the *sum* of all losses so far. A minimax learner minimizes the *largest*
# excess of any task over its own optimum. Both balance the tasks, so here is a conjecture:
#
# > On the absolute loss, the two have the same minimizers after every step.

# %%
import cvxpy as cp
import numpy as np

import icl_opt as icl
from icl_opt.baselines import Rehearsal
from icl_opt.families import absolute


class Minimax(icl.Learner):
    def compile(self, task):
        excess = [p.task.loss - p.optimum for p in self.past] + [task.loss - self.optimum(task)]
        return cp.Problem(cp.Minimize(cp.max(cp.hstack(excess))), self.domain)


# %% [markdown]
# ## It passes the obvious test
#
# `equivalent` compares the two sets after each step. On random data it finds no difference.

# %%
rng = np.random.default_rng(0)
w = cp.Variable(10)
tasks = [absolute(w, rng.normal(size=(3, 10)), rng.normal(size=3)) for _ in range(3)]

check = icl.equivalent(Minimax(w), Rehearsal(w), tasks)
print(check.status, f"to {check.tolerance:.0e}")
assert check

# %% [markdown]
# ## The search refutes it
#
# Nine random rows in ten unknowns can all be fitted, so those tasks never had to be balanced.
# `falsify` draws small whole numbers, which clash and tie, and shrinks what it finds.

# %%
result = icl.falsify(Minimax, Rehearsal, absolute)
print(result)
assert result.found and [task.samples for task in result.tasks] == [1, 1]

# %% [markdown]
# Two tasks of one sample each want different values of one unknown. Their sum is the same anywhere
# between the two, but the larger loss is least only in the middle. The witness is a point that
# rehearsal accepts and minimax does not, and the losses confirm that with no solver.

# %%
minimax = Minimax(result.w)
minimax.learn_all(result.tasks)
at_witness = [task.value(result.check.witness) for task in result.tasks]
at_middle = [task.value(minimax.point) for task in result.tasks]
print("losses at the witness:", at_witness, "and at the minimax point:", at_middle)
assert np.isclose(sum(at_witness), sum(at_middle)) and max(at_witness) > max(at_middle)

# %% [markdown]
# `script()` writes the counterexample as a program that stands alone, to keep or to send.

# %%
print(result.script())

# %% [markdown]
# ## Repair it
#
# The counterexample needs tasks that disagree. So add Assumption 1 as a hypothesis:
#
# > If the tasks have a common minimizer, minimax is the ideal learner.
#
# With `agree=True` only such streams are tried, and this one survives. The proof is one line: the
# largest excess is 0 exactly where every excess is.

# %%
repaired = icl.falsify(Minimax, icl.IdealLearner, absolute, agree=True, trials=20)
print(repaired)
assert not repaired.found and repaired.trials == 20

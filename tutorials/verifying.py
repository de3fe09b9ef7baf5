# %% [markdown]
# # Verifying the propositions
#
# The paper states several programs that should all give the ideal learner's set K_t. `icl.verify`
# checks each on your own tasks, after every step.
#
# Here are three regression tasks with one true model. Each has 3 samples, and there are 12
# unknowns, so every task leaves many minimizers.

# %%
import cvxpy as cp
import numpy as np

import icl_opt as icl

rng = np.random.default_rng(0)
truth = rng.normal(size=12)
days = {day: rng.normal(size=(3, 12)) for day in ("monday", "tuesday", "wednesday")}

w = cp.Variable(12)
tasks = [icl.families.least_squares(w, X, X @ truth, name=day) for day, X in days.items()]

report = icl.verify(w, tasks)
print(report)
assert all(check.status == "holds" for check in report.checks.values())

# %% [markdown]
# ## When a hypothesis is unmet
#
# The absolute loss has no gradient at its minimizers, and is not least squares. The propositions
# that need either are "n/a", which is no failure.

# %%
robust = [icl.families.absolute(w, X, X @ truth, name=day) for day, X in days.items()]
report = icl.verify(w, robust)
print(report)
skipped = [name for name, check in report.checks.items() if check.status == "n/a"]
assert report.ok and skipped == ["proposition-3", "proposition-5", "proposition-6"]

# %% [markdown]
# ## When the tasks disagree
#
# On Thursday, Monday's samples are measured again and come out 0.001 higher. No model fits both.
# The report names the task, and gives its excess loss, 0.001². Propositions 5 and 6 do not need
# Assumption 1, and still hold.

# %%
again = days["monday"]
thursday = icl.families.least_squares(w, again, again @ truth + 0.001, name="thursday")
report = icl.verify(w, [*tasks, thursday])
print(report)
assumption = report.checks["assumption-1"]
assert assumption.status == "fails" and "thursday" in assumption.reason
assert np.isclose(assumption.gap, 0.001**2)

# %% [markdown]
# ## Your own conjecture
#
# Two guesses at other programs for K_t: minimize the largest excess loss so far; or protect only
# the task just before. `forms` holds each against Definition 1.


# %%
class WorstCase(icl.Learner):
    def compile(self, task):
        excess = [p.task.loss - p.optimum for p in self.past] + [task.loss - self.optimum(task)]
        return cp.Problem(cp.Minimize(cp.max(cp.hstack(excess))), self.domain)


class LastOnly(icl.Learner):
    def compile(self, task):
        protected = [p.task.loss <= p.optimum for p in self.past[-1:]]
        return cp.Problem(cp.Minimize(task.loss), self.domain + protected)


report = icl.verify(w, robust, forms={"worst case": WorstCase(w), "last only": LastOnly(w)})
print(report)
assert report.checks["worst case"].status == "holds"
assert report.checks["last only"].status == "fails"
assert "too large after task 'wednesday'" in report.checks["last only"].reason

# %% [markdown]
# The second guess is right for two steps. On Wednesday it lets go of Monday, and its set grows
# past K_3.

# %% [markdown]
# # First steps
#
# A linear model has 12 unknowns, and each day brings 4 measurements of it. No day settles the
# model, so each leaves many minimizers. The ideal learner keeps them all, and none of the data.

# %%
import tempfile
from pathlib import Path

import cvxpy as cp
import numpy as np

import icl_opt as icl

rng = np.random.default_rng(0)
truth = rng.normal(size=12)
days = {day: rng.normal(size=(4, 12)) for day in ("monday", "tuesday", "wednesday")}

w = cp.Variable(12)
monday, tuesday, wednesday = (
    icl.Task(cp.sum_squares(X @ w - X @ truth), name=day) for day, X in days.items()
)

learner = icl.IdealLearner(w)
learner.learn(monday)
learner.learn(tuesday)
print(learner.history)
assert [step.dim for step in learner.history] == [8, 4]

# %% [markdown]
# ## Nothing is forgotten
#
# Monday's loss is still 0. Training on each day in turn, from where the last one ended, loses it.

# %%
sequential = icl.baselines.Sequential(w)
sequential.learn_all([monday, tuesday])

kept, lost = monday.value(learner.point), monday.value(sequential.point)
print(f"Monday's loss after Tuesday: {kept:.1e} (ideal), {lost:.2f} (sequential)")
assert kept < 1e-20 and lost > 0.01

# %% [markdown]
# ## What is settled, and what is free
#
# `bounds` gives the range of a prediction over all models that fit. A mix of inputs that were seen
# has one possible value. A new input can still have any.

# %%
seen, new = days["monday"][0] + days["tuesday"][1], rng.normal(size=12)
print("a mix of old inputs:", learner.solutions.bounds(seen @ w))
print("a new input:", learner.solutions.bounds(new @ w))
assert np.allclose(learner.solutions.bounds(seen @ w), seen @ truth)
assert learner.solutions.bounds(new @ w) == (-np.inf, np.inf)

# %% [markdown]
# ## Stopping and going on
#
# The state is one file. Wednesday then uses up the last 4 dimensions, and the model is the truth.

# %%
with tempfile.TemporaryDirectory() as folder:
    learner.save(Path(folder) / "model.npz")
    learner = icl.load(Path(folder) / "model.npz", w)

assert learner.learn(wednesday).dim == 0
assert np.allclose(learner.point, truth)

# %% [markdown]
# ## A task that disagrees
#
# On Thursday, Monday's inputs are measured again and come out 0.1 higher. No model fits both days.
# By default the learner warns, and the earlier tasks win. Here it is asked to refuse such a task.

# %%
X = days["monday"]
thursday = icl.Task(cp.sum_squares(X @ w - (X @ truth + 0.1)), name="thursday")

strict = icl.IdealLearner(w, on_conflict="raise")
try:
    strict.learn_all([monday, tuesday, thursday])
except icl.ConflictError as error:
    print(error)
    assert np.isclose(error.excess, 4 * 0.1**2)
assert [step.name for step in strict.history] == ["monday", "tuesday"]

# %% [markdown]
# Noisy tasks disagree all the time, and `relaxed_learner.py` shows how to trade them off.

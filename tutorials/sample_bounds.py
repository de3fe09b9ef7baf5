# %% [markdown]
# # A bound on each sample, and a memory chosen by the duals
#
# The relaxed learner bounds a task's *mean* loss, so single samples can still get much worse. This
# variant bounds every sample's loss. It cannot keep all samples, so it keeps those whose bounds had
# the largest duals: the ones that held the last step back.

# %%
import cvxpy as cp
import numpy as np

import icl_opt as icl

LIMIT, KEPT = 0.6, 6


class SampleBounds(icl.Learner):
    def compile(self, task):
        tasks = [*(record.task for record in self.past), task]
        rules = [(each.losses <= LIMIT).set_label(each.name) for each in tasks]
        return cp.Problem(cp.Minimize(task.loss), rules)

    def remember(self, records):
        # The newest task stays whole, until a later one has pulled at it.
        *earlier, newest = records
        return [*(self.thinned(record, newest.step.duals) for record in earlier), newest]

    def thinned(self, record, duals):
        largest = np.argsort(-duals[record.task.name], kind="stable")[:KEPT]
        return record.replace(task=record.task.subset(np.sort(largest)))


# %% [markdown]
# Three days have 100 samples each, from models that differ a little. The noise is bounded, so one
# model can keep every squared error below the limit.

# %%
rng = np.random.default_rng(0)
w, truth = cp.Variable(5), rng.normal(size=5)


def day(name, shift):
    X = rng.uniform(-1, 1, size=(100, 5))
    y = X @ (truth + shift) + rng.uniform(-0.5, 0.5, size=100)
    return icl.families.least_squares(w, X, y, name=name)


tasks = [day("mon", 0.0), day("tue", 0.2), day("wed", 0.22)]
learner = SampleBounds(w)
learner.learn(tasks[0])
print(learner.formulate(tasks[1]))

# %% [markdown]
# ## The duals say which samples matter
#
# Tuesday pulls the model away, until a few of Monday's samples reach the limit. Only those have a
# dual above 0, and there are no more of them than unknowns.

# %%
step = learner.learn(tasks[1])
duals, losses = step.duals["mon"], tasks[0].losses.value
print(f"Monday's samples with a dual: {np.flatnonzero(duals)}")
assert duals.shape == (100,) and 0 < np.count_nonzero(duals) <= 5
assert np.allclose(losses[duals > 0], LIMIT) and losses.max() <= LIMIT + 1e-9
assert [record.task.samples for record in learner.past] == [KEPT, 100]

# %% [markdown]
# So the kept samples alone give the same step. Plain CVXPY confirms it.

# %%
kept = [record.task.losses <= LIMIT for record in learner.past]
assert np.isclose(cp.Problem(cp.Minimize(tasks[1].loss), kept).solve(), step.value, rtol=1e-5)

# %% [markdown]
# ## They protect the next step too
#
# Wednesday pulls in a like direction. Six samples chosen by their duals hold Monday's worst loss
# near the limit, where six chosen blindly let it rise further.


# %%
class Blind(SampleBounds):
    def thinned(self, record, duals):
        return record.replace(task=record.task.subset(slice(KEPT)))


worst = {}
for kind in (SampleBounds, Blind):
    kind(w).learn_all(tasks)
    worst[kind] = tasks[0].losses.value.max()
    print(f"{kind.__name__}: Monday's worst loss is {worst[kind]:.2f}")
assert worst[SampleBounds] < 1.1 * LIMIT < worst[Blind]

# %% [markdown]
# # Ranked objectives
#
# A planar arm has five joints, and we choose their speeds. The joints' limits are hard. Then come
# three goals, in order of priority:
#
# 1. The elbow must rise at a speed of at least 0.3, to clear an obstacle.
# 2. The hand should move at a given velocity.
# 3. The joints should move towards a rest pose.
#
# A lower goal may use only the freedom that the higher ones leave.

# %%
import cvxpy as cp
import numpy as np

import icl_opt as icl

angles = np.array([0.3, 0.5, -0.4, 0.6, 0.4])


def jacobian(links):
    """From the joints' speeds to the velocity of the end of the first few unit links."""
    headings = np.cumsum(angles)
    swings = np.array([-np.sin(headings), np.cos(headings)]) * (np.arange(5) < links)
    return np.cumsum(swings[:, ::-1], axis=1)[:, ::-1]


elbow, hand, wanted = jacobian(2), jacobian(5), np.array([0.3, -0.4])

speeds = cp.Variable(5)
limits = [cp.abs(speeds) <= 1]
goals = [
    cp.square(cp.pos(0.3 - elbow[1] @ speeds)),
    cp.sum_squares(hand @ speeds - wanted),
    cp.sum_squares(speeds + angles),
]

best = icl.lexicographic(goals, limits)
print("speeds:", best.point.round(3))
print("what is left of each goal:", np.round(best.values, 9))
assert best.dim == 0 and best.values[2] > 0.1
assert elbow[1] @ best.point > 0.3 - 1e-12 and np.abs(hand @ best.point - wanted).max() < 1e-12

# %% [markdown]
# ## The freedom after each goal
#
# The ideal learner takes the same steps one at a time. An inequality costs no dimension, the hand's
# velocity costs two, and the rest pose takes what is left. Only that last goal conflicts.

# %%
learner = icl.IdealLearner(speeds, domain=limits, on_conflict="ignore")
learner.learn_all(goals)
print(learner.history)
assert [step.dim for step in learner.history] == [5, 3, 0]
assert [step.conflict for step in learner.history] == [False, False, True]
assert np.allclose(learner.point, best.point)

# %% [markdown]
# ## Weights are no substitute
#
# In a weighted sum the rest pose always takes a little from the goals above it. Steeper weights
# shrink that error, but never to 0, and they make the program harder to solve.

# %%
for ratio in (10, 100, 1000):
    blend = ratio**2 * goals[0] + ratio * goals[1] + goals[2]
    point = icl.argmin(cp.Problem(cp.Minimize(blend), limits)).point
    miss = np.linalg.norm(hand @ point - wanted)
    print(f"weights {ratio**2} : {ratio} : 1 miss the hand's velocity by {miss:.1e}")
    assert miss > 1e-6

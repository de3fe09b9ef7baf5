"""Confirm a stream's planted answers with plain CVXPY, one step at a time, and without icl-opt.

A solver can do this only for a small stream whose sole hardship is degeneracy.
python -m tests.hard_streams.audit N does it for the first N seeds.
"""

import sys
import warnings

import cvxpy as cp
import numpy as np

from tests.hard_streams.declare import constraint, declare
from tests.hard_streams.generator import CHANCES, generate

WINDOW = 3  # Sets are compared within this distance of the anchor.


def plain(seed, largest=10):
    return generate(seed, set(CHANCES) - {"degenerate"}, largest)


def solve(problem):
    for variable in problem.variables():
        variable.value = None  # CVXPY would check an old value against bounds that it infers.
    with warnings.catch_warnings(action="ignore"):
        return problem.solve("CLARABEL")


def least(loss, constraints):
    return solve(cp.Problem(cp.Minimize(loss), constraints))


def planted_set(stream, task, x, u):
    low, high = np.flatnonzero(np.isfinite(task.low)), np.flatnonzero(np.isfinite(task.high))
    box = [u[j] >= task.low[j] for j in low] + [u[j] <= task.high[j] for j in high]
    return box + [constraint(stream, cut, x) for cut in task.cuts]


def extents(u, constraints, directions):
    """The least and the greatest value along each direction, within the window."""
    direction = cp.Parameter(u.size)
    problem = cp.Problem(cp.Minimize(direction @ u), [*constraints, cp.abs(u) <= WINDOW])
    found = []
    for direction.value in np.vstack([directions, -directions]):
        found.append(solve(problem))
    return np.reshape(found, (2, -1)) * [[1], [-1]]


def audit(stream):
    x, domain, losses = declare(stream)
    if stream.refusal == "infeasible":
        assert least(0, domain) == np.inf
        return
    u, before = stream.basis @ (x - stream.center), domain
    directions = np.vstack([np.eye(x.size), np.random.default_rng(0).uniform(-1, 1, (2, x.size))])
    for task, loss in zip(stream.tasks, losses, strict=True):
        if stream.refusal and task is stream.tasks[-1]:
            near, far = (least(loss, [*before, cp.abs(u) <= size]) for size in (2, 5))
            assert far < near - 1e-2 and (far < task.value) == (stream.refusal == "unbounded")
            return
        assert abs(least(loss, before) - task.value) < 1e-3
        alone = least(loss, [*domain, cp.abs(u) <= WINDOW])
        assert (alone < task.value - 0.05) == task.conflict
        assert task.optimum is None or abs(alone - task.optimum) < 1e-3
        after = domain + planted_set(stream, task, x, u)
        found = extents(u, [*before, loss <= task.value + 1e-6], directions)
        np.testing.assert_allclose(found, extents(u, after, directions), atol=0.03)
        assert (found[1] - found[0] > 0.05)[: x.size].sum() == task.dim
        before = after


if __name__ == "__main__":
    silent = 0
    for seed in range(int(sys.argv[1])):
        try:
            audit(plain(seed))
        except cp.SolverError:
            silent += 1
        except AssertionError as error:
            error.add_note(str(plain(seed)))
            raise
    print(f"No planted answer was contradicted. The solver failed on {silent} streams.")

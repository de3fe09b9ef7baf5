"""A row that a set keeps still says which step, constraint and entry it came from."""

import cvxpy as cp
import numpy as np
import pytest

import icl_opt as icl
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.rows import LOSS
from icl_opt.modeling.solution_set import set_of
from icl_opt.program import Constraints


def origins(rows):
    """The unknowns that each row holds, by its origin."""
    held = [set(np.flatnonzero(row).tolist()) for row in mx.dense(rows.matrix)]
    return dict(zip(map(tuple, rows.origins().tolist()), held, strict=True))


def parts(solutions):
    equations, inequalities, _ = Constraints.of(set_of(solutions).body.program)
    return origins(equations), origins(inequalities)


@pytest.fixture
def learner():
    """The domain is step 1."""
    w = cp.Variable(5)
    learner = icl.IdealLearner(w, domain=[w[:2] >= 0, w[2:4] <= 9])
    learner.learn(w[1])
    learner.learn(cp.sum(cp.pos(np.array([[0, 0, -1, -1, 0], [-1, 0, 0, 0, -1]]) @ w + 1)))
    learner.learn(icl.Task(-w[3], constraints=[w[4] <= 7]))
    return learner


def test_bounds_that_become_equations_keep_their_origin(learner):
    assert learner.solutions.dim == 3
    assert parts(learner.solutions)[0] == {(1, 0, 1): {1}, (1, 1, 1): {3}}


def test_inequalities_keep_their_origin_through_the_steps(learner):
    assert parts(learner.solutions)[1] == {
        (1, 0, 0): {0},
        (1, 1, 0): {2},
        (3, LOSS, 0): {2, 3},
        (3, LOSS, 1): {0, 4},
        (4, 0, 0): {4},
    }


def test_a_state_file_keeps_the_origins(learner, tmp_path):
    learner.save(tmp_path / "state.npz")
    assert parts(icl.load(tmp_path / "state.npz").solutions) == parts(learner.solutions)

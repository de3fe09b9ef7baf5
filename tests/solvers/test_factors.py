"""A factor in place of many squared rows says the same, or is not used."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt.atoms import SQUARE, Kink
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Program, Term
from icl_opt.solvers.reductions.factors import Shortened, shortened


def data(seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(3000, 8)), rng.normal(size=3000), rng.normal(size=8)


def bounded(X, y):
    term = Term(SQUARE, Rows.declared(X, -y), np.ones((1, len(y))))
    bound = Rows.declared(np.zeros((1, X.shape[1])), np.array([-4000.0]))
    return Program(X.shape[1], 0, (Block(Kink.nonpositive(1), bound, (term,)),))


def test_factor_has_the_value_of_the_rows():
    X, y, x = data()
    short = shortened(bounded(X, y))
    assert len(short.program.terms[0].rows) == 9
    assert_allclose(short.program.blocks[0].at(x), np.sum((X @ x - y) ** 2) - 4000, rtol=1e-13)
    assert short.is_faithful(x)


def test_a_wrong_factor_is_noticed():
    X, y, x = data()
    program, [(term, factor)] = shortened(bounded(X, y))
    wrong = replace(factor, rows=replace(factor.rows, shift=factor.rows.shift + 1e-9))
    assert not Shortened(program, [(term, wrong)]).is_faithful(x)


def test_nearly_dependent_columns_keep_their_rows():
    X, y, _ = data()
    X[:, 0] = X[:, 1] + 1e-8 * X[:, 0]
    assert not shortened(bounded(X, y)).pairs


@pytest.mark.parametrize("spread", [0, 9])
def test_linear_cost_over_an_ellipsoid_of_many_rows(spread):
    X, y, cost = data(1)
    center, (least,), *_ = np.linalg.lstsq(X, y)
    way = np.linalg.solve(X.T @ X, cost)
    expected = center - way * np.sqrt((4000 - least) / (cost @ way))
    w, units = cp.Variable(8), np.logspace(-spread, spread, 8)
    limit = cp.sum_squares((X / units) @ w - y) <= 4000
    found = icl.argmin(cp.Problem(cp.Minimize((cost / units) @ w), [limit]))
    assert (found.exact, found.dim) == (True, 0)
    assert_allclose(found.point / units, expected, rtol=1e-10)

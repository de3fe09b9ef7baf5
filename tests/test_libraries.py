"""Places where CVXPY, a solver or NumPy does otherwise than a user would expect."""

import subprocess
import sys
import textwrap

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from cvxpy.transforms.partial_optimize import partial_optimize
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import expit

import icl_opt as icl
from icl_opt import families as F
from tests.precision.twins import least


@pytest.mark.parametrize("p", [0.9999, 1.0001])
def test_an_exponent_near_one_is_not_affine(p):
    x = cp.Variable()
    power = cp.power(x, p)
    right, wrong = (power >= 100, power <= 100)[:: 1 if p < 1 else -1]
    loss = cp.square(x - (1 if p < 1 else 1000))
    assert least(loss, [right]).point == pytest.approx(100 ** (1 / p), rel=1e-12)
    with pytest.raises(icl.TaskError, match="not convex"):
        least(loss, [wrong])


def test_an_exponent_that_is_two_up_to_rounding():
    x = cp.Variable()
    assert least(x, [cp.power(x, np.nextafter(2, 3)) <= 1]).point == pytest.approx(-1)


def test_a_norm_has_the_exponent_that_was_written():
    z = cp.Variable(3)
    task = icl.Task(cp.pnorm(z - 1, 2.7, max_denom=2) + cp.sum_squares(z))
    learner, slope = icl.IdealLearner(z), 3 ** (1 / 2.7)
    wanted = slope - slope**2 / 12
    assert learner.learn(task).value == pytest.approx(wanted, rel=1e-12)
    assert task.value(learner.point) == pytest.approx(wanted, rel=1e-12)


@pytest.mark.parametrize("x, label", [(1, 1), (-1, 0)])
def test_both_labels_have_their_tail(x, label):
    w = cp.Variable(1)
    task = F.logistic(w, [[x]], [label], penalty=1e-24 * cp.sum_squares(w))
    learner = icl.IdealLearner(w)
    learner.learn(task)
    assert_allclose(learner.point, brentq(lambda v: expit(-v) / v - 2e-24, 1, 99), rtol=1e-9)
    assert_allclose(task.value([40]), np.exp(-40) + 1600e-24, rtol=1e-9)


def test_a_basis_that_highs_calls_unknown():
    y = cp.Variable(2)
    rules = [y[1] + 1e-13 * y[0] <= 1, y[1] >= 0, y[0] + y[1] >= 0, y[0] - y[1] >= -5]
    assert_allclose(least(-y[0], rules).point, [1e13, 0])


@pytest.mark.parametrize("solver", [None, "HIGHS"])
def test_the_users_own_highs_keeps_its_threads(solver):
    z = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(cp.sum(z)), [z >= 1, z[0] + 2 * z[1] >= 5])
    for threads in (3, 2):
        assert icl.argmin(problem, solver=solver).values[0] == pytest.approx(4)
        assert problem.solve(solver="HIGHS", threads=threads) == pytest.approx(4)


@pytest.mark.parametrize("place", ["constraint", "indicator", "inner problem"])
@pytest.mark.parametrize("holder", [cp.Constant, lambda value: cp.Parameter(3, value=value)])
def test_an_infinite_bound_in_any_place(place, holder):
    z, u, limit = cp.Variable(3), cp.Variable(3), holder(np.array([1, np.inf, 2]))
    loss, rules = cp.sum_squares(z + 5), [z >= -2 * limit]
    if place == "indicator":
        loss, rules = loss + cp.transforms.indicator(rules), []
    elif place == "inner problem":
        inner = cp.Problem(cp.Minimize(cp.sum_squares(u + 5)), [u == z, u >= -2 * limit])
        loss, rules = partial_optimize(inner, [u]), []
    learner = icl.IdealLearner(z)
    learner.learn(icl.Task(loss, constraints=rules))
    assert_allclose(learner.point, [-2, -5, -4])


def test_a_sparse_variable_gets_its_value_with_no_warning():
    V = cp.Variable((2, 2), sparsity=([0, 1], [0, 1]), bounds=[0, 0.5])
    least(cp.sum_squares(V - 1))
    assert_allclose(V.value_sparse.toarray(), np.eye(2) / 2)


def test_division_by_a_sparse_matrix():
    V, D = cp.Variable((2, 2)), np.array([[1.0, 2], [3, 4]])
    assert_allclose(least(cp.sum_squares(V / sp.csr_array(D) - 1)).point, D)


@pytest.mark.parametrize(
    "loss, cause",
    [
        (lambda: cp.sum(cp.Variable((2, 2)) / sp.eye_array(2, format="csr")), "divides by zero"),
        (lambda: cp.sum(sp.eye_array(2, format="csr") @ cp.Variable((2, 2, 2))), "toarray"),
        (lambda: cp.sum(cp.cummax(cp.Variable((2, 2)), axis=None)), "needs an axis"),
        (lambda: cp.sum_squares(np.full((3, 3), 1e308) @ cp.Variable(3)), "Change their units"),
        (lambda: cp.real(cp.trace(cp.Variable((2, 2), hermitian=True))), r"A \+ iB"),
    ],
)
def test_what_cvxpy_cannot_evaluate_is_refused(loss, cause):
    with pytest.raises(icl.TaskError, match=cause):
        least(loss())


def printed(script):
    head = "import cvxpy as cp, numpy as np, icl_opt as icl\n"
    command = [sys.executable, "-c", head + textwrap.dedent(script)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_a_fork_after_a_solve():
    script = """
        import multiprocessing
        def solve():
            rng, w = np.random.default_rng(0), cp.Variable(150)
            loss = cp.norm(rng.normal(size=(400, 150)) @ w - 1) + cp.norm1(w)
            return icl.argmin(cp.Problem(cp.Minimize(loss)), solver="CLARABEL").values[0]
        first = solve()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(np.isclose(pool.apply_async(solve).get(60), first))
    """
    assert printed(script) == "True\n"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space")
def test_a_semidefinite_matrix_that_does_not_fit():
    script = """
        import resource
        resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30))
        X, C = cp.Variable((400, 400), PSD=True), np.random.default_rng(0).normal(size=(400, 400))
        try:
            icl.argmin(cp.Problem(cp.Minimize(cp.sum(cp.multiply(C, X))), [cp.diag(X) == 1]))
        except icl.TaskError as error:
            print(error)
    """
    assert "more memory" in printed(script)

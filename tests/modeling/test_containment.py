"""`issubset` and `outside`, on sets whose containment is known from their geometry."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial import HalfspaceIntersection

import icl_opt as icl

pytestmark = pytest.mark.filterwarnings("error::icl_opt.InexactWarning")


def where(w, *rules, loss=0):
    return icl.argmin(cp.Problem(cp.Minimize(loss), list(rules)), over=w)


def assert_inside(a, b):
    assert a.issubset(b) is True


def assert_sticks_out(a, b, tol=None):
    point = a.outside(b)
    assert point is not None and not a.issubset(b)
    assert a.contains(point) and not b.contains(point, tol=tol)
    return point


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize("as_loss", [True, False])
def test_affine_sets_in_any_units(unit, as_loss):
    random, w = np.random.default_rng(0), cp.Variable(30)
    units = np.where(np.arange(30) % 3, 1.0, unit)
    X, truth = random.normal(size=(20, 30)), random.normal(size=30)

    def fit(rows, shift=0.0):
        residual = rows * units @ w - rows @ truth - shift
        return where(w, loss=cp.sum_squares(residual)) if as_loss else where(w, residual == 0)

    small, mixed, large = fit(X), fit(random.normal(size=(25, 20)) @ X), fit(X[:19])
    for a, b in [(small, mixed), (mixed, small), (small, large), (small, where(w, w <= np.inf))]:
        assert_inside(a, b)
    assert abs(X[19] @ (units * large.outside(small) - truth)) > 1e-3
    turned = X.copy()
    turned[7, 4] += 1e-6
    for other in (fit(turned), fit(X, 1e-6 * np.eye(20)[3])):
        assert not small.issubset(other) and not other.issubset(small)


def test_a_large_unknown_does_not_hide_a_small_one():
    w = cp.Variable(3)
    a, b = (where(w, loss=cp.sum_squares(w[:2] - np.array([1e10, y]))) for y in (1, 2))
    assert a.outside(b)[1] == pytest.approx(1, abs=1e-4)
    wide = [cp.abs(w[0]) <= 1e9, w[1:] >= 0, w[1:] <= 1]
    assert_sticks_out(where(w, *wide), where(w, w[1] <= 0.999))


def test_a_line_leaves_every_half_space_that_it_is_not_parallel_to():
    w = cp.Variable(2)
    line = where(w, loss=cp.square(w[1] - 1))
    assert_inside(line, where(w, w[1] <= 1))
    for slope in (1e-6, -1e-6):
        point = line.outside(where(w, w[1] + slope * w[0] <= 1e3))
        assert point[1] + slope * point[0] > 1e3


@pytest.mark.parametrize("cut", [cp.sum, cp.norm1, lambda w: cp.sum(cp.pos(w))])
def test_one_corner_of_a_box_in_thirty_dimensions(cut):
    w = cp.Variable(30)
    box = where(w, loss=cp.sum(cp.pos(w - 1) + cp.pos(-0.9 - w)))
    assert_inside(box, where(w, cut(w) <= 30))
    lacking = where(w, w >= -0.9, w <= 1, cut(w) <= 30 - 1e-6)
    assert_inside(lacking, box)
    assert assert_sticks_out(box, lacking) == pytest.approx(np.ones(30), abs=1e-6)


def test_unbounded_polyhedra():
    w = cp.Variable(3)
    orthant, wedge = where(w, w >= 0), where(w, w >= 0, w[0] <= 1e6 * w[1])
    assert_inside(wedge, orthant)
    assert_sticks_out(orthant, wedge)
    assert_sticks_out(orthant, where(w, cp.sum(w) <= 1e12))


@pytest.mark.parametrize("size", [4, 30, 300])
@pytest.mark.slow
def test_sets_with_extra_coordinates(size):
    w = cp.Variable(size)
    ball, larger = (where(w, cp.norm1(w) <= radius) for radius in (1, 1 + 1e-6))
    assert_inside(ball, larger)
    assert_sticks_out(larger, ball)
    if size < 100:
        assert_inside(where(w, w >= 0, cp.sum(w) == 1), ball)
        assert_inside(ball, where(w, cp.abs(w) <= 1))


def test_the_shadow_of_a_set_on_some_variables():
    w, v = cp.Variable(2), cp.Variable(3)
    hull = where(w, v >= 0, cp.sum(v) == 1, w == np.array([[0, 2, 0], [0, 0, 1]]) @ v)
    triangle = where(w, w >= 0, w[0] + 2 * w[1] <= 2)
    assert_inside(hull, triangle)
    assert_inside(triangle, hull)
    assert_sticks_out(where(w, w >= 0, w[0] + 2 * w[1] <= 2 + 1e-6), hull)


@pytest.mark.parametrize("seed", range(12))
def test_random_polytopes_against_their_vertices(seed):
    random, w = np.random.default_rng(seed), cp.Variable(3)
    A = np.vstack([np.eye(3), -np.eye(3), random.integers(-2, 3, size=(4, 3)) + 0.5])
    b = random.integers(1, 4, size=10)
    corners = HalfspaceIntersection(np.column_stack([A, -b]), np.zeros(3)).intersections
    C, units = random.normal(size=(5, 3)), 10.0 ** random.integers(-6, 7, size=3)
    a = where(w, A * units @ w <= b)
    for norm in (1, "inf", 2):
        reach = np.linalg.norm(corners @ C.T, np.inf if norm == "inf" else norm, axis=1).max()
        size = cp.norm(C * units @ w, norm)
        assert_inside(a, where(w, size <= reach))
        point = a.outside(where(w, size <= reach * (1 - 1e-6)))
        assert cp.norm(C @ (units * point), norm).value > reach * (1 - 1e-6)


BALLS = [lambda z, r: cp.norm(z) <= r, lambda z, r: cp.sum_squares(-z) <= r**2]


@pytest.mark.parametrize(("first", "second"), list(itertools.product(BALLS, BALLS)))
@pytest.mark.slow
def test_balls_and_ellipsoids(first, second):
    w, center = cp.Variable(12), np.ones(12) / np.sqrt(12)
    ball, axes = where(w, first(w - center, 1)), np.linspace(1, 3, 12)
    assert_inside(ball, where(w, second(w - center, 1)))
    assert_inside(ball, where(w, second(w, 2)))
    assert_sticks_out(ball, where(w, second(w, 2 - 1e-6)))
    assert_inside(ball, where(w, second(cp.multiply(axes, w - center), 3)))
    assert_sticks_out(ball, where(w, second(cp.multiply(axes, w - center), 3 - 1e-6)))
    assert_inside(ball, where(w, center @ w >= 0))
    assert_sticks_out(ball, where(w, center @ w >= 1e-6))


def test_cones_and_their_slices():
    w = cp.Variable(3)
    cone, wider = (where(w, cp.norm(w[1:]) <= slope * w[0]) for slope in (1, 1.001))
    assert_inside(cone, wider)
    assert_sticks_out(wider, cone)
    assert_sticks_out(cone, where(w, cp.norm(w[1:]) <= -w[0]))
    assert_sticks_out(cone, where(w, cp.norm(w) <= 1e9))
    disc = where(w, cp.norm(w[1:]) <= w[0], w[0] == 2)
    assert_inside(disc, where(w, cp.norm(w) <= np.sqrt(8)))


def test_semidefinite_faces():
    X, v = cp.Variable((3, 3), symmetric=True), np.array([1.0, 2, 2])
    face = where(X, X >> 0, cp.trace(X) == 1, loss=v @ X @ v)
    same = where(X, X >> 0, cp.trace(X) == 1, X @ v == 0)
    assert_inside(face, same)
    assert_inside(same, face)
    assert_inside(where(X, X >> np.eye(3)), where(X, X >> 0))
    assert_sticks_out(where(X, X >> 0), where(X, X >> 1e-3 * np.eye(3)))
    assert_sticks_out(where(X, X >> 0, cp.trace(X) == 1), face)


def test_smooth_inequalities():
    w = cp.Variable(12)
    lower, higher = (where(w, cp.log_sum_exp(w) <= level) for level in (1, 1.001))
    assert_inside(lower, higher)
    assert_sticks_out(higher, lower)


def test_an_answer_by_probes_says_so():
    w = cp.Variable(12)
    with pytest.warns(icl.InexactWarning, match="rests on probes"):
        assert where(w, cp.abs(w) <= 1).issubset(where(w, cp.norm(w) <= 4))


@pytest.mark.slow
def test_a_set_that_is_not_exact():
    w = cp.Variable(2)
    learner = icl.IdealLearner(w, form="value")
    learner.learn(cp.pos(cp.norm(w) - 1))
    with pytest.warns(icl.InexactWarning, match="rests on probes"):
        assert learner.solutions.issubset(where(w, cp.abs(w) <= 1))
    assert_sticks_out(learner.solutions, where(w, w[0] <= 0.9))
    assert_sticks_out(where(w, cp.abs(w) <= 1), learner.solutions)


def test_a_tolerance_is_a_distance():
    w = cp.Variable(4)
    box, larger = (where(w, cp.abs(w) <= size) for size in (1, 1.001))
    assert larger.issubset(box, tol=0.0021) and not larger.issubset(box, tol=0.0019)
    first, second = (where(w, w[0] == value) for value in (1, 1 + 1e-11))
    assert first.issubset(second) and not first.issubset(second, tol=1e-12)
    assert first.issubset(where(w, 3 * w[0] == 3), tol=0)
    assert not first.issubset(where(w, w[0] + 1e-3 * w[1] == 1), tol=1e6)


def test_several_variables_and_bad_input():
    w, b = cp.Variable(2), cp.Variable()
    both = where([w, b], w[0] == b, b >= 0)
    assert_inside(both, where([b, w], w[0] >= 0))
    assert [np.shape(part) for part in both.outside(where([w, b], b <= 1))] == [(2,), ()]
    for other, options, message in [
        ([0, 0], {}, "another SolutionSet"),
        (where(w, w >= 0), {}, "different shapes"),
        (both, {"tol": -1}, "tol"),
    ]:
        with pytest.raises(icl.TaskError, match=message):
            both.issubset(other, **options)

"""Sets that can be worked out by hand, and what they answer."""

import json

import cvxpy as cp
import numpy as np
import pytest
from numpy import inf
from numpy.testing import assert_allclose

import icl_opt as icl


def argmin(objective, *constraints, **options):
    return icl.argmin(cp.Problem(cp.Minimize(objective), list(constraints)), **options)


def assert_set(found, dim, expression, low, high):
    assert found.exact and found.dim == dim
    assert_allclose(found.bounds(expression), [low, high], atol=1e-12)


def test_median_interval_and_a_conflict_after_it():
    w = cp.Variable()
    learner = icl.IdealLearner(w)
    learner.learn(cp.sum(cp.abs(w - np.array([1, 2, 5, 9]))))
    assert_set(learner.solutions, 1, w, 2, 5)
    with pytest.warns(icl.ConflictWarning):
        step = learner.learn(cp.square(w - 7))
    assert step.conflict and step.dim == 0
    assert (learner.point, step.value, step.optimum) == pytest.approx((5, 4, 0))


def test_huber_interval():
    w = cp.Variable()
    assert_set(argmin(cp.huber(w) + cp.huber(w - 10)), 1, w, 1, 9)


def test_lasso_with_equal_columns():
    w = cp.Variable(2)
    found = argmin(cp.square(cp.sum(w) - 3) + 2 * cp.norm1(w))
    assert_set(found, 1, cp.hstack([w, cp.sum(w)]), [0, 0, 2], [2, 2, 2])
    assert_allclose(found.point, [1, 1])


@pytest.mark.parametrize("p", [2, 3])
def test_two_norms_give_the_segment(p):
    w, a, b = cp.Variable(3), np.array([1, 2, 3]), np.array([-1, 0, 5])
    assert_set(argmin(cp.norm(w - a, p) + cp.norm(w - b, p)), 1, w, [-1, 0, 3], [1, 2, 5])


def test_log_sum_exp_leaves_a_shift():
    w, p = cp.Variable(3), np.array([0.2, 0.3, 0.5])
    found = argmin(cp.log_sum_exp(w) - p @ w)
    contrast = np.log(p[0] / p[1])
    assert_set(found, 1, cp.hstack([w[0], w[0] - w[1]]), [-inf, contrast], [inf, contrast])
    assert_allclose(found.point, np.log(p) - np.log(p).mean())


@pytest.mark.parametrize("size", [cp.norm, cp.sum_squares])
def test_a_point_of_a_ball_never_moves(size):
    w = cp.Variable(4)
    learner = icl.IdealLearner(w, domain=[size(w) <= 1], on_conflict="ignore")
    assert learner.learn(w[0]).dim == 0
    assert learner.learn(w[1]).conflict
    assert_allclose(learner.point, [-1, 0, 0, 0], atol=1e-15)


@pytest.mark.parametrize("size", [cp.norm, cp.sum_squares])
def test_a_ball_cut_by_its_tangent_plane_is_a_point(size):
    w, normal = cp.Variable(3), np.array([2, 3, 6]) / 7
    assert_set(argmin(w[1], size(w) <= 1, normal @ w == 1), 0, w, normal, normal)


def test_a_face_of_the_spectraplex():
    X = cp.Variable((3, 3), PSD=True)
    low, high = [[0, 0, 0], [0, 0, -0.5], [0, -0.5, 0]], [[0, 0, 0], [0, 1, 0.5], [0, 0.5, 1]]
    assert_set(argmin(X[0, 0], cp.trace(X) == 1), 2, X, low, high)


@pytest.mark.parametrize("order", [1, -1])
def test_a_segment_of_the_spectraplex_in_either_order(order):
    X = cp.Variable((3, 3), PSD=True)
    learner = icl.IdealLearner(X, domain=[cp.trace(X) == 1])
    learner.learn_all([cp.square(X[1, 1] - 0.3), X[0, 0]][::order])
    assert_set(learner.solutions, 1, X[1, 2], -np.sqrt(0.21), np.sqrt(0.21))


@pytest.mark.filterwarnings("ignore:a bound could not be refined")
@pytest.mark.parametrize("gap", [1e-7, 1e-9])
@pytest.mark.slow
def test_a_nearly_double_eigenvalue_leaves_a_short_interval(gap):
    x = cp.Variable()
    coupling = np.eye(3)[[0, 2, 1]] * [0, 1, 1]
    found = argmin(cp.lambda_max(np.diag([1, 1 - gap, 0]) + x * coupling))
    assert found.exact and found.dim == 1
    assert_allclose(found.bounds(x), [-(gap**0.5), gap**0.5], rtol=1e-4)


def test_a_small_conflict_with_a_nuclear_norm_is_seen():
    P = cp.Variable((3, 3), PSD=True)
    learner = icl.IdealLearner(P, on_conflict="ignore")
    learner.learn(cp.sum_squares(P - np.diag([1, 0, 0])))
    step = learner.learn(cp.normNuc(P - np.diag([1, 1e-7, 0])))
    assert (step.conflict, step.dim, step.value) == (True, 0, pytest.approx(1e-7, rel=1e-6))


def test_atoms_that_hold_variables_of_their_own_fall_back(fallback):
    w, z = cp.Variable(2), cp.Variable(2)
    with pytest.warns(icl.InexactWarning):
        found = argmin(cp.suppfunc(z, [cp.norm(z) <= 1])(w - 1))
    assert_allclose(found.point, [1, 1], atol=1e-4)


def test_bounds_are_infinite_along_a_curve():
    P = cp.Variable((3, 3), PSD=True)
    assert_set(argmin(P[0, 0], P[1, 1] == 1), 2, P[1, 2], -inf, inf)


def test_a_slightly_negative_eigenvalue_is_clipped_beside_a_large_one():
    Y = cp.Variable((2, 2), symmetric=True)
    found = argmin(cp.sum_squares(Y - np.diag([1e6, -1e-5])), Y >> 0)
    assert found.exact and found.dim == 0
    assert_allclose(found.point, np.diag([1e6, 0]), atol=1e-8, rtol=0)


@pytest.mark.parametrize("scale, unit", [(1e-8, 1), (1e8, 1), (1, 1e6)])
def test_the_fallback_does_not_depend_on_units(scale, unit, fallback):
    w = cp.Variable(2)
    with pytest.warns(icl.InexactWarning):
        found = argmin(-cp.geo_mean(w), w[0] + unit * w[1] <= 2 * scale)
    assert_allclose(found.project([0, 0]), [scale, scale / unit], rtol=1e-3)


def test_faces_of_matrix_norms():
    Z, S = cp.Variable((3, 3)), cp.Variable((3, 3), symmetric=True)
    # The nuclear norm equals the trace on the positive semidefinite matrices, and only there.
    assert_set(argmin(cp.normNuc(Z), cp.trace(Z) == 1), 5, Z[0, 1], -0.5, 0.5)
    assert_set(argmin(cp.sigma_max(Z), Z[0, 0] == 1), 4, Z[:, 1], [0, -1, -1], [0, 1, 1])
    assert_set(argmin(cp.lambda_max(S), S[0, 0] == 1), 3, S[1, :2], [0, -inf], [0, 1])


def test_faces_of_polyhedral_atoms():
    w, a = cp.Variable(3), np.array([1, -2, 3])
    assert_set(argmin(cp.norm_inf(w - a), w[0] == 3), 2, w, [3, -4, 1], [3, 0, 5])
    assert_set(argmin(cp.sum_largest(w, 2), w >= a), 1, w, [1, -2, 3], [1, 1, 3])
    assert_set(argmin(cp.tv(w), w[0] == 0, w[2] == 1), 1, w, [0, 0, 1], [0, 1, 1])
    assert_set(argmin(cp.sum(w), cp.norm1(w) <= 1), 2, w, [-1] * 3, [0] * 3)
    assert_set(argmin(cp.sum_squares(cp.pos(a - w))), 3, w, a, [inf] * 3)


def test_homogeneous_atoms_keep_a_ray():
    u, v, t = cp.Variable(2), cp.Variable(2), cp.Variable()
    assert_set(argmin(cp.sum(cp.kl_div(u, v)), cp.sum(u) == 1), 1, u - v, [0, 0], [0, 0])
    assert_set(argmin(cp.quad_over_lin(u, t) + t - 2 * u[0], t <= 1), 1, u, [0, 0], [1, 0])


def test_a_divergence_whose_optimum_is_the_apex():
    w = cp.Variable(3)
    found = argmin(cp.rel_entr(w[0], w[1]) + w[1], w >= 0, w <= 1)
    assert_set(found, 1, w, [0, 0, 0], [0, 0, 1])
    found = argmin(cp.kl_div(w[2], w[0]) - w[1] - w[2], w >= 0, cp.sum(w) == 1)
    assert_set(found, 0, w, [0, 1, 0], [0, 1, 0])


@pytest.mark.parametrize("loss", [lambda z: -cp.log(z), cp.inv_pos, lambda z: cp.kl_div(0.5, z)])
def test_an_argument_that_is_forced_to_zero_is_outside_the_domain(loss):
    w = cp.Variable(3)
    with pytest.raises(icl.InfeasibleError):
        argmin(loss(w[0]), w[0] + w[1] <= 1, w[1] >= 1)
    learner = icl.IdealLearner(w, domain=[w >= 0, cp.sum(w) == 1], on_conflict="ignore")
    learner.learn(cp.sum_squares(w - np.array([0.9, 0.3, -1])))
    assert learner.point[2] == 0
    with pytest.raises(icl.InfeasibleError):
        learner.learn(loss(w[2]))


@pytest.mark.parametrize("p", [1.5, 3, 4])
def test_powers_reach_a_zero_residual_in_full(p):
    w = cp.Variable(3)
    found = argmin(
        cp.sum(cp.abs(w[:2] - np.array([1, -2])) ** p) + cp.square(w[2] - 1) + cp.square(w[2])
    )
    assert_set(found, 0, w, [1, -2, 0.5], [1, -2, 0.5])


def test_hidden_equalities_lower_the_dimension():
    w = cp.Variable(3)
    cycle = [w[0] <= w[1], w[1] <= w[2], w[2] <= w[0]]
    assert_set(icl.IdealLearner(w, domain=cycle).solutions, 1, w[0] - w[2], 0, 0)


def test_an_svm_with_slacks_has_the_set_of_the_hinge_loss():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 3)) @ rng.normal(size=(3, 6)), rng.choice([-1, 1], 30)
    w, slack = cp.Variable(6), cp.Variable(30, nonneg=True)
    margin = cp.multiply(y, X @ w) >= 1 - slack
    task = icl.Task(cp.mean(slack), constraints=[margin], local=[slack])
    hinge, lifted = icl.IdealLearner(w), icl.IdealLearner(w)
    hinge.learn(icl.families.hinge(w, X, y))
    lifted.learn_all([task, task])
    for other in (lifted.solutions, argmin(cp.mean(slack), margin, over=w)):
        assert other.dim == hinge.solutions.dim == 3
        assert other.gap(hinge.solutions, seed=0) < 1e-11
    assert task.value(np.ones(6)) == pytest.approx(np.maximum(1 - y * X.sum(axis=1), 0).mean())


def test_projections_count_only_the_variables_asked_for():
    x, y = cp.Variable(2), cp.Variable(2)
    rules = [cp.norm(y) <= 1, x[0] == y[0] + y[1]]
    assert argmin(cp.abs(x[1] - 2), *rules).dim == 2
    reach = np.sqrt(2)
    assert_set(argmin(cp.abs(x[1] - 2), *rules, over=x), 1, x, [-reach, 2], [reach, 2])
    assert_set(icl.lexicographic([cp.abs(x[1] - 2)], rules, over=x), 1, x, [-reach, 2], [reach, 2])


def test_lexicographic_keeps_priorities_and_signs():
    y, x = cp.Variable(), cp.Variable()
    box = [x >= 0, y >= 0, x <= 3, x + y <= 4]
    found = icl.lexicographic([cp.Maximize(x + y), cp.Minimize(-x), cp.square(y)], box)
    assert found.values == pytest.approx([4, -3, 1])
    assert found.variables[0] is y and found.variables[1] is x
    assert [y.value, x.value] == pytest.approx([1, 3])


@pytest.mark.parametrize("seed", range(3))
def test_a_robot_hierarchy_meets_every_level_that_can_be_met(seed):
    rng, x = np.random.default_rng(seed), cp.Variable(100)
    pose, levels = rng.uniform(-1.25, 1.25, 100).clip(-1, 1), []
    for miss in (0, 0, 0, 0, 30):
        A, C = (rng.normal(size=(m, 100)) * (rng.random((m, 100)) < 0.3) for m in (15, 20))
        b = A @ pose + miss * rng.normal(size=15)
        d = C @ pose + rng.random(20) * rng.integers(2, size=20) - miss
        levels.append(cp.sum_squares(A @ x - b) + cp.sum_squares(cp.pos(C @ x - d)))
    found = icl.lexicographic(levels, [x >= -1, x <= 1])
    assert found.exact and np.abs(found.point).max() < 1 + 1e-12
    assert max(level.value for level in levels[:4]) < 1e-9**2 < 1 < found.values[4]


@pytest.fixture
def triangle():
    w = cp.Variable(3)
    return w, argmin(cp.abs(cp.sum(w) - 1), w >= 0)


def test_projection_membership_and_samples(triangle):
    _, found = triangle
    assert_allclose(found.project([2, 1.5, -4]), [0.75, 0.25, 0], atol=1e-14)
    assert found.contains([0, 0, 1]) and not found.contains([0, -1e-6, 1 + 1e-6])
    assert found.contains([0, -1e-6, 1 + 1e-6], tol=1e-5)
    points = np.array(found.sample(12, seed=0))
    assert points.min() >= 0 and np.ptp(points, axis=0).min() > 0.3
    assert_allclose(points.sum(axis=1), 1)
    assert_allclose(points, found.sample(12, seed=0))


def test_samples_lie_inside_a_ray():
    w = cp.Variable()
    assert min(argmin(cp.pos(-w)).sample(3, seed=4)) > 0


def test_constraints_describe_the_set_to_plain_cvxpy(triangle):
    w, found = triangle
    assert cp.Problem(cp.Maximize(w @ [1, 5, 2]), found.constraints()).solve() == pytest.approx(5)


def test_intersection_and_gap(triangle):
    w, found = triangle
    edge = found & argmin(cp.square(w[0]))
    assert_set(edge, 1, w, [0, 0, 0], [0, 1, 1])
    assert found.gap(edge, seed=0) > 0.4 and found.gap(found & found, seed=0) < 1e-13
    with pytest.raises(icl.InfeasibleError):
        found & argmin(cp.square(w[0] + 1e-9))


def test_gap_sees_a_difference_far_from_the_origin():
    w = cp.Variable()
    assert argmin(0 * w, w >= 0, w <= 1000).gap(
        argmin(0 * w, w >= 0, w <= 900), seed=0
    ) == pytest.approx(100)


def test_a_set_shows_itself(triangle):
    _, found = triangle
    assert "dim=2" in repr(found) and "<td" in found._repr_html_()
    assert json.loads(json.dumps(found.to_dict()))["point"] == pytest.approx([1 / 3] * 3)


def test_an_atom_without_a_rule_falls_back_and_says_so(fallback):
    w = cp.Variable(3)
    learner = icl.IdealLearner(w, domain=[w[0] + w[1] <= 2], on_conflict="raise")
    with pytest.warns(icl.InexactWarning, match="GeoMean"):
        step = learner.learn(-cp.geo_mean(w[:2]))
    assert (step.exact, step.dim, learner.solutions.dim) == (False, None, None)
    assert learner.solutions.contains([1, 1, 7]) and not learner.solutions.contains([1.1, 0.9, 7])
    assert_allclose(learner.solutions.bounds(w), [[1, 1, -inf], [1, 1, inf]], atol=1e-3)
    assert not learner.learn(cp.square(w[2] - 4)).exact
    assert_allclose(learner.point, [1, 1, 4], atol=1e-3)
    with pytest.raises(icl.ConflictError):
        learner.learn(cp.square(w[0]))


@pytest.mark.parametrize(
    "objective, what",
    [
        (lambda w: cp.sum_squares(np.array([[1, 1], [1, 1 + 3e-13]]) @ w), "singular value"),
        (lambda w: cp.norm1(w) + (1 - 1e-13) * cp.sum(w), "multiplier"),
        (lambda w: cp.quad_form(w, np.array([[1, 1], [1, 1 + 3e-13]])), "eigenvalue"),
        (lambda w: cp.pos(w[0] - 1 - 3e-13) + cp.pos(1 - w[0]) + cp.abs(w[1]), "not exact"),
    ],
)
def test_a_close_call_is_never_called_exact(objective, what):
    with pytest.warns(icl.InexactWarning, match=what):
        found = argmin(objective(cp.Variable(2)))
    assert not found.exact and found.dim is None

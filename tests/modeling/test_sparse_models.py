"""Models that are large enough for the sparse methods, with answers from elsewhere."""

import tracemalloc
from functools import partial

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.optimize import linprog, lsq_linear

import icl_opt as icl
from tests import models, programs
from tests.benchmarks.public_programs import declared, verdict

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "name",
    [f"netlib-large/{name}" for name in ["degen2", "e226", "ganges", "scorpion", "ship04s"]]
    + [f"qp-large/{name}" for name in ["cvxqp1_m", "qbrandy", "qscfxm1", "qsctap1", "qship04s"]],
)
def test_a_larger_public_program(shared_data, name):
    program = programs.read(shared_data / f"{name}.json.gz")
    assert verdict(program, icl.argmin(declared(program)), is_warned=False) == "exact"


@pytest.mark.parametrize(
    ("model", "sizes"),
    [(models.transport, (10, 40)), (models.dispatch, (24, 8, 2)), (models.reservoirs, (120,))],
)
def test_ranked_goals_agree_with_a_loop_and_with_the_learner(model, sizes):
    (goals, rules), values = model(*sizes), []
    for goal in goals:
        kept = [g <= value + 1e-12 * abs(value) for g, value in zip(goals, values, strict=False)]
        values.append(cp.Problem(cp.Minimize(goal), rules + kept).solve("HIGHS"))
    found = icl.lexicographic(goals, rules)
    assert found.exact
    assert_allclose(found.values, values, rtol=1e-7, atol=1e-7)
    assert max(np.max(rule.violation()) for rule in rules) < 1e-10
    variables = cp.Problem(cp.Minimize(0), rules).variables()
    learner = icl.IdealLearner(variables, domain=rules, on_conflict="ignore")
    assert learner.learn_all(goals)[-1].dim == found.dim


def test_the_best_assignments_are_the_doubly_stochastic_blocks():
    """Birkhoff's polytope of order k has the dimension (k − 1)², and its center has 1/k."""
    groups, x = np.arange(24), cp.Variable((24, 24), nonneg=True)
    goals = [cp.sum(x[groups[:, None] // size != groups // size]) for size in (12, 6)]
    found = icl.lexicographic(goals, [cp.sum(x, axis=0) == 1, cp.sum(x, axis=1) == 1])
    blocks = np.kron(np.eye(4), np.ones((6, 6)))
    assert found.exact and found.dim == 4 * 25
    assert_allclose(found.point, blocks / 6, atol=1e-15)
    assert_allclose(found.bounds(x), [0 * blocks, blocks], atol=1e-15)


@pytest.mark.parametrize("count", [1, 3])
def test_empty_constraints_are_blamed_and_not_a_goal(count):
    x = cp.Variable(2)
    with pytest.raises(icl.InfeasibleError, match=r"^the constraints: "):
        icl.lexicographic([x[0], x[1], cp.norm1(x)][:count], [x >= 1, cp.sum(x) <= 1])


def test_a_domain_s_implicit_equality_is_found_after_the_last_goal():
    x = cp.Variable(4)
    found = icl.lexicographic([x[2], cp.pos(x[3])], [x[0] <= x[1], x[1] <= x[0], cp.abs(x) <= 1])
    assert found.dim == 2
    assert_allclose(found.bounds(x), [[-1, -1, -1, -1], [1, 1, -1, 0]], atol=1e-15)


def test_a_long_stream_keeps_its_set():
    rng, w = np.random.default_rng(0), cp.Variable(3)
    X = rng.normal(size=(64, 2, 3))
    y = X @ np.ones(3) + rng.uniform(-0.4, 0.4, (64, 2))
    learner = icl.IdealLearner(w)
    learner.learn_all(cp.sum(cp.pos(cp.abs(A @ w - b) - 0.5)) for A, b in zip(X, y, strict=True))
    rows, limits = np.vstack([*X, *-X]), np.append(y, -y) + 0.5
    ends = [
        [s * linprog(s * e, rows, limits, bounds=(None, None)).fun for e in np.eye(3)]
        for s in (1, -1)
    ]
    assert_allclose(learner.solutions.bounds(w), ends, atol=1e-12)


@pytest.mark.parametrize(("seed", "sizes"), [(815, [30, 60, 120]), (122, [30, 60, 120, 260])])
def test_the_allowance_for_a_computed_root_hides_no_slope(seed, sizes):
    """The form is singular and ill conditioned, so a small entry of a minimizer is within noise."""
    rng = np.random.default_rng(seed)
    size = int(rng.choice(sizes))
    A = sp.random_array((size * 4 // 5, size), density=3 / size, rng=rng).toarray()
    P, truth, x = A.T @ A, rng.normal(size=size), cp.Variable(size)
    found = icl.argmin(cp.Problem(cp.Minimize(cp.quad_form(x, P) - 2 * (P @ truth) @ x)))
    assert found.exact and found.dim == size - np.linalg.matrix_rank(A)
    assert found.values[0] == pytest.approx(-truth @ P @ truth, rel=1e-13)
    assert_allclose(P @ found.point, P @ truth, atol=1e-11)


@pytest.mark.parametrize("free", [0, 1, 7])
def test_a_sparse_quadratic_form_keeps_its_null_space(free):
    """The Laplacian of some paths is 0 on the vectors that are constant along each."""
    steps = sp.eye_array(699, 700, k=1) - sp.eye_array(699, 700)
    steps = steps.tocsr()[np.arange(1, 700) % (700 // max(free, 1)) > 0]
    form, x = steps.T @ steps + (free == 0) * sp.eye_array(700), cp.Variable(700)
    truth = np.random.default_rng(0).normal(size=700)
    found = icl.argmin(cp.Problem(cp.Minimize(cp.quad_form(x - truth, cp.psd_wrap(form)))))
    means = truth.reshape(free, -1).mean(axis=1).repeat(700 // free) if free else 0
    assert found.exact and found.dim == free
    assert_allclose(found.point, truth - means, atol=1e-10)


@pytest.mark.parametrize(
    ("shape", "axis"), [((1100,), 0), ((1100, 2), 0), ((2, 1100), 1), ((20, 55), None), ((9, 2), 0)]
)
@pytest.mark.parametrize("loss", [cp.sum_squares, cp.norm1])
def test_running_sums_are_undone_by_differences(shape, axis, loss):
    truth, x = np.random.default_rng(0).normal(size=shape), cp.Variable(shape)
    errors = cp.vec(cp.cumsum(x, axis) - np.cumsum(truth, axis), order="C")
    found = icl.argmin(cp.Problem(cp.Minimize(loss(errors))))
    assert found.exact and found.dim == 0
    assert_allclose(found.point, truth, atol=1e-12)


@pytest.mark.parametrize("form", ["exact", "svd"])
def test_some_running_sums_leave_the_other_directions_free(form):
    w = cp.Variable(1200)
    learner = icl.IdealLearner(w, form=form)
    assert learner.learn(cp.sum_squares(cp.cumsum(w)[399::400] - [400, 1200, 2400])).dim == 1197
    assert_allclose(learner.point, np.repeat([1, 2, 3], 400), rtol=1e-12)


@pytest.mark.parametrize(
    "operation",
    [cp.cumsum, lambda x: cp.hstack([x[:1], cp.diff(x)]), lambda x: cp.convolve([1, 0.5], x)],
    ids=["cumsum", "diff", "convolve"],
)
def test_a_long_signal_forms_no_square_array(operation):
    truth, x = np.random.default_rng(0).normal(size=4000), cp.Variable(4000)
    problem = cp.Problem(
        cp.Minimize(cp.sum_squares(operation(x) - operation(cp.Constant(truth)).value))
    )
    icl.argmin(cp.Problem(cp.Minimize(cp.abs(x[0]))))  # the imports take memory too
    tracemalloc.start()
    try:
        found, peak = icl.argmin(problem), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_allclose(found.point, truth, atol=1e-11)
    assert peak < 4000**2 * 8 / 4


@pytest.mark.parametrize("order", [1, 2])
def test_differences_leave_the_polynomials_of_lower_degree_free(order):
    grid, x = np.linspace(-1, 1, 6000), cp.Variable(6000)
    truth = np.random.default_rng(0).integers(-9, 10, 6000)
    cost = cp.sum_squares(cp.diff(x, order) - np.diff(truth, order))
    found = icl.argmin(cp.Problem(cp.Minimize(cost)))
    trend = np.polyval(np.polyfit(grid, truth, order - 1), grid)
    assert found.exact and found.dim == order
    assert_allclose(found.point, truth - trend, atol=1e-15 * 6000**order + 1e-13)


def test_a_sparse_set_is_saved_and_loaded_as_one(tmp_path):
    w, path = cp.Variable(4000), tmp_path / "state"
    learner = icl.IdealLearner(w)
    learner.learn(models.ramp(w))
    learner.save(path)
    assert path.stat().st_size < 500 * 4000
    loaded = icl.load(path)
    assert loaded.learn(cp.abs(loaded.w[0])).dim == 1999
    assert_allclose(loaded.point, np.append(np.arange(2001), np.zeros(1999)), atol=1e-10)


def test_entropic_transport_is_sinkhorn_s():
    random, plan = np.random.default_rng(0), cp.Variable((30, 40))
    costs = (random.random((30, 1)) - random.random(40)) ** 2
    goal = cp.sum(cp.multiply(costs, plan)) - cp.sum(cp.entr(plan)) / 10
    margins = [cp.sum(plan, axis=1) == 1 / 30, cp.sum(plan, axis=0) == 1 / 40]
    found, scaled = icl.argmin(cp.Problem(cp.Minimize(goal), margins)), np.exp(-10 * costs)
    for _ in range(500):
        scaled /= 30 * scaled.sum(axis=1, keepdims=True)
        scaled /= 40 * scaled.sum(axis=0)
    assert found.dim == 0
    assert_allclose(found.point, scaled, rtol=1e-10)


def test_the_rounding_of_one_long_sum_is_no_disagreement():
    x = cp.Variable(24_000)
    found = icl.argmin(cp.Problem(cp.Minimize(cp.sum_squares(x)), [cp.sum(x) == 1, x >= 0]))
    assert found.dim == 0
    assert_allclose(found.point, 1 / 24_000, rtol=1e-13)


@pytest.mark.parametrize("kind", ["ball", "3-norm", "log_sum_exp"])
def test_one_wide_atom_over_pairs_of_equal_unknowns(kind):
    x, c = cp.Variable(800), np.random.default_rng(0).dirichlet(np.full(800, 5))
    means, rules = c.reshape(-1, 2).mean(axis=1).repeat(2), [x[::2] == x[1::2]]
    if kind == "ball":
        goal, best = -c @ x, means / np.linalg.norm(means)
        rules.append(cp.norm(x) <= 1)
    elif kind == "3-norm":  # the case of equality in Hölder's inequality
        goal, best = cp.pnorm(x, 3), means**0.5 / np.sum(means**1.5)
        rules.append(c @ x == 1)
    else:
        goal, best = cp.log_sum_exp(x) - c @ x, np.log(means) - np.log(means).mean()
    found = icl.argmin(cp.Problem(cp.Minimize(goal), rules))
    assert found.dim == (kind == "log_sum_exp")
    assert_allclose(found.point, best, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    "model",
    [partial(models.landing, 30), partial(models.landing, 100, glide=False), models.lap],
    ids=["glide slope", "flat ground", "lap"],
)
def test_a_motion_with_a_cone_at_each_step(model):
    (goal,), rules = model()
    problem = cp.Problem(cp.Minimize(goal), rules)
    least, found = problem.solve("CLARABEL"), icl.argmin(problem)
    assert found.exact and found.dim == 0
    assert_allclose([*found.values, goal.value], least, rtol=1e-7)
    assert all(np.max(rule.violation()) < 1e-11 for rule in rules)


def test_a_long_motion_is_scaled_for_the_sums_that_its_steps_make():
    (goal,), rules = models.landing(400)
    least = cp.Problem(cp.Minimize(goal), rules).solve("CLARABEL")
    found = icl.lexicographic([goal], rules)
    assert found.exact
    assert_allclose(found.values, least, rtol=1e-6)


def test_the_least_jerk_is_a_quintic_however_weak_its_curvature():
    x, time, ends = cp.Variable(400), np.linspace(-1, 1, 400), [0, 1, 2, 397, 398, 399]
    quintic = (15 * time - 10 * time**3 + 3 * time**5) / 8
    rules = [x[ends] == quintic[ends], x[200] == quintic[200], cp.abs(cp.diff(x)) <= 0.01]
    found = icl.argmin(cp.Problem(cp.Minimize(cp.sum_squares(cp.diff(x, 3))), rules))
    assert found.dim == 0
    assert_allclose(found.point, quintic, atol=1e-9)


def test_a_table_whose_entries_span_ten_decades_is_balanced_to_its_margins():
    random, table = np.random.default_rng(0), cp.Variable((25, 25))
    prior = random.lognormal(5, 3, (25, 25)) * (random.random((25, 25)) < 0.6) + 1e-3
    # The nearest table with given margins is the prior with its rows and columns rescaled.
    best = random.lognormal(0, 0.3, (25, 1)) * prior * random.lognormal(0, 0.3, 25)
    margins = [cp.sum(table, axis) == best.sum(axis) for axis in (0, 1)]
    found = icl.argmin(cp.Problem(cp.Minimize(cp.sum(cp.kl_div(table, prior))), margins))
    assert found.dim == 0
    assert_allclose(found.point, best, rtol=1e-9)


@pytest.mark.parametrize(
    ("steps", "units"),
    [(30, 1.0), (100, 1.0), (60, 10.0 ** np.array([3, 0, -3, 1, -2, 2]))],
)
def test_a_motion_whose_cost_says_nothing_of_the_states_on_the_way(steps, units):
    """With the states eliminated, it is a small least-squares problem with bounds."""
    A, B = models.springs()
    powers = [np.linalg.matrix_power(A, k) for k in range(steps, -1, -1)]
    reach = np.hstack([power @ B for power in powers[1:]])
    best = lsq_linear(reach, -powers[0].sum(axis=1), (-0.1, 0.1), "bvls", tol=1e-15)
    found = icl.lexicographic(*models.steering(steps, units=units))
    assert found.dim == 0
    assert_allclose(found.values, [2 * best.cost, best.x @ best.x], rtol=1e-9)


def test_a_shape_may_hold_numpy_integers():
    (A, B), steps = models.springs(1), np.int64(10)
    state, force = cp.Variable((2, steps + 1)), cp.Variable((1, steps))
    rules = [state[:, 1:] == A @ state[:, :-1] + B @ force, state[:, 0] == 1, cp.abs(force) <= 0.1]
    cost = cp.sum_squares(state) + cp.sum_squares(force)
    plain = cp.Problem(cp.Minimize(cost), rules).solve("CLARABEL")
    assert_allclose(icl.lexicographic([cost], rules).values, plain, rtol=1e-7)

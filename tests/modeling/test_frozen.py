"""A task does not change after it is declared, wherever its data hide."""

import warnings

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from cvxpy.transforms.partial_optimize import partial_optimize
from numpy.testing import assert_allclose

import icl_opt as icl
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.copies import copied
from tests.storage import atoms

pytestmark = pytest.mark.filterwarnings("ignore::icl_opt.InexactWarning")


def learned(w, task, **options):
    learner = icl.IdealLearner(w, **options)
    learner.learn(task)
    return learner.point


LOSSES = {
    "norm": lambda w, y: cp.norm1(w - y),
    "plain squares": lambda w, y: cp.sum_squares(np.eye(2) @ w - y),
    "indicator": lambda w, y: cp.sum(w) + cp.transforms.indicator([w >= y]),
    "no rule": lambda w, y: cp.sum(cp.xexp(cp.abs(w - y))),
    "inner problem": lambda w, y: partial_optimize(
        cp.Problem(cp.Minimize(cp.norm1(w - (z := cp.Variable(2)))), [z == y]), [z]
    ),
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
@pytest.mark.parametrize("holder", ["series", "constant", "parameter"])
def test_refilled_data(loss, holder):
    w, series = cp.Variable(2), pd.Series([1.0, 2.0])
    y = {"series": series, "constant": cp.Constant([1, 2]), "parameter": cp.Parameter(2)}[holder]
    if holder == "parameter":
        y.value = series.to_numpy(copy=True)
    task = icl.Task(loss(w, y))
    (series if holder == "series" else y.value)[:] = 7
    assert_allclose(learned(w, task), [1, 2], atol=1e-4)
    assert task.value([1, 2]) < task.value([7, 7])


@pytest.mark.parametrize("square", [cp.sum_squares, cp.square])
def test_the_loss_of_plain_squares_has_the_declared_data(square):
    w, X, y = cp.Variable(2), cp.Constant(np.array([1.0, 2])), cp.Constant(3.0)
    task = icl.Task(square(X @ w - y))
    X.value[:], y.value[...], w.value = 7, 7, np.array([3.0, 1])
    assert task.loss.value == task.value(w.value) == 4 and task.loss is task.loss


@pytest.mark.parametrize("dtype", [int, float])
def test_the_indices_of_a_sparse_matrix(dtype):
    w, X = cp.Variable(2), sp.csc_array(np.eye(2, dtype=dtype))
    task = icl.Task(cp.norm1(X @ w - [1, 2]))
    X.indices[:] = [1, 0]
    assert_allclose(learned(w, task), [1, 2])


def test_a_domain_and_a_constraint():
    w, low, high = cp.Variable(2), pd.Series([1.0, -9]), pd.Series([9.0, -2])
    learner = icl.RelaxedLearner(w, 1, domain=[w >= low])
    task = icl.Task(cp.sum_squares(w), constraints=[w <= high])
    low[:], high[:] = 7, 7
    learner.compile(task).solve(cp.CLARABEL)
    assert_allclose(w.value, [1, -2], atol=1e-6)


@pytest.mark.parametrize("loss", [cp.norm1, lambda z: cp.sum(cp.xexp(cp.abs(z)))])
@pytest.mark.parametrize("parametric", [False, True])
def test_the_bounds_of_a_local_variable(loss, parametric, tmp_path):
    low = cp.Parameter(2, value=np.array([1.0, 2])) if parametric else np.array([1.0, 2])
    w, z = cp.Variable(2), cp.Variable(2, bounds=[low, None])
    task = icl.Task(cp.norm1(w - z) + loss(z) + loss(w - [1, 2]), local=[z])
    (low.value if parametric else low)[:] = 3
    later = icl.Task(cp.norm1(w - z), local=[z])
    assert task.value([1, 2]) == pytest.approx(loss(np.array([1.0, 2])).value, rel=1e-5)
    assert later.value([1, 2]) == pytest.approx(3)
    assert_allclose(learned(w, task), [1, 2], atol=1e-4)
    holder = icl.IdealLearner(w)
    holder.tasks = [task, later]
    holder.save(tmp_path / "state")
    values = [each.value([1, 2]) for each in icl.load(tmp_path / "state").tasks]
    assert values == pytest.approx([task.value([1, 2]), 3], rel=1e-5)


def test_the_bounds_of_the_learners_variable_in_the_fallback():
    low = np.array([1.0, 2])
    w = cp.Variable(2, nonneg=True, bounds=[low, None])
    learner = icl.IdealLearner(w)
    low[:] = 7
    learner.learn(cp.sum(cp.xexp(w)))
    assert_allclose(learner.point, [1, 2], atol=1e-4)


def test_a_variable_with_bounds_cannot_be_the_learners_and_local():
    w = cp.Variable(2, bounds=[np.zeros(2), None])
    with pytest.raises(icl.TaskError, match="cannot be local"):
        learned(w, icl.Task(cp.sum(w), local=[w]))


def hidden(name, w, p):
    """A task whose minimizer depends on a parameter that is no argument of an atom."""
    x, s = w
    if name == "perspective":
        return icl.Task(cp.perspective(cp.square(x - p), s) + cp.square(s - 2))
    if name == "suppfunc":
        z = cp.Variable()
        return icl.Task(cp.suppfunc(z, [cp.abs(z) <= 1])(x - p) + cp.square(s - 2))
    if name == "huber":
        return icl.Task(cp.huber(x - 5, p) + cp.square(x) + cp.square(s - 2))
    if name == "power":
        return icl.Task(-cp.power(x, p) + x + cp.square(s - 2))
    cone = cp.PowCone3D(s, 1, x, p)
    if name == "power cone of any size":
        cone = cp.PowConeND(cp.hstack([s, 1]), x, cp.hstack([p, 1 - p]))
    return icl.Task(-x, constraints=[cone, s <= 2])


@pytest.mark.parametrize(
    "name, x",
    [
        ("perspective", 1),
        ("suppfunc", 0.5),
        ("huber", 0.5),
        ("power", 0.25),
        ("power cone", 2**0.5),
        ("power cone of any size", 2**0.5),
    ],
)
def test_a_hidden_parameter(name, x):
    w, p = [cp.Variable(), cp.Variable(nonneg=True)], cp.Parameter(nonneg=True, value=0.5)
    task = hidden(name, w, p)
    p.value = 0.9
    assert_allclose(learned(w, task), [x, 2], atol=1e-3)


@pytest.mark.parametrize("name", ["perspective", "suppfunc", "huber", "power"])
def test_a_hidden_parameter_with_no_value(name):
    w, p = [cp.Variable(), cp.Variable(nonneg=True)], cp.Parameter(nonneg=True, name="p")
    with pytest.raises(icl.TaskError, match="p has no value"):
        hidden(name, w, p)


def test_the_set_of_a_support_function():
    w, radii = cp.Variable(2), pd.Series([1.0, 2.0])
    task = icl.Task(cp.suppfunc(w, [cp.abs(w) <= radii])(w))
    radii[:], w.value = 7, np.zeros(2)
    assert task.value([1, -1]) == pytest.approx(3)
    assert not w.value.any()


def test_the_settings_and_the_penalty_of_a_family():
    @icl.family
    def shifted(w, y, *, by, more):
        return cp.abs(w - y - by.iloc[0] - more["offsets"][0])

    w, by, offsets, center = cp.Variable(), pd.Series([1.0]), np.ones(1), pd.Series([1.0])
    penalty = cp.norm1(w - center) + cp.transforms.indicator([w <= cp.Parameter(value=5)])
    task = shifted(w, [1, 2], by=by, more={"offsets": offsets}, penalty=penalty)
    by[:], offsets[:], center[:] = 7, 7, 7
    assert task.subset([0]).value(0) == pytest.approx(4)
    assert task.subset([0]).value(6) == np.inf


def test_an_inner_problem_as_a_penalty():
    w, z, center = cp.Variable(), cp.Variable(), pd.Series([1.0])
    inner = cp.Problem(cp.Minimize(cp.abs(w - z)), [z >= center])
    task = icl.families.absolute(w, [1, 1], [0, 0], penalty=partial_optimize(inner, [z]))
    center[:] = 7
    assert task.subset([0]).value(0) == pytest.approx(1)


def test_data_are_copied_once():
    w = cp.Variable(2)
    task = icl.Task(cp.sum(cp.huber(w[[1, 0]] - 1) + w**2.0), constraints=[w >= [1, 2]])
    again = icl.Task(task.loss, constraints=task.constraints)
    assert again.loss is task.loss and again.constraints[0] is task.constraints[0]


def test_the_callers_constraint_stands_for_its_copy():
    w = cp.Variable()
    domain = [w >= 1]

    class Bounded(icl.Learner):
        def compile(self, task):
            bounds = [record.task.loss <= 4 for record in self.past]
            return cp.Problem(cp.Minimize(task.loss), [*domain, *bounds])

    learner = Bounded(w, domain=domain)
    assert learner.learn_all([cp.abs(w), -w])[1].multipliers == pytest.approx((1,))
    icl.RelaxedLearner(w, 1, domain=domain).compile(3 * w).solve(cp.CLARABEL)
    assert domain[0].dual_value == pytest.approx(3)


def test_every_operation_is_the_same_after_copying():
    variables = atoms.variables()
    for variable, value in zip(variables, atoms.VALUES, strict=True):
        variable.value = value
    x, X = variables
    for name, node in atoms.everything(2 * x, cp.symmetric_wrap(2 * X)).items():
        with warnings.catch_warnings(action="ignore"):
            (own,) = copied([node])
        assert type(own) is type(node) and own.is_dcp() == node.is_dcp(), name
        old = {id(part) for part in trees.walk([node]) if isinstance(part, cp.Constant)}
        is_from_a_task = name in ("quad_form", "risk_sets")
        assert old.isdisjoint(map(id, trees.walk([own]))) != is_from_a_task, name
        is_constraint = isinstance(node, cp.Constraint)
        for got, wanted in (
            zip(own.args, node.args, strict=True) if is_constraint else [(own, node)]
        ):
            assert got.shape == wanted.shape, name
            assert_allclose(got.value, wanted.value, err_msg=name)


def test_the_threshold_of_a_scaled_huber_loss():
    x, t, M = cp.Variable(), cp.Variable(pos=True), cp.Parameter(nonneg=True, value=1.0)
    task = icl.Task(cp.huber(x, M, t))
    M.value = 3
    assert task.value({x: np.array(5.0), t: np.array(1.0)}) == 2 * 5 - 1


def test_no_operation_shares_a_setting_with_its_copy():
    def settings(root):
        nodes = [node for node in trees.walk([root]) if node.args]
        held = [item for node in nodes for item in node.get_data() or ()]
        return {id(item) for item in held if isinstance(item, cp.Expression | np.ndarray)}

    x, X = atoms.variables()
    nodes = atoms.everything(2 * x, cp.symmetric_wrap(2 * X))
    assert sum(bool(settings(node)) for node in nodes.values()) >= 4
    for name, node in nodes.items():
        with warnings.catch_warnings(action="ignore"):
            (own,) = copied([node])
        assert settings(node).isdisjoint(settings(own)), name

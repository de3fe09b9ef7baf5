import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import icl_opt as icl
from icl_opt.modeling.lowering import trees
from icl_opt.storage.operations import OPERATIONS
from tests.storage import atoms, forge, samples


def settings(node):
    names = ("axis", "keepdims", "k", "m", "w", "max_denom", "p_used", "quad_approx", "order")
    return [getattr(node, name, None) for name in names]


@pytest.mark.parametrize("source", ["saved now", "version 1"])
def test_every_operation_keeps_its_meaning(source, tmp_path):
    path = samples.file("operations")
    if source == "saved now":
        path = tmp_path / "state"
        samples.build("operations").save(path)
        assert {node["op"] for node in forge.unpack(path)[0]["nodes"]} >= set(OPERATIONS)
    learner = icl.load(path)
    declared = atoms.everything(*learner.w)
    for variable, value in zip(learner.w, atoms.VALUES, strict=True):
        variable.value = value
    for name, node in learner.expressions.items():
        wanted = declared[name]
        assert (type(node), settings(node)) == (type(wanted), settings(wanted)), name
        pairs = [(node, wanted)]
        if isinstance(node, cp.Constraint):
            pairs = list(zip(node.args, wanted.args, strict=True))
            pairs += [(node.alpha, wanted.alpha)] if hasattr(node, "alpha") else []
        for got, expected in pairs:
            assert (got.shape, got.curvature) == (expected.shape, expected.curvature), name
            assert_array_equal(got.value, expected.value, name)


@pytest.mark.slow
def test_no_operation_allocates_for_a_huge_argument(tmp_path):
    """Each node of the sample is given arguments that are broadcast to 10⁸ entries or more."""
    header, arrays = forge.unpack(samples.file("operations"))
    nodes = {node["op"]: node for node in header["nodes"] if "args" in node}
    header["variables"][0]["shape"] = []
    constant, variable = {"op": "constant", "value": 1.0}, {"op": "variable", "variable": 0}
    path = tmp_path / "state"
    for node in nodes.values():
        own = {name: array for name, array in arrays.items() if f"'{name}'" in str(node)}
        for leaf, shape in ((constant, [10**8]), (constant, [10**4] * 2), (variable, [10**4] * 2)):
            huge = {"op": "promote", "args": [0], "shape": shape}
            top = node | {"args": [1] * len(node["args"])}
            forge.put(path, forge.packed(header | {"nodes": [leaf, huge, top], "learner": 0}, own))
            assert forge.refusal(path)[1] < 2**24, (node, shape, leaf)


def _kept(w, loss, tmp_path, **declaration):
    """The task as a relaxed learner gives it back from a file."""
    learner = icl.RelaxedLearner(w, 1.0)
    learner.learn(icl.Task(loss, **declaration))
    learner.save(tmp_path / "state")
    return icl.load(tmp_path / "state", w).past[0].task


def test_sparse_data_stay_sparse(tmp_path):
    w, X = cp.Variable(4), sp.eye_array(4, format="csr")[np.arange(2000) % 4]
    task = _kept(w, cp.norm1(X @ w - 1), tmp_path)
    assert any(sp.issparse(constant.value) for constant in task.loss.constants())
    assert task.value(np.full(4, 3.0)) == 4000


def test_parameters_keep_the_values_of_their_step(tmp_path):
    w, target, threshold = cp.Variable(), cp.Parameter(value=2.0), cp.Parameter(nonneg=True)
    threshold.value = 1.0
    task = _kept(w, cp.huber(w - target, threshold), tmp_path)
    target.value, threshold.value = 100.0, 50.0
    assert task.value(5.0) == 5


def test_quad_form_keeps_its_root(tmp_path):
    w = cp.Variable(2)
    task = _kept(w, cp.quad_form(w - 1, np.ones((2, 2))) + cp.abs(w[0]), tmp_path)
    assert_allclose(icl.lexicographic([task]).point, [0, 2], atol=1e-12)


def test_shared_nodes_are_written_once(tmp_path):
    w = cp.Variable(2)
    residual = np.arange(2000.0).reshape(1000, 2) @ w
    task = _kept(w, cp.norm1(residual) + cp.sum_squares(residual), tmp_path)
    assert sum(node.shape == (1000, 2) for node in trees.walk([task.loss])) == 1


def test_a_long_sum_and_a_deep_expression(tmp_path):
    w = cp.Variable(2)
    deep = w[0]
    for _ in range(190):
        deep = cp.maximum(deep, 0.0)
    learner = icl.IdealLearner(w)
    learner.tasks = [icl.Task(sum(cp.abs(w[k % 2] - k) for k in range(300))), icl.Task(deep)]
    learner.save(tmp_path / "state")
    tasks = icl.load(tmp_path / "state").tasks
    assert [task.value([0.0, 0.0]) for task in tasks] == [299 * 150, 0]


class Mine(cp.exp):
    pass


def test_an_unknown_atom_is_refused_and_the_old_file_stays(tmp_path):
    w, s, path = cp.Variable(), cp.Variable(nonneg=True), tmp_path / "state"
    learner = icl.RelaxedLearner([w, s], 1.0)
    learner.save(path)
    before = path.read_bytes()
    learner.task = icl.Task(Mine(w))
    with pytest.raises(icl.StateFileError, match="atom Mine, which the format does not know"):
        learner.save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


PATTERN = ([0, 1], [1, 1])
ATTRIBUTES = [
    *(
        {flag: True}
        for flag in ("nonneg", "nonpos", "pos", "neg", "symmetric", "diag", "PSD", "NSD")
    ),
    {"bounds": [None, 2]},
    {"bounds": [np.array([[0.0, 1], [-np.inf, 2]]), 3], "nonneg": True},
    {"bounds": [cp.Parameter(value=1.0), None]},
    {"sparsity": PATTERN},
    {"sparsity": PATTERN, "bounds": [sp.coo_array(([1.0, 2], PATTERN), shape=(2, 2)), 5]},
]


@pytest.mark.filterwarnings("ignore:.*[Ss]parse:RuntimeWarning")
@pytest.mark.parametrize("attributes", ATTRIBUTES, ids=lambda a: "+".join(a))
def test_attributes_of_variables(attributes, tmp_path):
    w, path = cp.Variable((2, 2), name="W", **attributes), tmp_path / "state"
    icl.IdealLearner(w).save(path)
    made = icl.load(path).w
    target = np.array([[-4.0, 7.0], [1.0, 4.0]])
    assert made is not w and made.name() == "W"
    ours, theirs = (
        icl.argmin(cp.Problem(cp.Minimize(cp.sum_squares(v - target)))) for v in (made, w)
    )
    assert_array_equal(ours.point, theirs.point)
    assert icl.load(path, w).w is w
    with pytest.raises(icl.StateFileError, match=f"attributes: .*{next(iter(attributes))}"):
        icl.load(path, cp.Variable((2, 2)))

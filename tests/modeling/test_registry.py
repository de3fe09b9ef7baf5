"""The registry knows CVXPY's atoms under any of their names, and no class of a user's."""

import subprocess
import sys

import cvxpy as cp
import pytest

import icl_opt as icl
from icl_opt.modeling.declaration import Declaration
from icl_opt.modeling.lowering import registry, trees
from icl_opt.modeling.lowering.linear_rules import LINEAR_RULES
from icl_opt.modeling.lowering.rescale import Scales
from icl_opt.modeling.lowering.rules import RULES
from icl_opt.storage.operations import OPERATIONS, cvxpy_class, name_of

RENAMED = """
import cvxpy as cp
w = cp.Variable()
type(cp.huber(w)).__name__, type(cp.abs(w)).__name__ = "HuberAtom", "Abs"

import sys
import icl_opt as icl
from icl_opt.modeling.lowering.registry import Scaling, entry_of

learner = icl.RelaxedLearner(w, 1)
assert learner.learn(cp.huber(w - 5, cp.Parameter(nonneg=True, value=2)) + cp.abs(w)).exact
assert abs(learner.point - 4.5) < 1e-12 and entry_of(cp.huber(w)).scaling is Scaling.HUBER
learner.save(sys.argv[1])
assert icl.load(sys.argv[1]).past[0].task.value(0) == 16
"""


@pytest.mark.slow
def test_a_class_that_cvxpy_renames(tmp_path):
    subprocess.run([sys.executable, "-c", RENAMED, tmp_path / "state"], check=True)
    assert icl.load(tmp_path / "state").past[0].task.value(0) == 16


def test_every_entry_is_a_class_of_cvxpy_and_every_saved_name_an_operation():
    for name in [*RULES, *LINEAR_RULES, *map(registry.name_saved_as, OPERATIONS)]:
        assert registry.class_names(cvxpy_class(name))[0] == name
    assert {entry.saved_as for entry in registry._KNOWN} - {None} <= set(OPERATIONS)


@pytest.mark.parametrize("name", ["Shifted", "huber"])
def test_a_users_subclass_is_not_taken_for_its_parent(name):
    w, M = cp.Variable(), cp.Parameter(nonneg=True, value=1)
    parent = type(cp.huber(w))
    kind = type(name, (parent,), {"numeric": lambda self, z: parent.numeric(self, z) + 10})
    task = icl.Task(kind(w - 1, M))
    M.value = 5
    assert type(task.loss) is kind and task.value(4) == 15
    assert "huber" not in trees.kinds(task.loss)
    assert Declaration.of(task.loss, (), ()).lowered.obstacle == name
    assert type(Scales([task.loss]).posed([task.loss])[0][0]) is kind
    with pytest.raises(icl.StateFileError, match=f"atom {name}"):
        name_of(task.loss)


def test_every_rule_is_under_the_name_of_an_entry():
    assert {*RULES, *LINEAR_RULES} <= {entry.name for entry in registry._KNOWN}

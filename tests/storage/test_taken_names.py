"""Files in which a user's attributes have names that the package has since taken.

The first release wrote `v1.npz`, and the second `v2.npz`, with `time_limit=3600` for each step.
In both a `Summing` has learned (w − 1)², with the attributes that the first test lists.
The second also wrote `v2-ideal.npz`: an `IdealLearner` with that limit, and 1e-9 as the attribute.
"""

from pathlib import Path

import cvxpy as cp
import pytest

import icl_opt as icl

FOLDER = Path(__file__).parent / "files" / "taken-names"


class Summing(icl.Learner):
    def compile(self, task):
        return cp.Problem(cp.Minimize(task.loss + sum(record.task.loss for record in self.past)))


@pytest.mark.parametrize("name", ["v1.npz", "v2.npz"])
def test_every_attribute_is_loaded_and_saved_again(name, tmp_path):
    w = cp.Variable()
    with pytest.warns(UserWarning, match="time_limit is loaded as own_time_limit"):
        first = icl.load(FOLDER / name, into=Summing(w, time_limit=600))
    first.save(tmp_path / "again")
    second = icl.load(tmp_path / "again", into=Summing(w, time_limit=600))
    for learner in (first, second):
        assert (learner.own_time_limit, learner.choose, learner.remember) == ("noon", "left", 5)
        assert learner.past[0].task.data == "mine" and learner.time_limit == 600
        learner.learn(cp.square(w - 3))
        assert learner.point == pytest.approx(2)


def test_the_limit_for_a_step_is_kept_beside_the_attribute():
    with pytest.warns(UserWarning, match="time_limit is loaded as own_time_limit"):
        learner = icl.load(FOLDER / "v2-ideal.npz")
    assert (learner.time_limit, learner.own_time_limit) == (3600, 1e-9)

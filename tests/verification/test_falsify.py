"""The search for counterexamples."""

import functools
import itertools
import json
import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest

import icl_opt as icl
from icl_opt import baselines, families
from tests.variants import Minimax

pytestmark = pytest.mark.slow

WIDTH = 0.5


@icl.family
def tube(w, X, y):
    return cp.pos(cp.abs(X @ w - y) - WIDTH)


def test_minimax_is_not_rehearsal(tmp_path):
    result = icl.falsify(Minimax, baselines.Rehearsal, families.absolute)
    assert result and result.found and result.check.status == "fails"
    assert [X.shape for X, _ in result.data] == [(1, 1), (1, 1)] and len(result.tasks) == 2
    # The witness minimizes the sum, as either task's own minimizer does, and not the maximum.
    ends = np.array([y[0] / X[0, 0] for X, y in result.data])
    slopes = np.array([abs(X[0, 0]) for X, _ in result.data])
    losses, most = slopes * abs(result.check.witness - ends), np.ptp(ends) / sum(1 / slopes)
    assert losses.sum() == pytest.approx(slopes.min() * np.ptp(ends)) and losses.max() > 1.1 * most
    assert json.loads(json.dumps(result.to_dict()))["check"]["status"] == "fails"
    (tmp_path / "shown.py").write_text(result.script())
    shown = subprocess.run([sys.executable, "shown.py"], cwd=tmp_path, capture_output=True)
    assert shown.returncode == 0 and shown.stdout.startswith(b"fails")


@pytest.mark.parametrize("name", families.__all__)
def test_every_family_has_data_on_which_a_theorem_survives(name):
    family = getattr(families, name)
    family = functools.partial(family, power=1.5) if name == "tweedie" else family
    result = icl.falsify(baselines.Rehearsal, icl.IdealLearner, family, agree=True, trials=3)
    assert not result and (result.trials, result.undecided) == (3, 0)
    assert result.data is result.check is None
    with pytest.raises(icl.TaskError, match="no counterexample"):
        result.script()


def test_a_script_brings_the_users_own_family_and_settings():
    slack = 2.0
    result = icl.falsify(
        lambda w: icl.RelaxedLearner(w, slack=slack),
        functools.partial(icl.IdealLearner, on_conflict="ignore"),
        tube,
        data=lambda rng, m, n: (rng.integers(1, 4, (m, n)), rng.integers(5, 9, m)),
    )
    assert all(X.min() >= 1 and y.min() >= 5 for X, y in result.data)
    script, names = result.script(), {}
    assert "WIDTH = 0.5" in script and "slack = 2.0" in script and "tests" not in script
    exec(script, names)
    assert names["check"].reason == result.check.reason


def test_a_difference_that_needs_two_unknowns_is_shrunk_to_two():
    result = icl.falsify(
        baselines.Sequential, icl.IdealLearner, families.least_squares, agree=True, on="point"
    )
    assert [X.shape for X, _ in result.data] == [(1, 2), (1, 2)]
    assert max(abs(array).max() for own in result.data for array in own) == 1


def test_a_seed_repeats_and_a_time_limit_gives_what_there_is():
    one, other = (icl.falsify(Minimax, baselines.Rehearsal, families.huber, seed=3) for _ in "ab")
    assert one.to_dict() == other.to_dict()
    result = icl.falsify(Minimax, Minimax, families.absolute, trials=10**6, time_limit=0.3)
    assert not result and result.trials < 1000


def test_a_fault_in_a_learner_is_no_counterexample():
    class Faulty(icl.Learner):
        def compile(self, task):
            return self.past[0]

    with pytest.raises(icl.TaskError, match="second raised IndexError on the data"):
        icl.falsify(Minimax, Faulty, families.absolute)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"first": icl.IdealLearner(cp.Variable())}, "first must be the learner's class"),
        ({"first": lambda w: None}, "first"),
        ({"family": lambda w, A, b, c: cp.sum(w)}, r"Give falsify a function data\(rng"),
        ({"data": lambda rng, m, n: None}, "must return a tuple of arrays"),
        ({"agree": "yes"}, "agree must be"),
        ({"trials": 0}, "trials"),
        ({"first": baselines.OGD}, "none of 100 streams could be tried"),
    ],
)
def test_bad_input(change, cause):
    given = {"first": Minimax, "second": Minimax, "family": families.absolute} | change
    with pytest.raises(icl.TaskError, match=cause):
        icl.falsify(**given)


def test_a_script_keeps_apart_two_settings_of_one_factory():
    def penalized(strength):
        return lambda w: baselines.Regularized(w, strength)

    named = [lambda w, *, k=k: baselines.Regularized(w, k) for k in (1.0, 2.0)]
    for pair in ((penalized(1.0), penalized(2.0)), named):
        names = {}
        exec(icl.falsify(*pair, families.least_squares).script(), names)
        assert names["check"].status == "fails"


def test_a_script_that_would_not_show_it_is_refused():
    class Weighted(icl.Learner):
        weight = 1

        def compile(self, task):
            return cp.Problem(
                cp.Minimize(self.weight * task.loss + sum(p.task.loss for p in self.past))
            )

    Weighted.weight = 3
    result = icl.falsify(Weighted, baselines.Rehearsal, families.least_squares)
    with pytest.raises(icl.TaskError, match="set outside their definitions"):
        result.script()


def test_a_learner_that_differs_from_itself_refutes_nothing():
    calls = itertools.count(1)

    def wandering(w):
        return baselines.Regularized(w, next(calls))

    with pytest.raises(icl.TaskError, match="first differs from itself"):
        icl.falsify(wandering, wandering, families.least_squares)


def test_a_domain_or_the_data_may_need_a_size():
    def ordered(w):
        return icl.IdealLearner(w, domain=[w[0] <= w[1]], on_conflict="ignore")

    assert icl.falsify(ordered, icl.IdealLearner, families.absolute).w.size == 2
    sizes = set()
    result = icl.falsify(
        lambda w: sizes.add(w.size) or Minimax(w),
        Minimax,
        families.absolute,
        data=lambda rng, m, n: (rng.integers(0, 3, (m, 3)), rng.integers(0, 3, m)),
        trials=2,
    )
    assert not result and sizes == {3}

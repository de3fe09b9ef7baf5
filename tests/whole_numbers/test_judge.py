"""The judge agrees with cases worked out step by step, and notices wrong answers."""

from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

import icl_opt as icl
from tests.whole_numbers import judge, trial
from tests.whole_numbers.generator import Stream, Task, generate

INF = np.inf


def stream(*tasks, **settings):
    tasks = [Task(np.array(X), np.reshape(y, (len(X), -1))) for X, y in tasks]
    return Stream(tasks, np.ones(tasks[0].X.shape[1], dtype=int), **settings)


def summary(answers):
    return [(a.flat.dim, a.conflict, a.point.ravel().tolist()) for a in answers]


# a + b = 2; then a + b = 5, twice, with c = 1; then a = 0.
QUARREL = ([[1, 1, 0]], [2]), ([[1, 1, 0], [1, 1, 0], [0, 0, 1]], [5, 5, 1]), ([[1, 0, 0]], [0])


def test_a_misfit_and_a_zero_row_are_no_conflict():
    truth = judge.Truth(stream(([[1, 2], [1, 2], [0, 0]], [0, 2, 7]), ([[0, 3]], [1])))
    first, second = [Fraction(1, 5), Fraction(2, 5)], [Fraction(1, 3), Fraction(1, 3)]
    assert summary(truth.ideal) == [(1, False, first), (0, False, second)]
    assert truth.agreeing == 2 and len(truth.strict) == len(truth.relaxed) == 2


def test_each_rule_meets_a_conflict_in_its_own_way():
    truth = judge.Truth(stream(*QUARREL))
    ideal = [(2, False, [1, 1, 0]), (1, True, [1, 1, 1]), (0, False, [0, 2, 1])]
    assert summary(truth.ideal) == ideal
    assert truth.strict[1:] == [icl.ConflictError] and truth.relaxed[2:] == [icl.InfeasibleError]
    assert summary(truth.joint)[1:] == [(1, True, [2, 2, 1]), (0, False, [0, 4, 1])]
    assert summary(truth.means)[2] == (0, False, [0, Fraction(16, 5), 1])
    half = Fraction(5, 2)
    assert summary(truth.sequential)[1:] == [(1, False, [half, half, 1]), (2, False, [0, half, 1])]


def test_bounds_and_inclusions():
    truth = judge.Truth(stream(*QUARREL))
    plane, line, point = (answer.flat for answer in truth.ideal)
    low, high = line.bounds(np.array([[1, 0, 0], [2, 2, -1], [0, 0, 0]]))
    assert low.ravel().tolist() == [-INF, 3, 0] and high.ravel().tolist() == [INF, 3, 0]
    assert point.issubset(line) and line.issubset(plane) and line.issubset(line)
    assert not plane.issubset(line) and not line.issubset(truth.own[1])


def test_two_outputs_double_the_dimension_and_one_suffices_for_a_conflict():
    truth = judge.Truth(stream(([[1, 1]], [[2, 4]]), ([[2, 2]], [[4, 0]])))
    assert summary(truth.ideal) == [(2, False, [1, 2, 1, 2]), (2, True, [1, 2, 1, 2])]


def test_pseudoinverses_confirm_the_truth():
    for tasks, truth in ((s.tasks, judge.Truth(s)) for s in map(generate, range(100))):
        point, free = truth.whole.point.astype(float), np.eye(truth.whole.size)
        for (X, Y), answer in zip(tasks, truth.ideal, strict=True):
            U, values, V = np.linalg.svd(X @ free)
            rank = np.sum(values > 1e-9)
            point += free @ (V[:rank].T / values[:rank]) @ U[:, :rank].T @ (Y - X @ point)
            free = free @ V[rank:].T
            judge.check_close("the point", point, answer.point)
            assert answer.flat.dim == free.shape[1] * Y.shape[1]
            assert answer.conflict == (np.abs(X.T @ (X @ point - Y)).max() > 1e-7)


def test_the_streams_vary_and_absolute_losses_can_be_zero():
    streams = [generate(seed) for seed in range(100)]
    truths = [judge.Truth(s) for s in streams]
    assert 5 < sum(truth.agreeing < len(truth.own) for truth in truths) < 40
    assert {s.shape[1] for s in streams} == {1, 2}
    for name in ("loss", "mean", "sparse", "intercept"):
        assert len({getattr(s, name) for s in streams}) == 2
    for s, truth in zip(streams, truths, strict=True):
        fits = all((X @ truth.ideal[-1].point == Y).all() for X, Y in s.tasks)
        assert fits or s.loss == "squared"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"dim": 0}, "dim"),
        ({"point": [2, 1e-7]}, "point"),
        ({"point": [2, np.nan]}, "point"),
        ({"bounds": lambda _: ([-INF, -INF], [2, INF])}, "lower bound"),
        ({"bounds": lambda _: ([2, -INF], [2, 1e16])}, "upper bound"),
    ],
)
def test_wrong_set_is_noticed(change, reason):
    flat, rows = judge.Truth(stream(([[1, 0]], [2]))).ideal[0].flat, np.eye(2, dtype=int)
    right = {"dim": 1, "point": [2, 0], "bounds": lambda _: ([2, -INF], [2, INF])}
    judge.check_set(SimpleNamespace(**right), flat, rows, None)
    with pytest.raises(judge.Wrong, match=reason):
        judge.check_set(SimpleNamespace(**right | change), flat, rows, None)


@pytest.mark.parametrize(
    ("error", "verdict"),
    [
        (icl.ConflictError, "false error"),
        (icl.SolverError, "SolverError"),
        (ZeroDivisionError, "foreign exception"),
        (trial.Timeout, "timeout"),
    ],
)
def test_verdict_on_an_error(monkeypatch, error, verdict):
    def lexicographic(tasks):
        raise error.__new__(error)

    monkeypatch.setattr(icl, "lexicographic", lexicographic)
    assert trial.run("lexicographic", trial.Case(stream(*QUARREL))).verdict == verdict

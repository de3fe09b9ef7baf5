"""The judge can fail: it is shown right answers, and then the same with one fault each."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import icl_opt as icl
from tests.hard_streams import judge, trial
from tests.hard_streams.generator import CHANCES, generate


@pytest.fixture(scope="module")
def streams():
    return [stream for seed in range(60) if not (stream := generate(seed, largest=30)).refusal]


def first(condition):
    return next(s for seed in range(1000) if condition(s := generate(seed, CHANCES, largest=5)))


def right_step(stream):
    task = stream.tasks[-1]
    return SimpleNamespace(
        value=task.value * task.scale,
        optimum=(task.optimum or 0) * task.scale,
        conflict=task.conflict,
        dim=task.dim,
        exact=True,
    )


@pytest.mark.parametrize("field", ["value", "optimum", "conflict", "dim"])
def test_wrong_step(streams, field):
    for stream in streams:
        step, task, x = right_step(stream), stream.tasks[-1], stream.declared(stream.anchor)
        judge.check_step(stream, len(stream.tasks), step, x)
        if field == "optimum" and task.optimum is None:
            continue
        shift = 1e-3 * (1 + task.slope) * task.scale
        wrong = {"value": step.value + shift, "optimum": step.optimum - shift}
        wrong |= {"conflict": not step.conflict, "dim": step.dim + 1}
        setattr(step, field, wrong[field])
        with pytest.raises(judge.Wrong, match=field):
            judge.check_step(stream, len(stream.tasks), step, x)


def test_point_just_outside_in_any_one_coordinate(streams):
    for stream in streams:
        last, ways = stream.tasks[-1], np.linalg.inv(stream.basis)
        step = 1e-2 if {"offset", "nearly_dependent"} & set(stream.hardships) else 1e-7
        for index in np.flatnonzero(last.high == 0):
            x = stream.declared(stream.anchor + step * ways[:, index])
            with pytest.raises(judge.Wrong):
                judge.check_point(stream, len(stream.tasks), x, exact=True)


def test_inexact_point_must_be_feasible_and_optimal():
    stream = first(lambda s: not s.refusal and not s.domain and s.tasks[-1].dim == 0)
    judge.check_point(stream, len(stream.tasks), stream.declared(1e-7), exact=False)
    with pytest.raises(judge.Wrong, match="above the least loss"):
        judge.check_point(stream, len(stream.tasks), stream.declared(0.5), exact=False)
    stream = first(lambda s: not s.refusal and any(block.kind == "zero" for block in s.domain))
    with pytest.raises(judge.Wrong, match="violates"):
        judge.check_point(stream, 1, stream.declared(np.sqrt(stream.center + 3)), exact=False)


def test_point_that_is_not_the_shortest():
    stream = first(
        lambda s: (
            not s.refusal and not s.domain and np.isinf(s.tasks[0].low - s.tasks[0].high).any()
        )
    )
    u = np.clip(50, stream.tasks[0].low, stream.tasks[0].high)
    with pytest.raises(judge.Wrong, match="the anchor is shorter"):
        judge.check_least_norm(stream, 1, stream.declared(np.linalg.solve(stream.basis, u)))
    stream.center += 1 / 3
    with pytest.raises(judge.Wrong, match="it can move"):
        judge.check_least_norm(stream, 1, stream.center)


@pytest.mark.parametrize("holds", [False, True])
def test_set_that_holds_nothing_or_everything(streams, holds):
    for stream in streams:
        last = stream.tasks[-1]
        if np.isfinite([last.low, last.high]).any():
            fake = SimpleNamespace(dim=last.dim, contains=lambda x, tol: holds, project=lambda x: x)
            with pytest.raises(judge.Wrong, match="outsider" if holds else "member"):
                judge.check_set(stream, fake)


@pytest.mark.parametrize(
    ("refusal", "error", "verdict"),
    [
        ("infeasible", icl.InfeasibleError, "refused rightly"),
        ("unattained", icl.NoMinimizerError, "refused rightly"),
        ("infeasible", icl.NoMinimizerError, "false error"),
        ("unattained", icl.InfeasibleError, "false error"),
        (None, icl.InfeasibleError, "false error"),
        (None, icl.NoMinimizerError, "false error"),
        (None, icl.SolverError, "SolverError"),
        (None, ZeroDivisionError, "foreign exception"),
        (None, trial.Timeout, "timeout"),
        ("infeasible", None, "wrong"),
        ("unattained", None, "wrong"),
    ],
)
def test_verdict_on_an_error(monkeypatch, refusal, error, verdict):
    def argmin(problem):
        if error:
            raise error.__new__(error)

    monkeypatch.setattr(icl, "argmin", argmin)
    stream = first(lambda s: s.entry == "argmin" and s.refusal == refusal)
    assert trial.run(stream).verdict == verdict


@pytest.mark.parametrize("warns", [False, True])
def test_inexact_answer_must_warn(monkeypatch, warns):
    stream = first(lambda s: s.entry == "argmin" and not s.refusal)

    def argmin(problem):
        if warns:
            warnings.warn("a close call", icl.InexactWarning, stacklevel=1)
        return SimpleNamespace(exact=False, point=stream.center, values=[stream.tasks[0].value])

    monkeypatch.setattr(icl, "argmin", argmin)
    assert trial.run(stream).verdict == ("inexact" if warns else "wrong")


@pytest.mark.parametrize(
    ("warns", "is_right_as_doubles", "verdict"),
    [(True, True, "ambiguous"), (True, False, "wrong"), (False, True, "wrong")],
)
def test_only_a_warning_excuses_reading_doubles_as_float32(
    monkeypatch, warns, is_right_as_doubles, verdict
):
    stream, real = first(lambda s: s.entry == "argmin" and not s.refusal), icl.argmin

    def argmin(problem, precision=None):
        if precision == 0 and is_right_as_doubles:
            return real(problem)
        if warns:
            warnings.warn("It was read as rounding", icl.DataWarning, stacklevel=1)
        return SimpleNamespace(exact=True, point=np.nan * stream.center)

    monkeypatch.setattr(icl, "argmin", argmin)
    assert trial.run(stream).verdict == verdict

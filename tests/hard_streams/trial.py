"""Put one planted stream through icl-opt's public interface, and give a verdict."""

import contextlib
import math
import traceback
import warnings
from dataclasses import replace
from typing import NamedTuple

import cvxpy as cp

import icl_opt as icl
from tests.hard_streams import judge
from tests.hard_streams.declare import declare

SOUND = ("exact", "refused rightly", "inexact", "ambiguous", "SolverError")
FAULTS = ("false error", "wrong", "foreign exception", "timeout")
REFUSALS = {
    "infeasible": icl.InfeasibleError,
    "unbounded": icl.NoMinimizerError,
    "unattained": icl.NoMinimizerError,
}


class Outcome(NamedTuple):
    verdict: str
    reason: str = ""
    trace: str = ""


class Timeout(BaseException):
    """For a runner's alarm to raise. No `except Exception` on the way can swallow it."""


class RefusedRightly(Exception):
    pass


def attempt(refusal, action):
    """The result of an action, which must be refused if there is a planted reason."""
    if not refusal:
        return action()
    try:
        action()
    except REFUSALS[refusal] as error:
        raise RefusedRightly from error
    raise judge.Wrong(f"an {refusal} problem was answered")


def warnings_in(caught):
    return [str(w.message) for w in caught if issubclass(w.category, icl.InexactWarning)]


def check_point(stream, count, solutions, caught):
    judge.check_point(stream, count, solutions.point, solutions.exact)
    if solutions.exact and not warnings_in(caught):  # a warning already makes it inexact
        judge.check_least_norm(stream, count, solutions.point)


def learn(stream, x, domain, losses, caught, **options):
    losses = [icl.Task(loss, **options) if options else loss for loss in losses]
    if stream.refusal == "infeasible":
        attempt(stream.refusal, lambda: icl.IdealLearner(x, domain=domain).learn(losses[0]))
    learner = icl.IdealLearner(x, domain=domain, on_conflict="ignore")
    for number, loss in enumerate(losses, 1):
        refusal = stream.refusal if number == len(losses) else None
        step = attempt(refusal, lambda loss=loss: learner.learn(loss))
        check_point(stream, number, learner.solutions, caught)
        judge.check_step(stream, number, step, learner.point)
    return learner.solutions


def rank(stream, x, domain, losses, caught, **options):
    if stream.entry == "argmin":
        problem = cp.Problem(cp.Minimize(losses[0]), domain)
        solutions = attempt(stream.refusal, lambda: icl.argmin(problem, **options))
    else:
        solutions = attempt(stream.refusal, lambda: icl.lexicographic(losses, domain, **options))
    check_point(stream, len(losses), solutions, caught)
    judge.require(len(solutions.values) == len(losses), "there is not one value for each task")
    for number, value in enumerate(solutions.values, 1):
        judge.check_value(stream, number, value, solutions.point, solutions.exact)
    return solutions


def answer(stream, **options):
    """The planted doubles may happen to be float32 numbers, and are then read as such. If icl-opt
    warns that this decides a rank or a miss, the judge gets the answer for `precision=0`."""
    entry = learn if stream.entry == "learner" else rank
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            solutions = entry(stream, *declare(stream), caught, **options)
            if solutions.exact:
                judge.check_set(stream, solutions)
        except (judge.Wrong, icl.InfeasibleError, icl.NoMinimizerError):
            told = [str(w.message) for w in caught if w.category is icl.DataWarning]
            if options or not any("read as rounding" in message for message in told):
                raise
            # A learner's domain takes no precision, and no multiple of π is a float32 number.
            domain = [replace(block, unit=block.unit * math.pi) for block in stream.domain]
            with contextlib.suppress(RefusedRightly):
                answer(replace(stream, domain=domain), precision=0)
            return Outcome("ambiguous", told[0])
    warned = warnings_in(caught)
    judge.require(solutions.exact or warned, "the set is not exact, and there was no warning")
    return Outcome("inexact", warned[0]) if warned else Outcome("exact")


def run(stream):
    try:
        return answer(stream)
    except RefusedRightly:
        return Outcome("refused rightly")
    except (Exception, Timeout) as error:
        verdicts = {
            judge.Wrong: "wrong",
            Timeout: "timeout",
            icl.SolverError: "SolverError",
            icl.ICLError: "false error",
            Exception: "foreign exception",
        }
        verdict = next(name for kind, name in verdicts.items() if isinstance(error, kind))
        return Outcome(verdict, f"{type(error).__name__}: {error}", traceback.format_exc())

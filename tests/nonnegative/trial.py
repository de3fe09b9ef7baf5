"""Solve a nonnegative least-squares problem with `icl.argmin`, and hold it against SciPy's nnls."""

import traceback
import warnings
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy.optimize import nnls

import icl_opt as icl

SOUND = ("exact", "inexact", "refused")
FAULTS = ("worse", "negative", "unwarned", "false error", "foreign exception", "timeout")
ROUNDING = 100 * np.finfo(float).eps
RELATIVE = 1e-6


class Outcome(NamedTuple):
    verdict: str
    reason: str = ""
    excess: float = 0.0  # the loss above that of nnls, as a share of |y|²
    trace: str = ""


class Timeout(BaseException):
    """For a runner's alarm to raise. No `except Exception` on the way can swallow it."""


def loss(problem, x):
    return np.sum((problem.K @ x - problem.y) ** 2)


def allowance(problem, least):
    """How far a loss may lie above the least one.

    Entry i of the residual is summed from terms whose sizes add up to (|K| |x| + |y|)_i, and
    rounding x, or the sum, moves it by some eps of that. As K and x are nonnegative, |K| |x| is
    K x, which at a minimizer is y's projection onto a cone, and so no longer than y. The residual
    r is thus known to d = 100 eps * 2|y|, whatever K's condition number, where 100 covers the 80
    columns. That takes the loss |r|² to at most (|r| + d)² = |r|² + 2|r|d + d².
    """
    d = ROUNDING * 2 * np.linalg.norm(problem.y)
    return RELATIVE * least + 2 * np.sqrt(least) * d + d**2


def judge(problem, point, exact, doubts):
    """A warning excuses neither a negative entry nor a worse loss."""
    least, found = loss(problem, nnls(problem.K, problem.y, maxiter=10**5)[0]), loss(problem, point)
    excess, held = (found - least) / (problem.y @ problem.y), "exact" if exact else "inexact"
    if not point.min() >= -ROUNDING * np.abs(point).max():
        return Outcome("negative", f"an {held} set's point has the entry {point.min():.3g}", excess)
    if not found - least <= allowance(problem, least):
        return Outcome("worse", f"an {held} set has loss {found:.8g}, nnls {least:.8g}", excess)
    if not exact and not doubts:
        return Outcome("unwarned", "the set is not exact, and there was no warning", excess)
    return Outcome("inexact", doubts[0], excess) if doubts else Outcome("exact", "", excess)


def run(problem):
    x = cp.Variable(problem.K.shape[1])
    program = cp.Problem(cp.Minimize(cp.sum_squares(problem.K @ x - problem.y)), [x >= 0])
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            solutions = icl.argmin(program)
            point = solutions.point
    except (Exception, Timeout) as error:
        verdicts = {
            Timeout: "timeout",
            icl.SolverError: "refused",
            icl.ICLError: "false error",  # Every such problem has a minimizer.
            Exception: "foreign exception",
        }
        verdict = next(name for kind, name in verdicts.items() if isinstance(error, kind))
        return Outcome(verdict, f"{type(error).__name__}: {error}", trace=traceback.format_exc())
    doubts = [str(w.message) for w in caught if issubclass(w.category, icl.InexactWarning)]
    return judge(problem, point, solutions.exact, doubts)

"""Time `icl.argmin` beside plain CVXPY, and judge its answer with CVXPY's arithmetic alone."""

import gc
import time
import warnings
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality

import icl_opt as icl
from tests.catalogue.registry import Model

VERDICTS = ("exact", "inexact", "refused", "wrong")
# The share of its sides' size, or of 1 if that is more, by which a constraint may be violated.
VIOLATION = 1e-6
# The share of Clarabel's optimum by which ours may be worse, and the least that this comes to.
SHORTFALL, SHORTFALL_FLOOR = 1e-5, 1e-7
# The share of their largest entry, or of 1, by which two least-norm points may differ.
AGREEMENT = 1e-6
# A run of less than QUICK seconds is repeated, to at most RUNS in all.
QUICK, RUNS = 0.1, 3


class Result(NamedTuple):
    """One spelling of a model. `solutions` and `point` are `None` if it was refused."""

    model: Model
    spelling: str
    verdict: str
    seconds: float
    peer_seconds: float
    note: str = ""
    solutions: icl.SolutionSet | None = None
    point: np.ndarray | None = None

    @property
    def ratio(self):
        return self.seconds / self.peer_seconds

    @property
    def answered(self):
        return self.verdict in ("exact", "inexact")


class Run(NamedTuple):
    """One call on a fresh problem. `outcome` is what it returned or raised."""

    problem: cp.Problem
    outcome: object
    warned: bool
    seconds: float


def point_of(problem):
    """The values of all variables, in the order of their creation."""
    ordered = sorted(problem.variables(), key=lambda variable: variable.id)
    return np.concatenate([np.ravel(variable.value) for variable in ordered])


def violation(constraint):
    """The largest relative violation: entry by entry, or for a cone against all its arguments."""
    sizes = [np.abs(side.value) for side in constraint.args]
    if isinstance(constraint, Equality | Inequality):
        size = np.maximum(*sizes)
    else:
        size = max(map(np.max, sizes))
    missed = np.max(constraint.violation() / np.maximum(size, 1))
    return float(missed) if np.isfinite(missed) else np.inf


def attribute_violation(variable):
    """The same for a variable's attributes, such as `nonneg` and `PSD`."""
    value = variable.value
    return np.max(np.abs(variable.project(value) - value)) / max(1, np.max(np.abs(value)))


def fault(problem, optimum):
    """Why the point in the variables is no minimizer, given Clarabel's optimum; or else ""."""
    variables = problem.variables()
    if any(each.value is None or not np.all(np.isfinite(each.value)) for each in variables):
        return "a variable has no finite value"
    with np.errstate(all="ignore"):
        missed = max([*map(violation, problem.constraints), *map(attribute_violation, variables)])
        value = float(problem.objective.value)
    if missed > VIOLATION:
        return f"a constraint is violated by {missed:.1e}"
    worse = value - optimum if isinstance(problem.objective, cp.Minimize) else optimum - value
    if not np.isfinite(value) or worse > max(SHORTFALL * abs(optimum), SHORTFALL_FLOOR):
        return f"the objective is {value:.9g}, and Clarabel's is {optimum:.9g}"
    return ""


def run(build, solve):
    problem = build()
    gc.collect()
    with warnings.catch_warnings(record=True, action="always") as caught:
        start = time.process_time()
        try:
            outcome = solve(problem)
        except Exception as error:
            outcome = error
        seconds = time.process_time() - start
    warned = any(issubclass(each.category, icl.InexactWarning) for each in caught)
    return Run(problem, outcome, warned, seconds)


def timed(build, solve):
    """The first run, with the least processor time of its repeats."""
    runs = [run(build, solve)]
    while len(runs) < RUNS and runs[-1].seconds < QUICK:
        runs.append(run(build, solve))
    return runs[0]._replace(seconds=min(each.seconds for each in runs))


def measure(model, spelling=None, *, time_limit=None, rough=False, **sizes):
    """Solve one spelling both ways, and judge ours. The sizes go to the model's function."""
    spelling = spelling or model.spellings[0]
    options = {"time_limit": time_limit} | ({"exact": False} if rough else {})

    def build():
        return model.build(spelling, **sizes)

    peer = timed(build, lambda problem: problem.solve(solver="CLARABEL"))
    if peer.problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
        raise RuntimeError(f"Clarabel finds no optimum of {model.name}: {peer.outcome}")
    ours = timed(build, lambda problem: icl.argmin(problem, **options))
    if isinstance(ours.outcome, Exception):
        note = f"{type(ours.outcome).__name__}: {ours.outcome}".splitlines()[0]
        return Result(model, spelling, "refused", ours.seconds, peer.seconds, note)
    solutions, note = ours.outcome, fault(ours.problem, peer.outcome)
    verdict = "wrong" if note else "exact" if solutions.exact and not ours.warned else "inexact"
    point = point_of(ours.problem)
    return Result(model, spelling, verdict, ours.seconds, peer.seconds, note, solutions, point)


def difference(first, second):
    """How the sets of two spellings differ: "" if they agree, and `None` unless both are exact."""
    if not first.verdict == second.verdict == "exact":
        return None
    try:
        dims = first.solutions.dim, second.solutions.dim
    except icl.ICLError as error:
        return f"dim raises {type(error).__name__}"
    if dims[0] != dims[1]:
        return f"dim is {dims[0]} and {dims[1]}"
    gap = np.max(np.abs(first.point - second.point)) / max(1, np.max(np.abs(first.point)))
    return f"the least-norm points are {gap:.1e} apart" if gap > AGREEMENT else ""

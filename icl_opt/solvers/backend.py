"""The calls of outside solvers."""

from __future__ import annotations

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import cvxpy as cp
from scipy.optimize import OptimizeResult, linprog

from icl_opt.errors import TaskError
from icl_opt.geometry.matrices import Array
from icl_opt.muting import printing_to
from icl_opt.tolerances import SOLVER

logger = logging.getLogger(__name__)

SOLVED = (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)

# CVXPY's own choice for quadratic programs, OSQP, is too coarse to show the active set.
_PREFERRED = ("CLARABEL", "MOSEK", "ECOS", "SCS")


_FILTERS = threading.RLock()


@contextmanager
def _quietly() -> Iterator[None]:
    """Silence the solvers' remarks. The filters are global, so threads must take turns."""
    with _FILTERS, warnings.catch_warnings(), printing_to(logger):
        warnings.filterwarnings("ignore", module=r"(cvxpy|scipy|numpy|scs|osqp|icl_opt)\b")
        yield


@cache
def _installed() -> tuple[str, ...]:
    return tuple(cp.installed_solvers())


def check_solver(solver: object) -> str | None:
    """The name of the user's solver as CVXPY spells it."""
    if solver is None:
        return None
    if not isinstance(solver, str) or solver.upper() not in _installed():
        accepted = ", ".join(_installed())
        raise TaskError(f"solver must be None or one of {accepted}; got {solver!r}.")
    return solver.upper()


def candidates(solver: str | None) -> list[str]:
    """The solvers to try in turn, the user's first."""
    names = [name for name in _PREFERRED if name in _installed() and name != solver]
    return names if solver is None else [solver, *names]


def trusted(solver: str | None) -> list[str]:
    """The candidates whose word on optimality is taken, where there is no polish to check it.

    For solvers that take bounds on variables, CVXPY derives such bounds for its own variables,
    and gets them wrong for a product with an unbounded vector. The answer is then not optimal.
    """
    return [name for name in candidates(solver) if name in _PREFERRED]


def _options(solver: str, accuracy: float, worst: float) -> dict[str, Any]:
    if solver == "CLARABEL":
        names = ("tol_gap_abs", "tol_gap_rel", "tol_feas")
        return dict.fromkeys(names, accuracy) | {f"reduced_{name}": worst for name in names}
    if solver == "HIGHS":
        return {
            f"{side}_feasibility_tolerance": max(accuracy, 1e-10) for side in ("primal", "dual")
        }
    if solver in ("SCS", "OSQP"):
        steps = "max_iters" if solver == "SCS" else "max_iter"
        return {"eps_abs": max(accuracy, 1e-9), "eps_rel": max(accuracy, 1e-9), steps: 20_000}
    return {}


def solve(problem: cp.Problem, solver: str, accuracy: float = SOLVER, worst: float = 1e-4) -> str:
    """Run one solver, and return its status. The caller checks the answer, whatever it says.

    Clarabel calls an answer inaccurate if it misses `accuracy`, and fails if it misses `worst`.
    """
    with _quietly():
        try:
            problem.solve(solver=solver, **_options(solver, accuracy, worst))
        except (KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except BaseException as error:
            # A panic in a Rust solver is no Exception. Other bare BaseExceptions are not ours.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            logger.debug("%s failed: %s", solver, error)
            return cp.SOLVER_ERROR
    return str(problem.status)


def simplex(cost: Array, **constraints: Any) -> OptimizeResult:
    """Minimize `cost` by HiGHS's dual simplex; `constraints` are those of SciPy's `linprog`."""
    rows = sum(constraints[key].shape[0] for key in ("A_eq", "A_ub") if key in constraints)
    # It can stall on a degenerate program, and does so often at a tolerance any tighter.
    limit = {"maxiter": 1000 + 5 * (rows + len(cost))}
    tight = {f"{side}_feasibility_tolerance": 1e-9 for side in ("primal", "dual")}
    attempts = [("highs-ds", tight | {"presolve": False}), ("highs-ipm", {}), ("highs-ds", {})]
    with _quietly():
        for method, options in attempts:
            result = linprog(cost, method=method, options=limit | options, **constraints)
            if result.status in (0, 2):  # rounding alone can make a program look unbounded
                break
    return result

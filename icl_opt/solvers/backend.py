"""The calls of outside solvers."""

from __future__ import annotations

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import cvxpy as cp
import highspy
import numpy as np
import scipy.sparse as sp

from icl_opt.check import ConicAnswer
from icl_opt.errors import TaskError
from icl_opt.geometry.matrices import Array, Matrix, is_dense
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


def conic(solver: str | None) -> list[str]:
    """The candidates whose answers can be checked on the conic form, where none is refined.

    For solvers that take bounds on variables, CVXPY derives such bounds for its own variables,
    and gets them wrong for a product with an unbounded vector. The answer is then not optimal.
    """
    return [name for name in candidates(solver) if name in ("CLARABEL", "SCS")]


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


@contextmanager
def _surviving(solver: str) -> Iterator[None]:
    """Log a solver's failure, and go on."""
    with _quietly():
        try:
            yield
        except (KeyboardInterrupt, SystemExit, MemoryError):
            raise
        except BaseException as error:
            # A panic in a Rust solver is no Exception. Other bare BaseExceptions are not ours.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            logger.debug("%s failed: %s", solver, error)


def solve(problem: cp.Problem, solver: str, accuracy: float = SOLVER, worst: float = 1e-4) -> str:
    """Run one solver, and return its status. The caller checks the answer, whatever it says.

    Clarabel calls an answer inaccurate if it misses `accuracy`, and fails if it misses `worst`.
    """
    with _surviving(solver):
        problem.solve(solver=solver, **_options(solver, accuracy, worst))
        return str(problem.status)
    return cp.SOLVER_ERROR


def solve_conic(
    problem: cp.Problem, solver: str, accuracy: float, worst: float
) -> tuple[str, ConicAnswer | None]:
    """`solve` for one of the `conic` solvers, with its answer in CVXPY's conic form."""
    with _surviving(solver):
        options = _options(solver, accuracy, worst)
        data, chain, inverse = problem.get_problem_data(solver, solver_opts=options)
        raw = chain.solve_via_data(problem, data, solver_opts=options)
        problem.unpack_results(raw, chain, inverse)
        x, s, y = (raw["x"], raw["s"], raw["y"]) if solver == "SCS" else (raw.x, raw.s, raw.z)
        vectors = (np.asarray(v, dtype=float) for v in (x, s, y))
        return str(problem.status), ConicAnswer(
            data.get("P"), data["c"], data["A"], data["b"], *vectors
        )
    return cp.SOLVER_ERROR, None


class Vertex(NamedTuple):
    """An optimal basic solution, the multipliers of its equations, and which entries are basic."""

    x: Array
    multipliers: Array
    basic: Array


def simplex(cost: Array, matrix: Matrix, low: Array, high: Array) -> Vertex | None:
    """Minimize `cost @ x` subject to `matrix @ x = 0` and bounds, by HiGHS."""
    columns, (height, width) = sp.csc_array(matrix), matrix.shape
    solver = highspy.Highs()
    options: dict[str, Any] = {
        "output_flag": False,
        "presolve": "off" if is_dense(matrix) else "on",
        # It can stall on a degenerate program, and does so often at a tolerance any tighter.
        "primal_feasibility_tolerance": 1e-9,
        "dual_feasibility_tolerance": 1e-9,
        "small_matrix_value": 1e-12,
        "simplex_iteration_limit": 1000 + 10 * (height + width),
    }
    for name, value in options.items():
        solver.setOptionValue(name, value)
    zeros, continuous = np.zeros(height), np.zeros(width, dtype=np.int32)
    pattern = columns.indptr.astype(np.int32), columns.indices.astype(np.int32), columns.data
    bounds = low, high, zeros, zeros
    solver.passModel(width, height, columns.nnz, 1, 1, 0.0, cost, *bounds, *pattern, continuous)
    solver.run()
    if solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
        logger.debug("HiGHS ended with %s", solver.getModelStatus())
        return None
    solution, basic = solver.getSolution(), highspy.HighsBasisStatus.kBasic
    statuses = np.array([status == basic for status in solver.getBasis().col_status], dtype=bool)
    return Vertex(np.array(solution.col_value), np.array(solution.row_dual), statuses)

"""The calls of solvers through CVXPY."""

from __future__ import annotations

import logging
import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import clarabel
import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL, dims_to_solver_cones

from icl_opt.certificates.check import ConicAnswer
from icl_opt.certificates.state import Guess
from icl_opt.deadline import interrupts, time_left
from icl_opt.errors import TaskError
from icl_opt.geometry.sparse_basis import own_scheduler
from icl_opt.muting import printing_to
from icl_opt.program import Program
from icl_opt.solvers.engines.effort import afford
from icl_opt.tolerances import SOLVER

logger = logging.getLogger(__name__)

SOLVED = (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)

# CVXPY's own choice for quadratic programs, OSQP, is too coarse to show the active set.
_PREFERRED = ("CLARABEL", "MOSEK", "ECOS", "SCS")
# What each solver calls its time limit.
_TIME_LIMITS = dict.fromkeys(("CLARABEL", "HIGHS", "OSQP"), "time_limit") | {
    "SCS": "time_limit_secs"
}

# What Clarabel takes for each entry of a semidefinite cone's dense Hessian.
_BYTES_PER_ENTRY = 56

# The limit for solvers whose iterations are many and cheap.
_ITERATIONS = 20_000
_FILTERS = threading.RLock()


class _Clarabel(CLARABEL):
    """CVXPY's interface to Clarabel, which here looks for Ctrl-C after each iteration."""

    # Its generalized power cone can panic on a degenerate program. CVXPY then takes 3D cones.
    SUPPORTED_CONSTRAINTS = [c for c in CLARABEL.SUPPORTED_CONSTRAINTS if c is not cp.PowConeND]  # noqa: RUF012

    def name(self) -> str:
        return "ICL_CLARABEL"

    def solve_via_data(
        self, data: Any, warm_start: bool, verbose: bool, solver_opts: Any, solver_cache: Any = None
    ) -> Any:
        size, cones = len(data["c"]), dims_to_solver_cones(data["dims"])
        hessian = sp.triu(data.get("P", sp.csc_array((size, size))), format="csc")
        settings = self.parse_solver_opts(verbose, solver_opts)
        settings.max_threads = 1  # its pool of threads does not survive a fork
        # Clarabel aborts the interpreter where an allocation fails; NumPy raises MemoryError.
        entries = sum((side * (side + 1) // 2) ** 2 for side in data["dims"].psd)
        np.empty(_BYTES_PER_ENTRY * entries, dtype=np.uint8)
        solver = clarabel.DefaultSolver(hessian, data["c"], data["A"], data["b"], cones, settings)
        with interrupts() as signals:
            solver.set_termination_callback(lambda progress: bool(signals))
            return solver.solve()


_OWN = {"CLARABEL": _Clarabel()}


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
    seconds, name = time_left(), _TIME_LIMITS.get(solver)
    limit: dict[str, Any] = {name: seconds} if name and seconds < math.inf else {}
    if solver == "SCIPY" and seconds < math.inf:
        limit = {"scipy_options": {"method": "highs", "time_limit": seconds}}
    return _accuracies(solver, accuracy, worst) | limit


def _accuracies(solver: str, accuracy: float, worst: float) -> dict[str, Any]:
    if solver == "CLARABEL":
        names = ("tol_gap_abs", "tol_gap_rel", "tol_feas")
        reduced = {f"reduced_{name}": worst for name in names}
        # The multipliers of a matrix that it has decomposed are completed with few digits.
        return dict.fromkeys(names, accuracy) | reduced | {"chordal_decomposition_enable": False}
    if solver == "HIGHS":
        sides = ("primal_feasibility_tolerance", "dual_feasibility_tolerance")
        # Its method for quadratic programs can cycle, and by default has no limit.
        return dict.fromkeys(sides, max(accuracy, 1e-10)) | {"qp_iteration_limit": _ITERATIONS}
    if solver in ("SCS", "OSQP"):
        steps = "max_iters" if solver == "SCS" else "max_iter"
        return {"eps_abs": max(accuracy, 1e-9), "eps_rel": max(accuracy, 1e-9), steps: _ITERATIONS}
    return {}


@contextmanager
def _surviving(solver: str) -> Iterator[None]:
    """Log a solver's failure, and go on; but not with what it had when its time ran out."""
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
    time_left()


def solve(problem: cp.Problem, solver: str, accuracy: float = SOLVER, worst: float = 1e-4) -> str:
    """Run one solver, and return its status. The caller checks the answer, whatever it says.

    Clarabel calls an answer inaccurate if it misses `accuracy`, and fails if it misses `worst`.
    """
    with _surviving(solver), own_scheduler():
        problem.solve(solver=_OWN.get(solver, solver), **_options(solver, accuracy, worst))
        return str(problem.status)
    return cp.SOLVER_ERROR


def solve_conic(
    problem: cp.Problem, solver: str, accuracy: float, worst: float
) -> tuple[str, ConicAnswer | None]:
    """`solve` for one of the `conic` solvers, with its answer in CVXPY's conic form."""
    with _surviving(solver):
        options = _options(solver, accuracy, worst)
        data, chain, inverse = problem.get_problem_data(
            _OWN.get(solver, solver), solver_opts=options
        )
        raw = chain.solve_via_data(problem, data, solver_opts=options)
        problem.unpack_results(raw, chain, inverse)
        x, s, y = (raw["x"], raw["s"], raw["y"]) if solver == "SCS" else (raw.x, raw.s, raw.z)
        vectors = (np.asarray(v, dtype=float) for v in (x, s, y))
        return str(problem.status), ConicAnswer(
            data.get("P"), data["c"], data["A"], data["b"], *vectors
        )
    return cp.SOLVER_ERROR, None


def by_cvxpy(program: Program, solver: str, accuracy: float, pull: float = 0.0) -> Guess | None:
    """Solve the program with `pull` times ‖x‖² added to its cost."""
    x = cp.Variable(program.width)
    parts = [block.atom.declare(block.expression(x)) for block in program.blocks]
    cost = sum(part.cost for part in parts)
    problem = cp.Problem(
        cp.Minimize(cost + pull * cp.sum_squares(x) if pull else cost),
        [constraint for part in parts for constraint in part.constraints],
    )
    if solve(problem, solver, accuracy) not in SOLVED or x.value is None:
        return None
    afford(problem.solver_stats.num_iters or 0)
    ys = [np.asarray(part.multipliers(), dtype=float) for part in parts]
    return Guess(x.value, ys) if all(np.isfinite(v).all() for v in (x.value, *ys)) else None

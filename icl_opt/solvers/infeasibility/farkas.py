"""Whether constraints have a point, and the rows of a certificate that they have none."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows, stack_rows
from icl_opt.program import Block, Constraints, Program
from icl_opt.solvers.engines.simplex import Simplex
from icl_opt.solvers.faces.feasibility import binding_rows, feasible_point, with_margin
from icl_opt.solvers.infeasibility.refute import interior_or_refute
from icl_opt.solvers.one_minimizer import solve
from icl_opt.solvers.reductions.scaling import scale
from icl_opt.tolerances import SUBLEVEL


def _constraints(program: Program) -> Program:
    """The constraints, over the unknowns that they hold."""
    rules = program.rules.expanded()
    return replace(rules, size=1, extra=rules.width - 1, root=None).trimmed()[0]


def _without_idle_bounds(rules: Program, count: int) -> Program:
    """The rows of the first `count` constraints, and all but those bounds of the others that are
    on unknowns which nothing else holds."""
    parts = Constraints.of(rules)
    rows = parts.inequalities
    is_bound = (rows.origins()[:, 1] >= count) & (mx.row_counts(rows.main) == 1)
    used = parts._replace(inequalities=rows.take(np.flatnonzero(~is_bound))).program(rules).used()
    kept = np.flatnonzero(~is_bound | (rows.terms(1.0 * used) > 0))
    return parts._replace(inequalities=rows.take(kept)).program(rules).trimmed()[0]


def is_empty(program: Program, count: int, solver: str | None) -> bool:
    """Whether the first `count` constraints leave no point of the others, which have one.

    Either answer has passed the check; else `SolverError`.
    """
    rules = _constraints(program if program.width else Program(1).beside(program))
    rules, judge = _without_idle_bounds(rules, count), Judge()
    try:
        if rules.is_linear:
            feasible_point(rules, None, solver)
        else:
            interior_or_refute(rules, np.zeros(rules.width), solver, judge)
    except InfeasibleError:
        return True
    except np.linalg.LinAlgError as error:
        raise SolverError(f"a factorization failed ({error}).") from error
    return False


def filtered(program: Program, count: int, is_empty_with: Callable[[Array], bool]) -> Array | None:
    """Which rows of the first `count` constraints are needed to leave no point, in their order.

    This is the deletion filter on one elastic linear program, each solve of which starts from the
    last. It has a solver's accuracy. `None` if it does not apply, or cannot see the contradiction.

    Args:
        is_empty_with: Decides for a mask of those rows where the simplex method fails.
    """
    rules = _without_idle_bounds(_constraints(program), count)
    if not rules.is_linear or not rules.blocks:
        return None
    parts = Constraints.of(scale(rules).apply(rules))
    rows = stack_rows([parts.inequalities, parts.equations, parts.equations.negated()])
    places = rows.origins()[:, 1:]
    is_own = (places[:, 0] >= 0) & (places[:, 0] < count)
    owners = np.unique(places[is_own], axis=0, return_inverse=True)[1].ravel()
    size = int(owners.max(initial=-1)) + 1
    gives = sp.csr_array(
        (-np.ones(len(owners)), (np.flatnonzero(is_own), owners)), (len(rows), size)
    )
    matrix = sp.block_array([[mx.sparse(rows.main), gives], [None, -sp.eye_array(size)]]).tocsr()
    elastic = Block.inequalities(Rows.declared(matrix, np.append(rows.shift, np.zeros(size))))
    simplex = Simplex(Program(rules.width + size).with_blocks([elastic]), warm=True)

    def certificate(is_kept: Array) -> Array | None:
        """The kept rows that have a multiplier, if they must give way."""
        found = simplex.optimum(np.append(np.zeros(rules.width), is_kept))
        if found is None:
            return is_kept if is_empty_with(is_kept) else None
        if found.x[rules.width :] @ is_kept <= SUBLEVEL:
            return None
        return is_kept & (np.bincount(owners, found.ys[0][: len(rows)][is_own], size) > 0)

    is_kept = certificate(np.ones(size, dtype=bool))
    for row in range(size):
        if is_kept is not None and is_kept[row]:
            fewer = certificate(is_kept & (np.arange(size) != row))
            is_kept = is_kept if fewer is None else fewer
    return is_kept


def support(program: Program, solver: str | None) -> Array:
    """The origins of the rows that bind when all are loosened just enough to have a point.

    For linear rows those multipliers are a vertex of the Farkas polyhedron, whose rows are an
    irreducible infeasible subsystem (Gleeson and Ryan, ORSA Journal on Computing 2, 1990).
    """
    rules = _constraints(program)
    blocks: list[Block] = []
    for block in rules.blocks:
        split = map(Block.inequalities, (block.rows, block.rows.negated()))
        blocks += split if block.is_equality else [block]
    loosened = with_margin(rules.with_blocks(blocks), np.zeros(rules.width))
    solution = solve(loosened, solver, for_face=False, persists=loosened.is_linear)
    return binding_rows(rules.with_blocks(blocks), solution)

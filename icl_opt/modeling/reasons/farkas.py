"""Whether constraints have a point, and the rows of a certificate that they have none."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import stack_rows
from icl_opt.program import Block, Constraints, Program
from icl_opt.solvers.faces.feasibility import binding_rows, feasible_point, with_margin
from icl_opt.solvers.infeasibility.refute import interior_or_refute
from icl_opt.solvers.one_minimizer import solve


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


def is_circuit(program: Program, count: int) -> bool:
    """Whether constraints that have no point are just `count` linear rows, of which none can go.

    So it is if one combination of them cancels and no other, and each row has a part in that.
    """
    parts = Constraints.of(program.rules.expanded())
    if not program.is_linear or program.rules.height != count:
        return False
    rows = stack_rows([parts.equations, parts.inequalities])
    hull = NullSpace(rows.with_matrices(lambda m: mx.sparse(m.T)).of_one_column, judge := Judge())
    return hull.rank == count - 1 and len(hull.unfixed) == count and not judge.verdict()

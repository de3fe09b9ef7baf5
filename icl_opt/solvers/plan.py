"""The ways to a guess that suit a program, in the order in which they are tried."""

from __future__ import annotations

from typing import Literal, NamedTuple

from icl_opt.atoms import SQUARE
from icl_opt.geometry import matrices as mx
from icl_opt.program import Program
from icl_opt.solvers.engines import backend
from icl_opt.solvers.engines.least_distance import is_nonnegative_fit
from icl_opt.solvers.reductions import presolve
from icl_opt.solvers.reductions.presolve import has_large_matrices
from icl_opt.solvers.reductions.scaling import is_large_and_sparse
from icl_opt.tolerances import SOLVER, SUBLEVEL

# Beyond this many unknowns, a dense Hessian for every change of the active set is too slow.
_NEWTON = 1500
# Each of the hundreds of steps of the method of multipliers goes through all terms, one by one.
_TERMS = 50


class Attempt(NamedTuple):
    """One way to a guess.

    Attributes:
        method: "start" for the point given, "nonnegative", "simplex", "newton", or the name of a
            CVXPY solver.
        form: "scaled" around the origin; "sized", which is that again if its guess has changed
            the scaling; "centered" on the best point so far, and scaled for the moves from there;
            "reduced" as well, to the null space of the equations; "declared", in the units given;
            or "backup", which is that too, if no solver has given an answer that would do.
        pivots: How often the refinement may change the active set.
    """

    method: str
    form: Literal["scaled", "sized", "centered", "reduced", "declared", "backup"]
    pivots: int = 25
    accuracy: float = SOLVER

    @property
    def is_local(self) -> bool:
        """Whether its guess stays near the start, and so says nothing of where a solver ends."""
        return self.method == "start"


def attempts(program: Program, solver: str | None, started: bool) -> list[Attempt]:
    """The attempts for a program, from the cheapest that fits onward. It is `started` if there is
    a point to start from."""
    width, conic, is_large = program.width, backend.candidates(solver), is_large_and_sparse(program)
    is_cheap = width <= _NEWTON or program.is_smooth or program.has_determinant
    own = ["newton"] if is_cheap and not program.is_restricted else []
    if solver is not None:
        methods = [solver, *own]
    elif program.is_linear:
        methods = ["simplex", conic[0]]
    else:
        methods = [conic[0], *own * (not is_large)]
        methods = [*own, conic[0]] if _suits_newton(program) else methods
    quadratic = not program.is_curved and all(
        block.is_sum and all(term.atom == SQUARE for term in block.terms) for block in program.costs
    )
    direct = quadratic and all(block.is_equality for block in program.constraints)
    direct |= not width
    near = quadratic and started and not (program.costs and program.is_linear)
    many = 3 * min(width, presolve.DENSE) + 25
    plain = Attempt(conic[0], "declared", accuracy=SUBLEVEL)
    is_small_qp = quadratic and not program.is_linear and width <= presolve.DENSE
    table = [
        (Attempt("nonnegative", "scaled"), is_small_qp and is_nonnegative_fit(program)),
        (Attempt("start", "scaled", 6), direct or (near and not is_large)),
        (Attempt(methods[0], "scaled"), True),
        (Attempt(methods[0], "sized"), is_large),
        (Attempt("HIGHS", "backup", accuracy=SUBLEVEL), is_small_qp),
        (plain, is_large),
        *(
            row
            # Newton's method comes last, since it takes so many steps that it may spend the price.
            for method in sorted(methods, key="newton".__eq__)
            for row in (
                (Attempt(method, "reduced"), width <= presolve.DENSE),
                (Attempt(method, "centered", many), not has_large_matrices(program)),
            )
        ),
        (Attempt("start", "centered", many), near),
        (plain, not is_large),
        *((Attempt(name, "backup", accuracy=SUBLEVEL), True) for name in conic[1:]),
    ]
    return [attempt for attempt, applies in table if applies]


def _suits_newton(program: Program) -> bool:
    """Whether Newton's method beats a cone solver: many smooth or dense rows, and few kinks."""
    if program.is_smooth or program.has_determinant:
        return True
    if len(program.terms) > _TERMS:
        return False
    entries = sum(int(mx.row_counts(block.rows.main).sum()) for block in program.blocks)
    dense = 150 < program.width <= _NEWTON and entries > 0.8 * program.width**2
    if not program.terms or program.width > 400:
        return bool(program.terms) and dense
    kinks = sum(len(block.rows) for block in program.blocks)
    return kinks <= 40 or dense or any(term.atom != SQUARE for term in program.terms)

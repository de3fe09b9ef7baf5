"""The test of a set that is held as rows.

The checker replays the certificate's steps on the declared program, and derives each face itself.
That gives constraints which hold just the minimizers. The claimed ones must be among them, and must
imply the rest.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from icl_opt.certificates import check
from icl_opt.certificates.domains import on_edges
from icl_opt.certificates.drift import can_drift
from icl_opt.certificates.face import conditions
from icl_opt.certificates.identity import fingerprints, lenient, not_among, require, require_implied
from icl_opt.certificates.linear import Cancellation
from icl_opt.certificates.rays import with_proved_guides
from icl_opt.certificates.records import Edges, FaceCertificate, Margin, ProofStep
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.hull import null_space
from icl_opt.geometry.judge import NEARLY_FLAT, Judge, is_positive
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Constraints, Program
from icl_opt.tolerances import POINT_ERROR, SURELY_NONZERO


def check_face(program: Program, certificate: FaceCertificate, judge: Judge) -> float:
    """The largest residual; `Rejected` if the certificate does not show its claim."""
    steps, claimed, inside, dim, _ = certificate
    face, x = replayed(program, steps, judge), inside.x
    require(not face.costs and face.width == claimed.width == len(x), "the cost was not minimized")
    solutions = [step for step in steps if isinstance(step, Solution)]
    for solution in solutions:
        require(
            solution.is_tied_with(x[: len(solution.x)]), "a point inside the face is no minimizer"
        )

    require_implied(claimed.blocks, face, x, judge)  # so the set is not too small
    dropped, equations = not_among(face.blocks, claimed.blocks), Constraints.of(claimed).equations
    for block in dropped:  # nor too large
        is_constant = not block.groups_with(null_space(equations, judge).moves, lenient()).any()
        require(is_constant and _meets(inside, [block]), _MISSING)
    if dim is None:
        require(_meets(inside, claimed.blocks), "the point is not in the set")
    else:
        require(check.is_interior(claimed, x), "no point inside the set passed the check")
        require(
            dim == dimension(equations, claimed, judge), "the dimension is not that of the rows"
        )
        is_null = not null_space(equations, judge).moves(equations, lenient()).any()
        require(is_null, "the directions of the set leave its equations")
    residuals = [solution.residual for solution in solutions]
    return max([*residuals, 0.0 if dim is None else check.infeasibility(claimed, x)])


def dimension(equations: Rows, program: Program, judge: Judge) -> int:
    """That of the set of w, if the program's other constraints have an interior.

    With E the equations, and U their columns of extra coordinates, it is n − rank(E) + rank(U).
    """
    dim = program.size - null_space(equations, judge).rank
    if program.extra:
        if (key := ("extras", program.size)) not in equations.memo:
            equations.memo[key] = equations.expanded().with_matrices(lambda m: m[:, program.size :])
        dim += null_space(equations.memo[key], judge).rank
    return dim


def _meets(point: Anchor, blocks: Iterable[Block]) -> bool:
    """Whether a point meets constraints within its errors, capped at those of an exact point."""
    most = POINT_ERROR / SURELY_NONZERO * mx.largest(point.x)
    point = point._replace(errors=np.clip(point.errors, -most, most))
    return not any(is_positive(-margins, noise).any() for margins, noise in map(point.room, blocks))


def replayed(program: Program, steps: tuple[ProofStep, ...], judge: Judge) -> Program:
    """The program after the steps, each of which is tested.

    Raises:
        InfeasibleError: If a step shows that a term is infinite on the whole set.
    """
    for step in steps:
        match step:
            case Solution():
                program = _minimized(program, step, judge)
            case Cancellation():
                program = step.applied(program, judge)
            case Margin():
                program = _without_margin(program, step, judge)
            case Edges():
                program = on_edges(program, step.of_costs, step.anchor, judge) or program
    return program


def _minimized(program: Program, solution: Solution, judge: Judge) -> Program:
    """The minimizers under some of the constraints, cut by the others. Those are the program's
    minimizers if there are any, which the certificate's point shows."""
    posed, rest = solution.posed, []
    if posed is not program:
        costs = [
            np.sort(np.concatenate([*map(fingerprints, p.costs)]))
            for p in (posed, program)
            if p.costs
        ]
        is_same = len(costs) != 1 and (not costs or np.array_equal(costs[0], costs[1]))
        require(is_same and posed.width == program.width, "the multipliers are for another cost")
        require_implied(posed.constraints, program.rules, solution.point, judge)
        rest = not_among(program.constraints, posed.constraints)
    solution, face = _checked_face(solution, judge)
    if solution.is_ill_conditioned or can_drift(solution, face, judge.level):
        is_curved = any(block.is_curved for block in posed.blocks)
        require(not is_curved, "rounding hides the face of a curved constraint")
        judge.doubt(NEARLY_FLAT)
    return face.beside(program.with_blocks(rest)) if rest else face


def _checked_face(solution: Solution, judge: Judge) -> tuple[Solution, Program]:
    require(solution.is_optimal, "the point does not meet the optimality conditions")
    solution = with_proved_guides(solution, judge)
    return solution, conditions(solution, judge)[0]


def _without_margin(program: Program, step: Margin, judge: Judge) -> Program:
    """The constraints on the face that the multipliers of a margin of 0 give."""
    (margin, noise), width = step.least, program.width
    *rules, floor, cost = without_entry(step.solution.posed, width).blocks
    is_margin = not (cost.terms or cost.rows.norms.any() or floor.rows.norms.any())
    is_zero = not judge.positive(np.abs(margin), noise, "the width of the set")[0]
    require(is_margin and is_zero, "the constraints have an interior after all")
    require_implied(rules, program.rules, step.solution.point[:width], judge)
    face = without_entry(_checked_face(step.solution, judge)[1], width)
    return face.beside(
        program.with_blocks([*not_among(program.constraints, rules), *program.costs])
    )


def without_entry(program: Program, place: int) -> Program:
    """The program with 0 for one of its extra coordinates."""
    rest = np.delete(np.arange(program.width), place)
    return program.with_rows(
        lambda rows: rows.with_matrices(lambda m: m[:, rest]), extra=program.extra - 1
    )


_MISSING = "a condition was left out that the others do not imply"

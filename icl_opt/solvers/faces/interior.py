"""Facial reduction: finding the constraints that hold with equality on a whole set.

The result has a point strictly inside every constraint that is left (Slater's condition). So its
dimension is that of its equations, and a cost over it has multipliers. See Borwein and Wolkowicz,
Journal of the Australian Mathematical Society 30, 1981; and for linear constraints Freund, Roundy
and Todd, MIT Sloan working paper 1674-85.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

import numpy as np

from icl_opt.atoms import Kink, LogDet, SecondOrder
from icl_opt.certificates import check
from icl_opt.certificates.face import conditions
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.certificates.state import Guess
from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import column_scales, power_of_two
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Pick, Rows, members, stack_rows
from icl_opt.program import Block, Constraints, Program, Term
from icl_opt.solvers.engines.newton import compromise
from icl_opt.solvers.faces.compression import compressed_solutions
from icl_opt.solvers.faces.feasibility import (
    central_guess,
    feasible_point,
    refuse_if_empty,
    with_margin,
)
from icl_opt.solvers.faces.recenter import recentered
from icl_opt.solvers.faces.slater import by_last_bound
from icl_opt.solvers.one_minimizer import refined_from, solve
from icl_opt.solvers.reductions.scaling import RANGE, is_far, scale
from icl_opt.stages import stage
from icl_opt.tolerances import (
    CANCELLED,
    EPS,
    FAR_OUT,
    FEASIBILITY,
    NONZERO,
    SURELY_NONZERO,
    SURELY_ZERO,
)

# A step inside a constraint goes at least this many of its noises.
CLEAR = 100 * SURELY_NONZERO


def relative_interior(
    program: Program, start: Anchor | Array | None, solver: str | None, judge: Judge
) -> tuple[Program, Anchor]:
    """The constraints with all implicit equalities marked, and a point of their interior.

    Args:
        start: An `Anchor` that is known to be feasible, or a point that may be near to that.

    Raises:
        InfeasibleError: With a checked certificate.
    """
    with stage("facial reduction", program.width, program.height):
        return _reduced(program, start, solver, judge)


def _reduced(
    program: Program, start: Anchor | Array | None, solver: str | None, judge: Judge
) -> tuple[Program, Anchor]:
    feasible = isinstance(start, Anchor)
    while True:
        parts = Constraints.of(program)
        if not isinstance(start, Anchor):
            linear = parts.linear.program(program)
            # Far from the data, rounding would hide that the rows contradict each other.
            if start is not None and not feasible and is_far(linear, start, FAR_OUT**2):
                start = None
            if not program.is_linear:
                start = central_guess(program, start)
            with _known_to_hold_a_point(feasible):
                start = feasible_point(linear, start, solver)
        parts, anchor = _reduce_linear(parts, _sharpened(parts, start), solver, judge)
        parts, anchor = _reconciled(parts, anchor, solver, judge)
        if forced := forced_zeros(parts.curved, parts.equations, anchor, judge):
            program, start = (
                program.with_blocks([*parts.program(program).blocks, *forced]),
                anchor.x,
            )
            continue
        with _known_to_hold_a_point(feasible):
            curved = [folded(block, parts.equations, anchor, judge) for block in parts.curved]
        program = parts._replace(curved=curved).program(program)
        if not all(block.is_curved for block in curved):
            start = anchor.x
            continue
        if not (_is_inside(curved, anchor) and check.is_interior(program, anchor.x)):
            with _known_to_hold_a_point(feasible):
                smaller = _at_apexes(program, anchor, solver, judge)
            found = smaller or _widest(program, anchor, solver, judge, feasible)
            if not isinstance(found, Anchor):
                (program, start), feasible = found, True
                continue
            anchor = found
            if not check.is_interior(program, anchor.x):
                raise SolverError("no point inside the set passed the check")
        return program, anchor


@contextmanager
def _known_to_hold_a_point(feasible: bool) -> Iterator[None]:
    """If the set holds a checked point, a contradiction is a fault in its description."""
    try:
        yield
    except InfeasibleError:
        if feasible:
            raise SolverError("the conditions on the set contradict each other") from None
        raise


def _on_edge(term: Term, equations: Rows, anchor: Anchor, judge: Judge) -> Array:
    """The arguments that equations hold on the edge of the term's domain."""
    rows = term.rows
    edge = (rows.at(anchor.x) <= NONZERO * anchor.noise(rows)) & term.atom.restricted
    if edge.any():
        edge &= ~NullSpace(equations, judge, rows.expanded().sizes).moves(rows, judge)
    return edge


def forced_zeros(
    blocks: Sequence[Block], equations: Rows, anchor: Anchor, judge: Judge
) -> list[Block]:
    """Equations for the arguments that must be 0 because others of their group are."""
    found = []
    for term in (
        t for block in blocks for t in block.terms if t.atom.restricted and t.atom.width > 1
    ):
        edge = _on_edge(term, equations, anchor, judge)
        if len(entries := np.flatnonzero(term.atom.zeros_with(edge) & ~edge)):
            found.append(Block.equations(term.rows.expanded().take(entries)))
    return found


def folded(block: Block, equations: Rows, anchor: Anchor, judge: Judge) -> Block:
    """The block without the terms that equations hold on the edge of their domain, at the value 0.

    Raises:
        InfeasibleError: If one is infinite there.
    """
    terms = []
    for term in block.terms:
        if (atom := term.atom).restricted:
            edge = _on_edge(term, equations, anchor, judge)
            stuck = edge.reshape(-1, atom.width).any(axis=1)
            with np.errstate(all="ignore"):
                if np.isinf(atom.value(1.0 * ~edge)[stuck]).any():
                    raise InfeasibleError("the loss or a constraint is infinite on the whole set.")
            term = term.take(np.flatnonzero(~stuck))
        elif isinstance(atom, LogDet) and np.isinf(atom.value(term.rows.at(anchor.x))).any():
            rows = term.rows.expanded()
            if not NullSpace(equations, judge, rows.sizes).moves(rows, judge).any():
                raise InfeasibleError("the loss or a constraint is infinite on the whole set.")
        terms += [term] if len(term.rows) else []
    return Block(block.atom, block.rows, tuple(terms))


def _sharpened(parts: Constraints, anchor: Anchor) -> Anchor:
    """The anchor without its error along the set, which leaves it a point of the set."""
    asked = [parts.inequalities, *(rows for block in parts.curved for rows in block.all_rows())]
    blurred = [anchor.noise(rows) > NONZERO * rows.rounding(anchor.x) for rows in asked]
    # A linear row that is plainly tight or plainly slack is none the worse for it.
    slack, noise = -asked[0].at(anchor.x), anchor.noise(asked[0])
    blurred[0] &= (slack > SURELY_ZERO * asked[0].rounding(anchor.x)) & (slack <= CLEAR * noise)
    if not any(rows.any() for rows in blurred):
        return anchor
    equations = Program(len(anchor.x)).with_blocks([Block.equations(parts.equations)])
    with _known_to_hold_a_point(True):
        found = refined_from(equations, Guess.at(equations, anchor.x), 0)
    if found is None:
        return anchor
    other = anchor._replace(errors=found.anchor.errors)
    gains = [mx.ratios(other.noise(rows), anchor.noise(rows)) for rows in asked]
    return other if mx.largest(np.concatenate(gains)) <= SURELY_ZERO else anchor


def _reconciled(
    parts: Constraints, anchor: Anchor, solver: str | None, judge: Judge
) -> tuple[Constraints, Anchor]:
    """Make the anchor meet the rows that were marked, whose slack was taken for rounding."""
    rows = parts.equations
    equations = Program(len(anchor.x)).with_blocks([Block.equations(rows)])
    if check.infeasibility(equations, anchor.x) <= check.ROUNDING:
        return parts, anchor
    with suppress(InfeasibleError, SolverError):
        return parts, feasible_point(equations, anchor.x, solver)
    gaps = np.abs(rows.at(anchor.x))
    # The noise stays with the rows, and must also be small for points nearer to the origin.
    if np.any(gaps > FEASIBILITY * np.maximum(scale(equations).rows[0], np.abs(rows.shift))):
        raise SolverError("rounding hides which constraints are tight")
    judge.doubt("some equations disagree by too little to tell from rounding")
    noise = np.maximum(rows.noise, gaps / SURELY_ZERO)
    return parts._replace(equations=replace(rows, noise=noise)), anchor


def _is_inside(blocks: list[Block] | tuple[Block, ...], anchor: Anchor) -> bool:
    rooms = (anchor.room(block) for block in blocks if not block.is_equality)
    return all(np.all(margins > SURELY_NONZERO * noise) for margins, noise in rooms)


def _without_constants(parts: Constraints, anchor: Anchor, judge: Judge) -> Constraints:
    """Leave out the constraints that the equations settle."""
    asked = [parts.inequalities, *(rows for block in parts.curved for rows in block.all_rows())]
    if not sum(map(len, asked)):
        return parts
    hull = NullSpace(parts.equations, judge, mx.stack([rows.expanded().sizes for rows in asked]))
    curved = []
    for block in parts.curved:
        moves = hull.moves(block.rows, judge).reshape(-1, block.atom.width).any(axis=1)
        for term in block.terms:
            groups = hull.moves(term.rows, judge).reshape(-1, term.atom.width).any(axis=1)
            moves |= term.weights @ (1.0 * groups) > 0
        margins, noise = anchor.room(block)
        curved.append(block.take(np.flatnonzero(moves | (margins < -NONZERO * noise))))
    rows, equations = parts.inequalities, parts.equations
    moves = hull.moves(rows, judge)
    # A tight one is an equation, and may be better conditioned than those that imply it.
    slack, noise = -rows.at(anchor.x), anchor.noise(rows)
    is_tight = ~moves & (slack <= SURELY_ZERO * noise)
    if is_tight.any():
        equations = stack_rows([equations, rows.take(np.flatnonzero(is_tight))])
    # One that is nearly so stays, since another point may meet the equations and not it.
    stays = moves | (~is_tight & (slack <= SURELY_NONZERO * noise))
    return Constraints(
        equations, rows.take(np.flatnonzero(stays)), [b for b in curved if len(b.rows)]
    )


def _reduce_linear(
    parts: Constraints, anchor: Anchor, solver: str | None, judge: Judge
) -> tuple[Constraints, Anchor]:
    """Mark the linear implicit equalities, and step inside the other linear constraints."""
    parts = _without_constants(parts, anchor, judge)
    rows = parts.inequalities
    slack, noise = -rows.at(anchor.x), anchor.noise(rows)
    # A row that is nearly tight by accident does no harm. The weighted slack of those that no
    # direction opens is the same at every point of the set, and so can be trusted.
    tight = np.flatnonzero(slack <= SURELY_NONZERO * noise)
    if not len(tight):
        return parts, anchor
    every = stack_rows([rows, parts.equations]).expanded().sizes
    columns = column_scales(every)
    few = parts.independent(judge).equations
    while len(tight):
        opening, weights, rest = _opening(few, rows.take(tight), columns, solver)
        shares, rounding = weights * slack[tight], weights @ rows.rounding(anchor.x)[tight]
        rounding += np.abs(rest) @ few.rounding(anchor.x)
        if not judge.positive(shares.sum(keepdims=True), rounding, "the width of the set")[0]:
            break
        tight = tight[shares < shares.max() / 2]
    if not len(tight):
        return parts, anchor
    stuck = tight[weights > 0]
    opened = np.setdiff1d(tight, stuck)
    if len(opened):
        rates = rows.linear(opening.x)
        closing = np.setdiff1d(np.flatnonzero(rates > 0), tight)
        room = np.maximum(rows.rounding(anchor.x) / (NONZERO * EPS), CLEAR * noise)
        # Parts that share no unknown have units of their own, and so steps of their own.
        of_row, of_column = mx.components(every)
        wanted, longest = np.zeros(sum(every.shape)), np.full(sum(every.shape), np.inf)
        np.maximum.at(wanted, of_row[opened], room[opened] / -rates[opened])
        np.minimum.at(longest, of_row[closing], slack[closing] / rates[closing])
        lengths = np.minimum(mx.nonzero(wanted), longest / np.e)[of_column]
        errors = np.hstack([anchor.errors, lengths[:, None] * opening.errors])
        anchor = Anchor(anchor.x + lengths * opening.x, errors)
    if len(stuck):
        equations = stack_rows([parts.equations, rows.take(stuck)])
        left = rows.take(np.setdiff1d(np.arange(len(rows)), stuck))
        parts = _without_constants(Constraints(equations, left, parts.curved), anchor, judge)
    return parts, anchor


def _opening(
    equations: Rows, tight: Rows, columns: Array, solver: str | None
) -> tuple[Anchor, Array, Array]:
    """A direction that opens all the tight rows that any does, and multipliers that cancel the
    others, for those and for the equations.

    It minimizes Σ max(aᵢ·d + 1, 0) over the feasible directions d, in the units `columns`.
    """
    equations, tight = equations.expanded().homogeneous, tight.expanded().homogeneous
    units = power_of_two(mx.row_maxima(mx.scale_columns(tight.sizes, columns)))
    tight, count = tight.scaled(1 / units), len(tight)
    hinge = Block(Kink(np.zeros(count), np.ones(count)), replace(tight, shift=np.ones(count)))
    blocks = [hinge, Block.inequalities(tight), Block.equations(equations)]
    solution = solve(Program(len(columns)).with_blocks(blocks), solver)
    assert solution is not None
    ys = [*solution.scaling.multipliers(solution.ys), np.zeros(0)]
    stuck = tight.linear(solution.point) > -0.5
    return solution.anchor, stuck * (ys[0] + ys[1]) / units, ys[2]


def _at_apexes(
    program: Program, anchor: Anchor, solver: str | None, judge: Judge
) -> tuple[Program, Array] | None:
    """A smaller face and a point near it, if linear rows alone hold some cones at their apexes.

    Where equations make z = 0, as at the end of a motion, ‖z‖ ≤ t is the linear row t ≥ 0.
    """
    parts, hull, heads = Constraints.of(program), None, []
    for block in parts.curved:
        if not isinstance(block.atom, SecondOrder):
            continue
        rows, width = block.rows.expanded(), block.atom.width
        is_zero = np.abs(rows.at(anchor.x)) <= SURELY_ZERO * anchor.noise(rows)
        if len(groups := np.flatnonzero(is_zero.reshape(-1, width)[:, 1:].all(axis=1))):
            hull = hull or NullSpace(parts.equations, Judge())
            moves = hull.moves(rows.take(members(groups, width)), trial := Judge())
            groups = groups[~moves.reshape(-1, width)[:, 1:].any(axis=1) & (not trial.close)]
            heads.append(rows.mapped(Pick(len(rows), groups * width, -np.ones(len(groups)))))
    if not sum(map(len, heads)):
        return None
    linear = parts.linear._replace(inequalities=stack_rows([parts.inequalities, *heads]))
    inner = feasible_point(linear.program(program), anchor.x, solver)
    linear, inner = _reduce_linear(linear, inner, solver, judge)
    if len(linear.equations) == len(parts.equations):
        return None
    return parts._replace(equations=linear.equations).program(program), inner.x


def _widest(
    program: Program,
    anchor: Anchor,
    solver: str | None,
    judge: Judge,
    feasible: bool,
    again: int = 2,
) -> Anchor | tuple[Program, Array]:
    """A point inside curved constraints; or a smaller face that holds the set, and a point near it.

    The least margin is negative if there is an interior, and positive if the set is empty. At 0,
    the set is the face of the program that finds it. The search may start `again` so many times.
    """
    equations, inner = program.with_blocks(b for b in program.blocks if b.is_equality), []

    def enough(x: Array) -> bool:
        def is_inside(point: Array) -> bool:
            return _is_inside(program.blocks, Anchor(point, 0 * anchor.errors))

        x = x[:-1]
        if not (np.isfinite(x).all() and is_inside(x)):
            return False
        if is_far(program, x, FAR_OUT):  # a small part of the way there may do as well
            ways = [anchor.x + share * (x - anchor.x) for share in np.logspace(-18, 0, 7)]
            first = next((k for k, point in enumerate(ways) if is_inside(point)), len(ways))
            x = ways[min(first + 1, len(ways) - 1)]
        inner.append(feasible_point(equations, x, solver))
        return _is_inside(program.blocks, inner[-1])

    # Quadratic bounds usually leave room where their sum is least, which takes one linear solve.
    middle = compromise(program).x
    if middle.any() and enough(np.append(middle, 0.0)):
        return inner[-1]

    def opened(x: Array) -> Array:
        linear = Constraints.of(program).linear
        return _reduce_linear(linear, Anchor(x, 0 * anchor.errors), solver, Judge())[1].x

    near = by_last_bound(program, anchor, solver, lambda x: enough(np.append(x, 0.0)), opened)
    if near is not None:
        if enough(np.append(near, 0.0)):
            return inner[-1]
        # The anchor has shown that the linear rows leave room, however little this point has.
        narrow = feasible_point(equations, near, solver)
        curved = [block for block in program.blocks if block.is_curved]
        if _is_inside(curved, narrow) and check.is_interior(program, narrow.x):
            return narrow
    # A margin that reaches its floor shows an interior only if its unit is beyond the noise.
    noises = (anchor.room(block)[1].repeat(block.atom.width) for block in program.blocks)
    units = scale(program.with_rows(Rows.expanded)).columns
    center = mx.chopped(
        anchor.x, CANCELLED * units * mx.largest(anchor.x / units)
    )  # it is rounding
    loosened = with_margin(program, center, [CLEAR * np.nan_to_num(n, posinf=0) for n in noises])
    improve = partial(recentered, loosened, solver)
    try:
        solution = solve(loosened, solver, np.append(anchor.x, 0.0), enough=enough, improve=improve)
    except SolverError:
        if (smaller := _compressed_face(program, loosened, solver, judge)) is None:
            raise
        return smaller
    if solution is None or enough(solution.point):
        return inner[-1]
    if solution.is_ill_conditioned and (
        smaller := _compressed_face(program, loosened, solver, judge)
    ):
        return smaller
    if not feasible:
        refuse_if_empty(program, solution)
    # From far outside a curved constraint, its unit is so large that its whole width is lost.
    before, after = (
        np.concatenate(scale(program.with_rows(Rows.expanded), x).rows)
        for x in (anchor.x, solution.point[:-1])
    )
    if again and np.any(after < before / RANGE):
        nearer = Anchor(*(part[:-1] for part in solution.anchor))
        return _widest(program, nearer, solver, judge, feasible, again - 1)
    margin, noise = _margin(solution)
    if judge.positive(-margin, noise, "the width of the set")[0]:
        return Anchor(*(part[:-1] for part in solution.anchor))
    if judge.positive(margin, noise, "the width of the set")[0]:
        raise SolverError("the constraints seem to leave no point, and no certificate shows it")
    plain = solution.program.with_rows(lambda rows: replace(rows, magnitude=None))
    ys = solution.scaling.multipliers(solution.ys)
    if -margin[0] > SURELY_NONZERO * check.cost_noise(plain, solution.point, ys):
        judge.doubt("the width of the set is within the error of a curved face")
    return _smaller_face(program, solution, judge)


def _margin(solution: Solution) -> tuple[Array, Array]:
    """The least margin, and its noise."""
    return solution.point[-1:], solution.cost_noise + mx.rms(solution.anchor.errors[-1:])


def _compressed_face(
    program: Program, loosened: Program, solver: str | None, judge: Judge
) -> tuple[Program, Array] | None:
    """A smaller face that holds the set, if a relaxation of its matrices has no interior either."""
    for solution in compressed_solutions(loosened, solver):
        margin, noise = _margin(solution)
        if np.abs(margin) <= SURELY_ZERO * noise:
            return _smaller_face(program, solution, judge)
    return None


def _smaller_face(program: Program, solution: Solution, judge: Judge) -> tuple[Program, Array]:
    """The minimizers of a margin that is 0, without that coordinate; and one of them."""
    face, point = conditions(solution, judge)
    rest = np.delete(np.arange(face.width), program.width)
    face = face.with_rows(
        lambda rows: rows.with_matrices(lambda m: m[:, rest]), extra=face.extra - 1
    )
    if len(Constraints.of(face).equations) <= len(Constraints.of(program).equations):
        raise SolverError("the constraints have no interior, and no equality explains it")
    return face, point.x[rest]

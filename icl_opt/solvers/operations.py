"""The operations that make smaller sets: restricting, intersecting, projecting, minimizing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt import check
from icl_opt.atoms import SQUARE
from icl_opt.errors import ICLError, InfeasibleError, NoMinimizerError, SolverError
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import LOSS, Rows
from icl_opt.program import Block, Program
from icl_opt.solvers import dense_sets
from icl_opt.solvers.attempts import Unrefined
from icl_opt.solvers.faces import conditions, spanning
from icl_opt.solvers.interior import Anchor, Constraints, relative_interior
from icl_opt.solvers.recession import interior_or_refute, solve_or_refute
from icl_opt.solvers.region import DenseRegion, Optimum, Region, RowRegion, whole_space
from icl_opt.solvers.scaling import scale, uniform
from icl_opt.solvers.shorten import shortened
from icl_opt.solvers.solution import Solution
from icl_opt.solvers.sublevel import near_optimum, sublevel_set
from icl_opt.solvers.tidy import tidy, without_radii
from icl_opt.tolerances import CONFLICT, FEASIBILITY, NONZERO, SUBLEVEL, SURELY_NONZERO, SURELY_ZERO


def restrict(region: Region, constraints: Program, solver: str | None, known: int = -1) -> Region:
    """The part of the region that meets more constraints; `InfeasibleError` if there is none.

    Rows of the steps up to `known` are the region's own, and keep their numbers.
    """
    constraints = _numbered(without_radii(constraints), region.steps + 1, known)

    def run(judge: Judge) -> Optimum:
        if (found := _absorbed(region, constraints, judge)) is not None:
            return found
        joined = region.program.joined(constraints)
        program, anchor = interior_or_refute(joined, _start(region, joined), solver, judge)
        return _finished(region, program, anchor, judge)

    return _decide(run, region.doubts + constraints.doubts).region


def intersect(region: Region, other: Region, solver: str | None) -> Region:
    return _with_facts(restrict(region, replace(other.program, doubts=other.doubts), solver), other)


def meet(region: Region, own: Optimum, domain: Region, solver: str | None) -> Region:
    """The part of a region among a program's minimizers over a `domain` that holds the region."""
    if own.equations is not None:
        program = Program(len(own.region.inside)).with_blocks([Block.equations(own.equations)])
    else:
        program = own.region.program
        # Both hold the domain's constraints. One that either has a face of would be tangent to it.
        uncut = {key for b in program.blocks if b.is_curved for key in _origins(b, program.size)}
        if isinstance(region, RowRegion):
            held = _without(
                region.program, lambda key: 0 < key[0] <= domain.steps and key not in uncut, True
            )
            region = replace(region, constraints=held)
        program = _without(program, lambda key: 0 < key[0] <= domain.steps, False)
    program = replace(program, doubts=own.region.doubts)
    return _with_facts(
        restrict(
            region, program, solver, domain.steps if own.equations is None and domain.steps else -1
        ),
        own.region,
    )


def _origins(block: Block, size: int) -> dict[tuple[int, ...], list[int]]:
    """The groups of a block that hold no extra coordinate, by their origin."""
    width, probe = block.atom.width, (np.arange(block.rows.main.shape[1]) >= size) * 1.0
    extra = block.rows.terms(probe)
    for term in block.terms:
        extra = extra + term.weights @ term.rows.terms(probe).reshape(-1, term.atom.width).sum(
            axis=1
        )
    plain = np.flatnonzero(extra.reshape(-1, width).sum(axis=1) == 0)
    result: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for group, key in zip(
        plain.tolist(), block.rows.origins()[plain * width].tolist(), strict=True
    ):
        result[tuple(key)].append(group)
    return result


def _without(
    program: Program, unwanted: Callable[[tuple[int, ...]], bool], curved: bool
) -> Program:
    """The program without some inequalities and cones on w; with `curved`, only curved ones."""
    blocks = []
    for block in program.blocks:
        if block.is_curved or not (curved or block.is_equality):
            found = _origins(block, program.size)
            groups = [group for key in filter(unwanted, found) for group in found[key]]
            block = block.take(np.delete(np.arange(len(block.rows) // block.atom.width), groups))
        blocks.append(block)
    return program.with_blocks(blocks)


def projection(region: Region, kept: Array) -> Region:
    """The projection of a region onto the unknowns `kept`: the others become extra coordinates."""
    program = region.program
    order = np.concatenate([kept, np.delete(np.arange(program.width), kept)])
    opened = program.placed(np.argsort(order), len(kept), program.width - len(kept))
    anchor = Anchor(region.inside[order], np.zeros((program.width, 1)))
    start = replace(whole_space(len(kept)), steps=region.steps, residual=region.residual)
    return _decide(lambda judge: _finished(start, opened, anchor, judge), region.doubts).region


def minimize(region: Region, program: Program, solver: str | None) -> Optimum:
    """All minimizers of the program over the region."""
    if (fit := dense_sets.least_squares(region, program, region)) is not None:
        return fit.optimum
    joined = region.program.joined(_numbered(program, region.steps + 1))
    short = shortened(joined)
    found = _minimize(region, short.program, program.doubts, solver)
    if short.is_faithful(found.region.inside[: joined.size]):
        return found
    return _minimize(region, joined, program.doubts, solver)


def _minimize(
    region: Region, joined: Program, doubts: tuple[str, ...], solver: str | None
) -> Optimum:
    """All minimizers of a region's program, joined with a task's that has these `doubts`."""
    step = region.steps + 1
    solved: list[Solution] = []

    def run(judge: Judge) -> Optimum:
        try:
            ready, start, feasible = prepared(region, joined, solver, judge)
        except SolverError as error:
            judge.doubt(str(error))
            ready, start, feasible = joined, _start(region, joined), False
        marked = {key for b in ready.blocks if b.is_equality for key in _keys(b.rows, step)}
        curved = {key for b in joined.constraints if b.terms for key in _keys(b.rows, step)}
        found = _unhindered(region, ready, start, solver, judge)
        if found is None:
            try:
                if ready is not joined or not solved:
                    solved[:] = [solve_or_refute(ready, solver, start, feasible=feasible)]
            except Unrefined as error:
                x, gap = near_optimum(ready, error.guesses, start, solver)
                return _sublevel(region, ready, x, gap, error, judge)
            (solution,) = solved
            try:
                if solution.is_ill_conditioned and any(b.is_curved for b in ready.blocks):
                    raise SolverError("rounding hides the face of a curved constraint")
                face, anchor = relative_interior(*conditions(solution, judge), solver, judge)
            except SolverError as error:
                gap = (
                    SUBLEVEL * scale(solution.program, solution.point).cost
                    + CONFLICT * solution.cost_noise
                )
                return _sublevel(region, uniform(ready), solution.point, gap, error, judge)
            if not face.extra and all(block.is_equality for block in face.blocks):
                few = (Block.equations(spanning(solution, block.rows)) for block in face.blocks)
                face = face if region.dim < joined.size else face.with_blocks(few)
            found = _finished(region, face, anchor, judge, solution)
            found = replace(found, multipliers=_multipliers(solution, joined, step))
        if not marked.isdisjoint(_declared(joined, step)):
            found = replace(found, multipliers=None)
        return replace(found, slater_fails=not marked.isdisjoint(curved))

    return _decide(run, region.doubts + doubts)


def _sublevel(
    region: Region, program: Program, x: Array, gap: float, cause: SolverError, judge: Judge
) -> Optimum:
    """The points whose cost is at most `gap` above that of x, which is feasible."""
    judge.doubt(f"{cause}, so the set is held as a sublevel set")
    cost, (constraints, inside) = program.cost(x), sublevel_set(program, x, gap)
    constraints, inside, dim = tidy(constraints, inside, Judge(SURELY_NONZERO))
    residual = max(region.residual, FEASIBILITY)
    result = RowRegion(constraints, inside, dim, steps=region.steps + 1, residual=residual)
    value = program.value(cost)
    resolution = program.value(cost + 10 * gap) - value
    return Optimum(result, value, None, None, resolution=resolution, point=x[: program.size])


def prepared(
    region: Region, joined: Program, solver: str | None, judge: Judge
) -> tuple[Program, Array, bool]:
    """A region's program with a task's, in a form that has multipliers; a point to start from;
    and whether the constraints are known to have a point.

    Linear constraints always have them. Curved ones, and the domains of atoms, need an interior.
    """
    start = _start(region, joined)
    restricted = any(term.atom.restricted for term in joined.terms)
    if not joined.constrained or not (restricted or any(b.is_curved for b in joined.blocks)):
        return joined, start, not joined.constrained
    if restricted:
        linear = Constraints.of(joined)._replace(curved=[]).program(joined)
        linear, anchor = relative_interior(linear, start, solver, judge)
        rest = [block for block in joined.blocks if block.is_curved or not block.atom.is_constraint]
        rest = [_folded(block, linear, anchor, judge) for block in rest]
        joined, start = joined.with_blocks([*linear.blocks, *rest]), anchor.x
    if any(block.is_curved for block in joined.blocks) or not restricted:
        inner, anchor = interior_or_refute(joined, start, solver, judge)
        costs = joined.placed(np.arange(joined.width), joined.size, inner.extra)
        rest = [_folded(block, inner, anchor, judge) for block in costs.costs]
        joined, start = costs.with_blocks([*inner.blocks, *rest]), anchor.x
    return joined, start, True


def _folded(block: Block, constraints: Program, anchor: Anchor, judge: Judge) -> Block:
    """The block with a constant in place of each term that is stuck on the edge of its domain."""
    rows, terms = block.rows, []
    for term in block.terms:
        atom = term.atom
        if atom.restricted:
            hull = NullSpace(
                Constraints.of(constraints).equations, judge, term.rows.expanded().sizes
            )
            z = term.rows.at(anchor.x)
            edge = ~hull.moves(term.rows, judge) & (z <= NONZERO * anchor.noise(term.rows))
            with np.errstate(all="ignore"):
                values = atom.value(
                    np.where(edge, 0.0, np.where(atom.width > 1, np.maximum(z, 0), 1.0))
                )
            if np.isinf(values[edge.reshape(-1, atom.width).any(axis=1)]).any():
                raise InfeasibleError("the loss or a constraint is infinite on the whole set.")
            term = term.take(np.flatnonzero(~edge.reshape(-1, atom.width).all(axis=1)))
        terms += [term] if len(term.rows) else []
    return Block(block.atom, rows, tuple(terms))


def _unhindered(
    region: Region, program: Program, start: Array, solver: str | None, judge: Judge
) -> Optimum | None:
    """The minimizers, if the inequalities admit some that the cost has without them.

    Their multipliers are then 0. Newton's method would be slow on a curved one that is tight, and
    a solver would square the condition number of a sum of squares.
    """
    costs = program.with_blocks(program.costs)
    if not costs.terms or not costs.is_smooth or costs.used()[program.size :].any():
        return None
    if all(block.is_equality for block in program.constraints):
        return None
    squares = all(t.atom == SQUARE for t in costs.terms) and not costs.blocks[0].rows.norms.any()
    if not (squares or any(block.is_curved for block in program.blocks)):
        return None
    free = program.with_blocks([*(b for b in program.blocks if b.is_equality), *costs.blocks])
    if any(term.atom.restricted for term in free.terms):
        return None
    trial = Judge(judge.level)
    with suppress(InfeasibleError, NoMinimizerError, SolverError):
        solution = solve_or_refute(free, solver, start, feasible=True)
        unique = len(solution.basis) == program.width and not solution.null.any()
        if unique and check.infeasibility(program, solution.point) > FEASIBILITY:
            return None
        face, anchor = conditions(solution, trial)
        rest = program.with_blocks(b for b in program.constraints if not b.is_equality)
        face, anchor = relative_interior(face.beside(rest), anchor.x, solver, trial)
        found = _finished(region, face, anchor, trial, solution)
        if not trial.verdict():
            return found
    return None


def _absorbed(region: Region, constraints: Program, judge: Judge) -> Optimum | None:
    """The dense region that more equations make of one, if they suit it."""
    if not isinstance(region, DenseRegion) or constraints.extra:
        return None
    if not all(block.is_equality for block in constraints.blocks):
        return None
    equations, trial = Constraints.of(constraints).equations, Judge(judge.level)
    found = dense_sets.absorb(region.affine, equations, trial)
    if found is None:
        return None
    judge.close += trial.close
    judge.doubts += trial.doubts
    residual = max(region.residual, found[1])
    return Optimum(
        DenseRegion(found[0], steps=region.steps + 1, residual=residual), np.nan, equations
    )


def _finished(
    region: Region, program: Program, anchor: Anchor, judge: Judge, solution: Solution | None = None
) -> Optimum:
    """The region of constraints that have an interior, and were cut from `region`."""
    found = None
    if isinstance(region, DenseRegion) and all(block.is_equality for block in program.blocks):
        # The region's own rows have the number 0.
        whole = region.affine.is_whole
        new = [b if whole else b.take(np.flatnonzero(_steps(b))) for b in program.blocks]
        with suppress(InfeasibleError):
            found = _absorbed(region, program.with_blocks(new), judge)
    if found is None:
        program, x, dim = tidy(program, anchor.x, judge)
        found = Optimum(RowRegion(program, x, dim, steps=region.steps + 1), np.nan)
    residuals = [
        region.residual,
        found.region.residual,
        check.infeasibility(program, x) if found.equations is None else 0.0,
    ]
    if solution is None:
        return replace(found, region=replace(found.region, residual=max(residuals)))
    value = solution.program.value(solution.cost)
    resolution = solution.program.value(solution.cost + NONZERO * solution.cost_noise) - value
    result = replace(found.region, residual=max(*residuals, solution.residual))
    return replace(
        found,
        region=result,
        value=value,
        resolution=resolution,
        point=solution.point[: program.size],
    )


def _with_facts(region: Region, other: Region) -> Region:
    return replace(region, residual=max(region.residual, other.residual))


def _start(region: Region, joined: Program) -> Array:
    return np.append(region.inside, np.zeros(joined.width - len(region.inside)))


def _numbered(program: Program, step: int, known: int = -1) -> Program:
    """The program with the step's number in each origin, but for those of steps up to `known`."""

    def stamp(rows: Rows) -> Rows:
        origin = rows.origins().copy()
        origin[origin[:, 0] > known, 0] = step
        return replace(rows, origin=origin)

    return program.with_rows(stamp)


def _steps(block: Block) -> Array:
    """The step that brought each group of a block."""
    return block.rows.origins()[:: block.atom.width, 0]


def _keys(rows: Rows, step: int) -> list[tuple[int, int]]:
    """The constraint and the entry of each row of a step."""
    origin = rows.origins()
    return [(constraint, entry) for constraint, entry in origin[origin[:, 0] == step, 1:].tolist()]


def _is_inequality(block: Block) -> bool:
    return block.atom.is_constraint and not block.atom.curved and not block.is_equality


def _declared(program: Program, step: int) -> list[tuple[int, int]]:
    """The rows of a step's declared inequalities, in order."""
    keys = (key for b in program.blocks if _is_inequality(b) for key in _keys(b.rows, step))
    return sorted(key for key in keys if key[0] > LOSS)


def _multipliers(solution: Solution, joined: Program, step: int) -> dict[int, float]:
    numbers = {key: number for number, key in enumerate(_declared(joined, step))}
    if not numbers:
        return {}
    program = solution.program
    result: dict[int, float] = {}
    slope = program.value_slope(solution.cost)
    for block, y in zip(program.blocks, solution.scaling.multipliers(solution.ys), strict=True):
        if _is_inequality(block):
            pairs = zip(_keys(block.rows, step), y[_steps(block) == step].tolist(), strict=True)
            result |= {numbers[key]: slope * value for key, value in pairs if key in numbers}
    return result


def _decide(run: Callable[[Judge], Optimum], doubts: tuple[str, ...]) -> Optimum:
    """Run a step. After a close call, run it at both ends, and doubt it unless they agree."""
    judge = Judge()
    result = run(judge)
    if judge.close:
        with suppress(ICLError):
            ends = [run(Judge(level)).region.dim for level in (SURELY_ZERO, SURELY_NONZERO)]
            if ends == [result.region.dim] * 2:
                judge.close.clear()
    doubts = tuple(dict.fromkeys(doubts + judge.verdict()))
    point = result.point if doubts else None
    return replace(result, region=replace(result.region, doubts=doubts), point=point)

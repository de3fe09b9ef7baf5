"""From one minimizer and its multipliers to the conditions that all minimizers meet."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from icl_opt.atoms import LogSumExp
from icl_opt.atoms.base import Face, Kept
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Mix, Pick, Rows, Transform, members
from icl_opt.solvers.equations import Equations, chopped, scaled
from icl_opt.solvers.polish import Solution
from icl_opt.solvers.program import Block, Term
from icl_opt.solvers.state import jacobian
from icl_opt.solvers.units import Units, share
from icl_opt.tolerances import EPS, LOOSE_FACE


@dataclass
class Conditions:
    """The equations and the constraints that make up a set of minimizers.

    Attributes:
        settled: Whether the constraints are known to hide no more equalities.
    """

    units: Units
    settled: bool = False
    equations: list[Equations] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)

    def fix(self, rows: Rows, width: int, transform: Transform) -> None:
        """Add `transform(rows) = 0`, where each `width` rows share a unit."""
        if not len(transform):
            return
        rows = scaled(rows, 1 / self.units.sizes(rows, width))
        if isinstance(transform, Pick):
            self.equations.append(
                Equations.of(rows if len(transform) == len(rows) else rows.mapped(transform))
            )
        else:
            source = rows.take(np.flatnonzero(mx.column_norms(transform.direct)))
            self.equations.append(Equations.of(rows, transform, source))

    def keep(self, rows: Rows, kept: tuple[Kept, ...]) -> None:
        for atom, transform, offset in kept:
            if len(transform):
                new = rows.mapped(transform)
                if isinstance(transform, Mix):  # what a rotation leaves of an entry is no slope
                    sizes = np.broadcast_to(mx.column_norms(rows.matrix), new.main.shape)
                    new = replace(new, main=chopped(mx.dense(new.main), sizes))
                noise = new.noise + EPS * np.abs(offset)  # the sum below may cancel
                self.blocks.append(Block(atom, replace(new, shift=new.shift + offset, noise=noise)))


def conditions(solution: Solution, judge: Judge) -> Conditions:
    """The conditions on the user's coordinates, from a solution in the model's."""
    model = solution.model
    result = Conditions(model.chart.units)
    w, u = model.point(solution.x)
    if solution.is_loose():
        judge.doubt("rounding hides where the minimizer lies: the loss is nearly flat there")
    if _is_pinned(solution):
        # Strictly convex terms settle every direction that the program sees.
        chart, columns = model.chart, model.chart.flat.columns
        moves = (solution.errors * model.scales[:, None]).reshape(chart.axes.shape[1], -1)
        noise = mx.rms((chart.rows @ (chart.axes @ moves)).reshape(chart.rank, -1))
        shift = -(chart.rows @ w.reshape(-1, columns)).ravel()
        pinned = Rows(chart.rows, shift, None, columns, noise)
        result.equations.append(Equations(pinned, np.repeat(chart.bulk, columns)))
        return result

    for index, block in enumerate(model.program.blocks):
        y, noise = solution.ys[index], solution.y_noise[index]
        face = model.blocks[index].atom.face(y, noise, judge)
        if block.terms and not block.is_sum:
            assert isinstance(face.fixed, Pick)
            y = face.fixed.adjoint(face.fixed(y))
            result.equations += _tangents(solution, index, face.fixed, (w, u), judge)
        else:
            rows = block.rows
            if block.atom.curved:
                error = mx.largest(noise) / mx.largest(y) if len(face.fixed) else 0.0
                rows = _turned(rows, error, judge)
                blur = solution.noise(model.blocks[index].rows) * model.row_units[index]
                rows = replace(rows, noise=blur)
            width = share(block, block.rows)
            result.fix(rows, width, face.fixed)
            result.keep(rows, face.kept)
        if face.untouched is not None:
            result.blocks.append(block.take(face.untouched))
        for term, (inner, z, _) in zip(block.terms, solution.state.terms(index), strict=True):
            errors = inner.rows.linear(solution.errors), solution.state.rounding(inner.rows)
            _term(result, term, z, errors, inner.pull(y) > 0, (w, u), judge)
    return result


def _is_pinned(solution: Solution) -> bool:
    model = solution.model
    if model.program.extra or not model.is_smooth or not model.size:
        return False
    if all(term.atom.strict for term in model.terms):
        return True
    if mx.is_dense(model.chart.axes):
        return False
    seen = np.zeros(model.chart.axes.shape[1], dtype=bool)
    for term in model.terms:
        if term.atom.strict:
            main = term.rows.main
            seen |= abs(main).T @ (mx.row_counts(main) == 1).astype(float) > 0
    return bool(seen.all())


def _turned(rows: Rows, error: float, judge: Judge) -> Rows:
    """`rows` for a face whose direction is known to the relative `error`."""
    if error > LOOSE_FACE:
        judge.doubt("rounding hides the direction of a curved face")
    return replace(rows, grain=np.maximum(rows.grain, min(max(error, 4 * EPS), LOOSE_FACE) / EPS))


def _term(
    result: Conditions,
    term: Term,
    z: Array,
    errors: tuple[Array, Array],
    active: Array,
    point: tuple[Array, Array],
    judge: Judge,
) -> None:
    """Add the face of a term's `active` groups. `errors` are samples of z's, and its rounding."""
    if not active.any():
        return
    atom, index = term.atom, members(np.flatnonzero(active), term.atom.width)
    rows, z, samples, rounding = term.rows.take(index), z[index], errors[0][index], errors[1][index]
    noise = mx.rms(samples) + rounding
    if isinstance(atom, LogSumExp) and rows.columns > 1:
        # Only the span of the shared rows matters, and it has far fewer rows than the data.
        main = mx.shortened(rows.main)
        count = len(main) * rows.columns
        noise = np.full(count, np.linalg.norm(noise) / np.sqrt(count))
        rows, z = Rows(main, np.zeros(count), None, rows.columns), np.zeros(count)
    face: Face = atom.face(z, noise, judge)
    if isinstance(face.fixed, Mix) and not atom.fades:
        noise = mx.rms(face.fixed(samples)) + rounding  # an error along the ray does no harm
        rows = _turned(rows, mx.largest(noise) / (mx.largest(z) or 1.0), judge)
    result.keep(rows, face.kept)
    still = replace(rows, shift=np.zeros(len(rows)))
    result.fix(replace(still, shift=-still.at(*point), noise=noise), len(rows), face.fixed)


def _tangents(
    solution: Solution, index: int, active: Pick, point: tuple[Array, Array], judge: Judge
) -> list[Equations]:
    """The equations that keep active curved constraints active, where their terms are linear."""
    if not len(active):
        return []
    model, slopes = solution.model, solution.state.slopes[index]
    block = model.program.blocks[index]

    def derivative(part: Block, slopes: list[Array]) -> Rows:
        extra = None
        if model.program.extra:
            none = mx.zeros(0, model.program.extra)
            tails = part.with_rows(
                lambda r: Rows(
                    mx.zeros(len(r), none.shape[1]) if r.extra is None else r.extra, r.shift
                )
            )
            extra = mx.sparse(jacobian(tails, slopes))
        return Rows(jacobian(part, slopes), np.zeros(len(part.rows)), extra).mapped(active)

    def magnitude(rows: Rows) -> Rows:
        return replace(
            rows, main=abs(rows.main), extra=None if rows.extra is None else abs(rows.extra)
        )

    rows = derivative(block, slopes)
    source = derivative(block.with_rows(magnitude), [np.abs(slope) for slope in slopes])
    moved = mx.rms(active(solution.state.jacobian(index)) @ solution.errors)
    noise = (moved + active(solution.state.z_noise(index))) * active(model.row_units[index])
    error = mx.largest(mx.rms(solution.errors)) / solution.state.extent
    rows = _turned(replace(rows, shift=-rows.at(*point), noise=noise), error, judge)
    factors = 1 / model.chart.units.sizes(source, 1)
    return [Equations.of(rows.scaled(factors), source=source.scaled(factors))]

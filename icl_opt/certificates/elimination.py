"""Eliminating extra coordinates where the signs of their entries allow it, so that no rank or
value has to be decided, and the set of w stays the same."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from icl_opt.atoms import SecondOrder
from icl_opt.certificates.identity import not_among
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Block, Constraints, Program
from icl_opt.tolerances import EPS

_CHAIN = 200


def simplified(program: Program, x: Array, dim: int) -> tuple[Program, Array]:
    """Constraints with an interior, without those that say nothing of w; and their point."""
    program = without_caps(program)
    equations, inequalities, curved = _without_idle_extras(Constraints.of(program), program)
    equations = replace(equations.take(np.flatnonzero(equations.norms)))  # without its factors
    curved = [part for k, block in enumerate(curved) for part in _new_groups(block, curved[:k])]
    if not dim:
        inequalities, curved = inequalities.take(np.arange(0)), []
    program, kept = _trimmed(Constraints(equations, inequalities, curved).program(program), x)
    return program, x[kept]


def _new_groups(block: Block, earlier: list[Block]) -> list[Block]:
    """The block without the groups that are there already, as when a task comes again."""
    alike = [other for other in earlier if type(other.atom) is type(block.atom)]
    return not_among([block], alike) if alike else [block]


def _trimmed(program: Program, x: Array) -> tuple[Program, Array]:
    """`Program.trimmed`. A dropped entry is a computed 0, whose error at x stays as noise."""
    if program.extra and not (used := program.used())[program.size :].all():
        lost = x * (~used & (np.arange(program.width) >= program.size))
        program = program.with_rows(lambda r: replace(r, noise=r.noise + EPS * r.terms(lost)))
    return program.trimmed()


def without_caps(program: Program) -> Program:
    """The constraints with a·x ≤ c in place of a·x ≤ t and t ≤ c, where no other row holds t down.

    This is the case of Fourier-Motzkin elimination that makes no new row.
    """
    if not program.extra:
        return program
    parts = Constraints.of(program)
    rows = parts.inequalities.expanded()
    others = program.with_blocks([Block.equations(parts.equations), *parts.curved]).used()
    free = ~others & (np.arange(program.width) >= program.size)
    above = rows.main > 0
    free &= np.ones(len(rows)) @ above == 1
    caps = np.flatnonzero((mx.row_counts(rows.sizes) == 1) & (above @ (1.0 * free) > 0))
    if not len(caps):
        return program
    limits, values = rows.take(caps), np.zeros((2, program.width))
    places = (above[caps] @ np.arange(float(program.width))).astype(int)
    values[:, places] = [-limits.shift, limits.noise + EPS * np.abs(limits.shift)]
    values[:, places] /= limits.linear(np.ones(program.width))
    rows = rows.take(np.delete(np.arange(len(rows)), caps))
    rows = replace(rows, shift=rows.at(values[0]), noise=rows.noise + rows.terms(values[1]))
    kept = 1.0 * np.isin(np.arange(program.width), places, invert=True)
    rows = rows.with_matrices(lambda m: mx.without_zeros(mx.scale_columns(m, kept)))
    return replace(parts._replace(inequalities=rows).program(program), doubts=program.doubts)


def without_radii(program: Program) -> Program:
    """The constraints with ‖x‖ ≤ r in place of ‖x‖ ≤ t and t ≤ r, where nothing else holds t."""
    cones = [block for block in program.blocks if isinstance(block.atom, SecondOrder)]
    if not cones or not program.extra:
        return program
    parts = Constraints.of(program)
    bounds = parts.inequalities.expanded()
    counts = sum(mx.row_counts(rows.matrix.T) for rows in program.all_rows())
    lone = (counts == 2) & (mx.row_counts(bounds.main.T > 0) == 1)
    lone[: program.size] = False
    extras = mx.row_counts(bounds.main[:, program.size :])
    curved = []
    used: list[int] = []
    for block in parts.curved:
        if isinstance(block.atom, SecondOrder):
            heads = np.arange(0, len(block.rows), block.atom.width)
            values = mx.sparse(block.rows.main[heads] @ mx.diagonal(1.0 * lone)).tocoo()
            limits = mx.sparse(bounds.main[:, values.col]).tocsc()
            good = (values.data > 0) & (extras[limits.indices] == 1)
            entries = (
                (-values.data / limits.data)[good],
                (heads[values.row[good]], limits.indices[good]),
            )
            mixture = sp.csr_array(entries, shape=(len(block.rows), len(bounds)))
            main = mx.scale_columns(
                mx.add(block.rows.main, mixture @ bounds.main),
                1.0 - np.isin(np.arange(len(lone)), values.col[good]),
            )
            if block.rows.magnitude is None and bounds.magnitude is None:
                rows = replace(
                    block.rows, main=main, shift=block.rows.shift + mixture @ bounds.shift
                )
                block, used = replace(block, rows=rows), [*used, *limits.indices[good]]
        curved.append(block)
    rest = bounds.take(np.delete(np.arange(len(bounds)), used))
    return replace(
        Constraints(parts.equations, rest, curved).program(program), doubts=program.doubts
    )


def _without_idle_extras(parts: Constraints, program: Program) -> Constraints:
    """Leave out the rows that an extra coordinate can always meet, at no cost to any other."""
    if not program.extra:
        return parts
    free = ~program.with_blocks(parts.curved).used() & (np.arange(program.width) >= program.size)
    equations, inequalities = parts.equations.expanded(), parts.inequalities.expanded()
    while True:
        patterns = equations.main != 0, inequalities.main > 0, inequalities.main < 0
        held, up, down = (np.ones(pattern.shape[0]) @ pattern for pattern in patterns)
        defined = patterns[0] @ (1.0 * (free & (held == 1) & (up + down == 0))) > 0
        one_way = 1.0 * (free & (held == 0) & (up * down == 0))
        slack = patterns[1] @ one_way + patterns[2] @ one_way > 0
        # A long chain of running sums would go one link at a time, and does no harm.
        if not slack.any() and defined.sum() <= len(defined) // _CHAIN:
            return Constraints(equations, inequalities, parts.curved)
        equations = equations.take(np.flatnonzero(~defined))
        inequalities = inequalities.take(np.flatnonzero(~slack))

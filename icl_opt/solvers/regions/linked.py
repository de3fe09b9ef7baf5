"""The constraints of a region that bear on some of its unknowns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.program import Constraints
from icl_opt.solvers.regions.region import Region, RowRegion


def linked_part(region: Region, wanted: Array) -> Region:
    """A region in which the `wanted` unknowns take the same values, with fewer curved constraints.

    Those that no chain of rows ties to them are left out. An entry that the equations fix is no
    link. What is left out would have no multipliers and nothing to hold its own unknowns, so a
    solver would end anywhere in it, and a refinement could stray out of it.
    """
    if not isinstance(region, RowRegion) or sum(b.is_curved for b in region.program.blocks) < 2:
        return region
    if region.unfixed is None:
        return region
    program, parts = region.program, Constraints.of(region.program)
    asked = np.append(wanted, np.zeros(program.extra, dtype=bool))
    held = np.array([asked, *(program.with_blocks([block]).used() for block in parts.curved)])
    linear = [rows.expanded().main for rows in (parts.equations, parts.inequalities)]
    labels, _ = mx.components(mx.sparse_stack([1.0 * held, *linear])[:, region.unfixed])
    curved = [b for b, label in zip(parts.curved, labels[1:], strict=False) if label == labels[0]]
    if len(curved) == len(parts.curved):
        return region
    return replace(region, constraints=parts._replace(curved=curved).program(program))

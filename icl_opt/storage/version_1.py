"""The regions of format version 1, read as those of today.

That version kept every equation in a dense basis, the extra coordinates in matrices of their own,
and one relative error for each row.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.rows import Rows
from icl_opt.program import Program
from icl_opt.solvers.regions.region import DenseRegion, Region, RowRegion
from icl_opt.storage.document import Field
from icl_opt.storage.regions import read_affine_set, read_block, read_values


def read_region(field: Field, size: int) -> Region:
    affine = DenseRegion(read_affine_set(field, size), doubts=field["doubts"].texts())
    extra = field["extra"].integer()
    field.allowance.spend(8 * extra, field["extra"].place)
    blocks = [read_block(b, lambda rows: _rows(rows, size, extra)) for b in field["blocks"].items()]
    if not blocks:
        return affine
    program = affine.program.joined(Program(size, extra, tuple(blocks)))
    numbers = (part for r in program.all_rows() for part in (r.shift, r.noise, r.norms))
    with np.errstate(all="ignore"):
        field.require(all(np.isfinite(part).all() for part in numbers), "free of overflow")
    start = np.append(affine.inside, np.zeros(extra))
    return RowRegion(program, start, affine.dim, doubts=affine.doubts)


def _rows(field: Field, size: int, extra: int) -> Rows:
    rows = read_values(field, size).expanded()
    more = field["extra"].optional(lambda matrix: matrix.matrix(len(rows), extra))
    field["extra"].require(more is None or sp.issparse(more), "sparse")
    main = mx.beside(rows.main, mx.zeros(len(rows), extra) if more is None else more)
    errors = np.broadcast_to(field["grain"].numbers((len(rows),)), len(rows))
    return replace(rows, main=main, magnitude=mx.scale_rows(np.abs(errors), abs(main)))

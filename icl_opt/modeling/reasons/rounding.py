"""Signs that an answer or a conflict comes from the rounding in the data."""

from __future__ import annotations

import numpy as np

from icl_opt.certificates.verdict import cost_range
from icl_opt.errors import Miss, warn_of_data
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.reasons import wording
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import Task, declaration_of
from icl_opt.tolerances import COMPUTED_ZERO, CONTAINS, EPS, FAR_OUT, SURELY_NONZERO


def warn_of_computed_columns(task: Task, space: Space, point: Array) -> None:
    """Name the unknowns that are huge because their columns are as small as the rounding of the
    others, as sin(πt) is for whole t. Such a column may be data in tiny units, so it is kept."""
    if mx.largest(point) * CONTAINS < 1 or (program := declaration_of(task).program(space)) is None:
        return
    sizes = np.zeros(program.width)
    for rows in (rows for block in program.costs for rows in block.all_rows()):
        if rows.main.shape[0] > 1:
            sizes = np.maximum(sizes, mx.column_maxima(rows.absolute).repeat(rows.columns))
    sizes, top = sizes[: space.size], mx.largest(sizes)
    is_tiny = (sizes > EPS / SURELY_NONZERO * top) & (sizes < FAR_OUT * COMPUTED_ZERO * min(top, 1))
    if (is_huge := is_tiny & (np.abs(point) * CONTAINS > 1)).any():
        names = [
            wording.entry(space, place) for place in np.flatnonzero(is_huge)[: wording.MOST + 1]
        ]
        warn_of_data(
            f"the column of {wording.listed(names, int(is_huge.sum()))} is at most "
            f"{sizes[is_huge].max():.1e} beside others of {top:.2g}, as computed zeros are. It was "
            f"read as data, and got a coefficient of {mx.largest(point[is_huge]):.1e}. If it "
            "should be 0, round it or leave it out."
        )


def miss_of_conflict(task: Task, space: Space, point: Array, excess: float) -> Miss | None:
    """About how far the task's arguments at a point are from those at its own minimizers. A smooth
    loss grows with the square of that distance."""
    program = declaration_of(task).program(space)
    if program is None or program.extra or not 0 < excess < np.inf:
        return None
    if not (reach := program.value(cost_range(program, point))) > 0:
        return None
    is_smooth = program.is_smooth and bool(program.terms) and program.root is None
    return Miss(excess, (excess / reach) ** (0.5 if is_smooth else 1.0))

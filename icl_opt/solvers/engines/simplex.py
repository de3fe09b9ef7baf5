"""Linear programs by HiGHS: a vertex, its multipliers, and the rows that its basis holds."""

from __future__ import annotations

import logging
import weakref
from typing import Any, NamedTuple

import highspy
import numpy as np
import scipy.sparse as sp

from icl_opt.atoms import Kink
from icl_opt.certificates.state import Guess
from icl_opt.deadline import interrupts, time_left
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import power_of_two
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.sparse_basis import basic_in, highs_model, own_scheduler
from icl_opt.program import Program

logger = logging.getLogger(__name__)

# An outlier's size does not matter, only its sign, and beyond this it would drown the other rows.
_OUTLIER = 1e9
_PRIMAL_SIMPLEX = 4
# HiGHS can go back and forth between its phases for ever, without counting an iteration or calling
# back. Only its clock stops that, so it may be silent for this many seconds, more if it is large.
_SILENCE = 2.0

# HiGHS's status of each unknown, and of each row.
Basis = tuple[list[int], list[int]]


class _Side(NamedTuple):
    """The unknowns or the rows of a basic solution: values, multipliers, and which are basic."""

    values: Array
    multipliers: Array
    basic: Array


def _loaded(
    cost: Array, matrix: Matrix, bounds: tuple[Array, Array], limits: tuple[Array, Array]
) -> Any:
    model = highs_model(cost, matrix, bounds, limits)
    options: dict[str, Any] = {
        "presolve": "off" if mx.is_dense(matrix) else "on",
        # It can stall on a degenerate program, and does so often at a tolerance any tighter.
        "primal_feasibility_tolerance": 1e-9,
        "dual_feasibility_tolerance": 1e-9,
        "simplex_iteration_limit": 1000 + 10 * sum(matrix.shape),
    }
    for name, value in options.items():
        model.setOptionValue(name, value)
    return model


def _run(model: Any) -> tuple[_Side, _Side] | None:
    end, patience = model.getRunTime() + time_left(), _SILENCE * (1 + model.getNumNz() / 10_000)
    weak = weakref.proxy(model)  # it keeps its callback where no garbage collector looks

    def renew() -> None:
        weak.setOptionValue("time_limit", min(end, weak.getRunTime() + patience))

    renew()
    with own_scheduler(), interrupts() as signals:

        def listen(kind: int, message: str, progress: Any, reply: Any, data: None) -> None:
            renew()
            if signals:
                reply.user_interrupt = True

        model.setCallback(listen, None)
        model.startCallback(highspy.cb.HighsCallbackType.kCallbackSimplexInterrupt)
        model.run()
        # Only its presolve ends so, and it does for programs that are bounded to rounding too.
        if model.getModelStatus() == highspy.HighsModelStatus.kUnboundedOrInfeasible:
            model.setOptionValue("presolve", "off")
            model.run()
    time_left()
    # "Unknown" is a last basis that misses HiGHS's tolerances. The caller's check decides.
    status = model.getModelStatus()
    has_basis = status == highspy.HighsModelStatus.kUnknown and model.getBasis().valid
    if status != highspy.HighsModelStatus.kOptimal and not has_basis:
        logger.debug("HiGHS ended with %s", status)
        return None
    found, (columns, rows) = model.getSolution(), basic_in(model)
    return (
        _Side(np.array(found.col_value), np.array(found.col_dual), columns),
        _Side(np.array(found.row_value), np.array(found.row_dual), rows),
    )


class _Linear(NamedTuple):
    """Minimize the sum of max(low·z, high·z) over the entries of z = `matrix @ x + shift`."""

    matrix: Matrix
    shift: Array
    low: Array
    high: Array

    @property
    def is_bound(self) -> Array:
        return (mx.row_counts(self.matrix) == 1) & np.isinf(self.high)


class Simplex:
    """A linear program, or its dual if that has the smaller basis.

    Args:
        warm: Whether it will be solved for many costs, each from the last one's basis.
    """

    def __init__(self, program: Program, warm: bool = False) -> None:
        blocks = program.blocks
        kinks = Kink.joined(block.atom for block in blocks)
        self._low, self._high = low, high = kinks.low, kinks.high
        self._ends = np.cumsum([len(block.rows) for block in blocks])[:-1]
        shift = np.concatenate([np.zeros(1) if b.is_sum else b.rows.shift for b in blocks])
        matrix = mx.stack([block.rows.main for block in blocks])
        self._units = units = power_of_two(mx.row_maxima(abs(matrix)))
        shift = np.clip(shift / units, -_OUTLIER, _OUTLIER)
        linear = _Linear(mx.scale_rows(1 / units, matrix), shift, low * units, high * units)
        is_wide = not mx.is_dense(matrix) and np.count_nonzero(~linear.is_bound) < program.width
        self._form = _Primal(linear) if warm or is_wide else _Dual(linear)

    def optimum(self, cost: Array | None = None) -> Guess | None:
        """An optimal vertex. A warm program may get a linear cost, in place of any of its own."""
        if cost is not None:
            assert isinstance(self._form, _Primal)
            self._form.change(cost)
        if (vertex := self._form.vertex()) is None:
            return None
        x, y, held = vertex
        y = np.clip(y / self._units, self._low, self._high)
        return Guess(x, np.split(y, self._ends), np.split(held, self._ends))

    @property
    def basis(self) -> Basis:
        """That of the last vertex. Set it to start a like program, with other constants, there."""
        found = self._form.model.getBasis()
        return list(map(int, found.col_status)), list(map(int, found.row_status))

    @basis.setter
    def basis(self, statuses: Basis) -> None:
        basis = highspy.HighsBasis()
        basis.col_status, basis.row_status = (
            list(map(highspy.HighsBasisStatus, s)) for s in statuses
        )
        self._form.model.setBasis(basis)


class _Dual:
    """The program with one unknown for each row. With the primal form alone, the hard streams
    900412 and 920183 get wrong answers."""

    def __init__(self, linear: _Linear) -> None:
        zeros = np.zeros(linear.matrix.shape[1])
        self.model = _loaded(-linear.shift, linear.matrix.T, linear[2:], (zeros, zeros))

    def vertex(self) -> tuple[Array, Array, Array] | None:
        found = _run(self.model)
        return found and (found[1].multipliers, found[0].values, found[0].basic)


class _Limit(NamedTuple):
    """The tightest bounds on one side: their values, and the unknowns and rows that have them."""

    values: Array
    columns: Array
    rows: Array


class _Primal:
    """The program itself, with bounds as such, and two unknowns for each kink."""

    def __init__(self, linear: _Linear) -> None:
        self._linear, is_bound = linear, linear.is_bound
        matrix, shift, low, high = mx.sparse(linear.matrix), *linear[1:]
        self._general = general = np.flatnonzero(~is_bound & (low < high))
        is_kink = np.isfinite(high[general])
        self._kinks = kinks = general[is_kink]
        self._entries = matrix @ np.ones(matrix.shape[1])
        self._limits = [self._tightest(np.flatnonzero(is_bound), sign) for sign in (-1, 1)]
        lower, upper = (limit.values for limit in self._limits)
        parts, extra = mx.identity(len(general))[:, is_kink], np.zeros(2 * len(kinks))
        self.model = _loaded(
            np.concatenate([np.where(low == high, low, 0.0) @ matrix, high[kinks], -low[kinks]]),
            sp.hstack([matrix[general], -parts, parts]),
            (np.append(np.minimum(lower, upper), extra), np.append(upper, extra + np.inf)),
            (np.where(is_kink | np.isinf(low[general]), -shift[general], -np.inf), -shift[general]),
        )

    def _tightest(self, rows: Array, sign: int) -> _Limit:
        matrix, shift, low, _ = self._linear
        rows = rows[(sign * self._entries[rows] > 0) | np.isinf(low[rows])]
        rows = rows[np.argsort(-sign * shift[rows] / self._entries[rows], kind="stable")]
        places = (matrix[rows] != 0) @ np.arange(float(matrix.shape[1]))
        columns, first = np.unique(places.astype(int), return_index=True)
        values, rows = np.full(matrix.shape[1], sign * np.inf), rows[first]
        values[columns] = -shift[rows] / self._entries[rows]
        return _Limit(values, columns, rows)

    def change(self, cost: Array) -> None:
        self.model.changeColsCost(len(cost), np.arange(len(cost), dtype=np.int32), cost)
        self.model.setOptionValue("simplex_strategy", _PRIMAL_SIMPLEX)

    def vertex(self) -> tuple[Array, Array, Array] | None:
        if (found := _run(self.model)) is None:
            return None
        (matrix, _, low, high), (x, slopes, basic) = self._linear, found[0]
        width, kinks, general = matrix.shape[1], self._kinks, self._general
        y, held = np.where(low == high, low, 0.0), np.zeros(len(low), dtype=bool)
        y[general], held[general] = -found[1].multipliers, ~found[1].basic
        sides = basic[width:].reshape(2, -1)
        held[kinks] = ~sides.any(axis=0)
        y[kinks] = np.select(list(sides), [high[kinks], low[kinks]], y[kinks])
        x, (lower, upper) = x[:width], self._limits
        is_up = (x >= upper.values) & ((x > lower.values) | (slopes[:width] < 0))
        for up, (_, columns, rows) in enumerate(self._limits):
            at = ~basic[columns] & (is_up[columns] == up)
            held[rows[at]] = True
            y[rows[at]] = -slopes[columns[at]] / self._entries[rows[at]]
        return x, y, held

"""The data of one `partial_fit`, and the task that a linear model makes of them.

Both are plain arrays and numbers. CVXPY numbers its variables anew in each process, so one that
came out of a pickle could pass for another.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import scipy.linalg as la

from icl_opt import families
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.modeling.data import Rounded
from icl_opt.modeling.lowering.copies import factor_constant
from icl_opt.modeling.task import Task

# LAPACK updates a factor by so many columns at a time.
_BLOCK = 64


@dataclass(frozen=True, eq=False)
class Batch:
    """The samples of one task, or of several that are pooled.

    Attributes:
        rows: The features, and then a column of ones if there is an intercept.
        targets: A column for each output, or one-hot classes.
        weights: They sum to `tasks`. `None` for a factor, whose rows are no longer samples.
        samples: How many samples it stands for.
        tasks: How many tasks it stands for. With `weighting="sample"`, the first batch is one task,
            and any other is as many as its weight is times that batch's.
        optimum: The task's least loss, once a relaxed step has found it.
        draws: What a bootstrap found for it.
        errors: The relative error of the data in each column of `rows`, and then in `targets`.
    """

    rows: Matrix
    targets: Array
    weights: Array | None
    samples: int
    tasks: float = 1
    optimum: float | None = None
    draws: Array | None = None
    errors: Array | None = None

    @property
    def precision(self) -> tuple[Array, Array]:
        """The errors of `rows`, and those of `targets`."""
        errors = np.zeros(self.rows.shape[1] + 1) if self.errors is None else self.errors
        return errors[:-1], np.asarray(errors[-1])

    def factored(self) -> Batch:
        """A batch with the same squared loss, and no more rows than columns in all."""
        rows, targets = self.rows, self.targets
        if self.weights is not None:
            roots = np.sqrt(self.weights)
            rows, targets = mx.scale_rows(roots, rows), mx.scale_rows(roots, targets)
        if rows.shape[0] > rows.shape[1] + targets.shape[1]:
            rows, targets = _factor(rows, targets)
        # Stacked in LAPACK's order, a factor is never transposed.
        rows = np.asfortranarray(rows) if mx.is_dense(rows) else rows
        return replace(self, rows=rows, targets=targets, weights=None)

    def pooled(self, other: Batch) -> Batch:
        """The batch of the two losses' sum. Both must be factors, or neither."""
        weights = None
        if self.weights is not None and other.weights is not None:
            weights = np.concatenate([self.weights, other.weights])
        rows, targets = mx.stack([self.rows, other.rows]), np.vstack([self.targets, other.targets])
        errors = np.maximum(np.append(*self.precision), np.append(*other.precision))
        counts = self.samples + other.samples, self.tasks + other.tasks
        return Batch(rows, targets, weights, *counts, errors=errors)

    def widened(self, places: Array, width: int) -> Batch:
        """The batch with its classes at `places` among `width`. The others have no samples."""
        return replace(self, targets=widened(self.targets, places, width))


def _factor(rows: Matrix, targets: Array) -> tuple[Array, Array]:
    """The triangular factor of tall rows with their targets. A large factor with more rows below
    it is updated, at the cost of those rows alone."""
    size = rows.shape[1]
    if size < _BLOCK or not mx.is_dense(rows) or np.tril(rows[:size], -1).any():
        factor = mx.triangle(rows, targets)
        return factor[:, :size], factor[:, size:]
    top, mirrors, blocks, _ = la.lapack.dtpqrt(0, _BLOCK, rows[:size], rows[size:])
    fitted, rest, _ = la.lapack.dtpmqrt(
        0, mirrors, blocks, targets[:size], targets[size:], trans="T"
    )
    rest = mx.triangle(rest)
    return np.pad(top, ((0, len(rest)), (0, 0))), np.vstack([fitted, rest])


def widened(columns: Array, places: Array, width: int) -> Array:
    """The columns at `places` among `width`, with zeros in the others."""
    result = np.zeros((len(columns), width))
    result[:, places] = columns
    return result


@dataclass(frozen=True)
class LinearModel:
    """A loss on linear predictions.

    Attributes:
        columns: The columns of the targets that are fitted, each by one column of the unknowns.
        grows: Whether a later task may bring more columns.
    """

    loss: str
    settings: Mapping[str, float]
    alpha: float
    intercept: bool
    columns: tuple[int, ...]
    grows: bool

    @property
    def is_squared(self) -> bool:
        return self.loss == "squared"

    def kept(self, batch: Batch) -> Batch:
        """As little of the batch as the loss needs."""
        return batch.factored() if self.is_squared else batch

    def parts(self) -> list[LinearModel]:
        """Models of one column each where that is faster, whose losses add up to this one's."""
        if self.loss in ("squared", "softmax"):  # one shares a factorization, and one is not a sum
            return [self]
        return [replace(self, columns=(column,)) for column in self.columns]

    def variable(self, batch: Batch) -> cp.Variable:
        return cp.Variable((batch.rows.shape[1], len(self.columns)), name="coef")

    def task(self, w: cp.Variable, batch: Batch, name: str | None = None) -> Task:
        """The mean loss and the penalty; for a pooled batch, the mean of its tasks' losses."""
        targets, slopes = batch.targets[:, list(self.columns)], w[:-1] if self.intercept else w
        penalty = self.alpha * cp.sum_squares(slopes) if self.alpha else None
        of_rows, of_targets = batch.precision
        if batch.weights is None:
            is_factor = len(targets) < batch.samples
            rows = factor_constant(batch.rows.copy(), float(is_factor), of_rows)
            residuals = rows @ w + factor_constant(-targets, 0.0, of_targets)
            loss = cp.sum_squares(residuals) / batch.tasks
            loss = loss if penalty is None else loss + penalty
            return Task(loss, name=name, samples=batch.samples)
        family = families.least_squares if self.is_squared else getattr(families, self.loss)
        options = {"sample_weight": batch.weights, "penalty": penalty, **self.settings}
        data = Rounded(batch.rows, of_rows), Rounded(targets, of_targets)
        task: Task = family(w, *data, name=name, **options)
        return task

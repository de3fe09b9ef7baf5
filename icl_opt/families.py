"""Ready task families. Most are called as `(w, X, y, *, intercept=None, ...)`.

`w` may be any affine expression, such as one head `W[:, k]`, and `intercept` is another. Below,
z = x·w + intercept is a sample's prediction and r = y − z its residual. With a matrix `w`, a
sample's loss is summed over the outputs. Every family also takes `name`, `sample_weight`,
`penalty` and `precision`.
"""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.errors import TaskError
from icl_opt.geometry.matrices import Array, Matrix, dense
from icl_opt.modeling import arguments
from icl_opt.modeling.family import family
from icl_opt.modeling.lowering.copies import own_constant
from icl_opt.modeling.lowering.own_atoms import RiskSetsAtom
from icl_opt.modeling.task import Task

__all__ = [
    "absolute",
    "cox",
    "graphical",
    "hinge",
    "huber",
    "least_squares",
    "logistic",
    "multiclass_hinge",
    "poisson",
    "quantile",
    "softmax",
    "squared_hinge",
    "tweedie",
]


@family
def least_squares(w: cp.Expression, X: Matrix, y: Array, *, intercept: Any = None) -> cp.Expression:
    """r²."""
    return _per_sample(cp.square(_residuals(w, X, y, intercept)))


@family
def absolute(w: cp.Expression, X: Matrix, y: Array, *, intercept: Any = None) -> cp.Expression:
    """|r|."""
    return _per_sample(cp.abs(_residuals(w, X, y, intercept)))


@family
def quantile(
    w: cp.Expression, X: Matrix, y: Array, *, intercept: Any = None, tau: float = 0.5
) -> cp.Expression:
    """max(τr, (τ − 1)r), the pinball loss of the quantile `tau`."""
    tau = arguments.number(_setting(tau), "tau", high=1.0)
    z, y = _paired(w, X, y, intercept)
    r = y - z
    return _per_sample(cp.maximum(tau * r, (tau - 1) * r))


@family
def huber(
    w: cp.Expression, X: Matrix, y: Array, *, intercept: Any = None, threshold: float = 1.0
) -> cp.Expression:
    """r² where |r| ≤ `threshold`, and its tangent beyond: `cp.huber(r, threshold)`."""
    r = _residuals(w, X, y, intercept)
    return _per_sample(cp.huber(r, arguments.number(_setting(threshold), "threshold", strict=True)))


@family
def logistic(w: cp.Expression, X: Matrix, y: Array, *, intercept: Any = None) -> cp.Expression:
    """log(1 + eᶻ) − yz, for y in [0, 1] or labels ±1."""
    z, y = _paired(w, X, y, intercept)
    y = (y + 1) / 2 if np.isin(y, (-1, 1)).all() else y
    _require((y >= 0) & (y <= 1), y, "in [0, 1], or labels ±1")
    # For y = 1 the two terms cancel, so labels get the form with signs. Several outputs do not:
    # with signs of their own they would not share X.
    if y.size == len(y) and np.isin(y, (0, 1)).all():
        return _per_sample(cp.logistic(-cp.multiply(_targets(2 * y - 1), z)))
    return _per_sample(cp.logistic(z) - cp.multiply(_targets(y), z))


@family
def softmax(w: cp.Expression, X: Matrix, y: Array, *, intercept: Any = None) -> cp.Expression:
    """logsumexp(z) − y·z for a matrix `w`; y is one-hot or soft rows, or class numbers from 0."""
    z, y = _by_class("softmax", w, X, y, intercept)
    totals = y.sum(axis=1)
    # Single precision leaves rows a little off 1, and that alone would make the loss unbounded.
    _require(
        (y >= 0).all(axis=1) & (np.abs(totals - 1) < 1e-5), y, "nonnegative rows that sum to 1"
    )
    return cp.log_sum_exp(z, axis=1) - cp.sum(cp.multiply(_targets(y / totals[:, None]), z), axis=1)


@family
def hinge(w: cp.Expression, X: Matrix, y: Array, *, intercept: Any = None) -> cp.Expression:
    """max(0, 1 − yz), for labels ±1 or 0/1."""
    return _per_sample(_shortfall(*_paired(w, X, y, intercept)))


@family
def squared_hinge(w: cp.Expression, X: Matrix, y: Array, *, intercept: Any = None) -> cp.Expression:
    """max(0, 1 − yz)², for labels ±1 or 0/1."""
    return _per_sample(cp.square(_shortfall(*_paired(w, X, y, intercept))))


@family
def poisson(w: cp.Expression, X: Matrix, y: Array, *, intercept: Any = None) -> cp.Expression:
    """eᶻ − yz, for nonnegative y."""
    z, y = _paired(w, X, y, intercept)
    _require(y >= 0, y, "nonnegative")
    return _per_sample(cp.exp(z) - cp.multiply(y, z))


@family
def tweedie(
    w: cp.Expression, X: Matrix, y: Array, *, power: float, intercept: Any = None
) -> cp.Expression:
    """μ^(2−p)/(2 − p) + y·μ^(1−p)/(p − 1) for μ = eᶻ and 1 < p < 2: half the deviance, but for a
    constant. At p = 1 it is the Poisson loss, and at 2 the gamma loss z + y/μ."""
    p = arguments.number(_setting(power), "power")
    if not 1 <= p <= 2:
        raise TaskError(f"power must be between 1 and 2; got {p}.")
    z, y = _paired(w, X, y, intercept)
    _require(y > 0 if p == 2 else y >= 0, y, "positive" if p == 2 else "nonnegative")
    rising = z if p == 2 else cp.exp((2 - p) * z) / (2 - p)
    falling = -z if p == 1 else cp.exp((1 - p) * z) / (p - 1)
    return _per_sample(rising + cp.multiply(y, falling))


@family
def multiclass_hinge(
    W: cp.Expression, X: Matrix, y: Array, *, intercept: Any = None
) -> cp.Expression:
    """Crammer and Singer's max(0, 1 + the best other class's z − the own class's z), for a matrix
    `W`; y is class numbers from 0, or one-hot rows."""
    z, y = _by_class("multiclass_hinge", W, X, y, intercept)
    _require(np.isin(y, (0, 1)).all(axis=1) & (y.sum(axis=1) == 1), y, "one-hot rows")
    return cp.max(z + (1 - y), axis=1) - cp.sum(cp.multiply(_targets(y), z), axis=1)


@family
def graphical(P: cp.Expression, X: Matrix) -> cp.Expression:
    """xᵀPx − log det P: twice the negative log-likelihood of N(0, P⁻¹), but for a constant. Center
    X first. With an ℓ1 `penalty` on P it is the graphical lasso."""
    X = dense(X)
    if (
        not isinstance(P, cp.Expression)
        or not P.is_affine()
        or X.ndim != 2
        or P.shape != X.shape[1:] * 2
    ):
        raise TaskError(
            "P must be a square affine matrix with a row for each column of X: X has shape "
            f"{X.shape}, and P has shape {np.shape(P)}."
        )
    return cp.sum(cp.multiply(own_constant(X), own_constant(X) @ P), axis=1) - cp.log_det(P)


@family
def cox(w: cp.Expression, X: Matrix, time: Array, event: Array) -> Task:
    """Cox's negative partial log-likelihood over the number of samples, with Breslow's ties.

    `event` is 1 where the event was seen at `time`, and 0 where the sample was censored then. The
    samples share their risk sets, so the task has no `losses` and takes no `sample_weight`.
    """
    z, (time, event) = _predictions(w, X, None), (dense(part) for part in (time, event))
    if z.ndim != 1 or not time.size == event.size == len(time) == len(event) == z.size:
        raise TaskError(
            "cox needs a vector w, and one time and one event for each row of X; got shapes "
            f"{w.shape}, {time.shape} and {event.shape}."
        )
    time, event = time.ravel(), event.ravel()
    _require(np.isin(event, (0, 1)), event, "0 or 1", "event")
    order = np.argsort(-time, kind="stable")
    counts = np.bincount(np.searchsorted(-time[order], -time[event == 1], side="right") - 1)
    if len(counts) < 2:  # no event had a rival
        return Task(0 * cp.sum(w))
    at_risk, shares = z[order[: len(counts)]], counts / counts.sum()
    seen = event[order[: len(counts)]] / counts.sum()
    return Task(event.mean() * (RiskSetsAtom(at_risk, shares) - seen @ at_risk))


def _by_class(
    name: str, w: Any, X: Matrix, y: Matrix, intercept: Any
) -> tuple[cp.Expression, Array]:
    """The predictions, and a row of targets for each sample."""
    z, y = _predictions(w, X, intercept), dense(y)
    if z.ndim != 2 or z.shape[1] < 2:
        raise TaskError(
            f"{name} needs a matrix w with one column for each class; got shape {w.shape}."
        )
    classes = np.arange(z.shape[1])
    if y.size == len(y):
        _require(np.isin(y, classes), y, f"class numbers from 0 to {classes[-1]}")
        y = (y.reshape(-1, 1) == classes).astype(float)
    return z, _shaped(y, z)


def _targets(y: Array) -> cp.Constant:
    """Targets that have been recoded, under the name that formulas give them."""
    return own_constant(y, "y")


def _setting(value: Any) -> Any:
    return value.value if isinstance(value, cp.Constant) else value


def _predictions(w: Any, X: Matrix, intercept: Any) -> cp.Expression:
    if not isinstance(w, cp.Expression) or not w.is_affine() or w.ndim > 2:
        raise TaskError(f"w must be an affine CVXPY vector or matrix; got {type(w).__name__}.")
    vector = w if w.ndim else cp.reshape(w, (1,), order="C")
    X = X[:, None] if X.ndim == 1 and vector.shape[0] == 1 else X
    if X.ndim != 2 or X.shape[1] != vector.shape[0]:
        raise TaskError(
            f"X must have one column for each row of w: X has shape {X.shape}, and w has "
            f"shape {w.shape}."
        )
    z = own_constant(X) @ vector  # the family has copied X already
    if intercept is None:
        return z
    if isinstance(intercept, bool):
        raise TaskError("intercept must be a CVXPY expression, such as cp.Variable(); got a bool.")
    intercept = (
        intercept
        if isinstance(intercept, cp.Expression)
        else cp.Constant(np.asarray(intercept, dtype=float))
    )
    if intercept.size != 1 and intercept.shape not in (z.shape, z.shape[1:], (1, *z.shape[1:])):
        raise TaskError(
            f"intercept has shape {intercept.shape}, which does not fit predictions of shape "
            f"{z.shape}."
        )
    return z + (cp.sum(intercept) if intercept.size == 1 and intercept.ndim else intercept)


def _shaped(y: Array, z: cp.Expression) -> Array:
    if y.shape != z.shape and not y.size == z.size == len(y):
        raise TaskError(f"y has shape {y.shape}, and the predictions have shape {z.shape}.")
    return y.reshape(z.shape)


def _paired(w: Any, X: Matrix, y: Matrix, intercept: Any) -> tuple[cp.Expression, Array]:
    z = _predictions(w, X, intercept)
    return z, _shaped(dense(y), z)


def _residuals(w: Any, X: Matrix, y: Matrix, intercept: Any) -> cp.Expression:
    z, y = _paired(w, X, y, intercept)
    return z - own_constant(y)


def _per_sample(losses: cp.Expression) -> cp.Expression:
    return losses if losses.ndim == 1 else cp.sum(losses, axis=1)


def _shortfall(z: cp.Expression, y: Array) -> cp.Expression:
    y = 2 * y - 1 if np.isin(y, (0, 1)).all() else y
    _require(np.abs(y) == 1, y, "labels ±1, or 0 and 1")
    return cp.pos(1 - cp.multiply(_targets(y), z))


def _require(valid: Array, y: Array, what: str, name: str = "y") -> None:
    if not valid.all():
        row = np.argwhere(~valid)[0, 0]
        raise TaskError(f"{name} must be {what}; row {row} is {y[row]}.")

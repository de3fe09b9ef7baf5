"""Gradient descent: no momentum and no preconditioner, only a choice of step lengths."""

from __future__ import annotations

import math
from collections import deque

import numpy as np

from icl_opt.baselines.smooth_loss import SmoothLoss
from icl_opt.errors import NotApplicableError
from icl_opt.geometry.matrices import Array
from icl_opt.tolerances import EPS

# The loss may rise, but not above its highest value in this many iterations.
_PATIENCE = 100
_HALVINGS = 200


def gradient_descent(loss: SmoothLoss, max_iterations: int) -> tuple[Array, int]:
    """Descend from 0 until the gradient is 0 to rounding. Returns the point and the iterations.

    A fixed step needs as many iterations as the Hessian's condition number. The two lengths of
    Barzilai and Borwein, taken in turns, need about its square root. They let the loss rise at
    times, so a descent that is cut short returns its best iterate.
    """
    with np.errstate(all="ignore"):
        x = np.zeros(len(loss.linear))
        value, gradient, terms_size = loss.evaluate(x)
        if not math.isfinite(value + float(gradient @ gradient)):
            raise NotApplicableError(
                "OGD needs a gradient at its current point, and the loss has none there. "
                "Use IdealLearner."
            )
        length, steepest = _first_length(loss), 0.0
        values, short_lengths = deque([value], _PATIENCE), deque[float]([], 10)
        best, least, switch = x, value, 0.5
        for iteration in range(max_iterations):
            if math.sqrt(gradient @ gradient) <= EPS * (terms_size + steepest * math.sqrt(x @ x)):
                return x, iteration
            for _ in range(_HALVINGS):
                moved = x - length * gradient
                value, new, terms_size = loss.evaluate(moved)
                # Near a minimizer, changes in f are lost in rounding sooner than gradients are.
                # By convexity, ∇f(moved)·∇f(x) ≥ 0 proves f(moved) ≤ f(x) without comparing them.
                onward = float(new @ gradient)
                if math.isfinite(value + onward) and (onward >= 0 or value <= max(values)):
                    break
                length /= 2
            else:
                return x, iteration
            move, change = moved - x, new - gradient
            if not move.any():
                return x, iteration
            x, gradient = moved, new
            values.append(value)
            if value <= least:
                best, least = x, value
            bend = float(move @ change)
            if bend > 0:
                long, short = float(move @ move) / bend, bend / float(change @ change)
                short_lengths.append(short)
                # The threshold moves against the length that is taken, so that the two alternate.
                cautious = short < switch * long
                length, switch = (
                    (min(short_lengths), switch / 1.1) if cautious else (long, switch * 1.1)
                )
                steepest = 1 / min(short_lengths)
            else:  # a linear stretch, such as the tail of Huber's loss
                length *= 2
        return best, max_iterations


def _first_length(loss: SmoothLoss) -> float:
    """A step that is safe if every atom curves like a square."""
    trace = sum(float(np.repeat(t.weights, t.atom.width) @ t.rows.norms**2) for t in loss.terms)
    trace += sum(float(t.rows.norms @ t.rows.norms) for t in loss.inner)
    return 1 / (2 * trace) if trace else 1.0

"""The slacks and multipliers of an interior-point method, in Nesterov and Todd's scaling.

A slack s and its multiplier v lie inside the same cone. The scaling W takes both to one point,
W⁻¹s = Wv, which is well inside however near they are to the boundary (Nesterov and Todd, SIAM
Journal on Optimization 8, 1998). Steps are taken there. A second-order cone's point is kept as its
eigenvalues and its direction, so that a margin of 1e-30 beside a length of 1 still has its digits.

Scaled vectors are the rows of an array, one for each cone, with the head first.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import Kink, SecondOrder
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Mix, Pick, Transform, group_rows

_HALF = math.sqrt(0.5)


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)


def _determinant(a: Array) -> Array:
    return a[:, 0] ** 2 - _dot(a[:, 1:], a[:, 1:])


def product(a: Array, b: Array) -> Array:
    """The Jordan product."""
    result = a[:, :1] * b + b[:, :1] * a
    result[:, 0] = _dot(a, b)
    return result


def quotient(c: Array, a: Array) -> Array:
    """The b whose `product` with a is c."""
    head = (a[:, 0] * c[:, 0] - _dot(a[:, 1:], c[:, 1:])) / _determinant(a)
    result = (c - head[:, None] * a) / a[:, :1]
    result[:, 0] = head
    return result


def least_gaps(s: Array, v: Array) -> Array:
    """The least eigenvalue of each pair's product in its own scaling; 0 outside the cones."""
    first, second, gaps = _determinant(s), _determinant(v), _dot(s, v)
    least = first * second / (gaps + np.sqrt(np.maximum(gaps**2 - first * second, 0)))
    return np.where((s[:, 0] > 0) & (v[:, 0] > 0) & (first > 0) & (second > 0), least, 0.0)


class Pairs(ABC):
    """One pair for each group of a block, whose argument has the part `sign`·s, and whose
    multipliers are `end` − `sign`·v.

    Attributes:
        slack: The entries of s.
        dual: The entries of v.
        s: The scaled slacks.
        v: The scaled multipliers, which differ from those by rounding.
        stretch: The eigenvalues of W.
        is_idle: Whether v is less than the margin of s.
    """

    sign: float = 1.0
    end: Array | float = 0.0
    slack: Array
    dual: Array
    s: Array
    v: Array
    stretch: Array
    is_idle: Array

    @abstractmethod
    def frame(self) -> Transform:
        """The rotation of the block's rows to the eigenvectors of W."""

    @abstractmethod
    def stretched(self, scaled: Array) -> Array:
        """W times scaled vectors, in that frame."""

    @abstractmethod
    def scaled(self, values: Array) -> Array:
        """The transpose of `stretched`."""

    @abstractmethod
    def moved(self, s: Array, v: Array) -> Pairs:
        """The pairs that have these values in the present scaling."""


class _HalfLines(Pairs):
    """The rows of a kink, on one of its sides."""

    def __init__(self, slack: Array, dual: Array, sign: float, end: Array | float) -> None:
        self.slack, self.dual, self.sign, self.end = slack, dual, sign, end
        self.s = self.v = np.sqrt(slack * dual)[:, None]
        self.stretch, self.is_idle = np.sqrt(slack / dual), dual < slack

    def frame(self) -> Transform:
        return Pick(len(self.slack))

    def stretched(self, scaled: Array) -> Array:
        return self.stretch * scaled[:, 0]

    def scaled(self, values: Array) -> Array:
        return (self.stretch * values)[:, None]

    def moved(self, s: Array, v: Array) -> Pairs:
        return _HalfLines(s[:, 0] * self.stretch, v[:, 0] / self.stretch, self.sign, self.end)


class _Points(NamedTuple):
    """Points of second-order cones, as `SecondOrder.spectrum` gives them."""

    low: Array
    high: Array
    direction: Array

    @property
    def entries(self) -> Array:
        tails = (self.high - self.low)[:, None] / 2 * self.direction
        return np.column_stack([(self.high + self.low) / 2, tails])

    def seen_from(self, axis: Array) -> tuple[Array, Array]:
        """The weights of (1, −axis)/2 and (1, axis)/2 in each point, without cancellation."""
        apart, along = (_dot(u, u) / 4 for u in (self.direction - axis, self.direction + axis))
        return self.low * along + self.high * apart, self.high * along + self.low * apart


class _Cones(Pairs):
    """Second-order cones. W is a hyperbolic rotation along an axis, times a number.

    A Householder reflection takes the axis to the first unit vector, or to its opposite.
    """

    def __init__(self, slack: _Points, dual: _Points) -> None:
        s, v = slack.entries, dual.entries
        self.slack, self.dual, self.is_idle = s.ravel(), v.ravel(), dual.high < slack.low
        s_size, v_size = (np.sqrt(point.low * point.high)[:, None] for point in (slack, dual))
        low, high = dual.seen_from(slack.direction)
        gaps = (slack.low * low + slack.high * high)[:, None] / 2
        v = dual._replace(direction=-dual.direction).entries
        middle = (s / s_size + v / v_size) / np.sqrt(2 + 2 * gaps / (s_size * v_size))
        _, boost, self._axis = SecondOrder(s.shape[1]).spectrum(middle)
        self._side = np.where(self._axis[:, 0] < 0, 1.0, -1.0)
        self._mirror = self._axis.copy()
        self._mirror[:, 0] -= self._side
        self._mirror /= np.sqrt(np.abs(self._mirror[:, :1]))
        self._factors = np.sqrt(s_size / v_size).repeat(s.shape[1], axis=1)
        self._factors[:, 0] /= boost
        self._factors[:, 1] *= boost
        self.stretch = self._factors.ravel()
        self.s = _from_frame(self._framed(slack) / self._factors)
        self.v = _from_frame(self._framed(dual) * self._factors)

    def _reflected(self, tails: Array) -> Array:
        return tails - self._mirror * _dot(self._mirror, tails)[:, None]

    def _framed(self, points: _Points) -> Array:
        low, high = points.seen_from(self._axis)
        tails = (points.high - points.low)[:, None] / 2 * self._reflected(points.direction)
        return np.column_stack([_HALF * low, _HALF * high, tails[:, 1:]])

    def _points(self, scaled: Array, factors: Array) -> _Points:
        entries = _from_frame(_to_frame(scaled) * factors)
        entries[:, 1] *= self._side
        entries[:, 1:] = self._reflected(entries[:, 1:])
        _, high, direction = SecondOrder(scaled.shape[1]).spectrum(entries)
        low = _determinant(scaled) * factors[:, 0] * factors[:, 1] / high
        return _Points(low, high, direction)

    def frame(self) -> Transform:
        (count, width), size = self._factors.shape, len(self.stretch)
        rows = np.arange(size).reshape(count, width)
        heads, firsts, rest = rows[:, 0], rows[:, 1], rows[:, 2:].ravel()
        half = np.full(count, _HALF)
        parts = [(half, heads, heads), (-half * self._side, heads, firsts)]
        parts += [(half, firsts, heads), (half * self._side, firsts, firsts)]
        direct = mx.from_entries([*parts, (np.ones(len(rest)), rest, rest)], (size, size))
        mirror = np.column_stack([np.zeros(count), self._mirror])
        groups = np.arange(count)
        left = group_rows((direct @ mirror.ravel()).reshape(count, width), groups, size).T
        return Mix(direct, mx.sparse(left), group_rows(mirror, groups, size))

    def stretched(self, scaled: Array) -> Array:
        return (self._factors * _to_frame(scaled)).ravel()

    def scaled(self, values: Array) -> Array:
        return _from_frame(self._factors * values.reshape(self._factors.shape))

    def moved(self, s: Array, v: Array) -> Pairs:
        return _Cones(self._points(s, self._factors), self._points(v, 1 / self._factors))


def _to_frame(a: Array) -> Array:
    """The head and the first entry of the tail, as the weights of (1, −1)/√2 and (1, 1)/√2."""
    result = a.copy()
    result[:, 0], result[:, 1] = _HALF * (a[:, 0] - a[:, 1]), _HALF * (a[:, 0] + a[:, 1])
    return result


def _from_frame(a: Array) -> Array:
    result = a.copy()
    result[:, 0], result[:, 1] = _HALF * (a[:, 1] + a[:, 0]), _HALF * (a[:, 1] - a[:, 0])
    return result


def _raised(s: Array, v: Array, gap: float) -> tuple[Array, Array]:
    """The two, raised as little as makes both positive and their product at least `gap`."""
    root = math.sqrt(gap)
    return np.maximum(s, gap / np.maximum(v, root)), np.maximum(v, gap / np.maximum(s, root))


def pairs_near(atom: Kink | SecondOrder, z: Array, y: Array, gap: float) -> list[Pairs]:
    """Pairs near a kink's or a second-order cone's argument and multipliers, `gap` or more inside.

    An equation has none, and a cost has one on each side.
    """
    if isinstance(atom, Kink):
        return [
            _HalfLines(*_raised(sign * z, sign * (end - y), gap), sign, end)
            for sign, end in ((-1.0, atom.low), (1.0, atom.high))
            if np.isfinite(end).all()
        ]
    slack, dual = _Points(*atom.spectrum(z)), _Points(*atom.spectrum(-y))
    s_low, v_high = _raised(slack.low, dual.high, gap)
    s_high, v_low = _raised(slack.high, dual.low, gap)
    return [_Cones(_Points(s_low, s_high, slack.direction), _Points(v_low, v_high, dual.direction))]

"""Coordinates in which the tasks see every direction equally well.

A solver's answer in the user's coordinates depends on the units and the conditioning of the data.
In these it does not, so one tolerance serves for all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from icl_opt.geometry.matrices import Array, svd
from icl_opt.tolerances import DATA_NONZERO
from icl_opt.verification.margins import MAX_WHITENING_WORK, UNSEEN, WEAK
from icl_opt.verification.task_data import Affine, TaskData


@dataclass(frozen=True)
class Whitening:
    """The coordinates a of the moves `axes @ a`, which are all the moves that the tasks notice.

    Attributes:
        units: What each unknown is multiplied by to make the columns of the data alike.
        axes: `None` if the data were too large to read; the user's coordinates then serve.
        coordinates: The matrix that takes a move to its a.
        seen: Orthonormal rows, for moves times `units`, that span the axes and the directions
            that are too weak to be axes.
        condition: The ratio of the largest singular value of the data to the least that counts.
        shift: The typical length of a constant term in the data, in these coordinates.
        gain: The length of the move that changes the affine parts by about 1.
    """

    units: Array
    axes: sp.csr_array | None = None
    coordinates: sp.csr_array | None = None
    seen: sp.csr_array | None = None
    condition: float = 1.0
    shift: float = 0.0
    gain: float = 1.0

    @staticmethod
    def of(all_data: Sequence[TaskData]) -> Whitening:
        size = all_data[0].space.size
        sides = [data.parts for data in all_data if data.parts is not None]
        losses, rules = ([p for side in sides for p in side[k] if p.matrix.nnz] for k in (0, 1))
        if len(sides) < len(all_data):
            return Whitening(np.ones(size))
        units = _units(losses, rules, size)
        (main, lengths), (rest, more) = _stacked(losses, units), _stacked(rules, units)
        groups = _groups(sp.vstack([main, rest], format="csr"))
        pairs = [(_rows_of(main, group), _rows_of(rest, group)) for group in groups]
        shapes = [(a.shape[0] + b.shape[0], a.shape[1]) for a, b in pairs]
        if sum(m * n * min(m, n) for m, n in shapes) > MAX_WHITENING_WORK:
            return Whitening(units)
        least = DATA_NONZERO * max(data.error for data in all_data)
        spectra = [_spectrum(a.toarray(), b.toarray(), least) for a, b in pairs]
        order = np.argsort(np.concatenate(groups))
        seen = sp.csr_array(
            sp.block_diag([sp.csr_array(rows) for _, _, rows in spectra], format="csr")
        )[:, order]
        values, shares = (np.concatenate([spectrum[k] for spectrum in spectra]) for k in (0, 1))
        strong = np.flatnonzero(shares > WEAK)
        rows, values = seen[strong], values[strong, None]
        shifts, bounds = _shifts(losses, lengths), _shifts(rules, more)
        return Whitening(
            units,
            sp.csr_array(rows.multiply(1 / values).multiply(1 / units).T),
            sp.csr_array(rows.multiply(values).multiply(units)),
            seen,
            1 / shares.min(initial=1.0),
            float(np.median(shifts)) if shifts else min(bounds, default=0.0),
            1 / float(np.median(lengths or more or 1.0)),
        )

    def length(self, move: Array) -> float:
        """How long a move looks to the tasks."""
        image = self.units * move if self.coordinates is None else self.coordinates @ move
        return float(np.linalg.norm(image))

    def terms_size(self, point: Array) -> float:
        """The length of a point with no cancellation between terms. It scales the rounding."""
        if self.coordinates is None:
            return self.length(point)
        return float(np.linalg.norm(abs(self.coordinates) @ np.abs(point)))

    def direction(self, random: np.random.Generator) -> Array:
        """A random move of length 1, or no move if the tasks notice none."""
        if self.axes is None:
            move = random.normal(size=len(self.units)) / self.units
        else:
            move = self.axes @ random.normal(size=self.axes.shape[1])
        return move / (self.length(move) or 1.0)

    def unseen(self, random: np.random.Generator) -> Array:
        """A random move that no task notices; no move if none is known."""
        if self.seen is None or self.seen.shape[0] == len(self.units):
            return np.zeros(len(self.units))
        move = random.normal(size=len(self.units))
        for _ in range(2):
            move -= self.seen.T @ (self.seen @ move)
        return move / np.linalg.norm(move) / self.units


def _shifts(parts: Sequence[Affine], lengths: Sequence[float]) -> list[float]:
    """The lengths of the constant terms that are not 0, each without its outliers."""
    entries = [np.abs(p.shift[p.shift != 0]) / n for p, n in zip(parts, lengths, strict=True)]
    return [float(np.median(each) * np.sqrt(len(each))) for each in entries if len(each)]


def _units(losses: Sequence[Affine], rules: Sequence[Affine], size: int) -> Array:
    """Column norms. Rows with one entry, as in `w >= 0`, say little about units, and come last."""
    units = np.zeros(size)
    for parts, least in ((losses, 2), (rules, 2), (losses, 1), (rules, 1)):
        squares = np.zeros(size)
        for part in parts:
            rows = part.matrix[np.flatnonzero(np.diff(part.matrix.indptr) >= least)]
            if rows.nnz:
                columns = (rows / abs(rows).max()).power(2).sum(axis=0)
                squares += columns / np.median(columns[columns > 0])
        units = np.where(units > 0, units, np.sqrt(squares))
    return np.where(units > 0, units, 1.0)


def _stacked(parts: Sequence[Affine], units: Array) -> tuple[sp.csr_array, list[float]]:
    """The parts' rows, each part divided by a length; and those lengths."""
    blocks, lengths = [sp.csr_array((0, len(units)))], []
    for part in parts:
        rows = sp.csr_array(part.matrix.multiply(1 / units))
        norms = np.sqrt(rows.power(2).sum(axis=0))
        lengths.append(float(np.median(norms[norms > 0])))
        blocks.append(rows / lengths[-1])
    return sp.vstack(blocks, format="csr"), lengths


def _groups(rows: sp.csr_array) -> list[Array]:
    """The unknowns in groups that share no row, such as the columns of W in X @ W."""
    pattern = rows != 0
    _, labels = connected_components(sp.block_array([[None, pattern.T], [pattern, None]]))
    # All unknowns that are in no row make one group.
    labels = np.where(pattern.sum(axis=0) > 0, labels[: rows.shape[1]], -1)
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _rows_of(rows: sp.csr_array, columns: Array) -> sp.csr_array:
    block = rows[:, columns]
    return block[np.flatnonzero(np.diff(block.indptr))]


def _spectrum(main: Array, rest: Array, least: float) -> tuple[Array, Array, Array]:
    """Singular values, their shares of the largest, and their rows: of `main`, then of `rest`.

    The losses go first, so that a constraint cannot hide a direction that they see only weakly.
    Shares below `least` are the error of the data.
    """
    values, shares, rows = np.zeros(0), np.zeros(0), np.zeros((0, main.shape[1]))
    for block in (main, rest):
        if not block.size or len(rows) == block.shape[1]:
            continue
        size = np.linalg.norm(block, axis=0).max()
        for _ in range(2):
            block = block - block @ rows.T @ rows
        _, found, right = svd(block)
        size = max(size, found[0])
        # Projecting out the earlier rows leaves an error of about 1 / min(shares) roundings.
        kept = found > size * max(UNSEEN / max(shares.min(initial=1.0), WEAK), least)
        values, shares = np.append(values, found[kept]), np.append(shares, found[kept] / size)
        rows = np.vstack([rows, right[kept]])
    return values, shares, rows

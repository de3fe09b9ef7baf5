"""A model's values, derivatives and rounding errors at one point."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, Matrix
from icl_opt.geometry.rows import Pick, Rows, Transform
from icl_opt.solvers.model import Model
from icl_opt.solvers.program import Block, Term
from icl_opt.tolerances import EPS


class State:
    """The model at x. Lists run over the blocks, and within a block over its terms."""

    def __init__(self, model: Model, x: Array) -> None:
        self.model, self.x = model, x
        self.arguments = [[term.rows.at(x) for term in block.terms] for block in model.blocks]
        self.slopes = [
            [term.atom.gradient(z) for term, z in zip(block.terms, arguments, strict=True)]
            for block, arguments in zip(model.blocks, self.arguments, strict=True)
        ]
        self.z = []
        for index, block in enumerate(model.blocks):
            z = np.zeros(1) if block.is_sum else block.rows.at(x)  # a sum's value decides nothing
            for term, argument, _ in self.terms(index) if not block.is_sum else ():
                z = z + term.weights @ term.atom.value(argument)
            self.z.append(z)

    def terms(self, index: int) -> Iterator[tuple[Term, Array, Array]]:
        """The terms of a block, each with its arguments and its atom's gradient."""
        terms = self.model.blocks[index].terms
        return zip(terms, self.arguments[index], self.slopes[index], strict=True)

    @cached_property
    def extent(self) -> float:
        return max(mx.largest(self.x), self.model.finest)

    def gradient(self, ys: Sequence[Array]) -> Array:
        """The gradient of the Lagrangian; not finite outside the domain."""
        total = np.zeros(len(self.x))
        for index, (block, y) in enumerate(zip(self.model.blocks, ys, strict=True)):
            total += block.rows.adjoint(y)
            for term, _, slopes in self.terms(index):
                total += term.rows.adjoint(slopes * np.repeat(term.pull(y), term.atom.width))
        return total

    def jacobian(self, index: int) -> Matrix:
        return jacobian(self.model.blocks[index], self.slopes[index])

    def curvatures(self, ys: Sequence[Array]) -> list[tuple[Transform, Rows]]:
        """Maps C and rows A, with the Hessian of the Lagrangian the sum of (CA)ᵀ(CA)."""
        return [
            (term.atom.curvature(argument, term.pull(y)), term.rows)
            for index, y in enumerate(ys)
            if y.any()
            for term, argument, _ in self.terms(index)
        ]

    def rounding(self, rows: Rows) -> Array:
        """The noise in the values of `rows`."""
        return rows.noise + EPS * (rows.grain * rows.norms * self.extent + np.abs(rows.shift))

    def z_noise(self, index: int) -> Array:
        noise = self.rounding(self.model.blocks[index].rows)
        for term, argument, slopes in self.terms(index):
            passed = (np.abs(slopes) * self.rounding(term.rows)).reshape(-1, term.atom.width)
            noise = noise + np.sqrt(mx.squares(term.weights) @ mx.row_norms(passed) ** 2)
            noise = noise + EPS * (term.weights @ np.abs(term.atom.value(argument)))
        return noise

    def gradient_noise(self, ys: Sequence[Array]) -> float:
        """The length of the rounding error in `gradient`, for exact arguments."""
        sizes = [0.1 * min(1.0, self.extent)]
        for index, (block, y) in enumerate(zip(self.model.blocks, ys, strict=True)):
            sizes.append(float(np.linalg.norm(y * block.rows.grain * block.rows.norms)))
            for term, _, slopes in self.terms(index):
                pull = slopes * np.repeat(term.pull(y), term.atom.width)
                sizes.append(float(np.linalg.norm(pull * term.rows.grain * term.rows.norms)))
        return EPS * sum(sizes)


def jacobian(block: Block, slopes: Sequence[Array]) -> Matrix:
    """The derivative of a block's argument, where its terms' atoms have these gradients."""
    total = block.rows.matrix
    for term, slope in zip(block.terms, slopes, strict=True):
        chain = term.chain(slope)
        if term.rows.columns > 1:
            total = mx.add(total, term.rows.adjoint(mx.dense(chain).T).T)
        else:
            total = mx.add(total, chain @ term.rows.main)
    return total


def gram(matrix: Matrix) -> Array:
    return mx.dense(matrix.T @ matrix)


def hessian(curvatures: Sequence[tuple[Transform, Rows]], size: int) -> Array:
    mx.require_room(size, size)
    total = np.zeros((size, size))
    for root, rows in curvatures:
        if rows.columns == 1:
            total += gram(root(rows.main))
            continue
        # The columns of the unknowns share their rows, so the Kronecker product is never formed.
        main, count = rows.main, rows.columns
        entries: Matrix = root.scale if isinstance(root, Pick) else root.direct.data
        scale = entries.reshape(-1, count)
        for column in range(count):
            total[column::count, column::count] += gram(mx.scale_rows(scale[:, column], main))
        if not isinstance(root, Pick) and root.right is not None:
            # log_sum_exp: a diagonal, less one outer product for each row.
            shares = root.right.data.reshape(-1, count) * mx.row_norms(scale)[:, None]
            chunk = max(1, 2**22 // size)
            for start in range(0, len(shares), chunk):
                part = mx.dense(main[start : start + chunk])[:, :, None]
                total -= gram((part * shares[start : start + chunk, None, :]).reshape(-1, size))
    return total

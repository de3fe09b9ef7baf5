"""Small programs over arrays, written out by hand."""

import numpy as np

from icl_opt.atoms import SQUARE, Kink, SecondOrder
from icl_opt.certificates.solution import Anchor
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.rows import Rows
from icl_opt.program import Block, Program, Term, plain_sum
from icl_opt.solvers.faces.tidy import Interior, described
from icl_opt.solvers.regions.operations import region_from
from icl_opt.solvers.regions.region import RowRegion


def array(values):
    return np.array(values, dtype=float)


def rows(matrix, targets=0):
    """`matrix @ x − targets`."""
    matrix = array(matrix)
    return Rows.declared(matrix, np.zeros(len(matrix)) - array(targets))


def equal(matrix, targets=0):
    return Block.equations(rows(matrix, targets))


def at_most(matrix, targets=0):
    return Block.inequalities(rows(matrix, targets))


def absolute(matrix, targets=0):
    ones = np.ones(len(matrix))
    return Block(Kink(-ones, ones), rows(matrix, targets))


def linear(cost):
    return plain_sum(len(cost), linear=array(cost))


def smooth(atom, matrix, targets=0, cost=None):
    """The sum of an atom over the rows, plus `cost @ x`."""
    term = Term(atom, rows(matrix, targets), np.ones((1, len(matrix))))
    return plain_sum(len(matrix[0]), term, linear=None if cost is None else array(cost))


def squares(matrix, targets=0):
    return smooth(SQUARE, matrix, targets)


def ball(center, radius):
    size = len(center)
    return Block(SecondOrder(size + 1), rows(np.eye(size + 1, size, -1), [-radius, *center]))


def program(*blocks, extra=0):
    constrained = any(block.atom.is_constraint for block in blocks)
    return Program(blocks[0].rows.main.shape[1] - extra, extra, blocks, constrained)


class Vertex:
    """Minimize −x − y with x + 2y ≤ 4, 3x + y ≤ 6 and x + y ≤ 5, in random units.

    The first two rows meet at (8/5, 6/5), and (1, 1) = 2/5 · (1, 2) + 1/5 · (3, 1).
    """

    def __init__(self, decades=0, seed=0):
        random = np.random.default_rng(seed)
        self.across, self.down, (self.worth,) = (
            10.0 ** random.uniform(-decades, decades, count) for count in (3, 2, 1)
        )
        matrix = self.across[:, None] * array([[1, 2], [3, 1], [1, 1]]) * self.down
        self.limits = at_most(matrix, self.across * [4, 6, 5])
        self.cost = linear(-self.worth * self.down)
        self.program = program(self.cost, self.limits)
        self.x, self.ys = self.point([1.6, 1.2]), self.multipliers([0.4, 0.2, 0])

    def point(self, plain):
        return array(plain) / self.down

    def multipliers(self, plain):
        return [np.ones(1), self.worth * array(plain) / self.across]


def tidy(constraints, x):
    """The short description of constraints that x is inside, its point and its dimension."""
    inside = Interior(constraints, Anchor(array(x), np.zeros((len(x), 1))), ())
    whole = RowRegion(constraints.with_blocks([]), array(x), constraints.size)
    region = region_from(whole, constraints, described(inside, Judge())).region
    return region.program, region.inside, region.dim

"""The tests of one point: whether it is optimal, or shows that there is no answer.

Each function takes a program as it was declared and a certificate, and measures every condition
against the terms that it is summed from: a row's violation against |A||x| + |b| of that row, and
a column's stationarity against |A|ᵀ|y| of that column. No change of units alters these ratios. If
all are below ε, each condition holds exactly for data that differ by at most ε in each entry
(Oettli and Prager, Numerische Mathematik 6, 1964).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import Kink
from icl_opt.geometry.judge import contradicts
from icl_opt.geometry.matrices import Array, Matrix, by_group, chopped, largest, nonzero, ratios
from icl_opt.program import Block, Program
from icl_opt.tolerances import CONFLICT, EPS, FEASIBILITY, GAP, OPTIMALITY, SURELY_ZERO

ROUNDING = OPTIMALITY * EPS


class Measured(NamedTuple):
    """Values, and the terms that each is summed from."""

    values: Array
    terms: Array


def argument(block: Block, x: Array) -> Measured:
    """The argument of a block's atom at x."""
    return Measured(block.at(x), argument_terms(block, x))


def argument_terms(block: Block, x: Array) -> Array:
    """The terms of that argument. The entries of one cone share the largest."""
    terms = block.rows.rounding(x) / EPS
    with np.errstate(all="ignore"):
        for term in block.terms:
            z, error = term.rows.at(x), term.rows.rounding(x) / EPS
            # Nearer to the edge of a domain than its error, a slope overstates what that can do.
            far = np.maximum(z, ROUNDING * error * (z > 0)) if term.atom.restricted else z
            passed = np.abs(term.atom.gradient(far)) * error
            passed = np.where(passed < np.inf, passed, 0.0).reshape(-1, term.atom.width).sum(axis=1)
            terms = terms + term.weights @ (np.abs(term.atom.value(z)) + passed)
    return by_group(terms, block.atom.width)


def lagrangian_gradient(program: Program, x: Array, ys: Sequence[Array]) -> Measured:
    """The gradient at x of the sum of each block's argument times its multipliers."""
    gradient, terms = np.zeros(len(x)), np.zeros(len(x))
    with np.errstate(all="ignore"):
        for block, y in zip(program.blocks, ys, strict=True):
            if not block.is_sum or block.rows.magnitude is not None or block.rows.norms.any():
                gradient += block.rows.adjoint(y)
                terms += block.rows.adjoint_terms(by_group(np.abs(y), block.atom.width))
            for term in block.terms:
                z, weights = term.rows.at(x), term.pull(y).repeat(term.atom.width)
                slopes = term.atom.gradient(z)
                if term.atom.fades and term.atom.width == 1:  # its slope is never 0, but underflows
                    slopes = np.where(slopes == 0, np.sqrt(np.finfo(float).tiny), slopes)
                error = OPTIMALITY * term.rows.rounding(x)
                moved = term.atom.gradient_spread(z, error) / ROUNDING
                if term.atom.restricted:
                    # A slope cannot fall by more than it does away from the edge.
                    most = np.abs(term.atom.gradient(z + error) - slopes) / ROUNDING
                    moved = np.where(z < error, np.minimum(moved, most), moved)
                gradient += term.rows.adjoint(np.where(weights > 0, weights * slopes, 0.0))
                sizes = np.where(weights > 0, weights * (np.abs(slopes) + moved), 0.0)
                if term.rows.magnitude is not None:  # the error of computed rows counts only once
                    own = np.where(weights > 0, weights * np.abs(slopes), 0.0)
                    terms += term.rows.adjoint_terms(own)
                terms += term.rows.bare.adjoint_terms(sizes)
    return Measured(gradient, np.where(np.isfinite(terms), terms, 0.0))


def _complementarity(block: Block, x: Array, y: Array) -> Array:
    """How far the multipliers are from being a subgradient of the block's atom."""
    if isinstance(block.atom, Kink):
        if not ((block.atom.low <= y) & (y <= block.atom.high)).all():
            return np.full(1, np.inf)
        if block.is_sum:
            return np.zeros(1)
        z, terms = argument(block, x)
        allowed = ((z > 0) & (y == block.atom.high)) | ((z < 0) & (y == block.atom.low))
        return ratios(np.where(allowed, 0.0, z), terms)
    z, terms = argument(block, x)
    y = y / nonzero(by_group(np.abs(y), block.atom.width))
    u = y + z / nonzero(terms)
    return np.abs(block.atom.project(u) - y) if np.isfinite(u).all() else np.full(1, np.inf)


def stationarity(program: Program, x: Array, ys: Sequence[Array]) -> float:
    """The largest entry of the Lagrangian's gradient, as a share of its terms.

    A distance is a norm, so there an entry counts as 0 if it is below the rounding of the largest.
    """
    gradient, terms = lagrangian_gradient(program, x, ys)
    if program.metric is not None:
        for term in (term for block in program.costs for term in block.terms):
            steepest = largest(term.pull(np.ones(1)) * term.atom.gradient(term.rows.at(x)))
            terms = terms + program.metric.adjoint_terms(np.full(1, steepest))
    return largest(ratios(gradient, terms))


def optimality(program: Program, x: Array, ys: Sequence[Array]) -> float:
    """The largest relative violation of the optimality (KKT) conditions."""
    pairs = zip(program.blocks, ys, strict=True)
    return max(
        stationarity(program, x, ys), *(largest(_complementarity(b, x, y)) for b, y in pairs), 0.0
    )


def distance(program: Program, x: Array, ys: Sequence[Array]) -> float:
    """The largest violation of the optimality conditions as a solver measures it: in the units
    given, in which multipliers must be near 1.

    Far along a way down, a slope too small to count has lowered the cost by much. So what is left
    of the gradient, times x, must be small too, or a small part of the cost: it is a duality gap.
    """
    pairs = ((block, y) for block, y in zip(program.blocks, ys, strict=True) if not block.is_sum)
    values = [(block, y, block.at(x)) for block, y in pairs]
    gradient, steepness = lagrangian_gradient(program, x, ys).values, np.ones(len(x))
    for block, y in zip(program.blocks, ys, strict=True):
        for term in block.terms:
            if term.atom.restricted:  # near the edge of its domain a tiny move undoes a large slope
                root = term.atom.curvature(term.rows.at(x), term.pull(y))
                steepness += term.rows.adjoint_terms(
                    root.spread_adjoint(root.spread(term.rows.norms))
                )
    gradient = gradient / steepness
    if not all(np.isfinite(u).all() for u in (gradient, *(y + z for _, y, z in values))):
        return np.inf
    gap = gradient @ x / max(1.0, abs(program.cost(x)) * GAP / FEASIBILITY)
    return max(largest(gradient), largest(gap), *(_misfit(*each) for each in values))


def _misfit(block: Block, y: Array, z: Array) -> float:
    """How far y is from a subgradient at z.

    Without strict complementarity, a cone's pair is off by the root of its duality gap. The gap is
    what bounds the cost, so a pair that lies in its cones is judged by that.
    """
    project = block.atom.project
    misfit = largest(project(y + z) - y)
    if not block.atom.curved:
        return misfit
    return min(misfit, max(largest(project(z)), largest(project(y) - y), abs(float(y @ z))))


def cost_noise(program: Program, x: Array, ys: Sequence[Array]) -> float:
    """How far the least cost can move when each entry of the data is rounded."""
    pairs = zip(program.blocks, ys, strict=True)
    return EPS * float(sum(np.abs(y) @ argument_terms(block, x) for block, y in pairs))


def _margins(block: Block, x: Array) -> Array:
    """How far inside each group of a constraint x lies, as a share of the group's terms."""
    z, terms = argument(block, x)
    if not np.isfinite(z).all():
        return np.full(1, -np.inf)
    margins = block.atom.margin(z)
    return np.sign(margins) * ratios(margins, terms[:: block.atom.width])


def infeasibility(program: Program, x: Array) -> float:
    """The largest relative violation of a constraint."""
    return max([0.0, *(-_margins(block, x).min() for block in program.constraints)])


def is_interior(program: Program, x: Array) -> bool:
    """Whether x meets the equations to rounding, and all other constraints with room to spare."""
    return all(
        _margins(block, x).min() > (-ROUNDING if block.is_equality else SURELY_ZERO * EPS)
        for block in program.constraints
    )


def are_multipliers(block: Block, y: Array) -> bool:
    """Whether y lies in the range of a block's multipliers."""
    return largest(block.atom.project(y) - y) <= block.atom.curved * ROUNDING * largest(y)


def contradiction(program: Program, x: Array, ys: Sequence[Array]) -> tuple[float, float]:
    """The sum at x of the constraints times their multipliers, and its terms."""
    total = terms = 0.0
    for block, y in zip(program.blocks, ys, strict=True):
        z, sizes = argument(block, x)
        total, terms = total + y[y != 0] @ z[y != 0], terms + np.abs(y[y != 0]) @ sizes[y != 0]
    return total, terms


def proves_empty(program: Program, x: Array, ys: Sequence[Array]) -> bool:
    """Whether multipliers for the constraints are a Farkas certificate.

    The constraints times their multipliers add up to a convex function that is at most 0 on every
    feasible point. It must be stationary at x, and positive there beyond rounding.
    """
    if program.costs or not all(map(are_multipliers, program.blocks, ys)):
        return False
    total, terms = contradiction(program, x, ys)
    return bool(stationarity(program, x, ys) <= ROUNDING and contradicts(total, EPS * terms))


class Recession(NamedTuple):
    """What a program does far along a direction that no constraint stops and no cost resists.

    Attributes:
        descends: Whether the cost has a negative slope.
        falling: Whether a term of the cost falls from every point, so that none is a minimizer.
        bottomless: Whether it falls without bound.
        slopes: For each block, the slope of its argument; 0 where that is rounding.
        fading: For each term of each block, the moves of its arguments that are more than
            rounding, and the outward slopes of its asymptote.
    """

    descends: bool
    falling: bool
    bottomless: bool
    slopes: list[Array]
    fading: list[list[tuple[Array, Array]]]


def recession(program: Program, direction: Array) -> Recession | None:
    """What follows from a recession direction; `None` if `direction` is not one."""
    cost = cost_terms = 0.0
    falling = bottomless = False
    slopes: list[Array] = []
    fading: list[list[tuple[Array, Array]]] = []
    for block in program.blocks:
        slope = block.rows.linear(direction)
        terms = block.rows.terms(direction)
        fading.append([])
        weights = []
        for term in block.terms:
            dz, width = term.rows.linear(direction), term.atom.width
            error = by_group(term.rows.terms(direction), width)
            tail = term.atom.asymptote(moves := chopped(dz, ROUNDING * error))
            outward, floor = tail.outward(dz), ROUNDING * tail.outward.spread(error)
            if np.any(np.abs(tail.fixed(dz)) > ROUNDING * tail.fixed.spread(error)):
                return None
            if np.any(outward < -floor):
                return None
            chain = term.chain(tail.slope)
            slope, terms = slope + chain @ dz, terms + abs(chain) @ error
            is_fading = term.atom.fades & (outward > CONFLICT * floor)
            fading[-1].append((moves, np.where(is_fading, outward, 0)))
            weights.append(tail.outward.spread(term.pull(np.ones(len(slope))).repeat(width)))
        for term, (_, outward), weight in zip(block.terms, fading[-1], weights, strict=True):
            if term.atom.degree is None and not term.atom.bottomless and len(slope) == 1:
                # An entry whose slope is lost in the rounding of the sum's may be raising the sum.
                outward[~contradicts(weight * outward, ROUNDING * terms)] = 0.0
            if block.is_sum and outward.any():
                falling, bottomless = True, bottomless or term.atom.bottomless
        terms = by_group(terms, block.atom.width)
        slope = np.where(np.abs(slope) > ROUNDING * terms, slope, 0.0)
        slopes.append(slope)
        if isinstance(block.atom, Kink) and not block.atom.is_constraint:
            cost += block.atom.value(slope).sum()
            low, high = np.abs(block.atom.low), np.abs(block.atom.high)
            cost_terms += np.maximum(low * (slope <= 0), high * (slope >= 0)) @ terms
        elif np.any(block.atom.margin(slope) < -ROUNDING * terms[:: block.atom.width]):
            return None
    if cost > ROUNDING * cost_terms:
        return None
    descends = bool(cost < -CONFLICT * ROUNDING * cost_terms)
    return Recession(descends, falling, bottomless, slopes, fading)


class ConicAnswer(NamedTuple):
    """A solver's x, s and y for: minimize xᵀPx/2 + cᵀx subject to Ax + s = b, with s in a cone.

    It serves where an atom has no rule. That s and y lie in their cones is the solver's word.
    """

    P: Matrix | None
    c: Array
    A: Matrix
    b: Array
    x: Array
    s: Array
    y: Array

    def residual(self, floor: float = 1.0) -> float:
        """The largest of the primal residual, the dual residual and the gap, each as a share of
        its largest term, or of `floor` if the program is in units where that is small."""
        pairs = [
            (largest(a + b + c), max(floor, *map(largest, (a, b, c)))) for a, b, c in self._sums()
        ]
        return largest(ratios(*np.transpose(pairs)))

    def unscaled_residual(self) -> float:
        """The same in the user's units, where a row or a column may be small beside the others. So
        each is also held against its own entries."""
        (primal, dual, _), sizes = [np.asarray(sum(each)) for each in self._sums()], abs(self.A)
        rows = sizes @ np.full(len(self.x), largest(self.x)) + np.abs(self.b)
        columns = sizes.T @ np.full(len(self.y), largest(self.y)) + np.abs(self.c)
        if self.P is not None:
            columns = columns + abs(self.P) @ np.full(len(self.x), largest(self.x))
        # A row with no entries is a constant in a cone.
        own = ratios(primal * (rows > 0), rows), ratios(dual, columns)
        return max(self.residual(0.0), *map(largest, own))

    @property
    def cost_terms(self) -> float:
        return max(map(largest, self._sums()[-1]))

    def _sums(self) -> list[tuple[Array, ...]]:
        curved = 0 * self.x if self.P is None else self.P @ self.x
        return [
            (self.A @ self.x, self.s, -self.b),
            (curved, self.c, self.A.T @ self.y),
            tuple(np.atleast_1d(v) for v in (curved @ self.x, self.c @ self.x, self.b @ self.y)),
        ]

    def proves_empty(self) -> bool:
        """Whether y is a Farkas certificate for all points within 1 / FEASIBILITY of the origin."""
        value = float(self.b @ self.y)
        significant = -value > FEASIBILITY * float(np.abs(self.b) @ np.abs(self.y))
        return significant and largest(self.A.T @ self.y) <= -FEASIBILITY * value

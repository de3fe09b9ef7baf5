"""A task near one point: its scales, its values, and its form for a solver, all by plain CVXPY."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from cvxpy.atoms.affine.wraps import nonneg_wrap, nonpos_wrap

from icl_opt.errors import SolverError
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.trees import Node
from icl_opt.solvers.engines import backend
from icl_opt.tolerances import EPS, NONZERO
from icl_opt.verification.margins import BEND, EXACT_VALUE, LOOSE_VALUE
from icl_opt.verification.task_data import Affine, TaskData

# The share of the radius over which a loss's variation is measured. Over all of it, an exponential
# would grow so much that everything nearby looked flat.
NEAR = 0.03

_HOMOGENEOUS = {
    *("abs", "max", "min", "maximum", "minimum", "sum_largest", "quad_over_lin", "GeoMean"),
    *("Pnorm", "norm1", "norm_inf", "normNuc", "sigma_max", "lambda_max", "rel_entr", "kl_div"),
}


class SolverForm(NamedTuple):
    """A task over new variables, with its loss in units of its variation."""

    loss: cp.Expression
    constraints: list[cp.Constraint]


class ScaledTask:
    """A task as it looks from `center`, along some `moves` that are as long as the radius."""

    def __init__(self, data: TaskData, center: Array, moves: Sequence[Array]) -> None:
        self.data, self.center, self.moves = data, center, moves
        tied = [self._has_local(rule) for rule in data.constraints]
        self._plain = [place for place, is_tied in enumerate(tied) if not is_tied]
        self._tied = [place for place, is_tied in enumerate(tied) if is_tied]

    @cached_property
    def unit(self) -> float:
        """How much the loss varies over the radius, to judge by its variation nearby."""
        share = NEAR
        while share > 1e-12 and not self._growth(share) <= 1e3:
            if self._growth(share) < 2 * self._growth(share / 10) < math.inf:
                share *= 10  # a high power, which is next to nothing nearby
                break
            share /= 10
        for reach in (share, 0.3, 3.0, 30.0, 1e-3, 1e-6, 1e-9):
            if 0 < (change := self.variation(reach)) < math.inf:
                return change / max(reach, NEAR)
        return _size([self._at(self.data.loss, self._sample(self.moves[0], 0.0))])

    def variation(self, share: float) -> float:
        """The largest change of the loss over this share of the moves, within its domain."""
        loss = self.data.loss
        base = self._at(loss, self._sample(self.moves[0], 0.0))
        values = [self._at(loss, self._sample(m, s)) for m in self.moves for s in (share, -share)]
        return float(np.fmax.reduce(np.abs(np.array(values) - base), initial=0.0))

    @cached_property
    def level(self) -> float:
        """The loss at the center."""
        return self.value(self.center)

    def value(self, point: Array) -> float:
        """The loss at a point, whatever the constraints on the point alone say."""
        if self.data.local:
            return self._least_over_local(point)
        # A point may lie a solver's error outside the domain of an atom, where the center does not.
        for share in (0.0, EXACT_VALUE, LOOSE_VALUE):
            values = self.data.space.values(point + share * (self.center - point))
            if not math.isnan(value := float(self._at(self.data.loss, values))):
                return value
        raise SolverError("a loss is undefined at a point of the set")

    def violation(self, point: Array) -> float:
        """By how much a point misses the constraints, as a share of their sizes."""
        values, worst = self.data.space.values(point), 0.0
        for place in self._plain:
            rule = self.data.constraints[place]
            args = [np.nan_to_num(self._at(arg, values) / self._sizes[place]) for arg in rule.args]
            with np.errstate(all="ignore"):
                missed = trees.rebuild(rule, [cp.Constant(arg) for arg in args]).violation()
            worst = max(worst, float(np.max(missed)))
        return worst

    def bends(self, start: Array, end: Array, distance: float) -> bool:
        """Whether some atom of the loss is curved between two points this far apart."""
        ends = [self.data.space.values(p) for p in (start, end, (start + end) / 2)]
        for node in trees.walk([self.data.loss]):
            if _is_curved(node) and not self._has_local(node):
                first, last, middle = (self._at(node, values) for values in ends)
                near = [self._at(node, self._sample(m, NEAR)) - first for m in self.moves]
                sag = np.abs((first + last) / 2 - middle).max()
                least = BEND * min(distance, 1.0) ** 2 * min(_size(near), self._span(node))
                if not sag <= max(least, NONZERO * EPS * self._span(node)):
                    return True
        return False

    def for_solver(self, origin: Array, axes: sp.csr_array, step: cp.Expression) -> SolverForm:
        """The task at w = `origin + axes @ step`, with every atom's argument of order 1."""
        if self.data.parts is None:
            raise SolverError("a task with local variables is too large to pose")
        local = {v.id: cp.Variable(v.size) for v in self.data.local}
        parts = {id(part.node): part for side in self.data.parts for part in side}

        def moved(part: Affine) -> cp.Expression:
            total = cp.Constant(part.matrix @ axes) @ step + (part.matrix @ origin + part.shift)
            for key, matrix in part.local.items():
                total = total + cp.Constant(self._scales[key] * matrix) @ local[key]
            total = cp.reshape(total, part.node.shape, order="C")
            if part.node.is_nonneg():  # CVXPY's proof of convexity may rest on the sign
                return nonneg_wrap(total)
            return nonpos_wrap(total) if part.node.is_nonpos() else total

        def change(node: Node, args: list[Node]) -> Node:
            if id(node) in parts:
                return moved(parts[id(node)])
            return self._balanced(node, args) if _is_curved(node) else None

        loss, *rules = trees.rewrite([self.data.loss, *self.data.constraints], change)
        scaled = [
            trees.rebuild(rule, [arg / size for arg in rule.args])
            for rule, size in zip(rules, self._sizes, strict=True)
        ]
        return SolverForm(loss / self.unit, scaled)

    def _growth(self, share: float) -> float:
        """The factor by which the variation grows over the last decade up to `share`."""
        inner = self.variation(share / 10)
        return self.variation(share) / inner if inner else 0.0

    def _balanced(self, node: Node, args: list[Node]) -> Node:
        """An atom rewritten so that its argument is of order 1, which a solver cannot do itself."""
        names = trees.kinds(node)
        if "exp" in names:
            offset = self._at(node.args[0], self._samples[0])
            return cp.multiply(np.exp(offset), cp.exp(args[0] - offset))
        if "quad_over_lin" in names and args[1].is_constant():
            size = math.sqrt(self._span(node) * float(args[1].value))
            return size**2 / args[1] * trees.rebuild(node, [args[0] / size, cp.Constant(1.0)])
        size = _size([self._at(arg, values) for arg in node.args for values in self._samples])
        if "huber" in names:
            return size**2 * cp.huber(args[0] / size, float(node.M.value) / size)
        if "log" in names and "log1p" not in names:
            return cp.log(args[0] / size) + math.log(size)
        if "entr" in names and args[0].is_affine():
            return size * cp.entr(args[0] / size) - math.log(size) * args[0]
        if "Power" in names or not _HOMOGENEOUS.isdisjoint(names):
            degree = float(node.p.value) if "Power" in names else 1.0
            return size**degree * trees.rebuild(node, [arg / size for arg in args])
        return None

    def _least_over_local(self, point: Array) -> float:
        nowhere = sp.csr_array((len(point), 1))
        loss, rules = self.for_solver(point, nowhere, cp.Constant(np.zeros(1)))
        # If just one value of the local variables is feasible, rounding in the point can make the
        # problem infeasible. So the constraints are relaxed, a little more each time.
        for slack in (0.0, EXACT_VALUE / 100, LOOSE_VALUE / 100):
            eased = [rule for place in self._tied for rule in _eased(rules[place], slack)]
            problem = cp.Problem(cp.Minimize(loss), eased)
            try:
                return solved(problem) * self.unit
            except SolverError:
                continue
        if problem.status == cp.INFEASIBLE:
            return math.inf
        raise SolverError("no solver minimized a task over its local variables")

    @cached_property
    def _scales(self) -> dict[int, float]:
        """For each local variable, the size at which it matters as much as w does."""
        zeros = {v.id: np.zeros(v.shape) for v in self.data.local}
        points = [self.data.space.values(self.center + move) | zeros for move in self.moves]
        parts = [part for side in self.data.parts or () for part in side]
        tied = [rule.args[0] for rule in self.data.constraints if _is_entrywise(rule)]
        scales = {}
        for variable in self.data.local:
            guesses = []
            for part in parts:
                if variable.id in part.local and part.local[variable.id].nnz:
                    hosts = [e for e in tied if any(part.node is arg for arg in e.args)]
                    size = _size([self._at((*hosts, part.node)[0], p) for p in points], 0.0)
                    guesses.append(size / abs(part.local[variable.id]).max())
            others = [self._at(part.node, points[0]) for part in parts]
            scales[variable.id] = max(guesses, default=0.0) or _size(others)
        return scales

    @cached_property
    def _samples(self) -> list[dict[int, Array]]:
        shares = [(self.moves[0], 0.0), *((m, s) for m in self.moves for s in (0.3, -0.3))]
        return [self._sample(move, share) for move, share in shares]

    @cached_property
    def _sizes(self) -> list[Array | float]:
        """The size of each constraint; of each entry, where the entries stand alone."""
        sizes: list[Array | float] = []
        for rule in self.data.constraints:
            found = [self._at(arg, values) for values in self._samples for arg in rule.args]
            if _is_entrywise(rule):
                entries = np.nan_to_num(np.abs(found[::2]), posinf=0.0).max(axis=0)
                sizes.append(np.where(entries > 0, entries, 1.0))
            else:
                sizes.append(_size(found))
        return sizes

    def _span(self, node: Node) -> float:
        return _size([self._at(node, values) for values in self._samples])

    def _sample(self, move: Array, share: float) -> dict[int, Array]:
        values = self.data.space.values(self.center + share * move)
        for variable in self.data.local:
            values[variable.id] = np.full(variable.shape, share * self._scales[variable.id])
        return values

    def _has_local(self, node: Node) -> bool:
        offsets = self.data.space.offsets
        return any(variable.id not in offsets for variable in trees.variables_in([node]))

    @staticmethod
    def _at(node: Node, values: dict[int, Array]) -> Array:
        return trees.as_array(trees.evaluate(node, values))


def solved(problem: cp.Problem, tolerance: float = EXACT_VALUE) -> float:
    """The optimal value, from the first solver whose answer is feasible to `tolerance`."""
    statuses = []
    for name in backend.candidates(None):
        # Only an interior-point solver's "almost" comes with a stated accuracy.
        usable = (cp.OPTIMAL,) if name == "SCS" else backend.SOLVED
        for accuracy in (1e-9,) if name == "SCS" else (1e-11, 1e-9, 1e-8):
            statuses.append(backend.solve(problem, name, accuracy))
            if statuses[-1] in usable and is_feasible(problem, tolerance):
                value = problem.value
                return float(value if np.isfinite(value) else problem.solution.opt_val)
    raise SolverError(f"no solver's answer was usable ({', '.join(dict.fromkeys(statuses))})")


def is_feasible(problem: cp.Problem, tolerance: float) -> bool:
    with np.errstate(all="ignore"):
        missed = [np.max(rule.violation()) for rule in problem.constraints]
    # NaN is a point a rounding outside the domain of an atom.
    return not any(amount > tolerance for amount in missed)


def _eased(rule: cp.Constraint, slack: float) -> list[cp.Constraint]:
    if not slack or not _is_entrywise(rule):
        return [rule]
    below = [rule.expr >= -slack] if "Equality" in trees.kinds(rule) else []
    return [rule.expr <= slack, *below]


def _is_entrywise(rule: cp.Constraint) -> bool:
    return not {"Inequality", "Equality"}.isdisjoint(trees.kinds(rule))


def _is_curved(node: Node) -> bool:
    if not isinstance(node, cp.Expression) or not node.args or node.is_affine():
        return False
    return "AffAtom" not in trees.kinds(node)


def _size(arrays: Sequence[Array], default: float = 1.0) -> float:
    """The largest finite magnitude, or `default` if that is 0."""
    sizes = (np.abs(array[np.isfinite(array)]).max(initial=0.0) for array in arrays)
    return float(max(sizes, default=0.0)) or default

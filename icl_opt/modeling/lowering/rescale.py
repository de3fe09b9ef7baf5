"""Rewriting a program that has no exact rules, so that a solver meets numbers near 1."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import column_scales
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.attributes import attribute_constraints
from icl_opt.modeling.lowering.lower import lower_affine
from icl_opt.modeling.lowering.registry import Scaling, entry_of, names_with
from icl_opt.modeling.lowering.trees import Node, kinds
from icl_opt.tolerances import CANCELLED

_UNITLESS = names_with(Scaling.UNITLESS)
# So many affine parts tell the scales as well as all of them would.
_ENOUGH = 60


class Scales:
    """The typical size of each entry of each variable, read off the affine parts of some trees."""

    def __init__(self, roots: Sequence[Node], others: Sequence[cp.Variable] = ()) -> None:
        self.variables = trees.variables_in([*roots, *others])
        # The roots hold the bounds of `others` as they were declared, which may have changed since.
        self._bounded = {variable.id for variable in others if variable.bounds is not None}
        # An atom that holds its variables outside its arguments cannot be given new ones.
        self.rigid = any(entry_of(node).scaling is Scaling.RIGID for node in trees.walk(roots))
        sizes = np.ones(sum(variable.size for variable in self.variables))
        sizes = _sizes(roots, self.variables) if len(sizes) and not self.rigid else sizes
        parts = np.split(sizes, np.cumsum([variable.size for variable in self.variables]))
        self.sizes = {}
        for variable, part in zip(self.variables, parts, strict=False):
            if variable.size > 1 and variable.is_symmetric():  # one factor keeps it so
                part = np.full(variable.size, np.median(part))
            self.sizes[variable.id] = part.reshape(variable.shape)

    def nearby(self, values: dict[int, Array], share: float, seed: int) -> dict[int, Array]:
        """A random point, `share` of the typical sizes away, that stays in most atoms' domains."""
        random, point = np.random.default_rng(seed), {}
        for variable in self.variables:
            step = random.uniform(size=variable.shape)
            if variable.ndim == 2 and variable.shape[0] == variable.shape[1]:
                step = step @ step.T / len(step) + np.eye(len(step))
            point[variable.id] = (
                values.get(variable.id, 0.0) + share * self.sizes[variable.id] * step
            )
        return point

    def variation(self, expression: cp.Expression, values: dict[int, Array]) -> float:
        """How much an expression changes over a typical move from a point."""

        def at(share: float, seed: int) -> float:
            point = self.nearby(values, share, seed)
            return float(trees.as_array(trees.evaluate(expression, point)).max())

        for share in (0.5, -0.5, 0.01, 30.0):  # the loss may be flat or undefined on one side
            changes = [abs(at(share, seed) - at(share / 10, seed)) for seed in range(3)]
            if usable := [change for change in changes if 0 < change < math.inf]:
                return float(np.median(usable)) * 0.5 / abs(share)
        return 1.0

    def posed(self, roots: Sequence[Node]) -> tuple[list[Node], dict[int, cp.Variable]]:
        """The trees over new variables in units of `sizes`, and those variables by the old ids.

        Constraints for the old variables' attributes follow the roots.
        """
        if self.rigid:
            return list(roots), {variable.id: variable for variable in self.variables}
        samples = [self.nearby({}, 1.0, seed) for seed in range(2)]
        fresh = {}
        for variable in self.variables:
            signs = {"nonneg": variable.is_nonneg(), "nonpos": variable.is_nonpos()}
            symmetric = variable.size > 1 and variable.is_symmetric()
            fresh[variable.id] = cp.Variable(variable.shape, symmetric=symmetric, **signs)

        def magnitudes(node: Node) -> Array:
            values = [np.abs(trees.as_array(trees.evaluate(node, point))) for point in samples]
            return np.nan_to_num(np.max(values, axis=0), posinf=0.0)

        def change(node: Node, args: list[Node]) -> Node:
            if isinstance(node, cp.Variable):
                sizes = self.sizes[node.id]
                same = sizes.min() == sizes.max()
                return sizes.max() * fresh[node.id] if same else cp.multiply(sizes, fresh[node.id])
            if not _is_curved(node) and not isinstance(node, cp.Constraint):
                return None
            names = kinds(node)
            if "Inequality" in names or "Equality" in names:  # each entry has its own unit
                sizes = mx.nonzero(np.maximum(*map(magnitudes, node.args)))
                return trees.rebuild(node, [(args[0] - args[1]) / sizes, cp.Constant(0.0)])
            moving = [arg for arg in node.args if not arg.is_constant()] or node.args
            entries = np.concatenate([magnitudes(arg).ravel() for arg in moving])
            size = float(np.median(entries[entries > 0])) if entries.any() else 1.0
            return _balanced(node, args, size)

        rules = attribute_constraints([v for v in self.variables if v.id not in self._bounded])
        return trees.rewrite([*roots, *rules], change), fresh


def _is_curved(node: Node) -> bool:
    return "Atom" in kinds(node) and "AffAtom" not in kinds(node) and not node.is_constant()


def _balanced(node: Node, args: list[Node], size: float) -> Node:
    """The atom with the size of its argument taken outside, where a solver cannot put it."""
    if isinstance(node, cp.Constraint):  # a cone
        return trees.rebuild(node, [arg / size for arg in args])
    match entry_of(node).scaling:
        case Scaling.HOMOGENEOUS:
            return size * trees.rebuild(node, [arg / size for arg in args])
        case Scaling.LINEAR_IN_FIRST:
            return size * trees.rebuild(node, [args[0] / size, args[1]])
        case Scaling.QUADRATIC_IN_FIRST:
            return size**2 * trees.rebuild(node, [args[0] / size, args[1]])
        case Scaling.POWER:
            return size ** float(node.p.value) * trees.rebuild(node, [args[0] / size])
        case Scaling.HUBER:
            size = min(size, float(node.M.value)) or size
            return size**2 * cp.huber(args[0] / size, float(node.M.value) / size)
        case Scaling.LOG:
            return cp.log(args[0] / size) + math.log(size)
        case Scaling.LOG_DET:
            return cp.log_det(args[0] / size) + args[0].shape[0] * math.log(size)
    return None


def _cleaned(rows: Rows) -> Rows:
    """The rows without entries that are only rounding, which would pass for tiny units."""
    main = mx.sparse(rows.main).copy()
    main.data[np.abs(main.data) < CANCELLED * np.repeat(rows.norms, np.diff(main.indptr))] = 0
    main.eliminate_zeros()
    return Rows.declared(main, rows.shift)


def _without_running_sums(node: Node, args: list[Node]) -> Node:
    """Their rows are dense, and their arguments tell a size as well."""
    return cp.reshape(args[0], node.shape, order="C") if "cumsum" in kinds(node) else None


def _sizes(roots: Sequence[Node], variables: Sequence[cp.Variable]) -> Array:
    count = sum(variable.size for variable in variables)
    parts: list[tuple[Rows, bool, bool]] = []
    for node in trees.walk(roots):
        plain = not {"Inequality", "Equality"}.isdisjoint(kinds(node))
        if not (_is_curved(node) or isinstance(node, cp.Constraint)) or len(parts) > _ENOUGH:
            continue
        for arg in [node.expr] if plain else node.args:
            if arg.is_affine() and not arg.is_constant():
                (plainer,) = trees.rewrite([arg], _without_running_sums)
                rows = _cleaned(lower_affine(plainer, variables).expanded())
                parts.append((rows, plain, not _UNITLESS.isdisjoint(kinds(node))))
    units = 1 / column_scales(
        mx.stack([np.zeros((0, count)), *(rows.sizes for rows, _, _ in parts)])
    )
    lengths: list[list[float]] = [[], []]  # from the atoms, and from the bounds
    rounding = CANCELLED * max((mx.largest(rows.shift) for rows, _, _ in parts), default=0.0)
    for rows, plain, unitless in parts:
        norms = mx.row_norms(mx.scale_columns(rows.main, 1 / units))
        shifts = np.ones(len(rows)) if unitless else np.abs(rows.shift)
        ratios = np.sort(
            (shifts / mx.nonzero(norms))[(norms > 0) & (unitless or shifts > rounding)]
        )
        if len(ratios):  # far bounds and outliers say nothing of the solution's size
            lengths[plain].append(ratios[(len(ratios) - 1) // (4 if plain else 2)])
    known = sorted(lengths[0] or lengths[1] or [float(np.median(units))])
    return known[len(known) // 2] / units

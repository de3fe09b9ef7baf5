"""What is fixed, what is tight and what is free on a set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.certificates.solution import Anchor
from icl_opt.display import Table
from icl_opt.errors import NotApplicableError, TaskError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.modeling.lowering.lower import lower_affine
from icl_opt.modeling.lowering.trees import variables_in
from icl_opt.modeling.reasons import wording
from icl_opt.modeling.reasons.declared import ELEMENTWISE, Declared
from icl_opt.modeling.reasons.directions import sparse_directions
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.exact import ExactSet, region_of
from icl_opt.solvers.regions import queries
from icl_opt.tolerances import EPS, INEXACT_CONTAINS, NONZERO

# The table shows no more directions than this.
_DIRECTIONS = 20


@dataclass(frozen=True, repr=False)
class Explanation:
    """A table for a terminal or a notebook."""

    _table: Table

    def __repr__(self) -> str:
        return self._table.text()

    def _repr_html_(self) -> str:
        return self._table.html()


class Inquiry:
    """Questions about one set.

    Attributes:
        judge: It notes the answers that were too close to call.
    """

    def __init__(self, held: ConvexSet) -> None:
        self.held, self.judge = held, Judge()
        self._region = region_of(held) if held.exact else None
        self._anchors: dict[bool, Anchor] = {}

    def _anchor(self, is_central: bool) -> Anchor:
        assert self._region is not None
        if is_central not in self._anchors:
            self._anchors[is_central] = queries.anchor(self._region, is_central, self.held.solver)
        return self._anchors[is_central]

    def _reach(self) -> float:
        """For a set that is not exact, the distance within which points count as the same."""
        self.judge.doubt("the set is not exact, so this holds only to a solver's accuracy")
        return INEXACT_CONTAINS * self.held.size_beside(self.held.vector)

    def fixed(self, rows: Rows) -> Array:
        if self._region is not None and isinstance(self.held, ExactSet):
            return ~self.held.varies(rows, self.judge)
        low, high = self.held.bounds(rows)
        return high - low <= NONZERO**0.5 * self._reach() * rows.norms

    def tight(self, rule: Declared) -> Array:
        if rule.frozen is None:
            return np.zeros(rule.shape, dtype=bool)
        space = self.held.space
        for variable in variables_in([rule.frozen]):
            if not space.holds(variable):
                raise TaskError(f"the variable {variable.name()} is not one of the set's.")
        if rule.kind in ELEMENTWISE and rule.frozen.expr.is_affine():
            return rule.spread(self._vanishes(lower_affine(rule.frozen.expr, space.variables)))
        # A convex function that is at its greatest in the relative interior is constant.
        if self._region is None:
            inner = self.held.inner_point()
            x = self.held.vector if inner is None else inner
            errors = self._reach() / NONZERO * mx.gaussian(len(x), 4)
        else:
            x, errors = self._anchor(is_central=True)
            errors = errors + EPS * np.abs(x)[:, None] * mx.gaussian(len(x), errors.shape[1], 1)
        left, right = rule.sides(space.values(x))
        moved = [np.subtract(*rule.sides(space.values(x + NONZERO * e))) for e in errors.T]
        changes = np.nan_to_num(np.column_stack(moved) - (left - right)[:, None], posinf=0.0)
        noise = mx.rms(changes) / NONZERO + EPS * (np.abs(left) + np.abs(right))
        gaps = np.nan_to_num(np.abs(left - right), nan=np.inf)
        is_apart = self.judge.positive(gaps, noise, "a constraint's slack") | np.isinf(gaps)
        return rule.spread(~is_apart)

    def _vanishes(self, rows: Rows) -> Array:
        if self._region is None:
            gaps = np.abs(rows.at(self.held.vector))
            return self.fixed(rows) & (gaps <= NONZERO**0.5 * self._reach() * rows.norms)
        anchor, is_fixed = self._anchor(is_central=False), self.fixed(rows)
        gaps = np.abs(rows.at(anchor.x)) * is_fixed
        gaps = mx.chopped(gaps, self.held.error * rows.rounding(anchor.x) / EPS)
        return is_fixed & ~self.judge.positive(gaps, anchor.noise(rows), "a constraint's slack")

    def directions(self) -> Array:
        """As rows."""
        if self._region is None:
            raise NotApplicableError("it is not exact, so its directions are not known.")
        return sparse_directions(self._region, self.judge)

    def explanation(self, declared: Sequence[Declared]) -> Explanation:
        held, space = self.held, self.held.space
        rows: list[Sequence[Any]] = []
        for variable in space.variables:
            is_fixed = self.fixed(lower_affine(variable, space.variables)).reshape(variable.shape)
            for word, mask in (("fixed", is_fixed), ("varies", ~is_fixed)):
                if mask.any():
                    rows.append([word, variable.name(), wording.entries(mask)])
        for rule in declared:
            own = variables_in([rule.given])
            is_equation = isinstance(rule.given, cp.constraints.Equality | cp.constraints.Zero)
            if rule.has_entries and all(map(space.holds, own)):
                mask = np.ones((), dtype=bool) if is_equation else self.tight(rule)
                rows.append(["tight", rule.name, wording.entries(mask)])
        if not held.exact:
            footer = f"The set is not exact: {'; '.join(held.reasons)}."
        elif not held.dim:
            footer = "The solution is unique."
        else:
            footer = f"The solutions form a set of dimension {held.dim}."
            found = self.directions()
            for number, direction in enumerate(found[:_DIRECTIONS], 1):
                rows.append(["direction", number, wording.combination(space, direction)])
            if len(found) > _DIRECTIONS:
                footer += f" The {_DIRECTIONS} sparsest directions are shown."
        return Explanation(Table(["", "name", "entries"], rows, footer))

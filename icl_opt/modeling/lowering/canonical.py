"""CVXPY's canonical forms, for the atoms and the cones that have no rule of their own.

A canonical form is an affine expression in new variables, with constraints that make it an upper
bound of a convex atom, or a lower bound of a concave one (Grant and Boyd, "Graph implementations
for nonsmooth convex programs", 2008).
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.constraints import PSD, SOC, ExpCone, NonNeg, PowCone3D, PowConeND, Zero
from cvxpy.reductions.cone2cone.approx import ApproxCone2Cone
from cvxpy.reductions.dcp2cone.canonicalizers import CANON_METHODS
from cvxpy.utilities.solver_context import SolverInfo

from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.attributes import attribute_constraints
from icl_opt.modeling.lowering.freeze import freeze
from icl_opt.modeling.lowering.trees import Node, kinds

_CONTEXT = SolverInfo("CLARABEL", {Zero, NonNeg, SOC, PSD, ExpCone, PowCone3D, PowConeND})


class Graph(NamedTuple):
    """A bound of an atom, under constraints. Its new variables are those that the atom lacks."""

    bound: cp.Expression
    constraints: list[cp.Constraint]


def has_canonical_form(kind: type) -> bool:
    return kind in CANON_METHODS or kind in ApproxCone2Cone.CANON_METHODS


def cone_form(cone: cp.Constraint) -> list[cp.Constraint]:
    """The plainer constraints by which CVXPY defines a cone."""
    first, rest = ApproxCone2Cone.CANON_METHODS[type(cone)](cone, cone.args)
    return freeze(cp.Constant(0.0), [first, *rest]).constraints


def graph_of(atom: Node, given: Sequence[Node]) -> Graph:
    """The canonical form of one atom, on arguments that stay as they are."""
    if "perspective" in kinds(atom):
        return _perspective(atom)
    args, constraints = [], []
    for arg in given:
        args.append(arg if arg.is_affine() else cp.Variable(arg.shape))
        if args[-1] is not arg:
            constraints.append(arg <= args[-1] if arg.is_convex() else args[-1] <= arg)
    method = CANON_METHODS[type(atom)]
    takes_context = "solver_context" in inspect.signature(method).parameters
    bound, own = method(atom, args, **({"solver_context": _CONTEXT} if takes_context else {}))
    frozen = freeze(cp.reshape(bound, atom.shape, order="F"), own)
    return Graph(frozen.expression, constraints + frozen.constraints)


def expanded(roots: list[Node], is_kept: Callable[[Node], bool]) -> tuple[list[Node], list[Node]]:
    """The trees with canonical forms in place of the atoms that are not kept, and the constraints
    that those bring."""
    added: list[Node] = []

    def change(node: Node, args: list[Node]) -> Node:
        if is_kept(node) or type(node) not in CANON_METHODS or node.is_constant():
            return None
        bound, constraints = graph_of(node, args)
        (bound, *constraints), more = expanded([bound, *constraints], is_kept)
        added.extend([*constraints, *more])
        return bound

    return trees.rewrite(roots, change), added


def _is_affine(node: Node) -> bool:
    return "Atom" not in kinds(node) or "AffAtom" in kinds(node)


def _perspective(atom: Node) -> Graph:
    """s·f(x/s) has the conic form of f, with each constant times s."""
    scale, function = atom.args[0], freeze(atom.f)
    (bound, *rules), added = expanded([function.expression, *function.constraints], _is_affine)
    variables = trees.variables_in([bound, *rules, *added])
    rules = [*rules, *added, *attribute_constraints(variables)]
    zeros = {variable.id: np.zeros(variable.shape) for variable in variables}

    def homogeneous(part: cp.Expression) -> cp.Expression:
        constant = trees.as_array(trees.evaluate(part, zeros))
        return part + (scale - 1) * constant if constant.any() else part

    rules = [trees.rebuild(rule, list(map(homogeneous, rule.args))) for rule in rules]
    return Graph(homogeneous(bound), [*rules, scale >= 0])

"""From a frozen declaration to a program over arrays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt import atoms
from icl_opt.geometry.rows import LOSS, Rows
from icl_opt.modeling.lowering.affine import Affine, interleave
from icl_opt.modeling.lowering.builder import Builder
from icl_opt.modeling.lowering.freeze import freeze
from icl_opt.modeling.lowering.linear_rules import LINEAR_RULES, Lower, probed
from icl_opt.modeling.lowering.registry import is_cvxpys, plain_name
from icl_opt.modeling.lowering.rules import RULES, NoRule, symmetric_part
from icl_opt.modeling.lowering.trees import Node, as_array, constant_value, kinds
from icl_opt.program import Program


class Lowered(NamedTuple):
    """A program; or `None`, and the name of what has no exact rule.

    Attributes:
        is_explicit: Whether its affine operations are plain rows, with no extra coordinates.
    """

    program: Program | None
    obstacle: str = ""
    differentiable: bool = False
    is_explicit: bool = True


def lower(
    objective: cp.Expression,
    constraints: Sequence[cp.Constraint],
    variables: Sequence[cp.Variable],
    local: Sequence[cp.Variable] = (),
    explicit: bool = False,
) -> Lowered:
    """The program over `variables` in a row. Each of its rows knows its constraint."""
    builder, visit = _start(variables, local)
    builder.may_add = not explicit
    try:
        cost = visit(objective)
        for number, constraint in enumerate([*constraints, *attribute_constraints(local)]):
            _constraint(builder, constraint, visit, number)
    except NoRule as obstacle:
        return Lowered(None, str(obstacle))
    program = builder.finish(cost)
    differentiable = builder.differentiable and not constraints and not local
    return Lowered(program, "", differentiable, not builder.has_added)


def lower_affine(expression: cp.Expression, variables: Sequence[cp.Variable]) -> Rows:
    """The entries of an affine expression, numbered by rows."""
    builder, visit = _start(variables, ())
    builder.may_add = False
    return builder.rows([visit(expression)])


def _start(variables: Sequence[cp.Variable], local: Sequence[cp.Variable]) -> tuple[Builder, Lower]:
    size = sum(variable.size for variable in variables)
    columns = next((v.shape[1] for v in variables if v.ndim == 2 and size % v.shape[1] == 0), 1)
    builder, done = Builder(size, columns), {}
    offsets = itertools.accumulate((variable.size for variable in variables), initial=0)
    places = {
        v.id: Affine.columns(v.shape, False, at) for v, at in zip(variables, offsets, strict=False)
    }
    places |= {variable.id: builder.fresh(variable.shape) for variable in local}

    def visit(node: Node) -> Affine:
        if id(node) not in done:
            done[id(node)] = node, _expression(builder, node, visit, places)
        return done[id(node)][1]

    return builder, visit


def _expression(builder: Builder, node: Node, visit: Lower, places: dict[int, Affine]) -> Affine:
    if isinstance(node, cp.Variable):
        return places[node.id]
    if node.is_constant():
        return Affine.constant(as_array(constant_value(node)).reshape(node.shape))
    name = plain_name(node)
    if not is_cvxpys(type(node)):
        raise NoRule(name)
    if name in LINEAR_RULES:
        return LINEAR_RULES[name](node, visit)
    if name in RULES:
        args = [visit(node.args[0]), None] if name == "QuadForm" else map(visit, node.args)
        return RULES[name](builder, node, *args)
    if "AffAtom" in kinds(node):
        return probed(node, visit)
    raise NoRule(name)


def _constraint(builder: Builder, constraint: Node, visit: Lower, number: int) -> None:
    builder.part = LOSS - 1 - number
    name, args = kinds(constraint)[0], [visit(arg) for arg in constraint.args]
    builder.constrained = True
    if name in ("Inequality", "NonPos", "NonNeg"):
        values = args[0].minus(args[1]) if name == "Inequality" else args[0]
        values = values.times(-1.0) if name == "NonNeg" else values
        builder.at_most_zero(values, number)
    elif name in ("Equality", "Zero"):
        builder.zero(args[0].minus(args[1]) if name == "Equality" else args[0], number)
    elif name == "SOC":
        top, rest = args[0].reshaped((args[0].size,)), args[1]
        rest = rest.gather(rest.positions().T) if constraint.axis == 0 else rest
        builder.in_cone(atoms.SecondOrder(rest.size // top.size + 1), interleave(top, rest), number)
    elif name == "PSD":
        for places in args[0].positions().reshape(-1, *args[0].shape[-2:]):
            builder.in_cone(
                atoms.Semidefinite(places.size), symmetric_part(args[0].gather(places)), number
            )
    else:
        raise NoRule(name)


def inequality_rows(constraints: Sequence[cp.Constraint]) -> int:
    """How many rows the inequalities among them have."""
    return sum(c.size for c in constraints if kinds(c)[0] in ("Inequality", "NonPos", "NonNeg"))


def attribute_constraints(variables: Sequence[cp.Variable]) -> list[cp.Constraint]:
    """What the variables' attributes require, with any parameter as it is now."""
    result = []
    for variable in variables:
        result += variable.domain
        free = np.ones(variable.shape, dtype=bool)
        if variable.attributes["diag"]:
            free = np.broadcast_to(np.eye(variable.shape[-1], dtype=bool), variable.shape)
        elif variable.sparse_idx is not None:
            free = ~free
            free[tuple(variable.sparse_idx)] = True
        elif variable.size > 1 and variable.is_symmetric():
            places = np.arange(variable.size).reshape(variable.shape)
            turned, entries = np.swapaxes(places, -1, -2), cp.vec(variable, order="C")
            result.append(entries[places[places < turned]] == entries[turned[places < turned]])
        if not free.all():
            result.append(cp.vec(variable, order="C")[np.flatnonzero(~free)] == 0)
    return freeze(cp.Constant(0.0), result).constraints if result else []

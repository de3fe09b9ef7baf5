"""From a frozen declaration to a program over arrays."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import cvxpy as cp

from icl_opt.deadline import time_left
from icl_opt.geometry.rows import LOSS, Rows
from icl_opt.modeling.lowering import canonical
from icl_opt.modeling.lowering.affine import Affine, Piece
from icl_opt.modeling.lowering.attributes import attribute_constraints
from icl_opt.modeling.lowering.builder import Builder
from icl_opt.modeling.lowering.cone_rules import CONE_RULES
from icl_opt.modeling.lowering.heads import shared_columns
from icl_opt.modeling.lowering.linear_rules import LINEAR_RULES, Lower, probed
from icl_opt.modeling.lowering.registry import is_trusted, plain_name
from icl_opt.modeling.lowering.rules import RULES, NoRule
from icl_opt.modeling.lowering.trees import (
    SHALLOW,
    Node,
    as_array,
    constant_value,
    kinds,
    variables_in,
    walk,
)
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
    pads: bool = False,
) -> Lowered:
    """The program over `variables` in a row. Each of its rows knows its constraint.

    Args:
        pads: Whether the one variable is a head, and terms on some of its columns are padded.
    """
    builder, visit, places = _start(variables, local, pads)
    builder.may_add = not explicit
    try:
        cost = visit(objective)
        for number, constraint in enumerate([*constraints, *attribute_constraints(local)]):
            builder.part = LOSS - 1 - number
            _constraint(builder, constraint, visit, places, number)
    except NoRule as obstacle:
        return Lowered(None, str(obstacle))
    program = builder.finish(cost)
    if pads and any(term.rows.columns == 1 for term in program.terms):
        program = program.unpadded()
    differentiable = builder.differentiable and not constraints and not local
    return Lowered(program, "", differentiable, not builder.has_added)


def lower_affine(expression: cp.Expression, variables: Sequence[cp.Variable]) -> Rows:
    """The entries of an affine expression, numbered by rows."""
    builder, visit, _ = _start(variables, ())
    builder.may_add = False
    return builder.rows([visit(expression)])


def _start(
    variables: Sequence[cp.Variable], local: Sequence[cp.Variable], pads: bool = False
) -> tuple[Builder, Lower, dict[int, Affine]]:
    size = int(sum(variable.size for variable in variables))  # a shape may hold NumPy integers
    builder, done = Builder(size, shared_columns(variables), pads), {}
    offsets = itertools.accumulate((variable.size for variable in variables), initial=0)
    places = {
        v.id: Affine.columns(v.shape, False, at) for v, at in zip(variables, offsets, strict=False)
    }
    if pads:
        piece = Piece(False, 0, size, None, builder.columns)
        places = {key: own._replace(pieces=(piece,)) for key, own in places.items()}
    places |= {variable.id: builder.fresh(variable.shape) for variable in local}

    depth = 0

    def visit(node: Node) -> Affine:
        nonlocal depth
        if id(node) not in done:
            time_left()
            outer, depth = depth, (depth + 1) % SHALLOW
            # The rules call one another. Deeper down they go from the leaves up instead.
            for below in () if depth else walk([node])[:-1]:
                if isinstance(below, cp.Expression) and not below.is_constant():
                    visit(below)
            done[id(node)], depth = (node, _expression(builder, node, visit, places)), outer
        return done[id(node)][1]

    return builder, visit, places


def _expression(builder: Builder, node: Node, visit: Lower, places: dict[int, Affine]) -> Affine:
    if isinstance(node, cp.Variable):
        return places[node.id]
    if node.is_constant():
        return Affine.constant(as_array(constant_value(node)).reshape(node.shape))
    name = plain_name(node)
    if is_trusted(type(node)):
        if (linear_rule := LINEAR_RULES.get(name)) is not None:
            return linear_rule(node, visit)
        if (rule := RULES.get(name)) is not None:
            args = [visit(node.args[0]), None] if name == "QuadForm" else map(visit, node.args)
            return rule(builder, node, *args)
        if "AffAtom" in kinds(node):
            return probed(node, visit)
    if not canonical.has_canonical_form(type(node)):
        raise NoRule(name)
    bound, constraints = canonical.graph_of(node, node.args)
    _add_inner(builder, [bound, *constraints], visit, places)
    return visit(bound)


def _add_inner(
    builder: Builder, roots: list[Node], visit: Lower, places: dict[int, Affine]
) -> None:
    """The new variables of a canonical form as extra coordinates, and its constraints."""
    new = [variable for variable in variables_in(roots) if variable.id not in places]
    for variable in new:
        is_square = variable.ndim == 2 and variable.is_symmetric()
        places[variable.id] = (
            builder.symmetric(variable.shape[0]) if is_square else builder.fresh(variable.shape)
        )
    builder.differentiable = False
    for constraint in [*roots, *attribute_constraints(new)]:
        if isinstance(constraint, cp.Constraint):
            _constraint(builder, constraint, visit, places, None)


def _constraint(
    builder: Builder, constraint: Node, visit: Lower, places: dict[int, Affine], number: int | None
) -> None:
    """Add a constraint. A declared one has a `number`."""
    builder.constrained, name = True, plain_name(constraint)
    if is_trusted(type(constraint)) and name in CONE_RULES:
        CONE_RULES[name](builder, constraint, number, *map(visit, constraint.args))
    elif canonical.has_canonical_form(type(constraint)):
        _add_inner(builder, canonical.cone_form(constraint), visit, places)
    else:
        raise NoRule(name)

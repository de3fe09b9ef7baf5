"""CVXPY's expressions and constraints, as one table in which shared nodes stay shared."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from icl_opt.errors import StateFileError
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.canonical import expanded
from icl_opt.modeling.lowering.copies import errors_of, factor_constant, roundings_of
from icl_opt.modeling.lowering.registry import name_saved_as, saved_name
from icl_opt.modeling.lowering.trees import Node
from icl_opt.modeling.space import Space
from icl_opt.storage.document import Document, Field, Json
from icl_opt.storage.operations import OPERATIONS, cvxpy_class, name_of
from icl_opt.storage.variables import read_variables, write_variables
from icl_opt.tolerances import MAX_DEPTH

_LEAVES = ("variable", "constant")
_KINDS = {*_LEAVES, *OPERATIONS}


def saveable(roots: Sequence[Node]) -> list[Node]:
    """The trees with canonical forms for the atoms that the format lacks, and then the constraints
    that those bring."""
    roots, added = expanded(list(roots), lambda node: saved_name(node) is not None)
    return [*roots, *added]


class ExpressionWriter:
    def __init__(self, document: Document, space: Space) -> None:
        self._document, self._unknowns = document, len(space.variables)
        self._space = space
        self._variables: dict[Any, tuple[int, cp.Variable]] = {
            v.id: (number, v) for number, v in enumerate(space.variables)
        }
        # The nodes are held, so that none is collected and its id used again.
        self._numbers: dict[int, tuple[int, Node]] = {}
        self._nodes: list[Json] = []

    def variable(self, variable: cp.Variable) -> int:
        # Two tasks may each hold their own copy of a local variable, with other bounds.
        apart = variable.bounds is not None and variable.id not in self._space.offsets
        key = (variable.id, id(variable)) if apart else variable.id
        return self._variables.setdefault(key, (len(self._variables), variable))[0]

    def holds(self, node: Node) -> bool:
        return id(node) in self._numbers

    def add(self, root: Node) -> int:
        return self.add_all([root])[0]

    def add_all(self, roots: Iterable[Node]) -> list[int]:
        roots = list(roots)
        for node in trees.walk(roots):
            if id(node) not in self._numbers:
                self._nodes.append(self._entry(node))
                self._numbers[id(node)] = len(self._nodes) - 1, node
        return [self._numbers[id(root)][0] for root in roots]

    def fields(self) -> dict[str, Json]:
        variables = write_variables([v for _, v in self._variables.values()], self._document)
        return {"variables": variables, "unknowns": self._unknowns, "nodes": self._nodes}

    def _entry(self, node: Node) -> Json:
        if isinstance(node, cp.Variable):
            return {"op": "variable", "variable": self.variable(node)}
        if isinstance(node, cp.Constant):
            value = self._document.numbers(node.value)
            errors = errors_of(node)
            facts = {
                "name": trees.given_name(node),
                "roundings": float(roundings_of(node)),
                "errors": self._document.numbers(errors if np.any(errors) else 0.0),
            }
            return {"op": "constant", "value": value, **facts}
        if isinstance(node, cp.Parameter):
            raise StateFileError(f"it holds the parameter {node.name()}, whose value may change.")
        name = name_of(node)
        entry: Json = {"op": name, "args": [self._numbers[id(arg)][0] for arg in node.args]}
        if isinstance(node, cp.Expression):
            entry["shape"] = [int(length) for length in node.shape]
        else:
            entry["label"] = node.label
        settings = OPERATIONS[name].settings
        return entry | {key: value.write(node, self._document) for key, value in settings.items()}


class ExpressionReader:
    """The variables and nodes of a file. None is evaluated, since its value may be huge."""

    def __init__(self, header: Field, given: Space | None) -> None:
        self.variables, self.space = read_variables(header, given)
        self._version = header["version"].integer(1)
        self._nodes: list[Node] = []
        self._depths: list[int] = []
        self._lengths: list[int] = []
        for field in header["nodes"].items():
            self._read(field)

    def node(self, field: Field) -> Node:
        node = field.entry(self._nodes)
        # Those who take a node walk it, and keep lists of what they find.
        field.allowance.spend(self._lengths[field.raw], field.place)
        return node

    def expression(self, field: Field) -> cp.Expression:
        node = self.node(field)
        field.require(isinstance(node, cp.Expression), "an expression")
        return node

    def loss(self, field: Field) -> cp.Expression:
        node = self.expression(field)
        field.require(node.shape == () and node.is_convex(), "a convex scalar")
        return node

    def constraints(self, field: Field) -> list[cp.Constraint]:
        nodes = [self.node(item) for item in field.items()]
        convex = all(isinstance(node, cp.Constraint) and node.is_dcp() for node in nodes)
        field.require(convex, "a list of convex constraints")
        return nodes

    def _read(self, field: Field) -> None:
        name = field["op"].choice(_KINDS)
        last = len(self._nodes) - 1
        below = [] if name in _LEAVES else [a.integer(0, last) for a in field["args"].items()]
        depth = 1 + max((self._depths[k] for k in below), default=0)
        field.require(depth <= MAX_DEPTH, f"nested at most {MAX_DEPTH} levels deep")
        # CVXPY prints and lists a shared node once for each use, which can double at each level.
        length = 8 + sum(self._lengths[k] for k in below)
        field.allowance.spend(length, "an expression, with its shared parts written out,")
        if name == "variable":
            node = field["variable"].entry(self.variables)
            length += len(node.name())
        elif name == "constant":
            node = _constant(field, self._version)
        else:
            node = _operation(name, field, [self._nodes[k] for k in below])
            if isinstance(node, cp.Constraint) and self._version >= 3:
                node.label = field["label"].optional(Field.text)
            trees.classified(node)
        self._nodes.append(node)
        self._depths.append(depth)
        self._lengths.append(length)


def _constant(field: Field, version: int) -> cp.Constant:
    value = field["value"].numbers()
    if sp.issparse(value):  # CVXPY keeps it by columns, with a pointer for each
        field.allowance.spend(8 * value.shape[1], f"the sparse matrix {field['value'].place}")
    if version < 3:
        return factor_constant(value, float(_is_old_factor(value)))
    field["roundings"].require(field["roundings"].finite() >= 0, "nonnegative")
    errors = field["errors"].numbers(np.shape(value)[1:2])
    field["errors"].require(not sp.issparse(errors) and np.all(errors >= 0), "nonnegative")
    return factor_constant(
        value, field["roundings"].finite(), errors, field["name"].optional(Field.text)
    )


def _is_old_factor(value: Any) -> bool:
    """Before version 3, a task's factor shows only by its form: a triangle over a row of zeros."""
    if sp.issparse(value) or np.ndim(value) != 2 or len(value) <= value.shape[1]:
        return False
    return not np.tril(value, -1).any()


def _operation(name: str, field: Field, args: list[Node]) -> Node:
    operation = OPERATIONS[name]
    fitting = args and operation.arity in (None, len(args))
    if not fitting or not all(isinstance(arg, cp.Expression) for arg in args):
        field["args"].refuse(f"the arguments of {name}")
    if operation.implied is not None:
        field.allowance.spend(operation.implied(field, args), f"the {name} at {field.place}")
    settings = [setting.read(field[key], args) for key, setting in operation.settings.items()]
    build: Any = operation.build or cvxpy_class(name_saved_as(name))
    try:
        node = build(*args, *settings)
    except StateFileError:
        raise
    except Exception as error:  # CVXPY's checks raise every type, the bare `Exception` included
        field.refuse(f"a valid {name} ({str(error)[:200]})")
    if isinstance(node, cp.Expression):
        field["shape"].require(node.shape == field["shape"].shape(), f"{node.shape}")
    return node

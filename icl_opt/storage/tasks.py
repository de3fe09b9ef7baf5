"""Tasks. Of their families, a file names the ready ones and holds no code."""

from __future__ import annotations

from typing import Any, NoReturn

import cvxpy as cp
import scipy.sparse as sp

from icl_opt.errors import StateFileError, TaskError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Matrix
from icl_opt.modeling.lowering.copies import own_constant
from icl_opt.modeling.lowering.freeze import freeze
from icl_opt.modeling.lowering.trees import variables_in, walk
from icl_opt.modeling.task import (
    Source,
    Task,
    TaskDeclaration,
    declaration_of,
    describe,
    public_task,
)
from icl_opt.storage.document import Document, Field, Json, optional
from icl_opt.storage.expressions import ExpressionReader, ExpressionWriter, saveable
from icl_opt.storage.recipes import is_saved, read_recipe, write_recipe
from icl_opt.storage.values import (
    NameWriter,
    ValueReader,
    ValueWriter,
    read_attributes,
    write_attributes,
)

_FIELDS = ("name", "samples")


def write_task(task: Task, document: Document, expressions: ExpressionWriter) -> Json:
    if type(task) is not Task:
        raise StateFileError(
            f"{describe(task.name)} is a {type(task).__name__}, and a file holds no classes. Use "
            "icl.Task itself; plain attributes that you set on it are saved."
        )
    declared = [task.loss, *task.constraints]
    roots, known = saveable(declared), {variable.id for variable in variables_in(declared)}
    loss, *constraints = expressions.add_all(roots)
    local = [*task.local, *(v for v in variables_in(roots) if v.id not in known)]
    added = {k: v for k, v in vars(task).items() if k not in _FIELDS and not k.startswith("_")}
    recipe: Any = (source := declaration_of(task).source) and source.recipe
    return {
        "name": NameWriter(document).write(task.name),
        "samples": task.samples,
        "loss": loss,
        "constraints": constraints,
        "local": [expressions.variable(variable) for variable in local],
        "losses": _write_losses(task, expressions),
        "data": _write_data(task, expressions),
        "names": list(declaration_of(task).named_data),
        "family": write_recipe(recipe, document, expressions) if is_saved(recipe) else None,
        "attributes": write_attributes(added, ValueWriter(document), describe(task.name)),
    }


def _write_losses(task: Task, expressions: ExpressionWriter) -> int | None:
    source = declaration_of(task).source
    losses = None if source is None else source.losses
    if losses is None or expressions.holds(losses):
        return optional(losses, expressions.add)
    frozen = freeze(losses)  # unlike the loss, they are kept as the family gave them
    is_plain = saveable([frozen.expression])[0] is frozen.expression
    return (
        None
        if frozen.constraints or frozen.inner or not is_plain
        else expressions.add(frozen.expression)
    )


def _write_data(task: Task, expressions: ExpressionWriter) -> list[int]:
    """Each array as a constant: one that the loss has already, if there is one."""
    source = declaration_of(task).source
    if source is None or any(isinstance(array, cp.Expression) for array in source.data):
        return []
    known = [node for node in walk([task.loss, *task.constraints]) if isinstance(node, cp.Constant)]

    def constant(array: Matrix) -> cp.Constant:
        for node in known:
            if mx.are_equal(node.value, array):
                return node
        return own_constant(array)

    return [expressions.add(constant(array)) for array in source.data]


def _read_array(field: Field, expressions: ExpressionReader, samples: int | None) -> Matrix:
    node = expressions.expression(field)
    is_data = isinstance(node, cp.Constant) and (samples is None or node.shape[:1] == (samples,))
    field.require(is_data, "a constant with one row for each sample")
    return sp.csr_array(node.value) if sp.issparse(node.value) else node.value


def read_task(field: Field, expressions: ExpressionReader) -> Task:
    # The loss is not declared again: a later release may check declarations more strictly.
    name = ValueReader().read(field["name"])
    samples = field["samples"].optional(lambda count: count.integer(1))
    loss = expressions.loss(field["loss"])
    constraints = expressions.constraints(field["constraints"])
    local = [number.entry(expressions.variables) for number in field["local"].items()]
    own = {variable.id for variable in local}
    field["local"].require(len(own) == len(local), "a list without repeats")
    shared = [v for v in variables_in([loss, *constraints]) if v.id not in own]
    declaration = TaskDeclaration(loss, constraints, local, shared)
    declaration.check(expressions.space)
    task = public_task(declaration, name, samples)
    losses = field["losses"].optional(expressions.expression)
    if losses is not None:
        field["losses"].require(losses.shape == (task.samples,), "one loss for each sample")
    arrays = field["data"].items() if "data" in field.names() else []
    data = [_read_array(array, expressions, samples) for array in arrays]
    if "family" in field.names() and field["family"].raw is not None:
        declaration.source = read_recipe(field["family"], expressions, name, data).source(losses)
    elif losses is not None or data:
        names = [name.text() for name in field["names"].items()] if "names" in field.names() else []
        declaration.source = Source(losses, _no_family, _no_family, data, names=names)
    vars(task).update(read_attributes(field["attributes"], ValueReader(), Task, vars(task)))
    return task


def _no_family(*data: Any, **settings: Any) -> NoReturn:
    raise TaskError(
        "this task from a state file has no `subset` or `on`. A file holds no code, and keeps "
        "them only for the ready families. Declare it again with its family."
    )

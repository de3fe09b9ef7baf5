"""A task: one convex loss, frozen as it was declared."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import cvxpy as cp

from icl_opt.errors import NotApplicableError, TaskError, naming, printable
from icl_opt.geometry.matrices import Array
from icl_opt.modeling import arguments
from icl_opt.modeling.calculus.gradient import gradients
from icl_opt.modeling.data import read_only
from icl_opt.modeling.declaration import Declaration
from icl_opt.modeling.frames import Labels, agreed, labels_of
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.notation.formula import Formula
from icl_opt.modeling.notation.math import Line, as_latex, as_text, words
from icl_opt.modeling.notation.printer import Variables
from icl_opt.modeling.space import Point, Space


class Source(NamedTuple):
    """What a family's task remembers: its per-sample losses, how to declare it again, its data,
    the unknowns that it was called with, its data frames' columns, the names of its data, and the
    whole call as a `Recipe`."""

    losses: cp.Expression | None
    subset: Callable[[Any], Task]
    on: Callable[..., Task]
    data: Sequence[Any] = ()
    w: Any = None
    columns: Sequence[tuple[str, ...] | None] = ()
    names: Sequence[str] = ()
    recipe: Any = None


@dataclass(eq=False)
class TaskDeclaration(Declaration):
    """The inside of a `Task`: its declaration, and the ways from it to related tasks.

    Attributes:
        source: The family that declared it, if one did.
        prepared: For a stand-in from a worker: the part of the task to remember, and its
            resampled losses.
        named: The `labels` of a task that has lost its source, on its way from a worker.
        declared_as: The `formula` of the task that this one is a short form of.
    """

    source: Source | None = None
    prepared: tuple[Task, Array | None] | None = None
    named: Labels | None = None
    declared_as: Formula | None = None

    @property
    def named_data(self) -> dict[str, Any]:
        """A family's arrays, by the names of its arguments."""
        pairs = zip(self.source.names, self.source.data, strict=False) if self.source else ()
        return {name: array for name, array in pairs if not isinstance(array, cp.Expression)}

    def formula(self, variables: Variables) -> Formula:
        return self.declared_as or Formula.of(self, self.named_data, variables)

    def is_among(self, nodes: Container[int]) -> bool:
        """Whether the nodes with these ids hold its loss, or the losses of its samples. CVXPY
        merges a sum into a longer one, and only its terms are then left."""
        losses = [self.loss] if self.source is None else [self.loss, self.source.losses]
        return any(
            all(id(term) in nodes for term in loss.args)
            if "AddExpression" in trees.kinds(loss)
            else id(loss) in nodes
            for loss in losses
            if loss is not None
        )

    def labels(self, space: Space) -> Labels:
        """The names that the task's data frames give to the unknowns of a space."""
        if self.named is not None or self.source is None:
            return self.named or {}
        return labels_of(self.source.w, self.source.columns, space)

    def family(self, what: str) -> Source:
        """The source, without which the feature `what` cannot work."""
        if self.source is None:
            raise TaskError(
                f"`{what}` needs the task's samples, and it keeps none. Declare it with a "
                "family, such as icl.families.least_squares."
            )
        return self.source


class Task:
    """A convex loss to be minimized.

    The task is frozen as it is now: later changes to a `cp.Parameter` or to the caller's arrays
    do not reach it.

    Args:
        loss: A convex scalar CVXPY expression.
        constraints: Constraints of the task's own. Its loss is infinite where they fail.
        local: Variables of the task's own. Its loss at w is the minimum over them.
        name: What messages and tables call it.
        samples: The number of samples that the loss averages, m_t.
        precision: The relative error of the data's entries, such as 1e-5 for six digits. By
            default an array that holds only float32 numbers has that type's. With 0, all data are
            taken as doubles. Whole numbers are exact.

    Raises:
        TaskError: If the loss is not convex or not scalar, or its data are not finite.
    """

    def __init__(
        self,
        loss: cp.Expression,
        *,
        constraints: Sequence[cp.Constraint] = (),
        local: Sequence[cp.Variable] = (),
        name: Any = None,
        samples: int | None = None,
        precision: float | None = None,
    ) -> None:
        self.name = name
        with naming(describe(name)):
            self.samples = None if samples is None else arguments.count(samples, "samples")
            self._declaration = TaskDeclaration.of(loss, constraints, local, precision)

    def __deepcopy__(self, memo: dict[int, Any]) -> Task:
        return self

    def __repr__(self) -> str:
        facts = [f"name={self.name!r}"] if self.name is not None else []
        facts += [f"samples={self.samples}"] if self.samples else []
        shapes = ", ".join(
            f"{printable(v.name())}{list(v.shape)}" for v in self._declaration.variables
        )
        return f"Task({', '.join([f'loss of {shapes}' if shapes else 'constant loss', *facts])})"

    def __str__(self) -> str:
        return as_text(self._lines())

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    def latex(self) -> str:
        """The formula that `print` shows, as an `aligned` environment for math mode."""
        return as_latex(self._lines())

    def _lines(self) -> list[Line]:
        own = self._declaration
        variables = Variables(own.variables if own.space is None else own.space.variables)
        return own.formula(variables).indexed(words("" if self.name is None else str(self.name)))

    @property
    def loss(self) -> cp.Expression:
        """The loss, with every parameter at its value of the time of declaration."""
        return self._declaration.loss

    @property
    def constraints(self) -> list[cp.Constraint]:
        """The task's own constraints."""
        return self._declaration.constraints

    @property
    def local(self) -> list[cp.Variable]:
        """The task's own variables."""
        return self._declaration.local

    @property
    def data(self) -> tuple[Any, ...]:
        """For a family's task, the arrays that it was declared with, read-only."""
        if "data" in vars(self):  # a user's attribute, from a state file of an earlier release
            return vars(self)["data"]
        source = self._declaration.source
        if source is None or not source.data:
            raise TaskError(
                f"{describe(self.name)}: it keeps no data. Declare it with a family, such as "
                "icl.families.least_squares."
            )
        return tuple(map(read_only, source.data))

    @property
    def losses(self) -> cp.Expression:
        """For a family's task, the vector of per-sample losses."""
        with naming(describe(self.name)):
            losses = self._declaration.family("losses").losses
        if losses is None:
            raise TaskError(
                f"{describe(self.name)}: its family gives a whole Task, not one loss per sample."
            )
        return losses

    def subset(self, rows: Any) -> Task:
        """For a family's task, the same task on some rows: indices, a mask or a slice."""
        with naming(describe(self.name)):
            return self._bound(self._declaration.family("subset").subset(rows))

    def on(self, *data: Any, sample_weight: Any = None, penalty: Any = ...) -> Task:
        """For a family's task, the same task on other data, such as a held-out set.

        It keeps its penalty, unless another is given, or `None`.
        """
        with naming(describe(self.name)):
            return self._bound(
                self._declaration.family("on").on(
                    *data, sample_weight=sample_weight, penalty=penalty
                )
            )

    def value(self, point: Point) -> float:
        """The loss at a point; infinite outside its domain. Leaves `w.value` alone.

        With several variables, a point is a list in the order of the learner's `w`, or a dict
        from variable to value. A task that no learner has seen goes by the shapes, and then by
        the order in which the variables were created.
        """
        with naming(describe(self.name)):
            return self._declaration.value(self._declaration.read(point))

    def gradient(self, w: cp.Variable | Sequence[cp.Variable]) -> Any:
        """∇L as a CVXPY expression of the shape of `w`; a list of them for a list.

        It is affine if the loss is quadratic. Otherwise it need not follow the rules of DCP, but
        has a `.value` inside the loss's domain.

        Raises:
            NotApplicableError: If the loss is not differentiable, or the task has constraints or
                local variables.
        """
        with naming(describe(self.name)):
            variables = Space(w).variables
            if self.constraints or self.local:
                raise NotApplicableError(
                    "a task with constraints or local variables has no gradient in closed form. "
                    "That of its loss alone is icl.Task(task.loss).gradient(w)."
                )
            found = gradients(self.loss, variables)
        return found if isinstance(w, list | tuple) else found[0]

    def _bound(self, task: Task) -> Task:
        declaration_of(task).space = self._declaration.space
        return task


def declaration_of(task: Task) -> TaskDeclaration:
    """What the package knows of a task."""
    return task._declaration  # noqa: SLF001


def public_task(declaration: TaskDeclaration, name: Any = None, samples: int | None = None) -> Task:
    """The task of a declaration that needs no more checks."""
    task = Task.__new__(Task)
    task.name, task.samples = name, samples
    task._declaration = declaration  # noqa: SLF001
    return task


def localized(task: Task, space: Space) -> Task:
    """The task with every variable outside `space` as one of its own."""
    return public_task(declaration_of(task).localized(space), task.name, task.samples)


def detached(task: Task) -> Task:
    """The task with new local variables, so that it can stand beside itself in a program."""
    if not task.local:
        return task
    fresh = {v.id: cp.Variable(v.shape, v.name(), **v.attributes) for v in task.local}
    with naming(describe(task.name)):
        return _with_local(task, fresh)


def _with_local(task: Task, fresh: dict[int, cp.Variable]) -> Task:
    """The task with other local variables, which its subsets then have too."""
    declaration = declaration_of(task).with_local(fresh)
    if (source := declaration_of(task).source) is not None:
        declaration.source = source._replace(
            losses=None if source.losses is None else trees.substitute([source.losses], fresh)[0],
            subset=partial(_declared_with, source.subset, fresh),
            on=partial(_declared_with, source.on, fresh),
            recipe=source.recipe and source.recipe.renamed(fresh),
        )
    return public_task(declaration, task.name, task.samples)


def _declared_with(
    declare: Callable[..., Task], fresh: dict[int, cp.Variable], *args: Any, **options: Any
) -> Task:
    return _with_local(declare(*args, **options), fresh)


def check_labels(tasks: Iterable[Task], space: Space) -> None:
    """Refuse tasks whose data frames have the same columns in different orders."""
    known: Labels = {}
    for task in tasks:
        known = agreed(known, declaration_of(task).labels(space))


def describe(name: Any, step: int | None = None) -> str:
    """How a message refers to a task."""
    if name is None:
        return "the task" if step is None else f"task {step}"
    return f"task {name!r}" + ("" if step is None else f" (step {step})")


def as_task(task: Any, precision: Any = None) -> Task:
    """`task` itself, or the task of a bare expression; with a `precision`, either at that one. The
    caller names it in errors."""
    if not isinstance(task, Task):
        return unnamed_task(task, precision=precision)
    if precision is None:
        return task
    declaration = TaskDeclaration.of(task.loss, task.constraints, task.local, precision)
    declaration.source = declaration_of(task).source
    return public_task(declaration, task.name, task.samples)


def unnamed_task(loss: Any, constraints: Any = (), local: Any = (), precision: Any = None) -> Task:
    """A task whose errors are left for the caller to name."""
    return public_task(TaskDeclaration.of(loss, constraints, local, precision))

"""A task: one convex loss, frozen as it was declared."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.errors import InfeasibleError, NoMinimizerError, SolverError, TaskError, naming
from icl_opt.geometry.flat import Flat
from icl_opt.geometry.matrices import Array
from icl_opt.modeling import arguments
from icl_opt.modeling.loose import Loose
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.freeze import Frozen, check_convex, freeze
from icl_opt.modeling.lowering.lower import Lowered, attribute_constraints, lower
from icl_opt.modeling.lowering.plain import plain_squares
from icl_opt.modeling.space import Point, PointList, Space
from icl_opt.solvers.least_squares import Squares, as_squares
from icl_opt.solvers.program import Program
from icl_opt.solvers.queries import least_value
from icl_opt.solvers.region import Region, minimize


class Source(NamedTuple):
    """What a family's task remembers: its per-sample losses, and how to declare it again."""

    losses: cp.Expression | None
    subset: Callable[[Any], Task]
    on: Callable[..., Task]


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
    ) -> None:
        self.name = name
        with naming(describe(name)):
            self._declare(loss, constraints, local, samples)

    def _declare(self, loss: Any, constraints: Any, local: Any, samples: Any) -> None:
        self.samples = None if samples is None else arguments.count(samples, "samples")
        local = (
            [local]
            if isinstance(local, cp.Variable)
            else arguments.listed(local, "local", "variables")
        )
        if not all(isinstance(variable, cp.Variable) for variable in local):
            raise TaskError("local must list CVXPY variables.")
        loss, constraints = _scalar(loss), arguments.constraint_list(constraints, "constraints")
        plain = None if constraints or local else plain_squares(loss)
        if plain is None:
            frozen = freeze(loss, constraints)
            check_convex(frozen)
        else:
            frozen = Frozen(loss, variables=[plain[0]])
            self._lowered = Lowered(plain[1], differentiable=True)
        local = _with_fixed_bounds(frozen, local)
        self.loss: cp.Expression = frozen.expression
        self.constraints: list[cp.Constraint] = frozen.constraints
        own = {variable.id: variable for variable in (*local, *frozen.inner)}
        self.local: list[cp.Variable] = list(own.values())
        self._variables = [variable for variable in frozen.variables if variable.id not in own]
        self._source: Source | None = None
        self._space: Space | None = None
        # For a stand-in from a worker: the part of the task to remember, and its resampled losses.
        self._prepared: tuple[Task, Array | None] | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Task:
        return self

    def __repr__(self) -> str:
        facts = [f"name={self.name!r}"] if self.name is not None else []
        facts += [f"samples={self.samples}"] if self.samples else []
        shapes = ", ".join(f"{v.name()}{list(v.shape)}" for v in self._variables)
        return f"Task({', '.join([f'loss of {shapes}' if shapes else 'constant loss', *facts])})"

    @property
    def losses(self) -> cp.Expression:
        """For a family's task, the vector of per-sample losses."""
        with naming(describe(self.name)):
            losses = self._family("losses").losses
        if losses is None:
            raise TaskError(
                f"{describe(self.name)}: its family gives a whole Task, not one loss per sample."
            )
        return losses

    def subset(self, rows: Any) -> Task:
        """For a family's task, the same task on some rows: indices, a mask or a slice."""
        with naming(describe(self.name)):
            return self._bound(self._family("subset").subset(rows))

    def on(self, *data: Any, sample_weight: Any = None) -> Task:
        """For a family's task, the same task on other data, such as a held-out set."""
        with naming(describe(self.name)):
            return self._bound(self._family("on").on(*data, sample_weight=sample_weight))

    def value(self, point: Point) -> float:
        """The loss at a point; infinite outside its domain. Leaves `w.value` alone.

        With several variables, a point is a list in the order of the learner's `w`, or a dict
        from variable to value. A task that no learner has seen goes by the shapes, and then by
        the order in which the variables were created.
        """
        with naming(describe(self.name)):
            return self._value(self._read(point))

    def _bound(self, task: Task) -> Task:
        task._space = self._space
        return task

    def _family(self, what: str) -> Source:
        if self._source is None:
            raise TaskError(
                f"`{what}` needs the task's samples, and it keeps none. Declare it with a "
                "family, such as icl.families.least_squares."
            )
        return self._source

    def _read(self, point: Point) -> dict[int, Array]:
        if not self._variables:
            return {}
        if isinstance(point, Mapping):
            options, point = [list(point)], list(point.values())
        else:
            options = [list(point.variables)] if isinstance(point, PointList) else []
            options += [] if self._space is None else [self._space.variables]
            options += [self._by_shape(point), self._variables]
        failure = TaskError("the point leaves out a variable of the task.")
        for space in map(Space, filter(None, options)):
            if all(variable.id in space.offsets for variable in self._variables):
                try:
                    return space.values(space.flatten(point))
                except TaskError as error:
                    failure = error
        raise failure

    def _by_shape(self, point: Point) -> list[cp.Variable]:
        """The variables for a list of arrays, if the shapes leave no choice."""
        if not isinstance(point, list | tuple) or not any(isinstance(p, np.ndarray) for p in point):
            return []
        shapes, own = [np.shape(part) for part in point], {v.shape: v for v in self._variables}
        if len(own) < len(self._variables) or any(shapes.count(shape) != 1 for shape in own):
            return []
        return [own[shape] if shape in own else cp.Variable(shape) for shape in shapes]

    def _value(self, values: Mapping[int, Array]) -> float:
        if not self.constraints and not self.local:
            value = float(trees.as_array(trees.evaluate(self.loss, values)).item())
            return math.inf if math.isnan(value) else value
        program = self._lowered.program
        point = np.concatenate([np.zeros(0), *(values[v.id].ravel() for v in self._variables)])
        try:
            if program is not None and len(point):
                try:
                    return _least(Region.of(Flat.near(point)), program)
                except SolverError:
                    pass
            fixed = {variable.id: cp.Constant(values[variable.id]) for variable in self._variables}
            loss, *constraints = trees.substitute([self.loss, *self.constraints], fixed)
            return Loose(Space(self.local or cp.Variable())).infimum(loss, constraints, None)
        except InfeasibleError:
            return math.inf

    @cached_property
    def _lowered(self) -> Lowered:
        return lower(self.loss, self.constraints, self._variables, self.local)

    def _check(self, space: Space) -> None:
        """Refuse a task that is not about the variables of `space`."""
        for variable in self._variables:
            if variable.id not in space.offsets:
                raise TaskError(
                    f"the variable {variable.name()}, of shape {variable.shape}, is not the "
                    "learner's. Add it to w, or declare it as Task(..., local=[...])."
                )
        for variable in self.local:
            if variable.id in space.offsets:
                raise TaskError(
                    f"the variable {variable.name()} is the learner's, so it cannot be local."
                )
        self._space = space

    def _program(self, space: Space) -> Program | None:
        program = self._lowered.program
        return None if program is None else space.place(program, self._variables)

    def _squares(self, space: Space) -> Squares | None:
        """The loss as a sum of squares, if that is all the task is."""
        program = self._program(space)
        if program is None or program.constraints or program.root or program.doubts:
            return None
        return as_squares(program)

    def _localized(self, space: Space) -> Task:
        """The task with every variable outside `space` as one of its own."""
        task = copy.copy(self)
        vars(task).pop("_lowered", None)
        task._variables = [v for v in self._variables if v.id in space.offsets]
        task.local = self.local + [v for v in self._variables if v.id not in space.offsets]
        return task

    def _detached(self) -> Task:
        """The task with new local variables, so that it can stand beside itself in a program."""
        if not self.local:
            return self
        fresh = {v.id: cp.Variable(v.shape, **v.attributes) for v in self.local}
        loss, *constraints = trees.substitute([self.loss, *self.constraints], fresh)
        task = Task(
            loss,
            constraints=constraints,
            local=list(fresh.values()),
            name=self.name,
            samples=self.samples,
        )
        task._source = self._source
        return self._bound(task)


def _with_fixed_bounds(frozen: Frozen, local: list[cp.Variable]) -> list[cp.Variable]:
    """Swap each local variable whose bounds are parameters for one with their present values."""
    fresh = {}
    for variable in local:
        if any(isinstance(bound, cp.Expression) for bound in variable.bounds or ()):
            fresh[variable.id] = cp.Variable(
                variable.shape, **variable.attributes | {"bounds": None}
            )
            frozen.constraints += attribute_constraints([variable])
    if fresh:
        roots = trees.substitute([frozen.expression, *frozen.constraints], fresh)
        frozen.expression, frozen.constraints = roots[0], roots[1:]
        frozen.variables = trees.variables_in(roots)
    return [fresh.get(variable.id, variable) for variable in local]


def _least(region: Region, program: Program) -> float:
    if not program.confined:
        return least_value(region, program, None)
    try:
        return minimize(region, program, None).value
    except NoMinimizerError as error:
        return error.infimum


def describe(name: Any, step: int | None = None) -> str:
    """How a message refers to a task."""
    if name is None:
        return "the task" if step is None else f"task {step}"
    return f"task {name!r}" + ("" if step is None else f" (step {step})")


def as_task(task: Any) -> Task:
    """`task` itself, or the task of a bare expression. The caller names it in errors."""
    if isinstance(task, Task):
        return task
    return unnamed_task(task)


def unnamed_task(loss: Any, constraints: Any = (), local: Any = ()) -> Task:
    """A task whose errors are left for the caller to name."""
    task = Task.__new__(Task)
    task.name = None
    task._declare(loss, constraints, local, None)
    return task


def _scalar(loss: Any) -> cp.Expression:
    if isinstance(loss, numbers.Real):
        return cp.Constant(float(loss))
    if isinstance(loss, cp.Minimize):
        loss = loss.args[0]
    if not isinstance(loss, cp.Expression):
        raise TaskError(
            f"a task must be an icl.Task or a scalar CVXPY expression; got {type(loss).__name__}."
        )
    if loss.size != 1:
        trees.walk([loss])  # too deep a tree cannot be printed
        raise TaskError(
            f"the loss must be a scalar, and {trees.show(loss)} has shape {loss.shape}. Add its "
            "entries up with cp.sum or cp.mean."
        )
    return loss if loss.shape == () else cp.sum(loss)

"""A declared loss: its checks, its program over arrays, and its value at a point."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import cvxpy as cp
import numpy as np

from icl_opt.errors import InfeasibleError, SolverError, TaskError
from icl_opt.geometry.affine_set import AffineSet
from icl_opt.geometry.matrices import Array
from icl_opt.modeling import arguments
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.lowering.attributes import attribute_constraints
from icl_opt.modeling.lowering.copies import with_own_attributes
from icl_opt.modeling.lowering.freeze import check_convex, freeze
from icl_opt.modeling.lowering.heads import over_one_matrix
from icl_opt.modeling.lowering.lower import Lowered, lower
from icl_opt.modeling.lowering.twins import coarsest, is_guessed, twins
from icl_opt.modeling.lowering.variables import check_variable
from icl_opt.modeling.number_types import checked_precision
from icl_opt.modeling.sets.constraint_system import ConstraintSystem
from icl_opt.modeling.space import Point, PointList, Space
from icl_opt.precision.errors import Data
from icl_opt.program import Program
from icl_opt.solvers.regions.queries import least_value
from icl_opt.solvers.regions.region import DenseRegion
from icl_opt.solvers.regions.squares import Squares, as_squares


@dataclass(eq=False)
class Declaration:
    """A checked and frozen loss, with its constraints.

    Attributes:
        variables: Those of the loss and the constraints that are not `local`.
        space: The variables of the last learner that checked it.
        pads: Whether it is the `head` of another, so that its program may be padded.
    """

    loss: cp.Expression
    constraints: list[cp.Constraint]
    local: list[cp.Variable]
    variables: list[cp.Variable]
    space: Space | None = None
    pads: bool = False

    @classmethod
    def of(cls, loss: Any, constraints: Any, local: Any, precision: Any = None) -> Self:
        """Check what a user has declared, and freeze it."""
        local = local_variables(local)
        loss, constraints = _scalar(loss), arguments.constraint_list(constraints, "constraints")
        frozen = freeze(loss, constraints, checked_precision(precision))
        check_convex(frozen)
        own = {v.id: with_own_attributes(check_variable(v)) for v in (*local, *frozen.inner)}
        roots = [frozen.expression, *frozen.constraints]
        if any(own.get(variable.id, variable) is not variable for variable in frozen.variables):
            roots = trees.substitute(roots, own)
        shared = [variable for variable in frozen.variables if variable.id not in own]
        return cls(roots[0], roots[1:], list(own.values()), shared)

    def read(self, point: Point) -> dict[int, Array]:
        """A user's point as the value of each variable, by its id."""
        if not self.variables:
            return {}
        if isinstance(point, Mapping):
            options, point = [list(point)], list(point.values())
        else:
            options = [list(point.variables)] if isinstance(point, PointList) else []
            options += [] if self.space is None else [self.space.variables]
            options += [self._by_shape(point), self.variables]
        failure = TaskError("the point leaves out a variable of the task.")
        for space in map(Space, filter(None, options)):
            if all(map(space.holds, self.variables)):
                try:
                    return space.values(space.flatten(point))
                except TaskError as error:
                    failure = error
        raise failure

    def _by_shape(self, point: Point) -> list[cp.Variable]:
        """The variables for a list of arrays, if the shapes leave no choice."""
        if not isinstance(point, list | tuple) or not any(isinstance(p, np.ndarray) for p in point):
            return []
        shapes, own = [np.shape(part) for part in point], {v.shape: v for v in self.variables}
        if len(own) < len(self.variables) or any(shapes.count(shape) != 1 for shape in own):
            return []
        return [own[shape] if shape in own else cp.Variable(shape) for shape in shapes]

    def value(self, values: Mapping[int, Array]) -> float:
        """The loss at these values of the variables; infinite outside its domain."""
        if not self.constraints and not self.local:
            value = float(trees.as_array(trees.evaluate(self.loss, values)).item())
            return math.inf if math.isnan(value) else value
        program = self.lowered.program
        point = np.concatenate([np.zeros(0), *(values[v.id].ravel() for v in self.variables)])
        try:
            if program is not None and len(point):
                try:
                    return least_value(
                        DenseRegion(AffineSet.near(point, self.error)), program, None
                    )[0]
                except SolverError:
                    pass
            loss, *constraints = self.at(values)
            return ConstraintSystem(Space(self.local or cp.Variable())).infimum(
                loss, [*constraints, *attribute_constraints(_bounded(self.local))], None
            )
        except InfeasibleError:
            return math.inf

    def at(self, values: Mapping[int, Array]) -> list[trees.Node]:
        """The loss and the constraints, with the variables held at these values."""
        roots = [self.loss, *self.constraints]
        fixed = {variable.id: cp.Constant(values[variable.id]) for variable in self.variables}
        equations = []
        for node in trees.walk(roots):
            # A perspective takes nothing but variables.
            for variable in node.args if "perspective" in trees.kinds(node) else ():
                if isinstance(fixed.get(variable.id), cp.Constant):
                    signs = {"nonneg": variable.is_nonneg(), "nonpos": variable.is_nonpos()}
                    fixed[variable.id] = cp.Variable(variable.shape, **signs)
                    equations.append(fixed[variable.id] == values[variable.id])
        return [*trees.substitute(roots, fixed), *equations]

    @cached_property
    def lowered(self) -> Lowered:
        return lower(self.loss, self.constraints, self.variables, self.local, pads=self.pads)

    @cached_property
    def head(self) -> tuple[Self, Array] | None:
        """If its unknowns are a head in another spelling: the same over one matrix variable, and
        the places of that variable's entries among `variables`."""
        if self.pads or self.local or any(rule.size > 1 for rule in self.constraints):
            return None
        if (found := over_one_matrix([self.loss, *self.constraints], self.variables)) is None:
            return None
        (loss, *rules), variable, entries = found
        return type(self)(loss, rules, [], [variable], Space(variable), True), entries

    @property
    def cheapest(self) -> Lowered:
        """`lowered`, of the head if there is one. It tells what kind of program this is."""
        return (self if self.head is None else self.head[0]).lowered

    @cached_property
    def error(self) -> float:
        """The largest relative error of its data; 0 for doubles."""
        return coarsest([self.loss, *self.constraints])

    def check(self, space: Space) -> None:
        """Refuse a task that is not about the variables of `space`."""
        for variable in self.variables:
            if not space.holds(variable):
                raise TaskError(
                    f"the variable {variable.name()}, of shape {variable.shape}, is not the "
                    "learner's. Add it to w, or declare the task with local=[...]."
                )
        for variable in self.local:
            if variable.id in space.offsets:
                raise TaskError(
                    f"the variable {variable.name()} is the learner's, so it cannot be local."
                )
        self.space = space

    def program(self, space: Space, explicit: bool = False) -> Program | None:
        """The task over the arrays of `space`, if every atom has an exact rule.

        With `explicit`, affine operations are plain rows, however dense that makes them.
        """
        if self.head is not None and not explicit:
            return self._from_head(self.cheapest.program, space)
        if self.lowered.is_explicit or not explicit:
            program = self.lowered.program
        else:
            program = lower(self.loss, self.constraints, self.variables, self.local, True).program
        return None if program is None else space.place(program, self.variables)

    def data(self, space: Space, explicit: bool = False) -> Data | None:
        """`program`, with the errors that the precision of the data gives to its entries."""
        if (program := self.program(space, explicit)) is None or not self.error:
            return None if program is None else Data(program)
        if self.head is not None and not explicit:
            twin = self._from_head(self.head[0].twin(), space)
        else:
            twin = self.twin(explicit)
            twin = twin and space.place(twin, self.variables)
        is_guess = is_guessed([self.loss, *self.constraints])
        return Data.between(program, twin, self.error)._replace(is_guess=is_guess)

    def twin(self, explicit: bool = False) -> Program | None:
        """Its program, with each imprecise entry moved by its error."""
        loss, *rules = twins([self.loss, *self.constraints])
        return lower(loss, rules, self.variables, self.local, explicit, self.pads).program

    def _from_head(self, program: Program | None, space: Space) -> Program | None:
        assert self.head is not None
        places = space.columns(self.variables)[self.head[1]]
        return program and program.unpadded().placed_head(places, space.size)

    def squares(self, space: Space) -> Squares | None:
        """The loss as a sum of squares, if that is all the task is."""
        program = self.program(space, self.lowered.differentiable)
        if program is None or program.constraints or program.root or program.doubts:
            return None
        return self.with_precision(as_squares(program), space)

    def with_precision(self, squares: Squares | None, space: Space) -> Squares | None:
        """The task's own squares, with the precision of the data that they stand for."""
        if squares is None or not self.error:
            return squares
        data = self.data(space, explicit=True)
        assert data is not None
        return replace(squares, precision=data.column_errors(squares.columns))

    def localized(self, space: Space) -> Self:
        """The same, with every variable outside `space` as a local one."""
        return replace(
            self,
            variables=[v for v in self.variables if v.id in space.offsets],
            local=self.local + [v for v in self.variables if v.id not in space.offsets],
        )

    def with_local(self, fresh: Mapping[int, cp.Variable]) -> Self:
        """The same, with other variables in place of the local ones with these ids."""
        loss, *constraints = trees.substitute([self.loss, *self.constraints], fresh)
        result = self.of(loss, constraints, [fresh.get(v.id, v) for v in self.local])
        result.space = self.space
        return result


def local_variables(local: Any) -> list[cp.Variable]:
    local = [local] if isinstance(local, cp.Variable) else local
    local = arguments.listed(local, "local", "variables")
    if not all(isinstance(variable, cp.Variable) for variable in local):
        raise TaskError("local must list CVXPY variables.")
    return local


def _bounded(variables: list[cp.Variable]) -> list[cp.Variable]:
    return [variable for variable in variables if variable.bounds is not None]


def _scalar(loss: Any) -> cp.Expression:
    if isinstance(loss, numbers.Real):
        return cp.Constant(float(loss))
    if isinstance(loss, cp.Minimize):
        loss = loss.args[0]
    if not isinstance(loss, cp.Expression):
        advice = " Call it first, or pass it in a list to learn_all." if callable(loss) else ""
        raise TaskError(
            f"a task must be an icl.Task or a scalar CVXPY expression; got {type(loss).__name__}."
            + advice
        )
    if loss.size != 1:
        trees.walk([loss])  # too deep a tree cannot be printed
        raise TaskError(
            f"the loss must be a scalar, and {trees.show(loss)} has shape {loss.shape}. Add its "
            "entries up with cp.sum or cp.mean."
        )
    return loss if loss.shape == () else cp.sum(loss)

"""The user's variables, and their points as flat vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from icl_opt.errors import TaskError
from icl_opt.geometry.matrices import Array
from icl_opt.modeling.data import without_tensor
from icl_opt.modeling.lowering.trees import as_array
from icl_opt.modeling.lowering.variables import check_variable, is_same, too_many_unknowns
from icl_opt.program import Program
from icl_opt.tolerances import MAX_UNKNOWNS

Variables: TypeAlias = "cp.Variable | Sequence[cp.Variable]"
Point: TypeAlias = Any  # an array of the variable's shape, or a list of them


class PointList(list[Array]):
    """A point of several variables, which remembers whose values it holds."""

    variables: Sequence[cp.Variable] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class Space:
    """One or several variables, laid out in a row, each by rows."""

    def __init__(self, w: Variables) -> None:
        variables = list(w) if isinstance(w, list | tuple) else [w]
        for variable in variables or [w]:
            if not isinstance(variable, cp.Variable) or 0 in variable.shape:
                raise TaskError(
                    "w must be a CVXPY Variable with at least one entry, or a list of them; "
                    f"got {type(variable).__name__}."
                )
        self.variables: list[cp.Variable] = [check_variable(variable) for variable in variables]
        ends = np.cumsum([0, *(variable.size for variable in self.variables)]).tolist()
        self.size: int = ends[-1]
        if self.size > MAX_UNKNOWNS:
            raise too_many_unknowns("w", self.size)
        self._by_id = {variable.id: variable for variable in self.variables}
        self.offsets: dict[int, int] = {
            v.id: at for v, at in zip(self.variables, ends, strict=False)
        }
        if len(self.offsets) < len(variables):
            raise TaskError("w lists a variable twice. List each once.")

    def __deepcopy__(self, memo: dict[int, Any]) -> Space:
        """A copy of a learner is over the same variables, so that it takes the same tasks."""
        memo.update({id(variable): variable for variable in self.variables})
        return self

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(map(int, variable.shape)) for variable in self.variables]

    def holds(self, variable: cp.Variable) -> bool:
        return variable.id in self._by_id and is_same(self._by_id[variable.id], variable)

    def vector(self) -> cp.Expression:
        parts = [v if v.ndim == 1 else cp.vec(v, order="C") for v in self.variables]
        return parts[0] if len(parts) == 1 else cp.hstack(parts)

    def flatten(self, point: Point) -> Array:
        count = len(self.variables)
        listed = isinstance(point, list | tuple) and len(point) == count
        try:
            if count == 1 and not (listed and np.shape(point[0]) == self.shapes[0]):
                point = [point]
            arrays = [as_array(without_tensor(part)) for part in point]
        except (TypeError, ValueError):
            raise TaskError(
                f"a point must be arrays of numbers, of shapes {self.shapes}."
            ) from None
        shapes = [array.shape for array in arrays]
        if len(shapes) != count or any(
            got != wanted and not (array.size == variable.size == 1)
            for got, wanted, array, variable in zip(
                shapes, self.shapes, arrays, self.variables, strict=True
            )
        ):
            raise TaskError(f"a point must have the shapes {self.shapes}; got {shapes}.")
        vector = np.concatenate([array.ravel() for array in arrays])
        if not np.isfinite(vector).all():
            raise TaskError("the point holds NaN or infinity.")
        return vector

    def values(self, vector: Array) -> dict[int, Array]:
        """Each variable's part of the vector, by its id."""
        return {
            v.id: vector[self.offsets[v.id] :][: v.size].reshape(v.shape).copy()
            for v in self.variables
        }

    def point(self, vector: Array) -> Point:
        arrays = PointList(self.values(vector).values())
        arrays.variables = self.variables
        return arrays[0] if len(arrays) == 1 else arrays

    def assign(self, vector: Array) -> None:
        for variable, value in zip(self.variables, self.values(vector).values(), strict=True):
            if variable.num_attributes:
                with suppress(RuntimeError):  # CVXPY cannot project onto some mixtures of them
                    value = variable.project(value, sparse_path=True)
            variable.save_value(value)

    def columns(self, variables: Sequence[cp.Variable]) -> Array:
        """Where the entries of `variables` lie."""
        spans = [self.offsets[v.id] + np.arange(v.size) for v in variables]
        return np.concatenate([np.zeros(0, dtype=int), *spans])

    def place(self, program: Program, variables: Sequence[cp.Variable]) -> Program:
        """A program over `variables` as one over this space."""
        if [v.id for v in variables] == list(self.offsets):
            return program
        places = np.append(self.columns(variables), self.size + np.arange(program.extra))
        return program.placed(places, self.size, program.extra)


def snapshot(variables: Sequence[cp.Variable]) -> list[tuple[cp.Variable, Any]]:
    # The public property converts sparse values, and checks attributes when it is set.
    return [(variable, variable._value) for variable in variables]  # noqa: SLF001


def restore(saved: list[tuple[cp.Variable, Any]]) -> None:
    for variable, value in saved:
        variable._value = value  # noqa: SLF001 (see `snapshot`)


@contextmanager
def values_kept(variables: Sequence[cp.Variable]) -> Iterator[None]:
    """Undo what a solve does to the variables' values."""
    saved = snapshot(variables)
    try:
        yield
    finally:
        restore(saved)

"""Turning a per-sample loss into a family of tasks."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from icl_opt.errors import ICLError, TaskError, naming
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array, dense
from icl_opt.modeling.arguments import listed
from icl_opt.modeling.data import (
    Rounded,
    as_integers,
    as_rounded,
    as_rows,
    as_weights,
    read_only,
    without_tensor,
)
from icl_opt.modeling.declaration import local_variables
from icl_opt.modeling.frames import check_indices, columns_of, in_order
from icl_opt.modeling.lowering.copies import (
    copied,
    errors_of,
    factor_constant,
    own_constant,
    roundings_of,
)
from icl_opt.modeling.lowering.trees import given_name, rewrite, show, substitute, walk
from icl_opt.modeling.number_types import checked_precision, relative_errors
from icl_opt.modeling.task import Source, Task, as_task, declaration_of, describe

Family = Callable[..., Task]


@overload
def family(function: Callable[..., Any], *, integer: Sequence[str] = ()) -> Family: ...
@overload
def family(*, integer: Sequence[str] = ()) -> Callable[[Callable[..., Any]], Family]: ...
def family(function: Callable[..., Any] | None = None, *, integer: Sequence[str] = ()) -> Any:
    """Make a task family of a function `(w, *data, **settings)`.

    The function gives one loss per sample, and the family's task is their mean. Its data are
    positional, with samples on axis 0, and reach it as float64 arrays; its settings are keywords.
    Or it gives a whole `Task`, and its data may then have any lengths. Every family also accepts
    `name`, `sample_weight` (a weighted mean), `penalty` (a convex expression added to the mean),
    `local` (variables of the task's own, as for a `Task`) and `precision` (the relative error of
    the data, by default that of each array's type).

    Args:
        function: The function to decorate.
        integer: The names of the data that must be whole numbers, and reach it as integers.
    """
    if function is None:
        return functools.partial(family, integer=integer)
    if not callable(function):
        raise TaskError(f"family decorates a function; got {function!r}. Pass integer= by keyword.")
    signature = inspect.signature(function)
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    parameters = [p for p in signature.parameters.values() if p.kind in positional]
    with naming(f"the family {function.__name__}"):
        whole = [integer] if isinstance(integer, str) else listed(integer, "integer", "names")
        known = [parameter.name for parameter in parameters[1:]]
        if unknown := [name for name in whole if name not in known]:
            raise TaskError(f"integer names {unknown[0]!r}, and its data are {', '.join(known)}.")

    @functools.wraps(function)
    def declare(
        *args: Any,
        name: Any = None,
        sample_weight: Any = None,
        penalty: Any = None,
        local: Any = None,
        precision: Any = None,
        **settings: Any,
    ) -> Task:
        with naming(describe(name) if name is not None else f"the {function.__name__} task"):
            if "precision" in signature.parameters and precision is not None:
                settings["precision"], precision = precision, None  # the family's own argument
            if "local" in signature.parameters and local is not None:
                settings["local"], local = local, None
            try:
                signature.bind(*args, **settings)
            except TypeError as error:
                raise TaskError(
                    f"{error}. Call it as {function.__name__}{_plain(signature)}."
                ) from None
            # Data may be passed by keyword too; a parameter with a default is then a setting.
            given = [settings.pop(p.name) for p in parameters[len(args) :] if p.default is p.empty]
            w, *data = *args, *given
            names = [p.name for p in parameters[1:]] + [
                f"argument {k + 2}" for k in range(len(parameters) - 1, len(data))
            ]
            fixed = {key: _frozen(value) for key, value in settings.items()}
            recipe = Recipe(
                function,
                _frozen(w),
                names,
                fixed,
                _frozen(penalty),
                name,
                tuple(whole),
                checked_precision(precision),
                () if local is None else local_variables(local),
            )
            return recipe.on(*data, sample_weight=sample_weight)

    return declare


def _plain(signature: inspect.Signature) -> str:
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return str(inspect.Signature(bare))


def _frozen(value: Any) -> Any:
    if isinstance(value, cp.Expression):
        return copied([value])[0]
    value = without_tensor(value)
    if type(value) in (list, tuple, set):
        return type(value)(map(_frozen, value))
    if isinstance(value, dict):
        result = value.copy()
        result.update({key: _frozen(item) for key, item in value.items()})
        return result
    is_array = sp.issparse(value) or (hasattr(value, "__array__") and hasattr(value, "copy"))
    return value.copy() if is_array else value


def _is_unknown(value: Any) -> bool:
    return isinstance(value, cp.Expression) and not value.is_constant()


@dataclass(frozen=True)
class Recipe:
    """All of a family's call, so that its task can be declared again on other rows."""

    function: Callable[..., Any]
    w: Any
    names: Sequence[str]
    settings: dict[str, Any]
    penalty: Any
    name: Any
    integer: Sequence[str] = ()
    precision: float | None = None
    local: Sequence[cp.Variable] = ()
    data: Sequence[Any] = ()
    weights: Array | None = None
    errors: Sequence[Array] = ()
    columns: Sequence[tuple[str, ...] | None] = ()

    def __getstate__(self) -> dict[str, Any]:
        # The decorator takes the function's name, so pickle finds the family there instead.
        owner = getattr(inspect.getmodule(self.function), self.function.__name__, None)
        return vars(self) | (
            {"function": owner} if getattr(owner, "__wrapped__", None) is self.function else {}
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            state, function=getattr(state["function"], "__wrapped__", state["function"])
        )

    def renamed(self, fresh: Mapping[int, cp.Variable]) -> Recipe:
        """The call with other variables in place of those with these ids."""

        def own(value: Any) -> Any:
            return substitute([value], fresh)[0] if isinstance(value, cp.Expression) else value

        settings, local = {k: own(v) for k, v in self.settings.items()}, list(map(own, self.local))
        return replace(
            self, w=own(self.w), settings=settings, penalty=own(self.penalty), local=local
        )

    def on(self, *data: Any, sample_weight: Any = None, penalty: Any = ...) -> Task:
        with naming(
            describe(self.name) if self.name is not None else f"the {self.function.__name__} task"
        ):
            if self.data and len(data) != len(self.data):
                raise TaskError(
                    f"it takes {', '.join(self.names[: len(self.data)])}; got {len(data)} arrays."
                )
            check_indices(dict(zip(self.names, data, strict=False), sample_weight=sample_weight))
            known = list(self.columns) or [None] * len(data)
            data = tuple(map(in_order, data, known, self.names))
            columns = [columns_of(a) or own for a, own in zip(data, known, strict=True)]
            arrays, errors = self._arrays(data)
            recipe = replace(self, data=arrays, weights=None, errors=errors, columns=columns)
            if penalty is not ...:
                recipe = replace(recipe, penalty=_frozen(penalty))
            if sample_weight is not None:
                recipe = replace(recipe, weights=as_weights(sample_weight, recipe.samples()))
            return recipe.task()

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        pairs = zip(self.names, self.data, strict=False)
        return {name: array.shape for name, array in pairs if not _is_unknown(array)}

    def _lengths(self) -> set[int]:
        return {shape[0] for shape in self._shapes().values()}

    def samples(self) -> int:
        """The number of rows that all the data have."""
        if len(lengths := self._lengths()) > 1 or 0 in lengths:
            found = ", ".join(f"{name} has shape {shape}" for name, shape in self._shapes().items())
            raise TaskError(f"the data must have the same number of rows, at least one: {found}.")
        return lengths.pop()

    def subset(self, rows: Any) -> Task:
        with naming(describe(self.name)):
            picked = as_rows(rows, self.samples())
        data = [
            array if _is_unknown(array) else Rounded(array[picked], errors)
            for array, errors in zip(self.data, self.errors, strict=True)
        ]
        return self.on(*data, sample_weight=None if self.weights is None else self.weights[picked])

    def _read(self, value: Any, name: str) -> Rounded:
        if _is_unknown(value):
            return Rounded(_frozen(value), np.zeros(()))
        if name in self.integer:
            value = value.values if isinstance(value, Rounded) else value
            return Rounded(as_integers(value, name), np.zeros(()))
        return as_rounded(value, name, self.precision)

    def _arrays(self, data: Sequence[Any]) -> tuple[list[Any], list[Array]]:
        read = list(map(self._read, data, self.names))
        arrays, errors = [each.values for each in read], [each.errors for each in read]
        shapes = [array.shape for array in arrays if not _is_unknown(array)]
        if not shapes:
            raise TaskError("a family needs data: at least one array after w.")
        unknowns = self.w if isinstance(self.w, list | tuple) else [self.w]
        is_aligned = len({shape[0] for shape in shapes}) == 1
        if (
            len(shapes) > 1
            and is_aligned
            and all(getattr(part, "ndim", 0) < 2 for part in unknowns)
        ):
            last = arrays[-1]  # a column of targets, for predictions that are a vector
            if not _is_unknown(last) and last.shape[1:] == (1,):
                arrays[-1], errors[-1] = dense(last).ravel(), np.asarray(errors[-1].max())
        return arrays, errors

    def _with_errors(self, roots: list[Any]) -> list[Any]:
        """Copied trees, in which the constants that were made of the data have those errors."""
        given = [self.w, *self.settings.values(), *self.data]
        given = [p for item in given for p in (item if type(item) in (list, tuple) else [item])]
        known = {id(node) for node in walk(p for p in given if isinstance(p, cp.Expression))}

        def change(node: Any, _: list[Any]) -> Any:
            if not isinstance(node, cp.Constant) or id(node) in known:
                return None
            errors = self._errors_of(node.value)
            if errors_of(node) is None:  # a copy that no task has yet
                node.icl_errors = errors
            elif errors.max() > errors_of(node).max():
                return factor_constant(node.value, roundings_of(node), errors, given_name(node))
            return None

        return rewrite(roots, change)

    def _errors_of(self, value: Any) -> Array:
        """Those of the array that a constant is; or else the worst of those it can be made of."""
        if not np.ndim(value) or not any(errors.any() for errors in self.errors):
            return np.zeros(())
        pairs = [
            pair for pair in zip(self.data, self.errors, strict=True) if not _is_unknown(pair[0])
        ]
        for array, errors in pairs:
            if mx.are_equal(array, value):
                return errors
        sources = [pair for pair in pairs if pair[0].ndim >= value.ndim] or pairs
        worst = max(errors.max() for _, errors in sources)
        return np.asarray(worst * (relative_errors(value, worst, is_type=False) > 0))

    def task(self) -> Task:
        lengths = self._lengths()
        samples = self.samples() if len(lengths) == 1 or 0 in lengths else None
        try:
            result = self.function(self.w, *map(read_only, self.data), **self.settings)
        except (ValueError, IndexError) as error:
            if samples is None and not isinstance(error, IndexError):
                self.samples()  # unequal lengths are the likely cause
            if isinstance(error, ICLError) or (isinstance(error, IndexError) and not self.integer):
                raise
            shapes = "".join(
                f", {n} has shape {a.shape}" for n, a in zip(self.names, self.data, strict=False)
            )
            raise TaskError(
                f"{error} (w has shape {getattr(self.w, 'shape', 'of a list')}{shapes})."
            ) from error
        own: dict[str, Any] = {"local": self.local}
        if isinstance(result, Task):
            if self.weights is not None:
                raise TaskError(
                    "sample_weight needs one loss per sample, and this family gives a whole Task."
                )
            result = as_task(result, self.precision)
            loss, *constraints = self._with_errors([result.loss, *result.constraints])
            losses, own = None, {"constraints": constraints, "local": [*result.local, *self.local]}
        else:
            if getattr(result, "size", 0) == 1 and samples != 1:
                raise TaskError(
                    "a family must give one loss per sample, and this gives a scalar. If it is not "
                    "a mean over samples, return icl.Task(loss)."
                )
            (losses,) = self._with_errors([_frozen(_per_sample(result, samples := self.samples()))])
            loss = (
                cp.sum(losses) / own_constant(samples)
                if self.weights is None
                else own_constant(self.weights / self.weights.sum(), "p") @ losses
            )
        if self.penalty is not None:
            if (
                not isinstance(self.penalty, cp.Expression | float | int)
                or np.prod(np.shape(self.penalty)) != 1
            ):
                raise TaskError(
                    f"penalty must be a scalar CVXPY expression; got {show(self.penalty)}."
                )
            loss = loss + self.penalty
        name = result.name if self.name is None and isinstance(result, Task) else self.name
        task = Task(loss, name=name, samples=samples, **own)
        declaration_of(task).source = self.source(losses)
        return task

    def source(self, losses: cp.Expression | None) -> Source:
        facts = self.data, self.w, self.columns, self.names
        return Source(losses, self.subset, self.on, *facts, self)


def _per_sample(losses: Any, samples: int) -> cp.Expression:
    if not isinstance(losses, cp.Expression):
        raise TaskError(
            f"a family must return a CVXPY expression or a Task; got {type(losses).__name__}."
        )
    if losses.size != samples or losses.shape[:1] not in ((samples,), ()):
        raise TaskError(
            f"a family must give one loss per sample, of shape {(samples,)}; got {losses.shape}. "
            "Sum over outputs only, and flatten a column of targets."
        )
    return losses if losses.shape == (samples,) else cp.reshape(losses, (samples,), order="C")

"""How much a learner carries from one step to the next."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from icl_opt.geometry import matrices as mx
from icl_opt.learners.base import Learner, state_of
from icl_opt.learners.ideal import IdealLearner
from icl_opt.learners.records import Record
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.solution_set import SolutionSet
from icl_opt.modeling.task import Task


def carried_bytes(learner: Learner) -> int:
    """The bytes of the point or the set that the next step starts from, and of all that is kept."""
    state = state_of(learner)
    own = [value for name, value in vars(learner).items() if name not in ("w", "domain")]
    arrays = [part for part in state.carried if isinstance(part, np.ndarray)]
    is_ideal = isinstance(learner, IdealLearner)
    point = 0 if is_ideal and state.point is None else 8 * state.space.size
    sets = [state.solutions] if is_ideal else []
    return point + sum(_sizes([state.past, own, arrays, sets], set()))


def held_bytes(model: Any) -> int:
    """The bytes of the arrays in any object's attributes, and in theirs."""
    total, pending, seen = 0, [model], set()
    while pending:
        value = pending.pop()
        if id(value) in seen or inspect.ismodule(value) or inspect.isclass(value):
            continue
        seen.add(id(value))
        if isinstance(value, Learner):
            total += carried_bytes(value)
        elif sp.issparse(value):
            total += mx.nbytes(mx.sparse(value))
        elif isinstance(size := getattr(value, "nbytes", None), int) and value is not model:
            total += size
        else:
            pending += [*_parts(value), *getattr(value, "__dict__", {}).values()]
    return total


def _sizes(values: Iterable[Any], seen: set[int]) -> Iterator[int]:
    """The size of each array and set within the values, once."""
    for value in values:
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray | SolutionSet):
            yield value.nbytes
        elif sp.issparse(value):
            yield mx.nbytes(mx.sparse(value))
        else:
            yield from _sizes(_parts(value), seen)


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, Record):  # its set counts once it has been asked for
        return value.task, vars(value).get("solutions")
    if isinstance(value, Task):
        return value.loss, value.constraints
    if isinstance(value, cp.Constant):
        return (value.value,)
    if isinstance(value, cp.Expression | cp.Constraint):
        return [node for node in trees.walk([value]) if isinstance(node, cp.Constant)]
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple | set | deque) else ()

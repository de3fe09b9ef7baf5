"""Which variables are accepted, and which are the same one.

CVXPY tells variables apart by their ids, and counts these from 1 in every process. An unpickled
variable may therefore share its id with a stranger. So each variable gets a random tag as well.
"""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
from cvxpy.lin_ops.lin_utils import ID_COUNTER

from icl_opt.errors import TaskError
from icl_opt.tolerances import MAX_UNKNOWNS


@dataclass(frozen=True)
class _Tag:
    value: bytes
    is_native: bool = field(default=True, compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled_tag, (self.value, ID_COUNTER.count)


_DISCRETE = "only continuous variables have convex sets of minimizers. Drop that attribute."
_REFUSED = {
    "boolean": _DISCRETE,
    "integer": _DISCRETE,
    "complex": "only real variables are supported. Write it as A + iB, with real A and B.",
    "imag": "only real variables are supported. Write it as iB, with a real B.",
    "hermitian": (
        "only real variables are supported. Write it as A + iB, with A symmetric and B == -B.T. "
        "It is positive semidefinite if cp.bmat([[A, -B], [B, A]]) >> 0."
    ),
}


def _unpickled_tag(value: bytes, next_id: int) -> _Tag:
    """The tag. From now on CVXPY gives out no id that the same pickle can hold."""
    ID_COUNTER.count = max(ID_COUNTER.count, next_id)
    return _Tag(value, False)


def _tag(variable: cp.Variable) -> _Tag:
    fields = vars(variable)
    return fields.get("icl_tag") or fields.setdefault("icl_tag", _Tag(os.urandom(8)))


def is_same(first: cp.Variable, second: cp.Variable) -> bool:
    """Whether the two are one variable, or copies of one that went through a pickle."""
    return first is second or (first.id == second.id and _tag(first) == _tag(second))


def is_alias(first: cp.Variable, second: cp.Variable) -> bool:
    """Whether two variables of this process were given one id, with `var_id`."""
    is_native = _tag(first).is_native and _tag(second).is_native
    return is_native and first.shape == second.shape and not is_same(first, second)


def stand_in(variable: cp.Variable, attributes: dict[str, Any]) -> cp.Variable:
    """A variable that counts as the same one, with some other attributes."""
    name = variable.name()
    result = cp.Variable(variable.shape, name, variable.id, **variable.attributes | attributes)
    result.icl_tag = _tag(variable)
    return result


def check_variable(variable: cp.Variable) -> cp.Variable:
    """The variable, tagged, if it is real, continuous and of a usable size."""
    attributes = variable.attributes
    for kind, advice in _REFUSED.items():
        if attributes.get(kind) is not False and attributes.get(kind) is not None:
            raise TaskError(f"the variable {variable.name()} is {kind}, and {advice}")
    if (count := math.prod(map(int, variable.shape))) > MAX_UNKNOWNS:
        raise too_many_unknowns(f"the variable {variable.name()}", count)
    _tag(variable)
    return variable


def too_many_unknowns(subject: str, count: int) -> TaskError:
    return TaskError(
        f"{subject} has {count:,} entries, past the limit of {MAX_UNKNOWNS:,}. Use fewer unknowns."
    )

"""The errors and warnings of the package."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from icl_opt.tolerances import COMPUTED_ZERO, NEAR_MISS

# A step runs inside decorators from these modules, whose frames are not the user's either.
_NOT_THE_USERS = (str(Path(__file__).parent), contextlib.__file__, functools.__file__)


_SUBJECT: ContextVar[str] = ContextVar("icl_opt_subject", default="")


class Miss(NamedTuple):
    """By how much some conditions contradict each other, and what share of their terms that is."""

    amount: float
    share: float

    @property
    def advice(self) -> str:
        """A sentence for a near miss, which rounded data could explain; and else nothing."""
        if self.share <= NEAR_MISS:
            enough = 10.0 ** math.ceil(math.log10(self.share))
            return (
                f" It is a near miss, by {self.amount:.2g}, a share of {self.share:.1g}. If the "
                f"data are rounded, give their relative error, such as precision={enough:.0e}."
            )
        if self.amount <= COMPUTED_ZERO:
            return (
                f" It is a near miss, by {self.amount:.2g}. If that is a computed 0, set it to 0: "
                "precision= covers only errors that are small beside their own entries."
            )
        return ""


class ICLError(Exception):
    """The base of every error that icl-opt raises."""

    _named = False

    def __str__(self) -> str:
        return printable_lines(super().__str__())


class TaskError(ICLError, ValueError):
    """A declaration or an argument is wrong, or past a stated limit."""


class NoMinimizerError(ICLError):
    """The loss is unbounded below on the current set, or its infimum is not attained.

    Attributes:
        infimum: The value that the loss approaches; minus infinity if it is unbounded.
        direction: A point d such that the loss keeps falling along x + t·d, which stays feasible.
            `None` if the way down is curved, or no such direction was checked.
    """

    def __init__(self, message: str, infimum: float = -math.inf, direction: Any = None) -> None:
        super().__init__(message)
        self.infimum, self.direction = infimum, direction


class InfeasibleError(ICLError):
    """The domain, an intersection or a step is empty.

    Attributes:
        min_slack: For a relaxed step, the least common slack that admits a point. For
            `constrained`, the least amount to add to every bound. Otherwise `None`.
    """

    _rows: Any = None
    _certificate: Any = None
    _miss: Miss | None = None

    def __init__(self, message: str, min_slack: float | None = None) -> None:
        super().__init__(message)
        self.min_slack = min_slack
        self._find: Callable[[], list[tuple[Any, Any]]] = list

    def __reduce__(self) -> tuple[Any, ...]:
        # CVXPY's objects mean nothing in another process; the message names them.
        state = {
            key: value
            for key, value in vars(self).items()
            if key not in ("_find", "_certificate", "constraints")
        }
        return type(self), self.args, state

    @cached_property
    def constraints(self) -> list[tuple[Any, Any]]:
        """Pairs of a declared constraint and a boolean mask of its entries. Together they cannot
        be met, and without any one entry they can. Empty if the cause lies elsewhere."""
        return self._find()


class ConflictError(ICLError):
    """Assumption 1 fails: the task shares no minimizer with the earlier ones.

    Attributes:
        excess: How far the task's least loss on the earlier set lies above its own optimum.
    """

    def __init__(self, message: str, excess: float = math.nan) -> None:
        super().__init__(message)
        self.excess = excess


class NotApplicableError(ICLError):
    """The hypotheses of a form or a method are unmet."""


class SolverError(ICLError):
    """No answer passed its check."""


class TimeLimitError(SolverError):
    """The `time_limit` ran out."""


class StateFileError(ICLError):
    """A state file cannot be read, or a state cannot be written."""


class ConflictWarning(UserWarning):
    """Assumption 1 fails, and the earlier tasks won."""


class InexactWarning(UserWarning):
    """A set is held to a tolerance, or rests on a decision that was too close to call."""


class DataWarning(UserWarning):
    """The data are ambiguous. It says how they were read, and how to get the other reading."""


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that a terminal obeys none of them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def explain(
    error: InfeasibleError, sentence: str, find: Callable[[], list[tuple[Any, Any]]] = list
) -> None:
    """Add to an error's message, and say how to find its `constraints`."""
    error.args = (f"{error.args[0]} {sentence}".rstrip(), *error.args[1:])
    error._find = find  # noqa: SLF001


def no_minimizer(
    infimum: float, direction: Any = None, along: str = "", is_classifier: bool = False
) -> NoMinimizerError:
    """The error for a loss that approaches `infimum` and never reaches it.

    Args:
        along: The direction in words.
    """
    along = f" along {along}" if along else ""
    if infimum == -math.inf:
        cause = f"is unbounded below{along}. Look for a wrong sign, or try a bounded domain."
    else:
        cause = f"approaches {infimum:.6g} only as the point runs off to infinity{along}. " + (
            "Some of the data are separable, or a class has no samples. Try a bounded domain, a "
            "hinge loss, or a penalty with RelaxedLearner."
            if is_classifier
            else "Try a bounded domain, or a penalty."
        )
    return NoMinimizerError(f"there is no minimizer: the loss {cause}", infimum, direction)


def empty_set(
    rows: Any = None, certificate: Any = None, miss: Miss | None = None
) -> InfeasibleError:
    error = InfeasibleError("no point meets all the constraints." + (miss.advice if miss else ""))
    error._rows, error._certificate, error._miss = rows, certificate, miss  # noqa: SLF001
    return error


def miss_of(error: ICLError) -> Miss | None:
    """By how much the certificate of an `InfeasibleError` misses, if that is known."""
    return getattr(error, "_miss", None)


def certificate_of(error: InfeasibleError) -> Any:
    """The record that proved an error, if it has one."""
    return error._certificate  # noqa: SLF001


def certificate_rows(error: InfeasibleError) -> Any:
    """The origins of the rows in an error's certificate, if they are known."""
    return error._rows  # noqa: SLF001


@contextlib.contextmanager
def naming(subject: str) -> Iterator[None]:
    """Put `subject` in front of the message of any error of ours that names nothing yet.

    Where the machine has less memory or stack than the limits allow for, that is such an error too.
    """
    token = _SUBJECT.set(subject)
    try:
        try:
            yield
        except MemoryError as error:
            raise TaskError(
                "this needs more memory than the machine has. Use fewer unknowns or fewer rows."
            ) from error
        except RecursionError:
            raise TaskError(
                "the expression is nested too deep for this. Build it with matrix operations, or "
                "raise the limit by sys.setrecursionlimit."
            ) from None
    except ICLError as error:
        if not error._named:  # noqa: SLF001
            error.args = (f"{subject}: {error.args[0]}", *error.args[1:])
            error._named = True  # noqa: SLF001
        raise
    finally:
        _SUBJECT.reset(token)


def warn_of_data(message: str) -> None:
    """Give a `DataWarning` about the subject of the innermost `naming`."""
    warn(f"{_SUBJECT.get() or 'the task'}: {message}", DataWarning)


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the first line of the call stack that is the user's."""
    frame: FrameType | None = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable_lines(message), category, stacklevel=level)

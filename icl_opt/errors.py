"""The errors and warnings of the package."""

from __future__ import annotations

import contextlib
import inspect
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

# A step runs inside a decorator from contextlib, whose frame is no more the user's than ours are.
_NOT_THE_USERS = (str(Path(__file__).parent), contextlib.__file__)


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
    """

    def __init__(self, message: str, infimum: float = -math.inf) -> None:
        super().__init__(message)
        self.infimum = infimum


class InfeasibleError(ICLError):
    """The domain, an intersection or a step is empty.

    Attributes:
        min_slack: For a relaxed step, the least common slack that admits a point. For
            `constrained`, the least amount to add to every bound. Otherwise `None`.
    """

    def __init__(self, message: str, min_slack: float | None = None) -> None:
        super().__init__(message)
        self.min_slack = min_slack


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


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that a terminal obeys none of them."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def no_minimizer(infimum: float) -> NoMinimizerError:
    """The error for a loss that approaches `infimum` and never reaches it."""
    cause = (
        "the loss is unbounded below"
        if infimum == -math.inf
        else f"the loss approaches {infimum:.6g} only as the point runs off to infinity "
        "(for a classifier: some of the data are separable)"
    )
    return NoMinimizerError(
        f"there is no minimizer: {cause}. Try a bounded domain, a hinge loss, or a penalty "
        "with RelaxedLearner.",
        infimum,
    )


def empty_set() -> InfeasibleError:
    return InfeasibleError("no point meets all the constraints.")


@contextlib.contextmanager
def naming(subject: str) -> Iterator[None]:
    """Put `subject` in front of the message of any error of ours that names nothing yet.

    Where the machine has less memory than the limits allow for, that becomes such an error too.
    """
    try:
        try:
            yield
        except MemoryError as error:
            raise TaskError(
                "this needs more memory than the machine has. Use fewer unknowns or fewer rows."
            ) from error
    except ICLError as error:
        if not error._named:  # noqa: SLF001
            error.args = (f"{subject}: {error.args[0]}", *error.args[1:])
            error._named = True  # noqa: SLF001
        raise


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the first line of the call stack that is the user's."""
    frame: FrameType | None = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable_lines(message), category, stacklevel=level)

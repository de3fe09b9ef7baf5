"""Whole states: the tables that their parts share, and the way to and from a file."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from icl_opt.errors import ICLError, StateFileError
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solution_set import SolutionSet, public_set, set_of
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import Task
from icl_opt.storage.container import read_arrays, write_arrays
from icl_opt.storage.document import Document, Field, Json, open_document
from icl_opt.storage.expressions import ExpressionReader, ExpressionWriter
from icl_opt.storage.sets import SetWriter, read_sets
from icl_opt.storage.tasks import read_task, write_task

FilePath: TypeAlias = "str | os.PathLike[str]"


class Writer:
    """Collects the variables, expressions, sets and tasks of one state."""

    def __init__(self, document: Document, space: Space) -> None:
        self.document, self.space = document, space
        self.expressions = ExpressionWriter(document, space)
        self.sets = SetWriter(document, space, self.expressions)
        self._tasks: dict[int, tuple[int, Task, Json]] = {}

    def task(self, task: Task) -> int:
        if id(task) not in self._tasks:
            entry = write_task(task, self.document, self.expressions)
            self._tasks[id(task)] = len(self._tasks), task, entry
        return self._tasks[id(task)][0]

    def solved(self, solutions: ConvexSet) -> int:
        """Add a set with its point, so that loading needs no solver."""
        _ = solutions.vector
        return self.sets.add(solutions)

    def fields(self) -> dict[str, Json]:
        tasks = [entry for _, _, entry in self._tasks.values()]
        return self.expressions.fields() | self.sets.fields() | {"tasks": tasks}


class Reader:
    """The tables of a file, over the variables that are `given` or else over new ones."""

    def __init__(self, header: Field, given: Space | None) -> None:
        # CVXPY warned of deprecated atoms and the like when they were first declared.
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            self.expressions = ExpressionReader(header, given)
            self.sets = read_sets(header, self.expressions)
            self.public_sets = [public_set(each) for each in self.sets]
            self.tasks = [read_task(field, self.expressions) for field in header["tasks"].items()]
        self.space, self.version = self.expressions.space, header["version"].integer(1)

    def solved(self, field: Field) -> SolutionSet:
        solutions = field.entry(self.public_sets)
        field.require(set_of(solutions).known is not None, "the number of a set with a point")
        return solutions


def save_set(solution_set: SolutionSet, path: FilePath) -> None:
    """Write a set to one file. On any failure an old file stays whole."""

    def write(document: Document) -> dict[str, Json]:
        writer = Writer(document, set_of(solution_set).space)
        return {"kind": "set", "set": writer.solved(set_of(solution_set)), **writer.fields()}

    save_state(path, write, lambda header: read_set(header, None))


def read_set(header: Field, given: Space | None) -> SolutionSet:
    return Reader(header, given).solved(header["set"])


def save_state(
    path: FilePath, write: Callable[[Document], Mapping[str, Json]], read: Callable[[Field], object]
) -> None:
    """Write a state, once `read` has shown that it can be loaded again."""
    with _reporting("cannot save to", path, "the state cannot be written") as name:
        document = Document()
        members = document.members(write(document))
        try:
            read(open_document(members))
        except StateFileError as error:
            cause = str(error).removeprefix("it is damaged: ")
            raise StateFileError(f"the file could not be loaded again: {cause}") from error
        write_arrays(name, members)


@contextmanager
def opened(path: FilePath) -> Iterator[Field]:
    """The header of a file. Whatever goes wrong while it is used is a `StateFileError`."""
    with _reporting("cannot load", path, "it is damaged") as name:
        yield open_document(read_arrays(name))


@contextmanager
def _reporting(action: str, path: FilePath, otherwise: str) -> Iterator[str]:
    try:
        name = os.fsdecode(path)
    except TypeError:
        raise StateFileError(f"path must be a file's name; got {type(path).__name__}.") from None
    try:
        yield name
    except Warning:  # the caller turned it into an error
        raise
    except StateFileError as error:
        raise StateFileError(f"{action} {name!r}: {error}") from error.__cause__
    except OSError as error:
        raise StateFileError(f"{action} {name!r}: {error.strerror or error}.") from error
    except MemoryError as error:
        raise StateFileError(f"{action} {name!r}: there is not enough memory.") from error
    except Exception as error:  # zipfile, NumPy and CVXPY have no common type for bad input
        cause = error if isinstance(error, ICLError) else f"{type(error).__name__}: {error}"
        raise StateFileError(f"{action} {name!r}: {otherwise}: {str(cause)[:400]}") from error

"""The tasks, and the samples in them, that keep a stream from having a common minimizer."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.deadline import limited
from icl_opt.display import Table, plain
from icl_opt.errors import (
    ICLError,
    InexactWarning,
    InfeasibleError,
    NoMinimizerError,
    TimeLimitError,
    naming,
    warn,
)
from icl_opt.geometry.matrices import Array
from icl_opt.modeling import arguments
from icl_opt.modeling.lowering.trees import as_array, evaluate
from icl_opt.modeling.reasons import wording
from icl_opt.modeling.reasons.infeasible import checked_domain
from icl_opt.modeling.reasons.shrinking import shrunk
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solving import advance, infimum_over, minimize_over
from icl_opt.modeling.space import Space, Variables, values_kept
from icl_opt.modeling.task import Task, as_task, check_labels, declaration_of, describe
from icl_opt.solvers.engines.backend import check_solver
from icl_opt.tolerances import BALANCED, CONTAINS

# Stop shrinking after this many deletions in a row have failed: the conflict needs many samples.
_PATIENCE = 40


@dataclass(frozen=True)
class Diagnosis:
    """Why some tasks have no common minimizer. It prints as a table.

    Attributes:
        steps: Tasks, numbered from 1, that have no common minimizer. Without any one of them, the
            others have.
        samples: For each of those steps, rows of its data. Cut down to these rows, the tasks still
            have no common minimizer. For a task that has none even alone, they are the rows whose
            loss keeps falling. The list is empty for a task that no family declared.
    """

    steps: list[int]
    samples: dict[int, list[int]]
    _names: list[Any] = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """The diagnosis as plain JSON."""
        return plain({"steps": self.steps, "samples": self.samples})

    def _table(self) -> Table:
        rows = [
            [step, name, wording.runs(np.array(own)) if (own := self.samples[step]) else None]
            for step, name in zip(self.steps, self._names, strict=True)
        ]
        several = "These tasks have no common minimizer. Without any one, the others have."
        footer = several if len(rows) > 1 else "This task has no minimizer, even alone."
        return Table(["step", "name", "rows"], rows, footer)

    def __str__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()


def diagnose(
    w: Variables,
    tasks: Iterable[Any],
    *,
    domain: Sequence[cp.Constraint] = (),
    solver: str | None = None,
    time_limit: float | None = None,
) -> Diagnosis | None:
    """Find the cause of a conflict; `None` if the tasks have a common minimizer.

    Args:
        w: A CVXPY variable, or a list of them. Its value is left alone.
        tasks: Tasks, expressions, or loaders `w -> task`.
        domain: Convex constraints on `w`.
        solver: A CVXPY solver to try first, where one is needed.
        time_limit: Seconds. If the steps are known by then, it gives the rows that it has not yet
            ruled out; else it raises `TimeLimitError`.
    """
    with naming("diagnose"), limited(arguments.time_limit(time_limit)):
        space, rules = Space(w), arguments.constraint_list(domain, "domain")
        with values_kept(space.variables):
            whole, stream = checked_domain(space, rules, check_solver(solver))[0], []
            for step, item in enumerate(arguments.listed(tasks, "tasks", "tasks"), 1):
                with naming(describe(item.name if isinstance(item, Task) else None, step)):
                    stream.append(as_task(item(w) if callable(item) else item))
                    declaration_of(stream[-1]).check(space)
            check_labels(stream, space)
            steps, doubts = conflicting_steps(whole, stream)
            if doubts:
                warn(f"the diagnosis is not exact: {'; '.join(doubts)}.", InexactWarning)
            if not steps:
                return None
            blamed = [stream[step - 1] for step in steps]
            rows = _samples(whole, blamed) if len(steps) > 1 else [_falling(whole, blamed[0])]
            samples = dict(zip(steps, rows, strict=True))
    return Diagnosis(steps, samples, [task.name for task in blamed])


def conflicting_steps(domain: ConvexSet, tasks: Sequence[Task]) -> tuple[list[int], list[str]]:
    """The earliest irreducible set of tasks that have no common minimizer; and any reasons why
    the sets that show it are not exact.

    Each round starts from the tasks that are known to be needed, and adds the others until one
    conflicts (Tamiz, Mardle and Jones, Computers and Operations Research 23, 1996).
    """
    needed: list[int] = []
    doubts: set[str] = set()

    def after(current: ConvexSet, step: int) -> ConvexSet | None:
        with naming(describe(tasks[step - 1].name, step)):
            found = _agreeing(current, domain, tasks[step - 1])
        doubts.update(found.reasons if found else ())
        return found

    common: ConvexSet | None = domain
    while common is not None:
        current: ConvexSet | None = common
        for step in range(1, needed[0] if needed else len(tasks) + 1):
            if (current := current and after(current, step)) is None:
                needed.insert(0, step)
                common = after(common, step)
                break
        else:  # only rounding can make the order matter, and then all earlier tasks are named
            needed, common = [*range(1, needed[0]), *needed] if needed else [], None
    return needed, sorted(doubts)


def _agreeing(current: ConvexSet, domain: ConvexSet, task: Task) -> ConvexSet | None:
    """The points of `current` that minimize the task over the domain, if there are any."""
    try:
        step = advance(current, domain, task)
    except (NoMinimizerError, InfeasibleError):
        return None
    return step.solutions if step.excess is None else None


def _falling(domain: ConvexSet, task: Task) -> list[int]:
    """For a task with no minimizer: the samples whose loss falls along its recession ray."""
    source, space = declaration_of(task).source, domain.space
    try:
        minimize_over(domain, task)
    except InfeasibleError:
        return []
    except NoMinimizerError as error:
        if source is not None and source.losses is not None and error.direction is not None:
            way = space.flatten(error.direction)
            start = as_array(evaluate(source.losses, space.values(domain.vector)))
            for length in np.logspace(-30, 30, 31):  # the direction's scale is not known
                moved = space.values(domain.vector + length * way)
                falls = np.nan_to_num(start - as_array(evaluate(source.losses, moved)))
                if np.any(falls > BALANCED * np.abs(start)):
                    return np.flatnonzero(falls > CONTAINS * falls.max()).tolist()
    return []


def _samples(domain: ConvexSet, tasks: list[Task]) -> list[list[int]]:
    counts = [0 if declaration_of(task).source is None else task.samples or 0 for task in tasks]
    pairs = np.array(
        [[k, row] for k, count in enumerate(counts) for row in range(count)], dtype=int
    ).reshape(-1, 2)
    subsets: dict[tuple[int, bytes], Task] = {}

    def rows_of(pairs: Array) -> list[Array]:
        return [pairs[pairs[:, 0] == k, 1] for k in range(len(tasks))]

    def conflict(pairs: Array) -> bool:
        """Whether it is sure that these rows have no common minimizer, for the same reason."""
        nonlocal subsets
        rows, current = rows_of(pairs), domain
        if any(count and not len(own) for count, own in zip(counts, rows, strict=True)):
            return False
        keys = [(k, own.tobytes()) for k, own in enumerate(rows)]
        try:
            subsets = {
                key: subsets.get(key) or (task.subset(own) if count else task)
                for key, task, own, count in zip(keys, tasks, rows, counts, strict=True)
            }
            for task in subsets.values():
                if (found := _agreeing(current, domain, task)) is None:
                    return infimum_over(domain, task)[1] is not None
                if not (current := found).exact:
                    break
        except TimeLimitError:
            raise
        except ICLError:
            pass
        return False

    def conflict_kept(fewer: Array) -> bool:
        nonlocal pairs
        pairs = fewer if conflict(fewer) else pairs
        return pairs is fewer

    with suppress(TimeLimitError):
        shrunk(pairs, conflict_kept, _PATIENCE)
    return [own.tolist() for own in rows_of(pairs)]

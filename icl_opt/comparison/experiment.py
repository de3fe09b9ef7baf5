"""A comparison repeated over seeds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from icl_opt.comparison.result import (
    MEASURES,
    Comparison,
    frame,
    has_order,
    is_gain,
    rows_of,
    status_of,
)
from icl_opt.display import Table, cell, plain
from icl_opt.errors import TaskError, naming
from icl_opt.geometry.matrices import Array
from icl_opt.learners import workers
from icl_opt.modeling import arguments
from icl_opt.plots import progress


def experiment(
    run: Callable[[Any], Comparison], seeds: Iterable[Any], *, executor: Any = None
) -> Experiment:
    """Repeat a comparison for each seed. What `run` raises is passed on, with its seed.

    Args:
        run: A function `seed -> Comparison`, with the same learners and metrics, and as many tasks
            and steps, each time. The order may differ.
        seeds: Such as `range(5)`.
        executor: A `concurrent.futures.Executor` or a Dask `Client` to call `run` on.

    Raises:
        TaskError: If an argument is wrong, or the comparisons do not match.
    """
    with naming("experiment"):
        if not callable(run):
            raise TaskError(f"run must be a function seed -> Comparison; got {run!r}.")
        if not (seeds := arguments.listed(seeds, "seeds", "seeds, such as range(5)")):
            raise TaskError("seeds is empty. Give at least one.")
        if executor is not None:
            workers.check_executor(executor)
    comparisons: list[Comparison] = []
    with ExitStack() as unfinished:
        futures = []
        for seed in seeds if executor is not None else ():
            futures.append(workers.submit(executor, run, seed))
            unfinished.callback(futures[-1].cancel)
        for place, seed in enumerate(seeds):
            try:
                result = futures[place].result() if futures else run(seed)
            except Exception as error:
                error.add_note(f"in the experiment's run for seed {seed!r}")
                raise
            with naming(f"experiment, seed {seed!r}"):
                comparisons.append(_matching(result, comparisons[0] if comparisons else result))
        unfinished.pop_all()
    return Experiment(seeds, comparisons)


def _matching(comparison: Any, first: Comparison) -> Comparison:
    if not isinstance(comparison, Comparison):
        kind = type(comparison).__name__
        raise TaskError(f"run must return the result of icl.compare; got {kind}.")
    facts: dict[str, Callable[[Comparison], Any]] = {
        "learners": set,
        "number of tasks": lambda each: len(each.names),
        "number of steps": lambda each: len(each.order),
        "metric": lambda each: [(name, is_gain(each.by(name))) for name in each.metrics],
    }
    for name, fact in facts.items():
        if fact(comparison) != fact(first):
            raise TaskError(
                f"every run must have the same {name}; got {fact(comparison)} after {fact(first)}."
            )
    return comparison


@dataclass(frozen=True, eq=False)
class Runs:
    """One learner's measures, which are those of a comparison, as arrays over the seeds."""

    scores: Array = field(repr=False)
    final: Array
    average: Array
    forgetting: Array
    backward_transfer: Array
    forward_transfer: Array
    seconds: Array
    nbytes: Array


class Experiment(Mapping[Any, Runs]):
    """Each learner's runs, by name. It prints as mean ± sample standard deviation.

    A learner that failed on any seed has no mean: that of the other seeds would flatter it. With
    several metrics, its runs and `plot` are those of the first.

    Attributes:
        seeds: As given.
        comparisons: One for each seed.
        metrics: The names of the metrics, for `by`.
    """

    def __init__(self, seeds: Sequence[Any], comparisons: Sequence[Comparison]) -> None:
        self.seeds, self.comparisons = list(seeds), list(comparisons)
        self.metrics = list(comparisons[0].metrics)

    def __getitem__(self, name: Any) -> Runs:
        runs = [comparison[name] for comparison in self.comparisons]
        keys = ("scores", *MEASURES)
        return Runs(**{key: np.array([getattr(run, key) for run in runs]) for key in keys})

    def __iter__(self) -> Iterator[Any]:
        return iter(self.comparisons[0])

    def __len__(self) -> int:
        return len(self.comparisons[0])

    def __repr__(self) -> str:
        return "\n\n".join(_table(self.by(metric)).text() for metric in self.metrics)

    @property
    def ok(self) -> bool:
        """Whether every learner took every step, on every seed."""
        return all(comparison.ok for comparison in self.comparisons)

    def by(self, name: str) -> Experiment:
        """The experiment for one of the metrics."""
        return Experiment(self.seeds, [comparison.by(name) for comparison in self.comparisons])

    def to_dict(self) -> dict[str, Any]:
        """The experiment as plain JSON. NaN and infinity become `None`.

        It has each seed's `"order"` unless each task is learned once in turn, and with several
        metrics `"metrics"`, which holds this for each.
        """
        facts: dict[str, Any] = {"ok": self.ok, "metric": self.metrics[0], "seeds": self.seeds}
        if any(map(has_order, self.comparisons)):
            facts["order"] = [comparison.order for comparison in self.comparisons]
        facts["learners"] = {n: vars(self[n]) | {"status": _statuses(self, n)} for n in self}
        if len(self.metrics) > 1:
            facts["metrics"] = {metric: self.by(metric).to_dict() for metric in self.metrics}
        return plain(facts)

    def to_frame(self) -> Any:
        """The measures as a pandas data frame, with a row for each learner, seed and metric."""
        return frame(
            [
                {"learner": name, "seed": seed} | row
                for name in self
                for seed, comparison in zip(self.seeds, self.comparisons, strict=True)
                for row in rows_of(comparison, name)
            ]
        )

    def plot(self, ax: Any = None) -> Any:
        """Draw `Comparison.plot` as means in bands of one standard deviation. Returns the axes."""
        first = self.comparisons[0]
        names = first.names if all(each.names == first.names for each in self.comparisons) else None
        orders = np.array([comparison.order for comparison in self.comparisons])
        scores = {
            f"{name} ({status})" if (status := _failures(self, name)) else name: self[name].scores
            for name in self
        }
        return progress(scores, names=names, order=orders, label=first.metric, ax=ax)

    def _repr_html_(self) -> str:
        return "".join(_table(self.by(metric)).html() for metric in self.metrics)


def _statuses(result: Experiment, name: Any) -> list[str]:
    return [status_of(comparison[name]) for comparison in result.comparisons]


def _failures(result: Experiment, name: Any) -> str:
    count = sum(comparison[name].error is not None for comparison in result.comparisons)
    return f"failed on {count} of {len(result.seeds)} seeds" if count else ""


def _table(result: Experiment) -> Table:
    shown = [measure for measure in MEASURES if measure != "backward_transfer"]
    rows = []
    for name, runs in result.items():
        status = "ok" if set(_statuses(result, name)) == {"ok"} else "not exact"
        figures = [_spread(getattr(runs, measure)) for measure in shown]
        rows.append([name, *figures, _failures(result, name) or status])
    final = f"final {result.metrics[0]}"
    header = ["learner", final, "average", "forgetting", "forward", "wall seconds", "bytes"]
    footer = f"mean ± standard deviation over {len(result.seeds)} seeds"
    return Table([*header, "status"], rows, footer if len(result.seeds) > 1 else "one seed")


def _spread(values: Array) -> str | None:
    with np.errstate(invalid="ignore"):
        if np.isnan(mean := values.mean()):
            return None
        return f"{mean:.3g} ± {values.std(ddof=1):.2g}" if len(values) > 1 else cell(mean)

"""What `falsify` found."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import cvxpy as cp

from icl_opt.display import Table, plain
from icl_opt.errors import TaskError, naming
from icl_opt.falsification.draws import Data
from icl_opt.falsification.script import Script
from icl_opt.modeling.task import Task
from icl_opt.verification.report import Check


class Conjecture(NamedTuple):
    """That two learners agree on the tasks of a family."""

    first: Callable[..., Any]
    second: Callable[..., Any]
    family: Callable[..., Any]
    on: str


@dataclass(frozen=True, eq=False, repr=False)
class Falsification:
    """The result of `falsify`. It is true if a counterexample was found.

    Attributes:
        trials: How many streams were tried, the counterexample included.
        undecided: How many of those a solver left open.
        w: The counterexample's variable. This and the rest are `None` if none was found.
        tasks: Its tasks, over `w`.
        data: A tuple of arrays for each task.
        check: What `equivalent` says of it.
    """

    _conjecture: Conjecture
    trials: int = 0
    undecided: int = 0
    w: cp.Variable | None = None
    tasks: list[Task] | None = None
    data: list[Data] | None = None
    check: Check | None = None

    @property
    def found(self) -> bool:
        """Whether there is a counterexample."""
        return self.check is not None

    def script(self) -> str:
        """The text of a program that shows the counterexample, with the source of your own code.

        Raises:
            TaskError: If none was found, or a learner rests on more than its source shows.
        """
        first, second, family, on = self._conjecture
        with naming("script"):
            if self.w is None or self.data is None:
                raise TaskError("no counterexample was found, so there is nothing to show.")
            script = Script()
            icl, variable = script.module("icl_opt"), f"{script.module('cvxpy')}.Variable"
            rows = "".join(f"    {script.expression(arrays)},\n" for arrays in self.data)
            one, other, declare = map(script.callee, (first, second, family))
            w, data, tasks, check, arrays = map(
                script.unused, ["w", "data", "tasks", "check", "arrays"]
            )
        text = script.text(
            f"{w} = {variable}({self.w.shape if self.w.ndim > 1 else self.w.size})\n"
            f"{data} = [\n{rows}]\n"
            f"{tasks} = [{declare}({w}, *{arrays}) for {arrays} in {data}]\n\n"
            f'{check} = {icl}.equivalent({one}({w}), {other}({w}), {tasks}, on="{on}")\n'
            f'print({check}.status, {check}.reason, {check}.witness, sep="\\n")\n'
            f'assert {check}.status == "fails"\n'
        )
        try:
            exec(text, {"__name__": "__script__", "print": lambda *args, **options: None})
        except Exception as error:
            raise TaskError(
                f"script: the program does not show the counterexample ({error!r}). The learners "
                "or the family rest on something that was set outside their definitions."
            ) from error
        return text

    def to_dict(self) -> dict[str, Any]:
        """The result as plain JSON."""
        facts = {name: getattr(self, name) for name in ("found", "trials", "undecided", "data")}
        return plain(facts | {"check": None if self.check is None else self.check.to_dict()})

    def __bool__(self) -> bool:
        return self.found

    def __repr__(self) -> str:
        return self._table().text() if self.found else self._summary()

    def _repr_html_(self) -> str | None:
        return self._table().html() if self.found else None

    def _summary(self) -> str:
        undecided = f" ({self.undecided} undecided)" if self.undecided else ""
        if self.check is None:
            return f"no counterexample in {self.trials} trials{undecided}"
        return f"counterexample at trial {self.trials}{undecided}: {self.check.reason}"

    def _table(self) -> Table:
        rows = [[t, [str(a.tolist()) for a in own]] for t, own in enumerate(self.data or (), 1)]
        return Table(["task", "data"], rows, self._summary())

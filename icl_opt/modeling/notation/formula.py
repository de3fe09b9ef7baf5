"""A task's own formula, in which the subscript of its symbols is left open."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cvxpy as cp

from icl_opt.modeling.declaration import Declaration
from icl_opt.modeling.notation.math import Line, Math, equal, fill, joined, sized, symbol
from icl_opt.modeling.notation.printer import Printer, Variables

# A user's words cannot hold this, since their control characters are escaped.
_OPEN = "\0"


class Formula(NamedTuple):
    """The lines that define a loss. They hold no data, so they can outlast those."""

    lines: Sequence[Line]

    @staticmethod
    def of(task: Declaration, data: Mapping[str, Any], variables: Variables) -> Formula:
        index = Math(_OPEN, _OPEN)
        printer = Printer(variables, index, data)
        own, body = [variables[variable] for variable in task.local], printer(task.loss)
        if own:
            body = fill("min over {} of {}", r"\min_{{}}\ {}", joined(own), body)
        shapes = [sized(name, v.shape) for name, v in zip(own, task.local, strict=True)]
        lines = [Line("", equal(loss_of(index, variables), body), printer.notes() + shapes)]
        for rule in [*task.constraints, *attributes_of(task.local)]:
            body = fill("  with {}", r"\quad \text{with } {}", printer(rule))
            lines.append(Line("", body, printer.notes()))
        return Formula(lines)

    def indexed(self, index: Math) -> list[Line]:
        """The lines with a subscript, which may be empty."""

        def closed(piece: Math) -> Math:
            text = piece.text.replace(f"_{_OPEN}", f"_{index.text}" if index.text else "")
            latex = f"_{{{index.latex}}}" if index.text else ""
            return Math(text, piece.latex.replace(f"_{{{_OPEN}}}", latex))

        return [Line("", closed(line.body), list(map(closed, line.notes))) for line in self.lines]


def loss_of(index: Math, variables: Variables, letter: str = "L") -> Math:
    return fill("{}({})", "{}({})", symbol(letter, index), variables.unknowns)


def attributes_of(variables: Sequence[cp.Variable]) -> list[cp.Constraint]:
    """The signs, bounds and cones that variables were declared with."""
    return [rule for variable in variables for rule in variable.domain]

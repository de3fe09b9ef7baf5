"""A step as it is stated: a CVXPY problem, and the same program as mathematics."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import cvxpy as cp

from icl_opt.learners.protection import protected_sets
from icl_opt.learners.records import Record, provenance_of
from icl_opt.learners.state import LearnerState
from icl_opt.learners.step_program import distinct, labels_of_steps
from icl_opt.modeling.lowering import trees
from icl_opt.modeling.notation.formula import Formula, attributes_of, loss_of
from icl_opt.modeling.notation.math import (
    NOTHING,
    Level,
    Line,
    Math,
    as_latex,
    as_text,
    equal,
    fill,
    joined,
    number,
    sized,
    symbol,
    words,
)
from icl_opt.modeling.notation.printer import Printer, Variables
from icl_opt.modeling.task import Task, declaration_of

# A longer list of constraints or definitions shows its ends.
_MOST_LINES = 30
_MOST_ALIKE = 3


@dataclass(frozen=True, eq=False, repr=False)
class Formulation:
    """The next step of a learner. It prints as mathematics, and renders in a notebook.

    Attributes:
        problem: The program, with a label on each constraint. Optima and slacks are parameters,
            which `problem.param_dict` has under their printed names, such as `"zeta_monday"`.
    """

    problem: cp.Problem
    _lines: Sequence[Line] = field(default=())

    def latex(self) -> str:
        """An `aligned` environment, for math mode. It needs amsmath and amssymb."""
        return as_latex(self._lines)

    def __repr__(self) -> str:
        return as_text(self._lines)

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"


class Statement:
    """A formulation in the making, for the step that follows `state`.

    Attributes:
        step: The number of that step.
        point: The unknowns, as one symbol.
        last: The learner's point so far.
        domain: The set that the unknowns range over.
        printer: It writes the loss of any task at hand as its symbol.
    """

    def __init__(self, state: LearnerState, task: Task) -> None:
        self._state, self.step = state, len(state.history) + 1
        self._labels = labels_of_steps([*(step.name for step in state.history), task.name])
        self.variables = Variables(state.space.variables)
        self.printer = Printer(self.variables)
        self.point = self.variables.unknowns
        if len(state.space.variables) > 1:
            self.point = self.point.at(Level.ATOM)
        self.last = fill("{}_last", r"{}_{\mathrm{last}}", self.point)
        self.domain = Math("domain", r"\mathcal{W}")
        self._tasks = [*((provenance_of(r).step, r.task) for r in state.past), (self.step, task)]
        # As in a step's own results, the new task keeps any label or name that another has too.
        self._by_right = [self._tasks[-1], *self._tasks[:-1]]
        for variable in task.local:
            self.variables.include(variable)
        self._rules: list[cp.Constraint] = []
        self._conditions: list[Line] = []
        self._definitions: list[Line] = []
        for step, each in self._tasks:
            if each.loss.args:
                self.printer.know(each.loss, self.loss(step))
            source = declaration_of(each).source
            if source is not None and source.losses is not None:
                self.printer.know(source.losses, self._losses(step))

    def label(self, step: int) -> str:
        """What a task's symbols and its constraint are called: its name, or else its step."""
        return self._labels[step - 1] if step <= self.step else str(step)

    def index(self, step: int) -> Math:
        return words(self.label(step))

    def loss(self, step: int) -> Math:
        return loss_of(self.index(step), self.variables)

    def earlier(self) -> list[tuple[int, Record]]:
        """The records, each with the number of its step."""
        return [(provenance_of(record).step, record) for record in self._state.past]

    def parameter(self, letter: str, step: int | None, value: float) -> cp.Parameter:
        """A number with a symbol, which belongs to a task or to none."""
        written = symbol(letter, NOTHING if step is None else self.index(step))
        name = letter if step is None else f"{letter}_{self.label(step)}"
        parameter = cp.Parameter(name=name, value=value, nonneg=letter in ("alpha", "lambda"))
        parameter.icl_symbol = written
        return parameter

    def require(
        self,
        rules: Sequence[cp.Constraint],
        label: str,
        written: Math | None = None,
        notes: Sequence[Math] = (),
    ) -> None:
        """Add constraints. They print one by one, or together as `written`."""
        for place, rule in enumerate(rules):
            self._add(rule, label if len(rules) == 1 else f"{label}[{place}]")
            if written is None:
                self._conditions.append(Line("", self.printer(rule), self.printer.notes()))
        if written is not None:
            self._conditions.append(Line("", written, notes))

    def bound(self, step: int, record: Record, limit: cp.Expression) -> None:
        """Add the constraint that keeps an earlier task's loss below a limit."""
        self.require([record.task.loss <= limit], self.label(step))

    def within(self, rules: Sequence[cp.Constraint], name: Math, dim: int | None) -> None:
        """Add the constraints that describe a set."""
        notes = [] if dim is None else [equal(fill("dim {}", r"\dim {}", name), number(dim))]
        self.require(rules, name.text, self.member(name), notes)

    def minimizers(self, step: int, rules: Sequence[cp.Constraint], dim: int | None) -> None:
        """Add the constraints that describe a task's own minimizers."""
        name = symbol("G", self.index(step))
        self.within(rules, name, dim)
        self.define(equal(name, self.argmin(step, self.domain)))

    def along(self, rules: Sequence[cp.Constraint], shape: tuple[int, ...]) -> None:
        """Add the constraints that allow moves from the last point along a basis of this shape."""
        basis = symbol("N", number(self.step - 1))
        span = fill("{} + range({})", r"{} + \operatorname{range}({})", self.last, basis)
        self.require(rules, basis.text, self.member(span), [sized(basis, shape)])

    def member(self, name: Math) -> Math:
        return fill("{} in {}", r"{} \in {}", self.point, name)

    def argmin(self, step: int, over: Math) -> Math:
        latex = r"\operatorname{argmin}\, \{ {} : {} \}"
        return fill("argmin { {} : {} }", latex, self.loss(step), self.member(over))

    def define(self, body: Math, notes: Sequence[Math] = ()) -> None:
        self._definitions.append(Line("", body, notes))

    def of_compiled(self, problem: cp.Problem, rules: Sequence[cp.Constraint]) -> Formulation:
        """That of a program from `compile`, with its constraints besides the domain."""
        owned = {id(rule) for _, task in self._tasks for rule in task.constraints}
        rest = [rule for rule in rules if id(rule) not in owned]
        for source, own in protected_sets(rest):
            for step, record in self.earlier():
                if source.task is record.task:
                    self.minimizers(step, own, source.own.solutions.dim)
                    rest = [rule for rule in rest if all(rule is not other for other in own)]
                    break
        for place, rule in enumerate(rest):
            nodes = set(map(id, trees.walk([rule])))
            steps = [step for step, task in self._tasks if declaration_of(task).is_among(nodes)]
            self.require([rule], self.label(steps[0]) if len(steps) == 1 else f"constraint {place}")
        return self.finished(problem.objective)

    def finished(self, objective: cp.Objective, has_domain: bool = True) -> Formulation:
        """The formulation, with the tasks' own constraints; and the domain, unless a set has it."""
        goal, formulas = self.printer.lines(objective.args[0]), {}
        used = {variable.id for variable in trees.variables_in([objective.args[0], *self._rules])}
        nodes, shown = set(map(id, trees.walk([objective.args[0], *self._rules]))), []
        text = " ".join(line.body.text for line in (*goal, *self._conditions, *self._definitions))
        for step, task in self._by_right:
            is_held = declaration_of(task).is_among(nodes)
            if is_held or step == self.step or used & {variable.id for variable in task.local}:
                for place, rule in enumerate(task.constraints):
                    self._add(rule, f"{self.label(step)}: constraint {place}")
            if step == self.step or self.loss(step).text in text:
                formulas[step] = declaration_of(task).formula(self.variables)
            if (name := self._losses(step)).text in text:
                printer = Printer(self.variables, self.index(step), declaration_of(task).named_data)
                shown.append(Line("", equal(name, printer(task.losses)), printer.notes()))
        domain = [each.frozen for each in self._state.declared if each.frozen is not None]
        for place, rule in enumerate(domain if has_domain else ()):
            self._add(rule, f"domain[{place}]")
        for rule in [*domain, *attributes_of(self._state.space.variables)]:
            self._conditions.append(Line("", self.printer(rule), self.printer.notes()))
        for rule, label in zip(self._rules, distinct([r.label for r in self._rules]), strict=True):
            rule.label = label
        local = {variable.id for _, task in self._tasks for variable in task.local}
        shapes = [sized(self.variables[v], v.shape) for v in self._unknowns(objective, local)]
        lines = [
            *_headed(
                objective.NAME, [goal[0]._replace(notes=[*shapes, *goal[0].notes]), *goal[1:]]
            ),
            *_headed("subject to", self._conditions),
            *_headed(
                "where",
                [*self._definitions, *self._defining(dict(sorted(formulas.items()))), *shown],
            ),
        ]
        return Formulation(cp.Problem(objective, self._rules), lines)

    def _unknowns(self, objective: cp.Objective, local: set[int]) -> list[cp.Variable]:
        """The learner's variables, and the step's own that have been printed."""
        found = [*self._state.space.variables, *trees.variables_in([*objective.args, *self._rules])]
        return [
            v
            for v in {v.id: v for v in found}.values()
            if v.id not in local and v in self.variables
        ]

    def _losses(self, step: int) -> Math:
        return loss_of(self.index(step), self.variables, "l")

    def _defining(self, formulas: dict[int, Formula]) -> list[Line]:
        """The formula of each task; just once if there are many, and they differ only in data."""
        lines = [own.indexed(self.index(step)) for step, own in formulas.items()]
        shapes = {tuple(line.body for line in own.lines) for own in formulas.values()}
        if len(lines) <= _MOST_ALIKE or len(shapes) > 1:
            return [line for own in lines for line in own]
        common = formulas[self.step].indexed(symbol("i"))
        if all(own.lines == formulas[self.step].lines for own in formulas.values()):
            notes = [[note for line in common for note in line.notes]]
        else:
            notes = [[note for line in own for note in line.notes] for own in lines]
        return [
            *(Line("", line.body) for line in common),
            *(Line("", joined(n)) for n in notes if n),
        ]

    def _add(self, rule: cp.Constraint, label: str) -> None:
        """Add a copy, so that solving and labelling leave the learner's own as it is."""
        self._rules.append(trees.rebuild(rule, rule.args).set_label(rule.label or label))


def _headed(keyword: str, lines: Sequence[Line]) -> list[Line]:
    if len(lines) > _MOST_LINES:
        half = _MOST_LINES // 2
        gap = fill("... {} more", r"\dots\ {} \text{ more}", number(len(lines) - 2 * half))
        lines = [*lines[:half], Line("", gap), *lines[-half:]]
    return [line._replace(keyword="" if place else keyword) for place, line in enumerate(lines)]

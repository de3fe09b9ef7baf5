"""What all learners share: history, rollback, and the checked solve of a compiled step."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any, Self

import cvxpy as cp

from icl_opt.deadline import limited
from icl_opt.errors import InexactWarning, TaskError, naming, warn
from icl_opt.geometry.matrices import Array
from icl_opt.learners import workers
from icl_opt.learners.formulation import Formulation, Statement
from icl_opt.learners.growth import Growth, checked_start
from icl_opt.learners.hooks import checked_choice, checked_records, users_method
from icl_opt.learners.protection import protected
from icl_opt.learners.records import History, Outcome, Provenance, Record, Step, with_provenance
from icl_opt.learners.state import LearnerState
from icl_opt.learners.step_program import StepProgram, multipliers_by_task
from icl_opt.learners.stream import check_stream, load, with_progress
from icl_opt.learners.summary import Brief, Summary
from icl_opt.modeling import arguments
from icl_opt.modeling.frames import agreed
from icl_opt.modeling.lowering.copies import is_copy
from icl_opt.modeling.lowering.trees import variables_in
from icl_opt.modeling.reasons.declared import paired
from icl_opt.modeling.reasons.infeasible import checked_domain, naming_constraints
from icl_opt.modeling.reasons.rounding import warn_of_computed_columns
from icl_opt.modeling.rough import as_rough, rough_minimum
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solution_set import SolutionSet, public_set, set_of
from icl_opt.modeling.solving import Minimum, exceeds, infimum_over
from icl_opt.modeling.space import Point, Space, Variables, restore, snapshot
from icl_opt.modeling.task import (
    Task,
    as_task,
    declaration_of,
    describe,
    detached,
)
from icl_opt.solvers.engines.backend import check_solver
from icl_opt.solvers.regions.region import DenseRegion
from icl_opt.turns import Turn


class Learner:
    """The base of every learner. A variant is a subclass with `compile`, and if it
    wants, `choose` and `remember`.

    Args:
        w: A CVXPY variable, or a list of them.
        domain: Convex constraints on `w`. With the variables' attributes they make up W.
        start: The point before the first step. Where the learner would take the point of least
            norm, it takes the one nearest to this.
        exact: If false, each step is a checked point and multipliers at a solver's accuracy and
            speed. Its set then says that it is not exact, with no warning.
        solver: A CVXPY solver to try first, where one is needed.
        time_limit: The seconds for each step, after which it fails with `TimeLimitError`.

    Attributes:
        w: As given; after `extend`, a list.
        domain: The constraints, as a list, with any parameter at its value of that time.
        time_limit: As given. It may be changed between steps.

    Raises:
        InfeasibleError: If the domain is empty.
    """

    def __init__(
        self,
        w: Variables,
        *,
        domain: Sequence[cp.Constraint] = (),
        start: Point | None = None,
        exact: bool = True,
        solver: str | None = None,
        time_limit: float | None = None,
    ) -> None:
        with naming(type(self).__name__):
            space = Space(w)
            self.solver, self.time_limit = check_solver(solver), arguments.time_limit(time_limit)
            rules, first = arguments.constraint_list(domain, "domain"), checked_start(start, space)
            exact = arguments.flag(exact, "exact")
        with naming("the domain"), limited(self.time_limit):
            whole, rules, declared = checked_domain(space, rules, self.solver)
            point = None if first is None else whole.project(first)
        # Set before `w`: a deep copy takes the attributes in order, and copying the state marks
        # the variables as shared with the copy.
        self._learner_state = LearnerState(
            space,
            whole,
            public_set(whole, declared),
            point,
            declared=declared,
            start=first,
            exact=exact,
        )
        self.w: Any = list(w) if isinstance(w, list | tuple) else w
        self.domain: list[cp.Constraint] = rules

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "compile" in vars(cls):
            cls.compile = _admitting(vars(cls)["compile"])  # type: ignore[method-assign, assignment]

    def __copy__(self) -> Self:
        """A learner over the same variables, whose later steps are its own."""
        twin = object.__new__(type(self))
        with self._turn:
            state = object.__getstate__(self)
            slots = state[1] if isinstance(state, tuple) else {}
            vars(twin).update(_shallow_copies(vars(self)))
            for name, value in _shallow_copies(slots).items():
                setattr(twin, name, value)
            own = replace(self._learner_state, history=list(self._history), past=list(self._past))
        vars(twin).update(state_attributes(replace(own, turn=Turn())))
        return twin

    def __repr__(self) -> str:
        facts = [
            *(f"{key}={value!r}" for key, value in self._settings().items()),
            f"steps={len(self._history)}",
        ]
        facts.append(f"dim={self._solutions.dim}" if self._solutions.exact else "not exact")
        return f"{type(self).__name__}({', '.join(facts)})"

    @property
    def solutions(self) -> SolutionSet:
        """All minimizers of the last step; before the first, the domain."""
        return self._learner_state.solutions

    @property
    def point(self) -> Point:
        """The current point: what `choose` gave, which by default is the one of `solutions` that
        is nearest to `start`, or has the least norm."""
        return self._space.point(self._vector)

    @property
    def history(self) -> History:
        """The steps so far, as a list that prints as a table."""
        return History(self._history)

    @property
    def past(self) -> list[Record]:
        """The records that `remember` kept; empty for a learner that keeps no tasks."""
        return list(self._past)

    def compile(self, task: Task) -> cp.Problem:
        """The program of the next step, over `w`. It changes nothing."""
        raise TaskError(
            f"{type(self).__name__} must define compile(self, task) and return a cp.Problem."
        )

    def formulate(self, task: Task | cp.Expression) -> Formulation:
        """The next step as it is stated, to print, to typeset or to solve. It changes nothing."""
        with self._turn, naming(self._subject(task)):
            task = self._admit(task)
            statement = Statement(self._learner_state, task)
            if self._is_variant:
                return self._state_compiled(statement, task)
            return self._state_directly(statement, task)

    def choose(self, solutions: SolutionSet) -> Point:
        """The new point, from among the step's minimizers. `self.point` is still the last one."""
        own = self._own_choice(set_of(solutions))
        return solutions.point if own is None else self._space.point(own)

    def remember(self, records: list[Record]) -> list[Record]:
        """The records to keep, given the past with the new record at its end."""
        return records

    def optimum(self, task: Task | cp.Expression) -> float:
        """c_t: the infimum of a task over the domain alone."""
        with (
            self._turn,
            naming(self._subject(task)),
            limited(arguments.time_limit(self.time_limit)),
        ):
            return self._alone(self._admit(task))[0]

    def learn(self, task: Task | cp.Expression) -> Step:
        """Take one step, and leave the new point in `w.value`.

        If anything is raised, Ctrl-C included, the learner and `w.value` are as they were.
        Threads that call this at once take turns.
        """
        return self._transact(task, self._solve)

    def learn_all(
        self, tasks: Iterable[Any], *, progress: bool | None = None, executor: Any = None
    ) -> list[Step]:
        """Take many steps. If one fails, those before it stay learned.

        Args:
            tasks: Tasks, or loaders `w -> task` that read their data when they are called.
            progress: Whether to show a progress bar; by default, only on a terminal.
            executor: A `concurrent.futures.Executor` or a Dask `Client` to run the loaders on.
        """
        check_stream(tasks)
        return with_progress(self._steps_of(tasks, executor), tasks, progress)

    def extend(
        self,
        variables: Variables,
        *,
        domain: Sequence[cp.Constraint] = (),
        start: Point | None = None,
    ) -> None:
        """Add variables on which no earlier task depends, as if they had been there all along.

        `w` and `point` become lists, with the new ones last. The history, the records and the set
        are kept. If anything is raised, the learner is as it was.

        Args:
            variables: A CVXPY variable, or a list of them.
            domain: Convex constraints on these variables alone.
            start: Their part of `start`; by default 0.
        """
        self._turn(self._extend_or_undo)(variables, domain, start)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole state to one file, for `icl.load`. An old file stays whole on failure."""
        from icl_opt import storage  # not at the top, since storage imports this class

        with self._turn:
            storage.save(self, path)

    @property
    def _turn(self) -> Turn:
        return self._learner_state.turn

    @property
    def _space(self) -> Space:
        return self._learner_state.space

    @property
    def _domain(self) -> ConvexSet:
        return self._learner_state.domain

    @property
    def _solutions(self) -> ConvexSet:
        return self._learner_state.current

    @property
    def _vector(self) -> Array:
        return self._learner_state.vector

    @property
    def _history(self) -> list[Step]:
        return self._learner_state.history

    @property
    def _past(self) -> list[Record]:
        return self._learner_state.past

    def _replace_state(self, **changes: Any) -> None:
        self._learner_state = replace(self._learner_state, **changes)

    @property
    def _is_variant(self) -> bool:
        """Whether `compile` is a user's: one with no `_solve_directly` beside it in its class."""
        owner = next(cls for cls in type(self).__mro__ if "compile" in vars(cls))
        return "_solve_directly" not in vars(owner)

    @property
    def _shows_records(self) -> bool:
        """Whether a user's code reads the records, which must then keep their samples."""
        return self._is_variant or users_method(self, "remember") is not None

    def _steps_of(self, items: Iterable[Any], executor: Any) -> Iterator[Step]:
        """Learn the items in order, with their loaders run ahead on the executor if that helps."""
        if executor is not None:
            workers.check_executor(executor)
        brief = None if executor is None else self._worker_brief()
        if brief is None:
            for item in items:
                yield self.learn(load(item, self.w, len(self._history) + 1))
            return
        with closing(workers.run_ahead(items, executor, brief, len(self._history) + 1)) as jobs:
            for item, future in jobs:
                step = len(self._history) + 1
                learned = self._learn_summary(workers.summary_from(future, step))
                yield learned or self.learn(load(item, self.w, step))

    def _worker_brief(self) -> Brief | None:
        """`None` for a learner that may need any of a task's rows, and so must load them itself."""
        return None

    def _learn_summary(self, summary: Summary) -> Step | None:
        """Take a step from a worker's summary; `None` if that is not enough."""
        task = summary.stand_in(self._space)
        return None if task is None else self.learn(task)

    def _settings(self) -> dict[str, Any]:
        """The constructor's arguments that tell this learner from others of its class."""
        return {}

    def _subject(self, task: Any) -> str:
        return describe(task.name if isinstance(task, Task) else None, len(self._history) + 1)

    def _admit(self, task: Any) -> Task:
        task = as_task(task)
        declaration_of(task).check(self._space)
        agreed(self._learner_state.labels, declaration_of(task).labels(self._space))
        # Two tasks may name the same local variable; each must still have its own.
        if task.local and {v.id for r in self._past for v in r.task.local} & {
            v.id for v in task.local
        }:
            return detached(task)
        return task

    def _transact(self, task: Any, solve: Callable[[Task], Outcome]) -> Step:
        return self._turn(self._take_or_undo)(task, solve)

    @contextmanager
    def _transaction(self, subject: str) -> Iterator[None]:
        """Name the subject in errors, keep the time limit, and undo everything on failure."""
        logs: list[list[Any]] = [self._history, self._past]
        counts, values = [len(log) for log in logs], snapshot(self._space.variables)
        state = _shallow_copies(vars(self))
        try:
            with naming(subject), limited(arguments.time_limit(self.time_limit)):
                yield
        except BaseException:
            self.__dict__ = state
            for log, count in zip(logs, counts, strict=True):
                del log[count:]
            restore(values)
            raise

    def _take_or_undo(self, task: Any, solve: Callable[[Task], Outcome]) -> Step:
        with self._transaction(self._subject(task)):
            task = self._admit(task)
            own = paired(task.constraints, task.constraints, "task.constraints")
            suspects = [*self._learner_state.declared, *own] if own else []
            with naming_constraints(suspects, self.solver):
                return self._take(task, solve(task))

    def _extend_or_undo(self, variables: Any, domain: Any, start: Point | None) -> None:
        with self._transaction("extend"):
            growth = Growth(self._learner_state, variables, domain, self.solver)
            self._learner_state = self._grown(growth, growth.state(start))
            self.w, self.domain = list(self._space.variables), [*self.domain, *growth.rules]
            for record in self._past:
                declaration_of(record.task).check(self._space)
            if self._history:
                self._space.assign(self._vector)

    def _grown(self, growth: Growth, state: LearnerState) -> LearnerState:
        """The state with more variables, with what the class carries brought up to them too."""
        return state

    def _take(self, task: Task, outcome: Outcome) -> Step:
        solutions = outcome.solutions
        known = self._solutions.reasons if self._history else ()
        alone = StepProgram(self._solutions, task.loss, task.constraints)
        if (
            solutions.reasons
            and not outcome.expected
            and (set(solutions.reasons) - set(known) or declaration_of(task).cheapest.obstacle)
        ):
            warn(
                f"{self._subject(task)}: the set is not exact: {'; '.join(solutions.reasons)}.",
                InexactWarning,
            )
        self._replace_state(
            solutions=public_set(solutions, self._learner_state.declared),
            point=outcome.vector,
            labels=agreed(self._learner_state.labels, declaration_of(task).labels(self._space)),
        )
        warn_of_computed_columns(task, self._space, self._vector)
        record = self._remember(task, outcome)
        self._space.assign(self._vector)
        value, optimum = float(outcome.value), float(outcome.optimum)
        body = solutions.body
        condition = body.affine.condition if isinstance(body, DenseRegion) else None
        duals = self._duals(alone, None) if outcome.duals is None else outcome.duals
        own = alone.variables(self._vector) if outcome.variables is None else outcome.variables
        facts = solutions.dim, solutions.exact, outcome.multipliers, condition
        step = Step(
            task.name, value, optimum, bool(outcome.conflict), *facts, duals, own, outcome.slacks
        )
        if record is not None:
            self._keep(with_provenance(record, taken=step))
        self._history.append(step)
        if self._learner_state.own is not None:
            self._replace_state(own=None)
        return step

    def _keep(self, record: Record) -> None:
        if (remember := users_method(self, "remember")) is None:
            self._past.append(record)
        else:
            self._replace_state(past=checked_records(remember([*self._past, record]), self._space))

    def _remember(self, task: Task, outcome: Outcome) -> Record | None:
        """What to keep of the task, once the new point is in place."""
        return self._record(task, outcome.optimum)

    def _record(self, task: Task, optimum: float) -> Record:
        return Record(task, optimum, self.point, Provenance(self._domain, len(self._history) + 1))

    def _chosen(self, solutions: ConvexSet) -> Array | None:
        """The point that a user's `choose` takes, or else `_own_choice`."""
        if (choose := users_method(self, "choose")) is None:
            return self._own_choice(solutions)
        return checked_choice(choose(public_set(solutions)), solutions)

    def _own_choice(self, solutions: ConvexSet) -> Array | None:
        """The point that the class itself takes; `None` stands for that of the set."""
        start = self._learner_state.start
        return None if start is None else solutions.project(start)

    def _alone(self, task: Task) -> tuple[float, Minimum | None]:
        """The task's infimum over the domain, and its minimizers there if it has any."""
        own = self._learner_state.own
        if own is None or own[0] is not task:
            rough = None if self._needs_sets else rough_minimum(self._domain, task)
            own = (task, rough.value, rough) if rough else (task, *infimum_over(self._domain, task))
            self._replace_state(own=own)
        return own[1:]

    def _minimized(self, program: StepProgram) -> Minimum:
        return program.minimized(self._needs_sets)

    @property
    def _needs_sets(self) -> bool:
        """Whether a solver's point will not do, since the learner must choose among them all."""
        state = self._learner_state
        return state.exact or state.start is not None or users_method(self, "choose") is not None

    def _solve(self, task: Task) -> Outcome:
        return self._solve_compiled(task) if self._is_variant else self._solve_directly(task)

    def _solve_directly(self, task: Task) -> Outcome:
        """Solve the program of the `compile` beside this method, in any way that is as good."""
        return self._solve_compiled(task)

    def _solve_compiled(self, task: Task) -> Outcome:
        """Solve the program from `compile`."""
        problem, rules = self._compiled(task)
        sign = -1 if isinstance(problem.objective, cp.Maximize) else 1
        loss = problem.objective.args[0] if sign > 0 else -problem.objective.args[0]
        earlier = [record.task for record in self._past]
        owned = {id(constraint) for each in (task, *earlier) for constraint in each.constraints}
        bounds = [constraint for constraint in rules if id(constraint) not in owned]
        # A task's loss means nothing without the constraints on its local variables.
        used = {variable.id for variable in variables_in([loss, *rules])}
        implied = [
            c for each in earlier if used & {v.id for v in each.local} for c in each.constraints
        ]
        rules = list({id(c): c for c in (*bounds, *task.constraints, *rules, *implied)}.values())
        within, rules = protected(self._domain, loss, rules)
        found = self._minimized(program := StepProgram(within, loss, rules))
        multipliers = multipliers_by_task(program, found, earlier, owned)
        outcome = self._outcome(task, found, program, multipliers)
        point = outcome.solutions.vector if outcome.vector is None else outcome.vector
        return outcome._replace(variables=program.variables(point, task.local))

    def _compiled(self, task: Task) -> tuple[cp.Problem, list[cp.Constraint]]:
        """The program from `compile`, and its constraints besides the domain."""
        problem = self.compile(task)
        if not isinstance(problem, cp.Problem):
            raise TaskError(f"compile must return a cp.Problem; got {type(problem).__name__}.")
        rules = [c for c in problem.constraints if not any(is_copy(own, c) for own in self.domain)]
        return problem, rules

    def _state_directly(self, statement: Statement, task: Task) -> Formulation:
        """State the program of the `compile` beside this method, in the terms of its method."""
        return self._state_compiled(statement, task)

    def _state_compiled(self, statement: Statement, task: Task) -> Formulation:
        return statement.of_compiled(*self._compiled(task))

    def _duals(self, program: StepProgram, found: Minimum | None) -> dict[str, Any]:
        return program.duals(found, self.domain if program.within is self._domain else ())

    def _outcome(
        self,
        task: Task,
        found: Minimum,
        program: StepProgram,
        multipliers: tuple[float, ...] | None = None,
    ) -> Outcome:
        """The outcome of a step whose program had these minimizers."""
        solutions = found.solutions
        slater_fails = found.exact is not None and found.exact.slater_fails
        if slater_fails:
            reason = "a bound on a loss leaves no interior, so rounding in it decides the set"
            solutions = solutions.restated(solutions.values, [reason])
        vector = self._chosen(solutions)
        point = solutions.vector if vector is None else vector
        value = declaration_of(task).value(self._space.values(point))
        optimum, own = self._alone(task)
        if own is not None and own.solutions.exact and solutions.exact:
            conflict = not own.solutions.contains(point)
        else:
            conflict = own is None or exceeds(task, solutions, value, optimum)
        is_rough = not self._learner_state.exact
        return Outcome(
            as_rough(solutions) if is_rough else solutions,
            value,
            optimum,
            conflict,
            multipliers,
            vector,
            is_rough or (slater_fails and found.solutions.exact),
            self._duals(program, found),
        )


def state_of(learner: Learner) -> LearnerState:
    """What the package knows of a learner."""
    return learner._learner_state  # noqa: SLF001


def state_attributes(state: LearnerState) -> dict[str, Any]:
    """The instance attributes by which a learner holds this state."""
    return {"_learner_state": state}


def _shallow_copies(attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes, with new lists, dicts and sets, which a variant may change in place."""
    return {
        key: copy.copy(value) if isinstance(value, list | dict | set) else value
        for key, value in attributes.items()
    }


def _admitting(compile: Callable[[Any, Task], cp.Problem]) -> Callable[[Any, Any], cp.Problem]:
    """`compile`, made to receive a checked `Task` even when it is called with an expression."""

    @functools.wraps(compile)
    def checked(self: Learner, task: Any) -> cp.Problem:
        with self._turn, naming(self._subject(task)):
            return compile(self, self._admit(task))

    return checked

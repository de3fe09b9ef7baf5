"""The routes that hold each set against the optimality conditions of a proposition's programs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import cvxpy as cp

from icl_opt.certificates.solution import Solution
from icl_opt.errors import InfeasibleError, NotApplicableError, SolverError
from icl_opt.learners.conditions import common_minimizers, minimizer
from icl_opt.modeling.sets.containment import inclusion
from icl_opt.modeling.sets.exact import ExactSet
from icl_opt.modeling.task import Task, declaration_of, detached, localized, unnamed_task
from icl_opt.program import Program
from icl_opt.solvers.regions.operations import restrict
from icl_opt.solvers.regions.region import Region, whole_space
from icl_opt.verification.differences import is_sharp
from icl_opt.verification.findings import Disagreement, Finding, RouteClosed
from icl_opt.verification.margins import MAX_CONDITIONS_WORK
from icl_opt.verification.reference_run import ReferenceRun


class Conditions:
    """The optimality conditions of a run's tasks, over its domain as that was declared."""

    def __init__(self, run: ReferenceRun) -> None:
        self._run = run
        self._alone: list[Solution] = []
        self._gaps: set[str] = set()

    def of_each_task(self) -> Iterator[Finding]:
        """That K_t has just the points which meet the conditions of every task so far."""
        run = self._run

        def solutions(step: int) -> Sequence[Solution]:
            for task in run.tasks[len(self._alone) : step]:
                self._alone.append(self._minimizer(task))
            return self._alone[:step]

        return self._findings(run.full_steps, solutions)

    def of_the_sum(self, weights: Sequence[float]) -> Iterator[Finding]:
        """That K_t has just the points which meet the conditions of a weighted sum of the tasks."""
        run = self._run

        def solutions(step: int) -> Sequence[Solution]:
            tasks, scaled = list(map(detached, run.tasks[:step])), run.probed(step).tasks
            terms = zip(weights, scaled, tasks, strict=False)
            loss = cp.sum([weight / own.unit * task.loss for weight, own, task in terms])
            total = unnamed_task(loss, [rule for task in tasks for rule in task.constraints])
            return [self._minimizer(localized(total, run.space))]

        return self._findings(run.literal_steps, solutions)

    @cached_property
    def _domain(self) -> Program:
        program = self._program(unnamed_task(0.0, self._run.rules))
        return program.rules

    def _program(self, task: Task) -> Program:
        program = declaration_of(task).program(self._run.space)
        if program is None:
            raise RouteClosed("an atom has no exact rule")
        columns = min((rows.columns for rows in program.all_rows()), default=1)
        height, width = program.height // columns, program.width // columns
        if height * width * min(height, width) > MAX_CONDITIONS_WORK:
            raise RouteClosed("too large")
        return program

    def _minimizer(self, task: Task) -> Solution:
        return minimizer(self._domain, self._program(task))

    def _findings(
        self, steps: Sequence[int], solutions: Callable[[int], Sequence[Solution]]
    ) -> Iterator[Finding]:
        run, self._gaps = self._run, set()
        run.require_doubles()
        for step in steps:
            ideal = run.sets[step - 1]
            if not is_sharp(ideal):
                raise RouteClosed(f"the set is not exact after {run.name(step)}")
            try:
                start = ideal.body.inside[: run.space.size]
                region = common_minimizers(self._domain, solutions(step), start)
                try:
                    findings = self._compared(step, ideal, region, solutions(step))
                except Disagreement:
                    if not region.program.is_curved:
                        raise
                    # Where curved constraints only touch, points √ε away meet them to rounding.
                    # Facial reduction removes those points.
                    reduced = restrict(whole_space(run.space.size), region.program, None)
                    findings = self._compared(step, ideal, reduced, solutions(step))
                    self._gaps.add("curved constraints touch, which took facial reduction")
                yield from findings
            except NotApplicableError as error:
                raise RouteClosed(str(error)) from None
            except (SolverError, InfeasibleError) as error:
                kind = Disagreement if isinstance(error, Disagreement) else SolverError
                raise kind(f"after {run.name(step)}, {error}") from None
        if self._gaps:
            raise RouteClosed("; ".join(sorted(self._gaps)))
        if len(steps) < run.agreed:
            raise RouteClosed(f"taken at {len(steps)} of {run.agreed} steps")

    def _compared(
        self, step: int, ideal: ExactSet, region: Region, solutions: Sequence[Solution]
    ) -> list[Finding]:
        """Each of K_t and the points that meet the conditions, against the other."""
        optimal, findings = ExactSet(self._run.space, region, vector=ideal.vector), []
        for is_in_set, pair in ((True, (ideal, optimal)), (False, (optimal, ideal))):
            gap, tolerance, point, is_decided = inclusion(*pair, climbs=0)
            if not is_decided:
                self._gaps.add("a curved or nested constraint was only probed")
            if point is not None:
                return [
                    self._confirmed(step, Finding(gap, tolerance, "", point), is_in_set, solutions)
                ]
            findings.append(Finding(gap, tolerance, ""))
        return findings

    def _confirmed(
        self, step: int, finding: Finding, is_in_set: bool, solutions: Sequence[Solution]
    ) -> Finding:
        """A fault of K_t, if the losses show it at the witness."""
        run, point = self._run, finding.witness
        probed, where = run.probed(step), f"after {run.name(step)} the set"
        assert point is not None
        if is_in_set:
            best = [solution.point[: run.space.size] for solution in solutions]
            if probed.is_worse(point, best * (step // len(best))):
                return finding._replace(fault=f"{where} has a point with an excess loss")
        elif probed.is_worse(point, [probed.center] * step):
            raise SolverError("the multipliers were too rough to tell all the conditions")
        elif probed.is_flat_to(point, probed.solutions.project(point)):
            return finding._replace(fault=f"{where} lacks a solution of the conditions")
        raise Disagreement(f"they differ from the set by {finding.gap:.1e}, which no loss shows")

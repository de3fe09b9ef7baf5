"""The route for any program: find one minimizer, read its face, and reduce that.

Where no face can be certified, the answer is a sublevel set, which is not exact.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from icl_opt.atoms import SQUARE
from icl_opt.certificates import check
from icl_opt.certificates.elimination import simplified
from icl_opt.certificates.records import Approximation, FaceCertificate
from icl_opt.certificates.row_sets import dimension
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.certificates.substitution import lone_columns, substituted
from icl_opt.certificates.verdict import certify, cost_range
from icl_opt.errors import InfeasibleError, NoMinimizerError, SolverError
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.program import Constraints, Program
from icl_opt.solvers.engines.effort import counted, set_price
from icl_opt.solvers.engines.heads.head import suits
from icl_opt.solvers.faces.feasibility import feasible_point, seems_empty
from icl_opt.solvers.faces.interior import relative_interior
from icl_opt.solvers.faces.sensitivity import with_drift
from icl_opt.solvers.faces.sublevel import Unchecked, near_optimum, sublevel_set
from icl_opt.solvers.faces.tidy import described, face_of
from icl_opt.solvers.infeasibility.refute import solve_or_refute
from icl_opt.solvers.one_minimizer import Unrefined
from icl_opt.solvers.reductions.presolve import DENSE
from icl_opt.solvers.reductions.scaling import is_far, is_large_and_sparse, scale, variation
from icl_opt.solvers.regions.operations import (
    decided,
    duals_of,
    region_from,
    start_in,
    suits_outline,
    with_value,
)
from icl_opt.solvers.regions.origins import keys_in, with_step
from icl_opt.solvers.regions.preparation import Prepared, prepared
from icl_opt.solvers.regions.region import Optimum, Outline, Problem, Region, RowRegion
from icl_opt.tolerances import CONFLICT, EPS, FAR_OUT, FEASIBILITY, SUBLEVEL, SURELY_NONZERO


def minimizers(problem: Problem) -> Optimum:
    region, program = problem.region, with_step(problem.program, problem.region.steps + 1)
    joined = region.program.joined(_narrowed(region, program))
    if isinstance(region, Outline) and not region.is_met:
        joined = replace(joined, constrained=True)
    return decided(_Route(problem, joined).run, region, program.doubts)


def _narrowed(region: Region, program: Program) -> Program:
    """A head without the rows of its unknowns that the region fixes, as a ridge penalty does."""
    if not (isinstance(region, RowRegion) and suits(program)):
        return program
    equations, columns = Constraints.of(region.program).equations, program.terms[0].rows.columns
    is_known = lone_columns(equations)[: program.size].reshape(-1, columns).all(axis=1)
    x = region.inside[: program.size]
    at = Anchor(x, (EPS * x)[:, None])
    return substituted(program, is_known.repeat(columns), at) if is_known.any() else program


class _Route:
    """The work on one program, which a close call repeats at other levels of the judge."""

    def __init__(self, problem: Problem, joined: Program) -> None:
        self.region, self.solver, self.joined = problem.region, problem.solver, joined.expanded()
        self.step = self.region.steps + 1
        self._is_last = problem.is_last or bool(self.region.doubts + problem.program.doubts)
        self._solution: Solution | None = None

    def run(self, judge: Judge) -> Optimum:
        try:
            ready = prepared(self.region, self.joined, self.solver, judge)
        except SolverError as error:
            judge.doubt(str(error))
            ready = Prepared(self.joined, start_in(self.region, self.joined), False)
        found = self._without_inequalities(ready, judge) or self._by_multipliers(ready, judge)
        return self._with_valid_duals(found, ready.program)

    def _by_multipliers(self, ready: Prepared, judge: Judge) -> Optimum:
        program, start, is_feasible, _ = ready
        try:
            if self._solution is None or program is not self.joined:
                with counted():
                    self._solution = solve_or_refute(
                        program, self.solver, start, feasible=is_feasible, is_priced=True
                    )
        except Unrefined as error:
            claim = near_optimum(program, error.guesses, start, self.solver)
            return self._sublevel(program, claim, claim.gap, error, judge)
        solution = with_drift(self._solution, judge.level)
        try:
            if solution.is_ill_conditioned and any(block.is_curved for block in program.blocks):
                raise SolverError("rounding hides the face of a curved constraint")
            face, anchor = face_of(solution, judge)
            return self._certified(ready, solution, face, anchor, judge)
        except SolverError as error:
            x, cost = solution.point, scale(solution.program, solution.point).cost
            room = SUBLEVEL * min(cost, cost_range(program, x))
            claim = Approximation(x, room + solution.gap, solution)
            return self._sublevel(program, claim, room + solution.cost_noise, error, judge)

    def _certified(
        self,
        ready: Prepared,
        solution: Solution,
        face: Program,
        start: Anchor | Array,
        judge: Judge,
    ) -> Optimum:
        """The set from a face, with the value and the multipliers of the solution that it is of."""
        steps = (*ready.steps, solution)
        if (
            isinstance(start, Anchor)
            and not (self._is_last or judge.verdict())
            and suits_outline(face)
        ):
            found = region_from(
                self.region, self.joined, FaceCertificate(steps, face, start, None, judge)
            )
            if found.verdict and not found.verdict.reasons:
                return with_value(found, solution)
        interior = relative_interior(face, start, self.solver, judge).after(*steps)
        found = region_from(self.region, self.joined, described(interior, judge))
        found = with_value(found, solution)
        if solution.posed.height < ready.program.height:
            found = replace(found, point=interior.anchor.x[: face.size])
        return replace(found, duals=duals_of(solution, self.step))

    @counted()
    def _without_inequalities(self, ready: Prepared, judge: Judge) -> Optimum | None:
        """The minimizers, if the inequalities admit some that the cost has without them.

        Their multipliers are then 0. Newton's method would be slow on a curved one that is tight,
        and a solver would square the condition number of a sum of squares.
        """
        program, trial = ready.program, judge.copy()
        if not _may_ignore_inequalities(program):
            return None
        set_price()
        free = program.with_blocks([*program.equalities.blocks, *program.costs])
        with suppress(InfeasibleError, NoMinimizerError, SolverError):
            solution = solve_or_refute(free, self.solver, ready.start, feasible=True)
            if solution.is_unique and check.infeasibility(program, solution.point) > FEASIBILITY:
                return None
            face, anchor = face_of(solution := with_drift(solution, judge.level), trial)
            face = face.beside(
                program.with_blocks(b for b in program.constraints if not b.is_equality)
            )
            start = anchor if check.infeasibility(face, anchor.x) <= check.ROUNDING else anchor.x
            if start is not anchor and face.is_linear:
                if face.width <= DENSE and seems_empty(face, anchor.x):
                    return None
                start = feasible_point(face, anchor.x, self.solver)
                if is_far(face, start.x, FAR_OUT**2):
                    return None
            found = self._certified(ready, solution, face, start, trial)
            return found if found.verdict and found.verdict.reasons == judge.verdict() else None
        return None

    def _sublevel(
        self, program: Program, claim: Approximation, slack: float, cause: SolverError, judge: Judge
    ) -> Optimum:
        """The points whose cost is at most `slack` above that of the claim's point. They hold the
        minimizers if rounding has put that cost no further below the least."""
        (x, gap, witness), verdict = claim, certify(program, claim)
        ys = witness.scaling.multipliers(witness.ys)[: len(program.blocks)]
        cost, rounding = program.cost(x), CONFLICT * check.cost_noise(program, x, ys)
        is_lost = rounding > max(scale(program).cost, abs(cost))
        # Far from the origin, either error can exceed all that the cost varies by nearby.
        if not verdict.holds or is_lost or gap > variation(program, x):
            raise Unchecked(
                "no solver's answer is accurate enough to tell the minimizers from the points "
                "around them. Subtract any large offset from the variables."
            )
        judge.doubt(f"{cause}, so the set is held as a sublevel set")
        constraints, inside = sublevel_set(program, x, slack)
        dim = dimension(Constraints.of(constraints).equations, constraints, Judge(SURELY_NONZERO))
        region, value = RowRegion(*simplified(constraints, inside, dim), dim), program.value(cost)
        facts = program.rise(cost, 10 * gap), x[: program.size], None, verdict._replace(judge=judge)
        return Optimum(region, value, None, False, *facts, program.rise(cost, rounding))

    def _with_valid_duals(self, found: Optimum, ready: Program) -> Optimum:
        """Drop the multipliers if facial reduction made a declared constraint an equation."""
        marked, joined, step = keys_in(ready.equalities.blocks, self.step), self.joined, self.step
        others = [block for block in joined.constraints if not block.is_equality]
        if np.isin(keys_in(others, step), marked).any():
            found = replace(found, duals=None)
        curved = keys_in((block for block in joined.constraints if block.terms), step)
        return replace(found, slater_fails=bool(np.isin(curved, marked).any()))


def _may_ignore_inequalities(program: Program) -> bool:
    costs = program.with_blocks(program.costs)
    if not costs.terms or not costs.is_smooth or costs.used()[program.size :].any():
        return False
    if all(b.is_equality for b in program.constraints) or costs.is_restricted:
        return False
    if any(block.is_curved for block in program.blocks):
        return True
    squares = all(t.atom == SQUARE for t in costs.terms) and not costs.blocks[0].rows.norms.any()
    return squares and not is_large_and_sparse(program)

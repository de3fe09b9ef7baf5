"""One program under bounds on losses, lowered once, and solved at many slacks."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np

from icl_opt.certificates.state import Guess
from icl_opt.errors import InfeasibleError, SolverError, TimeLimitError
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.learners.step_program import Limits, StepProgram, bounded
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.exact import ExactSet
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import Task, declaration_of, localized, unnamed_task
from icl_opt.program import Program
from icl_opt.solvers.engines.heads.head import suits
from icl_opt.solvers.engines.simplex import Simplex
from icl_opt.solvers.infeasibility.refute import solve_or_refute
from icl_opt.solvers.one_minimizer import refined_from
from icl_opt.solvers.regions.operations import duals_of
from icl_opt.solvers.regions.origins import with_step
from icl_opt.tradeoffs.sandwich import Knot, Start

# From a neighbour's answer, the refinement may change the active set this often.
_PIVOTS = 10


@dataclass(frozen=True)
class Sweep:
    """A program at the slack 0, and how its constants move with the slack. It holds only arrays.

    Attributes:
        slopes: One array for each of the program's `all_rows`.
        count: The number of bounds, which are the first constraints of the step `step`.
    """

    program: Program
    slopes: list[Array]
    count: int
    step: int
    solver: str | None

    @staticmethod
    def of(domain: ConvexSet, task: Task, limits: Limits) -> Sweep | None:
        """`None` where a step's own routes must decide: with no exact rules, with coarse data,
        and for a large head."""
        plain = declaration_of(bounded(domain, task, limits).task)
        program = plain.program(domain.space)
        if program is None or suits(program) or not isinstance(domain, ExactSet):
            return None
        if plain.error or domain.precision is not None or program.doubts or not domain.exact:
            return None
        slack, size = cp.Variable(), domain.space.size
        space, rules = Space([*domain.space.variables, slack]), plain.constraints
        rules = [*(rule.expr <= slack for rule in rules[: len(limits)]), *rules[len(limits) :]]
        lifted = declaration_of(localized(unnamed_task(plain.loss, rules), space)).program(space)
        assert lifted is not None
        step, own = domain.body.steps + 1, domain.body.program
        whole = own.placed(
            np.arange(own.width) + (np.arange(own.width) >= size), size + 1, own.extra
        )
        whole = whole.joined(with_step(lifted, step)).expanded()
        slopes = [mx.dense(rows.main[:, [size]]).ravel() for rows in whole.all_rows()]
        kept = np.delete(np.arange(whole.width), size)
        whole = whole.with_rows(lambda rows: rows.with_matrices(lambda m: m[:, kept]), size=size)
        return Sweep(whole, slopes, len(limits), step, domain.solver)

    def knot(self, slack: float, start: Start | None) -> Knot | None:
        """The checked minimizer at a slack with an interior; `None` if this way finds none."""
        slopes = dict(zip(map(id, self.program.all_rows()), self.slopes, strict=True))

        def moved(rows: Rows) -> Rows:
            own = slopes[id(rows)]
            return replace(rows, shift=rows.shift + slack * own) if own.any() else rows

        program, basis = self.program.with_rows(moved), None
        guess, solution = None if start is None else start.guess, None
        try:
            if program.is_linear:
                simplex = Simplex(program, warm=True)
                if start is not None and start.basis is not None:
                    simplex.basis = start.basis
                guess = simplex.optimum()
                basis = None if guess is None else simplex.basis
            if guess is not None:
                with suppress(InfeasibleError):
                    solution = refined_from(program, guess, _PIVOTS)
            solution = solution or solve_or_refute(
                program, self.solver, guess and guess.x, feasible=True, for_face=False
            )
        except TimeLimitError:
            raise
        except (SolverError, InfeasibleError, np.linalg.LinAlgError):
            return None
        duals, x = duals_of(solution, self.step), solution.point
        multipliers = np.array([duals.of(place, 1)[0] for place in range(self.count)])
        start = None if solution.singular else Start(Guess(x, solution.multipliers), basis)
        return Knot(slack, program.value(solution.cost), x[: program.size], multipliers, start)


def knot_of(program: StepProgram, slack: float) -> Knot:
    """The answer that a step of the relaxed learner would give."""
    found = program.minimized()
    values, solutions = program.multipliers(found, range(len(program.labels))), found.solutions
    multipliers = None if values is None else np.array(values)
    return Knot(slack, found.value, solutions.vector, multipliers, None, solutions.reasons)

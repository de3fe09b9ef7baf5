"""Minimizing a task over a set: exactly where there are rules, and else as a sublevel set."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from icl_opt.atoms import SQUARE, Homogeneous, LogDet, Logistic, LogSumExp, Semidefinite
from icl_opt.certificates.verdict import cost_terms
from icl_opt.errors import InfeasibleError, NoMinimizerError, SolverError, no_minimizer
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.judge import is_positive
from icl_opt.geometry.matrices import Array, gaussian
from icl_opt.modeling.head_view import HeadView
from icl_opt.modeling.lowering.attributes import attribute_constraints
from icl_opt.modeling.lowering.rescale import Scales
from icl_opt.modeling.lowering.trees import domain_constraints
from icl_opt.modeling.reasons.wording import combination
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.sets.checked_solve import scalar
from icl_opt.modeling.sets.exact import ExactSet, region_of, rules_of
from icl_opt.modeling.sets.sublevel import SublevelSet
from icl_opt.modeling.space import Space
from icl_opt.modeling.task import Task, declaration_of, detached, unnamed_task
from icl_opt.precision.steps import warn_of_guess
from icl_opt.program import Program
from icl_opt.solvers.faces.sublevel import Unchecked
from icl_opt.solvers.regions import bases, operations
from icl_opt.solvers.regions.origins import with_step
from icl_opt.solvers.regions.region import Duals, Optimum, whole_space
from icl_opt.solvers.whole_set import minimize
from icl_opt.tolerances import (
    CONFLICT,
    CONTAINS,
    DATA_NONZERO,
    EPS,
    FEASIBILITY,
    GAP,
    SUBLEVEL,
    SURELY_ZERO,
)


class Minimum(NamedTuple):
    """A task's minimizers over a set and its least value; `exact` has more if the rules applied.

    Attributes:
        duals: If CVXPY solved the task as it was declared, those of each of its constraints.
    """

    solutions: ConvexSet
    value: float
    exact: Optimum | None = None
    duals: list[list[Array] | None] | None = None


class Advance(NamedTuple):
    """One step of Definition 1.

    Attributes:
        value: The task's least loss on the earlier set.
        optimum: Its infimum over the domain alone.
        excess: The difference of the two in a conflict, and otherwise `None`.
    """

    solutions: ConvexSet
    value: float
    optimum: float
    excess: float | None = None


def domain_set(
    space: Space,
    constraints: Sequence[cp.Constraint],
    solver: str | None,
    last: bool = True,
    precision: float | None = None,
) -> ConvexSet:
    """The points that meet the constraints and the variables' attributes.

    Without `last`, the set is good only for `minimize_over`, which finds out if it is empty.
    """
    whole = ExactSet(space, whole_space(space.size), solver=solver)
    constraints = [*constraints, *attribute_constraints(space.variables)]
    if not constraints:
        return whole
    task = unnamed_task(0.0, constraints, (), precision)
    declaration_of(task).check(space)
    data, reason = declaration_of(task).data(space), _no_rule(task)
    if data is not None:
        rules = rules_of(data.program)
        if not (last or rules.doubts or data.errors) and operations.suits_outline(rules):
            return ExactSet.cut_from(whole, operations.outlined(whole.body, with_step(rules, 1)))
        try:
            return whole.restricted(data.rules)
        except (SolverError, np.linalg.LinAlgError) as error:
            reason = str(error)
        # Rows with no certified interior still keep more digits than CVXPY's constraints do.
        with suppress(SolverError):
            return minimize_over(whole, task).solutions.restated(())
    system = replace(whole.system, constraints=tuple(task.constraints))
    try:
        point = whole.system.solve(cp.norm(space.vector()), task.constraints, solver).point
    except InfeasibleError:
        if data is None:
            raise
        # A solver's certificate covers a ball around the origin, and the exact search found none.
        raise SolverError(f"{reason}, and no certificate shows that it is empty.") from None
    return SublevelSet.cut_from(whole, system, (), [reason], point)


def constrained_by(current: ConvexSet, task: Task, last: bool = True) -> ConvexSet:
    """The part of a set that meets the constraints of a task whose loss is constant."""
    data = declaration_of(task).data(current.space)
    if isinstance(current, ExactSet) and current.body.dim and data and not data.program.is_linear:
        with suppress(SolverError, np.linalg.LinAlgError):
            return current.restricted(data.rules)
    return minimize_over(current, task, last).solutions


def _no_rule(task: Task) -> str:
    obstacle = declaration_of(task).cheapest.obstacle
    return f"{obstacle} has no exact rule, so the set is held as a sublevel set"


def minimize_over(current: ConvexSet, task: Task, last: bool = True) -> Minimum:
    """All minimizers of the task over a set. Without `last`, they serve only for another call."""
    region, program = region_of(current), declaration_of(task).cheapest.program
    if region is None or not current.is_point:
        return _search(current, task, last)
    # A single point stays as it is, and as exact as it is, however the value is found.
    if program is not None and (program.extra or program.constrained):
        _, value, exact, _ = _search(current, task)
    else:
        value, exact = declaration_of(task).value(current.space.values(current.vector)), None
        if value == math.inf and program is None:  # with rules and no domain, it only overflowed
            raise InfeasibleError("the loss is infinite at the only point that is left.")
    optimum = Optimum(region, value, duals=None if program and program.constrained else Duals())
    optimum = (
        optimum
        if exact is None
        else replace(exact, region=region, equations=None, slater_fails=False)
    )
    return Minimum(ExactSet.cut_from(current, region, [value]), value, optimum)


def _search(current: ConvexSet, task: Task, last: bool = True) -> Minimum:
    if (view := HeadView.of(task, current.space)) and (inner := view.inward(current)):
        with _in_own_words(view):
            own, value, exact, _ = _search(inner, view.task, True)
        held = view.outward(own)
        return Minimum(
            held, value, exact and replace(exact, region=held.body, equations=None, point=None)
        )
    data = declaration_of(task).data(current.space)
    if isinstance(current, ExactSet) and data is not None:
        program, reading = data.program, current.reading(data)
        last = last or not reading.is_precise
        try:
            found = reading.solved(
                lambda region, read: minimize(region, read, current.solver, last)
            )
        except np.linalg.LinAlgError as error:
            raise SolverError(f"a factorization failed ({error}).") from error
        except NoMinimizerError as error:
            raise _in_words(error, program, current.space) from None
        except Unchecked:
            # On the edge of a cone the gradients say little, and its conic form needs none.
            # On a semidefinite program, a solver may stall on our form and not on CVXPY's own.
            atoms = [term.atom for term in program.terms] + [b.atom for b in program.blocks]
            if not any(isinstance(atom, Homogeneous | LogDet | Semidefinite) for atom in atoms):
                raise
            return _by_solver(current, task, ["no solver's answer could be refined to rounding"])
        precision = reading.precision(found.region.inside)
        held = ExactSet.cut_from(current, found.region, [found.value], (), found.point, precision)
        return Minimum(held, found.value, found)
    if isinstance(current, ExactSet) and task.constraints and not task.local:
        # The constraints may have rules where the loss has none. Then they are held exactly.
        rules = declaration_of(unnamed_task(0.0, task.constraints)).data(current.space)
        if rules is not None:
            within = current.restricted(rules.rules)
            if within.is_point:
                return minimize_over(within, unnamed_task(task.loss))._replace(exact=None)
            return _by_solver(within, unnamed_task(task.loss, domain_constraints(task.loss)))
    return _by_solver(current, task)


@contextmanager
def _in_own_words(view: HeadView) -> Iterator[None]:
    """Give a direction over a head in the user's variables."""
    try:
        yield
    except NoMinimizerError as error:
        program = declaration_of(view.task).lowered.program
        if error.direction is None or program is None:
            raise
        error.direction = view.point(error.direction.ravel())
        raise _in_words(error, program, view.outer) from None


def _in_words(error: NoMinimizerError, program: Program, space: Space) -> NoMinimizerError:
    """The error with its direction as a point, and with advice that suits the loss."""
    way = np.zeros(space.size) if error.direction is None else error.direction[: space.size]
    way = way / (mx.largest(way) or 1.0) + 0.0
    terms = [term for block in program.costs for term in block.terms]
    is_classifier = any(isinstance(term.atom, Logistic | LogSumExp) for term in terms)
    point = space.point(way) if way.any() else None
    return no_minimizer(error.infimum, point, combination(space, way), is_classifier)


def _by_solver(current: ConvexSet, task: Task, reasons: Sequence[str] = ()) -> Minimum:
    has_rules = declaration_of(task).program(current.space) is not None
    reasons, task = reasons if has_rules else [_no_rule(task)], detached(task)
    system, answer = current.system.minimizers(task.loss, task.constraints, current.solver)
    solutions = SublevelSet.cut_from(current, system, [answer.value], reasons, answer.point)
    return Minimum(solutions, answer.value)


def infimum_over(current: ConvexSet, task: Task) -> tuple[float, Minimum | None]:
    """The task's infimum over a set, and its minimizers there if it has any."""
    try:
        found = minimize_over(current, task)
    except NoMinimizerError as error:
        return error.infimum, None
    return found.value, found


def meet(current: ConvexSet, domain: ConvexSet, own: Minimum) -> ConvexSet:
    """The part of `current` among a task's minimizers over a `domain` that holds it."""
    within, other = region_of(domain), own.solutions
    are_regions = isinstance(current, ExactSet) and isinstance(other, ExactSet)
    if not (are_regions and within and own.exact):
        return current.intersect(other)
    assert isinstance(current, ExactSet) and isinstance(other, ExactSet)
    common = current.met(operations.meeting(current.body, own.exact, within), other)
    if current.is_point:  # no close call about the task can move it
        return ExactSet.cut_from(current, current.body, [own.value])
    return ExactSet.cut_from(current, common, [own.value], other.reasons, None, other.precision)


def advance(current: ConvexSet, domain: ConvexSet, task: Task) -> Advance:
    """Minimize the task over `current`, a part of `domain`, and tell whether they conflict.

    The task conflicts exactly when its own minimizers miss `current`; where they meet it, they
    are the answer. Values decide only if those are not held exactly, since a gap between values
    vanishes beside a large optimal loss.
    """
    if (view := HeadView.of(task, current.space)) and not view.is_padded:
        whole = view.inward(domain)
        if whole and (inner := whole if current.body is domain.body else view.inward(current)):
            with _in_own_words(view):
                step = advance(inner, whole, view.task)
            return step._replace(solutions=view.outward(step.solutions))
    region, within = region_of(current), region_of(domain)
    is_precise = current.precision is None and not declaration_of(task).error
    program = declaration_of(task).cheapest.program
    if program is not None and all(term.atom == SQUARE for term in program.terms):
        program = declaration_of(task).program(current.space)
    else:
        program = None
    if program is not None and region is not None and within is not None and is_precise:
        fit = bases.least_squares(region, program, within)
        if fit is not None:
            value = fit.optimum.value
            fitted = ExactSet.cut_from(current, fit.optimum.region, [value])
            return Advance(fitted, value, fit.least, fit.excess)
    step = _advance_any(current, domain, task)
    solutions, value = audited(step.solutions, task, step.value)
    if solutions is step.solutions:
        return step
    optimum = min(step.optimum, value)
    is_conflict = step.excess is not None and exceeds(task, solutions, value, optimum)
    return Advance(solutions, value, optimum, value - optimum if is_conflict else None)


def _advance_any(current: ConvexSet, domain: ConvexSet, task: Task) -> Advance:
    if current.body is domain.body:
        solutions, value, *_ = minimize_over(domain, task)
        return Advance(solutions, value, value)
    optimum, own = infimum_over(domain, task)
    conflict, refuted = own is None, False
    if own is not None and own.solutions.exact and isinstance(current, ExactSet):
        try:
            common = meet(current, domain, own)
            # The rows of a set that is not exact may be too blurred to show a conflict, or to be
            # cut without new doubts.
            is_plain = set(common.reasons) <= set(current.reasons)
            if common.precision is not None and common.exact and not task.local:
                # Coarse data meet within a bound on their errors, which a long stream makes wide.
                # So the loss at the point must agree too, and is what the step reports.
                value = scalar(task.loss, common.space.values(common.vector))
                if audited(common, task, optimum)[0].exact:
                    rounding = own.exact.resolution if own.exact else 0.0
                    if common.precision.is_guess and value - optimum > CONFLICT * rounding:
                        warn_of_guess("a gap between the tasks' least losses")
                    return Advance(common, value, optimum)
                refuted = value > optimum
            elif current.exact or (is_plain and not _misses(common, task, optimum)):
                return Advance(common, optimum, optimum)
        except InfeasibleError:
            # The direction of a curved face is only estimated, so there the values must agree.
            conflict, refuted = not _is_curved(domain, task), True
        except (SolverError, np.linalg.LinAlgError):
            pass
    found = minimize_over(current, task)
    conflict = conflict or _is_worse(task, found, own, refuted)
    excess = max(found.value - optimum, 0.0) if conflict else None
    return Advance(found.solutions, found.value, optimum, excess)


def _is_curved(domain: ConvexSet, task: Task) -> bool:
    region, program = region_of(domain), declaration_of(task).cheapest.program
    return bool((region and region.program.is_curved) or (program and program.is_curved))


def _misses(solutions: ConvexSet, task: Task, optimum: float) -> bool:
    value = declaration_of(task).value(solutions.space.values(solutions.vector))
    return exceeds(task, solutions, value, optimum)


def _is_worse(task: Task, found: Minimum, own: Minimum | None, refuted: bool) -> bool:
    """Whether a value lies above the task's own minimum by more than is left open of the two.

    Multipliers bound what rounding does to each value. Huge ones make that bound idle, and then a
    certificate that has `refuted` a common point counts for more.
    """
    if own is None:
        return True
    if found.exact is None or own.exact is None:
        return exceeds(task, found.solutions, found.value, own.value)
    gap, solutions = found.value - own.value, found.solutions
    own_error = min(own.exact.resolution, own.exact.rounding)  # a higher value only narrows the gap
    bound = (own_error + (found.exact.resolution or own_error)) * SURELY_ZERO / CONFLICT
    if not solutions.exact and gap <= SUBLEVEL * abs(own.value):
        return False
    if found.exact.region.residual >= FEASIBILITY:  # some step had only a solver's accuracy
        most = GAP * abs(own.value)
        return gap > (min(bound, most) if refuted and most > own_error else bound)
    if (precision := solutions.precision) is not None:
        # Coarse data turn a curved face, which no move of its rows undoes.
        coarse = bound * (max(1.0, precision.values / EPS) if _is_curved(solutions, task) else 1.0)
        if precision.is_guess and bound < gap <= coarse:
            warn_of_guess("a gap between the tasks' least losses")
        return gap > coarse
    if gap > bound:
        return True
    # A checked point is still good to its own rounding.
    own_error = min(own_error, _rounding(task, own.solutions)) if refuted else own_error
    return bool(is_positive(gap, (own_error + _rounding(task, solutions)) / CONFLICT))


def audited(solutions: ConvexSet, task: Task, value: float) -> tuple[ConvexSet, float]:
    """The set and the value. If CVXPY finds another loss at the set's point, that is the value, and
    the set is no longer called exact."""
    if task.local or not solutions.exact:
        return solutions, value
    found = scalar(task.loss, solutions.space.values(solutions.vector))
    low, high = sorted((found, value))
    if (
        found == value
        or high - low <= CONTAINS * abs(value) + _data_error(task, solutions)
        or (high - low < math.inf and not exceeds(task, solutions, high, low))
    ):
        return solutions, value
    reason = f"the loss at its point is {found:.10g}, where {value:.10g} was expected"
    value = found if math.isfinite(found) else value
    return solutions.restated(solutions.values, [reason], solutions.vector), value


def _data_error(task: Task, solutions: ConvexSet) -> float:
    """How much the loss near a set's point depends on how imprecise data are read.

    Its terms may vanish at the point. So each unknown also moves, by its own size and not by that
    of the largest, whose units may be others.
    """
    if solutions.precision is None:
        return 0.0
    if (program := declaration_of(task).program(solutions.space)) is None or program.extra:
        return 0.0
    x = solutions.vector
    terms = max(cost_terms(program, point) for point in (x, 2 * x, x + np.abs(x)))
    # Ill-conditioned rows move the point by more than the data's own error.
    share = solutions.precision.values
    share = np.clip(solutions.error / SURELY_ZERO, share, DATA_NONZERO * share)
    return float(share * abs(program.value(terms)))


def exceeds(task: Task, solutions: ConvexSet, value: float, optimum: float) -> bool:
    """Whether a value is above the optimum by more than a solver leaves open."""
    values = solutions.space.values(solutions.vector)
    unit = Scales([task.loss, *task.constraints]).variation(task.loss, values)
    share = max(10 * FEASIBILITY, DATA_NONZERO * declaration_of(task).error)
    if value - optimum <= share * unit + CONFLICT * EPS * abs(value):
        return False
    return value - optimum > _rounding(task, solutions)


def _rounding(task: Task, solutions: ConvexSet) -> float:
    """How much the loss changes when the point moves by its rounding, as it does far from 0."""
    if task.local:
        return 0.0
    x, space = solutions.vector, solutions.space
    points = x + CONFLICT * EPS * x * gaussian(4, len(x))
    values = np.array([scalar(task.loss, space.values(point)) for point in (x, *points)])
    return float(np.ptp(values)) if np.isfinite(values).all() else 0.0

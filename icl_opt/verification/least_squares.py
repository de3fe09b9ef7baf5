"""The routes of Propositions 5 and 6, which are about least squares."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from icl_opt.baselines.ogd import OGD
from icl_opt.errors import SolverError
from icl_opt.geometry.matrices import Array, gaussian
from icl_opt.geometry.rows import Rows
from icl_opt.learners.base import state_of
from icl_opt.learners.svd_recursion import Recursion
from icl_opt.modeling.sets.containment import inclusion
from icl_opt.modeling.sets.exact import ExactSet, region_of
from icl_opt.modeling.task import declaration_of
from icl_opt.program import Block, Program
from icl_opt.solvers.regions.region import RowRegion
from icl_opt.tolerances import EPS
from icl_opt.verification.differences import refuse_doubts
from icl_opt.verification.findings import Disagreement, Finding, RouteClosed
from icl_opt.verification.margins import (
    ITERATION_DISTANCE,
    MAX_RECURSION_ENTRIES,
    MAX_RECURSION_UNKNOWNS,
)
from icl_opt.verification.other_forms import form, learned
from icl_opt.verification.reference_run import ReferenceRun

_SUMS = 8


class _Step(NamedTuple):
    """One step of the recursion, for the unknowns times their units."""

    before: Recursion
    after: Recursion
    X: Array
    y: Array


def recursion(run: ReferenceRun) -> Iterator[Finding]:
    """Proposition 5: K_t is ŵ + range(N), for X and y as CVXPY evaluates them."""
    return _against(run, "the recursion's set", lambda step: [_span(step.after, step)])


def fixed_points(run: ReferenceRun) -> Iterator[Finding]:
    """Proposition 6: K_t is the iteration's fixed points, those of K_{t−1} with Nᵀ∇L_t = 0."""

    def equations(step: _Step) -> list[Rows]:
        null, X, y = step.before.null, step.X, step.y
        directions = null @ gaussian(null.shape[1], _SUMS, 8) / np.sqrt(len(null))
        seen, sizes = (X @ directions).T, np.linalg.norm(X, axis=1) * step.before.error / EPS
        magnitude = np.broadcast_to(sizes @ np.abs(X), (len(seen), len(null)))
        resting = Rows(seen @ X, -seen @ y, 1, EPS * sizes @ np.abs(y), magnitude)
        return [_span(step.before, step), resting]

    return _against(run, "the set of fixed points", equations)


def _span(state: Recursion, step: _Step) -> Rows:
    """Random sums of the equations (I − NNᵀ)(w − ŵ) = 0."""
    random, point = gaussian(_SUMS, len(state.null), 7), state.point[:, 0]
    rows = (random - random @ state.null @ state.null.T) / np.sqrt(len(point))
    # With a nonzero residual, the error of least squares grows as the condition number squared.
    reach = np.linalg.norm(step.y) / (np.linalg.norm(step.X) or np.inf) * state.error / EPS
    noise = state.error * float(np.linalg.norm(point) + reach)
    return Rows(rows, -rows @ point, 1, noise, np.broadcast_to(state.error / EPS, rows.shape))


def _against(
    run: ReferenceRun, name: str, equations: Callable[[_Step], list[Rows]]
) -> Iterator[Finding]:
    """That each K_t meets a step's equations, and has as many directions as the recursion."""
    run.require_doubles()
    if run.space.size > MAX_RECURSION_ENTRIES:
        raise RouteClosed("too large")
    # The recursion decides rank by one threshold, so it gets columns of equal size.
    units = run.probed(len(run.sets)).whitening.units
    state = Recursion.start(run.space.size, 1)
    for number, (ideal, task_data) in enumerate(zip(run.sets, run.all_data, strict=True), 1):
        data, own = task_data.least_squares(), region_of(ideal)
        if data is None or own is None:
            raise RouteClosed(f"{run.name(number)} is too large, or not written as squares")
        # The triangular factor has the same minimizers, and the SVD then needs no rows × rows U.
        factor = np.asarray(np.linalg.qr(np.column_stack([data[0] / units, data[1]]), mode="r"))
        step = _Step(
            state, state.step(factor[:, :-1], factor[:, -1:])[0], factor[:, :-1], factor[:, -1]
        )
        state = step.after
        blocks = [Block.equations(r.with_matrices(lambda m: m * units)) for r in equations(step)]
        point, dim = state.point[:, 0] / units, state.null.shape[1]
        region = RowRegion(Program(len(point)).with_blocks(blocks), point, dim, doubts=())
        gap, tolerance, witness, _ = inclusion(ideal, ExactSet(run.space, region), climbs=0)
        fault = f"after {run.name(number)} the set has a point outside {name}"
        if witness is not None:
            move = state.null @ (state.null.T @ (units * (witness - point)))
            _confirm(run, number, witness, point + move / units)
        elif own.dim < dim:
            probed = run.probed(number)
            move = state.null @ run.random.normal(size=dim) / np.sqrt(dim)
            witness = probed.center + probed.radius * move / units
            nearest = ideal.project(witness)
            _confirm(run, number, witness, nearest)
            gap = probed.distance(witness, nearest)
            fault = f"after {run.name(number)} the set lacks a point of {name}"
        yield Finding(gap, tolerance, fault, witness)


def _confirm(run: ReferenceRun, step: int, point: Array, other: Array) -> None:
    """Refuse a difference unless the losses show it, or are linear and equal across it."""
    probed = run.probed(step)
    refuse_doubts(probed.solutions)
    if not probed.tells_apart(point, other):
        raise Disagreement(f"after {run.name(step)} the sets differ by less than the losses show")


def svd_form(run: ReferenceRun) -> Iterator[Finding]:
    """The same recursion as `form="svd"` runs it, on the data as they were lowered."""
    squares = [declaration_of(task).squares(run.space) for task in run.tasks]
    columns = {each.columns for each in squares if each is not None}
    if run.space.size // (columns.pop() if len(columns) == 1 else 1) > MAX_RECURSION_UNKNOWNS:
        raise RouteClosed("too large")
    learner = run.fresh(form="svd", on_conflict="ignore")
    yield from form(run, "form='svd'", learned(run, learner))


def descent(run: ReferenceRun) -> Iterator[Finding]:
    """That orthogonal gradient descent ends each step at a point of K_t.

    The proposition is about its limit, so an iteration that stops elsewhere refutes nothing.
    """
    learner = OGD(run.learner.w)
    for step, _ in enumerate(learned(run, learner), 1):
        probed, point = run.probed(step), state_of(learner).vector
        gap = probed.distance(point, probed.solutions.project(point))
        tolerance = max(ITERATION_DISTANCE, probed.distance_tolerance())
        if not gap <= tolerance:
            raise SolverError(
                f"at {run.name(step)} it stopped {gap:.1e} from the set after "
                f"{learner.iterations} iterations, as it does on badly scaled data"
            )
        yield Finding(gap, tolerance, "")

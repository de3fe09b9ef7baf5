"""The ideal learner for least squares, with only the leading directions kept."""

from __future__ import annotations

import math
import numbers
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from icl_opt.certificates.records import BasisCertificate
from icl_opt.certificates.verdict import certify
from icl_opt.errors import NotApplicableError, SolverError, TaskError, naming
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.affine_set import AffineSet
from icl_opt.geometry.judge import Judge, contradicts
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rank import Extension
from icl_opt.geometry.rows import Rows
from icl_opt.geometry.truncation import Truncation
from icl_opt.learners.base import Learner
from icl_opt.learners.formulation import Formulation, Statement
from icl_opt.learners.growth import Growth
from icl_opt.learners.memory import squares_loss
from icl_opt.learners.quadratics import completed, least_of_wide, split_linear
from icl_opt.learners.records import Outcome, Record
from icl_opt.learners.state import LearnerState
from icl_opt.learners.summary import Brief
from icl_opt.modeling.notation.math import equal, fill, symbol, words
from icl_opt.modeling.sets.exact import ExactSet
from icl_opt.modeling.space import Point, Variables
from icl_opt.modeling.task import Task, declaration_of
from icl_opt.precision.errors import coarser
from icl_opt.program import Block, Program
from icl_opt.solvers.regions.region import DenseRegion, Optimum, checked
from icl_opt.solvers.regions.squares import Squares
from icl_opt.tolerances import CONTAINS, EPS, NONZERO


class TruncatedLearner(Learner):
    """Least squares within the leading singular directions of all rows so far.

    After each task, the SVD of what was kept, stacked with the new rows, is cut to `rank`. The
    point is the least-norm fit of all targets so far within those directions, and `solutions` holds
    every point that agrees with it along them. With nothing cut, that is the multitask sum.

    Args:
        w: A CVXPY variable, or a list of them, with no attributes.
        rank: A whole number of directions; or a float up to 1, the fraction of the samples so far,
            which is rounded up.
        start: The point before the first step. Where the learner would take the point of least
            norm, it takes the one nearest to this.
        time_limit: The seconds for each step, after which it fails with `TimeLimitError`.

    Raises:
        NotApplicableError: If a variable has attributes; from `learn`, if a task is not least
            squares.
    """

    def __init__(
        self,
        w: Variables,
        rank: float,
        *,
        start: Point | None = None,
        time_limit: float | None = None,
    ) -> None:
        super().__init__(w, start=start, time_limit=time_limit)
        with naming(type(self).__name__):
            self.rank = check_rank(rank)
            if not self._domain.is_whole_space:
                raise NotApplicableError("its variables can have no attributes, such as nonneg.")
        self._replace_state(carried=Truncation.empty(self._space.size, 1))

    @property
    def truncated(self) -> float:
        """The share of the squared singular values that has been dropped so far."""
        return float(self._learner_state.carried.share)

    def compile(self, task: Task) -> cp.Problem:
        """The fit along the directions that the next step keeps. It changes nothing."""
        kept = self._extended(task, self._squares(task), Judge())
        if not len(kept.axes):
            return cp.Problem(cp.Minimize(0 * cp.sum(self._space.vector())))
        fit = Squares(kept.axes, kept.axes @ kept.minimizers().origin, 0.0, 1.0)
        return cp.Problem(cp.Minimize(squares_loss(fit, self._space)))

    def _state_directly(self, statement: Statement, task: Task) -> Formulation:
        objective, axes, fit = self.compile(task).objective, symbol("V"), symbol("fit")
        latex = r"\lVert {}^\top ({} - {}) \rVert_2^2"
        written = fill("||{}' ({} - {})||_2^2", latex, axes, statement.point, fit)
        statement.printer.know(objective.args[0], written)
        statement.define(equal(axes, words("the strongest directions of all rows so far")))
        statement.define(equal(fit, words("the least-squares point along them")))
        return statement.finished(objective)

    def _settings(self) -> dict[str, Any]:
        return {"rank": self.rank}

    def _grown(self, growth: Growth, state: LearnerState) -> LearnerState:
        growth.require_free("TruncatedLearner")
        kept: Truncation = self._learner_state.carried
        if not len(kept.axes):
            return replace(
                state, carried=Truncation.empty(growth.size, 1)._replace(samples=kept.samples)
            )
        if growth.size % (columns := kept.rest.shape[1]):
            raise NotApplicableError(
                f"its directions are shared by {columns} outputs, so the new variables must fill "
                f"rows of {columns} entries, as new features do."
            )
        return replace(state, carried=kept.widened(growth.size // columns))

    def _remember(self, task: Task, outcome: Outcome) -> Record | None:
        return super()._remember(task, outcome) if self._shows_records else None

    def _worker_brief(self) -> Brief | None:
        return Brief.of(self.w, self._domain, None) if type(self) is TruncatedLearner else None

    def _solve_directly(self, task: Task) -> Outcome:
        squares, judge = self._squares(task), Judge()
        gram = squares.rows @ squares.rows.T
        kept = self._extended(task, squares, judge, gram)
        found = _certified(self._learner_state.carried, kept, squares, judge)
        self._replace_state(carried=kept)
        region = checked(found, self._domain.body, self._solutions.reasons).region
        assert isinstance(region, DenseRegion)
        data = declaration_of(task).data(self._space, explicit=True)
        precision = coarser(self._solutions.precision, data and data.precision(region.inside))
        solutions = ExactSet.cut_from(self._domain, region, (), (), region.inside, precision)
        chosen = self._chosen(solutions)
        point = region.inside if chosen is None else chosen
        value = squares.cost(point)
        optimum = least_of_wide(squares, gram)
        optimum = self._alone(task)[0] if optimum is None else optimum
        conflict = _has_slope(squares, point, region.affine, solutions.error)
        solutions = solutions.restated([value], (), region.inside)
        return Outcome(solutions, value, optimum, conflict, None, chosen)

    def _squares(self, task: Task) -> Squares:
        program = declaration_of(task).program(self._space, explicit=True)
        parts = None if program is None else split_linear(program)
        squares = None if parts is None else completed(*parts, declaration_of(task).error)
        squares = declaration_of(task).with_precision(squares, self._space)
        if squares is None:
            raise NotApplicableError(
                "TruncatedLearner needs a least-squares loss with no constraints. Use "
                "IdealLearner or RelaxedLearner."
            )
        return squares

    def _extended(
        self, task: Task, squares: Squares, judge: Judge, gram: Array | None = None
    ) -> Truncation:
        kept: Truncation = self._learner_state.carried
        if not len(kept.axes):
            kept = Truncation.empty(squares.rows.shape[1], squares.columns)._replace(
                samples=kept.samples
            )
        if squares.rows.any() and squares.columns != kept.rest.shape[1]:
            raise NotApplicableError(
                f"it has {squares.columns} outputs that share its rows, and the earlier tasks "
                f"had {kept.rest.shape[1]}. Declare them all as losses on X @ W."
            )
        kept = kept._replace(samples=kept.samples + _samples(task, squares))
        try:
            precision = 0.0 if squares.precision is None else squares.precision[:-1]
            rank = directions(check_rank(self.rank), kept.samples)
            return kept.extended(squares.rows, squares.targets, rank, judge, gram, precision)
        except np.linalg.LinAlgError as error:
            raise SolverError(f"a factorization failed ({error}).") from error


def _certified(before: Truncation, kept: Truncation, squares: Squares, judge: Judge) -> Optimum:
    """The points that agree with the fit along the axes.

    Unless the step cuts some directions, the axes must span just the earlier ones and the new rows.
    If it does, they are the definition of the set.
    """
    affine, parts = kept.minimizers(), [(kept.axes, kept.values**2)]
    if kept.lost == before.lost and squares.rows.any():
        parts = [(before.axes, before.values**2), (squares.rows, np.ones(len(squares.rows)))]
    parts = [(main, weights) for main, weights in parts if len(main)] or parts
    size = mx.largest(kept.values)
    rows = [
        Rows.normwise(main, -(main @ affine.origin).ravel(), affine.columns, size / np.sqrt(own))
        for main, own in parts
    ]
    program = Program(affine.size).with_blocks(map(Block.equations, rows))
    weights = np.concatenate([weights for _, weights in parts]).repeat(affine.columns)
    inverse = Extension(kept.axes, kept.axes, None, lambda v: v / kept.values[:, None], 1.0)
    certificate = BasisCertificate(affine, inverse, judge, weights)
    verdict = certify(program, certificate, AffineSet.whole(affine.size))
    return Optimum(DenseRegion(affine), np.nan, verdict=verdict)


def check_rank(rank: Any) -> int | float:
    if not isinstance(rank, bool | np.bool_):
        if isinstance(rank, numbers.Integral) and int(rank) >= 1:
            return int(rank)
        if isinstance(rank, numbers.Real) and 0 < float(rank) <= 1:
            return float(rank)
    raise TaskError(
        "rank must be a whole number of directions, at least 1, or a fraction of the samples, "
        f"above 0 and at most 1.0; got {rank!r}."
    )


def directions(rank: float, samples: int) -> int:
    """How many directions a rank keeps."""
    return rank if isinstance(rank, int) else math.ceil(rank * samples * (1 - NONZERO * EPS))


def _samples(task: Task, squares: Squares) -> int:
    """The task's samples; for a bare loss, the rows that it was written with."""
    if task.samples is not None:
        return task.samples
    program = declaration_of(task).lowered.program
    terms = program.terms if program else []
    return sum(len(term.rows) for term in terms) // squares.columns


def _has_slope(squares: Squares, point: Array, held: AffineSet, error: float) -> bool:
    """Whether a point of the set fails to minimize the squares, by more than the set's error."""
    point = point.reshape(-1, squares.columns)
    sizes = mx.column_norms(squares.rows)[:, None]
    terms = mx.column_norms(sizes * point) + mx.column_norms(squares.targets)
    slope = squares.rows.T @ (squares.rows @ point - squares.targets)
    noise = sizes * mx.column_norms(held.noise(squares.rows))
    return bool(contradicts(np.abs(slope) - max(CONTAINS, error) * sizes * terms, noise).any())

"""The one function that tests a certificate, and so decides what is exact."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icl_opt.atoms import Kink
from icl_opt.certificates import check
from icl_opt.certificates.affine_sets import check_basis, check_projection
from icl_opt.certificates.identity import Rejected, require, require_implied
from icl_opt.certificates.records import (
    Approximation,
    BasisCertificate,
    Certificate,
    Emptiness,
    FaceCertificate,
    Optimality,
    Orthogonality,
    ScaledGuess,
)
from icl_opt.certificates.row_sets import check_face, replayed
from icl_opt.certificates.solution import Solution
from icl_opt.errors import InfeasibleError, Miss, SolverError, empty_set
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.affine_set import AffineSet
from icl_opt.geometry.judge import Judge, contradicts
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.program import Program
from icl_opt.tolerances import (
    EPS,
    FAR_OUT,
    FEASIBILITY,
    GAP,
    INCLUDED,
    SUBLEVEL,
    SURELY_NONZERO,
    SURELY_ZERO,
)

logger = logging.getLogger(__name__)


class Verdict(NamedTuple):
    """What a certificate shows. Its answer is exact if it holds, with no doubts or close calls.

    Attributes:
        flaw: Why the certificate does not hold; empty if it does.
        residual: The largest relative violation that was found.
        dim: The dimension that was certified, for a set that is held as rows.
    """

    flaw: str
    judge: Judge
    residual: float = np.inf
    dim: int | None = None

    @property
    def holds(self) -> bool:
        return not self.flaw

    @property
    def reasons(self) -> tuple[str, ...]:
        """Every reason not to call the answer exact."""
        return self.judge.verdict() if self.holds else (self.flaw, *self.judge.verdict())

    def confirmed_by(self, ends: Iterable[Verdict]) -> Verdict:
        """The verdict without its close calls, if those at the lowest and the highest level of a
        `Judge` agree with it. A sublevel set may have the same dimension by chance."""
        doubts = self.judge.doubts
        if all(e.holds and e.dim == self.dim and set(e.judge.doubts) <= set(doubts) for e in ends):
            return self._replace(judge=Judge(self.judge.level, [], doubts))
        return self


def certify(program: Program, certificate: Certificate, within: AffineSet | None = None) -> Verdict:
    """Test a certificate on the program as it was declared, over an affine set if one is given."""
    told = getattr(certificate, "judge", Judge())  # a route can add doubts, and take none away
    judge = Judge(min(max(told.level, SURELY_ZERO), SURELY_NONZERO), [*told.close], [*told.doubts])
    try:
        with np.errstate(all="ignore"):
            residual = _residual(program, certificate, within, judge)
    except (SolverError, InfeasibleError) as error:
        logger.debug("%s rejected: %s", type(certificate).__name__, error)
        return Verdict(str(error), judge)
    if isinstance(certificate, BasisCertificate):
        return Verdict("", judge, residual, certificate.affine.dim)
    return Verdict("", judge, residual, getattr(certificate, "dim", None))


def _residual(
    program: Program, certificate: Certificate, within: AffineSet | None, judge: Judge
) -> float:
    match certificate:
        case FaceCertificate():
            return check_face(program, certificate, judge)
        case BasisCertificate() if within is not None:
            return check_basis(program, within, certificate, judge)
        case Orthogonality() if within is not None:
            return check_projection(within, certificate)
        case Optimality():
            return _check_minimizer(program, certificate)
        case Approximation():
            judge.doubts[:] = judge.doubts or ["the set is held as a sublevel set"]
            return _check_approximation(program, certificate)
        case Emptiness():
            return _check_emptiness(program, certificate, judge)
    raise Rejected("a basis needs the set that it was cut from")


def _check_minimizer(program: Program, certificate: Optimality) -> float:
    """Where only the value is wanted, a row whose terms vanish at the point may keep the rounding
    of those that it has elsewhere on the set, as long as that leaves no duality gap."""
    x, ys, reach = certificate
    if reach is not None:
        pairs = zip(program.blocks, ys, strict=True)
        gap = sum(np.abs(y) @ np.abs(block.at(x)) for block, y in pairs if not block.is_sum)
        is_open = contradicts(gap, check.cost_noise(program, x, ys))
        require(not is_open or gap <= INCLUDED * abs(program.cost(x)), "a duality gap is left")

        def with_reach(rows: Rows) -> Rows:
            terms = np.minimum(FAR_OUT**2 * rows.terms(reach), mx.largest(x))
            return replace(rows, noise=rows.noise + EPS * terms)

        program = program.with_rows(with_reach)
    residual = check.optimality(program, x, ys)
    require(residual <= check.ROUNDING, "the point does not meet the optimality conditions")
    return residual


def _check_approximation(program: Program, certificate: Approximation) -> float:
    """A route chooses the units in which a solver's accuracy is measured. So the gap must also be
    small beside the range of the cost in the user's units."""
    x, gap, witness = certificate
    require(check.infeasibility(program, x) <= check.ROUNDING, "the point is not feasible")
    excess = program.cost(x) - lower_bound(program, witness)
    require(excess <= gap + check.ROUNDING * abs(program.cost(x)), "the duality gap is too large")
    is_small = isinstance(witness, Solution) or gap <= GAP * witness.scaling.cost
    require(
        is_small and gap <= GAP * cost_range(program, x), "the duality gap is large beside the loss"
    )
    return FEASIBILITY


def lower_bound(program: Program, witness: Solution | ScaledGuess) -> float:
    """What a witness shows of the least cost; −inf if it misses even a solver's accuracy."""
    if isinstance(witness, Solution):
        return program.cost(witness.point) - witness.gap if witness.is_optimal else -np.inf
    scaling, x, ys = witness
    if not (distance := check.distance(scaling.apply(program), x, ys)) <= FEASIBILITY:
        return -np.inf
    return program.cost(scaling.columns * x) - max(distance, SUBLEVEL) * scaling.cost


def cost_terms(program: Program, x: Array) -> float:
    """The size of the terms of the cost at x."""
    total = 0.0
    for block in program.costs:
        assert isinstance(block.atom, Kink)
        total += np.maximum(-block.atom.low, block.atom.high) @ check.argument_terms(block, x)
    return float(np.nan_to_num(total, posinf=0.0))


def cost_range(program: Program, x: Array) -> float:
    """The terms of the cost at x or at the origin. If it has none at the origin they may vanish at
    x too, so each unknown moves by 1 or by its own size, since another's may be in other units."""
    moved = cost_terms(program, 0 * x) or cost_terms(program, x + np.maximum(np.abs(x), 1.0))
    return max(cost_terms(program, x), moved)


def _check_emptiness(program: Program, certificate: Emptiness, judge: Judge) -> float:
    part, x, ys, steps = certificate
    try:
        known = replayed(program, steps, judge)
    except InfeasibleError:
        return 0.0
    if part is None:
        raise Rejected(UNPROVED)
    require(check.proves_empty(part, x, ys), UNPROVED)
    used = [
        b.take(np.flatnonzero(mx.group_maxima(np.abs(y), b.atom.width)))
        for b, y in zip(part.blocks, ys, strict=True)
    ]
    if part is not known:
        require_implied(used, known.rules, x, judge)
    return 0.0


def refuse_if_proved(program: Program, certificate: Emptiness, rows: Array | None = None) -> None:
    """Raise `InfeasibleError` if the certificate holds. `rows` are the origins to blame."""
    if certify(program, certificate).holds:
        part, x, ys, _ = certificate
        assert part is not None
        total, terms = check.contradiction(part, x, ys)
        raise empty_set(rows, certificate, Miss(total / max(map(mx.largest, ys)), total / terms))


UNPROVED = "the constraints seem to leave no point, and no certificate shows it"

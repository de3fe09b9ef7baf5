"""Facial reduction: finding the constraints that hold with equality on a whole set.

The result has a point strictly inside every constraint that is left (Slater's condition). So its
dimension is that of its equations, and a cost over it has multipliers. See Borwein and Wolkowicz,
Journal of the Australian Mathematical Society 30, 1981.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from icl_opt.certificates import check
from icl_opt.certificates.domains import on_edges
from icl_opt.certificates.face import conditions
from icl_opt.certificates.records import Edges, Emptiness, ProofStep
from icl_opt.certificates.row_sets import without_entry
from icl_opt.certificates.solution import Anchor
from icl_opt.certificates.verdict import UNPROVED, certify
from icl_opt.errors import InfeasibleError, SolverError, certificate_of
from icl_opt.geometry.judge import Judge
from icl_opt.geometry.matrices import Array
from icl_opt.program import Block, Constraints, Program
from icl_opt.solvers.faces.feasibility import central_guess, feasible_point
from icl_opt.solvers.faces.margin import is_inside, widest
from icl_opt.solvers.faces.polyhedra import reduce_linear
from icl_opt.solvers.faces.tidy import Interior
from icl_opt.solvers.reductions.scaling import is_far, scale
from icl_opt.stages import stage
from icl_opt.tolerances import FAR_OUT, FEASIBILITY, SURELY_ZERO


def relative_interior(
    program: Program, start: Anchor | Array | None, solver: str | None, judge: Judge
) -> Interior:
    """Facial reduction of a program's constraints.

    Args:
        start: An `Anchor` that is known to be feasible, or a point that may be near to that.

    Raises:
        InfeasibleError: With a checked certificate.
    """
    reduction = FacialReduction(solver, judge, isinstance(start, Anchor))
    try:
        with stage("facial reduction", program.width, program.height):
            return Interior(*reduction.run(program, start), tuple(reduction.steps))
    except InfeasibleError as error:
        if reduction.is_feasible:  # so the fault is in the description of the set
            raise SolverError("the conditions on the set contradict each other") from None
        proof = certificate_of(error) or Emptiness(None, np.zeros(0), [])
        steps = tuple(reduction.steps)
        if steps and not certify(program, proof._replace(steps=steps)).holds:
            raise SolverError(UNPROVED) from None
        raise


@dataclass
class FacialReduction:
    """The search for implicit equalities, which keeps the proof of each that it finds.

    Attributes:
        is_feasible: Whether the set is known to hold a checked point.
    """

    solver: str | None
    judge: Judge
    is_feasible: bool
    steps: list[ProofStep] = field(default_factory=list)

    def run(self, program: Program, start: Anchor | Array | None) -> tuple[Program, Anchor]:
        while True:
            anchor = self._anchor(program, start)
            parts = Constraints.of(program)
            parts, anchor, steps = reduce_linear(parts, anchor, self.solver, self.judge)
            parts, anchor = _reconciled(parts, anchor, self.solver, self.judge)
            self.steps += [step._replace(x=anchor.x) for step in steps]
            program, start = parts.program(program), anchor.x
            self.steps.append(Edges(False, anchor))
            if (smaller := on_edges(program, False, anchor, self.judge)) is not None:
                program = smaller
                continue
            self.steps.pop()
            if is_inside(parts.curved, anchor) and check.is_interior(program, anchor.x):
                return program, anchor
            found = self._curved(program, anchor)
            if isinstance(found, Anchor):
                return program, found
            (program, start), self.is_feasible = found, True

    def _anchor(self, program: Program, start: Anchor | Array | None) -> Anchor:
        """A point that meets the linear constraints."""
        if isinstance(start, Anchor):
            return start
        linear = Constraints.of(program).linear.program(program)
        # Far from the data, rounding would hide that the rows contradict each other.
        if start is not None and not self.is_feasible and is_far(linear, start, FAR_OUT**2):
            start = None
        start = start if program.is_linear else central_guess(program, start)
        return feasible_point(linear, start, self.solver)

    def _curved(self, program: Program, anchor: Anchor) -> Anchor | tuple[Program, Array]:
        """A point inside the curved constraints; or a smaller face, and a point near it."""
        found = widest(program, anchor, self.solver, self.judge, self.is_feasible)
        if isinstance(found, Anchor):
            if not check.is_interior(program, found.x):
                raise SolverError("no point inside the set passed the check")
            return found
        face, point = conditions(found.solution, self.judge)
        face = without_entry(face, program.width)
        if len(Constraints.of(face).equations) <= len(Constraints.of(program).equations):
            raise SolverError("the constraints have no interior, and no equality explains it")
        self.steps.append(found)
        return face, np.delete(point.x, program.width)


def _reconciled(
    parts: Constraints, anchor: Anchor, solver: str | None, judge: Judge
) -> tuple[Constraints, Anchor]:
    """Make the anchor meet the rows that were marked, whose slack was taken for rounding."""
    rows = parts.equations
    equations = Program(len(anchor.x)).with_blocks([Block.equations(rows)])
    if check.infeasibility(equations, anchor.x) <= check.ROUNDING:
        return parts, anchor
    with suppress(InfeasibleError, SolverError):
        return parts, feasible_point(equations, anchor.x, solver)
    gaps = np.abs(rows.at(anchor.x))
    # The noise stays with the rows, and must also be small for points nearer to the origin.
    if np.any(gaps > FEASIBILITY * np.maximum(scale(equations).rows[0], np.abs(rows.shift))):
        raise SolverError("rounding hides which constraints are tight")
    judge.doubt("some equations disagree by too little to tell from rounding")
    noise = np.maximum(rows.noise, gaps / SURELY_ZERO)
    return parts._replace(equations=replace(rows, noise=noise)), anchor

"""Searching for the proofs of `certificates/rays.py`, that degenerate cones stay where they are."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from icl_opt.certificates.rays import Moves, doubtful_cones
from icl_opt.certificates.solution import Anchor, Solution
from icl_opt.errors import InfeasibleError, SolverError
from icl_opt.geometry.judge import Judge
from icl_opt.program import Constraints
from icl_opt.solvers.faces.polyhedra import reduce_linear
from icl_opt.tolerances import BALANCED, FACE_ERROR

# A ray that is known no better than this hides the rank of the face, so it is first done without.
_SHARP = BALANCED * FACE_ERROR


def with_ray_proofs(solution: Solution, solver: str | None) -> Solution:
    """The solution, with those of its `doubtful_cones` marked that stay where they are."""
    tried = [0, 0, 0]
    for tilt in (_SHARP, FACE_ERROR):
        counts, judge = doubtful_cones(solution, tilt).counts, Judge()
        if not any(counts) or counts == tried:
            break
        with suppress(InfeasibleError, SolverError):
            moves = Moves(solution, tilt, judge)
            origin = Anchor(np.zeros(moves.program.width), np.zeros((moves.program.width, 1)))
            steps = (
                reduce_linear(Constraints.of(moves.program), origin, solver, judge)[2]
                if len(origin.x)
                else ()
            )
            proved = moves.concluded(steps)
            solution = solution if judge.verdict() else proved
        tried = doubtful_cones(solution, tilt).counts
    return solution

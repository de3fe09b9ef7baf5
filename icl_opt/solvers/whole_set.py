"""The upper driver: all minimizers of a program over a region, from a flat list of routes.

A route gives `None` if the program is not of its kind, or if `certify` rejects its certificate. The
general one comes last, and takes any program.
"""

from __future__ import annotations

from icl_opt.program import Program
from icl_opt.solvers.regions import bases
from icl_opt.solvers.regions.region import Optimum, Problem, Region
from icl_opt.solvers.routes import general, heads


def minimize(region: Region, program: Program, solver: str | None, last: bool = True) -> Optimum:
    """All minimizers of the program over the region. For `last`, see `Problem`."""
    problem = Problem(region, program, solver, last)
    if program.is_padded:
        return heads.minimizers(problem) or minimize(region, program.unpadded(), solver, last)
    routes, heights = [_least_squares, heads.minimizers], [len(t.rows) for t in program.terms]
    # A penalty keeps a head's Gram matrix well conditioned. Plain least squares is safer by QR.
    if len(heights) > 1 and sum(heights) >= program.size:
        routes.reverse()
    for route in routes:
        if (found := route(problem)) is not None:
            return found
    return general.minimizers(problem)


def _least_squares(problem: Problem) -> Optimum | None:
    fit = bases.least_squares(problem.region, problem.program, problem.region)
    return fit and fit.optimum

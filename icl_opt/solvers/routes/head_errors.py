"""What rounding does to Newton's answer for a head."""

from __future__ import annotations

import numpy as np

from icl_opt.atoms import LogSumExp
from icl_opt.certificates import check
from icl_opt.certificates.solution import Solution, SoundSolution
from icl_opt.geometry import matrices as mx
from icl_opt.geometry.balance import power_of_two
from icl_opt.geometry.hull import NullSpace
from icl_opt.geometry.judge import NEARLY_FLAT, Judge
from icl_opt.geometry.matrices import Array
from icl_opt.geometry.rows import Rows
from icl_opt.solvers.engines.heads.curvature import Curvature
from icl_opt.solvers.engines.heads.head import Part, Point
from icl_opt.solvers.engines.heads.newton import Answer, System
from icl_opt.solvers.reductions.scaling import Scaling
from icl_opt.tolerances import EPS, NONZERO, POINT_ERROR

# The residual of the solve for a random error. A direction's share of that is far larger.
_SAMPLE = 1e-4


def with_errors(answer: Answer, judge: Judge) -> Solution | None:
    """The solution, with what rounding does to it; `None` if that blurs a prediction or a
    multiplier. If it blurs only the point, the judge gets a doubt."""
    point, y, _, residual, blocks, _ = answer
    head, x = point.head, point.x
    program, active = head.program, (y > 0) & (np.arange(head.count) > 0)
    system, sizes = System(point, y, active, 0.0, False, blocks), np.zeros(head.count)
    for block, own in zip(program.blocks, head.split(sizes), strict=True):
        own += check.argument_terms(block, x)
    # The error of a gradient is that of the terms' slopes, and so lies in the span of their rows.
    noise = np.zeros(len(x))
    for seed, (part, z) in enumerate(point.zs.items()):
        slopes = point.slopes[part]
        spread = (
            EPS * np.abs(slopes)
            + part.atom.gradient_spread(z, NONZERO * part.rows.rounding(x)) / NONZERO
        )
        random = (spread + EPS * np.abs(slopes).mean()) * np.random.default_rng(seed).normal(
            size=len(z)
        )
        if isinstance(part.atom, LogSumExp):
            random -= random.reshape(-1, head.columns).mean(axis=1).repeat(head.columns)
        noise += part.rows.adjoint(part.pull(y).repeat(part.atom.width) * random)
    error, dy, is_done = system.step(
        noise, EPS * sizes * mx.gaussian(head.count, 1)[:, 0], 0 * y, _SAMPLE
    )
    y_noise = np.zeros(head.count)
    y_noise[active] = np.abs(dy) + EPS * y[active]
    if not is_done or np.any(POINT_ERROR * y[active] <= y_noise[active]):
        return None
    for part, z in point.zs.items():
        moved = mx.largest(part.rows.linear(error))
        if part.pull(y).any() and moved > POINT_ERROR * _size(part, z):
            return None
    if _slides(point, y, system.hessian) or _overlooks(point, y, system.hessian):
        judge.doubt(NEARLY_FLAT)
    # One sample can be near 0 by chance, so each entry gets that of its row of the unknowns too.
    spread = mx.rms(error.reshape(-1, head.columns)).repeat(head.columns) + EPS * np.abs(x)
    errors = np.column_stack([error, spread[:, None] * mx.gaussian(len(x), 2, 1)])
    units = power_of_two(sizes)
    scaling = Scaling(np.ones(len(x)), tuple(head.split(units)), float(units[0]))
    ys, noises = (head.split(v * units / units[0]) for v in (y, y_noise))
    every = np.arange(len(x))
    found = (x, ys, noises, errors, 0 * x, residual)
    return SoundSolution(
        program, scaling, scaling.apply(program), every, *found, known_noise=EPS * float(y @ sizes)
    )


def _size(part: Part, z: Array) -> float:
    return 1.0 if part.atom.degree is None else mx.largest(z) + mx.largest(part.rows.shift)


def _slides(point: Point, y: Array, hessian: Curvature) -> bool:
    """Whether the rounding in the sums of the gradient can move the point far.

    That lies in no span of rows, so along nearly dependent features it meets little resistance.
    """
    pulls = {part: pull for part in point.zs if (pull := part.pull(y)).any()}
    noise = np.zeros(len(point.x))
    for part, pull in pulls.items():
        noise += EPS * part.rows.adjoint_terms(pull.repeat(part.atom.width) * point.slopes[part])
    move = hessian.inverse(noise[:, None] * mx.gaussian(len(noise), 1))[:, 0]
    for part in pulls:
        reach = mx.column_maxima(part.rows.absolute).repeat(point.head.columns)
        size = max(_size(part, point.zs[part]), mx.largest(reach * point.x))
        if mx.largest(reach * move) > POINT_ERROR * size:
            return True
    return False


def _overlooks(point: Point, y: Array, hessian: Curvature) -> bool:
    """Whether Newton's method took features for dependent that are not. It saw only their Gram
    matrix, which has half their digits."""
    features, parts = len(point.x) // point.head.columns, []
    if hessian.blocks.rank == features:
        return False
    for part, z in point.zs.items():
        weights = part.pull(y).repeat(part.atom.width)
        if not (part.atom.strict or isinstance(part.atom, LogSumExp)):
            weights = part.atom.curvature(z, weights)(np.ones(len(z)))
        parts.append(part.rows.main[weights.reshape(-1, point.head.columns).any(axis=1)])
    rows = mx.stack(parts)
    return NullSpace(Rows.declared(rows), Judge()).rank > hessian.blocks.rank

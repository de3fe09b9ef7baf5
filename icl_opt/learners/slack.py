"""Slacks that come from the theory, or from the data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from icl_opt.errors import TaskError, naming, warn
from icl_opt.geometry.matrices import Array
from icl_opt.learners.memory import step_generator, step_seed
from icl_opt.learners.records import Record, describe_record, provenance_of
from icl_opt.learners.step_program import local_values
from icl_opt.modeling import arguments
from icl_opt.modeling.lowering.trees import as_array, evaluate
from icl_opt.modeling.sets.base import ConvexSet
from icl_opt.modeling.solving import infimum_over
from icl_opt.modeling.task import Task, declaration_of

# So many refits tell how alike neighbouring samples are, each by this share of its move.
_DIRECTIONS, _STEP = 50, 0.1


class UniformSlack:
    """The paper's ζ(m, δ/t) = C·M·B·√(n·log m·log(n·t/δ)/m), of equation 14.

    Here m is the number of samples kept of the earlier task, and n the number of unknowns. With
    honest constants ζ is usually too large to constrain anything. It adds no constraint on ‖w‖.

    Args:
        lipschitz: M, the Lipschitz constant of a sample's loss.
        radius: B, a bound on ‖w‖.
        delta: δ, the probability with which the guarantee may fail.
        constant: C, which the paper leaves open.
    """

    def __init__(
        self, lipschitz: float, radius: float, delta: float, *, constant: float = 1.0
    ) -> None:
        with naming("UniformSlack"):
            self.lipschitz = arguments.number(lipschitz, "lipschitz")
            self.radius = arguments.number(radius, "radius")
            self.delta = arguments.number(delta, "delta", high=1.0, strict=True)
            self.constant = arguments.number(constant, "constant")

    def __repr__(self) -> str:
        return (
            f"UniformSlack({self.lipschitz}, {self.radius}, {self.delta}, constant={self.constant})"
        )

    def __call__(self, record: Record, t: int) -> float:
        """The slack of an earlier task at step t."""
        m, n = record.task.samples, provenance_of(record).domain.space.size
        if m is None or m < 2:
            subject = describe_record(record)
            raise TaskError(
                f"UniformSlack needs at least 2 samples of {subject}, and it has samples={m}. "
                "Declare it with a family, or as Task(..., samples=m)."
            )
        spread = n * math.log(m) * math.log(n * t / self.delta) / m
        return self.constant * self.lipschitz * self.radius * math.sqrt(spread)


class BootstrapSlack:
    """A slack from the data: the 1 − δ/t quantile of L_i(refit on a resample) − c_i.

    If neighbouring rows are alike, as in a time series, the slack is widened to match.

    It needs a family's tasks. A resample with no minimizer counts as an infinite excess. It warns
    when that makes the slack infinite, and when the draws are too few for the quantile.

    Args:
        delta: δ, the probability with which the true parameter may be cut off.
        draws: The number of resamples of each task.
        seed: For the resamples.
    """

    def __init__(self, delta: float, *, draws: int = 200, seed: Any = None) -> None:
        with naming("BootstrapSlack"):
            self.delta = arguments.number(delta, "delta", high=1.0, strict=True)
            self.draws = arguments.count(draws, "draws")
            self.seed = step_seed(seed)

    def __repr__(self) -> str:
        return f"BootstrapSlack({self.delta}, draws={self.draws})"

    def __call__(self, record: Record, t: int) -> float:
        """The slack of an earlier task at step t."""
        drawn = provenance_of(record).draws
        excesses = resampled_excesses(self, record) if drawn is None else drawn
        level, needed = 1 - self.delta / t, math.ceil(t / self.delta - 1e-9)
        if len(excesses) < needed:
            warn(
                f"BootstrapSlack: {len(excesses)} draws are too few for the {level:.4g} quantile "
                f"at step {t}, so the slack is too small. Use draws={needed} or more.",
                UserWarning,
            )
        slack = float(np.quantile(excesses, level, method="higher"))
        if slack == math.inf:
            warn(
                f"BootstrapSlack: {np.isinf(excesses).sum()} of {len(excesses)} resamples of "
                f"{describe_record(record)} have no minimizer or an infinite "
                "loss, so nothing keeps the task from being forgotten. Add a penalty, or bound "
                "the domain.",
                UserWarning,
            )
        return slack


def resampled_excesses(slack: BootstrapSlack, record: Record) -> Array:
    """L_i(refit on a resample) − c_i, for each of the slack's draws, widened for dependent rows."""
    task, (domain, step, *_) = record.task, provenance_of(record)
    declaration_of(task).family("BootstrapSlack")
    random, excesses = step_generator(slack.seed, step), np.full(slack.draws, np.inf)
    assert task.samples is not None
    refits = []
    for draw in range(slack.draws):
        rows = random.integers(task.samples, size=task.samples)
        if (refit := infimum_over(domain, task.subset(rows))[1]) is not None:
            refits.append(refit.solutions.vector)
            value = declaration_of(task).value(domain.space.values(refits[-1]))
            excesses[draw] = value - record.optimum
    # The variance of a mean of AR(1) terms is that of independent ones, times this (Bayley and
    # Hammersley, Journal of the Royal Statistical Society, Supplement 8, 1946).
    share = _autocorrelation(task, domain, refits[:_DIRECTIONS])
    return np.maximum(excesses, 0.0) * (1 + share) / (1 - share)


def _autocorrelation(task: Task, domain: ConvexSet, refits: list[Array]) -> float:
    """That of the samples' gradients at lag 1, or 0 if it is negative or cannot be told.

    Central differences towards the refits stand for the gradients. They need no derivative, and
    weigh each direction as the excess loss does.
    """
    losses = declaration_of(task).family("BootstrapSlack").losses
    if losses is None or (fit := infimum_over(domain, task)[1]) is None:
        return 0.0
    space, center = domain.space, fit.solutions.vector
    own = local_values(task, space.values(center), domain.solver) if task.local else {}
    if len(own) < len(task.local):
        return 0.0
    slopes = np.zeros((len(refits), losses.size))
    for row, refit in zip(slopes, refits, strict=True):
        ends = (center + sign * _STEP * (refit - center) for sign in (1, -1))
        row[:] = np.subtract(*(as_array(evaluate(losses, space.values(x) | own)) for x in ends))
    slopes = slopes[np.isfinite(slopes).all(axis=1)]
    slopes -= slopes.mean(axis=1, keepdims=True)
    return max(float(np.sum(slopes[:, 1:] * slopes[:, :-1]) / (np.sum(slopes**2) or 1.0)), 0.0)

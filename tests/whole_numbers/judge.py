"""What each kind of learner must answer at each step, and the comparison with what it does.

Absolute losses come only with data that can be fitted exactly. Their minimizers are then those of
the squares, so one truth serves both.
"""

from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

import icl_opt as icl
from tests.whole_numbers.exact import Flat, normal_equations

# Both are shares of 1 plus the largest true entry. The first allows for condition numbers of 1e6.
ROUNDING = 1e-9
SOLVER = 1e-2  # A bound with no interior passes the square root of its error on to the set.


class Wrong(AssertionError):
    pass


class Answer(NamedTuple):
    flat: Flat
    conflict: bool
    point: np.ndarray  # the learner's, which for a baseline need not have the least norm


class Truth:
    """For each rule, a list of each step's `Answer`. It ends early with an error that is due."""

    def __init__(self, stream):
        self.whole = Flat.whole(*stream.shape)
        self.normals = [normal_equations(*task) for task in stream.tasks]
        self.own = [self.whole.cut(normal) for normal in self.normals]
        self.counts, self.mean = [len(task.X) for task in stream.tasks], stream.mean

    def answers(self, flats):
        pairs = zip(flats, self.own, strict=True)
        return [Answer(flat, not own.contains(flat.point), flat.point) for flat, own in pairs]

    @cached_property
    def ideal(self):
        """The earlier tasks win."""
        flats = [self.whole]
        for normal in self.normals:
            flats.append(flats[-1].minimizers(normal))
        return self.answers(flats[1:])

    @cached_property
    def agreeing(self):
        """The number of tasks before the first conflict."""
        return [*(answer.conflict for answer in self.ideal), True].index(True)

    @cached_property
    def strict(self):
        """A conflict is refused."""
        return [*self.ideal[: self.agreeing], icl.ConflictError][: len(self.own)]

    @cached_property
    def relaxed(self):
        """With no slack, a conflict is learned, and leaves the next step no feasible point."""
        return [*self.ideal[: self.agreeing + 1], icl.InfeasibleError][: len(self.own)]

    def summed(self, weights):
        if self.agreeing == len(self.own):
            return self.ideal
        terms = [weight * normal for weight, normal in zip(weights, self.normals, strict=True)]
        return self.answers([self.whole.cut(total) for total in np.cumsum(terms, axis=0)])

    @cached_property
    def means(self):
        """The sum of the tasks' mean losses is minimized."""
        return self.summed([Fraction(1, count) for count in self.counts])

    @cached_property
    def joint(self):
        """The sum of the losses, as they were written, is minimized."""
        return self.means if self.mean else self.summed([1] * len(self.own))

    @cached_property
    def sequential(self):
        """Only the last task counts, and the point moves as little as it can."""
        answers, point = [], self.whole.point
        for own in self.own:
            point = own.nearest(point)
            answers.append(Answer(own, False, point))
        return answers


def require(condition, reason):
    if not condition:
        raise Wrong(reason)


def check_equal(what, found, true):
    require(found == true, f"{what} is {found}, and should be {true}")


def check_close(what, found, true, tolerance=ROUNDING):
    """Finite entries must be close, and infinite ones equal."""
    true = np.asarray(true, dtype=float)
    require(np.size(found) == true.size, f"{what} has the shape {np.shape(found)}")
    found, finite = np.reshape(found, true.shape), np.isfinite(true)
    allowed = tolerance * (1 + np.abs(true[finite]).max(initial=0))
    right = found == true
    right[finite] = np.abs(found[finite] - true[finite]) <= allowed
    if not right.all():
        i = np.flatnonzero(~right)[0]
        raise Wrong(f"{what} is {found.flat[i]:.12g} at {i}, and should be {true.flat[i]:.12g}")


def check_near(point, flat):
    """All that an inexact set promises of its point."""
    point = np.reshape(point, flat.point.shape)
    require(np.isfinite(point).all(), "the inexact point is not finite")
    nearest = flat.nearest(np.vectorize(Fraction, otypes=[object])(point))
    check_close("the inexact point", point, nearest, SOLVER)


def check_set(solutions, flat, rows, expression):
    """An exact set's dimension, point and bounds. The expression is rows @ w."""
    check_equal("dim", solutions.dim, flat.dim)
    check_close("the least-norm point", solutions.point, flat.point)
    (low, high), (true_low, true_high) = solutions.bounds(expression), flat.bounds(rows)
    check_close("the lower bound", low, true_low)
    check_close("the upper bound", high, true_high)


def check_inclusions(name, solutions, flat, other, other_flat):
    """Ask `issubset` both ways between an exact set and the other, which has the name."""
    check_equal(f"issubset(set, {name})", solutions.issubset(other), flat.issubset(other_flat))
    check_equal(f"issubset({name}, set)", other.issubset(solutions), other_flat.issubset(flat))


def check_report(report, agree):
    """No proposition may fail, and the assumption fails just when the tasks disagree."""
    for name, check in report.checks.items():
        forbidden = "holds" if name == "assumption-1" and not agree else "fails"
        require(check.status != forbidden, f"{name} {check.status}: {check.reason}")

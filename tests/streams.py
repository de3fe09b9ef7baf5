"""Random streams of tasks, and the properties that the ideal learner must have on each."""

import warnings
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

import icl_opt as icl
from tests import planted

ONE_SIDED = ("hinge", "squared_hinge")
KINDS = (*planted.KINDS, *ONE_SIDED, "quad_form", "pinball", "norm_inf", "lasso")
DOMAINS = ("none", "box", "orthant", "plane", "halfspaces", "ball", "l1_ball", "cone", "matrix")


@dataclass(frozen=True)
class Spec:
    """A stream. If `agree`, a planted point minimizes every task.

    With `whole`, the data are small whole numbers, most of them 0, and so are full of exact ties.
    """

    seed: int
    size: int
    tasks: tuple[tuple[str, int, int], ...]  # kind, rank, and the power of ten that scales it
    domain: str
    agree: bool
    whole: bool

    @staticmethod
    def random(seed):
        rng = np.random.default_rng([seed, 0])
        size = int(rng.integers(1, 11))
        tasks = tuple(
            (str(rng.choice(KINDS)), int(rng.integers(1, 5)), int(rng.integers(-6, 7)))
            for _ in range(rng.integers(1, 5))
        )
        return Spec(seed, size, tasks, str(rng.choice(DOMAINS)), *(rng.random(2) < 0.5).tolist())


class Stream:
    def __init__(self, spec):
        rng = self.rng = np.random.default_rng(spec.seed)
        self.spec = spec
        self.truth = self._draw(spec.size)
        # About half of the constraints pass through the planted point.
        self.room = rng.uniform(0.1, 1, 3 * spec.size) * rng.integers(2, size=3 * spec.size)
        self.normals = self._draw(spec.size, spec.size)
        self.pencil = self._draw(9, spec.size)
        self.data = [self._data(kind, min(rank, spec.size)) for kind, rank, _ in spec.tasks]

    def _draw(self, *shape):
        values = self.rng.normal(size=shape)
        return np.trunc(values * 1.2) if self.spec.whole else values

    def _data(self, kind, rank):
        rng, size = self.rng, self.spec.size
        X = planted.low_rank(rng, int(rng.integers(rank, 3 * rank + 3)), size, rank)
        X = self._draw(rank, size)[rng.integers(rank, size=len(X))] if self.spec.whole else X
        aim = self.truth if self.spec.agree else 1.5 * self._draw(size)
        if kind in ONE_SIDED:
            margins = rng.uniform(0.1, 1, len(X)) * rng.integers(2, size=len(X))
            return kind, X, X @ aim - margins + (not self.spec.agree) * rng.normal(size=len(X))
        if kind in ("pinball", "norm_inf", "lasso", "quad_form"):
            noisy = not self.spec.agree and kind != "quad_form"
            return kind, X, X @ aim + noisy * rng.normal(size=len(X))
        return kind, X, planted.targets(kind, rng, X, aim)

    def losses(self, w):
        return [self._loss(w, *data) for data in self.data]

    def _loss(self, w, kind, X, y):
        r = y - X @ w
        if kind in ONE_SIDED:
            return cp.sum(cp.pos(r)) if kind == "hinge" else cp.sum_squares(cp.pos(r))
        if kind == "quad_form":
            return cp.quad_form(w, cp.psd_wrap(X.T @ X)) - 2 * (y @ X) @ w
        if kind == "pinball":
            return cp.sum(cp.maximum(0.3 * r, -0.7 * r))
        if kind == "lasso":
            return cp.sum_squares(r) + 0.3 * cp.norm1(r if self.spec.agree else w)
        return cp.norm_inf(r) if kind == "norm_inf" else planted.loss(kind, w, X, y)

    def domain(self, w):
        truth, (low, high, slack) = self.truth, np.split(self.room, 3)
        moved = self.pencil @ (w - truth)
        return {
            "none": lambda: [],
            "box": lambda: [w >= truth - low, w <= truth + high],
            "orthant": lambda: [w >= truth - low],
            "plane": lambda: [self.normals[0] @ w == self.normals[0] @ truth],
            "halfspaces": lambda: [self.normals @ w <= self.normals @ truth + slack],
            "ball": lambda: [cp.norm(w - truth - self.normals[0]) <= self._reach(2)],
            "cone": lambda: [cp.SOC(moved[0] + self.room[0], moved[1:4])],
            "matrix": lambda: [cp.reshape(moved, (3, 3), order="C") + np.diag(self.room[:3]) >> 0],
            "l1_ball": lambda: [cp.norm1(w - truth - self.normals[0]) <= self._reach(1)],
        }[self.spec.domain]()

    def _reach(self, order):
        return np.linalg.norm(self.normals[0], order) + self.room[0]

    def scaled(self, w):
        return [
            10.0 ** task[2] * f for task, f in zip(self.spec.tasks, self.losses(w), strict=True)
        ]

    def learner(self, w, over=None):
        conflicts = "raise" if self.spec.agree else "ignore"
        domain = self.domain(w if over is None else over)
        return icl.IdealLearner(w, domain=domain, on_conflict=conflicts)


def close(first, second, tolerance=1e-7):
    size = max(1.0, np.abs(first).max())
    np.testing.assert_allclose(first, second, rtol=0, atol=tolerance * size)


def value_at(w, point, expression):
    w.value = point
    return float(expression.value)


def plain_minimum(loss, constraints):
    """The least value by plain CVXPY; `None` if the solver does not stand by it."""
    problem = cp.Problem(cp.Minimize(loss), constraints)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            problem.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
        except cp.SolverError:
            return None
    return problem.value if problem.status == cp.OPTIMAL else None


def check_steps(stream):
    """No earlier loss rises, `dim` never grows, and samples are optimal by plain CVXPY."""
    w = cp.Variable(stream.spec.size)
    learner, losses, reached = stream.learner(w), stream.losses(w), []
    for loss, scaled in zip(losses, stream.scaled(w), strict=True):
        before = learner.solutions
        step = learner.learn(scaled)
        assert step.dim <= before.dim
        reached.append(value_at(w, learner.point, loss))
        best = plain_minimum(loss, stream.domain(w) if stream.spec.agree else before.constraints())
        if best is not None and not stream.spec.agree and np.abs(w.value).max() < 1e3:
            # An interior-point solver ends inside the face, so a set that is too small shows.
            close(learner.solutions.project(w.value), w.value, 1e-2)
        for point in learner.solutions.sample(2, seed=0):
            size = max(1.0, np.abs(point).max())
            assert best is None or value_at(w, point, loss) <= best + 1e-6 * size * (1 + abs(best))
            for earlier, value in zip(losses, reached, strict=False):
                assert abs(value_at(w, point, earlier) - value) <= 1e-9 * size**2 * (1 + abs(value))
            with np.errstate(all="ignore"):  # CVXPY divides by a cone's radius
                assert all(np.max(rule.violation()) <= 1e-9 * size for rule in stream.domain(w))
    if stream.spec.agree:
        close(learner.solutions.project(stream.truth), stream.truth)
    return learner.solutions


def check_order(stream, solutions):
    """Under Assumption 1, neither the order nor the scale of the losses matters."""
    w = cp.Variable(stream.spec.size)
    learner = stream.learner(w)
    learner.learn_all(stream.losses(w)[:: -1 if stream.spec.agree else 1])
    assert learner.solutions.dim == solutions.dim
    for point in 3 * stream.rng.normal(size=(2, stream.spec.size)):
        close(learner.solutions.project(point), solutions.project(point))


def check_change_of_variables(stream, solutions):
    size, rng = stream.spec.size, stream.rng
    change = np.linalg.qr(rng.normal(size=(size, size)))[0] * 10 ** rng.uniform(-2, 2, size)
    v = cp.Variable(size)
    learner = stream.learner(v, change @ v)
    learner.learn_all(stream.losses(change @ v))
    assert learner.solutions.dim == solutions.dim
    inside = change @ learner.solutions.sample(1, seed=0)[0]
    close(solutions.project(inside), inside)
    back = np.linalg.solve(change, solutions.sample(1, seed=0)[0])
    close(change @ learner.solutions.project(back), change @ back, 1e-6)


def check_reload(stream, solutions, path):
    """Saving and loading in the middle changes nothing."""
    w, middle = cp.Variable(stream.spec.size), len(stream.data) // 2
    learner = stream.learner(w)
    learner.learn_all(stream.scaled(w)[:middle])
    learner.save(path)
    v = cp.Variable(stream.spec.size)
    loaded = icl.load(path, v)
    loaded.learn_all(stream.scaled(v)[middle:])
    assert loaded.solutions.dim == solutions.dim
    close(loaded.point, solutions.point, 1e-10)


def check(spec, path):
    """Check every property, and say how the stream ended: exact, inexact, or refused."""
    stream = Stream(spec)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            solutions = check_steps(stream)
            check_order(stream, solutions)
            check_change_of_variables(stream, solutions)
            check_reload(stream, solutions, path)
        except icl.InexactWarning as warning:
            return "inexact", str(warning)
        except (icl.SolverError, icl.NoMinimizerError) as error:
            return "refused", str(error)
    return "exact", ""

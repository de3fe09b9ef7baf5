"""Put one stream through a route of icl-opt's public interface, and give a verdict."""

import contextlib
import pickle
import tempfile
import traceback
import warnings
from concurrent.futures import Executor, Future
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import icl_opt as icl
from icl_opt.estimators import ContinualRegressor
from tests.whole_numbers import judge

SOUND = ("right", "inexact", "SolverError")
FAULTS = ("wrong", "false error", "foreign exception", "timeout")


class Outcome(NamedTuple):
    verdict: str
    reason: str = ""
    trace: str = ""


class Timeout(BaseException):
    """For a runner's alarm to raise. No `except Exception` on the way can swallow it."""


class PicklingExecutor(Executor):
    """Runs each call at once, but sends it and its result through pickles, as a pool would."""

    def submit(self, function, /, *args, **kwargs):
        function, args, kwargs = pickled((function, args, kwargs))
        future = Future()
        try:
            future.set_result(pickled(function(*args, **kwargs)))
        except Exception as error:
            future.set_exception(pickled(error))
        return future


def pickled(thing):
    return pickle.loads(pickle.dumps(thing))


def data(stream, X, Y):
    X, Y = X.astype(float), Y.astype(float)
    return sp.csr_array(X) if stream.sparse else X, Y if Y.shape[1] > 1 else Y[:, 0]


def declare(stream, number, w):
    """A task as a user would write it. With the first two arguments bound, this is a loader."""
    (X, y), squared = data(stream, *stream.tasks[number]), stream.loss == "squared"
    if stream.mean:
        return (icl.families.least_squares if squared else icl.families.absolute)(w, X, y)
    return icl.Task(cp.sum_squares(X @ w - y) if squared else cp.sum(cp.abs(X @ w - y)))


class Case:
    """What the routes share of a stream: its truth, its declared tasks, and the rows to bound."""

    def __init__(self, stream):
        self.stream, self.truth = stream, judge.Truth(stream)
        size, outputs = stream.shape
        self.w = cp.Variable((size, outputs) if outputs > 1 else size)
        rows = [np.eye(size, dtype=int), stream.probe, *(task.X for task in stream.tasks)]
        self.rows = np.unique(np.vstack(rows), axis=0)
        self.expression = self.rows @ self.w

    @cached_property
    def tasks(self):
        return [declare(self.stream, number, self.w) for number in range(len(self.stream.tasks))]

    @cached_property
    def default(self):
        """The default learner's outcome, and its sets as far as they are right, by step."""
        sets = {}
        return attempt(partial(learn, "exact", keep=sets), self), sets

    def check_set(self, solutions, flat, **others):
        """Judge an exact set alone, and beside other sets, each of which comes with its truth."""
        judge.check_set(solutions, flat, self.rows, self.expression)
        for name, other in others.items():
            if other:
                judge.check_inclusions(name, solutions, flat, *other)


def warned(caught, category):
    return [str(w.message) for w in caught if issubclass(w.category, category)]


def require_refusal(error, action):
    try:
        action()
    except error:
        return
    raise judge.Wrong(f"there was no {error.__name__}")


def check_inexact(point, flat, caught, expected=False):
    said = expected or warned(caught, icl.InexactWarning)
    judge.require(said, "the set is not exact, and there was no warning")
    judge.check_near(point, flat)


def reloaded(learner, w):
    with tempfile.TemporaryDirectory() as folder:
        learner.save(Path(folder, "state.npz"))
        return icl.load(Path(folder, "state.npz"), w)


@contextlib.contextmanager
def at(place):
    """Say where a wrong answer was given."""
    try:
        yield
    except judge.Wrong as error:
        error.args = (f"{place}: {error}",)
        raise


def learn(name, case, caught, *, workers=False, saving=False, keep=None):
    """Judge each step. The default learner leaves its sets in `keep`, for the other routes."""
    make, rule = LEARNERS[name]
    learner, before, defaults = make(case.w), None, case.default[1] if keep is None else {}
    for number, answer in enumerate(getattr(case.truth, rule)):
        if workers:
            loaders = [partial(declare, case.stream, number)]
            action = partial(learner.learn_all, loaders, executor=PicklingExecutor())
        else:
            action = partial(learner.learn, case.tasks[number])
        with at(f"step {number + 1}"):
            if not isinstance(answer, judge.Answer):
                return require_refusal(answer, action)
            action()
            step, solutions = learner.history[-1], learner.solutions
            judge.check_equal("conflict", step.conflict, answer.conflict)
            judge.check_equal("the step's dim", step.dim, solutions.dim)
            if not solutions.exact:
                check_inexact(learner.point, answer.flat, caught, expected=name == "value")
                continue
            case.check_set(solutions, answer.flat, previous=before, default=defaults.get(number))
            tolerance = 10 * judge.ROUNDING if name == "ogd" else judge.ROUNDING
            if step.exact:
                judge.check_close("the learner's point", learner.point, answer.point, tolerance)
        before = solutions, answer.flat
        if keep is not None:
            keep[number] = before
        if saving and number + 1 == case.stream.pause:
            learner = reloaded(learner, case.w)
            with at(f"loaded after step {number + 1}"):
                case.check_set(learner.solutions, answer.flat, saved=before)
            before = learner.solutions, answer.flat


def rank(case, caught):
    solutions, flat = icl.lexicographic(case.tasks), case.truth.ideal[-1].flat
    if not solutions.exact:
        return check_inexact(solutions.point, flat, caught)
    case.check_set(solutions, flat, default=case.default[1].get(len(case.tasks) - 1))


def estimate(strategy, rule, case, caught):
    """An estimator shows its point, and under "ideal" warns of each conflict."""
    stream, size = case.stream, case.stream.shape[0]
    model = ContinualRegressor(
        loss=stream.loss, strategy=strategy, slack=0, rank=size, fit_intercept=stream.intercept
    )
    for number, answer in enumerate(getattr(case.truth, rule)):
        X, Y = stream.tasks[number]
        action = partial(model.partial_fit, *data(stream, X[:, : size - stream.intercept], Y))
        with at(f"step {number + 1}"):
            if not isinstance(answer, judge.Answer):
                return require_refusal(answer, action)
            start = len(caught)
            action()
            if strategy == "ideal":
                conflict = bool(warned(caught[start:], icl.ConflictWarning))
                judge.check_equal("conflict", conflict, answer.conflict)
            point = np.atleast_2d(model.coef_).T
            point = np.vstack([point, model.intercept_]) if stream.intercept else point
            if warned(caught, icl.InexactWarning):
                judge.check_near(point, answer.flat)
            else:
                judge.check_close("the coefficients' point", point, answer.point)
        if number + 1 == stream.pause:
            model = pickled(model)


def verify(case, caught):
    """An undecided check counts as inexact."""
    report = icl.verify(case.w, case.tasks, progress=False)
    judge.check_report(report, agree=case.truth.agreeing == len(case.tasks))
    for name, check in report.checks.items():
        if check.status == "undecided":
            warnings.warn(f"{name} is undecided: {check.reason}", icl.InexactWarning, stacklevel=1)


# How to make each learner, and the rule of `judge.Truth` that it follows.
LEARNERS = {
    "exact": (icl.IdealLearner, "ideal"),
    "value": (partial(icl.IdealLearner, form="value"), "strict"),
    "gradient": (partial(icl.IdealLearner, form="gradient"), "strict"),
    "multitask": (partial(icl.IdealLearner, form="multitask"), "strict"),
    "intersection": (partial(icl.IdealLearner, form="intersection"), "strict"),
    "svd": (partial(icl.IdealLearner, form="svd"), "ideal"),
    "relaxed": (partial(icl.RelaxedLearner, slack=0), "relaxed"),
    "truncated": (lambda w: icl.TruncatedLearner(w, rank=w.size), "joint"),
    "rehearsal": (icl.baselines.Rehearsal, "joint"),
    "sequential": (icl.baselines.Sequential, "sequential"),
    "ogd": (icl.baselines.OGD, "ideal"),
    "gem": (icl.baselines.GEM, "ideal"),
}
STRATEGIES = {"ideal": "ideal", "joint": "means", "relaxed": "relaxed", "truncated": "means"}
HOLDERS = ("exact", "svd", "relaxed", "truncated")  # Each has a state of its own kind.
SQUARES_ONLY = ("gradient", "svd", "truncated", "ogd")

ROUTES = {
    **{name: partial(learn, name) for name in LEARNERS},
    "lexicographic": rank,
    **{f"workers-{name}": partial(learn, name, workers=True) for name in HOLDERS},
    **{f"saved-{name}": partial(learn, name, saving=True) for name in HOLDERS},
    **{f"estimator-{name}": partial(estimate, name, rule) for name, rule in STRATEGIES.items()},
    "verify": verify,
}


def applies(route, stream):
    return stream.loss == "squared" or not route.endswith(SQUARES_ONLY)


def run(route, case):
    return case.default[0] if route == "exact" else attempt(ROUTES[route], case)


def attempt(route, case):
    try:
        with warnings.catch_warnings(record=True, action="always") as caught:
            warnings.simplefilter("error", RuntimeWarning)
            route(case, caught)
    except (Exception, Timeout) as error:
        verdicts = {
            judge.Wrong: "wrong",
            Timeout: "timeout",
            icl.SolverError: "SolverError",
            icl.ICLError: "false error",
            Exception: "foreign exception",
        }
        verdict = next(name for kind, name in verdicts.items() if isinstance(error, kind))
        return Outcome(verdict, f"{type(error).__name__}: {error}", traceback.format_exc())
    doubts = warned(caught, icl.InexactWarning)
    return Outcome("inexact", doubts[0]) if doubts else Outcome("right")

"""One small state of each kind, with answers that can be worked out by hand.

`python -m tests.storage.samples` writes the files that the current format version lacks. A file
is never written again: it stands for those that users already have.
"""

import datetime as dt
import warnings
from pathlib import Path

import cvxpy as cp
import numpy as np

import icl_opt as icl
from icl_opt.baselines import GEM, OGD, Regularized, Rehearsal, Sequential
from icl_opt.families import least_squares
from icl_opt.learners.forms import FORMS
from icl_opt.storage.document import VERSION
from tests.storage import atoms

FILES = Path(__file__).parent / "files"


class WorstCase(icl.Learner):
    def __init__(self, w, margin=0.0, **options):
        super().__init__(w, **options)
        self.margin, self.seen = margin, []

    def learn(self, task):
        step = super().learn(task)
        self.seen.append(step.name)
        return step

    def compile(self, task):
        excess = [p.task.loss - p.optimum for p in self.past] + [task.loss - self.optimum(task)]
        return cp.Problem(cp.Minimize(cp.max(cp.hstack(excess)) + self.margin), self.domain)


def by_step(record, t):
    return t**2


def _argmin(loss, constraints=(), over=None):
    return icl.argmin(cp.Problem(cp.Minimize(loss), list(constraints)), over=over)


def _sets():
    w, t, X = cp.Variable(2, name="w"), cp.Variable(), cp.Variable((3, 3), PSD=True)
    level = cp.square(w[0] - 0.5)
    return {
        "set-affine": lambda: _argmin(cp.square(cp.sum(w) - 2)),
        "set-polyhedral": lambda: _argmin(cp.square(cp.sum(w) - 3) + 2 * cp.norm1(w)),
        "set-extra": lambda: _argmin(level, [cp.abs(w[1] - t) <= 1, cp.abs(t) <= 2], over=w),
        "set-curved": lambda: _argmin(level, [cp.exp(w[1]) + cp.exp(-w[1]) <= 2.5]),
        "set-second-order": lambda: _argmin(level, [cp.SOC(cp.Constant(1.3), w)]),
        "set-semidefinite": lambda: _argmin(X[0, 0], [cp.trace(X) == 1]),
        "set-close-call": lambda: _argmin(cp.sum_squares(np.array([[1, 1], [1, 1 + 1e-12]]) @ w)),
        # The least tr_inv(X) with trace(X) = 3, from when that atom was left to the fallback.
        "set-inexact": lambda: icl.load(file("set-inexact", 1)),
    }


def row_task(w, row, targets, name=None):
    """The mean of (row·w − y)² over the targets y."""
    return least_squares(w, np.tile(row, (len(targets), 1)), targets, name=name)


def _two_steps(learner):
    """w₁ = 1, and then w₁ + w₂ = 3."""
    learner.learn(row_task(learner.w, [1, 0, 0], [1, 1, 1], dt.date(2020, 1, 31)))
    learner.learn(row_task(learner.w, [1, 1, 0], [3, 3, 3], ("site", 2)))
    return learner


def _one_step(learner, targets=(0, 2)):
    """(w₁ − 1)², plus a constant."""
    learner.learn(row_task(learner.w, [1, 0, 0], list(targets), "first"))
    return learner


def _subspace(representation):
    learner = icl.SubspaceLearner(3, representation=representation)
    learner.learn(np.array([[1.0, 2], [1, 2], [0, 0]]))
    return learner


def _local(w):
    """The distance of w₁ from [0, 2], within a ball and the variable's bounds."""
    learner, t = icl.IdealLearner(w, form="multitask", domain=[cp.norm(w) <= 9]), cp.Variable()
    learner.learn(icl.Task(cp.abs(w[0] - t), constraints=[t >= 0, t <= 2], local=[t]))
    return learner


def _truncated():
    learner = icl.TruncatedLearner(w := cp.Variable(2, name="w"), 1)
    learner.learn(cp.square(2 * w[0] - 2) + cp.square(w[1] - 5))
    return learner


def _operations():
    learner = icl.IdealLearner(atoms.variables())
    learner.expressions = atoms.everything(*learner.w)
    return learner


def _learners():
    w = cp.Variable(3, name="w")
    uniform = icl.UniformSlack(1.0, 2.0, 0.5, constant=0.25)
    bootstrap = icl.BootstrapSlack(0.5, draws=12, seed=1)
    return {
        **{f"ideal-{f}": lambda f=f: _two_steps(icl.IdealLearner(w, form=f)) for f in FORMS},
        "ideal-local": lambda: _local(cp.Variable(3, bounds=[-1, np.array([5.0, 6, 7])])),
        "relaxed-number": lambda: _one_step(icl.RelaxedLearner(w, 0.25)),
        "relaxed-sequence": lambda: _one_step(icl.RelaxedLearner(w, [9.0, np.inf])),
        "relaxed-uniform": lambda: _one_step(icl.RelaxedLearner(w, uniform, seed=0)),
        "relaxed-bootstrap": lambda: _one_step(icl.RelaxedLearner(w, bootstrap, seed=0)),
        "relaxed-memory": lambda: _one_step(icl.RelaxedLearner(w, 1, memory=2, seed=3), [1] * 5),
        "relaxed-function": lambda: _one_step(icl.RelaxedLearner(w, by_step)),
        "subclass": lambda: _one_step(WorstCase(w)),
        "sequential": lambda: _two_steps(Sequential(w)),
        "ogd": lambda: _two_steps(OGD(w)),
        "gem": lambda: _two_steps(GEM(w, memory=2, seed=0)),
        "rehearsal": lambda: _two_steps(Rehearsal(w, memory=2, seed=0)),
        "regularized": lambda: _one_step(Regularized(w, 0.5, metric="hessian")),
        "subspace-primal": lambda: _subspace("primal"),
        "subspace-dual": lambda: _subspace("dual"),
        "operations": _operations,
        "truncated": _truncated,
    }


NAMES = [*_sets(), *_learners()]
FIRST_VERSION = dict.fromkeys(NAMES, 1) | {"truncated": 2}


def names(version):
    return [name for name in NAMES if FIRST_VERSION[name] <= version]


def build(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", icl.InexactWarning)
        return (_sets() | _learners())[name]()


def file(name, version=None):
    return FILES / f"v{version or FIRST_VERSION[name]}" / f"{name}.npz"


def load(name, path=None):
    """The sample from its file, or from another, with the code that it needs."""
    into = None
    if name == "subclass":
        into = WorstCase(cp.Variable(3))
    if name == "relaxed-function":
        into = icl.RelaxedLearner(cp.Variable(3), by_step)
    return icl.load(path or file(name), into=into)


if __name__ == "__main__":
    for sample in NAMES:
        target = file(sample, VERSION)
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            build(sample).save(target)
            print(f"wrote {target.name}, {target.stat().st_size} bytes")

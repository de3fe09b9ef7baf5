# %% [markdown]
# # Does the generalization theory hold?
#
# Theorems 1 to 3 of Peng, Giampouras and Vidal (ICML 2023) bound a learner's *expected* loss by ζ,
# the largest gap between a task's mean loss and its expectation anywhere in the domain. The paper
# leaves ζ's constant open, so its formula can be made to cover anything. Here the expected loss is
# known, and ζ is measured on each draw. The proofs then give these bounds on the excess risk:
#
# | Theorem | Learner | Bound |
# |---|---|---|
# | 1 | ideal | 2ζ on each task |
# | 2 | relaxed, with a slack of 2ζ | 4ζ on each task |
# | 3 | rehearsal | twice the sum of the tasks' ζ, on the summed excess |
#
# The study takes about five minutes. Set `ICL_OPT_QUICK=1` to draw less, and `ICL_OPT_FIGURES`
# to a folder to save the pictures there.

# %%
import math
import os
from pathlib import Path

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

import icl_opt as icl
from icl_opt.baselines import Rehearsal
from icl_opt.families import least_squares, logistic

QUICK = os.environ.get("ICL_OPT_QUICK") == "1"
TRIALS = 3 if QUICK else 50
SIZES = [40, 2560] if QUICK else [40, 160, 640, 2560]


def show(figure, name):
    if folder := os.environ.get("ICL_OPT_FIGURES"):
        figure.savefig(Path(folder) / f"{name}.png", dpi=80)
    if plt.get_backend().lower() != "agg":
        plt.show()


# %% [markdown]
# ## A model with a known risk
#
# Three regressions share the true parameter θ, and each sees one direction u of it: x = a·u, with
# a uniform on [0.5, 1.5], and y = x·θ plus uniform noise. So a learner that forgets does badly.
# The domain is a ball. A task's mean loss less its expectation is a parabola in u·w, which makes
# ζ easy to find exactly.

# %%
THETA, RADIUS, NOISE = np.array([0.6, 0.6, -0.5]), 1.5, 0.5
DIRECTIONS = np.array([[1, 0, 0], [0.6, 0.8, 0], [0, 0.6, 0.8]])
w = cp.Variable(3)
ball = [cp.sum_squares(w) <= RADIUS**2]
rng = np.random.default_rng(0)


def draw(u, m):
    X = np.outer(rng.uniform(0.5, 1.5, m), u)
    return least_squares(w, X, X @ THETA + rng.uniform(-NOISE, NOISE, m))


def excess(u, point):
    return 13 / 12 * (u @ (point - THETA)) ** 2  # the mean of a² is 13/12


def deviation(task, u):
    ends = np.array([-RADIUS, 0, RADIUS])
    gaps = [task.value(z * u) - excess(u, z * u) - NOISE**2 / 3 for z in ends]
    parabola = np.polynomial.Polynomial.fit(ends, gaps, 2)
    vertex = parabola.deriv().roots().clip(-RADIUS, RADIUS)
    return np.abs(parabola(np.append(ends, vertex))).max()


def trained(learner, tasks):
    learner.learn_all(tasks, progress=False)
    return learner


# %% [markdown]
# ## The three theorems
#
# Each trial gives an excess risk and its share of the bound, which must not pass 1. A learner with
# an infinite slack is the control: it forgets, and has to break the bound of Theorem 2.


# %%
def trial(m):
    tasks = [draw(u, m) for u in DIRECTIONS]
    zeta = np.array([deviation(task, u) for task, u in zip(tasks, DIRECTIONS, strict=True)])
    ideal = trained(icl.IdealLearner(w, domain=ball, on_conflict="raise"), tasks)
    relaxed = trained(icl.RelaxedLearner(w, 2 * zeta, domain=ball), tasks)
    control = trained(icl.RelaxedLearner(w, math.inf, domain=ball), tasks)
    for record, slack in zip(relaxed.past, 2 * zeta, strict=True):
        assert record.task.value(THETA) <= record.optimum + slack  # Proposition 7

    # Rehearsal keeps m samples of tasks that are larger, and sees all of the last one.
    large = [draw(u, 2 * SIZES[-1]) for u in DIRECTIONS]
    rehearsal = trained(Rehearsal(w, memory=m, seed=rng, domain=ball), large)
    used = [record.task for record in rehearsal.past[:-1]] + large[-1:]
    summed = sum(deviation(task, u) for task, u in zip(used, DIRECTIONS, strict=True))

    risks = [excess(DIRECTIONS, each.point) for each in (ideal, relaxed, rehearsal, control)]
    bounds = [2 * zeta, 4 * zeta, 2 * summed, 4 * zeta]
    bounded = [risks[0], risks[1], risks[2].sum(), risks[3]]
    shares = [np.max(risk / bound) for risk, bound in zip(bounded, bounds, strict=True)]
    return np.mean(risks, axis=1), shares


results = np.array([[trial(m) for _ in range(TRIALS)] for m in SIZES])
risks, shares = results[:, :, 0].mean(axis=1), results[:, :, 1].max(axis=1)
NAMES = ["ideal (Theorem 1)", "relaxed (Theorem 2)", "rehearsal (Theorem 3)", "no constraint"]
for name, risk, share in zip(NAMES, risks.T, shares.T, strict=True):
    print(f"{name:22} excess {risk[0]:.2g} to {risk[-1]:.2g}; largest share {share.max():.2f}")

assert shares[:, :3].max() <= 1 < shares[-1, 3]
assert (np.diff(risks[:, :3], axis=0) < 0).all()  # more samples, or more memory, help

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
left.loglog(SIZES, risks, "o-", label=NAMES)
left.set(xlabel="samples kept of each task", ylabel="mean excess risk")
right.loglog(SIZES, shares, "o-")
right.axhline(1, color="black", linestyle="--")
right.set(xlabel="samples kept of each task", ylabel="largest excess / bound")
figure.legend(loc="outside upper center", ncols=4, frameon=False)
show(figure, "theorems")

# %% [markdown]
# The relaxed learner gains about as 1/√m, where the others gain as 1/m: the last task leaves it a
# choice, and the least-norm point uses up the slack. A smaller slack is better, as long as θ stays
# feasible.
#
# ## The paper's ζ is too large to constrain
#
# Take C = 1, the radius of the ball, and the Lipschitz constant that the model really has.

# %%
u, DELTA = DIRECTIONS[0], 0.1
lipschitz = 2 * 1.5 * (1.5 * (RADIUS + u @ THETA) + NOISE)
uniform = icl.UniformSlack(lipschitz, RADIUS, DELTA)
bootstrap = icl.BootstrapSlack(DELTA, draws=20 if QUICK else 200, seed=0)
sizes, slacks = [10, 100, 1000, 10_000], []
for m in sizes:
    record = trained(icl.RelaxedLearner(w, bootstrap, domain=ball), [draw(u, m)]).past[0]
    measured = np.quantile([deviation(draw(u, m), u) for _ in range(2 * TRIALS)], 1 - DELTA / 2)
    slacks.append([uniform(record, 2), 2 * measured, bootstrap(record, 2)])
    print(f"m = {m:5}: paper, measured, bootstrap =", *(f"{slack:.2g}" for slack in slacks[-1]))

untrained, worst = excess(u, np.zeros(3)), excess(u, -RADIUS * u)
assert all(paper > untrained > data for paper, _, data in slacks)

figure, axes = plt.subplots(figsize=(7.5, 3.8), layout="constrained")
axes.loglog(sizes, slacks, "o-", label=["UniformSlack", "2ζ, measured", "BootstrapSlack"])
axes.axhline(worst, color="black", linestyle="--", label="worst excess in the domain")
axes.axhline(untrained, color="black", linestyle=":", label="excess of w = 0")
axes.set(xlabel="samples of the task", ylabel="slack")
figure.legend(loc="outside right center", frameon=False)
show(figure, "slacks")

# %% [markdown]
# ## The ideal learner is stuck on noisy tasks
#
# Now every task sees all directions. Ten noisy samples fix a single point, and the ideal learner
# cannot use the thousand that follow.


# %%
def noisy(m, noise=lambda X: rng.normal(size=len(X))):
    X = rng.normal(size=(m, 3))
    return least_squares(w, X, X @ THETA + noise(X))


errors = []
for _ in range(TRIALS):
    tasks = [noisy(10), noisy(1000)]
    slack = icl.BootstrapSlack(DELTA, draws=20 if QUICK else 50, seed=rng)
    ideal = trained(icl.IdealLearner(w, on_conflict="ignore"), tasks)
    relaxed = trained(icl.RelaxedLearner(w, slack), tasks)
    errors.append([np.sum((each.point - THETA) ** 2) for each in (ideal, relaxed)])
stuck, moved = np.mean(errors, axis=0)
print(f"excess risk: ideal {stuck:.3f}, relaxed {moved:.3f}")
assert moved < stuck / 2

# %% [markdown]
# ## How often does the bootstrap keep θ feasible?
#
# With δ = 0.2 at step 2, it promises 90% for the earlier task. Resampling takes the samples to be
# independent. In the last cases they are not, and the slack is widened to match.


# %%
def labelled(m):
    X = rng.normal(size=(m, 3))
    return logistic(w, X, rng.random(m) < expit(X @ THETA))


def series(m):
    values = lfilter([0.6], [1, -0.8], rng.normal(size=(m + 50, 4)), axis=0)[50:]
    return least_squares(w, values[:, :3], values[:, :3] @ THETA + values[:, 3])


def covered(task):
    slack = icl.BootstrapSlack(0.2, draws=10 if QUICK else 50, seed=rng)
    record = trained(icl.RelaxedLearner(w, slack), [task]).past[0]
    return task.value(THETA) <= record.optimum + slack(record, 2)


CASES = {
    "Gaussian noise, m = 100": lambda: noisy(100),
    "Gaussian noise, m = 10": lambda: noisy(10),
    "Student's t(3) noise, m = 100": lambda: noisy(100, lambda X: rng.standard_t(3, len(X))),
    "noise ∝ x₁², m = 30": lambda: noisy(30, lambda X: X[:, 0] ** 2 * rng.normal(size=len(X))),
    "logistic, m = 100": lambda: labelled(100),
    "autocorrelation 0.8, m = 100": lambda: series(100),
    "autocorrelation 0.8, m = 1,000": lambda: series(1000),
}
count = 16 if QUICK else 200
if QUICK:
    CASES = {
        name: make
        for name, make in CASES.items()
        if name.startswith(("Gaussian noise, m = 100", "auto"))
    }
coverage = [np.mean([covered(make()) for _ in range(count)]) for make in CASES.values()]
for name, share in zip(CASES, coverage, strict=True):
    print(f"{name:30} {share:.1%} ± {math.sqrt(share * (1 - share) / count):.1%}")
assert abs(coverage[0] - 0.9) < 3 * math.sqrt(0.9 * 0.1 / count)
assert coverage[-1] > 0.9 - 3 * math.sqrt(0.9 * 0.1 / count) - 0.1 * QUICK

"""Models that are easy for a solver, and hard to lower, to scale or to refine."""

from contextlib import suppress

import cvxpy as cp
import numpy as np

import icl_opt as icl

KERNEL_SLACK = 0.05


def recurrence(steps):
    """Steer x to 1 with the least energy. The least inputs are a multiple of the powers of 0.9."""
    u, x = cp.Variable(steps), 0.0
    for step in range(steps):
        x = 0.9 * x + u[step]
    return cp.Problem(cp.Minimize(cp.sum_squares(u)), [x == 1])


def kernel_ridge_tasks():
    """Three regressions on 40 points each, over the Gaussian kernels at all 120."""
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, size=(120, 2))
    K = np.exp(-2 * np.sum((points[:, None] - points) ** 2, axis=2))
    y = np.sin(3 * points[:, 0]) * points[:, 1] + 0.1 * rng.normal(size=120)
    a, parts = cp.Variable(120), np.split(np.argsort(points[:, 0]), 3)
    penalty = 1e-3 * cp.quad_form(a, cp.psd_wrap(K))
    return a, [icl.families.least_squares(a, K[own], y[own], penalty=penalty) for own in parts]


def energy_week(hours=168):
    """Capacities and their dispatch. The sun's profile has about 1e-16 at dusk."""
    rng, t = np.random.default_rng(0), np.arange(hours)
    sun = np.clip(np.sin(2 * np.pi * (t - 6) / 24), 0, 1)
    wind = np.clip(0.4 + np.cumsum(rng.normal(size=hours)) / 20, 0.05, 1)
    demand = 10 + 3 * np.sin(2 * np.pi * (t - 9) / 24) + rng.normal(size=hours) / 2
    built, made = cp.Variable(4, nonneg=True), cp.Variable((3, hours), nonneg=True)
    charged, drawn, level = (cp.Variable(hours, nonneg=True) for _ in range(3))
    rules = [
        made[0] <= wind * built[0],
        made[1] <= sun * built[1],
        made[2] <= built[2],
        cp.sum(made, axis=0) + drawn - charged == demand,
        level == level[t - 1] + 0.95 * charged - drawn / 0.95,
        level <= 4 * built[3],
        charged + drawn <= built[3],
    ]
    return cp.Problem(cp.Minimize([22, 10, 12, 9] @ built + 0.6 * cp.sum(made[2])), rules)


def unstable_plant(steps=50, seed=0):
    """Six states with a spectral radius of 1.3, and two bounded inputs."""
    rng = np.random.default_rng(seed)
    A, B = rng.normal(size=(6, 6)), rng.normal(size=(6, 2))
    A *= 1.3 / np.abs(np.linalg.eigvals(A)).max()
    x, u = cp.Variable((6, steps + 1)), cp.Variable((2, steps))
    rules = [x[:, 0] == rng.normal(size=6), x[:, 1:] == A @ x[:, :-1] + B @ u, cp.abs(u) <= 0.5]
    return cp.Problem(cp.Minimize(cp.sum_squares(x) + cp.sum_squares(u)), rules)


def missing_bound():
    """The greatest c for which Motzkin's polynomial less c is a sum of squares. There is none."""
    powers = [(i, j) for i in range(4) for j in range(4 - i)]
    wanted = {(4, 2): 1, (2, 4): 1, (2, 2): -3, (0, 0): 1}
    gram, bound, sums = cp.Variable((10, 10), PSD=True), cp.Variable(), {}
    for row, first in enumerate(powers):
        for column, second in enumerate(powers):
            sums.setdefault(tuple(np.add(first, second)), []).append(gram[row, column])
    rules = [sum(own) == wanted.get(key, 0) - bound * (key == (0, 0)) for key, own in sums.items()]
    return cp.Problem(cp.Maximize(bound), rules)


def solved_anyhow(problem):
    with suppress(cp.SolverError):
        problem.solve(solver="CLARABEL")


def ball_task(w):
    return icl.Task(cp.pos(cp.norm(w - 1) - 1))

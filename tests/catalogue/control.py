"""Optimal control of linear systems over a finite horizon."""

import cvxpy as cp
import numpy as np

from tests.catalogue.registry import model


def system(rng, states, inputs):
    """Random dynamics on the edge of stability."""
    A = np.eye(states) + 0.2 * rng.normal(size=(states, states))
    return A / np.max(np.abs(np.linalg.eigvals(A))), rng.normal(size=(states, inputs))


def vehicle(step, drag=0.05):
    """A mass in the plane. Its state is position and velocity, and its input is force."""
    A = np.kron([[1, step * (1 - drag * step / 2)], [0, 1 - drag * step]], np.eye(2))
    return A, np.kron([[step**2 / 2], [step]], np.eye(2))


def dynamics(spelling, A, B, x, u):
    """The constraints that tie each column of x to the one before."""
    if spelling == "loop":
        return [x[:, t + 1] == A @ x[:, t] + B @ u[:, t] for t in range(u.shape[1])]
    return [x[:, 1:] == A @ x[:, :-1] + B @ u]


@model("loop", "matrix")
def lqr(spelling):
    """The linear quadratic regulator."""
    rng, T = np.random.default_rng(301), 25
    A, B = system(rng, 6, 2)
    root = np.eye(6) + 0.2 * rng.normal(size=(6, 6))
    x, u = cp.Variable((6, T + 1)), cp.Variable((2, T))
    if spelling == "loop":
        Q, R = root.T @ root, 0.5 * np.eye(2)
        cost = sum(cp.quad_form(x[:, t + 1], Q) + cp.quad_form(u[:, t], R) for t in range(T))
    else:
        cost = cp.sum_squares(root @ x[:, 1:]) + 0.5 * cp.sum_squares(u)
    rules = [x[:, 0] == rng.normal(size=6), *dynamics(spelling, A, B, x, u)]
    return cp.Problem(cp.Minimize(cost), rules)


@model("loop", "matrix")
def mpc(spelling):
    """One plan of model predictive control, with bounded inputs and a fixed last state."""
    rng, T = np.random.default_rng(302), 30
    A, B = system(rng, 8, 3)
    x, u = cp.Variable((8, T + 1)), cp.Variable((3, T))
    rules = [x[:, 0] == 3 * rng.normal(size=8), x[:, T] == 0, *dynamics(spelling, A, B, x, u)]
    if spelling == "loop":
        cost = sum(cp.sum_squares(x[:, t + 1]) + cp.sum_squares(u[:, t]) for t in range(T))
        rules += [cp.norm(u[:, t], "inf") <= 1 for t in range(T)]
    else:
        cost = cp.sum_squares(x[:, 1:]) + cp.sum_squares(u)
        rules.append(cp.abs(u) <= 1)
    return cp.Problem(cp.Minimize(cost), rules)


@model("loop", "matrix")
def path_tracking(spelling):
    """Follow a noisy figure of eight, with limits on the force and on its changes."""
    (A, B), T = vehicle(0.25), 40
    angles = np.linspace(0, 2 * np.pi, T + 1)
    path = np.array([3 * np.sin(angles), np.sin(2 * angles)])
    path += 0.05 * np.random.default_rng(303).normal(size=path.shape)
    x, u = cp.Variable((4, T + 1)), cp.Variable((2, T))
    rules = [x[:, 0] == 0, cp.abs(u) <= 1.5, *dynamics(spelling, A, B, x, u)]
    if spelling == "loop":
        rules += [cp.abs(u[:, t + 1] - u[:, t]) <= 0.5 for t in range(T - 1)]
    else:
        rules.append(cp.abs(cp.diff(u, axis=1)) <= 0.5)
    return cp.Problem(cp.Minimize(cp.sum_squares(x[:2] - path) + 0.1 * cp.sum_squares(u)), rules)


@model("loop", "matrix")
def minimum_fuel(spelling):
    """Bring a vehicle to rest at the origin, with fuel that costs double at high thrust."""
    (A, B), T = vehicle(0.2), 40
    start = np.random.default_rng(304).normal(size=4) * [6, 6, 1, 1]
    x, u = cp.Variable((4, T + 1)), cp.Variable((2, T))
    rules = [x[:, 0] == start, x[:, T] == 0, *dynamics(spelling, A, B, x, u)]
    return cp.Problem(cp.Minimize(cp.sum(cp.maximum(cp.abs(u), 2 * cp.abs(u) - 1))), rules)


@model()
def powered_descent():
    """Land with the least thrust, and stay above a glide cone."""
    rng, T, step = np.random.default_rng(305), 30, 0.5
    gravity = np.array([0, 0, 3.7])
    p, v, thrust = cp.Variable((T + 1, 3)), cp.Variable((T + 1, 3)), cp.Variable((T, 3))
    rules = [p[0] == rng.normal([40, 30, 100], 5), v[0] == [-8, 4, -10], p[T] == 0, v[T] == 0]
    for t in range(T):
        rules += [
            v[t + 1] == v[t] + step * (thrust[t] - gravity),
            p[t + 1] == p[t] + step * (v[t] + v[t + 1]) / 2,
            cp.norm(thrust[t]) <= 8,
            p[t, 2] >= 0.5 * cp.norm(p[t, :2]),
        ]
    return cp.Problem(cp.Minimize(step * cp.sum(cp.norm(thrust, axis=1))), rules)


@model()
def battery_schedule():
    """Charge a battery over two days, to cut the bill for energy and for peak power."""
    rng, hours = np.random.default_rng(306), np.arange(48)
    load = 3 + 1.5 * np.sin(2 * np.pi * (hours - 12) / 24) + rng.random(48)
    price = np.where((hours % 24 >= 16) & (hours % 24 < 21), 0.35, 0.12)
    charge, discharge = cp.Variable(48, nonneg=True), cp.Variable(48, nonneg=True)
    stored, bought = 5 + cp.cumsum(0.95 * charge - discharge / 0.95), load + charge - discharge
    rules = [charge <= 3, discharge <= 3, stored >= 0, stored <= 10, stored[-1] == 5, bought >= 0]
    return cp.Problem(cp.Minimize(price @ bought + 0.8 * cp.max(bought)), rules)

"""Hold answers against a stream's planted truth. This uses NumPy alone, and raises `Wrong`."""

import numpy as np

ROUNDINGS = 256  # allowed to an exact answer, where planted quantities are 1e5 from 0
FLOOR = 1e-9  # in planted coordinates, where all is of order 1
SOLVER = 1e-5  # allowed to an answer that is not exact


class Wrong(Exception):
    """An answer that contradicts the planted truth."""


def require(holds, message):
    if not holds:
        raise Wrong(message)


def errors(stream, d, exact):
    """The error allowed in an entry: to meet a declared row, and to lie in the planted set."""
    floor = FLOOR if exact else SOLVER * (1 + np.abs(d).max())
    rounding = ROUNDINGS * stream.rounding(d)
    return floor + rounding, floor + rounding / stream.sigma


def check_point(stream, count, x, exact, what="point"):
    """The point must be feasible, and minimize the first `count` tasks in turn."""
    require(np.shape(x) == stream.units.shape and np.isfinite(x).all(), f"{what} is {x}")
    d, last = stream.planted(x), stream.tasks[count - 1]
    backward, forward = errors(stream, d, exact)
    # A switch's error counts big M times over.
    entries = np.where(stream.big > 1, backward * (np.abs(d) + 1 / stream.big), backward)
    for block in stream.domain:
        excess = block.excess(d, entries if exact else backward)
        require(excess <= 0, f"{what} violates a {block.kind} constraint by {excess:.1e}")
    for number, task in enumerate(stream.tasks[:count], 1):
        excess = task.loss(d) - task.value
        require(
            excess <= forward * (1 + task.slope),
            f"{what} is {excess:.1e} above the least loss of task {number}",
        )
    if exact:
        u = stream.basis @ d
        outside = np.maximum(last.low - u, u - last.high) - forward * np.abs(stream.basis).sum(1)
        excess = max([outside.max(), *(cut.excess(d, forward) for cut in last.cuts)])
        require(excess <= 0, f"{what} is {excess:.1e} outside the set after task {count}")


def check_least_norm(stream, count, x):
    """No move along a hidden coordinate may stay in the set and shorten the point."""
    d, last = stream.planted(x), stream.tasks[count - 1]
    error, u = 10 * errors(stream, d, True)[1], stream.basis @ d
    longest = np.linalg.norm(stream.declared(stream.anchor)) + error * np.linalg.norm(stream.units)
    require(np.linalg.norm(x) <= longest, "point is not of least norm: the anchor is shorter")
    ways, weights = np.linalg.inv(stream.basis), stream.units**2
    slopes = (weights * (d + stream.center)) @ ways
    # Unless the rows are bare, rounding turns a way a little towards every variable.
    doubt = error * (weights if "bare" in stream.kinds else weights.sum())
    moves = np.clip(-slopes / (weights @ ways**2), last.low - u, last.high - u)
    clear = (np.abs(slopes) > doubt) & (np.abs(moves) > 2 * error) & (moves * slopes < 0)
    for index in np.flatnonzero(clear & ~stream.conic & (stream.big == 1))[:5]:
        move = moves[index] / 2 * ways[:, index]
        blocked = any(
            (block.A @ (d + move) + block.c)[block.A @ move > 1e-12 * abs(moves[index])].max(
                initial=-np.inf
            )
            > -stream.rounding(d)  # a tight row blocks a move, even if rounding hides its rise
            for block in stream.domain + last.cuts
            if block.kind == "nonpos"
        )
        require(blocked, f"point is not of least norm: it can move by {moves[index]:.1e}")


def check_value(stream, number, value, x, exact):
    """An exact value is the planted one. Another must at least be the loss at its own point."""
    task, d = stream.tasks[number - 1], stream.planted(x)
    value, allowed = value / task.scale, errors(stream, d, exact)[1] * (1 + task.slope)
    lowest = task.value if exact else min(task.value, task.loss(d))
    require(
        lowest - allowed <= value <= task.value + allowed,
        f"value of task {number} is {value:.12g}, not {task.value:.12g}",
    )


def check_step(stream, number, step, x):
    task = stream.tasks[number - 1]
    check_value(stream, number, step.value, x, step.exact)
    # A solver's tolerance on nearly dependent rows leaves room enough to settle a conflict.
    excused = task.conflict and not step.exact and stream.sigma < 1
    require(step.conflict == task.conflict or excused, f"conflict of task {number} is wrong")
    if step.exact:
        require(step.dim == task.dim, f"dim after task {number} is {step.dim}, not {task.dim}")
    if step.exact and task.optimum is not None:
        optimum = step.optimum / task.scale
        allowed = errors(stream, stream.planted(x), True)[1] * (1 + task.slope)
        require(
            abs(optimum - task.optimum) <= allowed,
            f"optimum of task {number} is {optimum:.12g}, not {task.optimum:.12g}",
        )


def check_set(stream, solutions):
    """The last set, which is exact, must hold the planted member and no outsider."""
    last, count = stream.tasks[-1], len(stream.tasks)
    require(solutions.dim == last.dim, f"dim is {solutions.dim}, not {last.dim}")
    near = errors(stream, stream.member, True)[1] * np.linalg.norm(stream.units)
    require(
        solutions.contains(stream.declared(stream.member), tol=near), "a member is not contained"
    )
    ends = np.r_[last.low - 0.5, last.high + 0.5]
    if not np.isfinite(ends).any():
        return
    end = np.random.default_rng([stream.seed, 2]).choice(np.flatnonzero(np.isfinite(ends)))
    u, index = stream.basis @ stream.member, end % len(stream.units)
    u[index] = ends[end]
    outsider = stream.declared(np.linalg.solve(stream.basis, u))
    distance = 0.5 / np.linalg.norm(stream.basis[index] / stream.units)  # at least
    if distance > 4 * near:
        require(not solutions.contains(outsider, tol=distance / 2), "an outsider is contained")
    else:  # In the user's units the distance is lost beside the largest entries.
        check_point(stream, count, solutions.project(outsider), True, "an outsider's projection")

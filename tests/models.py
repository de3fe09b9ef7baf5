"""Models of the kinds that people rank goals on. Each gives its objectives and its constraints."""

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.linalg import expm


def transport(sources=100, sinks=500, seed=0):
    """Least cost, then time, then emissions. The rates are small whole numbers, so they tie."""
    rng = np.random.default_rng(seed)
    demand = rng.integers(10, 100, sinks).astype(float)
    supply = np.round(rng.dirichlet(np.full(sources, 5.0)) * 1.2 * demand.sum()) + 1
    x = cp.Variable((sources, sinks), nonneg=True)
    rates = [rng.integers(1, top, x.shape) for top in (20, 4, 3)]
    rules = [cp.sum(x, axis=1) <= supply, cp.sum(x, axis=0) == demand]
    return [cp.sum(cp.multiply(rate, x)) for rate in rates], rules


def dispatch(hours=168, plants=20, stores=4, seed=0):
    """Least unserved load, then cost, then emissions, then wear of the stores."""
    rng = np.random.default_rng(seed)
    capacity, size = (
        rng.integers(5, 40, (plants, 1)) * 10.0,
        rng.integers(2, 9, (stores, 1)) * 100.0,
    )
    shape = 0.7 + 0.25 * np.sin(2 * np.pi * np.arange(hours) / 24) + 0.06 * rng.normal(size=hours)
    output, unserved = cp.Variable((plants, hours)), cp.Variable(hours, nonneg=True)
    charge, release = (cp.Variable((stores, hours), nonneg=True) for _ in range(2))
    level = cp.Variable((stores, hours + 1), nonneg=True)
    rules = [
        cp.sum(output, axis=0) + cp.sum(release - charge, axis=0) + unserved
        == np.round(shape * capacity.sum()),
        output >= 0,
        output <= capacity,
        cp.abs(cp.diff(output, axis=1)) <= 0.3 * capacity,
        cp.diff(level, axis=1) == 0.9 * charge - release / 0.9,
        level <= size,
        charge <= size / 4,
        release <= size / 4,
        level[:, :1] == size / 2,
        level[:, -1:] >= size / 2,
    ]
    price, carbon = rng.integers(2, 7, plants) * 10.0, rng.integers(0, 3, plants) * 0.4
    goals = unserved, price @ output, carbon @ output, charge + release
    return [cp.sum(goal) for goal in goals], rules


def reservoirs(days=1826, count=3, seed=0):
    """A cascade, day by day: least shortage, then flooding, most power, and most water left."""
    rng = np.random.default_rng(seed)
    season = 1 + 0.8 * np.sin(2 * np.pi * np.arange(days) / 365)
    inflow = np.round(10 * season * rng.gamma(2.0, 0.5, (count, days)), 1)
    size = rng.integers(4, 12, (count, 1)) * 100.0
    turbine, spill = (cp.Variable((count, days), nonneg=True) for _ in range(2))
    level = cp.Variable((count, days + 1), nonneg=True)
    outflow = turbine + spill
    rules = [
        cp.diff(level, axis=1) == inflow + np.eye(count, k=-1) @ outflow - outflow,
        level[:, :1] == size / 2,
        level <= size,
        turbine <= 12.0 * np.arange(1, count + 1)[:, None],
    ]
    goals = [
        cp.sum(cp.pos(np.round(8 * count * (2 - season)) - outflow[-1])),
        cp.sum(cp.pos(outflow[-1] - 13.0 * count)),
        -cp.sum(rng.integers(1, 4, count) @ turbine),
        -cp.sum(level[:, -1]),
    ]
    return goals, rules


def metabolism(model):
    """For a model of the cobra package: most growth, then the least total flux."""
    from cobra.util import create_stoichiometric_matrix

    low, high = np.array([reaction.bounds for reaction in model.reactions]).T
    growth = np.array([reaction.objective_coefficient for reaction in model.reactions])
    balance = sp.csr_array(create_stoichiometric_matrix(model, "lil"))

    def declared():
        flux = cp.Variable(len(low))
        return [-growth @ flux, cp.norm1(flux)], [balance @ flux == 0, low <= flux, flux <= high]

    return declared


def portfolio(assets=300, factors=10, seed=0):
    """The best rating, the least exposure to factors, the least turnover, the least own risk."""
    rng = np.random.default_rng(seed)
    loadings, own = rng.normal(0.3, 0.5, (factors, assets)), rng.uniform(0.1, 0.4, assets)
    sectors = (rng.integers(0, 10, assets) == np.arange(10)[:, None]) * 1.0
    w = cp.Variable(assets, nonneg=True)
    goals = [
        -rng.integers(1, 4, assets) @ w,
        cp.sum_squares(loadings @ w),
        cp.norm1(w - 1 / assets),
        cp.sum_squares(cp.multiply(own, w)),
    ]
    return goals, [cp.sum(w) == 1, w <= 0.03, sectors @ w <= 0.2]


def lasso(rows=1500, columns=12_000, seed=0):
    rng = np.random.default_rng(seed)
    X = sp.random_array((rows, columns), density=5 / rows, rng=rng, data_sampler=rng.normal).tocsr()
    y = X @ (rng.normal(size=columns) * (rng.random(columns) < 0.01)) + 0.1 * rng.normal(size=rows)
    w = cp.Variable(columns)
    return [cp.sum_squares(X @ w - y) + 0.05 * np.abs(X.T @ y).max() * cp.norm1(w)], []


def support_vectors(X, signs):
    w, b = cp.Variable(X.shape[1]), cp.Variable()
    return [cp.sum(cp.pos(1 - cp.multiply(signs, X @ w + b))) + cp.sum_squares(w) / 2], []


def _moments(size, seed):
    grid, p = np.linspace(-1, 1, size), cp.Variable(size)
    powers = grid ** np.arange(5)[:, None]
    return p, [powers @ p == powers @ np.random.default_rng(seed).dirichlet(2 + np.sin(3 * grid))]


def divergence(size=3000, seed=0):
    p, rules = _moments(size, seed)
    return [cp.sum(cp.kl_div(p, np.full(size, 1 / size)))], rules


def entropy(size=3000, seed=0):
    p, rules = _moments(size, seed)
    return [-cp.sum(cp.entr(p))], rules


def entropic_transport(sources=90, sinks=100, seed=0):
    rng, plan = np.random.default_rng(seed), cp.Variable((sources, sinks))
    costs = (rng.random((sources, 1)) - rng.random(sinks)) ** 2
    margins = [cp.sum(plan, axis=1) == 1 / sources, cp.sum(plan, axis=0) == 1 / sinks]
    return [cp.sum(cp.multiply(costs, plan)) - cp.sum(cp.entr(plan)) / 10], margins


def robust_program(size=10_000, seed=0):
    """A sparse linear program whose costs may lie anywhere in a ball, which adds one wide norm."""
    rng, x, rows = np.random.default_rng(seed), cp.Variable(size), np.arange(size // 4).repeat(6)
    columns = (4 * rows + rng.integers(0, 30, len(rows))) % size
    A = sp.csr_array((rng.random(len(rows)), (rows, columns)), shape=(size // 4, size))
    rules = [A @ x == A @ rng.random(size), x >= 0, x <= 1]
    return [rng.normal(size=size) @ x + 20 * cp.norm(x)], rules


def landing(steps=100, glide=True):
    """The least fuel that lands a rocket in 30 s. On a glide slope, it ends at a cone's apex."""
    place, speed = cp.Variable((steps + 1, 3)), cp.Variable((steps + 1, 3))
    thrust, tick = cp.Variable((steps, 3)), 30 / steps
    motion = [
        speed[1:] == speed[:-1] + tick * (thrust / 10 - np.array([[0, 0, 0.1]])),
        place[1:] == place[:-1] + tick / 2 * (speed[1:] + speed[:-1]),
    ]
    ends = [place[0] == [50, 50, 100], speed[0] == [-10, 0, -10], place[-1] == 0, speed[-1] == 0]
    floor = cp.norm(place[:, :2], axis=1) / 2 if glide else 0
    limits = [cp.norm(thrust, axis=1) <= 15, place[:, 2] >= floor]
    return [cp.sum(cp.norm(thrust, axis=1))], [*motion, *ends, *limits]


def lap(steps=100):
    """The least time along a winding road with limited grip. The unknowns are squared speeds."""
    squares, bends = cp.Variable(steps + 1), 0.05 * np.sin(np.arange(steps) / 20)
    forces = cp.vstack([cp.diff(squares) / 2, cp.multiply(bends, squares[1:])])
    times = 2 * cp.inv_pos(cp.sqrt(squares[1:]) + cp.sqrt(squares[:-1]))
    return [cp.sum(times)], [squares[0] == 1, squares <= 900, cp.norm(forces, axis=0) <= 8]


def springs(masses=3, tick=0.2):
    """The matrices of a step of a row of masses on springs, of which the first is pushed. The far
    ones feel that only through tiny entries."""
    stiffness = 2 * np.eye(masses) - np.eye(masses, k=1) - np.eye(masses, k=-1)
    rates = np.zeros((2 * masses + 1,) * 2)
    rates[:masses, masses:-1], rates[masses:-1, :masses] = np.eye(masses), -stiffness
    rates[masses, -1] = 1.0
    step = expm(tick * rates)
    return step[:-1, :-1], step[:-1, -1:]


def steering(steps=100, masses=3, units=1.0):
    """The springs as near to rest at the end as a small force allows, and then the least effort.
    Only the motion says how large the states on the way are. They are declared in `units`."""
    (A, B), units = springs(masses), np.broadcast_to(units, 2 * masses)[:, None]
    state, force = cp.Variable((2 * masses, steps + 1)), cp.Variable((1, steps))
    motion = state[:, 1:] == (units * A / units.T) @ state[:, :-1] + (units * B) @ force
    goals = [cp.sum_squares(state[:, -1:] / units), cp.sum_squares(force)]
    return goals, [motion, state[:, :1] == units, cp.abs(force) <= 0.1]


def inpainting(side=20, seed=0):
    """The least total variation of an image of a disc on a ramp, with half its pixels known."""
    across, down = np.meshgrid(*[np.linspace(-1, 1, side)] * 2)
    image, U = (across**2 + down**2 < 0.4) + 0.3 * across, cp.Variable((side, side))
    known = np.random.default_rng(seed).random(image.shape) < 0.5
    return [cp.tv(U)], [U[known] == image[known]]


def hierarchy(size=100, seed=0):
    """A robot's tasks in order of priority under joint limits, with parameters for their
    Jacobians and targets. The third result sets those for a time."""
    rng = np.random.default_rng(seed)
    x, heights = cp.Variable(size), [size * share // 100 for share in (12, 24, 30)]
    reach = size / 20 * np.array([1.0, 1.0, 3.0])  # the third task asks for more than it can have
    jacobians, targets = ([cp.Parameter((m, *n)) for m in heights] for n in ([size], []))
    parameters = [*jacobians, *targets]
    waves = [
        k * rng.normal(size=(2, *p.shape))
        for p, k in zip(parameters, [1, 1, 1, *reach], strict=True)
    ]

    def move(time):
        for parameter, (first, second) in zip(parameters, waves, strict=True):
            parameter.value = np.cos(time) * first + np.sin(time) * second

    move(0.0)
    goals = [cp.sum_squares(J @ x - v) for J, v in zip(jacobians, targets, strict=True)]
    return [*goals, cp.sum_squares(x)], [cp.abs(x) <= 1], move


def margins(kind, count=1000, size=20, seed=0):
    """Two-row tasks that agree, each of which leaves a polyhedron: w, and the losses."""
    rng = np.random.default_rng(seed)
    truth, w, losses = rng.normal(size=size), cp.Variable(size), []
    for X in rng.normal(size=(count, 2, size)):
        if kind == "hinge":
            excess = 1 - cp.multiply(np.sign(X @ truth), X @ w)
        else:
            excess = cp.abs(X @ w - (X @ truth + rng.uniform(-0.4, 0.4, 2))) - 0.5
        losses.append(cp.sum(cp.pos(excess)))
    return w, losses


def ramp(w):
    """Its minimizers rise by 1 at each entry up to the middle, and stay below the length after."""
    return cp.norm1(cp.diff(w)[: w.size // 2] - 1) + cp.sum(cp.pos(w[w.size // 2 :] - w.size))


def graphical_lasso(order):
    random, P = np.random.default_rng(0), cp.Variable((order, order), symmetric=True)
    links = np.eye(order, k=1) / 2 + 0.3 * (random.random((order, order)) < 2 / order)
    X = random.normal(size=(3 * order, order)) @ (np.eye(order) + links)
    return [cp.sum(cp.multiply(X.T @ X / len(X), P)) - cp.log_det(P) + 0.1 * cp.norm1(P)], []


def contradiction(size=5000, seed=0):
    """A feasible sparse program with three more rows, which add up to 0 ≤ −0.01; those rows."""
    rng = np.random.default_rng(seed)
    A = sp.random_array((size // 2, size), density=6 / size, rng=rng, data_sampler=rng.normal)
    inner, x = rng.uniform(1, 2, size), cp.Variable(size, nonneg=True, name="x")
    pair = sp.random_array((2, size), density=5 / size, rng=rng, data_sampler=rng.normal).tocsr()
    three = sp.vstack([pair, -(pair[[0]] + 2 * pair[[1]])])
    order = rng.permutation(size // 2 + 3)
    A = sp.vstack([A, three]).tocsr()[order]
    room = np.append(rng.uniform(0.5, 1, size // 2), [0, 0, -0.01])[order]
    goal = cp.Minimize(rng.uniform(-1, 1, size) @ x)
    problems = [cp.Problem(goal, [x <= 3, A @ x <= A @ inner + r]) for r in (room, abs(room))]
    return *problems, np.flatnonzero(order >= size // 2)

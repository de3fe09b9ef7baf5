"""Sums of norms with a planted minimizer, at which some cones are not strictly complementary."""

import cvxpy as cp
import numpy as np
from scipy.linalg import null_space
from scipy.optimize import linprog

_RAYS = np.array([[3, 4], [4, -3], [5, 0], [0, -5], [-3, -4], [-4, 3]])


def planted(seed):
    """The problem, a minimizer, and the dimension of the set. No datum has any rounding.

    Each norm has the weight 5. Its argument is on a ray, far from the apex or just off it; or it is
    at the apex, with a subgradient that is inside the ball or on its edge.
    """
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 14)
    count = rng.integers(max(2, size // 2), 2 * size + 1)
    rows = rng.integers(-2, 3, (count, 2, size)) * (rng.random((count, 2, size)) < 0.4)
    x, rays = rng.integers(-3, 4, size), _RAYS[rng.integers(len(_RAYS), size=count)]
    kinds = rng.choice(["far", "near", "inside", "edge"], count, p=[0.4, 0.15, 0.1, 0.35])
    lengths = (kinds == "far") + (kinds == "near") * 2.0 ** -rng.integers(18, 40, count)
    shifts = lengths[:, None] * rays - rows @ x
    slopes = np.einsum("ki,kij->j", rays * np.where(kinds == "inside", 0.5, 1)[:, None], rows)
    w = cp.Variable(size)
    arguments = cp.reshape(rows.reshape(-1, size) @ w, (count, 2), order="C") + shifts
    problem = cp.Problem(cp.Minimize(5 * cp.sum(cp.norm(arguments, axis=1)) - slopes @ w))

    along, across = (np.einsum("ki,kij->kj", v, rows) for v in (rays, rays[:, ::-1] * [1, -1]))
    fixed, tight = np.vstack([across, along[kinds == "inside"]]), along[kinds == "edge"]

    def opens(row):
        rules = np.vstack([-tight, row]), np.append(np.zeros(len(tight)), 1)
        return linprog(-row, *rules, fixed, np.zeros(len(fixed)), (None, None)).fun < -0.5

    stuck = [row for row in tight if not opens(row)]
    return problem, x, null_space(np.vstack([fixed, *stuck])).shape[1]

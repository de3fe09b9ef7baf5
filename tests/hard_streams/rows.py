"""Random rows of small dyadic fractions, whose sums and products are exact in floating point."""

import numpy as np


def signs(rng, size=None):
    return rng.choice([-1.0, 1.0], size)


def loose(rng, count, size, dense):
    """Rows of no particular rank, with 2-norms of about 1."""
    if dense:
        return rng.integers(-2, 3, (count, size)) / 2 ** np.ceil(np.log2(2 * size) / 2)
    rows = np.zeros((count, size))
    for _ in range(2):
        rows[np.arange(count), rng.integers(size, size=count)] = signs(rng, count)
    return rows


def invertible(rng, size, dense):
    """A square matrix whose singular values lie between 1/2 and 2."""
    noise = loose(rng, size, size, dense) / 2
    np.fill_diagonal(noise, 0)
    while np.linalg.norm(noise, 2) > 0.5:
        noise /= 2
    return (np.eye(size) + noise) * signs(rng, (size, 1))


def nearly_dependent(rng, rows, sigma):
    """The same span, with up to three rows moved to within sigma of another row each."""
    rows, order = rows.copy(), rng.permutation(len(rows))
    count = int(rng.integers(1, min(3, len(rows) // 2) + 1))
    moved, kept = order[:count], order[count : 2 * count]
    rows[moved] = rows[kept] + sigma * rows[moved]
    return rows

"""Images with missing pixels, and their inpainting in decimals of 130 digits, for reference.

The reference follows the central path of the barrier by Newton's method, in the free pixels alone.
It shares no code with the package.
"""

import decimal
from decimal import Decimal

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_sample_images


def patch(seed, largest=25):
    """A part of one of scikit-learn's two photographs, and which of its pixels are known."""
    rng = np.random.default_rng(seed)
    photograph = load_sample_images().images[seed % 2].mean(axis=2)
    (height, width), (top, left) = rng.integers(8, largest + 1, 2), rng.integers(0, 200, 2)
    stride = rng.integers(1, 8)
    image = photograph[top::stride, left::stride][:height, :width]
    image = np.round(image) if seed % 4 < 2 else image / 255
    return image, rng.random(image.shape) < rng.uniform(0.1, 0.8)


def drawing(seed, largest=25):
    """A rectangle and a disc on black, and which of the pixels are known."""
    rng = np.random.default_rng(seed)
    size = rng.integers(8, largest + 1)
    down, across = np.indices((size, size)) / size
    image = 1.0 * (abs(down - 0.3) < 0.17) * (abs(across - 0.5) < 0.25)
    image[np.hypot(down - 0.7, across - 0.4) < 0.18] = 0.5
    return image, rng.random(image.shape) < 0.5


def problem(image, known):
    pixels = cp.Variable(image.shape)
    return cp.Problem(cp.Minimize(cp.tv(pixels)), [pixels[known] == image[known]])


class _Barrier:
    """The gradient and the Hessian in the `free` pixels, for the weight μ."""

    def __init__(self, pixels, free, mu):
        self.across, self.down = (
            part - pixels[:-1, :-1] for part in (pixels[:-1, 1:], pixels[1:, :-1])
        )
        self.root = np.sqrt(mu**2 + self.across**2 + self.down**2)
        self.free, self.top = free, mu + self.root
        slopes = np.full(pixels.shape, Decimal(0))
        slopes[:-1, 1:] += self.across / self.top
        slopes[1:, :-1] += self.down / self.top
        slopes[:-1, :-1] -= (self.across + self.down) / self.top
        self.gradient = slopes[free]

    def factor(self):
        """The rows of the upper triangle after Gaussian elimination, each as a dict."""
        numbers = np.where(self.free, np.cumsum(self.free).reshape(self.free.shape) - 1, -1)
        rows, bend = [{} for _ in self.gradient], 1 / (self.top**2 * self.root)
        first, second = (1 / self.top - step**2 * bend for step in (self.across, self.down))
        mixed = -self.across * self.down * bend
        for i, j in np.ndindex(self.top.shape):
            a, b, c = first[i, j], mixed[i, j], second[i, j]
            block = (a + 2 * b + c, -a - b, -b - c), (-a - b, a, b), (-b - c, b, c)
            places = numbers[i, j], numbers[i, j + 1], numbers[i + 1, j]
            for row, entries in zip(places, block, strict=True):
                for column, entry in zip(places, entries, strict=True):
                    if 0 <= row <= column:
                        rows[row][column] = rows[row].get(column, 0) + entry
        for pivot, row in enumerate(rows):
            later = [pair for pair in row.items() if pair[0] > pivot]
            for other, entry in later:
                share = entry / row[pivot]
                for column, value in later:
                    if column >= other:
                        rows[other][column] = rows[other].get(column, 0) - share * value
        return rows


def _solved(rows, side):
    x = side.copy()
    for pivot, row in enumerate(rows):
        for column in row.keys() - {pivot}:
            x[column] -= row[column] * x[pivot] / row[pivot]
    for pivot, row in reversed(list(enumerate(rows))):
        x[pivot] = (x[pivot] - sum(row[k] * x[k] for k in row.keys() - {pivot})) / row[pivot]
    return x


def _center(pixels, free, mu):
    """Damped Newton steps, in place, until the decrement is small."""
    decrement = 1
    while decrement > 0.3:
        barrier = _Barrier(pixels, free, mu)
        step = _solved(barrier.factor(), barrier.gradient)
        decrement, length = (abs(barrier.gradient @ step) / mu).sqrt(), Decimal(1)
        while length * (1 + decrement) > 1:
            trial = pixels.copy()
            trial[free] -= length * step
            if _Barrier(trial, free, mu).gradient @ step > 0:
                break
            length /= 2
        pixels[free] -= max(length, 1 / (1 + decrement)) * step


def reference(image, known):
    """The center of the set of minimizers, and its dimension. The last pixel is in no term."""
    free, size = ~known, Decimal(float(np.abs(image).max()))
    free[-1, -1] = False
    pixels = np.vectorize(Decimal)(np.where(known, image, image[known].mean()))
    with decimal.localcontext(prec=130):
        mu, nudge = size / 1000, Decimal("1e-20")
        while mu > size * Decimal("1e-44"):
            _center(pixels, free, mu)
            barrier, nudged = (_Barrier(pixels, free, mu * share) for share in (1, 1 - nudge))
            rows, drift = barrier.factor(), (nudged.gradient - barrier.gradient) / nudge
            pixels[free] -= _solved(rows, barrier.gradient + drift * 4 / 5)
            mu /= 5
    # Along the set, the curvature falls with μ.
    flat = sum(row[pivot] * size < Decimal("1e-18") for pivot, row in enumerate(rows))
    return pixels.astype(float), flat + (not known[-1, -1])

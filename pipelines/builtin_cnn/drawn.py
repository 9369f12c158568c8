"""Synthetic ground and deposits, on the network's own grid: a fifth of the product's size."""

import numpy as np
from scipy import ndimage

from p4dask import synthetic
from p4dask.geometry import Span
from p4dask.kernels import shapes
from p4dask.kernels.burn import burn_outlines
from p4dask.synthetic import smooth_noise

SIDE = 192
SHAPE = (SIDE, SIDE)


def halved(planes: np.ndarray) -> np.ndarray:
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) / 4


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def scene(seed: int) -> np.ndarray:
    """(5, y, x) float16: dust, a faint haze around it, its outlines, ground texture, and slopes."""
    rng = np.random.default_rng(seed)
    return np.array([*deposits(rng), texture(rng), slopes(rng)], np.float16)


def deposits(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # Drawn at twice the size, since the smallest are under a pixel across here.
    shape, wind, sets = (2 * SIDE, 2 * SIDE), rng.uniform(0, 360), []
    fan_share = rng.choice([0, 0.3, 0.6, 1])
    for _ in range(rng.integers(1, 3)):
        radius = log_uniform(rng, 3.5, 36)
        coverage = log_uniform(rng, 0.004, min(0.025 * radius, 0.45))
        count = min(rng.poisson(coverage * SIDE**2 / radius**2) + 1, 250)
        sets.append(synthetic.random_markings(rng, shape, count, radius, wind, fan_share))
    markings = np.vstack(sets)
    # The marking tool has a smallest ellipse, so volunteers ring a speck far outside its edge.
    markings[:, 5:] = np.maximum(markings[:, 5:], 4.4)
    markings[:, 3] = np.maximum(markings[:, 3], 12)
    size = np.fmin(markings[:, 3] / 3.5, markings[:, 6])
    share = np.interp(size, [4, 12], [rng.uniform(0.4, 0.9), rng.uniform(0.85, 1.1)])
    visible = markings.copy()
    visible[:, [3, 5, 6]] *= (share * rng.lognormal(0, 0.12, len(share)))[:, None]

    dust = halved(synthetic.dust(rng, shape, visible, rng.uniform(0.08, 0.6)))
    reach = np.median(size) * rng.uniform(0.3, 1.2)
    drift = rng.uniform(0, 1.5) * reach * np.sin(np.radians([wind, wind + 90]))
    haze = ndimage.shift(ndimage.gaussian_filter(dust, reach), drift, order=1)
    marked = burn_outlines(shapes.outlines(markings), Span(0, 2 * SIDE), 2 * SIDE)
    return dust, haze / max(haze.max(), 1e-3), halved(marked.astype(np.float32))


def texture(rng: np.random.Generator) -> np.ndarray:
    """Relief lit from one side, of unit spread: bumps, hills, troughs, ripples and craters."""
    y, x = np.mgrid[:SIDE, :SIDE]
    size = log_uniform(rng, 1, 7)
    height = smooth_noise(rng, SHAPE, size) * size * rng.uniform(0.2, 1)
    cracks = smooth_noise(rng, SHAPE, log_uniform(rng, 4, 30))
    troughs = np.exp(-((cracks / rng.uniform(0.08, 0.25)) ** 2))
    troughs *= np.clip(smooth_noise(rng, SHAPE, 40) + rng.uniform(-0.5, 2), 0, 1)
    height -= troughs * rng.uniform(0, 6)
    if rng.random() < 0.25:
        angle, length = rng.uniform(0, np.pi), rng.uniform(0.8, 4)
        phase = (x * np.cos(angle) + y * np.sin(angle)) / length + 3 * smooth_noise(rng, SHAPE, 25)
        height += np.sin(phase) * length * rng.uniform(0.5, 2)
    for _ in range(rng.integers(1, 8) * (rng.random() < 0.3)):
        radius = log_uniform(rng, 2, 16)
        away = np.hypot(x - rng.uniform(0, SIDE), y - rng.uniform(0, SIDE)) / radius
        height += radius * rng.uniform(-5, 3) * np.exp(-(away**3))
    if rng.random() < 0.6:  # rough country within a plain, whose shadows are as large as deposits
        size, rough = log_uniform(rng, 4, 16), smooth_noise(rng, SHAPE, rng.uniform(30, 90))
        hills = smooth_noise(rng, SHAPE, size) + 0.3 * smooth_noise(rng, SHAPE, size / 2.5)
        height += np.maximum(hills, rng.uniform(-1.5, 1.5)) * size * rng.uniform(1, 4)
        height *= np.exp(rng.uniform(0, 0.6) * rough)
    sun = rng.uniform(0, 2 * np.pi)
    down, across = np.gradient(height)
    shading = across * np.cos(sun) + down * np.sin(sun)
    lit = shading / shading.std() + rng.uniform(-2, 3) * troughs + rng.normal(0, 0.3, SHAPE)
    return (lit - lit.mean()) / lit.std()


def slopes(rng: np.random.Generator) -> np.ndarray:
    """Light and dark ground wider than any deposit, of about unit spread, at times with a scarp."""
    wide = smooth_noise(rng, SHAPE, rng.uniform(110, 300))
    if rng.random() < 0.35:
        y, x = np.mgrid[:SIDE, :SIDE] - rng.uniform(0, SIDE, (2, 1, 1))
        angle = rng.uniform(0, 2 * np.pi)
        side = x * np.cos(angle) + y * np.sin(angle) + 12 * smooth_noise(rng, SHAPE, 70)
        return wide / 2 + np.tanh(side / log_uniform(rng, 2, 30))
    return wide

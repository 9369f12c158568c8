"""Synthetic scenes: dark fans and blotches drawn over ground, with their markings known."""

import numpy as np
from scipy import ndimage

from p4dask.geometry import Span
from p4dask.kernels import shapes
from p4dask.kernels.burn import burn_outlines


def smooth_noise(rng: np.random.Generator, shape: tuple[int, int], size: float) -> np.ndarray:
    """(y, x) float32 noise of about unit spread, with features some `size` pixels across."""
    step = max(int(size / 2), 1)
    coarse = rng.standard_normal((shape[0] // step + 8, shape[1] // step + 8), dtype=np.float32)
    coarse = ndimage.gaussian_filter(coarse, size / (2 * step), mode="wrap")
    fine = ndimage.zoom(coarse / coarse.std(), step, order=1) if step > 1 else coarse / coarse.std()
    return fine[: shape[0], : shape[1]]


def ground(rng: np.random.Generator, shape: tuple[int, int], roughness: float) -> np.ndarray:
    """(y, x) float32 brightness around 1: bumps lit from one side, and a net of troughs."""
    relief = smooth_noise(rng, shape, rng.uniform(2, 10))
    cracks = smooth_noise(rng, shape, rng.uniform(8, 40))
    troughs = np.exp(-((cracks / rng.uniform(0.08, 0.25)) ** 2))
    sun = rng.uniform(0, 2 * np.pi)
    slope_y, slope_x = np.gradient(relief - rng.uniform(0, 2) * troughs)
    shading = slope_x * np.cos(sun) + slope_y * np.sin(sun)
    texture = shading / shading.std() + rng.uniform(-2, 2) * (troughs - troughs.mean())
    return (1 + roughness * texture).astype(np.float32)


def random_markings(
    rng: np.random.Generator,
    shape: tuple[int, int],
    count: int,
    radius: float,
    wind: float,
    fan_share: float = 0.5,
) -> np.ndarray:
    """(count, 7) markings about `radius` pixels in radius, the fans pointing about along `wind`."""
    size = radius * rng.lognormal(0, 0.4, count)
    is_fan = rng.random(count) < fan_share
    spread = np.clip(rng.uniform(15, 70) * rng.lognormal(0, 0.25, count), 8, 120)
    return np.column_stack(
        [
            rng.uniform(0, shape[1], count),
            rng.uniform(0, shape[0], count),
            (wind + rng.normal(0, np.where(is_fan, 6, 30))) % 360,
            np.where(is_fan, size * 22 / np.sqrt(spread), np.nan),
            np.where(is_fan, spread, np.nan),
            np.where(is_fan, np.nan, size * rng.uniform(1, 1.4, count)),
            np.where(is_fan, np.nan, size * rng.uniform(0.7, 1, count)),
        ]
    )


def dust(
    rng: np.random.Generator, shape: tuple[int, int], markings: np.ndarray, softness: float
) -> np.ndarray:
    """(y, x) float32 cover, 0 to 1: each marking with a soft, ragged edge, fans fading downwind.

    `softness` is the edge's width as a share of the marking's radius.
    """
    cover = np.zeros(shape, np.float32)
    ragged = smooth_noise(rng, shape, rng.uniform(2, 12))
    for (x, y, _, distance, *_), outline in zip(markings, shapes.outlines(markings), strict=True):
        blur = softness * 2 * outline.area / outline.length
        left, top, right, bottom = (round(edge) for edge in outline.bounds)
        margin = int(3 * blur) + 2
        rows = Span(top, bottom).with_halo(margin, shape[0])
        columns = Span(left, right).with_halo(margin, shape[1])
        if rows.stop <= rows.start or columns.stop <= columns.start:
            continue
        window = rows.slice, columns.slice
        inside = burn_outlines(np.array([outline]), rows, columns.stop)[:, columns.slice]
        patch = ndimage.gaussian_filter(inside.astype(np.float32), blur)
        patch += 0.5 * ragged[window] * patch * (1 - patch)
        patch = np.clip(patch, 0, 1) ** 1.5 * rng.uniform(0.7, 1)
        if not np.isnan(distance):
            down, across = np.ogrid[window]
            patch *= 1 - rng.uniform(0, 0.6) * np.minimum(
                np.hypot(across - x, down - y) / distance, 1
            )
        cover[window] = np.maximum(cover[window], patch)
    return cover

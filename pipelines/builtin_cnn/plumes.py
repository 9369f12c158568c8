"""Synthetic fans and blotches whose wind is known, for the vane. Lengths are in its pixels."""

import numpy as np
from drawn import SIDE, halved, log_uniform
from scipy import ndimage, special

from p4dask.synthetic import smooth_noise

_FINE = 2  # drawn at twice the size


def scene(seed: int) -> np.ndarray:
    """(7, y, x) float16: dust and haze; then weights: of any deposit, of fans, and of their wind.

    The wind has three planes: its weight, and that times its x and y.
    """
    rng = np.random.default_rng([1, seed])
    warp = np.array([smooth_noise(rng, (SIDE, SIDE), rng.uniform(3, 14)) for _ in range(2)])
    y, x = (np.mgrid[:SIDE, :SIDE] + warp * rng.uniform(0, 1)) / _FINE
    place, clear = x + 1j * y, np.ones((SIDE, SIDE))
    best, labels = np.zeros((SIDE, SIDE)), np.zeros((5, SIDE, SIDE))

    usual, fan_share = log_uniform(rng, 5, 45), rng.choice([0, 0.5, 0.8, 1, 1])
    count = min(rng.poisson(log_uniform(rng, 0.1, 2.2) * (SIDE / _FINE / usual) ** 2) + 1, 70)
    winds = rng.uniform(0, 2 * np.pi, rng.choice([1, 2, 30], p=[0.65, 0.23, 0.12]))
    draw, style = (_plume if rng.random() < 0.62 else _outlined), rng.random(7)
    spread, jitter = log_uniform(rng, 10, 80), np.radians(rng.uniform(2, 10))
    source = 0j
    for _ in range(count):
        if not source or rng.random() < 0.85:  # else another eruption of the same vent
            source = complex(*rng.uniform(-5, SIDE / _FINE + 5, 2))
        elif rng.random() < 0.6:
            source += complex(*rng.normal(0, usual / 4, 2))
        length, is_fan = usual * rng.lognormal(0, 0.4), rng.random() < fan_share
        wind = np.exp(1j * (rng.choice(winds) + rng.normal(0, jitter if is_fan else 0.6)))
        corner = np.array([source.imag, source.real])[:, None] + np.array([-1.6, 1.6]) * length
        window = tuple(slice(*ends) for ends in np.clip(corner * _FINE, 0, SIDE).astype(int))
        own = (place[window] - source) / wind / length
        if not own.size:
            continue
        half = np.radians(np.clip(spread * rng.lognormal(0, 0.3), 5, 110)) / 2
        traits = np.clip(style + rng.normal(0, 0.12, len(style)), 0, 1)
        cover = draw(rng, own, half, traits) if is_fan else _blotch(rng, own, traits)
        shown = cover * rng.uniform(0.6, 1)
        clear[window] *= 1 - shown
        on_top = (cover > 0.12) & (shown > best[window])
        best[window] = np.maximum(best[window], shown)
        weight = min(7 * _FINE / np.sqrt((cover > 0.12).sum() + 1), 2)  # small ones count too
        blown = [1, wind.real, wind.imag] if is_fan else [0.3, 0, 0]
        labels[:, *window][:, on_top] = weight * np.array([1, is_fan, *blown])[:, None]

    dust = halved(1 - clear)
    drift = rng.uniform(0, 0.3) * usual * np.array([np.sin(winds[0]), np.cos(winds[0])])
    haze = ndimage.gaussian_filter(dust, usual * rng.uniform(0.08, 0.3))
    haze = ndimage.shift(haze, drift * (fan_share > 0) * (len(winds) == 1), order=1)
    return np.array([dust, haze / max(haze.max(), 1e-3), *halved(labels)], np.float16)


def _plume(rng: np.random.Generator, own: np.ndarray, half: float, style: np.ndarray) -> np.ndarray:
    """Cover, 0 to 1, of dust that spreads and thins from a vent at 0 towards 1."""
    along, vent = np.maximum(own.real, 0), 0.02 + 0.12 * style[0] ** 2
    width = vent + np.tan(half) * 0.75 * along ** (1 - 0.35 * style[1] ** 2) * (1 - 0.3 * style[1])
    aside = np.hypot(own.imag, own.real - along) / width
    depth = np.exp(-(aside ** (2 + 3 * style[2])) - (np.abs(own) / 0.68) ** (1.5 + 2.5 * style[3]))
    depth *= (np.tan(half) / 3 / width + 1) ** (1.2 * style[4]) / 1.5
    rays = np.interp(own.imag / width, np.linspace(-2, 2, 12), rng.normal(0, 1, 12))
    depth *= np.exp(rays * style[5] * np.minimum(along, 0.8))
    cover = -np.expm1(-depth * 0.5 * 16 ** style[6])
    return np.minimum(cover / -np.expm1(-0.7 * 16 ** style[6]), 1)


def _outlined(
    rng: np.random.Generator, own: np.ndarray, half: float, style: np.ndarray
) -> np.ndarray:
    """The catalog's own shape, a cone and a semicircle, with a soft edge and perhaps fading."""
    along, radius = np.array([np.cos(half), np.sin(half)]) / (np.cos(half) + np.sin(half))
    outside = np.abs(own.imag) * np.cos(half) - own.real * np.sin(half)
    outside = np.where(own.real > along, np.abs(own - along) - radius, outside)
    soft = 0.005 + 0.25 * radius * style[0] ** 2
    fading = np.clip(style[1] - 0.2, 0, 0.8) * np.minimum(np.abs(own), 1)
    return special.expit(-outside / soft) * (1 - fading)


def _blotch(rng: np.random.Generator, own: np.ndarray, style: np.ndarray) -> np.ndarray:
    longer = np.sqrt(1 + rng.exponential(0.35))
    away = np.hypot(own.real / longer, own.imag * longer) / rng.uniform(0.2, 0.45)
    return special.expit((1 - away) / (0.02 + 0.3 * style[0] ** 2))

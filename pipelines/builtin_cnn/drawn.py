"""Synthetic ground and deposits, in the network's own pixels."""

import cv2
import numpy as np
from scenes import PATCH, Scene, blurred, log_uniform, noise
from scipy import special

from p4dask import synthetic
from p4dask.geometry import Span
from p4dask.kernels import ellipses, shapes
from p4dask.kernels.burn import burn_outlines

SIDE = 224


def deposits(seed: tuple[int, int]) -> Scene:
    """Draw a field of fans and blotches. Its first plane is the dust's cover, in place of red."""
    rng = np.random.default_rng([0, *seed])
    y, x = np.mgrid[:SIDE, :SIDE] + 0.5
    wind, clear, drawn = rng.uniform(0, 360), np.ones((SIDE, SIDE)), []
    for _ in range(rng.integers(1, 3)):
        radius, style = log_uniform(rng, 2.2, 32), rng.random(8)
        grain = max(radius * rng.uniform(0.3, 1.2), 1.5)
        warp = noise(rng, grain, SIDE) + 1j * noise(rng, grain, SIDE)
        warp += 0.6 * (noise(rng, grain / 2.5 + 1, SIDE) + 1j * noise(rng, grain / 2.5 + 1, SIDE))
        place = x + 1j * y + warp * grain * rng.uniform(0.03, 0.25)
        drawn.append(_markings(rng, radius, wind))
        for marking, shape in zip(drawn[-1], ellipses.from_markings(drawn[-1]), strict=True):
            reach = 2.5 * np.fmax(marking[3] / 2, marking[5]) + 3
            corner = np.array([[shape["centre"].imag], [shape["centre"].real]])
            window = tuple(
                slice(*e) for e in np.clip(corner + reach * np.array([-1, 1]), 0, SIDE).astype(int)
            )
            own = (place[window] - complex(*marking[:2])) * np.exp(-1j * np.radians(marking[2]))
            traits = np.clip(style + rng.normal(0, 0.12, len(style)), 0, 1)
            draw = _blotch if np.isnan(marking[3]) else _plume if style[7] < 0.6 else _teardrop
            clear[window] *= 1 - draw(rng, own, marking, traits) * rng.uniform(1 - style[6] / 2, 1)
    return _labelled(rng, 1 - clear, np.vstack(drawn))


def plain_deposits(seed: tuple[int, int]) -> Scene:
    """Draw even dust in the catalog's own shapes, so that only its outline gives a fan away."""
    rng = np.random.default_rng([2, *seed])
    markings = _markings(rng, log_uniform(rng, 4, 28), rng.uniform(0, 360))
    cover = synthetic.dust(rng, (SIDE, SIDE), markings, rng.uniform(0.05, 0.3))
    return _labelled(rng, cover, markings)


def _labelled(rng: np.random.Generator, cover: np.ndarray, markings: np.ndarray) -> Scene:
    # The marking tool has a smallest size, so volunteers ring a speck outside its edge.
    markings[:, 5:] = np.maximum(markings[:, 5:], rng.uniform(2, 4))
    outlines = shapes.outlines(shapes.reduce_markings(markings, 0.5), 0.1)
    marked = np.float32(burn_outlines(outlines, Span(0, 2 * SIDE), 2 * SIDE))
    marked = cv2.resize(marked, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    planes = np.dstack([cover, marked, np.ones((SIDE, SIDE, 2))])
    return Scene(np.uint8(np.rint(255 * planes)), ellipses.from_markings(markings))


def _markings(rng: np.random.Generator, radius: float, wind: float) -> np.ndarray:
    """Scatter markings that may touch or share a vent, but do not hide one another."""
    coverage = log_uniform(rng, 0.01, min(0.05 * radius, 0.5))
    count = min(rng.poisson(coverage * SIDE**2 / (np.pi * radius**2)) + 1, 250)
    is_fan = rng.random(count) < rng.choice([0, 0.3, 0.6, 0.9, 1])
    size = radius * rng.lognormal(0, rng.uniform(0.2, 0.5), count)
    spread = np.clip(log_uniform(rng, 13, 80) * rng.lognormal(0, 0.25, count), 7, 110)
    angle = wind + rng.normal(0, np.where(is_fan, rng.uniform(2, 10), rng.choice([10, 90])))
    angle += (rng.random(count) < rng.choice([0, 0, 0.35])) * rng.uniform(-140, 140)
    place = rng.uniform(-10, SIDE + 10, (count, 2))
    clustered = rng.uniform(0, 0.6)
    for i in range(1, count):
        if is_fan[i] and is_fan[i - 1] and rng.random() < 0.12:  # one vent, in another wind
            place[i] = place[i - 1]
            angle[i] = angle[i - 1] + rng.choice([-1, 1]) * (spread[i] + rng.uniform(0, 70))
        elif rng.random() < clustered:
            place[i] = place[i - 1] + rng.normal(0, 2 * radius, 2)
    longer = np.sqrt(1.1 + rng.exponential(rng.choice([0.2, 0.5, 1.2]), count))
    fans = np.where(is_fan, [size * (16 / np.sqrt(spread) + 0.5), spread], np.nan)
    blotches = np.where(is_fan, np.nan, [size * longer, size / longer])
    markings = np.column_stack([*place.T, angle % 360, *fans, *blotches])
    found = ellipses.from_markings(markings)
    apart = ellipses.distances(found[:, None], found["centre"])
    return markings[~np.tril(np.minimum(apart, apart.T) < 1.05, -1).any(axis=1)]


def _plume(rng: np.random.Generator, own: np.ndarray, marking: np.ndarray, style: np.ndarray):
    """Cover, 0 to 1, of dust that is thickest at the vent, and spreads and thins downwind."""
    own, half = own / marking[3] - 0.06, np.radians(marking[4]) / 2
    along = np.maximum(own.real, 0)
    vent = max(0.02 + 0.1 * style[0] ** 2, 0.6 / marking[3])
    width = vent + np.tan(half) * 0.8 * along ** (1 - 0.3 * style[1] ** 2) * (1 - 0.3 * style[1])
    aside = np.hypot(own.imag, own.real - along) / width
    thick = 0.6 * 9 ** style[5]
    fall = (1.1 + np.log(1 + thick)) * (np.abs(own) / 0.95) ** (1.1 + 2 * style[3])
    rays = np.interp(own.imag / width, np.linspace(-2, 2, 12), rng.normal(0, 1, 12))
    depth = np.exp(rays * style[4] * np.minimum(along, 0.7) - aside ** (2 + 3 * style[2]) - fall)
    return np.minimum(np.expm1(-depth * thick) / np.expm1(-thick), 1)


def _teardrop(rng: np.random.Generator, own: np.ndarray, marking: np.ndarray, style: np.ndarray):
    """Cover of the catalog's own shape, a cone and a semicircle, with an edge softer downwind."""
    own, half = own / marking[3], np.radians(marking[4]) / 2
    along, radius = np.array([np.cos(half), np.sin(half)]) / (np.cos(half) + np.sin(half))
    outside = np.abs(own.imag) * np.cos(half) - own.real * np.sin(half)
    outside = np.where(own.real > along, np.abs(own - along) - radius, outside)
    outside = np.where(own.real < 0, np.abs(own), outside)
    outside = np.minimum(outside, np.abs(own - 0.25) - 0.55 * radius * style[2])
    soft = 0.3 / marking[3] + radius * (0.02 + 0.3 * style[0] ** 2) * np.clip(own.real, 0.15, 1.2)
    fading = np.clip(style[1] - 0.25, 0, 0.7) * np.minimum(np.abs(own), 1)
    return special.expit(-outside / soft - 0.3) * (1 - fading)


def _blotch(rng: np.random.Generator, own: np.ndarray, marking: np.ndarray, style: np.ndarray):
    """Cover of an ellipse, which a small blotch does not fill."""
    filled = np.interp(marking[6], [2, 12], [0.5 + 0.4 * style[1], 0.8 + 0.2 * style[1]])
    away = np.hypot(own.real / marking[5], own.imag / marking[6]) / filled
    return special.expit((1 - away) / (0.03 + 0.25 * style[0] ** 2 + 0.2 / marking[6]))


def ground(seed: tuple[int, int]) -> Scene:
    """Draw bare ground lit from one side: bumps, hills, troughs, ripples and craters."""
    rng = np.random.default_rng([1, *seed])
    y, x = np.mgrid[:SIDE, :SIDE]

    def field(low: float, high: float) -> np.ndarray:
        return noise(rng, log_uniform(rng, low, high), SIDE)

    size = log_uniform(rng, 1.2, 8)
    height = noise(rng, size, SIDE) * size * rng.uniform(0.2, 1) + field(1, 2) * rng.uniform(0, 0.6)
    cracks = field(5, 40) + rng.uniform(0, 0.3) * field(2, 6)
    troughs = np.exp(-((cracks / rng.uniform(0.06, 0.25)) ** 2))
    troughs *= np.clip(field(30, 60) + rng.uniform(-0.5, 2), 0, 1) * (rng.random() < 0.7)
    height -= troughs * rng.uniform(0, 6)
    if rng.random() < 0.25:
        angle, length = rng.uniform(0, np.pi), rng.uniform(0.6, 4)
        phase = (x * np.cos(angle) + y * np.sin(angle)) / length + 3 * field(15, 40)
        height += np.sin(phase) * length * rng.uniform(0.5, 2)
    for _ in range(rng.integers(1, 12) * (rng.random() < 0.35)):
        radius = log_uniform(rng, 1.5, 16)
        away = np.hypot(x - rng.uniform(0, SIDE), y - rng.uniform(0, SIDE)) / radius
        height += radius * rng.uniform(-5, 3) * np.exp(-(away**3))
    if rng.random() < 0.5:  # rough country, whose shadows are as large as deposits
        size = log_uniform(rng, 5, 30)
        hills = noise(rng, size, SIDE) + 0.3 * noise(rng, size / 2.5, SIDE)
        height += np.maximum(hills, rng.uniform(-2.5, 1.5)) * size * rng.uniform(0.3, 2.5)
        height *= np.exp(rng.uniform(0, 0.5) * field(40, 100))
    sun, (down, across) = rng.uniform(0, 2 * np.pi), np.gradient(height)
    shading = across * np.cos(sun) + down * np.sin(sun)
    lit = shading / shading.std() + rng.uniform(-2.5, 3) * troughs
    lit += rng.uniform(0, 0.5) * (field(4, 12) + field(12, 50))  # mottled frost
    lit = (lit - lit.mean()) / lit.std()
    red = np.clip(0.55 + 0.11 * lit, 0.02, 1)
    return Scene(np.uint8(255 * np.dstack([red, 0 * red, np.ones((SIDE, SIDE, 2))])))


def defrosted(rng: np.random.Generator, red: np.ndarray) -> np.ndarray:
    """Darken a stretch of ground that is wider than any deposit, with a ragged, speckled border."""
    y, x = np.mgrid[:PATCH, :PATCH] / PATCH - 0.5
    across = ((x + 1j * y) * np.exp(7j * rng.random())).real + rng.uniform(-0.3, 0.5)
    ragged = noise(rng, log_uniform(rng, 1.5, 6)) + 0.5 * noise(rng, log_uniform(rng, 8, 30))
    side = across + 0.08 * noise(rng, 70) + ragged * log_uniform(rng, 0.01, 0.25)
    return np.float32(
        red * (1 - rng.uniform(0.2, 0.9) * special.expit(side * log_uniform(rng, 4, 40)))
    )


def light_through(rng: np.random.Generator, red: np.ndarray, dust: Scene, has_data: np.ndarray):
    """Compute the share of the ground's light that is left under dust, with its haze and frost."""
    cover = np.ascontiguousarray(dust.planes[..., 0])
    level = blurred(red * has_data, 6) / np.maximum(blurred(np.float32(has_data), 6), 1e-3)
    texture = (red - level) * has_data / (level + 0.05)
    roughness = np.sqrt((texture**2).sum() / (has_data.sum() + 1)) + 1e-3
    # Thin dust shows first in the hollows, which frays a deposit's edge.
    frayed = -texture / roughness * rng.uniform(0, 1) + noise(rng, rng.uniform(1, 4)) * rng.random()
    cover = np.clip(cover + frayed * cover * (1 - cover) * rng.uniform(0, 0.9), 0, 1)

    radius = np.median(dust.deposits["radius"]) if len(dust.deposits) else 4
    wind = dust.deposits["wind"].sum()
    drift = (wind / abs(wind) if wind else np.exp(7j * rng.random())) * radius * rng.uniform(0, 2.5)
    small = cv2.resize(cover, None, None, 0.25, 0.25, cv2.INTER_AREA)
    matrix = np.array([[4, 0, drift.real + 1.5], [0, 4, drift.imag + 1.5]])
    haze = blurred(small, radius * rng.uniform(0.1, 0.35))
    haze = cv2.warpAffine(haze, matrix, (PATCH, PATCH), borderMode=cv2.BORDER_REPLICATE)
    haze *= rng.uniform(-0.6 if rng.random() < 0.25 else 0, 0.45) * (1 - cover)
    depth = log_uniform(rng, min(0.08 + 3.5 * roughness, 0.8), 0.97)
    smoothed = 1 + cover * rng.random() * ((level + 0.01) / (red + 0.01) - 1)  # dust hides texture
    return (1 - depth * (cover + haze)) * smoothed

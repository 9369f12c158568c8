"""Fans and blotches as outlines.

Markings are (n, 7) float arrays with the columns of `geometry.MARKING_COLUMNS`.
"""

import numpy as np
import shapely

# The most by which an outline's straight edges cut inside the true curve, in pixels.
TOLERANCE_PX = 0.002


def reduce_markings(markings: np.ndarray, reduced_by: float) -> np.ndarray:
    """The markings in the pixels of an image `reduced_by` times smaller."""
    n = reduced_by
    return markings / (n, n, 1, n, 1, n, n)


def centres(markings: np.ndarray) -> np.ndarray:
    """(n, 2) x and y of each ellipse's centre, or of the centre of each fan's semicircle."""
    x, y, angle, distance, spread, _, _ = markings.T
    along = np.nan_to_num(_cone(distance, spread)[0])
    heading = np.radians(angle)
    return np.column_stack([x + along * np.cos(heading), y + along * np.sin(heading)])


def envelopes(markings: np.ndarray) -> np.ndarray:
    """(n,) Shapely boxes, each sure to hold its marking, and far cheaper than an outline."""
    x, y, _, distance, _, radius_1, radius_2 = markings.T
    reach = np.fmax(distance, np.fmax(radius_1, radius_2))
    return shapely.box(x - reach, y - reach, x + reach, y + reach)


def outlines(markings: np.ndarray, tolerance: float = TOLERANCE_PX) -> np.ndarray:
    """(n,) convex Shapely polygons, within `tolerance` pixels of the true shapes."""
    polygons = np.empty(len(markings), dtype=object)
    for i, (x, y, angle, distance, spread, radius_1, radius_2) in enumerate(markings):
        if np.isnan(distance):
            turn = _arc(2 * np.pi, max(radius_1, radius_2) / tolerance)
            ring = radius_1 * np.cos(turn) + 1j * radius_2 * np.sin(turn)
        else:
            along, radius = _cone(distance, spread)
            ring = np.append(0, along - 1j * radius * np.exp(1j * _arc(np.pi, radius / tolerance)))
        ring = complex(x, y) + ring * np.exp(1j * np.radians(angle))
        polygons[i] = shapely.polygons(np.column_stack([ring.real, ring.imag]))
    return polygons


def _cone(distance: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A fan's length from apex to the semicircle's centre, and that semicircle's radius.

    `distance` runs from the apex to the far tip, so the two add up to it.
    """
    half = np.radians(spread) / 2
    arm = distance / (np.cos(half) + np.sin(half))
    return arm * np.cos(half), arm * np.sin(half)


def _arc(sweep: float, radius: float | np.ndarray) -> np.ndarray:
    # A chord over an angle a lies at most radius * a**2 / 8 inside its arc: here, one unit.
    chords = int(np.ceil(sweep * np.sqrt(radius / 8)))
    return np.linspace(0, sweep, max(chords, 8) + 1)

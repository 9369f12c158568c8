"""The Planet Four shape that has a region's area, centre and proportions."""

from functools import cache

import numpy as np


def moments(runs: np.ndarray, firsts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Of each region, whose runs start at `firsts`: area, centre, and second moments.

    Places are x + iy. The moments are the variance along x plus that along y, and the stretch: its
    size is the principal variances' difference, and its argument twice the long axis's angle.
    """
    length = (runs[:, 2] - runs[:, 1]).astype(float)
    middle = runs[:, 1] + length / 2 + 1j * (runs[:, 0] + 0.5)
    area = np.add.reduceat(length, firsts)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(length * values, firsts) / area

    centre = mean(middle)
    away = middle - centre.repeat(np.diff(firsts, append=len(runs)))
    total = mean(np.abs(away) ** 2 + (length**2 + 1) / 12)
    return area, centre, total, mean(away**2 + (length**2 - 1) / 12)


def blotches(
    area: np.ndarray, centre: np.ndarray, total: np.ndarray, stretch: np.ndarray, wind: np.ndarray
) -> np.ndarray:
    """(n, 7) markings. Of its long axis's two ends, each points to the one nearer the `wind`."""
    axis = np.exp(0.5j * np.angle(stretch))
    axis[(axis * wind.conj()).real < 0] *= -1
    longer = ((total + np.abs(stretch)) / (total - np.abs(stretch))) ** 0.25
    radius, none = np.sqrt(area / np.pi), np.full(len(area), np.nan)
    return _markings(centre, axis, none, none, radius * longer, radius / longer)


def fans(
    area: np.ndarray, centre: np.ndarray, total: np.ndarray, stretch: np.ndarray, wind: np.ndarray
) -> np.ndarray:
    """(n, 7) markings that point along the `wind`."""
    heading = np.exp(1j * np.angle(wind))
    bluntness = -(stretch / heading**2).real / total
    known, *traits = _unit_fans()
    spread, unit_area, unit_centre = (np.interp(bluntness, known, each) for each in traits)
    distance, none = np.sqrt(area / unit_area), np.full(len(area), np.nan)
    apex = centre - heading * distance * unit_centre
    return _markings(apex, heading, distance, spread, none, none)


@cache
def _unit_fans() -> tuple[np.ndarray, ...]:
    """For fans of length 1: bluntness, which rises with spread; spread; area; and centre."""
    spread, x = np.arange(2.0, 171), (np.arange(2000) + 0.5) / 2000
    slope = np.tan(np.radians(spread / 2))[:, None]
    cone = 1 / (1 + slope)
    round_end = np.sqrt(np.maximum((1 - cone) ** 2 - (x - cone) ** 2, 0))
    width = 2 * np.where(x < cone, slope * x, round_end)
    area = width.mean(axis=1)
    centre = (width * x).mean(axis=1) / area
    along, across = (width * x**2).mean(axis=1) / area - centre**2, (width**3).mean(axis=1) / area
    return (across / 12 - along) / (across / 12 + along), spread, area, centre


def _markings(place: np.ndarray, heading: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
    return np.column_stack([place.real, place.imag, np.angle(heading, deg=True) % 360, *sizes])

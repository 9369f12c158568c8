"""Fans and blotches in one form: the ellipse that has a deposit's area, centre and proportions.

Places and directions are complex numbers, x + iy, with y down.
"""

from functools import cache

import numpy as np

ELLIPSE = np.dtype(
    [
        ("centre", complex),
        ("radius", float),  # of the circle with the same area
        ("elongation", complex),  # ln(long axis / short axis), at twice the long axis's angle
        ("fan", float),  # the chance that it is a fan; NaN if its kind is not known
        ("wind", complex),  # away from the vent: of length 1 if sure, and 0 if not known
        ("score", float),  # how sure a network is that a deposit is centred here
        ("peak", complex),  # the place where the network was surest
    ]
)
# The same fields as a table of real numbers, which is how a store keeps them.
COLUMNS = (
    *("centre_x", "centre_y", "radius", "elongation_x", "elongation_y", "fan"),
    *("wind_x", "wind_y", "score", "peak_x", "peak_y"),
)


def as_table(ellipses: np.ndarray) -> np.ndarray:
    """Convert ellipses to (n, `COLUMNS`) float64."""
    return np.ascontiguousarray(ellipses).view(float).reshape(-1, len(COLUMNS))


def from_table(table: np.ndarray) -> np.ndarray:
    """Convert the result of `as_table` back."""
    return np.ascontiguousarray(table, float).reshape(-1).view(ELLIPSE)


def moved(
    ellipses: np.ndarray, factor: complex = 1, shift: complex = 0, mirrored: bool = False
) -> np.ndarray:
    """Mirror ellipses in the x axis if asked, turn and scale them by `factor`, and shift them."""
    result, turn = ellipses.copy(), factor / abs(factor)
    changes = {"centre": factor, "peak": factor, "wind": turn, "elongation": turn**2}
    for field, change in changes.items():
        result[field] = (ellipses[field].conj() if mirrored else ellipses[field]) * change
    result["centre"] += shift
    result["peak"] += shift
    result["radius"] *= abs(factor)
    return result


def distances(ellipses: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Measure how far places lie from the centres, in units that are 1 on each ellipse's edge."""
    away = (places - ellipses["centre"]) * np.exp(-0.5j * np.angle(ellipses["elongation"]))
    longer = np.exp(np.abs(ellipses["elongation"]) / 2)
    return np.hypot(away.real / longer, away.imag * longer) / ellipses["radius"]


def from_markings(markings: np.ndarray) -> np.ndarray:
    """Convert (n, 7) Planet Four markings."""
    x, y, angle, distance, spread, radius_1, radius_2 = markings.T
    is_fan, heading = ~np.isnan(distance), np.exp(1j * np.radians(angle))
    spreads, *traits = _unit_fans()
    radius, centre, elongation = (np.interp(spread, spreads, each) for each in traits)
    radius_1, radius_2 = np.maximum(radius_1, 1e-3), np.maximum(radius_2, 1e-3)
    result = np.zeros(len(markings), ELLIPSE)
    result["centre"] = x + 1j * y + np.where(is_fan, distance * centre, 0) * heading
    result["radius"] = np.where(is_fan, distance * radius + 1e-3, np.sqrt(radius_1 * radius_2))
    result["elongation"] = np.where(is_fan, elongation, np.log(radius_1 / radius_2)) * heading**2
    result["fan"], result["wind"] = is_fan, is_fan * heading
    result["score"], result["peak"] = 1, result["centre"]
    return result


def to_markings(ellipses: np.ndarray) -> np.ndarray:
    """Convert to (n, 7) Planet Four markings: fans where that is the likelier kind."""
    centre, radius, elongation = (ellipses[name] for name in ("centre", "radius", "elongation"))
    none, heading = np.full(len(ellipses), np.nan), np.exp(1j * np.angle(ellipses["wind"]))
    *traits, elongations = _unit_fans()
    along = (elongation / heading**2).real
    spread, unit_radius, unit_centre = (np.interp(-along, -elongations, each) for each in traits)
    distance = radius / unit_radius
    fans = _markings(
        centre - heading * distance * unit_centre, heading, distance, spread, none, none
    )

    # Of the two ends of its long axis, a blotch points to the one nearer the wind.
    axis, longer = np.exp(0.5j * np.angle(elongation)), np.exp(np.abs(elongation) / 2)
    axis[(axis * heading.conj()).real < 0] *= -1
    blotches = _markings(centre, axis, none, none, radius * longer, radius / longer)
    return np.where(ellipses["fan"][:, None] > 0.5, fans, blotches)


def from_runs(runs: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """Fit an ellipse to each group of runs of pixels. The groups start at `firsts`."""
    length = (runs[:, 2] - runs[:, 1]).astype(float)
    middle = runs[:, 1] + length / 2 + 1j * (runs[:, 0] + 0.5)
    area = np.add.reduceat(length, firsts)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(length * values, firsts) / area

    result = np.zeros(len(firsts), ELLIPSE)
    result["centre"] = result["peak"] = mean(middle)
    away = middle - result["centre"].repeat(np.diff(firsts, append=len(runs)))
    # The sum of the two principal variances, and their difference at twice the axis's angle.
    total = mean(np.abs(away) ** 2 + (length**2 + 1) / 12)
    stretch = mean(away**2 + (length**2 - 1) / 12)
    result["elongation"] = np.arctanh(np.abs(stretch) / total) * np.exp(1j * np.angle(stretch))
    result["radius"] = np.sqrt(area / np.pi)
    return result


def taper(runs: np.ndarray, firsts: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Measure how much each group of runs widens along the wind of its `fitted` ellipse.

    It is a sum of standardised third moments: 0 for an ellipse, and about 0.7 for a narrow fan.
    """
    length, own = runs[:, 2] - runs[:, 1], fitted.repeat(np.diff(firsts, append=len(runs)))
    back = np.exp(-1j * np.angle(own["wind"]))
    # Two points stand for a run. They give its moments exactly, up to the third.
    points = runs[:, 1] + length * (0.5 + np.array([[-1], [1]]) / 12**0.5) + 1j * (runs[:, 0] + 0.5)
    places = (points - own["centre"]) * back
    along, across = places.real, places.imag**2 + 1 / 12
    area, long, wide, widening, skew = (
        np.add.reduceat((length * values).mean(axis=0), firsts)
        for values in (np.ones_like(along), along**2 + 1 / 12, across, along * across, along**3)
    )
    return (widening / wide - skew / long) / np.sqrt(long / area)


@cache
def _unit_fans() -> tuple[np.ndarray, ...]:
    """Tabulate fans of length 1: rising spread, radius, centre, and falling elongation."""
    spread, x = np.arange(2.0, 171), (np.arange(2000) + 0.5) / 2000
    slope = np.tan(np.radians(spread / 2))[:, None]
    cone = 1 / (1 + slope)
    round_end = np.sqrt(np.maximum((1 - cone) ** 2 - (x - cone) ** 2, 0))
    width = 2 * np.where(x < cone, slope * x, round_end)
    area = width.mean(axis=1)
    centre = (width * x).mean(axis=1) / area
    along, across = (width * x**2).mean(axis=1) / area - centre**2, (width**3).mean(axis=1) / area
    return spread, np.sqrt(area / np.pi), centre, np.log(12 * along / across) / 2


def _markings(place: np.ndarray, heading: np.ndarray, *sizes: np.ndarray) -> np.ndarray:
    return np.column_stack([place.real, place.imag, np.angle(heading, deg=True) % 360, *sizes])

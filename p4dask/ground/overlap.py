"""The ground that observations share. Shapes are in the map's metres."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import shapely

# Less than this, and the error in each image's place would be as large as the ground itself.
_LEAST_M2, _LEAST_SHARE = 500_000, 0.1
_POINTS_IN_LEAST = 60


def common_ground(
    seen: Mapping[str, shapely.Geometry], years: Mapping[str, object]
) -> tuple[list[str], shapely.Geometry]:
    """Some observations, and the ground that every one of them has `seen`.

    A region's strips fan out, and seldom all meet. So this takes as many years as share enough
    ground; then as many observations of the year that has fewest, and of all; then the most ground.
    If no two share enough, it takes none.
    """
    names, shapes = list(seen), np.array(list(seen.values()))
    least = min(_LEAST_M2, _LEAST_SHARE * np.median(shapely.area(shapes)))
    if len(names) == 1 or not least:
        return names, shapely.intersection_all(shapes)
    points = np.unique(np.hstack([_lattice(shape, least) for shape in shapes]))
    inside = np.array([shapely.contains_xy(shape, points.real, points.imag) for shape in shapes])
    groups, sizes = np.unique(inside.T, axis=0, return_counts=True)

    def rank(group: np.ndarray) -> tuple[int, int, int]:
        by_year = Counter(years[names[i]] for i in np.flatnonzero(group))
        return len(by_year), min(by_year.values()), group.sum()

    best, most = None, _POINTS_IN_LEAST - 1
    for group in sorted(groups[groups.sum(axis=1) > 1], key=rank, reverse=True):
        if best is not None and rank(group) < rank(best):
            break
        if (shared := sizes[groups[:, group].all(axis=1)].sum()) > most:
            best, most = group, shared
    if best is None:
        return [], shapely.Polygon()
    return [names[i] for i in np.flatnonzero(best)], shapely.intersection_all(shapes[best])


def seen_every_year(
    seen: Mapping[str, shapely.Geometry], years: Mapping[str, object]
) -> shapely.Geometry:
    """The ground that each year saw in at least one observation."""
    each = [[seen[k] for k in seen if years[k] == year] for year in {years[k] for k in seen}]
    return shapely.intersection_all([shapely.union_all(shapes) for shapes in each])


def _lattice(shape: shapely.Geometry, least: float) -> np.ndarray:
    """The points inside a shape, as x + iy, of a lattice that all shapes share."""
    if shape.is_empty:
        return np.empty(0, complex)
    step = np.sqrt(least / _POINTS_IN_LEAST)
    left, bottom, right, top = (int(edge // step) for edge in shape.bounds)
    x, y = np.mgrid[left : right + 2, bottom : top + 2].reshape(2, -1) * step
    shapely.prepare(shape)
    return (x + 1j * y)[shapely.contains_xy(shape, x, y)]

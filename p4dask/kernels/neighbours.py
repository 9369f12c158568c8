"""What a deposit's size and its neighbours say of it: one wind blew on them all."""

import numpy as np
from scipy.spatial import KDTree

# Below this, the vane could not tell a fan's source from its tip.
SURE_ENOUGH = 0.5
_NEIGHBOURS, _AT_ONCE = 32, 2**15
# A deposit of few of the vane's pixels shows little of a shape, and is more often a blotch.
_SPECK, _SPECK_LOGIT, _HALF_SEEN = 4, -1, 10
# Fitted to the volunteers' tiles in half of the regions. The offset keeps the share called fans.
_BY_SIZE, _BY_WIND, _OFFSET = 1.9, 0.8, -1.8


def in_company(
    places: np.ndarray, sizes: np.ndarray, logits: np.ndarray, arrows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A fan's logit and its arrow, for each of an image's deposits. Both inputs are the vane's.

    Places and arrows are x + iy, and sizes are in the vane's pixels. An arrow keeps its length, and
    only one that is too short to count towards the wind is turned towards its neighbours'.
    """
    seen = sizes / (sizes + _HALF_SEEN)
    around = _mean_around(places, seen, arrows)
    along = (arrows * around.conj()).real / np.maximum(np.abs(around), 0.05)
    own = (logits * sizes + _SPECK_LOGIT * _SPECK) / (sizes + _SPECK)
    logits = own + _BY_SIZE * seen + _BY_WIND * (np.abs(around) + along) + _OFFSET
    doubt = np.maximum(1 - np.abs(arrows) / SURE_ENOUGH, 0)
    return logits, np.abs(arrows) * np.exp(1j * np.angle(arrows + doubt * around))


def _mean_around(places: np.ndarray, weights: np.ndarray, arrows: np.ndarray) -> np.ndarray:
    """The weighted mean of the nearest others' arrows, shortened where there are few."""
    points, means = np.column_stack([places.real, places.imag]), np.zeros(len(places), complex)
    tree, ranks = KDTree(points), range(2, _NEIGHBOURS + 2)
    weights, weighted = np.append(weights, 0), np.append(weights * arrows, 0)  # for "no more"
    for start in range(0, len(points), _AT_ONCE):
        _, near = tree.query(points[start : start + _AT_ONCE], list(ranks))
        means[start : start + _AT_ONCE] = weighted[near].sum(1) / (weights[near].sum(1) + 1)
    return means

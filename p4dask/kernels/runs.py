"""A mask as runs of pixels, from which its regions and their outlines follow.

Runs are (n, 3 or more) int32: the row, the first column, and the column after the last, in reading
order. Further columns belong to the caller. Regions are 4-connected.
"""

import numba
import numpy as np
import shapely
from scipy import sparse
from scipy.sparse.csgraph import connected_components

_ROW = 2**20  # wider than any image


def runs_of(mask: np.ndarray, top: int = 0) -> np.ndarray:
    """The runs of a 0/1 `mask` (y, x) uint8 whose first row is `top`.

    >>> runs_of(np.uint8([[1, 1, 0, 1]]), 7).tolist()
    [[7, 0, 2], [7, 3, 4]]
    """
    padded = np.pad(mask, [(0, 0), (1, 1)])
    y, x = np.divmod(np.flatnonzero(padded[:, 1:] != padded[:, :-1]), mask.shape[1] + 1)
    return np.column_stack([y[::2] + top, x[::2], x[1::2]]).astype(np.int32)


def touching(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find each pair of runs of which one lies on the other: the upper ones, and the lower."""
    starts, stops = _in_one_line(runs)
    first = np.searchsorted(stops, starts - _ROW, "right")
    counts = np.searchsorted(starts, stops - _ROW, "left") - first
    below = np.arange(len(runs)).repeat(counts)
    return np.arange(len(below)) + (first - counts.cumsum() + counts)[below], below


def label(runs: np.ndarray, pairs: tuple[np.ndarray, np.ndarray] | None = None) -> np.ndarray:
    """Number the regions in the order in which they begin, and give (n,) that of each run.

    Runs are joined where they are `touching`, or else just in these `pairs`.
    """
    pairs = pairs or touching(runs)
    links = sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), (len(runs),) * 2)
    return connected_components(links, directed=False)[1]


def holding(runs: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Find the run that holds each place, x + iy; or -1 where none does."""
    starts, stops = _in_one_line(runs)
    pixels = np.floor(places.imag).astype(np.int64) * _ROW + np.floor(places.real).astype(np.int64)
    before = np.searchsorted(starts, pixels, "right") - 1
    return np.where(pixels < np.append(stops, -np.inf)[before], before, -1)


def _in_one_line(runs: np.ndarray) -> list[np.ndarray]:
    return [runs[:, 0].astype(np.int64) * _ROW + runs[:, i] for i in (1, 2)]


def outlines(runs: np.ndarray, labels: np.ndarray, scale: float = 1) -> np.ndarray:
    """A valid polygon along the pixels' edges for each region. `labels` rise from 0, by ones."""
    # Clockwise, each run has an edge going up its left end, and one going down its right end.
    x, region = runs[:, 1:3].ravel(), labels.repeat(2)
    down = np.arange(len(x), dtype=np.int32) % 2
    begin, end = runs[:, 0].repeat(2) + 1 - down, runs[:, 0].repeat(2) + down
    # Along a line between rows, the nth edge to end leads to the nth to begin. Where a region meets
    # itself at a corner, left edges go first, which makes a hole and keeps each ring simple.
    following = np.empty(len(x), np.int64)
    following[np.lexsort((down, x, end, region))] = np.lexsort((down, x, begin, region))
    order, ring = _cycles(following)
    turns = x[order] != x[following[order]]
    edges, ring = order[turns], ring[turns]
    corners = np.column_stack([x[edges], end[edges], x[following[edges]], end[edges]])
    points = (corners.reshape(-1, 2) * float(scale)).round(3)
    rings = shapely.linearrings(points, indices=ring.repeat(2))
    return shapely.polygons(rings, indices=region[edges[np.unique(ring, return_index=True)[1]]])


@numba.njit(nogil=True)
def _cycles(following: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A permutation's members, cycle after cycle, and the cycle that each place belongs to."""
    order, cycle = np.empty_like(following), np.empty_like(following)
    seen, place, number = np.zeros(len(following), np.bool_), 0, -1
    for member in range(len(following)):
        number += not seen[member]
        while not seen[member]:
            seen[member], order[place], cycle[place] = True, member, number
            member, place = following[member], place + 1
    return order, cycle

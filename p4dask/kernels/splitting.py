"""Sharing a mask's pixels among single deposits, where these touch.

A network's candidates say how many deposits a connected region holds, and where. Every pixel goes
to one deposit, and every deposit is connected. Runs are those of `runs`, and places are in pixels.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from p4dask.geometry import cut
from p4dask.kernels import ellipses
from p4dask.kernels.runs import holding, label, touching

# A region's best candidate is a deposit. Another must have this score, and lie outside the middle
# of every better one, which is this share of its ellipse.
LEAST_SCORE, _MIDDLE = 0.35, 0.9
_NEAREST, _RUNS_AT_ONCE = 5, 2**16
# Regions are this far apart along a third axis, so that a search for neighbours stays within one.
_APART = 1e7


def split(
    runs: np.ndarray, candidates: np.ndarray, cell: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cut runs where deposits meet, along a grid of `cell` pixels.

    Returns the new runs in reading order, the deposit of each, and each deposit's candidate. The
    deposits are numbered in the order in which they begin. One with no candidate has a score of 0.
    """
    regions = label(runs)
    held_by = holding(runs, candidates["peak"])
    candidates, homes = candidates[held_by >= 0], regions[held_by[held_by >= 0]]
    kept = distinct(candidates, homes)
    candidates, homes = candidates[kept], homes[kept]

    # A region with no candidate is its own owner, numbered after all candidates.
    sole = len(candidates) + np.arange(regions.max(initial=-1) + 1)
    sole[homes] = np.arange(len(candidates))
    shared = np.bincount(homes, minlength=len(sole))[regions] > 1
    owned = np.column_stack([runs[:, :3], sole[regions]]).astype(np.int32)
    if shared.any():
        parts = _shared_out(runs[shared], regions[shared], candidates, homes, cell)
        owned = np.vstack([owned[~shared], _connected(parts)])
        owned = owned[np.lexsort((owned[:, 1], owned[:, 0]))]
    owners, firsts, deposits = np.unique(owned[:, 3], return_index=True, return_inverse=True)
    order = firsts.argsort()
    candidates = np.append(candidates, np.zeros(1, ellipses.ELLIPSE))
    return owned[:, :3], order.argsort()[deposits], candidates.take(owners[order], mode="clip")


def distinct(candidates: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Choose the candidates that are deposits of their own, given the region that each lies in."""
    by_score = np.lexsort((-candidates["score"], regions))
    is_best = np.diff(regions[by_score], prepend=-1) != 0
    chosen = by_score[is_best | (candidates["score"][by_score] >= LEAST_SCORE)]
    if not len(chosen):
        return chosen
    own, homes = candidates[chosen], regions[chosen]
    near = _nearest(KDTree(_points(own["centre"], homes)), own["centre"], homes)
    inside = ellipses.distances(own[near], own["centre"][:, None]) < _MIDDLE
    return chosen[~(inside & (near < np.arange(len(own))[:, None])).any(axis=1)]


def _points(places: np.ndarray, regions: np.ndarray) -> np.ndarray:
    return np.column_stack([places.real, places.imag, regions * _APART])


def _nearest(tree: KDTree, places: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Find each place's nearest points in its region. Where it has few, the first is repeated."""
    _, near = tree.query(_points(places, regions), _NEAREST, distance_upper_bound=_APART / 2)
    return np.where(near < tree.n, near, near[:, :1])


def _shared_out(
    runs: np.ndarray, regions: np.ndarray, candidates: np.ndarray, homes: np.ndarray, cell: int
) -> np.ndarray:
    """Give each cell of a region to the ellipse that it lies deepest in, as a fourth column."""
    tree, parts = KDTree(_points(candidates["centre"], homes)), []
    for some in cut(len(runs), _RUNS_AT_ONCE):
        y, start, stop = runs[some.slice, :3].T
        counts = (stop - 1) // cell - start // cell + 1
        run = np.arange(len(y)).repeat(counts)
        column = np.arange(len(run)) + (start // cell - counts.cumsum() + counts)[run]
        row, region = y[run] // cell, regions[some.slice][run]
        keys = row, column, region
        cells = np.ravel_multi_index(keys, [key.max() + 1 for key in keys])
        _, firsts, cell_of = np.unique(cells, return_index=True, return_inverse=True)
        places = (column[firsts] + 0.5 + 1j * (row[firsts] + 0.5)) * cell
        near = _nearest(tree, places, region[firsts])
        deepest = ellipses.distances(candidates[near], places[:, None]).argmin(axis=1)
        ends = np.maximum(column * cell, start[run]), np.minimum((column + 1) * cell, stop[run])
        owners = near[np.arange(len(near)), deepest][cell_of]
        parts.append(_merged(np.column_stack([y[run], *ends, owners]).astype(np.int32)))
    return np.vstack(parts)


def _connected(runs: np.ndarray) -> np.ndarray:
    """Let each owner keep its largest piece, and give the others to the nearest such piece."""
    above, below = touching(runs)
    beside = np.flatnonzero((runs[1:, 0] == runs[:-1, 0]) & (runs[1:, 1] == runs[:-1, 2]))
    same = runs[above, 3] == runs[below, 3]
    pieces = label(runs, (above[same], below[same]))
    areas = np.bincount(pieces, runs[:, 2] - runs[:, 1])
    owners = runs[np.unique(pieces, return_index=True)[1], 3]
    by_size = np.lexsort((-areas, owners))
    largest = by_size[np.diff(owners[by_size], prepend=-1) != 0]
    pairs = np.append(above[~same], beside), np.append(below[~same], beside + 1)
    # A trace of the place is mixed in, so that no tie is left to the order of the search.
    lengths = 1 + np.sin(runs[pairs[0], 0] * 1.1 + runs[pairs[0], 1] * 0.7) / 10
    links = sparse.csr_array((lengths, (pieces[pairs[0]], pieces[pairs[1]])), (len(areas),) * 2)
    links.data = 1 / links.data  # so a long border is a short step
    sources = dijkstra(links, False, largest, return_predecessors=True, min_only=True)[2]
    return _merged(np.column_stack([runs[:, :3], owners[sources][pieces]]))


def _merged(runs: np.ndarray) -> np.ndarray:
    """Join runs that follow one another in a row and have the same owner."""
    goes_on = (runs[1:, [0, 1, 3]] == runs[:-1, [0, 2, 3]]).all(axis=1)
    result = runs[np.append(True, ~goes_on)]
    result[:, 2] = runs[np.append(~goes_on, True), 2]
    return result

"""How much darker each deposit is than the bare ground around it."""

import numpy as np

_WIDENINGS = 5


def bare_ground(red: np.ndarray, bare: np.ndarray, side: int) -> np.ndarray:
    """Sum the `bare` pixels' red, and count them, in cells of `side` pixels: (2, y, x) uint32."""
    planes = np.pad([red * bare, bare], [(0, 0), (0, -len(red) % side), (0, 0)])
    rows = planes.reshape(2, -1, side, red.shape[1]).sum(axis=2, dtype=np.uint32)
    return np.add.reduceat(rows, np.arange(0, red.shape[1], side), axis=2, dtype=np.uint32)


def contrast(red: np.ndarray, boxes: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """Compute 1 less each deposit's mean `red` over that of the bare `ground` around its box.

    `boxes` (n, 4) are left, top, right and bottom, in the ground's cells. Each grows by half its
    shorter side and a cell, or by more until it holds bare ground. If it never does, that is NaN.
    """
    sums = np.pad(ground, [(0, 0), (1, 0), (1, 0)]).cumsum(1, np.int64).cumsum(2)
    margin = (boxes[:, 2:] - boxes[:, :2]).min(axis=1, keepdims=True) / 2 + 1
    around, limits = np.full(len(red), np.nan), ground.shape[:0:-1]
    for factor in 2 ** np.arange(_WIDENINGS):
        left, top = np.floor(boxes[:, :2] - factor * margin).clip(0).astype(int).T
        right, bottom = np.ceil(boxes[:, 2:] + factor * margin).clip(0, limits).astype(int).T
        total, count = (
            sums[:, bottom, right]
            - sums[:, top, right]
            - sums[:, bottom, left]
            + sums[:, top, left]
        )
        np.divide(total, count, out=around, where=np.isnan(around) & (total > 0))
    return 1 - red / around

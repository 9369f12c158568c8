"""The paper's rule that small regions are not deposits."""

import numpy as np

from p4dask.kernels import compiling


def halo(smallest: int) -> int:
    """The halo that makes `remove_small` exact on a block.

    A region of `smallest` pixels or more has that many within this distance of any of its pixels.
    """
    return max(smallest - 1, 0)


def remove_small(mask: np.ndarray, smallest: int) -> np.ndarray:
    """A 0/1 `mask` (y, x) uint8 without its 4-connected regions of under `smallest` pixels.

    A flood stops once it is large enough or meets a region that was, so no labels are held.
    """
    state = mask.copy()
    _flood(state, smallest, np.empty((smallest + 4, 2), np.int64))
    state &= 1
    return state


@compiling.kernel
def _flood(state: np.ndarray, smallest: int, queue: np.ndarray) -> None:
    unseen, flooded, kept = 1, 2, 3
    height, width = state.shape
    for start_y in range(height):
        for start_x in range(width):
            if state[start_y, start_x] != unseen:
                continue
            queue[0, 0], queue[0, 1] = start_y, start_x
            state[start_y, start_x] = flooded
            head, size, joins_kept = 0, 1, False
            while head < size < smallest and not joins_kept:
                for dy, dx in ((-1, 0), (0, -1), (0, 1), (1, 0)):
                    y, x = queue[head, 0] + dy, queue[head, 1] + dx
                    if 0 <= y < height and 0 <= x < width:
                        if state[y, x] == kept:
                            joins_kept = True
                        elif state[y, x] == unseen:
                            state[y, x] = flooded
                            queue[size, 0], queue[size, 1] = y, x
                            size += 1
                head += 1
            verdict = kept if joins_kept or size >= smallest else 0
            for i in range(size):
                state[queue[i, 0], queue[i, 1]] = verdict

"""An observation's counts in squares of about 20 m, from which any ground can be chosen."""

from collections.abc import Sequence

import dask
import numpy as np
import pandas as pd
import xarray as xr
from dask.delayed import Delayed

from p4dask.geometry import SHARD_ROWS, Span, cut
from p4dask.lazy.blocks import per_block, stack
from p4dask.lazy.counts import check_mask
from p4dask.sources.products import map_scale_of

_CELL_M = 20


def cell_side(attrs: dict, width: int) -> int:
    """In stored pixels."""
    return max(round(_CELL_M / map_scale_of(attrs, width)[0] / attrs["reduced_by"]), 1)


def count_cells(observation: xr.Dataset, methods: Sequence[str]) -> Delayed:
    """A row per cell: `y` and `x`, its numbers; and its pixels in `valid`, `colour` and each mask.

    With truth, `labelled` and `catalog` count too. The table's `attrs` hold the red band's
    `levels` (the 0.1, 50 and 99.9 percentiles) and its `noise`, a standard deviation.
    """
    names = ["valid", "colour", *methods, *["labelled", "catalog"] * ("catalog" in observation)]
    red = observation["image"].sel(band="red").data
    planes = stack(red, *(observation[name].data for name in names))
    side = cell_side(observation.attrs, observation.sizes["x"])
    parts = per_block(_count, planes, side, "catalog" in names)
    return dask.delayed(_table, pure=True)(parts, names)


def _count(block: np.ndarray, rows: Span, side: int, has_truth: bool) -> tuple[np.ndarray, ...]:
    check_mask(block[1:])
    red, masks = block[0], block[1:] & block[1]
    if has_truth:
        masks[-1] &= masks[-2]
    cells, tops = np.unique(np.arange(rows.start, rows.stop) // side, return_index=True)
    strips = np.array([part.sum(axis=1, dtype=np.int32) for part in np.split(masks, tops[1:], 1)])
    counts = np.add.reduceat(strips, np.arange(0, red.shape[1], side), axis=2)

    # Three rows in every eight, within shards, so that the blocks' height changes nothing.
    histograms = np.zeros((2, 4096), np.int64)
    for shard in cut(len(rows), SHARD_ROWS):
        middle = np.arange(shard.start + 1, shard.stop - 1, 8) + np.arange(-1, 2)[:, None]
        seen = masks[0][middle].all(axis=0)
        # Second differences both ways cancel edges and slopes (Immerkaer 1996).
        rough = np.diff(np.diff(red[middle].astype(np.int16), 2, axis=0)[0], 2, axis=1)
        values = red[middle[1]][seen], np.abs(rough[seen[:, :-2] & seen[:, 2:]])
        histograms += [np.bincount(each, minlength=4096) for each in values]
    return cells, counts.transpose(0, 2, 1), histograms


def _table(parts: list[tuple[np.ndarray, ...]], names: list[str]) -> pd.DataFrame:
    counts = np.zeros((parts[-1][0][-1] + 1, *parts[0][1].shape[1:]), np.int32)
    for rows, values, _ in parts:
        counts[rows] += values
    y, x = np.indices(counts.shape[:2], np.int32).reshape(2, -1)
    table = pd.DataFrame(counts.reshape(-1, len(names)), columns=names).assign(y=y, x=x)
    red, rough = np.sum([part[2] for part in parts], axis=0).cumsum(axis=1)
    table.attrs = {
        "levels": np.searchsorted(red, red[-1] * np.array([0.001, 0.5, 0.999])).tolist(),
        "noise": float(np.searchsorted(rough, rough[-1] / 2) / 6 / 0.6745),
    }
    return table

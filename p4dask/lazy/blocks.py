"""Dask arrays as stacks of full-width blocks. Rows are always the second axis from the end."""

from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from p4dask.geometry import SHARD_ROWS, Span, blocks, spans_of

# Starts the name of an array that is read straight from a store.
READ = "read-"


def in_blocks(array: da.Array, block_rows: int, halo: int = 0) -> da.Array:
    """Rechunked to blocks that start on shards, whatever its chunks were."""
    rows = tuple(len(span) for span in blocks(array.shape[-2], block_rows, halo))
    return array.rechunk((*array.shape[:-2], rows, array.shape[-1]))


def rows_of(array: da.Array) -> list[Span]:
    return spans_of(array.chunks[-2])


def from_blocks(
    parts: Sequence[Delayed], spans: Sequence[Span], width: int, planes: int | None = None
) -> da.Array:
    """One uint8 array, (y, x) or (plane, y, x), from a delayed block for each span."""
    leading = () if planes is None else (planes,)
    arrays = [
        da.from_delayed(part, (*leading, len(span), width), np.uint8)
        for part, span in zip(parts, spans, strict=True)
    ]
    return da.concatenate(arrays, axis=-2)


def per_block(function: Callable[..., Any], array: da.Array, *args: Any) -> list[Delayed]:
    """`function(block, rows, *args)` for each block."""
    parts = array.to_delayed(optimize_graph=False).ravel()
    task = dask.delayed(function, pure=True)
    return [task(part, rows, *args) for part, rows in zip(parts, rows_of(array), strict=True)]


def stack(*arrays: Any) -> da.Array:
    """Arrays (y, x) or (plane, y, x) as one (plane, y, x) uint8, in blocks like the first's."""
    first = da.asarray(arrays[0])
    if any(rows.start % SHARD_ROWS for rows in rows_of(first)):
        first = in_blocks(first, first.chunks[-2][0])
    aligned = [da.asarray(a).rechunk((*a.shape[:-2], first.chunks[-2], -1)) for a in arrays]
    planes = sum(len(array) if array.ndim == 3 else 1 for array in aligned)
    stacked = da.map_blocks(
        _concatenate,
        *aligned,
        chunks=((planes,), *aligned[0].chunks[-2:]),
        new_axis=0 if all(array.ndim == 2 for array in aligned) else None,
        meta=np.empty((0, 0, 0), np.uint8),
    )
    # Reading is cheap to repeat. As one task, a block's planes never cross between workers.
    all_read = all(array.name.startswith(READ) for array in aligned)
    return dask.optimize(stacked)[0] if all_read else stacked


def map_with_halo(
    function: Callable[..., Any], planes: da.Array, halo: int, dtype: Any = np.uint8, **kwargs: Any
) -> da.Array:
    """Apply `function(block, rows, core, **kwargs)` to `planes` (plane, y, x), giving (1, y, x).

    A block's `rows` include `halo` from each neighbour, and none beyond the image's ends. The
    function returns only the `core` rows, so it need not work on the halo. With the `dtype` object
    it returns any one value, and the result is (1, block, 1).
    """
    # Dask would move the grid for a thin last block, and refuses a halo taller than the image.
    planes = in_blocks(planes, planes.chunks[1][0], halo)
    spans, height = rows_of(planes), planes.shape[1]
    return da.map_overlap(
        _on_core,
        planes,
        depth={0: 0, 1: halo if len(spans) > 1 else 0, 2: 0},
        boundary="none",
        trim=False,
        allow_rechunk=False,
        chunks=((1,), (1,) * len(spans), (1,)) if dtype is object else ((1,), *planes.chunks[1:]),
        meta=np.empty((0, 0, 0), dtype),
        token=function.__name__.strip("_"),
        kernel=function,
        edges=[(span.with_halo(halo, height).start, span.start, span.stop) for span in spans],
        **kwargs,
    )


def _on_core(
    block: np.ndarray,
    kernel: Callable[..., np.ndarray],
    edges: list[tuple[int, int, int]],
    block_id: tuple[int, ...],
    **kwargs: Any,
) -> np.ndarray:
    top, start, stop = edges[block_id[1]]
    return kernel(block, Span(top, top + block.shape[1]), Span(start, stop), **kwargs)


def _concatenate(*parts: np.ndarray) -> np.ndarray:
    planes = [part if part.ndim == 3 else part[None] for part in parts]
    return np.concatenate(planes).astype(np.uint8, copy=False)

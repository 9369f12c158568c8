"""Dask arrays as stacks of full-width blocks. Rows are always the second axis from the end."""

from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from p4dask.geometry import Span, blocks, spans_of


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
    aligned = [in_blocks(da.asarray(array), first.chunks[-2][0]) for array in arrays]
    aligned = [array[None] if array.ndim == 2 else array for array in aligned]
    return da.map_blocks(
        _concatenate,
        *aligned,
        chunks=((sum(len(array) for array in aligned),), *aligned[0].chunks[1:]),
        meta=np.empty((0, 0, 0), np.uint8),
    )


def map_with_halo(
    function: Callable[..., np.ndarray], planes: da.Array, halo: int, outputs: int, **kwargs: Any
) -> da.Array:
    """`function(block, rows, core, **kwargs)` over `planes` (plane, y, x): (outputs, y, x) uint8.

    A block's `rows` include `halo` from each neighbour, and none beyond the image's ends. The
    function returns only the `core` rows, so it need not work on the halo.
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
        chunks=((outputs,), *planes.chunks[1:]),
        meta=np.empty((0, 0, 0), np.uint8),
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
    return np.concatenate(parts).astype(np.uint8, copy=False)

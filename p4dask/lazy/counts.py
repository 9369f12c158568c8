"""An observation's counts, reduced lazily from its blocks."""

from collections.abc import Sequence

import dask.array as da
import numpy as np
import xarray as xr

from p4dask.errors import P4daskError
from p4dask.geometry import Span
from p4dask.kernels import shapes
from p4dask.kernels.counts import COUNTS, count_boxes
from p4dask.lazy.blocks import per_block, stack
from p4dask.lazy.images import origin, require
from p4dask.lazy.names import in_order
from p4dask.lazy.truth import tiles_of


def methods_of(observation: xr.Dataset) -> list[str]:
    """The names of the variables that are a method's mask."""
    return in_order(str(name) for name, layer in observation.items() if "method" in layer.attrs)


def count(
    observation: xr.Dataset, methods: Sequence[str], boxes: np.ndarray | None = None
) -> da.Array:
    """(method, box, count) int64: `COUNTS` in `boxes` (n, 4), or the image and then each tile."""
    require(observation, "valid", *methods)
    reduced_by, corner = observation.attrs["reduced_by"], origin(observation)
    if boxes is None:
        whole = [0, 0, observation.sizes["x"], observation.sizes["y"]]
        boxes = np.vstack([whole, tiles_of(observation).boxes(reduced_by) - np.tile(corner, 2)])
    truth = ["catalog", "labelled"] if "catalog" in observation else []
    centres = np.empty((0, 2), np.int64)
    if "markings" in observation:
        markings = shapes.reduce_markings(observation["markings"].to_numpy(), reduced_by)
        centres = np.floor(shapes.centres(markings)).astype(np.int64) - corner

    masks = stack(*(observation[name].data for name in ("valid", *methods, *truth)))
    shape = (len(methods), len(boxes), len(COUNTS))
    parts = per_block(_count_block, masks, len(methods), boxes, centres)
    return da.stack([da.from_delayed(part, shape, np.int64) for part in parts]).sum(axis=0)


def check_mask(masks: np.ndarray) -> None:
    if masks.max(initial=0) > 1:
        raise P4daskError(
            "A mask holds values other than 0 and 1. If it is from a store, it was being "
            "rewritten, or has lost files: open the store again."
        )


def _count_block(
    masks: np.ndarray, rows: Span, methods: int, boxes: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    check_mask(masks)
    truth = (masks[-2], masks[-1]) if len(masks) > 1 + methods else None
    layers = masks[1 : 1 + methods]
    return np.stack([count_boxes(m, masks[0], truth, rows, boxes, centres) for m in layers])

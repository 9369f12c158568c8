"""Outlines and boxes as masks: a pixel is set when its centre lies inside."""

import math

import numpy as np
import shapely

from p4dask.geometry import Span, clip_boxes
from p4dask.kernels import compiling


def burn_outlines(polygons: np.ndarray, rows: Span, width: int) -> np.ndarray:
    """(rows, width) uint8 mask of convex Shapely polygons given in the whole image's pixels."""
    mask = np.zeros((len(rows), width), np.uint8)
    ends = np.cumsum(shapely.get_num_coordinates(polygons), dtype=np.int64)
    left, right = np.full(len(rows), np.inf), np.full(len(rows), -np.inf)
    _fill_convex(mask, rows.start, shapely.get_coordinates(polygons), ends, left, right)
    return mask


def burn_boxes(boxes: np.ndarray, rows: Span, width: int) -> np.ndarray:
    """(rows, width) uint8 mask of (n, 4) pixel boxes given in the whole image's pixels."""
    mask = np.zeros((len(rows), width), np.uint8)
    for left, top, right, bottom in clip_boxes(boxes, rows, width)[1]:
        mask[top:bottom, left:right] = 1
    return mask


@compiling.kernel
def _fill_convex(
    mask: np.ndarray,
    first_row: int,
    xy: np.ndarray,
    ends: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
) -> None:
    # Crossings are found in the whole image's coordinates, so no block rounds them differently.
    height, width = mask.shape
    begin = 0
    for end in ends:
        top, bottom = height, 0
        for i in range(begin, end - 1):
            x0, y0, x1, y1 = xy[i, 0], xy[i, 1], xy[i + 1, 0], xy[i + 1, 1]
            start = max(math.ceil(min(y0, y1) - 0.5) - first_row, 0)
            stop = min(math.ceil(max(y0, y1) - 0.5) - first_row, height)
            for row in range(start, stop):
                x = x0 + (x1 - x0) * (row + first_row + 0.5 - y0) / (y1 - y0)
                left[row], right[row] = min(left[row], x), max(right[row], x)
                top, bottom = min(top, row), max(bottom, row + 1)
        for row in range(top, bottom):
            start = max(math.ceil(left[row] - 0.5), 0)
            for column in range(start, min(math.ceil(right[row] - 0.5), width)):
                mask[row, column] = 1
            left[row], right[row] = np.inf, -np.inf
        begin = end

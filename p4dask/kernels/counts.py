"""Pixel counts, which add up, and the paper's metrics, which are made from their sums."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from p4dask.geometry import Span, clip_boxes

COUNTS = ("valid_px", "predicted_px", "tp", "fp", "fn", "tn", "centers", "centers_hit")


def count_boxes(
    predicted: np.ndarray,
    valid: np.ndarray,
    truth: tuple[np.ndarray, np.ndarray] | None,
    rows: Span,
    boxes: np.ndarray,
    centres: np.ndarray,
) -> np.ndarray:
    """One block's share of each box's `COUNTS`, (box, count) int64.

    The masks are (rows, x); `truth` is `catalog` and `labelled`. `boxes` (n, 4) and the pixels
    that hold marking centres, `centres` (m, 2) as x and y, are in the whole image's coordinates.
    """
    width = valid.shape[1]
    valid = valid == 1
    found = (predicted == 1) & valid
    masks, points = [valid, found], []
    if truth is not None:
        scored = valid & (truth[1] == 1)
        marked, bare = scored & (truth[0] == 1), scored & (truth[0] != 1)
        masks += [found & marked, found & bare, ~found & marked, ~found & bare]
        x, y = centres[clip_boxes(np.hstack([centres, centres + 1]), rows, width)[0]].T
        y = y - rows.start
        points = [(x[keep], y[keep]) for keep in (scored[y, x], scored[y, x] & found[y, x])]

    counts = np.zeros((len(boxes), len(COUNTS)), np.int64)
    for index, (left, top, right, bottom) in zip(*clip_boxes(boxes, rows, width), strict=True):
        tallies = [np.count_nonzero(mask[top:bottom, left:right]) for mask in masks]
        tallies += [
            ((left <= x) & (x < right) & (top <= y) & (y < bottom)).sum() for x, y in points
        ]
        counts[index, : len(tallies)] = tallies
    return counts


def ratios(counts: Mapping[str, Any]) -> dict[str, Any]:
    """Coverage and every metric of the paper from arrays of `COUNTS`; NaN where undefined."""
    tp, fp, fn, tn = (counts[name] for name in ("tp", "fp", "fn", "tn"))
    recall, specificity = _divide(tp, tp + fn), _divide(tn, tn + fp)
    return {
        "coverage": _divide(counts["predicted_px"], counts["valid_px"]),
        "recall": recall,
        "precision": _divide(tp, tp + fp),
        "specificity": specificity,
        "balanced_accuracy": (recall + specificity) / 2,
        "dice": _divide(2 * tp, 2 * tp + fp + fn),
        "jaccard": _divide(tp, tp + fp + fn),
        "log_area_ratio": np.log(_positive(tp + fn) / _positive(tp + fp)),
        "center_overlap": _divide(counts["centers_hit"], counts["centers"]),
    }


def _positive(count: Any) -> Any:
    return np.where(count > 0, count, np.nan)


def _divide(part: Any, whole: Any) -> Any:
    return part / _positive(whole)

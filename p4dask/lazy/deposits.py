"""A layer's fans and blotches, one row each, from blocks that are never labelled as a whole.

Each block describes the regions that lie inside it, and hands on the pixels of those at its edges,
which one task joins and describes alike.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import dask
import numpy as np
import pandas as pd
import shapely
import xarray as xr
from dask.delayed import Delayed
from scipy import special

from p4dask.geometry import MARKING_COLUMNS, SHARD_ROWS, Span
from p4dask.kernels import contrast, ellipses
from p4dask.lazy import methods
from p4dask.lazy.blocks import per_block, stack
from p4dask.lazy.counts import check_mask
from p4dask.models import heads
from p4dask.models.architectures import on_the_ground
from p4dask.sources.products import map_scale_of

# What an outline's taper adds to a fan's logit, and the size at which it adds half of that. They
# were chosen on two folds of the cross-validation, and on drawn fans.
_TAPERS, _LOGITS, _HALF_SEEN_CELLS = (-0.1, 0.2, 0.45), (-1.1, 0.1, 8), 12
_UNSURE = 0.5


def cell_of(attrs: Mapping[str, Any], width: int) -> int:
    """Find the power of two of stored pixels that is nearest to a cell of the built-in network."""
    step = on_the_ground(attrs["reduced_by"], map_scale_of(attrs, width)[0]).step
    return min(2 ** round(math.log2(heads.CELL * step)), SHARD_ROWS // 2)


def find_deposits(observation: xr.Dataset, layer: str, candidates: Delayed) -> Delayed:
    """List the layer's deposits, in full-size pixels and with outlines as WKB.

    `candidates` are a network's ellipses, in stored pixels. They say where a region of the mask
    holds several deposits, which of them are fans, and where those point.
    """
    _, red = methods.planes_of(observation)
    planes = stack(*(observation[name].data for name in ("image", "valid", layer)))
    sizes = cell_of(observation.attrs, observation.sizes["x"]), observation.attrs["reduced_by"]
    parts = per_block(_inside, planes, red, candidates, *sizes)
    return dask.delayed(_joined, pure=True)(parts, candidates, *sizes)


@dataclass(frozen=True)
class _Part:
    """A block's deposits; the runs of the regions at its edges, and their red; and its ground."""

    described: pd.DataFrame
    runs: np.ndarray
    red: np.ndarray
    ground: np.ndarray


def _inside(
    block: np.ndarray, rows: Span, band: int, candidates: np.ndarray, cell: int, reduced_by: float
) -> _Part:
    from p4dask.kernels.runs import label, runs_of

    check_mask(mask := block[-1])
    runs, red = runs_of(mask, rows.start), block[band][mask.view(bool)]
    labels = label(runs)
    at_seam = np.isin(labels, labels[np.isin(runs[:, 0], [rows.start, rows.stop - 1])])
    handed_on = at_seam.repeat(runs[:, 2] - runs[:, 1])
    described = _described(runs[~at_seam], red[~handed_on], candidates, cell, reduced_by)
    ground = contrast.bare_ground(block[band], block[-2] > mask, 2 * cell)
    return _Part(described, runs[at_seam], red[handed_on], ground)


def _joined(
    parts: list[_Part], candidates: np.ndarray, cell: int, reduced_by: float
) -> pd.DataFrame:
    runs, red = np.vstack([p.runs for p in parts]), np.concatenate([p.red for p in parts])
    across = _described(runs, red, candidates, cell, reduced_by)
    table = pd.concat([*(part.described for part in parts), across]).sort_index()
    outlines, ground = table.pop("outline").to_numpy(), np.hstack([p.ground for p in parts])
    boxes = shapely.bounds(shapely.from_wkb(outlines)) / (2 * cell * reduced_by)
    darker = contrast.contrast(table.pop("red").to_numpy(), boxes, ground)
    table = table.assign(contrast=darker, outline=outlines).reset_index(drop=True)
    return table.astype({"outline": object}).round(3)


def _described(
    runs: np.ndarray, red: np.ndarray, candidates: np.ndarray, cell: int, reduced_by: float
) -> pd.DataFrame:
    """Describe the deposits of whole regions, given their pixels' `red`, by first pixel."""
    from p4dask.kernels.runs import outlines
    from p4dask.kernels.splitting import split

    runs, labels, seen = split(runs, candidates, cell)
    lengths = runs[:, 2] - runs[:, 1]
    area = np.bincount(labels, lengths).astype(np.int64)
    red = np.bincount(labels, np.add.reduceat(red, lengths.cumsum() - lengths, dtype=np.uint32))
    runs, labels = runs[np.argsort(labels, kind="stable")], np.sort(labels)
    firsts = np.flatnonzero(np.diff(labels, prepend=-1))
    polygons = outlines(runs, labels, reduced_by) if len(runs) else np.empty(0, object)

    found = ellipses.from_runs(runs, firsts)
    found["wind"] = axis = np.exp(0.5j * np.angle(found["elongation"]))
    # Where the network is unsure of the wind, an outline that is plainly a fan's gives it.
    lengthwise = ellipses.taper(runs, firsts, found)
    by_outline = (np.abs(seen["wind"]) < _UNSURE) & (np.abs(lengthwise) > _TAPERS[-1])
    turned = axis * np.sign(lengthwise) * np.abs(seen["wind"])
    found["wind"] = np.where(by_outline, turned, seen["wind"])
    found["fan"] = _chance_of_fan(seen["fan"], ellipses.taper(runs, firsts, found), area / cell**2)
    found = ellipses.moved(found, reduced_by)
    markings = _with_vents_inside(ellipses.to_markings(found), polygons)
    columns = {
        "fan_confidence": found["fan"],
        "direction_confidence": np.minimum(np.abs(found["wind"]), 1),
        **dict(zip(MARKING_COLUMNS, markings.T, strict=True)),
        "centre_x": found["centre"].real,
        "centre_y": found["centre"].imag,
        "area_px": area,
        "red": red / area,
        "outline": shapely.to_wkb(polygons),
    }
    return pd.DataFrame(columns, pd.MultiIndex.from_arrays(runs[firsts, :2].T))


def _chance_of_fan(network: np.ndarray, taper: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Raise the network's odds where an outline widens downwind, and is large enough to tell."""
    evidence = np.interp(taper, _TAPERS, _LOGITS)
    return special.expit(special.logit(network) + evidence * cells / (cells + _HALF_SEEN_CELLS))


def _with_vents_inside(markings: np.ndarray, polygons: np.ndarray) -> np.ndarray:
    """Move each fan's apex into its outline, if it lies outside, and leave its far tip in place."""
    (fans,) = np.nonzero(~np.isnan(markings[:, 3]))
    apexes, heading = markings[fans, :2], np.exp(1j * np.radians(markings[fans, 2]))
    lines = shapely.shortest_line(polygons[fans], shapely.points(apexes))
    vents = shapely.get_coordinates(lines)[::2]
    # A tenth of a pixel further, so that rounding leaves it inside. Outlines run along x and y.
    nudges = vents[:, None] + [[0.1, 0.1], [0.1, -0.1], [-0.1, 0.1], [-0.1, -0.1]]
    inside = shapely.contains_xy(polygons[fans, None], nudges[..., 0], nudges[..., 1])
    vents = nudges[np.arange(len(fans)), inside.argmax(axis=1)]
    advance = ((vents - apexes) @ (1, 1j) / heading).real
    markings[fans, :2] = vents
    markings[fans, 3] -= np.minimum(advance, markings[fans, 3] / 2)
    return markings

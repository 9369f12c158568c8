"""A layer's deposits, one row each, from blocks that are never labelled as a whole.

The vane reads the image on its own coarse grid. Each block then describes the deposits that lie
inside it, and hands on the runs of those at its edges, which one task joins and describes alike.
"""

from dataclasses import dataclass

import dask
import numpy as np
import pandas as pd
import shapely
import xarray as xr
from dask.delayed import Delayed
from scipy import special

from p4dask.geometry import MARKING_COLUMNS, SHARD_ROWS, Span, cut, round_up
from p4dask.kernels import fitting
from p4dask.kernels.neighbours import in_company
from p4dask.lazy import methods
from p4dask.lazy.backend import start_backend
from p4dask.lazy.blocks import in_blocks, per_block, rows_of
from p4dask.lazy.counts import check_mask
from p4dask.models import inference, vane
from p4dask.models.folder import STRIDE, View
from p4dask.models.resampling import regridding
from p4dask.sources.products import map_scale_of

# Rows of the vane's grid, and their values (y, x, channel).
Strip = tuple[Span, np.ndarray]
_MOMENTS = ("area", "centre", "total", "stretch")


def view_of(attrs: dict, width: int) -> View:
    return vane.view(attrs["reduced_by"], map_scale_of(attrs, width)[0])


def find_deposits(observation: xr.Dataset, layer: str, model: vane.Vane) -> Delayed:
    """A table of the layer's deposits, in full-size pixels and with outlines as WKB."""
    height, width = observation["valid"].shape
    grid = _Grid(view_of(observation.attrs, width), width, observation.attrs["reduced_by"])
    planes, red = methods.planes_of(observation)
    bands, means = len(methods.network_bands(observation)), methods.band_means(observation)
    planes = methods.read_after(means, planes, observation)
    strips = per_block(_features, planes, red, bands, means, grid)

    whole = grid.covering(Span(0, height))
    readings = {}
    for rows in cut(len(whole), vane.PATCH):
        seen = rows.with_halo(vane.HALO, len(whole))
        near = _near(dict(zip(map(grid.covering, rows_of(planes)), strips, strict=True)), seen)
        readings[rows] = dask.delayed(_read, pure=True)(model, near, seen, rows)

    mask = in_blocks(observation[layer].data, planes.chunks[1][0])
    mask = methods.read_after(list(readings.values()), mask, observation)
    parts = [
        dask.delayed(_inside, pure=True)(block, rows, _near(readings, grid.covering(rows)), grid)
        for block, rows in zip(mask.to_delayed().ravel(), rows_of(mask), strict=True)
    ]
    return dask.delayed(_joined, pure=True)(parts, grid)


@dataclass(frozen=True)
class _Grid:
    """The vane's pixels, over a stored image of this `width`."""

    view: View
    width: int
    reduced_by: float

    def covering(self, stored: Span) -> Span:
        step = self.view.step
        return Span(int(stored.start / step), int(np.ceil(stored.stop / step)))

    def under(self, stored: np.ndarray) -> np.ndarray:
        return ((stored + 0.5) / self.view.step).astype(int)


def _near(tasks: dict[Span, Delayed], rows: Span) -> list[Delayed]:
    return [task for span, task in tasks.items() if span.meets(rows)]


def _features(
    block: np.ndarray, rows: Span, red: int, bands: int, means: np.ndarray, grid: _Grid
) -> list[Strip]:
    """Each shard's part of the vane's input. By shards, so that no sum depends on the blocks."""
    columns, step = Span(0, grid.width), grid.view.step
    across, strips = regridding(columns, grid.covering(columns), step), []
    for shard in cut(len(rows), SHARD_ROWS):
        stored = Span(rows.start + shard.start, rows.start + shard.stop)
        image, valid, colour = methods.split(block[:, shard.slice], red)
        down = regridding(stored, grid.covering(stored), step)
        given = image[:bands], valid, colour, means[:bands], grid.view.map_scale
        strips.append((grid.covering(stored), inference.regridded_features(*given, down, across)))
    return strips


def _gathered(strips: list[Strip], rows: Span) -> np.ndarray:
    """These rows. One that lies across two shards is the sum of its two parts."""
    whole = np.zeros((len(rows), *strips[0][1].shape[1:]), strips[0][1].dtype)
    for span, values in strips:
        if span.meets(rows):
            shared = span.shared_with(rows)
            whole[shared.within(rows).slice] += values[shared.within(span).slice]
    return whole


def _read(model: vane.Vane, blocks: list[list[Strip]], seen: Span, rows: Span) -> Strip:
    start_backend()
    features = _gathered([strip for block in blocks for strip in block], seen)
    parts = []
    for columns in cut(features.shape[1], vane.PATCH):
        wide = columns.with_halo(vane.HALO, features.shape[1])
        padding = [(0, round_up(len(span), STRIDE) - len(span)) for span in (seen, wide)]
        reading = vane.read(model, np.pad(features[:, wide.slice], [*padding, (0, 0)]))
        parts.append(reading[rows.within(seen).slice, columns.within(wide).slice])
    return rows, np.hstack(parts)


def _inside(
    mask: np.ndarray, rows: Span, readings: list[Strip], grid: _Grid
) -> tuple[pd.DataFrame, np.ndarray]:
    """The deposits wholly inside a block, and the others' runs with their summed readings."""
    from p4dask.kernels.runs import label, runs_of

    check_mask(mask)
    runs, own = runs_of(mask, rows.start), grid.covering(rows)
    reading = _gathered(readings, own)[:, grid.under(np.arange(grid.width))]
    sums = np.pad(reading.cumsum(axis=1, dtype=np.int32), [(0, 0), (1, 0), (0, 0)])
    y = grid.under(runs[:, 0]) - own.start
    runs = np.hstack([runs, sums[y, runs[:, 2]] - sums[y, runs[:, 1]]])
    labels = label(runs)
    at_seam = np.isin(labels, labels[np.isin(runs[:, 0], [rows.start, rows.stop - 1])])
    return _described(runs[~at_seam], grid), runs[at_seam]


def _joined(parts: list[tuple[pd.DataFrame, np.ndarray]], grid: _Grid) -> pd.DataFrame:
    tables, runs = zip(*parts, strict=True)
    return _shaped(pd.concat([*tables, _described(np.vstack(runs), grid)]).sort_index(), grid)


def _described(runs: np.ndarray, grid: _Grid) -> pd.DataFrame:
    """Each deposit's moments, mean reading and outline, indexed by its first pixel."""
    from p4dask.kernels.runs import label, outlines

    labels, reduced_by = label(runs), grid.reduced_by
    runs, labels = runs[np.argsort(labels, kind="stable")], np.sort(labels)
    firsts = np.flatnonzero(np.diff(labels, prepend=-1))
    columns = dict(zip(_MOMENTS, fitting.moments(runs, firsts), strict=True))
    sums = np.add.reduceat(runs[:, 3:].astype(np.int64), firsts)
    logit, x, y = sums.T / columns["area"] / vane.UNIT
    outline = shapely.to_wkb(outlines(runs, labels, reduced_by)) if len(runs) else []
    columns |= {"logit": logit, "arrow": x + 1j * y, "outline": np.array(outline, object)}
    return pd.DataFrame(columns, pd.MultiIndex.from_arrays(runs[firsts, :2].T))


def _shaped(described: pd.DataFrame, grid: _Grid) -> pd.DataFrame:
    """All of an image's deposits, each as a fan or a blotch in the light of its neighbours."""
    area, centre, *second, logit, arrow, outline = (c.to_numpy() for _, c in described.items())
    step, reduced_by = grid.view.step, grid.reduced_by
    logit, arrow = in_company(centre / step, area / step**2, logit, arrow)
    shape = area, centre, *second, arrow
    markings = np.where(logit[:, None] > 0, fitting.fans(*shape), fitting.blotches(*shape))
    markings[:, [0, 1, 3, 5, 6]] *= reduced_by
    columns = {
        "fan_confidence": special.expit(logit),
        "direction_confidence": np.minimum(np.abs(arrow), 1),
        **dict(zip(MARKING_COLUMNS, markings.T, strict=True)),
        "centre_x": centre.real * reduced_by,
        "centre_y": centre.imag * reduced_by,
        "area_px": area.astype(np.int64),
        "outline": outline,
    }
    return pd.DataFrame(columns).astype({"outline": object}).round(3)

"""One observation's cells and deposits, measured on whichever ground is chosen."""

import zlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
import shapely
from dask.delayed import Delayed

from p4dask.analysis import deposits, quality
from p4dask.analysis.deposits import CATALOG
from p4dask.analysis.intervals import resampled
from p4dask.clusters.placement import Placement
from p4dask.ground.georeference import Georeference
from p4dask.jobs.derived import Derivation, derive
from p4dask.lazy.cells import cell_side, count_cells
from p4dask.store.manifest import IMAGE, TRUTH, Manifest, fingerprint
from p4dask.store.survey import Survey

_REVISION = 1


@dataclass(frozen=True, eq=False)
class Sample:
    """What one method found on some ground. With no `draws`, only the coverage is known."""

    coverage: float
    area_km2: float
    weight: float
    draws: np.ndarray | None = None
    deposits: pd.DataFrame | None = None


@dataclass(frozen=True, eq=False)
class Strip:
    """`cells` are `side` stored pixels across, and `deposits` holds a table for each method."""

    name: str
    manifest: Manifest
    ground: Georeference
    side: int
    cells: pd.DataFrame
    deposits: dict[str, pd.DataFrame]

    @cached_property
    def seen(self) -> shapely.Geometry:
        """Where it has data, on the map."""
        from p4dask.kernels import runs

        shape = self.cells["y"].max() + 1, self.cells["x"].max() + 1
        found = runs.runs_of(np.uint8(2 * self.cells["valid"] >= self.side**2).reshape(shape))
        if not len(found):
            return shapely.Polygon()
        labels, scale = runs.label(found), self.side * self.manifest.reduced_by
        pieces = runs.outlines(found[np.argsort(labels, kind="stable")], np.sort(labels), scale)
        return shapely.union_all(shapely.make_valid(self.ground.on_map(pieces)))

    def flags(self, method: str) -> list[str]:
        own = [] if method == CATALOG else quality.method_flags(self.manifest, self.cells, method)
        return quality.image_flags(self.manifest, self.cells) + own

    def sample(self, method: str, within: shapely.Geometry | None) -> Sample | None:
        """On the cells centred `within`, and their deposits; None if it saw nothing there."""
        attrs, reduced_by = self.manifest.attrs, self.manifest.reduced_by
        km2 = self.ground.pixel_area_m2.value / 1e6
        if method not in self.cells:  # the catalog's totals, from the metadata
            labelled = attrs["labelled_px"]
            return (
                None if within else Sample(attrs["catalog_px"] / labelled, labelled * km2, labelled)
            )
        seen = "labelled" if method == CATALOG else "valid"
        cells, found = self.cells[self.cells[seen] > 0], self.deposits.get(method)
        if within is not None:
            centres = (cells[["x", "y"]].to_numpy().T + 0.5) * self.side * reduced_by
            cells = cells[shapely.contains_xy(within, *self.ground.map_xy(*centres))]
        if found is not None:
            own = found[["centre_y", "centre_x"]] // (self.side * reduced_by)
            found = found[
                pd.MultiIndex.from_frame(own).isin(pd.MultiIndex.from_frame(cells[["y", "x"]]))
            ]
        if cells.empty:
            return None
        marked, looked = cells.groupby("y")[[method, seen]].sum().to_numpy(np.int64).T
        draws = resampled(marked, looked, zlib.crc32(self.name.encode()))
        pixels = looked.sum() * reduced_by**2
        return Sample(marked.sum() / looked.sum(), pixels * km2, pixels, draws, found)

    @property
    def has_catalog(self) -> bool:
        marked, labelled = (self.manifest.attrs.get(key) for key in ("catalog_px", "labelled_px"))
        in_totals = isinstance(marked, float) and isinstance(labelled, float) and labelled > 0
        return CATALOG in self.cells or in_totals


def strips_of(survey: Survey, method: str, placement: Placement, progress: bool) -> Iterator[Strip]:
    wanted = []
    for name, manifest in survey.manifests.items():
        layers = {key: manifest.fingerprint_of(key) for key in (IMAGE, TRUTH, *manifest.methods)}
        inputs = fingerprint(_REVISION, layers, cell_side(manifest.attrs, manifest.shape[2]))
        wanted.append(Derivation(name, "cells", inputs, partial(_cells, survey, name)))
        if method != CATALOG:
            wanted.append(deposits.derivation(survey, name, method))
    with closing(derive(survey, wanted, placement, progress)) as tables:
        for name, manifest in survey.manifests.items():
            cells, found = next(tables), {} if method == CATALOG else {method: next(tables)}
            if len(markings := deposits.from_markings(survey, name)):
                found[CATALOG] = markings
            found = {
                k: deposits.countable(deposits.placed(v, survey, name, k)) for k, v in found.items()
            }
            side = cell_side(manifest.attrs, manifest.shape[2])
            yield Strip(name, manifest, survey.georeference(name), side, cells, found)


def _cells(survey: Survey, name: str) -> Delayed:
    return count_cells(survey[name], survey.manifests[name].methods)

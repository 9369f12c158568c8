"""Writing GeoTIFF and GeoPackage files, on the polar map or in an image's own pixels."""

import json
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from p4dask.geometry import SHARD_ROWS, cut
from p4dask.ground.georeference import MAP_CRS, Georeference
from p4dask.lazy.counts import check_mask
from p4dask.sources.locations import Location
from p4dask.store.arrays import NEVER_WRITTEN, StoredArray

IN_PIXELS = {"coordinates": "Full-size pixels: x is image_x, and y is minus image_y."}
_BLOCK, _CACHE_BYTES = 512, 2**27
_COLOURS = {0: (255, 255, 255), 1: (0, 150, 200)}


@dataclass(frozen=True)
class Frame:
    """The coordinates of one observation's files. A GIS draws y upwards, so a row's is negated."""

    ground: Georeference
    reduced_by: float

    @property
    def crs(self) -> str | None:
        return MAP_CRS if self.ground.to_map else None

    @property
    def affine(self) -> tuple[float, ...]:
        """From stored pixels, in GDAL's order."""
        origin, across, along = self.ground.to_map or (0j, 1 + 0j, -1j)
        terms = origin, across * self.reduced_by, along * self.reduced_by
        return (*(term.real for term in terms), *(term.imag for term in terms))

    @property
    def tags(self) -> dict[str, str]:
        known = {k: v for k, v in self.ground.summary().items() if k != "footprint" and v}
        tags = {key: str(value) for key, value in known.items() if not pd.isna(value)}
        return tags | {"reduced_by": f"{self.reduced_by:g}"} | ({} if self.crs else IN_PIXELS)

    def place(self, shapes: np.ndarray) -> np.ndarray:
        """From full-size pixels."""
        if self.crs:
            return self.ground.on_map(shapes)
        return shapely.transform(shapes, lambda xy: xy * (1, -1))


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path` only if all goes well."""
    with Location.of(path).errors("cannot write: "):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".p4dask-", dir=path.parent) as folder:
            yield Path(folder, path.name)
            Path(folder, path.name).replace(path)


def write_features(
    path: Path, layer: str, table: pd.DataFrame, shapes: Any, crs: str | None, tags: dict[str, str]
) -> None:
    from pyogrio import raw

    numeric = pd.api.types.is_numeric_dtype
    columns = [
        v.to_numpy() if numeric(v) else v.to_numpy(object, na_value=None) for _, v in table.items()
    ]
    described = {"layer": layer, "geometry_type": "Polygon", "crs": crs, "layer_metadata": tags}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        raw.write(path, shapely.to_wkb(shapes), columns, list(table), driver="GPKG", **described)


def write_raster(
    path: Path, layer: str, source: StoredArray, seen: Sequence[StoredArray], frame: Frame
) -> None:
    """A stored array, a shard at a time, with overviews. It has data where all of `seen` are 1."""
    import rasterio
    from rasterio.enums import Resampling

    node = json.loads(source.node)
    (*bands, height, width), scale = node["shape"], node["attributes"].get("scale_factor")
    profile = {
        "height": height,
        "width": width,
        "count": bands[0] if bands else 1,
        "dtype": "uint8",
        "tiled": True,
        "blockxsize": _BLOCK,
        "blockysize": _BLOCK,
        "bigtiff": "if_safer",
        "compress": "deflate",
        "zlevel": 2,
        "predictor": 2 if bands else 1,
        "crs": frame.crs,
        "transform": rasterio.Affine.from_gdal(*frame.affine),
        "nodata": None if bands else NEVER_WRITTEN,  # black in an image is data, so it gets a mask
    }
    settings = rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_TIFF_INTERNAL_MASK=True)
    with whole(path) as partial, settings, warnings.catch_warnings():
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(partial, "w", "GTiff", **profile) as file:
            file.update_tags(layer=layer, **frame.tags)
            if scale:
                file.scales = [scale]
            elif not bands:
                file.write_colormap(1, _COLOURS)
            for rows in cut(height, SHARD_ROWS):
                values, window = source[..., rows.slice, :], ((rows.start, rows.stop), (0, width))
                check_mask(masks := np.array([each[rows.slice] for each in seen]))
                if bands:
                    file.write(values, window=window)
                    file.write_mask(masks.all(axis=0), window=window)
                else:
                    check_mask(values[values == NEVER_WRITTEN])
                    file.write(np.where(masks.all(axis=0), values, NEVER_WRITTEN), 1, window=window)
            factors = [2**n for n in range(1, 12) if max(height, width) / 2**n >= _BLOCK / 4]
            file.build_overviews(
                factors, Resampling.average if bands or scale else Resampling.nearest
            )

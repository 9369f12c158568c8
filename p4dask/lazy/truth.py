"""The volunteers' markings, or a mask picture, as lazy `catalog` and `labelled` layers."""

import dask
import dask.array as da
import numpy as np
import shapely
import xarray as xr
from dask.base import tokenize

from p4dask.errors import P4daskError
from p4dask.geometry import MARKING_COLUMNS, Span, Tiles, tile_grid
from p4dask.kernels import shapes
from p4dask.lazy.blocks import from_blocks, in_blocks, rows_of
from p4dask.lazy.images import origin, require
from p4dask.sources import images
from p4dask.sources.catalog import Catalog, Truth, read_catalog
from p4dask.sources.locations import Location, Where
from p4dask.sources.products import Product


def rasterize(observation: xr.Dataset, catalog: Catalog | Where) -> xr.Dataset:
    """The observation with the truth that a catalog (a folder, or `read_catalog`'s) has for it.

    Adds `catalog` (y, x) uint8, 1 where a pixel's centre lies in a marking; `labelled` (y, x), 1
    under a tile; the `markings` and tiles themselves; and the catalog's metadata as attributes.
    """
    require(observation, "valid")
    catalog = catalog if isinstance(catalog, Catalog) else read_catalog(catalog)
    name, product = observation.attrs["obsid"], Product(observation.attrs["product"])
    truth = catalog.truth_of(name)
    if truth is None:
        raise P4daskError(f"{name}: no marking and no tile of the catalog names this observation.")
    if not product.fits_catalog:
        raise P4daskError(misfit(name, product))
    if origin(observation).any():
        raise P4daskError(f"{name}: rasterize the whole observation first, and crop it afterwards.")
    height, width = observation["valid"].shape
    check_scale(name, truth.markings, height, width, observation.attrs["reduced_by"])
    return burn(observation, truth).assign_attrs(catalog.metadata.of(name) | observation.attrs)


def misfit(name: str, product: Product) -> str:
    return f"{name}: the catalog's coordinates fit colour NOMAP products, not {product.label}."


def check_scale(
    name: str, markings: np.ndarray, height: int, width: int, reduced_by: float
) -> None:
    """Refuse markings that mostly miss the image: it is smaller than its stated reduction says."""
    outside = (markings[:, :2] / reduced_by > (width, height)).any(axis=1)
    # Three quarters, since an image with a dead CCD may be half as wide as it was marked.
    if outside.sum() > max(0.75 * len(markings), 2):
        raise P4daskError(
            f"{name}: {outside.sum()} of its {len(markings)} markings lie outside the image "
            f"({width} x {height}, reduced by {reduced_by:g}). If the image is smaller than the "
            "HiRISE product, say how many times with --reduced-by."
        )


def burn(observation: xr.Dataset, truth: Truth) -> xr.Dataset:
    """Add the catalog's truth. Where it lists no tiles, Planet Four's grid is assumed."""
    from p4dask.kernels.burn import burn_boxes

    reduced_by, width = observation.attrs["reduced_by"], observation.sizes["x"]
    markings, tiles = truth.markings, truth.tiles or _grid(observation)
    reduced, boxes = shapes.reduce_markings(markings, reduced_by), tiles.boxes(reduced_by)
    index = shapely.STRtree(shapes.envelopes(reduced))
    spans = rows_of(_in_blocks(observation))
    catalog, labelled = [], []
    for rows in spans:
        near = np.sort(index.query(shapely.box(0, rows.start, width, rows.stop)))
        catalog.append(dask.delayed(_burn_markings, pure=True)(reduced[near], rows, width))
        labelled.append(dask.delayed(burn_boxes, pure=True)(boxes, rows, width))
    masks = [from_blocks(parts, spans, width) for parts in (catalog, labelled)]
    return _with_truth(observation, masks[0], masks[1], markings, tiles)


def from_mask(observation: xr.Dataset, mask: Location) -> xr.Dataset:
    """Add truth from a picture of the image's size that is non-zero for deposit."""
    header, token = images.read_header(mask), tokenize(mask.url, mask.stamp())
    task = dask.delayed(images.decode_mask)
    parts = [
        task(mask, header, rows, dask_key_name=(f"mask-{token}", index))
        for index, rows in enumerate(header.windows)
    ]
    catalog = from_blocks(parts, header.windows, header.width)
    none = np.empty((0, len(MARKING_COLUMNS)))
    return _with_truth(observation, catalog, da.ones_like(catalog), none, _grid(observation))


def with_tables(observation: xr.Dataset, markings: np.ndarray, tiles: Tiles) -> xr.Dataset:
    """Attach the markings and tiles, in full-size pixels, which scores need beside the masks."""
    tables = xr.Dataset(
        {
            "markings": (("marking", "marking_column"), markings),
            "tile_centres": (("tile_id", "tile_axis"), tiles.centres),
        },
        {
            "marking_column": list(MARKING_COLUMNS),
            "tile_id": np.array(tiles.ids, object),
            "tile_axis": ["x", "y"],
        },
    )
    return observation.drop_dims(list(tables.dims), errors="ignore").assign(tables)


def tiles_of(observation: xr.Dataset) -> Tiles:
    """The observation's tiles: those of its truth, else Planet Four's grid."""
    if "tile_centres" not in observation:
        return _grid(observation)
    return Tiles(observation["tile_id"].to_numpy().tolist(), observation["tile_centres"].to_numpy())


def _grid(observation: xr.Dataset) -> Tiles:
    left, top = origin(observation)
    height, width = top + observation.sizes["y"], left + observation.sizes["x"]
    return tile_grid(observation.attrs["obsid"], height, width, observation.attrs["reduced_by"])


def _in_blocks(observation: xr.Dataset) -> da.Array:
    valid = da.asarray(observation["valid"].data)
    return in_blocks(valid, valid.chunks[0][0])


def _with_truth(
    observation: xr.Dataset,
    catalog: da.Array,
    labelled: da.Array,
    markings: np.ndarray,
    tiles: Tiles,
) -> xr.Dataset:
    observation = observation.assign(catalog=(("y", "x"), catalog), labelled=(("y", "x"), labelled))
    return with_tables(observation, markings, tiles)


def _burn_markings(markings: np.ndarray, rows: Span, width: int) -> np.ndarray:
    from p4dask.kernels.burn import burn_outlines

    return burn_outlines(shapes.outlines(markings), rows, width)

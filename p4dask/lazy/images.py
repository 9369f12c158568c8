"""An image file as a lazy observation."""

import math
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize

from p4dask.errors import P4daskError
from p4dask.geometry import DEFAULT_BLOCK_ROWS, Span
from p4dask.kernels.missing import find_data
from p4dask.lazy.blocks import from_blocks, in_blocks
from p4dask.sources import images
from p4dask.sources.images import Header
from p4dask.sources.locations import Location, Where
from p4dask.sources.products import identify

MAX_REDUCTION = 1000


def open_image(
    path: Where,
    *,
    reduced_by: float | None = None,
    quicklook: bool = False,
    block_rows: int = DEFAULT_BLOCK_ROWS,
) -> xr.Dataset:
    """A JPEG 2000, PNG, JPEG or TIFF file as a lazy observation. Only its header is read.

    The result holds `image` (band, y, x) uint8, `valid` (y, x), which is 1 where red has data, and
    `colour` (y, x), 1 where every band has. `reduced_by` says how many times smaller than the
    HiRISE product the image is, each way: by default 1, or 2024 / 512 for a browse image. A
    `quicklook` decodes a JP2 at an eighth of its size, and its reduction is eight times as large.
    """
    check_sizes(reduced_by, block_rows)
    location = Location.of(path)
    if not location.is_local:
        raise P4daskError(f"{location}: open_image reads files on disk; `run` takes URLs.")
    name, product = identify(location.name)[0], images.product_of(location, quicklook)
    header = images.read_header(location).shrunk(product.shrunk_by)
    bands = product.band_names(header.bands)
    arrays = decoded(location, header, bands)
    variables = {key: in_blocks(array, block_rows) for key, array in arrays.items()}
    attrs = {
        "obsid": name,
        "product": product.label,
        "reduced_by": reduced_by * product.shrunk_by if reduced_by else product.reduction(None),
    }
    return as_observation(variables, {"image": {"bands": bands}}, attrs)


def check_sizes(reduced_by: float | None, block_rows: int) -> None:
    if reduced_by is not None and (math.isnan(reduced_by) or not 1 <= reduced_by <= MAX_REDUCTION):
        raise P4daskError(f"The reduction is {reduced_by}, and must be from 1 to {MAX_REDUCTION}.")
    if block_rows < 1:
        raise P4daskError(f"The block height is {block_rows} rows, and must be at least 1.")


def decoded(location: Location, header: Header, bands: list[str]) -> dict[str, da.Array]:
    """`image`, `valid` and `colour`, with one block and one decode per window."""
    token = tokenize(location.url, location.stamp(), bands, header.shrunk_by)
    task = dask.delayed(_decode_window, nout=3)
    windows = [
        task(location, header, rows, bands.index("red"), dask_key_name=(f"decode-{token}", index))
        for index, rows in enumerate(header.windows)
    ]
    image, valid, colour = zip(*windows, strict=True)
    return {
        "image": from_blocks(image, header.windows, header.width, len(bands)),
        "valid": from_blocks(valid, header.windows, header.width),
        "colour": from_blocks(colour, header.windows, header.width),
    }


def as_observation(
    arrays: dict[str, da.Array], array_attrs: dict[str, dict[str, Any]], attrs: dict[str, Any]
) -> xr.Dataset:
    """Label arrays (y, x) and (band, y, x), of which one is `image`."""
    _, height, width = arrays["image"].shape
    return xr.Dataset(
        {
            name: (("band", "y", "x")[-array.ndim :], array, array_attrs.get(name, {}))
            for name, array in arrays.items()
        },
        {"band": array_attrs["image"]["bands"], "y": np.arange(height), "x": np.arange(width)},
        attrs,
    )


def require(observation: xr.Dataset, *names: str) -> None:
    if not isinstance(observation, xr.Dataset) or not set(names) <= set(observation.variables):
        raise P4daskError(
            f"An observation is a Dataset with {', '.join(names)}, as from open_image(path) or "
            "open_survey(store)[name]."
        )


def origin(observation: xr.Dataset) -> np.ndarray:
    """The x and y, in the whole image, of the first pixel of an observation that may be cropped."""
    axes = [observation[axis].to_numpy() for axis in ("x", "y")]
    if any((np.diff(axis) != 1).any() for axis in axes):
        raise P4daskError("An observation may be cropped, but not thinned, flipped or resampled.")
    return np.array([axis[0] for axis in axes], np.int64)


def _decode_window(
    location: Location, header: Header, rows: Span, red: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    image, opaque = images.decode(location, header, rows)
    # A window waits in memory while the next is decoded, and most have data throughout.
    valid, colour = (
        np.broadcast_to(np.uint8(1), mask.shape) if mask.all() else mask
        for mask in find_data(image, opaque, red)
    )
    return image, valid, colour

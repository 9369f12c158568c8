"""The segmentation methods. Each maps an image block by block, after any measure of the whole."""

import logging
from typing import TYPE_CHECKING, Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from dask.graph_manipulation import bind

from p4dask.errors import P4daskError
from p4dask.geometry import Span, reduced_area, round_up
from p4dask.lazy.backend import load_on_worker
from p4dask.lazy.blocks import in_blocks, map_with_halo, per_block, stack
from p4dask.lazy.images import require
from p4dask.lazy.names import PROBABILITY, check_model_name
from p4dask.models import inference
from p4dask.models.architectures import View
from p4dask.models.folder import BUILT_IN, Model, has_seen, read_model
from p4dask.sources.locations import Where
from p4dask.sources.products import STATED

if TYPE_CHECKING:
    from p4dask.kernels.clustering import Histogram

log = logging.getLogger(__name__)

# What a method measures of the whole image, still to be computed or already known.
Means = Delayed | np.ndarray

# The paper's settings. `smallest_px` is at full size.
ISODATA: dict[str, Any] = {"classes": 5, "iterations": 200, "tolerance": 1e-4, "smallest_px": 150}


def isodata(
    observation: xr.Dataset,
    *,
    classes: int = ISODATA["classes"],
    iterations: int = ISODATA["iterations"],
    tolerance: float = ISODATA["tolerance"],
    smallest_px: int = ISODATA["smallest_px"],
) -> xr.Dataset:
    """The observation with a lazy `isodata` layer (y, x) uint8, 1 for deposit.

    `classes` are fitted to the whole image, for at most `iterations` or until under `tolerance` of
    the pixels change class. The darkest in red is the deposit, less its regions of under
    `smallest_px` full-size pixels. The defaults are the paper's.
    """
    if not (2 <= classes <= 256 and iterations >= 1 and 0 <= smallest_px <= 10**6):
        raise P4daskError(
            "ISODATA needs 2 to 256 classes, an iteration or more, and smallest_px up to 1,000,000."
        )
    means = class_means(observation, classes, iterations, tolerance)
    mask = classified(observation, means, smallest_px)
    return observation.assign(isodata=(("y", "x"), mask, {"method": "isodata"}))


def class_means(
    observation: xr.Dataset,
    classes: int = ISODATA["classes"],
    iterations: int = ISODATA["iterations"],
    tolerance: float = ISODATA["tolerance"],
) -> Delayed:
    """ISODATA's fit to the whole image."""
    from p4dask.kernels import clustering

    planes, red = planes_of(observation)
    counts = per_block(_histogram, planes, red)
    while len(counts) > 1:
        merge = dask.delayed(clustering.merge, pure=True)
        counts = [merge(*counts[i : i + 4]) for i in range(0, len(counts), 4)]
    fit = dask.delayed(clustering.fit, pure=True)
    return fit(counts[0], len(planes) - 2, classes, iterations, tolerance)


def classified(
    observation: xr.Dataset, means: Means, smallest_px: int = ISODATA["smallest_px"]
) -> da.Array:
    """ISODATA's mask, given the `class_means`."""
    from p4dask.kernels import regions

    planes, red = planes_of(observation)
    smallest = reduced_area(smallest_px, observation.attrs.get("reduced_by", 1))
    return map_with_halo(
        _isodata,
        read_after(means, planes, observation),
        regions.halo(smallest),
        red=red,
        means=means,
        smallest=smallest,
    )[0]


def predict(
    observation: xr.Dataset, model: Where | Model = BUILT_IN, *, name: str | None = None
) -> xr.Dataset:
    """The observation with a network's lazy layers: `<name>` and `<name>_probability`.

    `model` is `"cnn"`, the built-in one, or a model folder, whose name is the default `name`. The
    mask is (y, x) uint8, 1 for deposit; the probability is float32, and 0 where data is missing.
    """
    model = model if isinstance(model, Model) else read_model(model)
    name = name or model.name
    check_model_name(name, model)
    mask, levels, _ = predicted(observation, model, means_for(model, observation))
    image = observation["image"].attrs.get("fingerprint")
    seen = has_seen(model.seen, observation.attrs.get("obsid", ""), image)
    scale = model.scale_attrs(observation.attrs, observation.sizes["x"])
    if doubt := doubt_about(scale):
        log.warning("%s: %s", observation.attrs.get("obsid", name), doubt)
    attrs = {"method": model.architecture, "trained_on": int(seen)} | scale
    return observation.assign(
        {
            name: (("y", "x"), mask, attrs),
            name + PROBABILITY: (("y", "x"), as_probability(levels)),
        }
    )


def doubt_about(scale: dict[str, Any]) -> str | None:
    """What to tell the user of a model's `scale_attrs`, unless the map scale was stated."""
    if scale.get("map_scale_is", STATED) == STATED:
        return None
    how = "assumes" if scale["map_scale_is"] == "assumed" else "goes by the width, which suggests"
    return f"with no map_scale, the network {how} {scale['map_scale']:g} m per full-size pixel"


def predicted(
    observation: xr.Dataset, model: Model, means: Means
) -> tuple[da.Array, da.Array, Delayed]:
    """Run a network, once for all three results.

    They are the mask and the probability in `inference.STEPS`, each (y, x) uint8, and the single
    deposits that it may have seen, as ellipses in stored pixels.
    """
    planes, red = planes_of(observation)
    bands = [red] if model.design.finds_deposits else network_bands(observation)
    view = model.view(observation.attrs, observation.sizes["x"])
    halo = model.stored_halo(view)
    planes = read_after(means, planes, observation)
    if len(bands) + 2 < len(planes):
        planes = planes[[*bands, -2, -1]]
    planes = in_blocks(
        planes, round_up(max(planes.chunks[1][0], halo), model.patch_rows(view)), halo
    )
    found = map_with_halo(_predict, planes, halo, object, means=means, model=model, view=view)
    levels = found[0].map_blocks(_levels, chunks=planes.chunks[1:], meta=np.empty((0, 0), np.uint8))
    mask = (levels > int(model.threshold * inference.STEPS)).view(np.uint8)
    candidates = dask.delayed(np.concatenate, pure=True)(per_block(_candidates, found))
    return mask, levels, candidates


def means_for(model: Model, observation: xr.Dataset) -> Means:
    """Measure what a network needs of the whole image, which for the built-in one is nothing."""
    return np.empty(0) if model.design.finds_deposits else band_means(observation)


def network_bands(observation: xr.Dataset) -> list[int]:
    """The bands that networks see: red, then blue-green and blue, which an IRB product lacks."""
    planes, red = planes_of(observation)
    return list(range(len(planes) - 2)) if red == 0 else [red]


def band_means(observation: xr.Dataset) -> Delayed:
    """Each band's mean where it has data, red first."""
    return dask.delayed(_band_means, pure=True)(per_block(_band_sums, *planes_of(observation)))


def as_probability(levels: da.Array) -> da.Array:
    table = np.full(256, np.nan, np.float32)
    table[: inference.STEPS + 1] = np.linspace(0, 1, inference.STEPS + 1)
    return levels.map_blocks(table.__getitem__, meta=np.empty((0, 0), np.float32))


def planes_of(observation: xr.Dataset) -> tuple[da.Array, int]:
    """The bands, `valid` and `colour` as one array, and which band is red."""
    require(observation, "image", "valid", "colour")
    image = observation["image"]
    bands = list(image["band"].to_numpy() if "band" in image.coords else image.attrs["bands"])
    if image.dtype != np.uint8 or image.dims != ("band", "y", "x") or "red" not in bands:
        raise P4daskError("`image` must be uint8, (band, y, x), and have a band named red.")
    planes = stack(image.data, observation["valid"].data, observation["colour"].data)
    return planes, bands.index("red")


def read_after(measure: Any, planes: da.Array, observation: xr.Dataset) -> da.Array:
    """The planes for the second pass, read again from a store rather than held since the first.

    Pixels that come straight from a file are held, since decoding costs far more than memory.
    """
    stored = "preferred_chunks" in observation["image"].encoding
    waits = stored and planes.npartitions > 1 and not isinstance(measure, np.ndarray)
    return bind(planes, measure) if waits else planes


def split(block: np.ndarray, red: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A block of `planes_of` as its bands, red first, `valid` and `colour`."""
    image = np.roll(block[:-2], -red, axis=0) if red else block[:-2]
    return np.ascontiguousarray(image), block[-2], block[-1]


def _histogram(block: np.ndarray, rows: Span, red: int) -> "Histogram":
    from p4dask.kernels.clustering import histogram

    return histogram(*split(block, red))


def _isodata(
    block: np.ndarray, rows: Span, core: Span, red: int, means: np.ndarray, smallest: int
) -> np.ndarray:
    from p4dask.kernels.clustering import darkest_class
    from p4dask.kernels.regions import remove_small

    mask = remove_small(darkest_class(*split(block, red), means), smallest)
    return mask[None, core.within(rows).slice]


def _band_sums(block: np.ndarray, rows: Span, red: int) -> np.ndarray:
    """(band, 2) int64: the sum and the number of each band's values that are data."""
    image, valid, colour = split(block, red)
    totals = []
    for band, mask in zip(image, [valid, *[colour] * (len(image) - 1)], strict=True):
        count = np.count_nonzero(mask)
        data = band if count == mask.size else band * mask
        totals.append((data.sum(axis=1, dtype=np.uint32).sum(), count))
    return np.array(totals, np.int64)


def _band_means(sums: list[np.ndarray]) -> np.ndarray:
    total, count = np.sum(sums, axis=0).T
    return total / np.maximum(count, 1)


def _predict(
    block: np.ndarray, rows: Span, core: Span, means: np.ndarray, model: Model, view: View
) -> np.ndarray:
    load_on_worker(model)
    return np.full((1, 1, 1), inference.predict_block(model, view, list(block), means, rows, core))


def _levels(block: np.ndarray) -> np.ndarray:
    return block.item().levels


def _candidates(block: np.ndarray, rows: Span) -> np.ndarray:
    return block.item().candidates

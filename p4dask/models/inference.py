"""A network over one block of an image, in patches with halos."""

import math
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from p4dask.geometry import SHARD_ROWS, Span, cut, round_up
from p4dask.models.folder import ARCHITECTURES, STRIDE, Model, View, load_network
from p4dask.models.resampling import regridded, regridding

if TYPE_CHECKING:
    import keras

# A nearly black band would otherwise turn its noise into contrast.
_DARKEST_MEAN = 16

_lock = threading.Lock()
_load_once = lru_cache(maxsize=4)(load_network)


def network_of(model: Model) -> "keras.Model":
    """The model's network, loaded once per process."""
    with _lock:
        return _load_once(model)


def features(
    image: np.ndarray,
    valid: np.ndarray,
    colour: np.ndarray,
    means: np.ndarray,
    map_scale: float | None = None,
    regrid: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> np.ndarray:
    """A network's input, (y, x, 3) float32, from `image` (band, y, x) uint8 with red first.

    Each band is relative to its mean over the whole image, since every image is stretched on its
    own. Where there is no colour red stands in for all three, and missing data is 0. A `map_scale`
    adds two channels: the share of each pixel that has data, and the scale's logarithm there.
    """
    scales = (1 / np.maximum(means, _DARKEST_MEAN)).astype(np.float32)
    red = np.where(valid, image[0] * scales[0] - 1, 0)
    others = (np.where(colour, b * s - 1, red) for b, s in zip(image[1:], scales[1:], strict=True))
    planes = [regrid(red), *map(regrid, others)] * (3 // len(image))
    if map_scale is not None:
        share = regrid(valid.astype(np.float32))
        planes += [share, share * math.log2(2 * map_scale)]
    return np.stack(planes, axis=-1)


def probability(
    model: Model,
    view: View,
    image: np.ndarray,
    valid: np.ndarray,
    colour: np.ndarray,
    means: np.ndarray,
    block: Span,
    core: Span,
) -> np.ndarray:
    """The chance of a deposit, (core, x) float32, for the `core` rows of a `block` with its halo.

    Patches are one shard high, so each pixel gets the same patch whatever the block's height.
    """
    network, halo, width = network_of(model), model.stored_halo(view), valid.shape[1]
    result = np.zeros((len(core), width), np.float32)
    for out_rows in cut(len(core), SHARD_ROWS):
        rows = Span(core.start + out_rows.start, core.start + out_rows.stop)
        for columns in cut(width, int(ARCHITECTURES[model.architecture].patch_columns * view.step)):
            if not valid[rows.within(block).slice, columns.slice].any():
                continue
            stored = rows.with_halo(halo, block.stop), columns.with_halo(halo, width)
            own = [_covering(span, view.step) for span in stored]
            down, across = map(partial(regridding, step=view.step), stored, own)
            window = (..., stored[0].within(block).slice, stored[1].slice)
            regrid = partial(regridded, down=down, across=across)
            planes = image[window], valid[window], colour[window]
            patch = features(*planes, means, view.map_scale, regrid)
            with _lock:  # one patch's activations at a time; the backend has its own threads
                chance = network.predict_on_batch(patch[None])[0, ..., 0]
            back = partial(regridding, step=1 / view.step, interpolate=True)
            result[out_rows.slice, columns.slice] = _where_seen(
                chance, patch, *map(back, own, (rows, columns))
            )
    result *= valid[core.within(block).slice]
    return result


def _covering(stored: Span, step: float) -> Span:
    """The network's pixels that cover these stored ones, starting and ending on its stride."""
    start, stop = int(stored.start / step), math.ceil(stored.stop / step)
    return Span(start // STRIDE * STRIDE, round_up(stop, STRIDE))


def _where_seen(chance: np.ndarray, patch: np.ndarray, down: Any, across: Any) -> np.ndarray:
    """The chance in stored pixels, with none blended in from where the network saw no data."""
    if patch.shape[-1] == 3:
        return regridded(chance, down, across)
    seen = np.sign(patch[..., 3])
    return regridded(chance * seen, down, across) / np.maximum(regridded(seen, down, across), 1e-6)

"""A network over one block of an image, in patches with halos."""

import math
import threading
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from p4dask.geometry import Span, cut, round_up
from p4dask.models.folder import ARCHITECTURES, STRIDE, Model, View, load_network
from p4dask.models.resampling import regridding

if TYPE_CHECKING:
    import keras

# Probabilities are kept in a byte. An odd number of steps puts no level on 0.5, where a reader's
# `>` and `>=` would disagree with the mask, and leaves 255 free to mean "never written".
STEPS = 253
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
) -> np.ndarray:
    """A network's input, (y, x, 3) float32, from `image` (band, y, x) uint8 with red first.

    Each band is relative to its mean over the whole image, since every image is stretched on its
    own. Where there is no colour red stands in for all three, and missing data is 0. A `map_scale`
    adds two channels: the share of each pixel that has data, and the scale's logarithm there.
    """
    scales = _scales(means)
    red = np.where(valid, image[0] * scales[0] - 1, 0)
    others = (np.where(colour, b * s - 1, red) for b, s in zip(image[1:], scales[1:], strict=True))
    planes = [red, *others] * (3 // len(image))
    if map_scale is not None:
        share = valid.astype(np.float32)
        planes += [share, share * _scale_channel(map_scale)]
    return np.stack(planes, axis=-1)


def regridded_features(
    image: np.ndarray,
    valid: np.ndarray,
    colour: np.ndarray,
    means: np.ndarray,
    map_scale: float | None,
    down: sparse.csr_array,
    across: sparse.csr_array,
) -> np.ndarray:
    """`features` through the weights of `regridding`, with no floats held at the stored size."""
    from p4dask.kernels.regrid import gather

    *bands, valid, colour = (np.require(p, np.uint8, ["C", "W"]) for p in (*image, valid, colour))
    out = np.empty((down.shape[0], across.shape[0], 5), np.float32)
    (red, green, blue), scales = bands * (3 // len(bands)), np.resize(_scales(means), 3)
    gather((red, green, blue), valid, colour, scales, _parts(down), _parts(across), out)
    if map_scale is None:
        return out[..., :3]
    out[..., 4] = out[..., 3] * _scale_channel(map_scale)
    return out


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
    """The chance of a deposit in `STEPS`, (core, x) uint8, for a `block` with its halo.

    Blocks start on multiples of `view.patch_rows`, so a pixel's patch is the same in any of them.
    """
    from p4dask.kernels.regrid import spread

    network, halo, width = network_of(model), model.stored_halo(view), valid.shape[1]
    result = np.zeros((len(core), width), np.uint8)
    for out_rows in cut(len(core), view.patch_rows):
        rows = out_rows.after(core.start)
        for columns in cut(width, int(ARCHITECTURES[model.architecture].patch_columns * view.step)):
            has_data = valid[rows.within(block).slice, columns.slice]
            if not has_data.any():
                continue
            stored = rows.with_halo(halo, block.stop), columns.with_halo(halo, width)
            own = [_covering(span, view.step) for span in stored]
            window = (..., stored[0].within(block).slice, stored[1].slice)
            planes = image[window], valid[window], colour[window]
            there = map(partial(regridding, step=view.step), stored, own)
            patch = regridded_features(*planes, means, view.map_scale, *there)
            with _lock:  # one patch's activations at a time; the backend has its own threads
                chance = network.predict_on_batch(patch[None])[0, ..., 0]
            seen = np.sign(patch[..., 3]) if view.map_scale else np.ones_like(chance)
            back = partial(regridding, step=1 / view.step, interpolate=True)
            down, across = map(_parts, map(back, own, (rows, columns)))
            levels = np.empty(has_data.shape, np.uint8)
            spread(chance * STEPS, seen, down, across, levels)
            np.multiply(levels, has_data, out=result[out_rows.slice, columns.slice])
    return result


def _scales(means: np.ndarray) -> np.ndarray:
    return (1 / np.maximum(means, _DARKEST_MEAN)).astype(np.float32)


def _scale_channel(map_scale: float) -> float:
    return math.log2(2 * map_scale)


def _parts(weights: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return weights.indptr.astype(np.uint32), weights.indices.astype(np.uint32), weights.data


def _covering(stored: Span, step: float) -> Span:
    """The network's pixels that cover these stored ones, starting and ending on its stride."""
    start, stop = int(stored.start / step), math.ceil(stored.stop / step)
    return Span(start // STRIDE * STRIDE, round_up(stop, STRIDE))

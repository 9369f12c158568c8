"""A network over one block of an image, in patches with halos."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from scipy import sparse

from p4dask.geometry import Span, cut, round_up
from p4dask.models.device import maps_on_gpu
from p4dask.models.folder import ARCHITECTURES, STRIDE, Model, View, load_for_cpu, load_network
from p4dask.models.operations import Predict
from p4dask.models.resampling import regridding

# Probabilities are kept in a byte. An odd number of steps puts no level on 0.5, where a reader's
# `>` and `>=` would disagree with the mask, and leaves 255 free to mean "never written".
STEPS = 253
# A nearly black band would otherwise turn its noise into contrast.
_DARKEST_MEAN = 16

# A GPU is given this many pixels at once, in patches of one shape. A CPU gains nothing by it.
_GPU_BATCH_PIXELS = 2**23

_lock = threading.Lock()


def network_of(model: Model) -> Predict:
    """The model's network, ready to predict, and loaded once per process."""
    with _lock:
        return _load_once(model, maps_on_gpu())


@lru_cache(maxsize=4)
def _load_once(model: Model, on_gpu: bool) -> Predict:
    return load_network(model).predict_on_batch if on_gpu else load_for_cpu(model)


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
    sums = np.empty((4, valid.shape[1]), np.float32)
    gather((red, green, blue), valid, colour, scales, _parts(down), _parts(across), out, sums)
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

    Blocks start on multiples of `model.patch_rows`, so a pixel's patch is the same in all.
    """
    from p4dask.kernels.regrid import spread

    network, width, on_gpu = network_of(model), valid.shape[1], maps_on_gpu()
    result = np.zeros((len(core), width), np.uint8)
    forth = partial(regridding, step=view.step)
    back = partial(regridding, step=1 / view.step, interpolate=True)

    def has_data(patch: _Patch) -> np.ndarray:
        return valid[patch.core[0].within(block).slice, patch.core[1].slice]

    def given(patch: _Patch) -> np.ndarray:
        window = (..., patch.stored[0].within(block).slice, patch.stored[1].slice)
        planes = image[window], valid[window], colour[window]
        there = map(forth, patch.stored, patch.own)
        return regridded_features(*planes, means, view.map_scale, *there)

    patches = [p for p in _patches(model, view, block, core, width) if has_data(p).any()]
    for batch in _batches(patches, _GPU_BATCH_PIXELS if on_gpu else 0):
        inputs = np.stack(list(map(given, batch))) if len(batch) > 1 else given(batch[0])[None]
        with _lock if on_gpu else nullcontext():  # a GPU holds one batch's activations at a time
            chances = network(inputs)[..., 0]
        for patch, x, chance in zip(batch, inputs, chances, strict=True):
            seen = np.sign(x[..., 3]) if view.map_scale else np.ones_like(chance)
            down, across = map(_parts, map(back, patch.own, patch.core))
            levels, (rows, columns) = np.empty(has_data(patch).shape, np.uint8), patch.core
            wide = np.empty((2, len(chance) + 1, len(columns)), np.float32)
            spread(chance * STEPS, seen, down, across, levels, wide)
            np.multiply(levels, has_data(patch), out=result[rows.within(core).slice, columns.slice])
    return result


@dataclass(frozen=True)
class _Patch:
    """Rows and columns: the stored ones to map, those with the halo, and the network's `own`."""

    core: tuple[Span, Span]
    stored: tuple[Span, Span]
    own: tuple[Span, ...]


def _patches(model: Model, view: View, block: Span, core: Span, width: int) -> Iterator[_Patch]:
    halo, architecture = model.stored_halo(view), ARCHITECTURES[model.architecture]
    for rows in (span.after(core.start) for span in cut(len(core), model.patch_rows(view))):
        for columns in cut(width, int(architecture.patch_width * view.step)):
            stored = rows.with_halo(halo, block.stop), columns.with_halo(halo, width)
            yield _Patch((rows, columns), stored, tuple(_covering(s, view.step) for s in stored))


def _batches(patches: list[_Patch], pixels: int) -> Iterator[list[_Patch]]:
    by_shape = defaultdict(list)
    for patch in patches:
        by_shape[tuple(map(len, patch.own))].append(patch)
    for shape, alike in by_shape.items():
        yield from (alike[s.slice] for s in cut(len(alike), max(pixels // math.prod(shape), 1)))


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

"""A network over one block of an image, in patches with halos."""

import threading
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from p4dask.geometry import SHARD_ROWS, Span, cut, round_up
from p4dask.models.folder import ARCHITECTURES, STRIDE, Model, load_network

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
    image: np.ndarray, valid: np.ndarray, colour: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """A network's input, (y, x, 3) float32, from `image` (band, y, x) uint8 with red first.

    Each band is relative to its mean over the whole image, since every image is stretched on its
    own. Where there is no colour red stands in for all three, and missing data looks average.
    """
    scales = (1 / np.maximum(means, _DARKEST_MEAN)).astype(np.float32)
    red = np.where(valid, image[0] * scales[0] - 1, 0)
    others = [np.where(colour, b * s - 1, red) for b, s in zip(image[1:], scales[1:], strict=True)]
    return np.stack([red, *(others or [red, red])], axis=-1)


def probability(
    model: Model,
    image: np.ndarray,
    valid: np.ndarray,
    colour: np.ndarray,
    means: np.ndarray,
    core: Span,
) -> np.ndarray:
    """The chance of a deposit, (core, x) float32, for the `core` rows of a block with its halo.

    Patches are one shard high, so each pixel gets the same patch whatever the block's height.
    """
    network = network_of(model)
    height, width = valid.shape
    result = np.zeros((len(core), width), np.float32)
    for out_rows in cut(len(core), SHARD_ROWS):
        rows = Span(core.start + out_rows.start, core.start + out_rows.stop)
        for columns in cut(width, ARCHITECTURES[model.architecture].patch_columns):
            if not valid[rows.slice, columns.slice].any():
                continue
            tall, wide = rows.with_halo(model.halo, height), columns.with_halo(model.halo, width)
            # A dead CCD or a margin then borders the data just as the image's edge would.
            has_data = valid[tall.slice, wide.slice]
            tall, wide = _trim(tall, has_data), _trim(wide, has_data.T)
            window = (..., tall.slice, wide.slice)
            patch = np.zeros((1, round_up(len(tall), STRIDE), round_up(len(wide), STRIDE), 3), "f4")
            patch[0, : len(tall), : len(wide)] = features(
                image[window], valid[window], colour[window], means
            )
            with _lock:  # one patch's activations at a time; the backend has its own threads
                chance = network.predict_on_batch(patch)[0, ..., 0]
            down, across = rows.shared_with(tall), columns.shared_with(wide)
            inner = down.within(tall).slice, across.within(wide).slice
            result[down.within(core).slice, across.slice] = chance[inner]
    result *= valid[core.slice]
    return result


def _trim(span: Span, has_data: np.ndarray) -> Span:
    """Without the rows at either end that have no data, and still starting on the stride."""
    first, last = np.flatnonzero(has_data.any(axis=1))[[0, -1]].tolist()
    return Span(span.start + first // STRIDE * STRIDE, span.start + last + 1)

"""A network over one block of an image, in patches with halos."""

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from p4dask.geometry import Span, cut, round_up
from p4dask.kernels import ellipses
from p4dask.models import heads
from p4dask.models.architectures import STRIDE, View
from p4dask.models.features import features
from p4dask.models.folder import Model, load_for_inference
from p4dask.models.operations import Predict
from p4dask.models.resampling import as_arrays, regridding

# Probabilities are kept in a byte. An odd number of steps puts no level on 0.5, where a reader's
# `>` and `>=` would disagree with the mask, and leaves 255 free to mean "never written".
STEPS = 253

_lock = threading.Lock()
_load_once = lru_cache(maxsize=4)(load_for_inference)


@dataclass(frozen=True)
class Prediction:
    """What a network makes of a block.

    `levels` is the chance of a deposit in `STEPS`, (y, x) uint8. `candidates` are the single
    deposits that it may have seen, as ellipses in the whole image's stored pixels.
    """

    levels: np.ndarray
    candidates: np.ndarray


def network_of(model: Model) -> Predict:
    """Get the model's network, ready to predict. It is loaded once per process."""
    with _lock:
        return _load_once(model)


def predict_block(
    model: Model,
    view: View,
    planes: Sequence[np.ndarray],
    means: np.ndarray,
    block: Span,
    core: Span,
) -> Prediction:
    """Run a network on the `core` rows of a `block` with its halo. `features` describes `planes`.

    Blocks start on multiples of `model.patch_rows`, so a pixel's patch is the same in all.
    """
    network, valid, design = network_of(model), planes[-2], model.design
    levels, found = np.zeros((len(core), valid.shape[1]), np.uint8), [np.zeros(0, ellipses.ELLIPSE)]
    for patch in _patches(model, view, block, core, valid.shape[1]):
        rows, columns = patch.core
        if not (has_data := valid[rows.within(block).slice, columns.slice]).any():
            continue
        window = patch.stored[0].within(block).slice, patch.stored[1].slice
        x = features(design, view, [p[window] for p in planes], means, patch.stored, patch.own)
        output = network(x[None])[0]
        if design.finds_deposits:
            seen = x[::2, :, 1] + x[1::2, :, 1]
            seen = np.sign(seen[:, ::2] + seen[:, 1::2])
            chance = heads.chance(output)
            found.append(_in_core(heads.peaks(output, seen > 0), patch, view))
        else:
            chance = output[..., 0]
            seen = np.sign(x[..., 3]) if view.map_scale else np.ones_like(chance)
        stored = _on_stored_grid(chance * STEPS, seen, patch, view.step, design.cell)
        np.multiply(stored, has_data, out=levels[rows.within(core).slice, columns.slice])
    return Prediction(levels, np.concatenate(found))


@dataclass(frozen=True)
class _Patch:
    """Rows and columns: the stored ones to map, those with the halo, and the network's `own`."""

    core: tuple[Span, Span]
    stored: tuple[Span, Span]
    own: tuple[Span, ...]


def _patches(model: Model, view: View, block: Span, core: Span, width: int) -> Iterator[_Patch]:
    halo = model.stored_halo(view)
    for rows in (span.after(core.start) for span in cut(len(core), model.patch_rows(view))):
        for columns in cut(width, int(model.design.patch_width * view.step)):
            stored = rows.with_halo(halo, block.stop), columns.with_halo(halo, width)
            yield _Patch((rows, columns), stored, tuple(_covering(s, view.step) for s in stored))


def _covering(stored: Span, step: float) -> Span:
    """The network's pixels that cover these stored ones, starting and ending on its stride."""
    start, stop = int(stored.start / step), math.ceil(stored.stop / step)
    return Span(start // STRIDE * STRIDE, round_up(stop, STRIDE))


def _on_stored_grid(
    values: np.ndarray, seen: np.ndarray, patch: _Patch, step: float, cell: int
) -> np.ndarray:
    from p4dask.kernels.regrid import spread

    down, across = (
        as_arrays(
            regridding(Span(own.start // cell, own.stop // cell), core, 1 / step / cell, True)
        )
        for own, core in zip(patch.own, patch.core, strict=True)
    )
    result = np.empty(tuple(map(len, patch.core)), np.uint8)
    wide = np.empty((2, len(values) + 1, result.shape[1]), np.float32)
    spread(values, seen, down, across, result, wide)
    return result


def _in_core(found: np.ndarray, patch: _Patch, view: View) -> np.ndarray:
    """Move a patch's ellipses to stored pixels, and keep those that peak in its core."""
    corner = complex(patch.own[1].start, patch.own[0].start) * view.step
    found, kept = ellipses.moved(found, view.step, corner), np.ones(len(found), bool)
    places = found["peak"].imag, found["peak"].real
    for place, core, stored in zip(places, patch.core, patch.stored, strict=True):
        np.minimum(place, stored.stop - 0.5, out=place)  # the last cell may overhang the image
        kept &= (place >= core.start) & (place < core.stop)
    return found[kept]

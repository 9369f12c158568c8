"""A network's input, made from stored pixels on the network's own grid."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from p4dask.geometry import Span
from p4dask.models.architectures import Architecture, View
from p4dask.models.resampling import as_arrays, regridding

# A nearly black band would otherwise turn its noise into contrast.
_DARKEST_MEAN = 16
# A pixel with less data than this share counts as missing. Enlarging twice blends in a quarter.
_LEAST_DATA = 0.3


def features(
    architecture: Architecture,
    view: View,
    planes: Sequence[np.ndarray],
    means: np.ndarray,
    stored: Sequence[Span],
    own: Sequence[Span],
) -> np.ndarray:
    """Make the input (y, x, channel) float32 for the network's `own` rows and columns.

    `planes` are uint8, over the `stored` rows and columns: the bands with red first, `valid` and
    `colour`. A network that `finds_deposits` needs only red and `valid`, and no `means`.
    """
    red, valid = planes[0], planes[-2]
    smooth = architecture.finds_deposits
    grid = [regridding(*spans, view.step, smooth) for spans in zip(stored, own, strict=True)]
    total, share = _gathered(red, valid, *grid)
    if architecture.finds_deposits:
        has_data = share > _LEAST_DATA
        return np.stack([total / np.maximum(255 * share, 1e-6) * has_data, has_data], axis=-1)

    # Each band is relative to its mean, and where there is no colour red stands in for all three.
    scales = (1 / np.maximum(means, _DARKEST_MEAN)).astype(np.float32)
    channels = [total * scales[0] - share] * 3
    if len(planes) > 3:
        red_alone = (total - _gathered(red, planes[-1], *grid)[0]) * scales[0] - share
        for band in (1, 2):
            channels[band] = (
                _gathered(planes[band], planes[-1], *grid)[0] * scales[band] + red_alone
            )
    if view.map_scale:
        channels += [share, share * math.log2(2 * view.map_scale)]
    return np.stack(channels, axis=-1)


def _gathered(
    band: np.ndarray, has_data: np.ndarray, down: sparse.csr_array, across: sparse.csr_array
) -> np.ndarray:
    from p4dask.kernels.regrid import gather

    band, has_data = (np.require(plane, np.uint8, ["C", "W"]) for plane in (band, has_data))
    out = np.empty((2, down.shape[0], across.shape[0]), np.float32)
    sums = np.empty((2, band.shape[1]), np.float32)
    gather(band, has_data, as_arrays(down), as_arrays(across), out, sums)
    return out

"""Changing the scale of a piece of an image together with its masks."""

import numpy as np
from PIL import Image
from scipy import sparse

from p4dask.geometry import Span


def resized(
    image: np.ndarray, masks: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """`image` (band, y, x) uint8 at `shape`, and the share of each pixel that `masks` cover.

    A share is exactly 1 only where no pixel outside the mask was blended in.
    """

    def resize(planes: np.ndarray) -> np.ndarray:
        if planes.shape[1:] == shape:
            return planes
        pictures = (Image.fromarray(plane) for plane in planes)
        return np.array([each.resize(shape[::-1], Image.Resampling.BILINEAR) for each in pictures])

    return resize(image), resize(masks * np.uint8(255)) / np.float32(255)


def regridding(
    source: Span, target: Span, step: float, interpolate: bool = False
) -> sparse.sparray:
    """Weights (target, source) along one axis, on which a target pixel is `step` source pixels.

    Both grids start at the image's edge, so every piece of an image agrees with every other. A
    target pixel is the mean of what it covers; if it is the smaller, it may `interpolate` instead.

    >>> regridding(Span(0, 3), Span(0, 2), 2).toarray().tolist()
    [[0.5, 0.5, 0.0], [0.0, 0.0, 0.5]]
    """
    width = max(step, 1) if interpolate else step
    starts = (np.arange(target.start, target.stop)[:, None] + 0.5) * step - width / 2
    pixels = np.floor(starts) + np.arange(int(width) + 2)
    shares = (np.minimum(pixels + 1, starts + width) - np.maximum(pixels, starts)) / width
    kept = (shares > 1e-4) & (pixels >= source.start) & (pixels < source.stop)
    if interpolate:
        shares /= np.maximum((shares * kept).sum(axis=1, keepdims=True), 1e-4)
    places = np.nonzero(kept)[0], pixels[kept].astype(int) - source.start
    return sparse.csr_array((np.float32(shares[kept]), places), (len(target), len(source)))


def regridded(plane: np.ndarray, down: sparse.sparray, across: sparse.sparray) -> np.ndarray:
    """A plane (y, x) through the weights of `regridding`."""
    return down @ plane @ across.T


def as_arrays(weights: sparse.csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Convert the weights of `regridding` to what the compiled kernels take."""
    return weights.indptr.astype(np.uint32), weights.indices.astype(np.uint32), weights.data

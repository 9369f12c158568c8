"""ISODATA as the paper ran it in ENVI: k-means with no splitting or merging.

An 8-bit image has few distinct colours, so the iterations run on their counts. That is exact,
and the pixels are read once for the fit instead of once per iteration.
"""

from dataclasses import dataclass

import numpy as np

from p4dask.kernels import compiling

_RED_ONLY = 1 << 24
# With less colour than this, a fit to the colour would not represent the image.
_LEAST_COLOUR_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Histogram:
    """Distinct packed colours, `keys` (n,) uint32 in order, and their `counts` (n,) int64."""

    keys: np.ndarray
    counts: np.ndarray


def histogram(image: np.ndarray, valid: np.ndarray, colour: np.ndarray) -> Histogram:
    """Count the valid pixels of `image` (band, y, x) uint8, red first, by colour."""
    counts, keys = np.zeros(_RED_ONLY + 256, np.uint32), np.empty(valid.size, np.uint32)
    keys = np.sort(keys[: _tally(image, valid, colour, counts, keys)])
    return Histogram(keys, counts[keys].astype(np.int64))


@compiling.kernel
def _tally(
    image: np.ndarray, valid: np.ndarray, colour: np.ndarray, counts: np.ndarray, keys: np.ndarray
) -> int:
    """Count each packed colour, list those that occur in `keys`, and say how many do."""
    found, three = 0, len(image) == 3
    for y in range(valid.shape[0]):
        for x in range(valid.shape[1]):
            if valid[y, x]:
                key = np.int64(image[0, y, x])
                if not colour[y, x]:
                    key |= _RED_ONLY
                elif three:
                    key |= np.int64(image[1, y, x]) << 8 | np.int64(image[2, y, x]) << 16
                if not counts[key]:
                    keys[found] = key
                    found += 1
                counts[key] += 1
    return found


def merge(*parts: Histogram) -> Histogram:
    keys, where = np.unique(np.concatenate([part.keys for part in parts]), return_inverse=True)
    counts = np.zeros(len(keys), np.int64)
    np.add.at(counts, where, np.concatenate([part.counts for part in parts]))
    return Histogram(keys, counts)


def fit(
    counted: Histogram, bands: int, classes: int, iterations: int, tolerance: float
) -> np.ndarray:
    """The means (class, band) of the classes that hold pixels, darkest in red first.

    Pixels without colour stay out of the fit, unless nearly all are such: then red alone is
    fitted, and the result has one band.
    """
    keys, counts = counted.keys, counted.counts
    in_colour = keys < _RED_ONLY
    if counts[in_colour].sum() >= _LEAST_COLOUR_SHARE * counts.sum():
        keys, counts = keys[in_colour], counts[in_colour]
    else:
        bands = 1
    if not len(keys):
        return np.empty((0, bands))
    colours = np.column_stack([(keys >> (8 * band)).astype(np.uint8) for band in range(bands)])
    means = first_means(colours, counts, classes)
    means = means[iterate(colours, counts, means, iterations, tolerance) > 0]
    return means[np.argsort(means[:, 0], kind="stable")]


def first_means(colours: np.ndarray, counts: np.ndarray, classes: int) -> np.ndarray:
    """Evenly along the diagonal, from one standard deviation below the mean to one above."""
    mean = np.average(colours, axis=0, weights=counts)
    deviation = np.sqrt(np.average((colours - mean) ** 2, axis=0, weights=counts))
    return mean + np.linspace(-1, 1, classes)[:, None] * deviation


def iterate(
    colours: np.ndarray, counts: np.ndarray, means: np.ndarray, iterations: int, tolerance: float
) -> np.ndarray:
    """Move `means` in place until under `tolerance` of the pixels change class.

    Returns each class's pixel count. Sums are integers, so their order cannot matter.
    """
    labels = np.full(len(colours), -1, np.int16)
    sizes, sums = np.zeros(len(means), np.int64), np.zeros(means.shape, np.int64)
    for _ in range(iterations):
        changed = _assign(colours, counts, means, labels, sizes, sums)
        np.divide(sums, sizes[:, None], out=means, where=sizes[:, None] > 0)
        if changed < tolerance * sizes.sum():
            break
    return sizes


@compiling.kernel
def _assign(
    colours: np.ndarray,
    counts: np.ndarray,
    means: np.ndarray,
    labels: np.ndarray,
    sizes: np.ndarray,
    sums: np.ndarray,
) -> int:
    """Move each colour to its nearest class, and say how many pixels moved."""
    classes, bands = means.shape
    changed = 0
    for i in range(len(colours)):
        nearest, shortest = 0, np.inf
        for k in range(classes):
            distance = 0.0
            for band in range(bands):
                gap = colours[i, band] - means[k, band]
                distance += gap * gap
            if distance < shortest:
                nearest, shortest = k, distance
        if nearest != labels[i]:
            changed += counts[i]
            sizes[nearest] += counts[i]
            for band in range(bands):
                sums[nearest, band] += counts[i] * colours[i, band]
            if labels[i] >= 0:
                sizes[labels[i]] -= counts[i]
                for band in range(bands):
                    sums[labels[i], band] -= counts[i] * colours[i, band]
            labels[i] = nearest
    return changed


def darkest_class(
    image: np.ndarray, valid: np.ndarray, colour: np.ndarray, means: np.ndarray
) -> np.ndarray:
    """(y, x) uint8: 1 where a valid pixel is nearest the first mean, in red alone if need be.

    An image of one class has no ground for anything to be darker than, and so no deposit.
    """
    mask = np.zeros(valid.shape, np.uint8)
    if len(means) > 1:
        limits = _red_limits(means), _red_limits(means[:, :1])[0, 0]
        _mark(image, valid, colour, *limits, mask)
    return mask


def _red_limits(means: np.ndarray) -> np.ndarray:
    """(256, 256) int16: by the other two bands, the brightest red that is nearest the first mean.

    The border with each other class is a plane, and the first class lies on its darker side.
    """
    first, *others = np.pad(means, [(0, 0), (0, 3 - means.shape[1])])
    limits, values = np.full((256, 256), 255.0), np.arange(256)
    for mean in others:
        red, green, blue = 2 * (mean - first)
        room = (mean @ mean - first @ first) - green * values[:, None] - blue * values
        limits = np.minimum(limits, room / red if red else np.where(room < 0, -1, 255))
    return np.floor(limits.clip(-1)).astype(np.int16)


@compiling.kernel
def _mark(
    image: np.ndarray,
    valid: np.ndarray,
    colour: np.ndarray,
    limits: np.ndarray,
    red_only_limit: int,
    mask: np.ndarray,
) -> None:
    red, green, blue = image[0], image[len(image) // 2], image[-1]
    for y in range(valid.shape[0]):
        for x in range(valid.shape[1]):
            limit = limits[green[y, x], blue[y, x]] if colour[y, x] else red_only_limit
            mask[y, x] = (valid[y, x] != 0) & (red[y, x] <= limit)

"""The planes that the built-in network outputs: their targets, their loss, and how they are read.

A cell of these planes is `CELL` of the network's pixels each way. It has three logits: that it is
in the mask, that a deposit is centred in it, and that this deposit is a fan. The other planes give
that deposit's `ellipses.ELLIPSE`. Ellipses here are in the network's pixels.
"""

from typing import Any

import numpy as np
from scipy import ndimage, special

from p4dask.kernels import ellipses as shapes

CELL, PLANES = 2, 10
MASK, CENTRE, FAN, WIND, SIZE, ELONGATION, OFFSET = (
    0,
    1,
    2,
    slice(3, 5),
    5,
    slice(6, 8),
    slice(8, 10),
)

_USUAL_RADIUS = 8
# The peak that marks a centre is this share of its ellipse wide, and at least so many pixels.
_PEAK_SHARE, _NARROWEST_PEAK = 0.33, 1.4
_FAINTEST_PEAK = 0.02
_SURE, _SPECK_CELLS = 0.7, 50
# Cells learn the shape of an ellipse that they are within this many radii of.
_REACH = 1.1


def usual_planes() -> np.ndarray:
    """Give (`PLANES`,) outputs for ground of which nothing is known, where deposits are rare."""
    planes = np.zeros(PLANES, np.float32)
    planes[[MASK, CENTRE]] = special.logit([0.1, 0.02])
    return planes


def targets(
    mask: np.ndarray, counted: np.ndarray, ellipses: np.ndarray, listed: np.ndarray
) -> np.ndarray:
    """Make the `PLANES` that the network should output, and five weights for `loss`.

    The arrays are (y, x) cells: the share that is marked, how much that counts, and how much it
    counts that `ellipses` are all of the deposits there. The result is (y, x, 15) float32.
    """
    result = np.zeros((*mask.shape, PLANES + 5), np.float32)
    result[..., MASK], result[..., PLANES], result[..., PLANES + 1] = mask, counted, listed / 2
    y, x, owner, distance = _nearest(ellipses, *mask.shape)
    own, place = ellipses[owner], (x + 0.5 + 1j * (y + 0.5)) * CELL
    offset = (own["centre"] - place) / np.maximum(own["radius"], CELL)
    peak = np.exp(-0.5 * (distance / _PEAK_SHARE) ** 2)
    # A small deposit has few cells, so each counts for more.
    weight = listed[y, x] * np.clip(_USUAL_RADIUS / own["radius"], 0.3, 2.5)
    inner = weight * (0.25 + peak)
    result[y, x, CENTRE:] = np.column_stack(
        [
            *(peak, np.nan_to_num(own["fan"]), own["wind"].real, own["wind"].imag),
            np.log(np.maximum(own["radius"], 0.5) / _USUAL_RADIUS),
            *(own["elongation"].real, own["elongation"].imag, offset.real, offset.imag),
            *(counted[y, x], weight * own["score"], inner * ~np.isnan(own["fan"])),
            *(inner * (own["wind"] != 0), inner * own["score"]),
        ]
    )
    return result


def turned(planes: np.ndarray, turn: complex, mirrored: bool) -> np.ndarray:
    """Turn the directions in (..., plane) as `ellipses.moved` does. The cells stay in place."""
    result = planes.copy()
    for part, change in ((WIND, turn), (OFFSET, turn), (ELONGATION, turn**2)):
        vectors = planes[..., part] @ (1, -1j if mirrored else 1j) * change
        result[..., part] = np.stack([vectors.real, vectors.imag], axis=-1)
    return result


def loss(target: Any, output: Any, emphasis: float = 2) -> Any:
    """Compare a batch of outputs with their `targets`. `emphasis` weights kind and direction."""
    from keras import ops

    in_mask, in_centre, in_fan, in_wind, in_shape = (target[..., PLANES + i] for i in range(5))

    def entropy(plane: int) -> Any:
        return ops.binary_crossentropy(target[..., plane], output[..., plane], from_logits=True)

    def mean(values: Any, weights: Any) -> Any:
        return ops.sum(values * weights) / (ops.sum(weights) + 30)

    # Dice for each sample, so that small deposits on bare ground are not outweighed by large ones.
    truth, chance = target[..., MASK], ops.sigmoid(output[..., MASK])
    missed = ops.sum(in_mask * (truth - chance) ** 2, (1, 2))
    dice = missed / (ops.sum(in_mask * (truth**2 + chance**2), (1, 2)) + 30)
    errors = target[..., :PLANES] - output
    return (
        3 * mean(entropy(MASK), in_mask)
        + mean(dice, ops.sum(in_mask, (1, 2)))
        + 8 * mean(entropy(CENTRE), in_centre)
        + emphasis * 0.5 * mean(entropy(FAN), in_fan)
        + emphasis * 0.7 * mean(ops.sqrt(ops.sum(errors[..., WIND] ** 2, -1) + 0.05), in_wind)
        + 0.4 * mean(ops.sum(ops.abs(errors[..., SIZE:]), -1), in_shape)
    )


def chance(planes: np.ndarray) -> np.ndarray:
    """Read the chance (y, x) of a deposit. A speck that is nowhere sure is put under a half."""
    result = special.expit(planes[..., MASK])
    regions, count = ndimage.label(likely := result > 0.5)
    inside = regions[likely]
    doubtful = np.bincount(regions[result > _SURE], minlength=count + 1) == 0
    doubtful &= np.bincount(inside, minlength=count + 1) <= _SPECK_CELLS
    result[likely] = np.where(doubtful[inside], 0.49, result[likely])
    return result


def peaks(planes: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Read an ellipse at each `allowed` cell that is surer of a centre than its allowed neighbours.

    `planes` is (y, x, `PLANES`), and `allowed` is (y, x) bool.
    """
    logits = np.pad(np.where(allowed, planes[..., CENTRE], -np.inf), 1, constant_values=-np.inf)
    y, x = np.nonzero(logits[1:-1, 1:-1] > special.logit(_FAINTEST_PEAK))
    for down, across in np.ndindex(3, 3):
        highest = logits[y + 1, x + 1] >= logits[y + down, x + across]
        y, x = y[highest], x[highest]
    cells, found = planes[y, x].astype(float), np.zeros(len(y), shapes.ELLIPSE)
    found["peak"] = (x + 0.5 + 1j * (y + 0.5)) * CELL
    found["score"], found["fan"] = special.expit(cells[:, [CENTRE, FAN]].T)
    found["radius"] = _USUAL_RADIUS * np.exp(cells[:, SIZE].clip(-3, 4))
    found["wind"] = cells[:, WIND] @ (1, 1j)
    found["elongation"] = cells[:, ELONGATION].clip(-3, 3) @ (1, 1j)
    offset = cells[:, OFFSET].clip(-1, 1) @ (1, 1j)
    found["centre"] = found["peak"] + offset * np.maximum(found["radius"], CELL)
    return found


def _nearest(ellipses: np.ndarray, height: int, width: int) -> tuple[np.ndarray, ...]:
    """Find the cells near any ellipse: their y, x, nearest ellipse, and `distances` from it."""
    wide = ellipses.copy()  # so that the peak of even a speck or a hairline covers a cell
    longer = np.exp(np.abs(wide["elongation"]) / 2)
    long, short = np.maximum(wide["radius"] * [longer, 1 / longer], _NARROWEST_PEAK / _PEAK_SHARE)
    wide["radius"] = np.sqrt(long * short)
    wide["elongation"] = np.log(long / short) * np.exp(1j * np.angle(wide["elongation"]))
    heading = np.angle(wide["elongation"]) / 2
    cos, sin = np.cos(heading), np.sin(heading)
    reach = _REACH * np.hypot([long * sin, long * cos], [short * cos, short * sin])
    centre, limits = np.array([wide["centre"].imag, wide["centre"].real]), [[height], [width]]
    first = np.clip((centre - reach) / CELL, 0, limits).astype(int)
    rows, columns = np.clip((centre + reach) / CELL + 1, 0, limits).astype(int) - first
    counts = rows * columns
    owner = np.arange(len(wide)).repeat(counts)
    within = np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
    y, x = first[:, owner] + np.divmod(within, columns[owner])
    distance = shapes.distances(wide[owner], (x + 0.5 + 1j * (y + 0.5)) * CELL)
    least = np.full((height, width), _REACH)
    np.minimum.at(least, (y, x), distance)
    kept = distance == least[y, x]
    return y[kept], x[kept], owner[kept], distance[kept]

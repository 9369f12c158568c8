"""The last stage: fitting a few weights to the catalog's areas, and to its kinds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np
from mosaics import Mosaic, level_for_area, outputs, single_deposits
from outlined import Tile
from scipy import optimize, special

from p4dask.models import cnn, heads, runtime
from p4dask.models.architectures import ARCHITECTURES, PIXEL_M, STRIDE
from p4dask.models.folder import weights_of
from p4dask.models.operations import Predict

# A kind is a yes or a no, so shares are summed over a steep function of the logit.
_STEEPNESS = 2
# How firmly each weight is held to what training gave it.
_RESTRAINT = 0.15


@dataclass(frozen=True)
class _Group:
    """Some deposits, whose mean chance of being a fan, by their `parts`, should be `fan_share`."""

    cells: np.ndarray
    parts: np.ndarray
    fan_share: float
    weight: float = 1

    def error(self, factors: np.ndarray) -> float:
        evidence = self.cells[:, [heads.FAN, heads.SIZE, *range(heads.PLANES, self.cells.shape[1])]]
        chances = special.expit(_STEEPNESS * (evidence @ factors[:-1] + factors[-1]))
        return self.weight * (chances @ (self.parts / self.parts.sum()) - self.fan_share)


def calibrate(network: keras.Model, mosaics: Sequence[Mosaic], tiles: Sequence[Tile]) -> None:
    """Make areas as often too large as too small, and fit what decides between fan and blotch."""
    weights = {k: v for k, v in weights_of(network).items() if not k.startswith("agreement")}
    predict = runtime.network(replace(ARCHITECTURES["cnn"], define=_with_agreement), weights)
    levels, groups = [], [group for tile in tiles for group in _by_kind(predict, tile)]
    for mosaic in mosaics:
        planes = outputs(predict, mosaic)
        levels.append(level_for_area(mosaic, planes[..., heads.MASK]))
        found = single_deposits(planes, mosaic.has_data & (planes[..., heads.MASK] >= levels[-1]))
        cells = planes[found["peak"].imag.astype(int), found["peak"].real.astype(int)]
        groups.append(_Group(cells, found["radius"] ** 2, mosaic.fan_share))

    last, agreement = network.get_layer("heads"), network.get_layer("agreement")
    trained = np.array([1, 0, *agreement.kernel.numpy().ravel(), *agreement.bias.numpy()])

    def errors(factors: np.ndarray) -> np.ndarray:
        return np.append([each.error(factors) for each in groups], _RESTRAINT * (factors - trained))

    fitted = optimize.least_squares(errors, trained, loss="soft_l1", f_scale=0.2).x
    kernel, bias = last.kernel.numpy(), last.bias.numpy()
    for values in (kernel, bias):
        values[..., heads.FAN] = values[..., [heads.FAN, heads.SIZE]] @ fitted[:2]
    bias[heads.MASK] -= np.median(levels)
    last.set_weights([kernel, bias])
    agreement.set_weights([fitted[2:-1].reshape(1, 1, -1, 1), fitted[-1:]])
    print(f"mask shifted by {-np.median(levels):.2f}; kind weighted by {fitted.round(2)}")


def _by_kind(predict: Predict, tile: Tile) -> Iterator[_Group]:
    """Read the network at the centres of a tile's fans, and of its blotches."""
    scene = tile.sizes[min(tile.sizes, key=lambda each: abs(each * tile.map_scale - PIXEL_M))]
    red = np.float32(scene.planes[..., 0] / 255)
    padding = [(0, -side % STRIDE) for side in red.shape]
    planes = predict(np.pad(np.dstack([red, np.ones_like(red)]), [*padding, (0, 0)])[None])[0]
    for kind in (0, 1):
        if len(centres := scene.deposits["centre"][scene.deposits["fan"] == kind]):
            y, x = np.clip([centres.imag, centres.real], 0, np.array(red.shape)[:, None] - 1)
            cells = planes[y.astype(int) // heads.CELL, x.astype(int) // heads.CELL]
            yield _Group(cells, np.ones(len(cells)), kind, min(np.sqrt(len(cells) / 10), 2))


def _with_agreement(ops, inputs):
    planes = cnn.u_net(ops, inputs)
    return ops.numpy.concatenate([planes, cnn.agreement(ops, planes)], -1)

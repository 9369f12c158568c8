"""A trained HRNet, rearranged to give the same answer for less work.

Only the stages see far, and they hold few values for each pixel. So they take a large patch whole,
which wastes little on its halo, while the bottlenecks and the head, which hold many values and see
a few pixels, go over it in small tiles.
"""

import math
from itertools import product

import keras
import numpy as np
from keras import layers, ops

from p4dask.geometry import Span, cut
from p4dask.models.hrnet import bottlenecks, stages
from p4dask.models.networks import Tensor

# A tile's side and the part's whole reach, in the pixels that the part is given.
FRONT_TILES, HEAD_TILES = (1024, 24), (128, 2)


class StagedHrnet:
    """Unless `tiled`, which a GPU has no use for, each part takes the patch at once."""

    def __init__(self, network: keras.Model, tiled: bool) -> None:
        self._network, self._tiled = network, tiled
        pixels, *branches = (keras.Input((None, None, channels)) for channels in (3, 16, 32))
        self._front = keras.Model(pixels, bottlenecks(self._stem(pixels), self._conv))
        self._stages = keras.Model(branches, stages(branches, self._conv))
        self._head = keras.Model(branches[0], self._chance(branches[0]))

    def predict_on_batch(self, x: np.ndarray) -> np.ndarray:
        branches = self._in_tiles(self._front, x, *FRONT_TILES)
        return self._in_tiles(self._head, self._stages.predict_on_batch(branches), *HEAD_TILES)[0]

    def _in_tiles(
        self, part: keras.Model, x: np.ndarray, side: int, reach: int
    ) -> list[np.ndarray]:
        results: list[np.ndarray] = []
        sizes = x.shape[1:3]
        for core in product(*(_evenly(n, side if self._tiled else n, reach) for n in sizes)):
            tile = [span.with_halo(reach, n) for span, n in zip(core, sizes, strict=True)]
            outputs = part.predict_on_batch(x[:, tile[0].slice, tile[1].slice])
            for number, output in enumerate(keras.tree.flatten(outputs)):
                zoom = output.shape[1] / len(tile[0])
                if number == len(results):
                    shape = len(x), *(int(n * zoom) for n in sizes), output.shape[-1]
                    results.append(np.empty(shape, np.float32))
                inner = list(map(Span.within, core, tile))
                results[number][_zoomed(core, zoom)] = output[_zoomed(inner, zoom)]
        return results

    def _norm(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A batch norm as a scale and a shift."""
        layer = self._network.get_layer(name)
        gamma, beta, mean, variance = layer.get_weights()
        scale = gamma / np.sqrt(variance + layer.epsilon)
        return scale, beta - mean * scale

    def _folded(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A convolution and its batch norm as one kernel and one bias."""
        scale, shift = self._norm(f"{name}_norm")
        return self._network.get_layer(name).get_weights()[0] * scale, shift

    def _conv(
        self, x: Tensor, channels: int, name: str, size: int = 3, stride: int = 1, relu: bool = True
    ) -> Tensor:
        return _fixed(x, *self._folded(name), stride, "same", "relu" if relu else None)

    def _stem(self, x: Tensor) -> Tensor:
        """Nothing before the first ReLU is non-linear, so it is all one 7 x 7 convolution.

        The inner shifts weigh a channel of ones, so that they are absent from the padding.
        """
        (scale, shift), (first, inner), (second, bias) = (
            self._norm("input_norm"),
            *map(self._folded, ("stem0", "stem1")),
        )
        first = np.vstack([np.diag(scale), shift]) @ first
        first[0, 0, 3] += inner
        kernel = np.zeros((7, 7, 4, 64), np.float32)
        for i, j in np.ndindex(3, 3):
            kernel[2 * i : 2 * i + 3, 2 * j : 2 * j + 3] += first @ second[i, j]
        x = ops.pad(x, [(0, 0), (0, 0), (0, 0), (0, 1)], constant_values=1)
        return _fixed(layers.ZeroPadding2D(((0, 3), (0, 3)))(x), kernel, bias, 4, "valid", "relu")

    def _chance(self, x: Tensor) -> Tensor:
        """A 3 x 3 kernel on doubled pixels sees only 2 x 2 values, so the last needs no doubling.

        Each 2 x 2 gives the four pixels at its centre, side by side among the channels.
        """
        x = layers.ZeroPadding2D(1)(self._conv(layers.UpSampling2D(2)(x), 32, "head0"))
        (kernel, bias), (classes, class_bias) = map(self._folded, ("head1", "classes"))
        taps = np.array([[[1, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]], np.float32)
        kernel = np.einsum("piu,qjv,uvcd->ijcpqd", taps, taps, kernel).reshape(2, 2, 32, -1)
        x = _fixed(x, kernel, np.tile(bias, 4), 1, "valid", "relu")
        # The softmax of two classes is the sigmoid of their difference.
        logit = np.kron(np.eye(4), np.diff(classes[0, 0]))[None, None]
        x = _fixed(x, logit, np.tile(np.diff(class_bias), 4), 1, "valid", "sigmoid")
        return layers.Cropping2D(1)(layers.Lambda(_unpacked, (None, None, 1))(x))


def _fixed(
    x: Tensor, kernel: np.ndarray, bias: np.ndarray, stride: int, padding: str, then: str | None
) -> Tensor:
    layer = layers.Conv2D(
        len(bias), len(kernel), stride, padding, activation=then, kernel_initializer="zeros"
    )
    x = layer(x)
    layer.set_weights([kernel, bias])
    return x


def _unpacked(x: Tensor) -> Tensor:
    batch, rows, columns, _ = ops.shape(x)
    x = ops.transpose(ops.reshape(x, (batch, rows, columns, 2, 2)), (0, 1, 3, 2, 4))
    return ops.reshape(x, (batch, 2 * rows, 2 * columns, 1))


def _evenly(length: int, side: int, multiple: int) -> list[Span]:
    """Pieces of about `side`, which start on multiples."""
    return cut(length, multiple * math.ceil(length / max(round(length / side), 1) / multiple))


def _zoomed(spans: "list[Span] | tuple[Span, ...]", zoom: float) -> tuple[slice, ...]:
    return slice(None), *(slice(int(s.start * zoom), int(s.stop * zoom)) for s in spans)

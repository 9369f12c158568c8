"""A trained HRNet, rearranged to give the same answer for less work.

Only the stages see far, and they hold few values for each pixel. So they take a large patch whole,
which wastes little on its halo, while the bottlenecks and the head, which hold many values and see
a few pixels, go over it in small tiles.
"""

import math
from collections.abc import Callable
from itertools import product

import numpy as np

from p4dask.geometry import Span, cut
from p4dask.kernels.convolution import Convolution
from p4dask.models.arrays import Arrays
from p4dask.models.hrnet import bottlenecks, stages

# A tile's side and the part's whole reach, in the pixels that the part is given.
FRONT_TILES, HEAD_TILES = (1024, 24), (94, 1)


class StagedHrnet:
    def __init__(self, ops: Arrays) -> None:
        self._ops, self._stem = ops, _stem(ops)
        kernel, bias = ops.folded("head1", 3, 32, 32)
        # On doubled pixels, a kernel is four others on the pixels as they were: one for each of
        # the new pixels, which lie side by side among the channels.
        taps = np.array([[[1, 0, 0], [0, 1, 1], [0, 0, 0]], [[0, 0, 0], [1, 1, 0], [0, 0, 1]]])
        kernel = np.einsum("piu,qjv,uvcd->ijcpqd", taps, taps, kernel).reshape(3, 3, 32, -1)
        self._doubling = Convolution(kernel, np.tile(bias, 4))
        logit, bias = map(np.diff, ops.folded("classes", 1, 32, 2))
        self._logits = Convolution(np.kron(np.eye(4), logit), np.tile(bias, 4))

    def __call__(self, x: np.ndarray) -> np.ndarray:
        x = stages(self._ops, _in_tiles(self._front, x, *FRONT_TILES))
        return _in_tiles(self._head, x, *HEAD_TILES)[0]

    def _front(self, x: np.ndarray) -> list[np.ndarray]:
        with_ones = np.ones((*x.shape[:3], 4), np.float32)
        for band in range(3):
            with_ones[..., band] = x[..., band]
        return bottlenecks(self._ops, self._stem(with_ones, relu=True))

    def _head(self, x: np.ndarray) -> list[np.ndarray]:
        x = self._ops.conv(self._ops.repeat(x), 32, "head0")
        x = self._ops.sigmoid(self._logits(self._doubling(x, relu=True), relu=False))
        batch, rows, columns, _ = x.shape
        x = x.reshape(batch, rows, columns, 2, 2).swapaxes(2, 3)
        return [x.reshape(batch, 2 * rows, 2 * columns, 1)]


def _stem(ops: Arrays) -> Convolution:
    """Nothing before the first ReLU is non-linear, so it is all one 7 x 7 convolution.

    The inner shifts weigh a channel of ones, so that they are absent from the padding.
    """
    scale, shift = ops.scale_and_shift("input_norm", 3)
    (first, inner), (second, bias) = ops.folded("stem0", 3, 3, 64), ops.folded("stem1", 3, 64, 64)
    first = np.vstack([np.diag(scale), shift]) @ first
    first[0, 0, 3] += inner
    kernel = np.zeros((7, 7, 4, 64), np.float32)
    for i, j in np.ndindex(3, 3):
        kernel[2 * i : 2 * i + 3, 2 * j : 2 * j + 3] += first @ second[i, j]
    return Convolution(kernel, bias, stride=4, before=0)


def _in_tiles(
    part: Callable[[np.ndarray], list[np.ndarray]], x: np.ndarray, side: int, reach: int
) -> list[np.ndarray]:
    results: list[np.ndarray] = []
    sizes = x.shape[1:3]
    for core in product(*(_evenly(n, side, reach) for n in sizes)):
        tile = [span.with_halo(reach, n) for span, n in zip(core, sizes, strict=True)]
        for number, output in enumerate(part(x[:, tile[0].slice, tile[1].slice])):
            zoom = output.shape[1] / len(tile[0])
            if number == len(results):
                shape = len(x), *(int(n * zoom) for n in sizes), output.shape[-1]
                results.append(np.empty(shape, np.float32))
            inner = list(map(Span.within, core, tile))
            results[number][_zoomed(core, zoom)] = output[_zoomed(inner, zoom)]
    return results


def _evenly(length: int, side: int, multiple: int) -> list[Span]:
    """Pieces of about `side`, which start on multiples."""
    return cut(length, multiple * math.ceil(length / max(round(length / side), 1) / multiple))


def _zoomed(spans: "list[Span] | tuple[Span, ...]", zoom: float) -> tuple[slice, ...]:
    return slice(None), *(slice(int(s.start * zoom), int(s.stop * zoom)) for s in spans)

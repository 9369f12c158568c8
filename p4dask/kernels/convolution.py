"""A network's convolution, with its bias, sum and ReLU, in tiles that stay in the cache.

A 3 x 3 kernel takes a quarter of the multiplications, by Winograd's F(4 x 4, 3 x 3): see Lavin and
Gray (2016), "Fast algorithms for convolutional neural networks".
"""

import math
from collections.abc import Callable

import numpy as np

from p4dask.geometry import round_up
from p4dask.kernels import compiling
from p4dask.kernels.products import LANES, WIDEST, Matrix, product

# A tile is one row of Winograd's squares.
_SQUARES = 12
_TILE_HEIGHT, _TILE_WIDTH = 4, 4 * _SQUARES

# Winograd's transforms, for the points 0, 1, -1, 2, -2 and infinity.
_OF_KERNEL = np.divide(
    [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]], 24, dtype=np.float32
)
_OF_INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    np.float32,
)
_OF_OUTPUT = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]], np.float32
)
_ONE_RUN = np.zeros(1, np.int64)
_TALL = 6 * WIDEST // LANES
_wide, _tall, _six, _four = product(6, WIDEST), product(_TALL), product(6), product(4)


class Convolution:
    """For a `kernel` (y, x, in, out) and a `bias` (out), on images whose sides the stride divides.

    Padding is Keras's "same", unless `before` says how much of it is above and to the left.
    """

    def __init__(
        self,
        kernel: np.ndarray,
        bias: np.ndarray,
        stride: int = 1,
        dilation: int = 1,
        winograd: bool = True,
        before: int | None = None,
    ) -> None:
        # Weight decay leaves weights so small that some processors take 100 times as long on them.
        kernel, bias = (np.where(abs(each) < 1e-18, 0, each) for each in (kernel, bias))
        size, _, self._given, self._made = kernel.shape
        self._stride, self._reach = stride, (size - 1) * dilation + 1
        self._before = max(self._reach - stride, 0) // 2 if before is None else before
        self._winograd = winograd and (size, stride, dilation, self._given % LANES) == (3, 1, 1, 0)
        self._bias = np.tile(bias, _TILE_WIDTH).astype(np.float32)
        # The pixels under a row of the kernel are one run of values, unless it is dilated.
        taps, run = np.arange(size) * dilation, size if dilation == 1 else 1
        self._taps = np.stack(np.broadcast_arrays(taps[:, None], taps[::run])).reshape(2, -1)

        kernel = np.pad(kernel, [(0, 0)] * 3 + [(0, -self._made % LANES)])
        channels = kernel.shape[-1]
        lanes = LANES if channels % WIDEST else WIDEST
        if self._winograd:
            kernel = np.kron(_OF_KERNEL, _OF_KERNEL) @ kernel.reshape(9, -1)
        kernel = kernel.reshape(36 if self._winograd else 1, -1, channels // lanes, lanes)
        self._kernel = _aligned(len(kernel), kernel[0].size)
        self._kernel[:] = kernel.swapaxes(1, 2).reshape(len(kernel), -1)

    def __call__(self, x: np.ndarray, relu: bool, plus: np.ndarray | None = None) -> np.ndarray:
        """From (batch, y, x, in) to (batch, y, x, out). `plus` is added, and is used up."""
        stride, given, made = self._stride, self._given, round_up(self._made, LANES)
        shape = len(x), x.shape[1] // stride, x.shape[2] // stride, self._made
        out = _aligned(*shape) if plus is None else plus
        if x.shape[1:] != (shape[1] * stride, shape[2] * stride, given) or out.shape != shape:
            raise ValueError(f"{x.shape} to {out.shape} does not fit this convolution")
        x, out = (np.require(each, np.float32, ["C", "W"]) for each in (x, out))
        height, width = ((n - 1) * stride + self._reach for n in (_TILE_HEIGHT, _TILE_WIDTH))
        scratch = _aligned(height, width * given), _aligned(_TILE_HEIGHT * _TILE_WIDTH * made)
        if self._winograd:
            work, its_own = _winograd, _aligned(2, 36 * _SQUARES * max(given, made))
        else:
            work, its_own = _direct, np.vstack([self._taps, self._taps[:1]])
        layer = self._kernel, self._bias, np.float32(0 if relu else -np.inf), plus is not None
        sizes = given, made, stride, self._before
        for pair in zip(x, out, strict=True):
            rows = (image.reshape(len(image), -1) for image in pair)
            _in_tiles(work, its_own, *rows, *scratch, *layer, *sizes)
        return out


def _aligned(*shape: int) -> np.ndarray:
    """Empty floats, whose vectors do not straddle the cache's lines."""
    values = np.empty(math.prod(shape) + LANES, np.float32)
    return values[-values.ctypes.data // 4 % LANES :][: len(values) - LANES].reshape(shape)


@compiling.kernel
def _in_tiles(
    work: Callable[..., None],
    its_own: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
    window: np.ndarray,
    tile: np.ndarray,
    kernel: np.ndarray,
    bias: np.ndarray,
    floor: np.float32,
    adding: bool,
    given: int,
    made: int,
    stride: int,
    before: int,
) -> None:
    """`x` and `out` are (y, x * channel). `work` fills a tile, with whole vectors of channels."""
    at = np.uint64  # a signed index might wrap around, which keeps a loop from being vectorised
    kept, (height, width) = len(bias) // _TILE_WIDTH, window.shape
    for y in range(0, len(out), _TILE_HEIGHT):
        for column in range(0, out.shape[1] // kept, _TILE_WIDTH):
            top, left = y * stride - before, (column * stride - before) * given
            pixels = x, top * x.shape[1] + left, x.shape[1]
            if top < 0 or left < 0 or top + height > len(x) or left + width > x.shape[1]:
                pixels = window, 0, width
                for row in range(height):
                    for i in range(width):
                        inside = 0 <= top + row < len(x) and 0 <= left + i < x.shape[1]
                        window[row, i] = x[at(top + row), at(left + i)] if inside else 0
            work(tile, pixels, kernel, its_own, given, made, stride)
            if kept < made:
                for pixel in range(_TILE_HEIGHT * _TILE_WIDTH):
                    for i in range(kept):
                        tile[at(pixel * kept + i)] = tile[at(pixel * made + i)]
            left = column * kept
            for row in range(min(_TILE_HEIGHT, len(out) - y)):
                for i in range(min(len(bias), out.shape[1] - left)):
                    value = tile[at(row * len(bias) + i)] + bias[i]
                    if adding:
                        value += out[y + row, at(left + i)]
                    out[y + row, at(left + i)] = floor if value < floor else value


@compiling.inner
def _direct(
    tile: np.ndarray,
    pixels: Matrix,
    kernel: np.ndarray,
    taps: np.ndarray,
    given: int,
    made: int,
    stride: int,
) -> None:
    """`taps` holds the row and column at which each run starts, and room for its offset."""
    x, at, width = pixels
    for n in range(taps.shape[1]):
        taps[2, n] = taps[0, n] * width + taps[1, n] * given
    for y in range(_TILE_HEIGHT):
        row = x, at + stride * y * width, stride * given
        _times((tile, y * _TILE_WIDTH * made, made), row, kernel[0], taps[2], _TILE_WIDTH)


@compiling.inner
def _winograd(
    tile: np.ndarray,
    pixels: Matrix,
    kernel: np.ndarray,
    scratch: np.ndarray,
    given: int,
    made: int,
    stride: int,
) -> None:
    """Each square is transformed down and across to 36 points, multiplied, and brought back."""
    (x, at, x_step), first, second = pixels, scratch[0], scratch[1]
    forth, back = (_OF_INPUT, 0, 6), (_OF_OUTPUT, 0, 6)
    step, width = _SQUARES * given, (_TILE_WIDTH + 2) * given
    for i in range(0, width, LANES):
        _six((first, i, width), forth, (x, at + i, x_step), _ONE_RUN, 6)
    for y in range(6):
        for n in range(_SQUARES):
            for lane in range(0, given, LANES):
                row = first, y * width + 4 * n * given + lane, given
                _six((second, 6 * y * step + n * given + lane, step), forth, row, _ONE_RUN, 6)
    for point in range(36):
        products = first, point * _SQUARES * made, made
        _times(products, (second, point * step, given), kernel[point], _ONE_RUN, _SQUARES)
    step, width = _SQUARES * made, _TILE_WIDTH * made
    for y in range(6):
        for n in range(_SQUARES):
            for lane in range(0, made, LANES):
                row = first, 6 * y * step + n * made + lane, step
                _four((second, y * width + 4 * n * made + lane, made), back, row, _ONE_RUN, 6)
    for i in range(0, width, LANES):
        _four((tile, i, width), back, (second, i, width), _ONE_RUN, 6)


@compiling.inner
def _times(out: Matrix, a: Matrix, kernel: np.ndarray, runs: np.ndarray, rows: int) -> None:
    """`out = a @ kernel`. The kernel's columns are stored in groups, of `WIDEST` if they can be."""
    made = out[2]
    terms, narrow = len(kernel) // made, made % WIDEST
    length = terms // len(runs)
    for lane in range(0, made, LANES if narrow else WIDEST):
        for row in range(0, rows, _TALL if narrow else 6):
            to, these = (out[0], out[1] + row * made + lane, made), (a[0], a[1] + row * a[2], a[2])
            if narrow:
                _tall(to, these, (kernel, lane * terms, LANES), runs, length)
            else:
                _wide(to, these, (kernel, lane * terms, WIDEST), runs, length)

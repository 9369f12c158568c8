"""From stored pixels to a network's grid and back, in one pass each.

`down` and `across` are each axis's weights, as a CSR matrix's `indptr`, `indices` and `data`.
"""

import numpy as np

from p4dask.kernels import compiling

Weights = tuple[np.ndarray, np.ndarray, np.ndarray]


@compiling.kernel
def gather(
    bands: tuple[np.ndarray, np.ndarray, np.ndarray],
    valid: np.ndarray,
    colour: np.ndarray,
    scales: np.ndarray,
    down: Weights,
    across: Weights,
    out: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Fill `out` (y, x, 4 or more) with each band times its scale, less 1, and the share of data.

    Missing data counts as 0, and where there is no colour red stands in for all three bands.
    `sums` is room to work in: (4, the stored width) float32.
    """
    width, one, zero = valid.shape[1], np.float32(1), np.float32(0)
    red_scale, green_scale, blue_scale = scales[0], scales[1], scales[2]
    for row in range(len(down[0]) - 1):
        for channel in range(4):
            for x in range(width):
                sums[channel, x] = zero
        for entry in range(down[0][row], down[0][row + 1]):
            y, weight = down[1][entry], down[2][entry]
            reds, greens, blues = bands[0][y], bands[1][y], bands[2][y]
            for x in range(width):
                share = weight if valid[y, x] else zero
                sums[0, x] += share * (reds[x] * red_scale - one)
                sums[3, x] += share
            for channel, values, scale in ((1, greens, green_scale), (2, blues, blue_scale)):
                for x in range(width):
                    own, red = values[x] * scale - one, reds[x] * red_scale - one
                    red = red if valid[y, x] else zero
                    sums[channel, x] += weight * (own if colour[y, x] else red)
        for column in range(len(across[0]) - 1):
            a = b = c = d = zero
            for entry in range(across[0][column], across[0][column + 1]):
                x, weight = across[1][entry], across[2][entry]
                a, b = a + weight * sums[0, x], b + weight * sums[1, x]
                c, d = c + weight * sums[2, x], d + weight * sums[3, x]
            out[row, column, 0], out[row, column, 1] = a, b
            out[row, column, 2], out[row, column, 3] = c, d


@compiling.kernel
def spread(
    values: np.ndarray,
    seen: np.ndarray,
    down: Weights,
    across: Weights,
    out: np.ndarray,
    wide: np.ndarray,
) -> None:
    """Fill `out` (y, x) uint8 with rounded `values`, blending in none from where `seen` is 0.

    `wide` is room to work in: (2, a row more than `values` has, x) float32.
    """
    width, zero = out.shape[1], np.float32(0)
    for y in range(len(values)):
        for column in range(width):
            total = share = zero
            for entry in range(across[0][column], across[0][column + 1]):
                weight = across[2][entry] * seen[y, across[1][entry]]
                total, share = total + weight * values[y, across[1][entry]], share + weight
            wide[0, y, column], wide[1, y, column] = total, share
    sums = wide[0, -1], wide[1, -1]
    for row in range(len(out)):
        for x in range(width):
            sums[0][x] = sums[1][x] = zero
        for entry in range(down[0][row], down[0][row + 1]):
            y, weight = down[1][entry], down[2][entry]
            for plane in range(2):
                for x in range(width):
                    sums[plane][x] += weight * wide[plane, y, x]
        for x in range(width):
            out[row, x] = np.rint(sums[0][x] / max(sums[1][x], np.float32(1e-6)))

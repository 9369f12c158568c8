"""From stored pixels to a network's grid and back, in one pass each.

`down` and `across` are each axis's weights, as a CSR matrix's `indptr`, `indices` and `data`.
"""

import numpy as np

from p4dask.kernels import compiling

Weights = tuple[np.ndarray, np.ndarray, np.ndarray]


@compiling.kernel
def gather(
    band: np.ndarray,
    has_data: np.ndarray,
    down: Weights,
    across: Weights,
    out: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Fill `out` (2, y, x) with the band, where missing data counts as 0, and the share of data.

    `sums` is room to work in: (2, the stored width) float32.
    """
    width, zero = band.shape[1], np.float32(0)
    totals, shares = sums[0], sums[1]
    for row in range(len(down[0]) - 1):
        for x in range(width):
            totals[x] = shares[x] = zero
        for entry in range(down[0][row], down[0][row + 1]):
            values, present, weight = band[down[1][entry]], has_data[down[1][entry]], down[2][entry]
            for x in range(width):
                share = weight if present[x] else zero
                totals[x] += share * values[x]
                shares[x] += share
        for column in range(len(across[0]) - 1):
            total = share = zero
            for entry in range(across[0][column], across[0][column + 1]):
                total += across[2][entry] * totals[across[1][entry]]
                share += across[2][entry] * shares[across[1][entry]]
            out[0, row, column], out[1, row, column] = total, share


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

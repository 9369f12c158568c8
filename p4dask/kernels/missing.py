"""Telling missing data from dark ground.

Both are 0, so only shape can tell them apart. Data goes missing in whole lines (a dead CCD, the
red-only strip, a gap in transmission) or from a corner inwards (a margin), and a deposit does
neither. Lines are judged by their statistics, because lossy coding leaves noise in a dead band.
"""

import numpy as np

from p4dask.geometry import SHARD_ROWS, cut

BLACK = 4  # the brightest 8-bit value that counts as black
_BLACK_SHARE = 0.4  # of a blank line, at least
_PIECE = 64
_SHORTEST_LINE = 16
_SHORTEST_HALF_ROW = 128
_SHORTEST_MARGIN = 256
_BLUR_LINES = 3


def find_data(
    image: np.ndarray, opaque: np.ndarray | None, red: int
) -> tuple[np.ndarray, np.ndarray]:
    """`valid` (red has data) and `colour` (every band has), each (y, x) uint8.

    `image` is (band, y, x) uint8: a whole image, or rows from the start of a shard to the end of
    one. Each shard is judged alone (a short last one with its neighbour), so it makes no
    difference how many are passed at once.
    """
    valid = np.ones(image.shape[1:], np.uint8) if opaque is None else opaque.astype(np.uint8)
    colour = valid.copy()
    for section in cut(image.shape[1], SHARD_ROWS, shortest=SHARD_ROWS):
        rows = section.slice
        seen = valid[rows].astype(bool)
        for index, band in enumerate(image[:, rows]):
            missing = _missing(band, seen)
            colour[rows][missing] = 0
            if index == red:
                valid[rows][missing] = 0
    return valid, colour


def _missing(band: np.ndarray, seen: np.ndarray) -> np.ndarray:
    missing = np.zeros(band.shape, bool)
    black = (band <= BLACK) & seen
    if not black.any():
        return missing
    if not seen.all() or _has_dark_line(black):
        _mark_lines(band, black, seen, missing)
    for down in (1, -1):
        for across in (1, -1):
            _mark_margin(black[::down, ::across], missing[::down, ::across])
    return missing


def _has_dark_line(black: np.ndarray) -> bool:
    """Whether any column or half row has enough black to be blank. It is seldom so."""
    height, width = black.shape
    in_rows, in_columns = (black.view(np.uint8).sum(axis, np.int32).max() for axis in (1, 0))
    return in_rows >= _BLACK_SHARE * (width // 2) or in_columns >= _BLACK_SHARE * height


def _mark_lines(band: np.ndarray, black: np.ndarray, seen: np.ndarray, missing: np.ndarray) -> None:
    missing[_blank_rows(band, black, seen)] = True
    missing[:, _blank_rows(band.T, black.T, (seen & ~missing).T)] = True
    middle = band.shape[1] // 2
    for half in (np.s_[:, :middle], np.s_[:, middle:]):  # each has its own CCD
        left = seen[half] & ~missing[half]
        missing[half][_blank_rows(band[half], black[half], left, _SHORTEST_HALF_ROW)] = True


def _blank_rows(
    band: np.ndarray, black: np.ndarray, seen: np.ndarray, shortest: int = _SHORTEST_LINE
) -> np.ndarray:
    """(y,) bool: the rows whose `seen` pixels hold nothing but coding noise, from end to end."""
    black = black & seen
    counts = np.count_nonzero(seen, axis=1)
    blank = (counts >= shortest) & (np.count_nonzero(black, axis=1) >= _BLACK_SHARE * counts)
    if not blank.any():
        return blank
    level = band.sum(axis=1, where=seen) / np.maximum(counts, 1)
    blank &= level <= 10

    # A row that is dead on one side and dim on the other passes on average, but not piece by piece.
    starts = [piece.start for piece in cut(band.shape[1], _PIECE, shortest=_PIECE)]
    sizes, sums, blacks = (
        np.add.reduceat(values[blank], starts, axis=1, dtype=np.int32)
        for values in (seen, band * seen, black)
    )
    quiet = (sums <= 32 * sizes) & (8 * blacks >= sizes)
    blank[blank] = (quiet | (sizes < _SHORTEST_LINE)).all(axis=1)

    # Resampling and JPEG smear a gap's edge, and the half-dark lines would pass for deposit.
    smeared = blank.copy()
    for edge in np.flatnonzero(np.diff(blank)):
        first, step = (edge + 1, 1) if blank[edge] else (edge, -1)
        if 0 <= (clear := first + step * _BLUR_LINES) < len(blank):
            for row in range(first, clear, step):
                if level[row] >= 0.7 * level[clear]:
                    break
                smeared[row] = True
    return smeared


def _mark_margin(black: np.ndarray, missing: np.ndarray) -> None:
    """Mark the black that spreads from the top-left corner without a break, if there is much."""
    height, width = black.shape
    depth = height if black[:, 0].all() else int(black[:, 0].argmin())
    if depth == 0:
        return
    runs = np.where(black[:depth].all(axis=1), width, black[:depth].argmin(axis=1))
    if depth >= min(height, _SHORTEST_MARGIN) or runs[0] >= min(width, _SHORTEST_MARGIN):
        missing[:depth] |= np.arange(width) < np.minimum.accumulate(runs)[:, None]

"""Shards, blocks, halos, tiles and reduction: all arithmetic on where pixels lie."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

SHARD_ROWS = 1024
DEFAULT_BLOCK_ROWS = 2048

TILE_WIDTH, TILE_HEIGHT = 840, 648
TILE_STEP_X, TILE_STEP_Y = 740, 548

# One marking is one row of these, in full-size pixels and degrees. A fan's radii are NaN, and so
# are a blotch's distance and spread.
MARKING_COLUMNS = ("image_x", "image_y", "angle", "distance", "spread", "radius_1", "radius_2")


@dataclass(frozen=True)
class Span:
    """Rows, or columns, from `start` up to but not including `stop`."""

    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    @property
    def slice(self) -> slice:
        return slice(self.start, self.stop)

    def with_halo(self, halo: int, length: int) -> "Span":
        """Grown by `halo` each way, but not past an axis of `length`."""
        return Span(max(self.start - halo, 0), min(self.stop + halo, length))

    def meets(self, other: "Span") -> bool:
        return self.start < other.stop and other.start < self.stop

    def shared_with(self, other: "Span") -> "Span":
        """The pixels of both, which must overlap."""
        return Span(max(self.start, other.start), min(self.stop, other.stop))

    def after(self, offset: int) -> "Span":
        return Span(self.start + offset, self.stop + offset)

    def within(self, outer: "Span") -> "Span":
        """The same pixels, counted from the start of `outer`."""
        return Span(self.start - outer.start, self.stop - outer.start)


def round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def cut(length: int, step: int, shortest: int = 1) -> list[Span]:
    """Cut an axis every `step` pixels. A last piece under `shortest` joins the one before.

    >>> [len(span) for span in cut(2049, 1024, shortest=149)]
    [1024, 1025]
    """
    starts = list(range(0, length, step))
    if len(starts) > 1 and length - starts[-1] < shortest:
        starts.pop()
    return [Span(start, stop) for start, stop in pairwise([*starts, length])]


def spans_of(lengths: tuple[int, ...]) -> list[Span]:
    """The spans of consecutive pieces with these lengths."""
    return [Span(int(start), int(stop)) for start, stop in pairwise(np.cumsum([0, *lengths]))]


def blocks(height: int, block_rows: int, halo: int = 0) -> list[Span]:
    """Blocks that start on shards, none thinner than the halo unless it is the only one."""
    return cut(height, round_up(max(block_rows, halo), SHARD_ROWS), shortest=halo)


def reduced_area(full_size_px: int, reduced_by: float) -> int:
    """An area in stored pixels, rounded up.

    >>> reduced_area(150, 10), reduced_area(150, 5), reduced_area(150, 1)
    (2, 6, 150)
    """
    return math.ceil(full_size_px / reduced_by**2)


@dataclass(frozen=True, eq=False)
class Tiles:
    """Planet Four tiles: `ids` (n,) and `centres` (n, 2), as x and y in full-size pixels."""

    ids: list[str]
    centres: np.ndarray

    def boxes(self, reduced_by: float) -> np.ndarray:
        """(n, 4) int64: left, top, right, bottom of the stored pixels centred inside each tile.

        Right and bottom are exclusive, and a box may overrun the image.
        """
        half = np.array([TILE_WIDTH, TILE_HEIGHT]) / 2
        edges = np.hstack([self.centres - half, self.centres + half]) / reduced_by
        return np.ceil(edges - 0.5).astype(np.int64)


def tile_centres(numbers_xy: np.ndarray) -> np.ndarray:
    """Centres (n, 2), in full-size pixels, of the tiles numbered (n, 2) from 1."""
    return (numbers_xy - 1) * (TILE_STEP_X, TILE_STEP_Y) + (TILE_WIDTH / 2, TILE_HEIGHT / 2)


def tile_grid(name: str, height: int, width: int, reduced_by: float) -> Tiles:
    """Planet Four's tiling of an image: every tile that overruns it by under one stored pixel.

    >>> tile_grid("a", 648, 2024, 1).ids
    ['a_1_1', 'a_2_1']
    """

    def count(stored: int, size: int, step: int) -> int:
        return max(math.ceil(((stored + 1) * reduced_by - size) / step), 0)

    numbers = [
        (x + 1, y + 1)
        for x in range(count(width, TILE_WIDTH, TILE_STEP_X))
        for y in range(count(height, TILE_HEIGHT, TILE_STEP_Y))
    ]
    centres = tile_centres(np.array(numbers, dtype=float).reshape(-1, 2))
    return Tiles([f"{name}_{x}_{y}" for x, y in numbers], centres)


def clip_boxes(boxes: np.ndarray, rows: Span, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Which boxes (n, 4) meet a block, and their parts inside it in the block's own pixels."""
    shifted = boxes - (0, rows.start, 0, rows.start)
    clipped = np.clip(shifted, 0, (width, len(rows), width, len(rows)))
    (inside,) = np.nonzero((clipped[:, 2:] > clipped[:, :2]).all(axis=1))
    return inside, clipped[inside]


def box_bands(boxes: np.ndarray, height: int) -> Iterator[tuple[np.ndarray, Span, np.ndarray]]:
    """Boxes (n, 4) by the shard that they start in, so that each group takes one read.

    For each group: the boxes' indices, the rows that hold them, and the boxes within those rows.
    """
    shards = np.clip(boxes[:, 1], 0, height - 1) // SHARD_ROWS
    for shard in np.unique(shards):
        (indices,) = np.nonzero(shards == shard)
        start = int(np.clip(boxes[indices, 1].min(), 0, height - 1))
        stop = int(np.clip(boxes[indices, 3].max(), start + 1, height))
        yield indices, Span(start, stop), boxes[indices] - (0, start, 0, start)

"""Training batches, read a window at a time so that memory does not depend on the survey's size.

A step's batch depends only on the seed and the step's number, so a resumed run sees what an
unbroken one would have.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from p4dask.geometry import Span
from p4dask.kernels import ellipses
from p4dask.models import classifier, heads
from p4dask.models.architectures import ARCHITECTURES, Architecture, View
from p4dask.models.features import features
from p4dask.models.resampling import regridded, regridding, resized
from p4dask.sources.products import MAP_SCALES

# Reading costs more than cutting, so each window gives one patch to each of this many steps.
STEPS_PER_WINDOW = 4
CELL = 512
# The built-in network sees each window up to this many times larger or smaller than it will in use.
_MOST_ZOOM = 1.7

Sample = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False)
class Ground:
    """An observation to learn from. `arrays` are its stored variables, read by slicing.

    `boxes` (n, 4) are the places to sample from, with `weights` (n,). For labelled tiles they are
    the tiles, and `labels` (n,) is 0 or 1; otherwise they are cells, and the truth is `catalog`.
    `bands` lists the image's bands that networks see, red first, and `means` their means.
    `deposits` are the catalog's markings as ellipses in stored pixels, or None for a plain mask.
    """

    name: str
    arrays: Mapping[str, Any]
    shape: tuple[int, int]
    bands: list[int]
    means: np.ndarray
    reduced_by: float
    map_scale: float
    boxes: np.ndarray
    weights: np.ndarray
    labels: np.ndarray | None = None
    deposits: np.ndarray | None = None

    def read(self, rows: Span, columns: Span, *masks: str) -> np.ndarray:
        """(plane, y, x) uint8: the bands, then `valid`, `colour` and the named masks."""
        window = rows.slice, columns.slice
        planes = [self.arrays[name][window] == 1 for name in ("valid", "colour", *masks)]
        return np.concatenate([self.arrays["image"][(slice(None), *window)][self.bands], planes])


class Sampler:
    """Draws batches from the grounds, every usable pixel (or labelled tile) being equally likely.

    With a `reduced_by`, they are for a tile classifier that works at that reduction.
    """

    def __init__(
        self,
        architecture: str,
        grounds: Sequence[Ground],
        batch: int,
        patch: int,
        seed: Sequence[int],
        reduced_by: float | None = None,
    ) -> None:
        self.grounds, self.batch, self.patch, self.seed = grounds, batch, patch, list(seed)
        self.architecture, self.reduced_by = ARCHITECTURES.get(architecture), reduced_by
        self._has_directions = bool(self.architecture and self.architecture.finds_deposits)
        totals = np.array([ground.weights.sum() for ground in grounds])
        self._shares = totals / totals.sum()

    def samples(self, turn: int, slot: int) -> list[Sample]:
        """What one place in the batch gets in each of the `STEPS_PER_WINDOW` steps of a turn."""
        rng = np.random.default_rng([*self.seed, turn, slot])
        ground = self.grounds[rng.choice(len(self.grounds), p=self._shares)]
        box = rng.choice(len(ground.boxes), p=ground.weights / ground.weights.sum())
        cut = self._patches if ground.labels is None else self._tiles
        samples = []
        for x, y in cut(ground, box, rng):
            down, across = rng.choice([1, -1]), rng.choice([1, -1])
            flips = np.s_[::down, ::across]
            y = heads.turned(y, across, down != across) if self._has_directions else y
            samples.append(
                (x[flips], y[flips]) if y.ndim else (classifier.jittered(x[flips], rng), y)
            )
        return samples

    def assemble(self, step: int, samples: Sequence[Sample]) -> Sample:
        """A batch. Transposing it, after each sample's own flips, gives the quarter turns."""
        x, y = (np.stack(part) for part in zip(*samples, strict=True))
        if np.random.default_rng([*self.seed, step, self.batch]).random() < 0.5:
            x, y = x.swapaxes(1, 2), y.swapaxes(1, 2) if y.ndim > 1 else y
            y = heads.turned(y, 1j, mirrored=True) if self._has_directions else y
        return np.ascontiguousarray(x), np.ascontiguousarray(y)

    def _patches(self, ground: Ground, box: int, rng: np.random.Generator) -> list[Sample]:
        # Each image is shown at any of HiRISE's three scales, whichever it was taken at.
        zoom = np.clip(ground.map_scale / rng.choice(MAP_SCALES), 0.25, 4)
        size = self.patch
        if self.reduced_by:
            size = round(size / self.reduced_by)
            zoom *= ground.reduced_by / self.reduced_by
        side = max(round(size / zoom), 1)
        design = self.architecture if self.architecture and self.architecture.needs_scale else None
        if design:  # a network that goes by the scale sees the image about as it will in use
            view = design.view(ground.reduced_by, ground.map_scale)
            if design.finds_deposits:
                view = View(view.step * _MOST_ZOOM ** rng.uniform(-1, 1))
            side = math.ceil(size * view.step)
        left, top, right, bottom = ground.boxes[box].tolist()
        cell = Span(top, bottom), Span(left, right)
        rows, columns = (
            Span(_start(span.start, side, n), min(_start(span.stop - 1, side, n) + side, n))
            for span, n in zip(cell, ground.shape, strict=True)
        )
        planes = ground.read(rows, columns, "catalog", "labelled")
        planes[-1] &= planes[-4]
        usable = np.flatnonzero(
            planes[-1, cell[0].within(rows).slice, cell[1].within(columns).slice]
        )

        samples = []
        for centre in rng.choice(usable, STEPS_PER_WINDOW):
            y = _start(top + centre // len(cell[1]), side, ground.shape[0]) - rows.start
            x = _start(left + centre % len(cell[1]), side, ground.shape[1]) - columns.start
            part = planes[:, y : y + side, x : x + side]
            part = np.pad(part, [(0, 0), *((0, side - n) for n in part.shape[1:])])
            if design:
                corner = complex(columns.start + x, rows.start + y)
                samples.append(_in_view(design, view, ground, part, corner, size))
            else:
                samples.append(self._zoomed(ground, part, size))
        return samples

    def _zoomed(self, ground: Ground, planes: np.ndarray, size: int) -> Sample:
        marked = np.array((planes[-2] & planes[-1]).any(), np.int32)
        image, (valid, colour, truth, usable) = resized(planes[:-4], planes[-4:], (size, size))
        if self.reduced_by:  # unlabelled ground is hidden, since it may hold what nobody marked
            return classifier.features(image, usable == 1, colour == 1), marked
        target = np.stack([truth > 0.5, usable == 1], axis=-1).astype(np.float32)
        assert self.architecture is not None
        given, whole = [*image, valid == 1, colour == 1], [Span(0, size)] * 2
        return features(self.architecture, View(), given, ground.means, whole, whole), target

    def _tiles(self, ground: Ground, box: int, rng: np.random.Generator) -> list[Sample]:
        assert ground.labels is not None
        assert self.reduced_by is not None
        cells = ground.boxes[:, :2] // (2 * CELL, CELL)
        chosen = rng.choice(np.flatnonzero((cells == cells[box]).all(axis=1)), STEPS_PER_WINDOW)
        boxes = ground.boxes[chosen]
        (left, top), (right, bottom) = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
        rows = Span(max(top, 0), min(bottom, ground.shape[0]))
        columns = Span(max(left, 0), min(right, ground.shape[1]))
        corner = np.tile([columns.start, rows.start], 2)
        tiles = classifier.tile_inputs(ground.read(rows, columns), boxes - corner, self.reduced_by)
        return list(zip(tiles, map(np.array, ground.labels[chosen].astype(np.int32)), strict=True))


def _in_view(
    design: Architecture, view: View, ground: Ground, planes: np.ndarray, corner: complex, size: int
) -> Sample:
    """Make a sample of `size` from square `planes`, whose top left is at this stored `corner`."""
    stored, own = Span(0, planes.shape[1]), Span(0, size)
    inputs = features(design, view, list(planes[:-2]), ground.means, [stored] * 2, [own] * 2)
    weights = regridding(stored, Span(0, size // design.cell), view.step * design.cell)
    usable = regridded(planes[-1], weights, weights)
    truth = regridded(planes[-2] & planes[-1], weights, weights) / np.maximum(usable, 1e-6)
    if not design.finds_deposits:
        return inputs, np.stack([truth, usable], axis=-1)
    if (known := ground.deposits) is None:
        return inputs, heads.targets(truth, usable, np.zeros(0, ellipses.ELLIPSE), 0 * usable)
    middle = corner + len(stored) / 2 * (1 + 1j)
    near = known[np.abs(known["centre"] - middle) < len(stored) + 3 * known["radius"]]
    near = ellipses.moved(near, 1 / view.step, -corner / view.step)
    return inputs, heads.targets(truth, usable, near, usable)


def _start(centre: int, side: int, length: int) -> int:
    """Where a piece of `side` around `centre` starts, moved to lie within `length` if it can."""
    return max(min(centre - side // 2, length - side), 0)

"""The segmenters that p4dask can build, and how each sees and cuts up an image."""

from collections.abc import Callable
from dataclasses import dataclass

from p4dask.geometry import SHARD_ROWS, round_up
from p4dask.models import cnn, cnn1, heads, hrnet
from p4dask.models.operations import Operations, Tensor
from p4dask.sources.products import MAP_SCALES

STRIDE = 32
# The built-in network's pixel on the ground, and the most that it enlarges an image to reach that.
PIXEL_M, MOST_ENLARGED = 1.0, 2


@dataclass(frozen=True)
class View:
    """How a network sees an observation: each of its pixels is `step` stored ones, each way.

    `map_scale` is what it is told of the product's metres per pixel, if it is told anything.
    """

    step: float = 1.0
    map_scale: float | None = None


@dataclass(frozen=True)
class Architecture:
    """A network, and how it runs on a large image.

    `view` takes an observation's reduction and map scale. Sizes are in the network's own pixels,
    and multiples of `STRIDE`. One that `finds_deposits` outputs the planes of `heads` from red
    alone, and the others output a chance for each pixel from bands divided by their means.
    """

    define: Callable[[Operations, Tensor], Tensor]
    channels: int
    view: Callable[[float, float], View]
    halo: int
    patch_height: int
    patch_width: int
    finds_deposits: bool = False
    needs_scale: bool = True

    @property
    def cell(self) -> int:
        """The side of an output pixel, in input pixels."""
        return heads.CELL if self.finds_deposits else 1

    def patch_rows(self, view: View) -> int:
        """In stored pixels, and whole shards."""
        return round_up(int(self.patch_height * view.step), SHARD_ROWS)

    def patch_pixels(self, height: int, width: int, halo: int, view: View) -> float:
        """The network's pixels in the largest patch, with its halo, of an image of this size."""
        rows = min(height / view.step, self.patch_rows(view) / view.step + 2 * halo)
        return rows * min(width / view.step, self.patch_width + 2 * halo)


def on_the_ground(reduced_by: float, map_scale: float) -> View:
    """See an image at `PIXEL_M`, or as near to that as its own pixels allow.

    >>> on_the_ground(1, 0.25).step, on_the_ground(1, 1.0).step, on_the_ground(10, 0.5).step
    (4.0, 1.0, 0.5)
    """
    return View(max(PIXEL_M / (reduced_by * map_scale), 1 / MOST_ENLARGED))


def at_a_fifth(reduced_by: float, map_scale: float) -> View:
    """See a fifth of full size. What is coarser than a tenth passes for a more binned product.

    >>> at_a_fifth(1, 0.25), at_a_fifth(20, 0.25)
    (View(step=5.0, map_scale=0.25), View(step=0.5, map_scale=0.5))
    """
    pixel_m, (finest, *_, coarsest) = reduced_by * map_scale, MAP_SCALES
    reduced_by = min(max(reduced_by, pixel_m / coarsest), 10)
    return View(5 / reduced_by, min(max(pixel_m / reduced_by, finest), coarsest))


def as_stored(reduced_by: float, map_scale: float) -> View:
    """See the stored pixels, whatever their size."""
    return View()


# The halos of `cnn` and HRNet are the part of their receptive fields that was measured to matter.
ARCHITECTURES = {
    "cnn": Architecture(cnn.outputs, cnn.CHANNELS, on_the_ground, 128, 1024, 1024, True),
    "cnn1": Architecture(cnn1.chance, cnn1.CHANNELS, at_a_fifth, 128, 800, 832),
    "hrnet": Architecture(hrnet.chance, hrnet.CHANNELS, as_stored, 128, 1024, 1024, False, False),
}

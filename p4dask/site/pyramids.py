"""An observation's image and layers as pyramids of tiles, named `<halvings>_<x>_<y>`.

A tile is one shard high. Each task saves a row of tiles, and hands it on at half the size.
"""

import io
import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from matplotlib.colors import to_rgb
from PIL import Image

from p4dask.geometry import SHARD_ROWS, cut
from p4dask.lazy.blocks import in_blocks, stack
from p4dask.lazy.counts import check_mask
from p4dask.site.pictures import Pictures, key_of
from p4dask.sources.locations import Location
from p4dask.store import files
from p4dask.store.manifest import IMAGE, TRUTH
from p4dask.store.survey import Survey

TILE = SHARD_ROWS
_CATALOG_COLOUR, _METHOD_COLOURS = "#ffd21f", ("#19e3ff", "#ff5ad6", "#8dff5a", "#ff9130")
_BOTH, _FIRST_ONLY, _SECOND_ONLY = "#2fe37a", "#ff4fd8", "#ffd21f"
_MISSING_GREY, _SHADES = 217, 5
# Bytes per stored pixel, for all levels.
_IMAGE_BYTES, _MASK_BYTES = 0.4, 0.03


@dataclass(frozen=True)
class Layer:
    """`legend` gives each colour's meaning, and is empty for the image."""

    name: str
    legend: dict[str, str]
    pictures: Pictures


def halvings(height: int, width: int) -> int:
    """Until the whole image is half a tile across, which fits any screen."""
    return max(math.ceil(math.log2(2 * max(height, width) / TILE)), 0)


def layers_of(survey: Survey, name: str, method: str) -> list[Layer]:
    """The image, each mask, and where `method` agrees with the catalog, or else another method."""
    manifest = survey.manifests[name]
    masks = [*manifest.methods, *["catalog"] * (TRUTH in manifest.layers)]
    pixels = manifest.shape[1] * manifest.shape[2]

    def layer(title: str, sources: list[str], legend: dict[str, str]) -> Layer:
        made_of = [manifest.fingerprint_of(TRUTH if s == "catalog" else s) for s in sources]
        key = key_of(manifest.fingerprint_of(IMAGE), made_of, list(legend))
        draw = partial(_pyramid, survey, name, sources, tuple(legend))
        size = round(pixels * (_MASK_BYTES if sources else _IMAGE_BYTES))
        return Layer(title, legend, Pictures(key, draw, pixels, size))

    layers = [layer("image", [], {})]
    for mask in masks:
        own = _METHOD_COLOURS[0 if mask == method else 1 + masks.index(mask) % 3]
        layers.append(layer(mask, [mask], {_CATALOG_COLOUR if mask == "catalog" else own: ""}))
    if method in masks and (others := [mask for mask in masks if mask != method]):
        other = others[-1]
        legend = {_BOTH: "both", _FIRST_ONLY: f"only {method}", _SECOND_ONLY: f"only {other}"}
        layers.append(layer("agreement", [method, other], legend))
    return layers


def _pyramid(
    survey: Survey, name: str, sources: list[str], colours: tuple[str, ...], folder: Path
) -> Delayed:
    observation = survey[name]
    compared = "labelled" if len(sources) == 2 and "catalog" in sources else "valid"
    names = [*sources, compared, "valid"] if sources else ["image", "valid"]
    planes: da.Array = in_blocks(stack(*(observation[each].data for each in names)), TILE)
    convert = dask.delayed(_shares if sources else _picture, pure=True)
    rows = [convert(block) for block in planes.to_delayed(optimize_graph=False).ravel()]
    save = dask.delayed(_save_row, pure=True)
    for level in range(halvings(*planes.shape[1:]) + 1):
        step = 2 if level else 1
        groups = [rows[start : start + step] for start in range(0, len(rows), step)]
        rows = [save(parts, colours, str(folder), level, y) for y, parts in enumerate(groups)]
    return dask.delayed(len)(rows[0])


def _picture(block: np.ndarray) -> np.ndarray:
    return np.where(block[-1], block[:-1], np.uint8(_MISSING_GREY))


def _shares(block: np.ndarray) -> np.ndarray:
    """A plane for each colour, 255 where it applies."""
    check_mask(block)
    *masks, compared, valid = block
    if len(masks) == 2:
        masks = [masks[0] & masks[1], masks[0] > masks[1], masks[0] < masks[1]]
    return np.array(masks, np.uint8) * (compared & valid) * np.uint8(255)


def _save_row(
    parts: list[np.ndarray], colours: tuple[str, ...], folder: str, level: int, y: int
) -> np.ndarray:
    row = np.concatenate(parts, axis=1)
    for x, columns in enumerate(cut(row.shape[2], TILE)):
        # The viewer draws every tile at full size, so those at the edges are filled up.
        tile = np.full((len(row), TILE, TILE), 0 if colours else _MISSING_GREY, np.uint8)
        tile[:, : row.shape[1], : len(columns)] = row[..., columns.slice]
        path = f"{folder}/{level}_{x}_{y}.{'png' if colours else 'jpg'}"
        files.put(Location(path), _as_png(tile, colours) if colours else _as_jpeg(tile))
    return np.array([Image.fromarray(plane).reduce(2) for plane in row])


def _as_jpeg(tile: np.ndarray) -> bytes:
    buffer, bands = io.BytesIO(), [Image.fromarray(plane) for plane in tile]
    Image.merge("RGB" if len(bands) == 3 else "L", bands).save(buffer, "JPEG", quality=88)
    return buffer.getvalue()


def _as_png(shares: np.ndarray, colours: tuple[str, ...]) -> bytes:
    """The commonest colour, as opaque as the share that is marked. What is small still shows."""
    shades = np.ceil(_SHADES * np.minimum(np.arange(3 * 256) / 255, 1) ** 0.7).astype(np.uint8)
    indices, most = shades[shares.sum(axis=0, dtype=np.uint16)], shares[0]
    for number, plane in enumerate(shares[1:], start=1):
        ahead, most = plane > most, np.maximum(most, plane)
        indices[ahead] = (indices[ahead] - 1) % _SHADES + 1 + number * _SHADES
    palette = [(*to_rgb(colour), (n + 1) / _SHADES) for colour in colours for n in range(_SHADES)]
    picture, buffer = Image.fromarray(indices), io.BytesIO()
    picture.putpalette(np.uint8(np.array([(0, 0, 0, 0), *palette]) * 255).tobytes(), "RGBA")
    picture.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()

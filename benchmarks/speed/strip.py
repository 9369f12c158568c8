"""The synthetic strip: a real browse image enlarged, plus noise, and a dense catalog for it."""

from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image

from p4dask import synthetic
from p4dask.geometry import MARKING_COLUMNS, cut
from p4dask.sources.jp2 import load_glymur

WIDTH = 4048
NAMES = ("ESP_000001_0950", "ESP_000002_0950")


def make_jp2(browse: Path, path: Path, rows: int, lossy: bool) -> None:
    """One tile of 10 bits, with HiRISE's coding settings."""
    rng = np.random.default_rng(0)
    small = np.asarray(Image.open(browse), np.float32) * 3.9
    small = np.concatenate([small, small[::-1]] * (rows // (15 * len(small)) + 1))
    scale = WIDTH / small.shape[1]
    image = np.empty((rows, WIDTH, 3), np.uint16)
    bands = [Image.fromarray(np.ascontiguousarray(small[..., band])) for band in range(3)]
    for span in cut(rows, 2000):
        box = (0, span.start / scale, small.shape[1], span.stop / scale)
        for index, band in enumerate(bands):
            large = np.asarray(band.resize((WIDTH, len(span)), Image.Resampling.BICUBIC, box))
            noise = rng.standard_normal(large.shape, np.float32) * 8
            image[span.slice, :, index] = np.clip(large + noise, 0, 1023)
    image[:500, :, 1:] = 0

    glymur = load_glymur()
    create = glymur.lib.openjp2.image_create

    def create_10_bit(components, colourspace):  # glymur itself declares only 8 or 16 bits
        for component in components:
            component.prec = component.bpp = 10
        return create(components, colourspace)

    partial = path.with_suffix(".partial.jp2")
    partial.unlink(missing_ok=True)
    with mock.patch.object(glymur.lib.openjp2, "image_create", create_10_bit):
        options = {"prog": "PCRL", "cbsize": (64, 64), "psizes": [(256, 256)] * 7, "numres": 7}
        options |= {"irreversible": True, "cratios": [3]} if lossy else {}
        glymur.Jp2k(partial, data=image, mct=False, **options)
    partial.rename(path)


def make_catalog(folder: Path, rows: int) -> int:
    """As many markings per pixel as the densest observations have."""
    count = rows * WIDTH // 10_000
    markings = synthetic.random_markings(np.random.default_rng(0), (rows, WIDTH), count, 18, 40)
    table = pd.DataFrame(markings, columns=MARKING_COLUMNS)
    table = pd.concat([table.assign(obsid=name) for name in NAMES])
    folder.mkdir()
    for role, column in (("fan", "distance"), ("blotch", "radius_1")):
        table.dropna(subset=column).dropna(axis=1).to_csv(folder / f"{role}.csv", index=False)
    return count

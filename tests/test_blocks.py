"""Neither the height of a block nor the number of workers may change a pixel."""

import numpy as np
import pytest
import shapely
import xarray as xr
from dask.callbacks import Callback
from scipy import ndimage

import p4dask
from p4dask.kernels import shapes
from p4dask.store.arrays import StoredArray
from tests.helpers import blotch, cli, fan, plain, save, scene, write_catalog

WIDTH = 420


def write(folder, height, width=WIDTH):
    """A scene with markings over every seam, and hairlines just under and over 150 px."""
    seams = range(1024, height, 1024)
    across = [[blotch(0, y, 30, 20), fan(width - 9, y - 40, 100, 90, 40)] for y in seams]
    pixels, markings = scene((height, width), extra=across)
    for y in seams:
        pixels[y - 160 : y + 160, 195:235] = 160, 130, 115
        if y + 149 <= height:
            pixels[y - 1 : y + 149, 200] = pixels[y - 1 : y + 148, 210] = 20
        pixels[y - 149 : y + 1, 220] = pixels[y - 148 : y + 1, 230] = 20
    pixels[: height // 20, :, 1:] = 0
    catalog = write_catalog(folder / "catalog", {"a": markings})
    return save(folder / "a.jp2", pixels), catalog, markings


@pytest.mark.parametrize("height", [1, 90, 1025, 2049, 3300, 5400])
def test_block_height_changes_nothing(tmp_path, height):
    image, catalog, markings = write(tmp_path, height)
    results = []
    for rows in (1, 2048, 10**6):
        p4dask.run(image, tmp_path / str(rows), catalog=catalog, block_rows=rows)
        results.append(plain(tmp_path / str(rows), "a"))
    for result in results[:-1]:
        xr.testing.assert_identical(result, results[-1])
    result = results[0]

    y, x = np.mgrid[:height, :WIDTH] + 0.5
    union = shapely.union_all(shapes.outlines(markings))
    np.testing.assert_array_equal(result["catalog"], shapely.contains_xy(union, x, y))

    whole = p4dask.open_image(image, block_rows=10**6)
    labels, _ = ndimage.label(p4dask.isodata(whole, smallest_px=0)["isodata"])
    large = (np.bincount(labels.ravel())[labels] >= 150) & (labels > 0)
    np.testing.assert_array_equal(result["isodata"], large)

    for seam in range(1024, height, 1024):
        assert result["catalog"][seam - 1 : seam + 1, [0, WIDTH - 15]].all()
        assert result["isodata"][seam, [220, 230]].to_numpy().tolist() == [1, 0]
        if seam + 149 <= height:
            assert result["isodata"][seam - 1, [200, 210]].to_numpy().tolist() == [1, 0]


def test_worker_count_changes_nothing(tmp_path):
    image, catalog, _ = write(tmp_path, 5400, 1012)
    for workers, rows in ((1, 4096), (2, 1024)):
        options = ["--workers", workers, "--block-rows", rows, "--catalog", catalog]
        result = cli("run", image, "--out", tmp_path / str(workers), *options)
        assert result.returncode == 0, result.stderr
    xr.testing.assert_identical(plain(tmp_path / "1", "a"), plain(tmp_path / "2", "a"))
    assert p4dask.metrics(tmp_path / "1", "tile").equals(p4dask.metrics(tmp_path / "2", "tile"))


def test_a_dataset_from_plain_xarray_with_any_chunks_gives_the_same(tmp_path):
    image, catalog, _ = write(tmp_path, 2300)
    p4dask.run(image, tmp_path / "store", catalog=catalog, methods=["isodata"])
    stored = xr.open_zarr(tmp_path / "store/a.zarr")
    for observation in (stored, stored.chunk(band=1, y=333, x=100), stored.compute()):
        again = p4dask.isodata(p4dask.rasterize(observation, catalog))
        for name in ("isodata", "catalog"):
            np.testing.assert_array_equal(again[name], stored[name])


def test_nothing_is_read_before_compute(tmp_path, request):
    image, catalog, _ = write(tmp_path, 4848, 900)
    p4dask.run(image, tmp_path / "store", catalog=catalog, methods=["isodata"])
    request.getfixturevalue("no_compute")
    survey = p4dask.open_survey(tmp_path / "store")
    for observation in (p4dask.open_image(image), survey["a"]):
        result = p4dask.predict(p4dask.isodata(p4dask.rasterize(observation, catalog)))
        assert result["cnn_probability"].chunks == ((2048, 2048, 752), (900,))
        for by in ("tile", "image", "region", "all"):
            assert p4dask.score(result, by)["dice"].chunks
            assert p4dask.score(survey, by)["dice"].chunks


def test_each_method_reads_a_new_image_once_and_a_block_takes_few_tasks(tmp_path, monkeypatch):
    reads, read, tasks = [], StoredArray.__getitem__, []
    monkeypatch.setattr(
        StoredArray,
        "__getitem__",
        lambda self, at: reads.append(self.location.name) or read(self, at),
    )
    for count in (2, 6):
        path = save(tmp_path / f"a{count}.png", scene((2048 * count, 40))[0])
        reads.clear()
        done = []
        with Callback(posttask=lambda key, *_, done=done: done.append(key)):
            p4dask.run(path, tmp_path / "store")
        assert reads.count("image") == 2 * count
        tasks.append(len(done))
    assert 10 < (tasks[1] - tasks[0]) / 4 < 40

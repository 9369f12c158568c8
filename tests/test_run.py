"""What a run writes, skips, redoes and refuses."""

import json
import shutil

import dask
import numpy as np
import pytest
import xarray as xr

import p4dask
from p4dask.sources import images as image_files
from p4dask.store.arrays import StoredArray
from p4dask.store.writer import Writer
from tests.helpers import OBSID, blotch, plain, rewritten, save, scene, snapshot, write_catalog


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def run(inputs, store, **options):
    return p4dask.run(inputs, store, **{"methods": ["isodata"]} | options)


def test_the_store_is_sharded_zarr_3_that_plain_xarray_opens(survey, store):
    p4dask.run(survey[0], store, catalog=survey[1])
    stored = plain(store, "b")
    masks = {"valid", "colour", "catalog", "labelled", "isodata", "cnn"}
    assert set(stored) == masks | {"image", "cnn_probability"}
    assert stored["image"].dims == ("band", "y", "x")
    assert {stored[name].dtype for name in [*masks, "image"]} == {np.dtype("uint8")}
    assert 0 <= stored["cnn_probability"].min() < 0.01 < 0.99 < stored["cnn_probability"].max() <= 1
    assert {
        "format_version": 1,
        "product": "image",
        "reduced_by": 1,
    }.items() <= stored.attrs.items()
    assert sorted(snapshot(store / "b.zarr/isodata")) == ["c.0.0", "c.1.0", "zarr.json"]
    assert json.loads((store / "b.zarr/isodata/zarr.json").read_text())["fill_value"] == 255
    ours = p4dask.open_survey(store)["b"]
    for name in stored:
        np.testing.assert_allclose(ours[name], stored[name], atol=1e-6)
    assert xr.open_datatree(store / "b.zarr", engine="zarr")["counts/cnn"].shape == (2, 8)


def test_a_rerun_reads_no_pixels_and_writes_nothing(survey, store, monkeypatch):
    run(survey[0], store, catalog=survey[1])
    before = snapshot(store)
    monkeypatch.setattr(image_files, "_decode", None)
    outcome = run(survey[0], store, catalog=survey[1], block_rows=1024)
    assert (outcome.written, outcome.current) == ([], ["a", "b"])
    assert snapshot(store) == before


def test_moved_inputs_are_recognised(survey, store, tmp_path):
    run(survey[0], store)
    before = snapshot(store)
    assert not run(shutil.move(survey[0], tmp_path / "moved"), store).written
    assert not rewritten(before, store)


def test_a_new_catalog_redoes_masks_and_scores_only_where_it_differs(survey, store):
    run(survey[0], store, catalog=survey[1])
    before, dice = snapshot(store), p4dask.metrics(store, "image")["dice"]
    with (survey[1] / "blotch.csv").open("a") as table:
        table.write("400,300,0,150,100,a\n")
    assert list(p4dask.status(store)["state"]) == ["stale", "done"]
    run(survey[0], store, catalog=survey[1])
    redone = {name.split("/")[1] for name in rewritten(before, store)}
    assert redone == {"catalog", "labelled", "truth", "counts"}
    assert all(name.startswith("a.zarr") for name in rewritten(before, store))
    assert (p4dask.metrics(store, "image")["dice"] < dice).tolist() == [True, False]


def test_the_store_as_input_adds_layers_and_keeps_the_rest(survey, store, tmp_path):
    (tmp_path / "m.csv").write_text("obsid,roi_name\na,Mine\n")
    (survey[1] / "metadata.csv").write_text("obsid,roi_name,map_scale\na,Theirs,0.5\n")
    run(survey[0], store, catalog=survey[1], metadata=tmp_path / "m.csv")
    shutil.rmtree(survey[0])
    run(store, store, methods=["cnn"])
    table = p4dask.metrics(store, "image")
    assert list(table["method"]) == ["isodata", "cnn"] * 2
    assert (table["dice"] > 0.6).all()
    assert table["center_overlap"].notna().all()
    assert not run(store, store, catalog=survey[1]).written
    assert {"roi_name": "Mine", "map_scale": 0.5}.items() <= plain(store, "a").attrs.items()
    with pytest.raises(p4dask.P4daskError, match="is a store"):
        run(store, tmp_path / "other")


def test_a_changed_image_takes_its_old_layers_with_it_and_keeps_its_truth(survey, store):
    p4dask.run(survey[0], store, catalog=survey[1])
    pixels = scene((700, 900), seed=9)[0]
    save(survey[0] / "a.png", pixels)
    assert "a.png has changed" in p4dask.status(store)["why"][0]
    assert run(survey[0], store).written == ["a"]
    stored = plain(store, "a")
    assert set(stored) == {"image", "valid", "colour", "catalog", "labelled", "isodata"}
    assert not (store / "a.zarr/cnn").exists()
    np.testing.assert_array_equal(stored["image"][0], pixels[..., 0])
    assert p4dask.metrics(store, "image")["dice"][0] < 0.3


@pytest.mark.parametrize("fault", ["header", "pixels"])
def test_a_damaged_replacement_loses_nothing(survey, store, fault):
    run(survey[0], store, catalog=survey[1])
    before, path = plain(store, "a"), survey[0] / "a.png"
    path.write_bytes(path.read_bytes()[: 20 if fault == "header" else 9000])
    with pytest.raises(p4dask.P4daskError, match=r"a\.png: is truncated"):
        run(survey[0], store)
    assert plain(store, "a").identical(before)


def test_bad_observations_fail_alone_and_leave_nothing(survey, store):
    images, catalog = survey
    (images / "empty.jp2").touch()
    save(images / "deep.jp2", np.full((40, 40), 4000, np.uint16))
    for folder, seed in (("one", 1), ("two", 2)):
        save(images / folder / "twin.png", scene((40, 40), seed)[0])
    with (catalog / "fan.csv").open("a") as table:
        table.write("1,2,north,4,5,b\n")
    with pytest.raises(p4dask.P4daskError) as caught:
        run([images, images / "absent.png"], store, catalog=catalog)
    assert len(str(caught.value).splitlines()) == 5
    assert caught.value.outcome.written == ["a"]
    assert [path.name for path in store.glob("*.zarr")] == ["a.zarr"]
    why = p4dask.status(store).query("state == 'failed'").set_index("obsid")["why"]
    causes = {"b": "'north'", "deep": "4000", "empty": "empty", "twin": "the same name"}
    assert list(why.index) == list(causes)
    assert all(cause in why[name] for name, cause in causes.items())
    run(images / "b.png", store)
    assert p4dask.status(store)["state"].tolist().count("done") == 2


def test_the_rgb_jp2_is_taken_and_never_replaced_by_another_product(tmp_path, store, caplog):
    pixels, folder = scene((100, 100))[0], tmp_path / "images"
    products = ["RED.NOMAP.JP2", "IRB.NOMAP.JP2", "RGB.NOMAP.browse.jpg", "RGB.NOMAP.JP2"]
    paths = [save(folder / f"{OBSID}_{product}", pixels) for product in products]
    shutil.copytree(folder, folder / "backup")
    with caplog.at_level("INFO", "p4dask"):
        run(folder, store)
    assert caplog.text.count("passed over") == 7
    before = plain(store, OBSID)
    assert before.attrs["product"] == "RGB.NOMAP"
    for path, options in ((paths[2], {}), (paths[0], {}), (paths[3], {"reduced_by": 4})):
        with pytest.raises(p4dask.P4daskError, match="never replaces"):
            run(path, store, **options)
    assert plain(store, OBSID).identical(before)


def test_another_image_with_a_stored_name_is_refused(survey, store, tmp_path):
    run(survey[0], store)
    with pytest.raises(p4dask.P4daskError, match="different images with the same name"):
        run(save(tmp_path / "other" / "a.png", scene((50, 50))[0]), store)
    assert plain(store, "a").sizes["y"] == 700


def test_a_browse_images_reduction_follows_its_scale(tmp_path, store):
    image = save(tmp_path / f"{OBSID}_RGB.NOMAP.browse.jpg", scene((300, 512))[0])
    catalog = write_catalog(tmp_path / "catalog", {OBSID: [blotch(1000, 500, 80, 80)]})
    run(image, store, catalog=catalog)
    assert plain(store, OBSID).attrs["reduced_by"] == 2024 / 512
    (catalog / "metadata.csv").write_text(f"OBSERVATION_ID,map_scale\n{OBSID},0.25\n")
    run(image, store, catalog=catalog)
    stored, n = plain(store, OBSID), 4048 / 512
    assert stored.attrs["reduced_by"] == n
    y, x = np.nonzero(stored["catalog"].to_numpy())
    assert (x.mean() + 0.5, y.mean() + 0.5) == pytest.approx((1000 / n, 500 / n), abs=0.1)
    assert len(x) == pytest.approx(np.pi * (80 / n) ** 2, rel=0.03)
    assert stored["labelled"][0].sum() == round(3800 / n)
    assert not run(image, store).written


def test_the_region_rule_follows_the_reduction(tmp_path, store):
    pixels = np.full((60, 60), 150, np.uint8)
    pixels[10, 10:15] = pixels[30, 10:16] = 30
    run(save(tmp_path / "a.png", pixels), store, reduced_by=5)
    assert plain(store, "a")["isodata"].sum("x")[[10, 30]].to_numpy().tolist() == [0, 6]


def test_a_catalog_that_does_not_fit_gives_no_scores(tmp_path, store):
    far = [blotch(900 + 100 * i, 5000, 20, 20) for i in range(5)]
    catalog, pixels = write_catalog(tmp_path / "catalog", {OBSID: far}), scene((700, 200))[0]
    with pytest.raises(p4dask.P4daskError, match="--reduced-by"):
        run(save(tmp_path / f"{OBSID}.png", pixels), store, catalog=catalog)
    run(save(tmp_path / f"{OBSID}_RED.NOMAP.png", pixels[..., 0]), store, catalog=catalog)
    assert "catalog" not in plain(store, OBSID)


def test_masks_are_truth_throughout_and_win_over_the_catalog(survey, store, tmp_path):
    mask = np.zeros((700, 900), np.uint8)
    mask[650:, 850:] = 1
    masks = save(survey[0] / "masks" / "A.png", mask).parent
    run(survey[0], store, catalog=survey[1], masks=masks)
    stored = plain(store, "a")
    np.testing.assert_array_equal(stored["catalog"], mask)
    assert stored["labelled"].all()
    assert p4dask.metrics(store, "image")["center_overlap"].isna().tolist() == [True, False]
    save(masks / "A.png", mask[:600])
    with pytest.raises(p4dask.P4daskError, match="900 x 600, and its image is 900 x 700"):
        run(survey[0], store, masks=masks)
    assert plain(store, "a").identical(stored)


def test_nothing_that_p4dask_did_not_write_is_deleted(survey, store):
    xr.Dataset({"image": ("x", [1])}).to_zarr(store / "a.zarr", consolidated=False)
    (store / "notes.txt").write_text("mine")
    before = snapshot(store)
    with pytest.raises(p4dask.P4daskError, match=r"a\.zarr: exists and was not written by p4dask"):
        run(survey[0], store)
    (store / "b.zarr/isodata/notes.txt").write_text("mine")
    own = xr.Dataset({"cnn": ("z", [1, 2])})
    own.assign_attrs(plain(store, "b").attrs, note="mine").to_zarr(store / "b.zarr", mode="a")

    run(save(survey[0] / "b.png", scene((300, 300))[0]), store)
    with pytest.raises(p4dask.P4daskError, match="cnn: clashes"):
        run(survey[0] / "b.png", store, methods=["cnn"])
    assert before.items() <= snapshot(store).items()
    assert (store / "b.zarr/isodata/notes.txt").exists()
    assert plain(store, "b")["cnn"].to_numpy().tolist() == [1, 2]
    assert plain(store, "b").attrs["note"] == "mine"


def test_a_store_inside_the_input_folder_is_not_read_as_input(survey):
    for store in (survey[0] / "store", survey[0]):
        assert run(survey[0], store).written == ["a", "b"]
        assert run(survey[0], store).current == ["a", "b"]


def test_a_newer_format_is_refused(survey, store):
    run(survey[0], store)
    path = store / "a.zarr/zarr.json"
    path.write_text(path.read_text().replace('"format_version": 1', '"format_version": 2'))
    for attempt in (p4dask.open_survey, lambda store: run(survey[0], store)):
        with pytest.raises(p4dask.P4daskError, match="Upgrade p4dask"):
            attempt(store)


def test_a_lost_shard_is_never_taken_for_bare_ground(survey, store):
    run(survey[0], store)
    (store / "b.zarr/isodata/c.1.0").unlink()
    assert (plain(store, "b")["isodata"][1024:] == 255).all()
    with pytest.raises(p4dask.P4daskError, match="lost files"):
        p4dask.metrics(p4dask.open_survey(store)["b"])


def test_a_shard_that_lands_after_its_step_has_failed_is_removed(tmp_path, monkeypatch):
    image, store = save(tmp_path / "a.png", scene((300, 300))[0]), tmp_path / "store"
    writers, raster, write = [], Writer.raster, StoredArray.__setitem__

    def late(array, *args):
        writers[0].abandon()
        patch.setattr(Writer, "abandon", lambda writer: None)  # it has had its turn
        write(array, *args)
        raise p4dask.P4daskError("another task failed")

    with monkeypatch.context() as patch, dask.config.set(scheduler="synchronous"):
        patch.setattr(Writer, "raster", lambda *args: writers.append(args[0]) or raster(*args))
        patch.setattr(StoredArray, "__setitem__", late)
        with pytest.raises(p4dask.P4daskError):
            p4dask.run(image, store, methods=[])
    assert not (store / "a.zarr").exists()
    assert p4dask.run(image, store, methods=[]).written == ["a"]

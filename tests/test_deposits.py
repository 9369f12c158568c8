"""The catalog of deposits and the wind, from stores of drawn fans and of real ones."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
from PIL import Image
from scipy import ndimage
from scipy.spatial.distance import cdist

import p4dask
from p4dask import synthetic
from p4dask.analysis.deposits import match_summary, matched
from p4dask.kernels.directions import circular_mean, difference
from p4dask.lazy.deposits import find_deposits
from p4dask.lazy.methods import predicted
from p4dask.models.folder import read_model
from tests.helpers import cli, save, snapshot, write_catalog

REDUCED_BY, WINDS = 5, {"fans": [200], "turned": [290], "changed": [30, 130], "blotches": []}


def drawn(winds, seed, shape=(2300, 260)):
    rng = np.random.default_rng(seed)
    counts = [(70 - 25 * n, wind, 1) for n, wind in enumerate(winds)] + [(30, 0, 0)]
    markings = np.vstack([synthetic.random_markings(rng, shape, n, 7, *how) for n, *how in counts])
    grey = synthetic.ground(rng, shape, 0.04) * (
        1 - 0.75 * synthetic.dust(rng, shape, markings, 0.2)
    )
    markings[:, [0, 1, 3, 5, 6]] *= REDUCED_BY
    return np.uint8(np.clip(grey[..., None] * (160, 130, 115), 0, 255)), markings


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder, markings = tmp_path_factory.mktemp("wind"), {}
    for seed, (name, winds) in enumerate(WINDS.items()):
        pixels, markings[name] = drawn(winds, seed)
        save(folder / f"images/{name}.png", pixels, compress_level=1)
    rows = {"obsid": ["fans", "turned", "changed"], "north_azimuth": [110, 200, None]}
    pd.DataFrame(rows).assign(roi_name="=1+1", map_scale=0.5).to_csv(folder / "rows.csv")
    given = {
        "catalog": write_catalog(folder / "catalog", markings),
        "metadata": folder / "rows.csv",
    }
    p4dask.run(folder / "images", folder / "store", reduced_by=REDUCED_BY, **given)
    return folder / "store"


@pytest.fixture(scope="module")
def table(store):
    return p4dask.deposits(store)


def test_deposits_are_joined_across_seams_and_block_height_changes_no_row(store):
    observation = p4dask.open_survey(store)["fans"]
    mask = observation["cnn"].to_numpy()
    mask[900:2200, 100:104] = mask[900:2200, 140:143] = mask[2196:2200, 100:143] = 1  # a tall U
    mask[1010:1040, 10:40], mask[1023, 20], mask[1024, 21] = 0, 1, 1  # these meet at a corner only
    tables, candidates = [], predicted(observation, read_model("cnn"), np.empty(0))[2]
    for block_rows in (1024, 2048, 4096):
        own = p4dask.open_survey(store, block_rows=block_rows)["fans"]
        own["cnn"] = own["cnn"].copy(data=mask).chunk(y=block_rows)
        tables.append(find_deposits(own, "cnn", candidates).compute())
        pd.testing.assert_frame_equal(tables[-1], tables[0], check_exact=True)
    outlines = shapely.from_wkb(tables[0]["outline"])
    assert len(outlines) > ndimage.label(mask)[1]
    assert shapely.is_valid(outlines).all()
    assert (shapely.area(outlines) == tables[0]["area_px"] * REDUCED_BY**2).all()
    assert tables[0]["area_px"].sum() == mask.sum()
    y, x = np.array(np.nonzero(mask)) * REDUCED_BY
    pixels = shapely.coverage_union_all(shapely.box(x, y, x + REDUCED_BY, y + REDUCED_BY))
    assert shapely.union_all(outlines).equals(pixels)
    centres = shapely.get_coordinates(shapely.centroid(outlines))
    np.testing.assert_allclose(tables[0][["centre_x", "centre_y"]], centres, atol=1e-3)


@pytest.mark.parametrize("method", ["cnn", "isodata"])
def test_any_methods_fans_have_their_vents_inside_and_a_contrast(store, method):
    table = p4dask.deposits(store, method).query("obsid == 'fans'")
    assert table["area_px"].sum() == p4dask.open_survey(store)["fans"][method].sum()
    fans = table.query("kind == 'fan'")
    assert len(fans) > 40
    assert shapely.contains_xy(fans["outline"], fans["image_x"], fans["image_y"]).all()
    assert abs(difference(circular_mean(fans["angle"]), 200)) < 6
    assert 0.25 < table["contrast"].median() < 0.75  # the thickest dust takes 0.75 of the light


def test_a_layer_keeps_what_its_network_saw_so_deposits_need_no_second_pass(tmp_path, monkeypatch):
    image = save(tmp_path / "a.png", drawn([0], 0, (400, 300))[0])
    p4dask.run(image, tmp_path / "store", methods="cnn", reduced_by=REDUCED_BY)
    monkeypatch.delattr("p4dask.models.inference.predict_block")
    assert (p4dask.deposits(tmp_path / "store")["kind"] == "fan").any()


def test_drawn_fans_get_their_direction(store, table):
    survey, table = (
        p4dask.open_survey(store),
        table.assign(outline=shapely.to_wkb(table["outline"])),
    )
    matches = pd.concat(matched(rows, survey, name) for name, rows in table.groupby("obsid"))
    found = match_summary(matches).set_index("obsid").loc["(all)"]
    assert found["matched"] > 0.9 * found["markings"]
    assert found["fans_compared"] > 200
    assert found["median_error"] < 10
    assert found["reversed"] < 0.05
    known = table["obsid"] != "blotches"
    assert (table["area_m2"][known] == table["area_px"][known] * 2.5**2).all()
    assert table["area_m2"][~known].isna().all()


def test_wind_by_image_tile_and_region(store):
    winds = p4dask.wind(store).set_index("obsid")
    np.testing.assert_allclose(
        winds.loc[["fans", "turned", "changed"], "angle"], [200, 290, 30], atol=6
    )
    np.testing.assert_allclose(winds.loc[["fans", "turned"], "azimuth"], 90, atol=6)
    assert winds["second_angle"].dropna().to_dict() == {"changed": pytest.approx(130, abs=8)}
    assert winds.loc["blotches", ["angle", "azimuth", "confidence"]].isna().all()
    assert np.isnan(winds.loc["changed", "azimuth"])
    assert winds.loc["fans", "length_m"] == pytest.approx(
        winds.loc["fans", "length_px"] / 2, abs=0.01
    )

    (region,) = p4dask.wind(store, "region").itertuples()
    assert (region.azimuth, region.fans) == (
        pytest.approx(90, abs=5),
        winds["fans"][["fans", "turned"]].sum(),
    )
    assert np.isnan(region.angle)
    tiles = p4dask.wind(store, "tile").dropna(subset="angle")
    assert "blotches" not in set(tiles["obsid"])
    assert abs(difference(tiles.query("obsid == 'fans'")["angle"], 200)).max() < 15
    volunteers = p4dask.wind(store, method="catalog").set_index("obsid")
    assert volunteers.loc["fans", ["angle", "fans"]].tolist() == pytest.approx([200, 70], abs=2)


@pytest.mark.parametrize("name", ["out/mine.csv", "out/deposits.parquet"])
def test_our_own_catalog_option_reads_the_table_back(store, table, tmp_path, name):
    done = cli("deposits", store, "--out", tmp_path / name)
    assert done.returncode == 0, done.stderr
    assert "median_error" in done.stdout
    copy = shutil.copytree(store, tmp_path / "store")
    p4dask.run(copy, copy, catalog=tmp_path / (name if "mine" in name else "out"), methods=[])
    assert len(p4dask.open_survey(copy)["fans"]["markings"]) == (table["obsid"] == "fans").sum()
    assert (p4dask.metrics(copy, "image").query("method == 'cnn'")["dice"] > 0.8).all()


def test_the_commands_print_safe_csv_draw_and_replace_nothing_of_anothers(store, table, tmp_path):
    before = snapshot(store)
    done = cli("wind", store, "--by", "region", "--format", "csv", "--figures", tmp_path / "f")
    assert pd.read_csv(io.StringIO(done.stdout))["region"].tolist() == ["'=1+1"]
    folders = [path.parent.name for path in (tmp_path / "f").glob("*/*.png")]
    assert sorted(folders) == ["arrows"] * 4 + ["regions"] + ["roses"] * 4
    assert snapshot(store) == before
    (tmp_path / "fan.csv").write_text("the volunteers'")
    assert "left alone" in cli("deposits", store, "--out", tmp_path / "fan.csv").stderr
    assert (tmp_path / "fan.csv").read_text() == "the volunteers'"
    with pytest.raises(p4dask.P4daskError, match="Choose --method isodata or cnn"):
        p4dask.wind(store, method="image")


def test_a_changed_layer_is_read_afresh_and_an_empty_one_has_no_rows(tmp_path):
    path, store = tmp_path / "a.png", tmp_path / "store"
    for pixels, some in (
        (drawn([0], 0, (400, 300))[0], True),
        (np.full((9, 9), 99, np.uint8), False),
    ):
        p4dask.run(save(path, pixels), store, methods="cnn", reduced_by=REDUCED_BY)
        assert bool(len(p4dask.deposits(store))) == some
    assert p4dask.wind(store)["fans"].tolist() == [0]


def test_real_winds_are_the_volunteers(reference, mosaics, tmp_path):
    """Winds turn along a strip, and the volunteers' fans are local, so ours nearby are compared."""
    fans = pd.read_csv(reference / "tenth/fans.csv").groupby("obsid").filter(lambda f: len(f) >= 7)
    options = {"metadata": reference / "tenth/observations.csv", "reduced_by": 10}
    images = {mosaics / f"{name}.png" for name in fans["obsid"]}
    p4dask.run(sorted(images), tmp_path, methods="cnn", **options)
    assert p4dask.wind(tmp_path)["angle"].count() == 4

    for name, ours in p4dask.deposits(tmp_path).query("kind == 'fan'").groupby("obsid"):
        theirs = fans[fans["obsid"] == name]
        near = cdist(*(each[["image_x", "image_y"]] for each in (ours, theirs))).min(axis=1) < 1000
        assert (
            abs(difference(circular_mean(ours["angle"][near]), circular_mean(theirs["angle"]))) < 15
        )


def test_a_real_wind_turns_and_flips_with_its_image(mosaics, tmp_path):
    obsid = "ESP_020780_0930"
    image, ways = Image.open(mosaics / f"{obsid}.png"), Image.Transpose
    image.save(tmp_path / "plain.png")
    image.transpose(ways.ROTATE_90).save(tmp_path / "turned.png")
    image.transpose(ways.FLIP_LEFT_RIGHT).save(tmp_path / "flipped.png")
    image.rotate(-30, Image.Resampling.BICUBIC, expand=True).save(tmp_path / "askew.png")
    p4dask.run(list(tmp_path.glob("*.png")), tmp_path / "store", methods="cnn", reduced_by=10)
    angles = p4dask.wind(tmp_path / "store").set_index("obsid")["angle"]
    expected = {
        "turned": angles["plain"] - 90,
        "flipped": 180 - angles["plain"],
        "askew": angles["plain"] + 30,
    }
    assert (np.abs(difference(angles[list(expected)], list(expected.values()))) < 5).all()

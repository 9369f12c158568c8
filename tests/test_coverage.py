"""Seasonal curves: what they pool, what they refuse, and the ground that they are measured on."""

import io
import logging
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
import shapely

import p4dask
from p4dask import mars
from p4dask.analysis import intervals
from p4dask.analysis.coverage import Question, answer
from p4dask.clusters.placement import Placement
from p4dask.ground.georeference import projection
from tests.helpers import blotch, cli, save, write_catalog

CENTRE, SHAPE, REDUCED_BY = (-85.128, 180.7), (600, 101), 10


def metadata(name, year, north_km, region="Ithaca", ls=201):
    """A strip 1 km by 6, with north down the image, this far north of the region's centre."""
    latitude = CENTRE[0] + np.degrees(north_km / 3381)
    place = {"latitude": latitude, "longitude": CENTRE[1], "north_azimuth": 90, "map_scale": 1}
    return {"obsid": name, "roi_name": region, "mars_year": year, "ls": ls} | place


def ground_at(north_km):
    """A picture and its markings. Blotches are four times as dense in the north, in every year."""
    y, x = (np.mgrid[: SHAPE[0], : SHAPE[1]] + 0.5) * REDUCED_BY
    top = 1000 * north_km - 3000
    rows = [*range(-5900, 0, 400), *range(50, 7000, 100)]  # none lies on a strip's very end
    markings = [blotch(across, row - top, 40, 40) for row in rows for across in (200, 500, 750)]
    pixels = np.random.default_rng(0).normal(150, 1.5, (*SHAPE, 3))
    for across, down, *_ in markings:
        pixels[np.hypot(x - across, y - down) < 40] *= 0.3
    return pixels.astype(np.uint8), [each for each in markings if 0 < each[1] < 6000]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder, markings = tmp_path_factory.mktemp("years"), {}
    rows = [metadata("old", 29, -2), metadata("new", 30, 1), metadata("later", 30, 1, ls=207)]
    rows += [metadata("here", 29, 0, "Apart"), metadata("there", 30, 20, "Apart")]
    rows += [{"obsid": "lost", "roi_name": "Lost", "mars_year": 29, "ls": 200}]
    for row, north_km in zip(rows, (-2, 1, 1, 0, 0, 0), strict=True):
        pixels, markings[row["obsid"]] = ground_at(north_km)
        save(folder / f"images/{row['obsid']}.png", pixels)
    pd.DataFrame(rows).to_csv(folder / "rows.csv")
    catalog = write_catalog(folder / "catalog", {"old": markings["old"]})
    given = {"metadata": folder / "rows.csv", "catalog": catalog, "reduced_by": REDUCED_BY}
    p4dask.run(folder / "images", folder / "store", **given)
    return folder / "store"


def table(store, **asked):
    return answer(p4dask.open_survey(store), Question(**asked), Placement(), False)[-1]


def test_shifted_footprints_show_a_false_change_and_common_ground_none(store, caplog):
    caplog.set_level(logging.INFO, "p4dask")
    whole = p4dask.coverage(store, regions="ithaca").sel(region="Ithaca", ls=205, layer="cnn")
    assert whole["coverage"].sel(mars_year=30) > 1.7 * whole["coverage"].sel(mars_year=29)
    assert "Mars years 29, 30 share 3.1 km2, 33% of all they saw" in caplog.text
    np.testing.assert_allclose(whole["shared_ground"], 0.5, atol=0.01)
    assert whole["observations"].to_numpy().tolist() == [1, 2]

    common = p4dask.coverage(store, "image", regions="Ithaca", common_ground=True).sel(layer="cnn")
    np.testing.assert_allclose(common["area_km2"], 3.03, rtol=0.02)
    for name in ("coverage", "deposits_per_km2"):
        np.testing.assert_allclose(common[name], common[name].mean(), rtol=0.04)
    assert common["mars_year"].sel(obsid="old") == 29


def test_a_row_by_image_agrees_with_the_metrics_and_has_the_catalog_beside_it(store):
    rows = table(store, by="image").set_index(["obsid", "method"])
    scores = p4dask.metrics(store, "image").query("method == 'cnn'").set_index("obsid")
    ours = rows.xs("cnn", level="method")
    np.testing.assert_allclose(ours["coverage"], scores.loc[ours.index, "coverage"])
    assert (ours["coverage_low"] < ours["coverage"]).all()
    assert (ours["coverage"] < ours["coverage_high"]).all()
    assert ours["wind_azimuth"].isna().all()
    assert (ours["model"].nunique(), ours.loc["old", "binning"]) == (1, 4)
    assert ours.loc["old", "deposits_per_km2"] == pytest.approx(66 / 6.06, rel=0.05)

    old, truth = scores.loc["old"], rows.loc["old", "catalog"]
    assert truth["coverage"] == (old.tp + old.fn) / (old.tp + old.fn + old.fp + old.tn)
    assert truth["median_size_m2"] == pytest.approx(np.pi * 40**2, rel=0.02)
    assert rows.xs("catalog", level="method").index.tolist() == ["old"]


def test_no_shared_ground_and_no_geometry_get_a_message_and_never_a_zero(store, caplog):
    rows = table(store, by="image", common_ground=True).query("region != 'Ithaca'")
    assert rows[["coverage", "area_km2", "deposits_per_km2"]].isna().all(axis=None)
    assert [each.split()[-1] for each in rows["flags"]] == ["no_common_ground"] * 2 + [
        "no_geometry"
    ]
    assert "Apart: the observations share no ground" in caplog.text
    assert "lost: not measured, with no geometry: its latitude" in caplog.text
    with pytest.raises(p4dask.P4daskError, match="share no ground"):
        table(store, regions="Apart", common_ground=True)
    with pytest.raises(p4dask.P4daskError, match="lost: its latitude and longitude are not known"):
        table(store, regions="Lost", common_ground=True)
    with pytest.raises(p4dask.P4daskError, match="The regions are: Apart, Ithaca, Lost"):
        table(store, regions="Giza")


def test_a_polygon_and_exclusions_choose_what_is_measured(store, tmp_path):
    x, y = projection()(*CENTRE[::-1])
    (tmp_path / "area.wkt").write_text(shapely.box(x - 5000, y - 3000, x + 5000, y - 2000).wkt)
    (tmp_path / "drop.csv").write_text("My list\nObsID;Reason\nLATER;hazy\n")
    chosen = {"within": tmp_path / "area.wkt", "exclude": tmp_path / "drop.csv"}
    result = p4dask.coverage(store, "image", "isodata", regions="Ithaca", **chosen)
    assert result.attrs["excluded"] == "later: hazy"
    assert result["obsid"].to_numpy().tolist() == ["new", "old"]
    new, old = (result.sel(layer="isodata", obsid=name) for name in ("new", "old"))
    assert float(new["area_km2"]) == pytest.approx(1, rel=0.04)
    assert float(new["coverage"]) == pytest.approx(30 * np.pi * 40**2 / 1.01e6, rel=0.1)
    assert np.isnan(old["coverage"])
    assert "outside_polygon" in old["flags"].item()


def test_the_command_prints_csv_and_draws_curves_whose_text_is_text(store, tmp_path):
    table(store)
    options = ["--region", "Ithaca", "--common-ground", "--format", "csv"]
    done = cli("coverage", store, *options, "--plot", tmp_path / "curves.svg")
    assert done.returncode == 0, done.stderr
    assert pd.read_csv(io.StringIO(done.stdout))["mars_year"].tolist() == [29, 29, 30]
    drawn = (tmp_path / "curves.svg").read_text()
    assert all(f">{text}" in drawn for text in ("Ithaca: whole", "Ithaca: common", "Mars year 30"))
    assert len(p4dask.plot_curves(p4dask.coverage(store, "image")).axes) == 9


def test_doubtful_images_are_flagged_and_reductions_kept_apart(tmp_path):
    good, rng = ground_at(3)[0], np.random.default_rng(1)
    dead = good * np.uint8(np.arange(SHAPE[1]) < 50)[:, None]
    images = {"good": good, "low_contrast": good // 8 + 130, "dead_ccd": dead}
    images["noisy"] = np.uint8(np.clip(good + rng.normal(0, 35, good.shape), 1, 255))
    time = datetime(2024, 3, 1)
    rows = [{"obsid": k, "roi_name": "Giza", "time": time + timedelta(hours=1)} for k in images]
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv")
    for name, pixels in images.items():
        given = {"metadata": tmp_path / "rows.csv", "reduced_by": 8 if name == "noisy" else 10}
        p4dask.run(
            save(tmp_path / f"{name}.png", pixels), tmp_path / "s", methods="isodata", **given
        )
    flags = table(tmp_path / "s", by="image").set_index("obsid")["flags"]
    assert flags.to_dict() == {name: name.removeprefix("good") for name in images}
    seasons = p4dask.coverage(tmp_path / "s")["observations"].sel(mars_year=mars.season(time)[0])
    assert seasons.squeeze().to_series().to_dict() == {8: 1, 10: 3}


def test_the_interval_widens_with_patchy_ground_and_with_the_methods_error():
    seen = np.full(1000, 100)
    even, patchy = np.full(1000, 10), np.repeat([0, 20] * 5, 100)
    widths = [
        np.ptp(intervals.interval(intervals.resampled(marked, seen, 0), error))
        for marked, error in (
            (even, intervals.NO_ERROR),
            (patchy, intervals.NO_ERROR),
            (even, intervals.MethodError(0.2, 0)),
        )
    ]
    expected = [0, 2 * 1.645 * 0.1 / np.sqrt(40), 0.2 * np.sinh(1.645 * 0.2)]
    np.testing.assert_allclose(widths, expected, rtol=0.1, atol=1e-9)


def test_density_counts_only_what_lies_on_the_ground_seen_and_what_every_binning_shows(tmp_path):
    save(tmp_path / "images/fine.png", ground_at(3)[0][:140, :84])
    save(tmp_path / "images/coarse.png", ground_at(3)[0][:140, :84])
    inside, speck, beyond = (
        blotch(300, 300, 40, 40),
        blotch(500, 300, 9, 9),
        blotch(300, 5000, 40, 40),
    )
    markings = {"fine": [inside, speck, beyond], "coarse": [inside, speck]}
    rows = {"obsid": list(markings), "roi_name": "Giza", "map_scale": [0.25, 1]}
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv")
    given = {"catalog": write_catalog(tmp_path / "c", markings), "metadata": tmp_path / "rows.csv"}
    p4dask.run(tmp_path / "images", tmp_path / "s", methods=[], reduced_by=10, **given)
    found = table(tmp_path / "s", by="image", method="catalog").set_index("obsid")
    counts = (found["deposits_per_km2"] * found["area_km2"]).round()
    assert (counts.to_dict(), set(found["smallest_m2"])) == ({"fine": 1, "coarse": 2}, {150})

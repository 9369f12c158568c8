"""The report, in a real browser and on disk."""

import shutil

import numpy as np
import pandas as pd
import pytest

import p4dask
from tests.browser import opened, seen
from tests.helpers import AWKWARD_NAMES, cli, plain, save, snapshot


@pytest.fixture(scope="module")
def site(awkward, tmp_path_factory):
    return p4dask.report(awkward, tmp_path_factory.mktemp("report") / "site").parent


def test_the_table_sorts_the_map_zooms_and_names_stay_text(site):
    with opened(site / "index.html") as page:
        rows = page.locator("#observations tbody td:first-child")
        for expected in (["b", "=c", "a"], ["a", "=c", "b"]):  # as numbers: 95.5, 100, 200
            page.get_by_role("button", name="Ls").click()
            assert rows.all_inner_texts() == expected
        assert sorted(page.locator("section h2").all_inner_texts()) == sorted(AWKWARD_NAMES)
        assert page.locator("#map .label", has_text=AWKWARD_NAMES[0]).count() == 1
        assert "dead_ccd" in page.locator("#observations tbody tr").last.inner_text()
        assert page.evaluate("[...document.images].filter(each => each.naturalWidth).length") == 6
        strip = page.locator("#map .leaflet-interactive").nth(1)
        page.locator("#map .leaflet-interactive").last.click()
        page.wait_for_timeout(600)
        assert max(strip.bounding_box()[side] for side in ("width", "height")) > 100
    assert "'=1+1" in set(pd.read_csv(site / "coverage.csv")["region"])
    assert [path.name for path in site.parent.iterdir()] == ["site"]
    assert not [name for name in snapshot(site) if set(name) & set("<>=+") or ".." in name]


def test_the_viewer_zooms_and_its_layers_change_just_their_pixels(awkward, site):
    stored = plain(awkward, "a")
    with opened(site / "index.html") as page:
        page.get_by_role("link", name="a", exact=True).click()
        page.uncheck("[name=cnn]")
        whole = seen(page)
        page.get_by_role("button", name="Zoom in").click()
        bare = seen(page)
        assert np.abs(bare - whole).mean() > 2
        page.mouse.move(700, 400)
        x, y = (int(part[2:]) for part in page.inner_text("#pointer").split(", "))
        left = 700 - round(page.locator("#viewer").bounding_box()["x"])
        shown, window = (
            np.s_[200:600, left - 300 : left + 300],
            np.s_[y - 200 : y + 200, x - 300 : x + 300],
        )
        assert np.abs(bare[shown][..., 0] - stored["image"][0].to_numpy()[window]).mean() < 3

        either = stored["cnn"] | stored["catalog"]
        for layer, mask in {"cnn": stored["cnn"], "agreement": either & stored["labelled"]}.items():
            page.check(f"[name={layer}]")
            changed = np.abs(seen(page) - bare).max(axis=2)[shown] > 10
            assert changed.sum() > 1000
            assert (changed != mask.to_numpy()[window]).sum() < 0.1 * changed.sum()
            page.uncheck(f"[name={layer}]")
        page.check("#arrows")
        assert (seen(page) != bare).any()
        page.click("#pixels")
        row = seen(page)[300, 100:900, 0]
        assert 10 < np.count_nonzero(np.diff(row)) <= 100  # each pixel is eight wide


def test_a_strip_of_80000_rows_needs_few_tiles_wherever_it_is_panned(tmp_path):
    shades = np.linspace(20, 240, 80_000).astype(np.uint8)[:, None].repeat(200, axis=1)
    p4dask.run(save(tmp_path / "tall.png", shades), tmp_path / "s", methods="isodata", reduced_by=1)
    p4dask.report(tmp_path / "s", tmp_path / "site")
    with opened(tmp_path / "site/observations/tall.html") as page:
        page.uncheck("[name=isodata]")
        for row in (1000, 40_000, 79_000):
            page.evaluate(f"void map.panTo(at(100, {row}))")
            pixels = seen(page)
            assert pixels[400, pixels.shape[1] // 2, 0] == pytest.approx(shades[row, 0], abs=3)
            assert page.locator(".leaflet-tile").count() <= 6
        page.click("#whole")
        seen(page)
        assert page.locator(".leaflet-tile").count() == 1


def test_only_what_changed_is_drawn_again_and_the_size_comes_first(awkward, site, tmp_path):
    store, site = shutil.copytree(awkward, tmp_path / "s"), shutil.copytree(site, tmp_path / "site")
    before = snapshot(site / "pictures")
    done = cli("report", store, "--out", site, "--workers", 1)
    assert done.stdout == f"{site}/index.html\n", done.stderr
    assert "of which 0 B of tiles is to draw" in done.stderr.splitlines()[0]
    assert snapshot(site / "pictures") == before

    (site / "pictures/mine.txt").touch()
    p4dask.report(p4dask.open_survey(store).select(["a", "b"]), site)
    after = snapshot(site / "pictures")
    assert after.pop("mine.txt")
    assert after.items() < before.items()
    assert len(list((site / "observations").iterdir())) == 2
    assert "about" in cli("report", store, "--out", tmp_path / "new", "--dry-run").stdout
    assert not (tmp_path / "new").exists()
    with pytest.raises(p4dask.P4daskError, match="left alone"):
        p4dask.report(store, store)


def test_a_survey_selects_and_shows_itself_in_jupyter(awkward):
    survey = p4dask.open_survey(awkward)
    assert list(survey.select(ls=(190, 99))) == ["a", "b"]
    assert list(survey.select(regions="=1+1", mars_years=[29, 30])) == ["b"]
    with pytest.raises(p4dask.P4daskError, match="No observation is of that"):
        survey.select(mars_years=37)
    assert "&lt;script&gt;" in survey._repr_html_()
    assert "<script>" not in survey._repr_html_()

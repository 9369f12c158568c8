"""Time, Ls, Mars year and region: from labels, from the orbit, and against published values."""

from datetime import datetime, timedelta

import pandas as pd
import pytest

import p4dask
from p4dask import mars
from p4dask.sources import pds
from p4dask.sources.locations import Location
from tests.archive import LABEL
from tests.helpers import OBSID, plain, rewritten, save, scene, snapshot


@pytest.mark.parametrize(
    ("year", "day"),
    [(28, "2006-01-21"), (33, "2015-06-18"), (37, "2022-12-26"), (40, "2028-08-17")],
)
def test_mars_years_start_on_their_published_days(year, day):
    start = datetime.fromisoformat(day)
    assert [mars.season(start + timedelta(days=n))[0] for n in (0, 1)] == [year - 1, year]


def test_the_catalogs_seasons_and_regions_follow_from_orbit_and_place(reference):
    catalog = p4dask.read_catalog(reference / "catalog/v1.1").metadata.rows
    table = pd.DataFrame(catalog).T.dropna(subset="map_scale")
    assert len(table) == 221
    for obsid, row in table.iterrows():
        year, ls = mars.season(mars.time_of_orbit(int(obsid[4:10])))
        assert (year, ls) == (row["mars_year"], pytest.approx(row["ls"], abs=0.1))
        assert mars.region_at(row["latitude"], row["longitude"]) == row["roi_name"]


def test_real_labels(reference):
    polar = pds.read_label(
        Location.of(reference / "pds/ESP_022699_0985_RED.LBL"), "ESP_022699_0985"
    )
    assert (polar["time"], polar["binning"], polar["map_scale"]) == ("2011-05-31T05:01:48", 2, 0.5)
    assert mars.region_at(polar["latitude"], polar["longitude"]) == "Inca_City"
    for path in (reference / "pds").glob("?SP*.LBL"):
        label = pds.read_label(Location.of(path), path.name[:15])
        season = mars.season(datetime.fromisoformat(label["time"]))
        assert season[1] == pytest.approx(label["ls"], abs=0.02)


def test_the_real_indexs_layout(reference, tmp_path):
    row = (reference / "pds/RDRCUMINDEX_one_row.TAB").read_bytes()
    moved = row.replace(b"_RED  ", b"_COLOR").replace(
        b"-52.8767,  -51.5351,  300.2040,  301.3370", b"-85.2000,  -85.1000,  180.2040,  181.3370"
    )
    (tmp_path / "index.tab").write_bytes(row + moved)
    files = reference / "pds/RDRCUMINDEX.LBL", tmp_path / "index.tab"
    assert pds.read_index(*map(Location.of, files)).to_numpy().tolist() == [
        ["AEB_000001_0150", "Ithaca", 28, 29.396, "2006-03-24T04:50:31"]
    ]


def test_an_estimate_is_marked_and_gives_way_to_a_label_and_then_to_the_user(tmp_path):
    image, store = save(tmp_path / f"{OBSID}.png", scene((60, 60))[0]), tmp_path / "store"

    def attrs_after(inputs, **options):
        p4dask.run(inputs, store, methods=["isodata"], **options)
        attrs = plain(store, OBSID).attrs
        return [attrs.get(key) for key in ("mars_year", "ls", "roi_name", "estimated")]

    assert attrs_after(image) == [29, pytest.approx(178.83, abs=0.05), None, "time mars_year ls"]
    before = snapshot(store)
    (tmp_path / f"{OBSID}_COLOR.LBL").write_text(LABEL.format(obsid=OBSID))
    assert attrs_after(image) == attrs_after(store) == [37, 209.25, "Ithaca", None]
    (tmp_path / "m.csv").write_text(f"obsid,roi_name,ls\n{OBSID},Mine,200\n")
    assert attrs_after(image, metadata=tmp_path / "m.csv") == [37, 200, "Mine", None]
    assert not rewritten(before, store)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LABEL.format(obsid="ESP_000009_0950"), "is the label of ESP_000009_0950"),
        (LABEL.format(obsid=OBSID)[:300], "does not close with END"),
        (LABEL.format(obsid=OBSID).replace("START_TIME", "TIME"), "has no 'START_TIME'"),
    ],
    ids=["another's", "cut", "timeless"],
)
def test_a_bad_label_is_refused(tmp_path, text, cause):
    save(tmp_path / f"{OBSID}.png", scene((60, 60))[0])
    (tmp_path / f"{OBSID}_color.lbl").write_text(text)
    with pytest.raises(p4dask.P4daskError, match=f"color.lbl: .*{cause}"):
        p4dask.run(tmp_path, tmp_path / "store")

import hashlib
import io
import os

import dask
import pandas as pd
import pytest

import p4dask
from p4dask.sources import archive as layout
from tests.helpers import OBSID, cli, plain, save, scene

JP2, LABEL = f"{OBSID}_RGB.NOMAP.JP2", f"{OBSID}_COLOR.LBL"
ROWS = [
    ("ESP_082500_0950_COLOR", "2024-03-02T10:00:00", 209.9, -85.15, 180.8),
    ("ESP_082500_0950_RED", "2024-03-02T10:00:00", 209.9, -85.15, 180.8),
    ("ESP_082400_0950_COLOR", "2024-02-23T10:00:00", 205.0, -85.2, 181.0),
    ("ESP_082450_0950_RED", "2024-02-27T10:00:00", 207.4, -85.15, 180.8),
    ("ESP_084500_0950_COLOR", "2024-08-05T10:00:00", 306.0, -85.15, 180.8),
    ("ESP_082401_0985_COLOR", "2024-02-23T12:00:00", 205.1, -81.38, 295.8),
    ("ESP_082402_0950_COLOR", "2024-02-23T14:00:00", 205.1, -85.15, 190.0),
    ("ESP_011296_0950_COLOR", "2008-12-23T16:15:26", 178.8, -85.15, 180.8),
]


@pytest.fixture
def image(tmp_path):
    return save(tmp_path / "local" / JP2, scene((300, 300))[0])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "hirise"


def visible(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


def test_from_a_region_and_a_year_to_a_store(archive, tmp_path, out):
    archive.index(ROWS)
    wanted = ["ESP_082400_0950", "ESP_082500_0950"]
    for obsid in wanted:
        archive.add(save(tmp_path / f"{obsid}_RGB.NOMAP.browse.jpg", scene((300, 512))[0]))
    arguments = ["--region", "ithaca", "--mars-year", 37, "--ls", 180, 270, "--format", "csv"]
    for options, files in ((["--dry-run"], 0), ([], 4)):
        result = cli("fetch", *arguments, "--browse", "--out", out, *options)
        assert pd.read_csv(io.StringIO(result.stdout))["obsid"].tolist() == wanted, result.stderr
        assert len(visible(out)) == files
    assert len(archive.gets["RDRCUMINDEX.TAB"]) == 1
    p4dask.run(out, tmp_path / "store", methods=["isodata"])
    attrs = plain(tmp_path / "store", wanted[0]).attrs
    assert (attrs["roi_name"], attrs["mars_year"], attrs["reduced_by"]) == (
        "Ithaca",
        37,
        1012 / 512,
    )


def test_searching(archive):
    archive.index(ROWS[:-1])
    assert p4dask.search(mars_years=29).empty
    archive.index(ROWS)
    assert p4dask.search(mars_years=29)["obsid"].tolist() == ["ESP_011296_0950"]
    assert p4dask.search("Inca City")["obsid"].tolist() == ["ESP_082401_0985"]
    assert p4dask.search("Ithaca", ls=(300, 180))["ls"].tolist() == [178.8, 306]
    with pytest.raises(p4dask.P4daskError, match=r"Itaca: is no known region. Try Ithaca"):
        p4dask.search("Itaca")


def test_a_later_call_resumes_but_never_joins_two_versions(archive, image, out):
    served = archive.folder / archive.add(image).removeprefix(archive.url + "/")
    for changed in (False, True):
        archive.faults[JP2] = ["cut", 403]
        with pytest.raises(p4dask.P4daskError, match="403"):
            p4dask.fetch(OBSID, out)
        assert visible(out) == [LABEL]
        if changed:
            archive.add(save(image, scene((300, 300), seed=1)[0]))
            os.utime(served, (0, 0))
        assert p4dask.fetch(OBSID, out).written == [JP2]
        assert (archive.gets[JP2][-1][0] == 0) == changed
        assert (out / JP2).read_bytes() == image.read_bytes()
        assert not list(out.rglob("*.partial"))
        (out / JP2).unlink()


def test_retry_after_is_honoured_unless_it_is_hours(archive, image, out):
    archive.add(image)
    archive.faults[JP2], archive.retry_after = [429], "1"
    p4dask.fetch(OBSID, out)
    assert archive.gets[JP2][1][1] - archive.gets[JP2][0][1] >= 1
    archive.faults[JP2], archive.retry_after = [503], "7200"
    with pytest.raises(p4dask.P4daskError, match="asks for a wait of 120 minutes"):
        p4dask.fetch(OBSID, out / "again")


def test_pauses_grow(archive, image, out):
    archive.add(image)
    archive.faults[JP2] = [503] * 4
    p4dask.fetch(OBSID, out)
    times = [when for _, when in archive.gets[JP2]]
    assert all(times[i + 1] - times[i] >= 0.02 * 2**i for i in range(4))


def test_concurrency_is_limited(archive, tmp_path, out):
    obsids = [f"ESP_01129{n}_0975" for n in range(6)]
    for obsid in obsids:
        archive.add(save(tmp_path / f"{obsid}_RGB.NOMAP.JP2", scene((30, 30))[0]))
        archive.faults[f"{obsid}_RGB.NOMAP.JP2"] = ["slow"]
    with dask.config.set({"p4dask.download.concurrency": 2}):
        p4dask.fetch(obsids, out)
    assert archive.most_busy <= 2


@pytest.mark.parametrize("name", [JP2, LABEL])
@pytest.mark.parametrize("fault", ["page", "unmarked page"])
def test_a_web_page_is_never_kept(archive, image, out, name, fault):
    archive.add(image)
    archive.faults[name] = [fault]
    with pytest.raises(p4dask.P4daskError, match=f"^{archive.url}.*{name}: "):
        p4dask.fetch(OBSID, out)
    assert name not in visible(out)
    assert p4dask.fetch(OBSID, out).written == [name]


def test_a_missing_image_fails_alone_and_a_missing_label_only_warns(archive, image, out):
    archive.add(image, label=False)
    result = cli("fetch", OBSID, "ESP_099999_0975", "--out", out)
    assert result.returncode == 1
    assert result.stderr.count("error: ") == 1
    assert "ESP_099999_0975_RGB.NOMAP.JP2: the server answered 404" in result.stderr
    assert visible(out) == [JP2]


def test_a_users_own_damaged_file_is_reported_and_kept(archive, image, out):
    archive.add(image)
    out.mkdir()
    (out / JP2).write_bytes(image.read_bytes()[:5000])
    with pytest.raises(p4dask.P4daskError, match=r"is truncated.* left for you"):
        p4dask.fetch(OBSID, out)
    assert (out / JP2).stat().st_size == 5000


def test_a_catalog_must_match_its_published_sums(archive, out, monkeypatch):
    table = b"obsid,map_scale\na,1\n"
    sums = {"metadata.csv": hashlib.md5(table).hexdigest(), "region_names.csv": "0" * 32}
    monkeypatch.setitem(layout.CATALOGS, "v1.1", (8102805, sums))
    for name in sums:
        archive.put(f"8102805/files/{name}", table)
    with pytest.raises(p4dask.P4daskError, match=r"region_names\.csv: has the MD5 sum"):
        p4dask.fetch([], out, catalog="v1.1")
    assert visible(out / "catalog_v1.1") == ["metadata.csv"]


def test_only_an_obsid_becomes_part_of_a_path(out):
    with pytest.raises(p4dask.P4daskError, match="is not an obsid"):
        p4dask.fetch(f"../{OBSID}", out)
    assert not out.exists()

"""Inputs from a web server, and stores on S3."""

import json
import os
import shutil

import dask
import fsspec
import pytest

import p4dask
from p4dask.errors import describe
from p4dask.sources.locations import Location
from p4dask.store import files
from tests.helpers import OBSID, cli, free_port, plain, save, scene, snapshot
from tests.processes import assert_same

JP2 = f"{OBSID}_RGB.NOMAP.JP2"


@pytest.fixture
def image(tmp_path):
    return save(tmp_path / "local" / JP2, scene((400, 300))[0])


def run(inputs, store, **options):
    return p4dask.run(inputs, store, methods=["isodata"], **options)


def test_the_demo_from_http_to_s3_equals_a_local_run(demo, archive, bucket):
    urls = [archive.add(image, label=False) for image in sorted(demo.images.iterdir())]
    shutil.copytree(demo.catalog, archive.folder / "catalog")
    inputs = [urls[0], urls[1].replace("//", "//me:hunter2@") + "?token=hunter2", "ESP_000003_0985"]
    arguments = ["run", *inputs, "--out", f"{bucket}/store", "--catalog", f"{archive.url}/catalog"]
    result = cli(*arguments)
    assert result.returncode == 0, result.stderr
    assert_same(f"{bucket}/store", demo.store)
    assert "0 written, 3 up to date" in cli(*arguments).stderr
    assert [len(gets) for name, gets in archive.gets.items() if "JP2" in name] == [1, 1, 1]
    stored = fsspec.filesystem("s3").cat(bucket, recursive=True, on_error="omit")
    assert len(stored) > 100
    assert b"hunter2" not in b"".join([*stored.values(), (result.stdout + result.stderr).encode()])


def test_s3_inputs_and_a_stale_layer_on_s3(survey, bucket, tmp_path):
    images, catalog = survey
    s3 = fsspec.filesystem("s3")
    for _ in range(2):
        s3.put([str(p) for p in images.iterdir()], f"{bucket}/images/")
        s3.put([str(p) for p in catalog.iterdir()], f"{bucket}/catalog/")
        written = run(f"{bucket}/images", f"{bucket}/store", catalog=f"{bucket}/catalog").written
        assert written == run(images, tmp_path / "store", catalog=catalog).written
        assert_same(f"{bucket}/store", tmp_path / "store")
        save(images / "b.png", scene((1000, 900), seed=5)[0])
    assert written == ["b"]
    assert run(f"{bucket}/store", f"{bucket}/store").current == ["a", "b"]


def test_a_claim_on_s3_has_one_holder(bucket):
    assert [files.create(Location(f"{bucket}/claim")) for _ in range(2)] == [True, False]


def test_an_obsid_brings_its_label_and_joins_its_region(archive, image, tmp_path):
    archive.add(image)
    for _ in range(2):
        run(OBSID.lower(), tmp_path / "store")
    attrs = plain(tmp_path / "store", OBSID).attrs
    expected = {"roi_name": "Ithaca", "mars_year": 37, "ls": 209.25, "binning": 4, "map_scale": 1}
    assert expected.items() <= attrs.items()
    assert attrs.keys().isdisjoint({"estimated", "north_azimuth"})
    assert [len(gets) for gets in archive.gets.values()] == [1, 1]


def test_the_same_image_from_another_place_is_not_converted_again(archive, image, tmp_path):
    run(image, tmp_path / "store")
    url = archive.add(image)
    assert [run(url, tmp_path / "store").current for _ in range(2)] == [[OBSID]] * 2
    assert len(archive.gets[JP2]) == 1


@pytest.mark.parametrize("faults", [["cut", "cut"], [429], [503, 500], ["cut", 503]], ids=str)
@pytest.mark.parametrize("ranges", [True, False])
def test_passing_faults_are_waited_out(archive, image, tmp_path, faults, ranges):
    archive.faults[JP2], archive.ranges = list(faults), ranges
    run(archive.add(image, label=False), tmp_path / "store")
    run(image, tmp_path / "reference")
    assert_same(tmp_path / "store", tmp_path / "reference")
    resumed_at = archive.gets[JP2][-1][0]
    assert resumed_at == ranges * faults.count("cut") * (image.stat().st_size // 3)


def test_lasting_faults_fail_alone_and_a_rerun_mends_them(archive, tmp_path):
    causes = {
        404: "answered 404",
        429: "answered 429 Too Many Requests (tried 6 times)",
        503: "answered 503",
        "cut": "cut short",
        "page": "a web page",
        "unmarked page": "a web page",
    }
    archive.ranges, urls = False, []
    for number, fault in enumerate([None, *causes]):
        picture = save(tmp_path / "local" / f"{number}.png", scene((200, 200), number)[0])
        urls.append(archive.put(picture.name, picture.read_bytes()) + "?token=hunter2")
        archive.faults[picture.name] = [fault] * 99
    result = cli("run", *urls, "--out", tmp_path / "store", "--method", "isodata")
    assert result.returncode == 1
    errors = sorted(line for line in result.stderr.splitlines() if line.startswith("error"))
    for number, (error, cause) in enumerate(zip(errors, causes.values(), strict=True), start=1):
        assert error.startswith(f"error: {archive.url}/{number}.png: ")
        assert cause in error
    assert [path.name for path in (tmp_path / "store").glob("*.zarr")] == ["0.zarr"]
    assert "hunter2" not in result.stderr + p4dask.status(tmp_path / "store").to_csv()
    archive.faults.clear()
    run(urls, tmp_path / "store")
    run(tmp_path / "local", tmp_path / "reference")
    assert_same(tmp_path / "store", tmp_path / "reference")


def test_a_bad_new_version_loses_nothing_and_a_good_one_replaces(archive, image, tmp_path):
    store, url = tmp_path / "store", archive.add(image)
    run(url, store)
    before = plain(store, OBSID)
    archive.put(url.removeprefix(archive.url + "/"), image.read_bytes()[:-500])
    with pytest.raises(p4dask.P4daskError, match=f"^{url}: is truncated"):
        run(url, store)
    assert plain(store, OBSID).identical(before)
    archive.add(save(image, scene((500, 300))[0]))
    run(url, store)
    assert plain(store, OBSID).sizes["y"] == 500


def test_downloads_are_limited_across_workers(archive, tmp_path):
    for number in range(6):
        picture = save(archive.folder / "all" / f"{number} a.png", scene((40, 40), number)[0])
        archive.faults[picture.name] = ["slow"]
    arguments = ["--out", tmp_path / "store", "--method", "isodata", "--workers", 2]
    limit = {"DASK_P4DASK__DOWNLOAD__CONCURRENCY": "1"}
    result = cli("run", f"{archive.url}/all", *arguments, env=os.environ | limit)
    assert "6 written" in result.stderr
    assert archive.most_busy == 1


def test_a_dry_run_downloads_and_writes_nothing(archive, image, tmp_path):
    archive.add(image)
    result = cli("run", OBSID, "--out", tmp_path / "store", "--dry-run")
    assert result.returncode == 0, result.stderr
    assert f"Download: {image.stat().st_size / 1024:.2f} kiB" in result.stdout
    assert JP2 not in archive.gets
    assert not (tmp_path / "store").exists()


def test_a_server_that_is_down_is_named_without_credentials(tmp_path):
    host = f"127.0.0.1:{free_port()}"
    urls = [f"http://me:hunter2@{host}/{number}.png?token=hunter2" for number in range(3)]
    with pytest.raises(p4dask.P4daskError, match=f"{host}/2.png: no answer: Connection ref") as bad:
        run(urls, tmp_path)
    written = [(tmp_path / name).read_text() for name in snapshot(tmp_path)]
    assert "hunter2" not in json.dumps([describe(bad.value), str(bad.value), written])


def test_a_secret_in_a_buckets_url_is_not_repeated(s3_server, survey):
    with pytest.raises(p4dask.P4daskError) as caught:
        run(survey[0], "s3://me:hunter2/sesame@bucket/store")
    assert "hunter2" not in str(caught.value)
    assert "sesame" not in str(caught.value)


def test_a_bad_setting_is_named(archive, image, tmp_path):
    with (
        dask.config.set({"p4dask.download.backoff": "soon"}),
        pytest.raises(p4dask.P4daskError, match=r"p4dask\.download\.backoff is 'soon'"),
    ):
        run(archive.add(image), tmp_path / "store")

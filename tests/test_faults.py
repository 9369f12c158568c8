"""Real processes, killed or starved on cue. No partial layer may show, and a rerun mends all."""

import os
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import dask
import pytest

import p4dask
from p4dask.sources.locations import Location
from p4dask.store import files
from p4dask.store.arrays import StoredArray
from p4dask.store.claims import claim
from tests.helpers import plain, save, scene, write_survey
from tests.processes import assert_same, assert_whole, is_alive, listening, until, watched


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    """`large` is done in blocks and `small` as one task; `store` is an undisturbed run's."""
    folder = tmp_path_factory.mktemp("given")
    images, catalog = write_survey(folder, {"large": (4200, 1000), "small": (1300, 900)}, ".tif")
    p4dask.run(images, folder / "store", catalog=catalog, methods=["isodata"])
    return SimpleNamespace(images=images, catalog=catalog, store=folder / "store")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def command(given, store):
    options = ["--catalog", given.catalog, "--method", "isodata", "--workers", 2]
    return ["run", given.images, "--out", store, *options]


def rerun(given, store):
    with dask.config.set({"p4dask.claim-lapse": "0.2s"}):
        return p4dask.run(given.images, store, catalog=given.catalog, methods=["isodata"])


def kill(stage, *args, at):
    stage.cue(pause_at=at)
    process = stage.start(*args)
    stage.paused_worker(process)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def test_a_killed_worker_costs_only_time(stage, given, store, command):
    stage.cue(pause_at="large.zarr/image")
    process = stage.start(*command)
    with watched(store, given.store):
        worker = stage.paused_worker(process)
        assert listening(process) == {"127.0.0.1"}
        worker.kill()
        stage.cue()
        stage.finish(process)
    assert_same(store, given.store)


def test_a_job_killed_in_each_step_is_mended_by_the_next(stage, given, store, command, tmp_path):
    reference = shutil.copytree(given.store, tmp_path / "reference")
    p4dask.run(reference, reference)
    command += ["--workers", 1]
    for step in ("image", "catalog", "isodata", "cnn_probability"):
        kill(stage, *command, *["--method", "cnn"] * ("cnn" in step), at=f"large.zarr/{step}")
        assert step not in plain(store, "large")
        assert_whole(store, reference)
        assert p4dask.status(store)["state"][0] == "unfinished"
    shutil.rmtree(store / "small.zarr", ignore_errors=True)
    kill(stage, *command, at="small.zarr/counts/isodata")
    assert_whole(store, reference)
    with dask.config.set({"p4dask.claim-lapse": "0.2s"}):
        p4dask.run(given.images, store, catalog=given.catalog)
    assert_same(store, reference)


@pytest.mark.parametrize("layer", ["image", "catalog"])
def test_a_job_killed_while_replacing_a_stale_layer(stage, given, store, tmp_path, layer):
    images = shutil.copytree(given.images, tmp_path / "images")
    catalog = shutil.copytree(given.catalog, tmp_path / "catalog")
    if layer == "image":
        save(images / "large.tif", scene((4200, 1000), seed=7)[0])
    else:
        (catalog / "fan.csv").unlink()
    p4dask.run(images, store, catalog=catalog, methods=["isodata"])
    old = shutil.copytree(store, tmp_path / "old")
    shutil.copy(given.images / "large.tif", images)
    options = ["--catalog", given.catalog, "--method", "isodata", "--workers", 1]
    kill(stage, "run", images, "--out", store, *options, at=f"large.zarr/{layer}")
    assert layer not in plain(store, "large")
    assert_whole(store, old, given.store)
    rerun(SimpleNamespace(images=images, catalog=given.catalog), store)
    assert_same(store, given.store)


def test_a_kill_before_any_single_write_or_removal_is_mended(tmp_path, store, monkeypatch):
    """The store is copied at every such moment, while each of its layers is replaced."""
    images, catalog = write_survey(tmp_path, {"a": (1100, 120)})
    new = SimpleNamespace(images=images, catalog=catalog)
    rerun(new, store)
    old = shutil.copytree(store, tmp_path / "old")
    write_survey(tmp_path, {"unused": (9, 9), "a": (1200, 120)})
    (images / "unused.png").unlink()
    moments = []

    def after_a_copy(function):
        def call(*args):
            if ".zarr" in str(args[:1]):
                copy = tmp_path / f"moment{len(moments)}"
                moments.append(shutil.copytree(store / "a.zarr", copy / "a.zarr").parent)
            function(*args)

        return call

    remove_one = after_a_copy(files.remove)

    def remove(*locations):
        for location in locations:
            if Path(location.url).exists():
                remove_one(location)

    with monkeypatch.context() as patch, dask.config.set(scheduler="synchronous"):
        patch.setattr(files, "put", after_a_copy(files.put))
        patch.setattr(files, "remove", remove)
        patch.setattr(StoredArray, "__setitem__", after_a_copy(StoredArray.__setitem__))
        rerun(new, store)
    assert len(moments) > 50
    for moment in moments:
        assert_whole(moment, old, store)
    for moment in moments[::3]:
        rerun(new, moment)
        assert_same(moment, store)


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)], ids=["term", "^C"]
)
def test_a_signal_leaves_no_worker_and_no_claim(stage, given, store, command, send, number):
    stage.cue(pause_at="large.zarr/catalog")
    process = stage.start(*command)
    stage.paused_worker(process)
    family = process.children(recursive=True)
    send(process.pid, number)
    send(process.pid, number)
    assert "run the same command again" in stage.finish(process, 128 + number)
    until(lambda: not any(map(is_alive, family)), seconds=10)
    assert not list((store / ".p4dask/claims").iterdir())
    assert_whole(store, given.store)
    assert "failed" not in set(p4dask.status(store)["state"])
    rerun(given, store)
    assert_same(store, given.store)


def test_workers_do_not_outlive_a_killed_client(stage, command):
    stage.cue(pause_at="large.zarr/image")
    process = stage.start(*command)
    stage.paused_worker(process)
    family = process.children(recursive=True)
    process.kill()
    until(lambda: not any(map(is_alive, family)), seconds=30)


@pytest.fixture
def small_disk(store):
    store.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", store]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a small disk can be mounted only as root, on Linux")
    yield store
    subprocess.run(["umount", "--lazy", store], check=True)


def test_a_disk_that_fills_up(stage, given, small_disk, command):
    stage.cue(pause_at="large.zarr/isodata")
    process = stage.start(*command)
    stage.paused_worker(process)
    with suppress(OSError):
        (small_disk / "filler").write_bytes(bytes(40 * 2**20))
    stage.cue()
    assert "cannot write: No space left on device" in stage.finish(process, 1)
    assert_whole(small_disk, given.store)

    save(small_disk.parent / "new.tif", scene((2000, 1000))[0])
    with pytest.raises(p4dask.P4daskError, match=r"needs about \S+ MiB of disk space, and .* free"):
        p4dask.run(small_disk.parent / "new.tif", small_disk)
    (small_disk / "filler").unlink()
    rerun(given, small_disk)
    assert_same(small_disk, given.store)


def test_what_a_killed_conversion_left_of_its_truth_blocks_no_later_run(given, store, monkeypatch):
    def fail(*args):
        raise p4dask.P4daskError("unreadable")

    with monkeypatch.context() as patch:
        patch.setattr("p4dask.lazy.images.find_data", fail)
        with monkeypatch.context() as killed:
            killed.setattr("p4dask.jobs.execute._abandon", lambda *args: None)
            with pytest.raises(p4dask.P4daskError, match="unreadable"):
                rerun(given, store)
        assert (store / "small.zarr/truth").exists()
        with pytest.raises(p4dask.P4daskError, match="unreadable"):
            p4dask.run(given.images, store)
    rerun(given, store)
    assert_same(store, given.store)


def test_a_second_run_waits_for_the_first(stage, given, store, command):
    stage.cue(pause_at="large.zarr/image")
    first = stage.start(*command, DASK_P4DASK__CLAIM_LAPSE="20s")
    with watched(store, given.store):
        stage.paused_worker(first)
        second = stage.start(*command, "--workers", 1, DASK_P4DASK__CLAIM_LAPSE="20s")
        until(lambda: "large: waiting for another run" in second.log.read_text())
        stage.cue()
        stage.finish(first)
        assert "0 written, 2 up to date" in stage.finish(second)
    assert_same(store, given.store)


def test_a_stalled_run_that_wakes_after_a_takeover_spoils_nothing(stage, given, store, command):
    stage.cue(pause_at="large.zarr/image")
    stalled = stage.start(*command)
    stage.paused_worker(stalled)
    os.killpg(stalled.pid, signal.SIGSTOP)
    rerun(given, store)
    stage.cue()
    os.killpg(stalled.pid, signal.SIGCONT)
    assert "another took over" in stage.finish(stalled, 1)
    assert_same(store, given.store)


def test_a_run_may_stall_after_any_write_and_wake_too_late(tmp_path, monkeypatch):
    images, catalog = write_survey(tmp_path, {"a": (650, 840)}, ".tif")
    put, writes_left = files.put, 0

    def run(store, lapse):
        with dask.config.set({"p4dask.claim-lapse": lapse}):
            p4dask.run(images, store, catalog=catalog, methods=["isodata"], progress=False)

    def put_and_stall(file, data):
        nonlocal writes_left
        put(file, data)
        writes_left -= ".zarr/" in file.url
        if writes_left == 0 and ".zarr/" in file.url:
            run(store, "0.05s")

    run(tmp_path / "undisturbed", "1h")
    monkeypatch.setattr(files, "put", put_and_stall)
    for stall_after in count(1):
        store, writes_left = tmp_path / str(stall_after), stall_after
        with suppress(p4dask.P4daskError):
            run(store, "1h")
        assert_same(store, tmp_path / "undisturbed")
        if writes_left > 0:
            break
    assert stall_after > 15


def test_a_late_heartbeat_does_not_bring_a_lost_claim_back(store, monkeypatch):
    put, (stalled, wake, woken) = files.put, (threading.Event() for _ in range(3))
    main = threading.current_thread()

    def slow_first_beat(file, data):
        if late := threading.current_thread() is not main and not stalled.is_set():
            stalled.set()
            wake.wait(60)
        put(file, data)
        if late:
            woken.set()

    monkeypatch.setattr(files, "put", slow_first_beat)
    taking = partial(claim, Location.of(store), "a", threading.Event())
    with dask.config.set({"p4dask.claim-lapse": "0.2s"}), taking() as first:
        assert stalled.wait(60)
        with taking():
            pass
        wake.set()
        assert woken.wait(60)
        with pytest.raises(p4dask.P4daskError, match="is not this run's claim"):
            first.check()


def test_a_task_that_was_started_again_voids_its_first_attempt(store):
    with claim(Location.of(store), "a", threading.Event()) as held:
        first = held.take_turn()
        first.check()
        held.take_turn().check()
        with pytest.raises(p4dask.P4daskError, match="is not this run's claim"):
            first.check()


def test_an_observation_that_always_kills_its_worker_fails_alone(stage, given, store, command):
    stage.cue(die_on="small.tif")
    process = stage.start(*command, DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES="1")
    with watched(store, given.store):
        assert "small.tif: killed its worker every time" in stage.finish(process, 1)
    assert p4dask.status(store)["state"].tolist() == ["done", "failed"]
    assert rerun(given, store).written == ["small"]
    assert_same(store, given.store)

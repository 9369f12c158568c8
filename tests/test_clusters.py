"""Shards, other people's clusters, and plans that do not fit."""

import os
import re
import subprocess
import sys

import dask
import pytest

import p4dask
from p4dask.clusters import batch, needs, queues
from p4dask.clusters.needs import Needs
from p4dask.clusters.placement import Placement
from tests.helpers import cli, free_port, save, scene, snapshot
from tests.processes import assert_same, until


def test_two_shards_at_once_equal_one_run(stage, demo, tmp_path):
    command = ["run", demo.images, "--out", tmp_path, "--catalog", demo.catalog, "--workers", 1]
    shards = [stage.start(*command, "--shard", f"{index}/2") for index in (1, 2)]
    written = [int(re.search(r"(\d) written", stage.finish(shard))[1]) for shard in shards]
    assert sorted(written) == [1, 2]
    assert_same(tmp_path, demo.store)


@pytest.mark.parametrize("indices", [range(3), range(1, 4)], ids=["from 0", "from 1"])
def test_shards_miss_nothing_though_the_inputs_grow(tmp_path, indices):
    names, written = [f"n{number}" for number in range(9)], []
    for name in names:
        save(tmp_path / f"in/{name}.png", scene((20, 20))[0])
    for index in indices:
        written += p4dask.run(
            tmp_path / "in", tmp_path / "out", methods=[], shard=(index, 3)
        ).written
        save(tmp_path / f"in/a{index}.png", scene((20, 20))[0])
    assert sorted(name for name in written if name in names) == names


def test_one_more_observation_touches_only_itself(tmp_path):
    for number in range(12):
        save(tmp_path / f"in/{number}.png", scene((20, 20), number)[0])
    p4dask.run(tmp_path / "in", tmp_path / "out", methods=["isodata"])
    before = snapshot(tmp_path / "out")
    save(tmp_path / "in/new.png", scene((20, 20))[0])
    assert p4dask.run(tmp_path / "in", tmp_path / "out", methods=["isodata"]).written == ["new"]
    changed = snapshot(tmp_path / "out").items() ^ before.items()
    assert {name.partition("/")[0] for name, _ in changed} == {"new.zarr"}


@pytest.fixture
def dask_command():
    started = []

    def start(*args):
        local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *map(str, args), *local]
        started.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_joining_a_running_cluster(stage, dask_command, survey, tmp_path):
    port, file = free_port(), tmp_path / "scheduler.json"
    scheduler = dask_command("scheduler", "--port", port, "--scheduler-file", file)
    until(file.exists)
    address = f"tcp://127.0.0.1:{port}"
    command = ["run", survey[0], "--catalog", survey[1], "--method", "isodata", "--out"]

    alone = stage.start(
        *command, tmp_path / "a", "--scheduler", address, DASK_P4DASK__WORKER_TIMEOUT="2s"
    )
    assert "no worker connected for 2 seconds" in stage.finish(alone, 1)

    dask_command("worker", address, "--no-nanny", "--nthreads", 2, "--memory-limit", "3GB")
    stage.finish(stage.start(*command, tmp_path / "a", "--scheduler", file))
    p4dask.run(survey[0], tmp_path / "b", catalog=survey[1], methods=["isodata"])
    assert_same(tmp_path / "a", tmp_path / "b")

    dask_command("worker", address, "--no-nanny", "--memory-limit", "300MB")
    claims = tmp_path / "c/.p4dask/claims"
    claims.mkdir(parents=True)
    (claims / "a.0").touch()  # keeps the run waiting
    waiting = {"DASK_P4DASK__CLAIM_LAPSE": "5m", "DASK_SCHEDULER_ADDRESS": address}
    refused = stage.finish(stage.start(*command, tmp_path / "c", **waiting), 1)
    assert re.search(r"needs about \S+ MiB of memory per worker, and the limit is 286", refused)
    assert scheduler.poll() is None


def test_a_scheduler_that_dies_or_never_was(stage, dask_command, survey, tmp_path):
    port = free_port()
    command = ["run", survey[0], "--out", tmp_path / "out", "--scheduler", f"127.0.0.1:{port}"]
    hasty = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "2s"}
    assert "no Dask scheduler answers" in stage.finish(stage.start(*command, **hasty), 1)
    scheduler = dask_command("scheduler", "--port", port, "--scheduler-file", tmp_path / "file")
    until((tmp_path / "file").exists)
    process = stage.start(*command, **hasty)
    until(lambda: "waiting for workers" in process.log.read_text())
    scheduler.kill()
    assert "the scheduler was lost" in stage.finish(process, 1)


def test_a_dry_run_states_the_work_and_a_plan_that_cannot_fit_is_refused(demo, tmp_path):
    command = ["run", demo.images, "--out", tmp_path / "store", "--catalog", demo.catalog]
    result = cli(*command, "--dry-run")
    assert re.search(r"ESP_000002_0950 +4.9 +image truth isodata cnn counts", result.stdout)
    stated = float(re.search(r"Disk: about (\S+) MiB", result.stdout)[1]) * 2**20
    used = sum(path.stat().st_size for path in demo.store.rglob("*") if path.is_file())
    assert 0.5 < stated / used < 2
    assert re.search(r"Memory: about \S+ [MG]iB per worker", result.stdout)
    for options in (["--dry-run"], []):
        result = cli(*command, *options, env=os.environ | {"SLURM_MEM_PER_NODE": "768"})
        assert result.returncode == 1
        assert re.search(r"needs about \S+ [MG]iB .* and the limit is \S+ MiB", result.stderr)
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, (64, 256)),
        ({"SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_CPU": "2048"}, (4, 8)),
        ({"SLURM_CPUS_PER_TASK": "2", "SLURM_MEM_PER_NODE": "0"}, (2, 256)),
        ({"PBS_JOBID": "1.server", "NCPUS": "8"}, (8, 256)),
    ],
)
def test_workers_fit_the_allocation_and_not_the_node(monkeypatch, variables, expected):
    monkeypatch.setattr(needs, "CPU_COUNT", 64)
    monkeypatch.setattr(needs, "MEMORY_LIMIT", 256 * 2**30)
    monkeypatch.setattr(os, "environ", variables)
    assert needs.allocation() == (expected[0], expected[1] * 2**30)


def test_with_no_cluster_there_are_as_many_threads_as_memory_holds(monkeypatch):
    monkeypatch.setattr(needs, "allocation", lambda: (16, 8 * 10**9))
    for task_bytes, threads in ((10**8, 16), (2 * 10**9, 3), (9 * 10**9, 1)):
        with Placement().start(needs.Needs(10**9, task_bytes)):
            assert dask.config.get("num_workers") == threads


def test_a_batch_job_has_as_many_workers_as_its_memory_holds():
    with dask.config.set({"jobqueue.pbs.cores": 16, "jobqueue.pbs.memory": "10GB"}):
        shape = batch.shape("pbs", 10, Needs(10**9, 10**9))
        assert (shape.jobs, shape.workers) == (3, 4)
        with pytest.raises(p4dask.P4daskError, match=r"Raise jobqueue\.pbs\.memory"):
            batch.shape("pbs", 10, Needs(10**9, 10**10))


@pytest.fixture
def pbs(tmp_path, monkeypatch):
    """Stand-ins for PBS's commands, which run each job at once as a process."""
    scripts = {
        "qsub": 'cp "$1" $0.job; setsid bash $0.job >/dev/null 2>&1 & echo $!.server',
        "qdel": "kill -- -$1",
        "qstat": """echo 'Job id    Name    User  Time Use S Queue'
            for id; do if kill -0 $id; then echo "$id.server  p4dask  me  00:00:01 R workq"
            else echo "qstat: Unknown Job Id $id.server" >&2; status=153; fi; done; exit $status""",
    }
    for name, body in scripts.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return tmp_path / "qsub.job"


def test_pbs_through_stand_ins(pbs, survey, tmp_path):
    config = {"interface": "lo", "shared-temp-directory": str(tmp_path), "walltime": "02:00:00"}
    with dask.config.set({f"jobqueue.pbs.{key}": value for key, value in config.items()}):
        outcome = p4dask.run(survey[0], tmp_path / "out", methods=[], cluster="pbs", workers=1)
    assert outcome.written == ["a", "b"]
    assert re.search(r"(?s)walltime=02:00:00.* tls://127.0.0.1.*--lifetime 6900s", pbs.read_text())
    assert list(queues.states("pbs", [str(os.getpid()), "99999999"])) == [str(os.getpid())]

"""Real SLURM jobs, on the one-node cluster that `.ci/start-slurm` starts."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import p4dask
from tests.helpers import write_survey
from tests.processes import assert_same, is_alive, listening, until, watched


def is_the_test_cluster():
    """Never a site's own, where these jobs would cost someone's allocation."""
    conf = Path(os.environ.get("SLURM_CONF", ""))
    return conf.is_file() and "ClusterName=p4dask" in conf.read_text()


pytestmark = pytest.mark.skipif(
    not is_the_test_cluster(), reason="no test SLURM: run .ci/start-slurm, and set SLURM_CONF"
)


class Slurm:
    def __init__(self, stage):
        self.stage, self.name = stage, os.urandom(4).hex()
        self.home = stage.folder / "home"

    def start(self, *args, env=(), **config):
        config = {"name": self.name, "interface": "lo"} | config
        settings = {f"DASK_JOBQUEUE__SLURM__{key.upper()}": repr(v) for key, v in config.items()}
        settings |= {"HOME": str(self.home), **dict(env)}
        return self.stage.start("run", *args, "--cluster", "slurm", **settings)

    def jobs(self, states="PD,R"):
        command = ["squeue", "-h", "--name", self.name, "--states", states, "--format", "%T"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


@pytest.fixture
def slurm(stage):
    slurm = Slurm(stage)
    yield slurm
    left = slurm.jobs()
    subprocess.run(["scancel", "--name", slurm.name], check=True)
    assert not left
    assert not list(slurm.home.glob(".p4dask*"))


@pytest.fixture
def small(survey, tmp_path):
    return [survey[0], "--out", tmp_path / "store", "--method", "isodata", "--workers", 1]


def test_the_demo_through_slurm_jobs_equals_a_local_run(stage, slurm, demo, tmp_path):
    stage.cue(pause_at="/image")
    arguments = [demo.images, "--out", tmp_path, "--catalog", demo.catalog, "--workers", 2]
    process = slurm.start(*arguments, cores=2, memory="5GB")
    nanny = stage.paused_worker(process).parent()
    assert re.search(r"tls://.* --memory-limit 2.33GiB --nworkers 2", " ".join(nanny.cmdline()))
    assert listening(nanny) == listening(process) == {"127.0.0.1"}
    stage.cue()
    stage.finish(process)
    assert_same(tmp_path, demo.store)
    until(lambda: not is_alive(nanny), seconds=30)


def test_the_array_job_of_deploy_equals_a_local_run(demo, tmp_path):
    script = Path(__file__).parents[1] / "deploy/slurm-array.sh"
    options = ["--wait", "--array=0-1", "--cpus-per-task=1", "--mem=3G"]
    arguments = [demo.images, "--out", tmp_path / "store", "--catalog", demo.catalog]
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = ["sbatch", *options, script, *arguments]
    subprocess.run(command, cwd=tmp_path, env=os.environ | path, check=True)
    assert len(list(tmp_path.glob("p4dask-*.log"))) == 2
    assert_same(tmp_path / "store", demo.store)


@pytest.mark.parametrize(
    ("ending", "extra"), [("COMPLETED", []), ("TIMEOUT", ["--lifetime", "1h"])]
)
def test_jobs_are_replaced_at_their_walltime(stage, slurm, tmp_path, ending, extra):
    """Workers retire by themselves; told not to, they are killed by SLURM."""
    images, catalog = write_survey(tmp_path, {"large": (4200, 1000), "small": (700, 900)}, ".tif")
    store, reference = tmp_path / "store", tmp_path / "reference"
    p4dask.run(images, reference, catalog=catalog, methods=["isodata"])
    stage.cue(pause_at="large.zarr/isodata" if extra else "small.zarr/catalog")
    arguments = [
        images,
        "--out",
        store,
        "--catalog",
        catalog,
        "--method",
        "isodata",
        "--workers",
        1,
    ]
    process = slurm.start(
        *arguments, walltime="00:01:00" if extra else "00:02:00", worker_extra_args=extra
    )
    worker = stage.paused_worker(process)
    until(lambda: not is_alive(worker))
    stage.cue()
    with watched(store, reference):
        stage.finish(process)
    assert ending in slurm.jobs("all")
    assert_same(store, reference)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_cancels_running_and_queued_jobs(stage, slurm, small, number):
    stage.cue(pause_at="/image")
    process = slurm.start(*small, "--workers", 3, job_extra_directives=["--dependency=singleton"])
    worker = stage.paused_worker(process)
    assert sorted(slurm.jobs()) == ["PENDING", "PENDING", "RUNNING"]
    os.killpg(process.pid, number)
    stage.finish(process, 128 + number)
    assert not slurm.jobs()
    until(lambda: not is_alive(worker), seconds=30)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"queue": "absent"}, "sbatch refused the job: .*invalid partition"),
        ({"walltime": "9-00:00:00"}, "can never start: PartitionTimeLimit"),
        ({"queue": "closed"}, "in 20 seconds .* waits: PartitionDown"),
        ({"python": "/no/python"}, "ended before its worker connected.* /no/python: No such file"),
        ({"job_script_prologue": ["sleep 600"]}, "ran for 3 seconds, and no worker reached tls:"),
    ],
    ids=["refused", "hopeless", "queued", "dead", "silent"],
)
def test_workers_that_never_come_end_in_a_cause(stage, slurm, small, config, cause):
    hasty = {"DASK_P4DASK__WORKER_TIMEOUT": "3s", "DASK_P4DASK__QUEUE_TIMEOUT": "20s"}
    text = stage.finish(slurm.start(*small, env=hasty, **config), 1)
    assert re.search(f"error: .*{cause}", text), text

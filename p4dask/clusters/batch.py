"""A cluster of SLURM or PBS jobs, set by dask-jobqueue's own configuration."""

import importlib
import logging
import math
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
from dask.utils import parse_bytes
from distributed import Client, Security

from p4dask.clusters.crew import Crew
from p4dask.clusters.local import DASHBOARD, WORKER_CONFIG
from p4dask.clusters.needs import Needs
from p4dask.clusters.queues import walltime_seconds
from p4dask.errors import P4daskError, describe
from p4dask.settings import setting

# On import, dask-jobqueue makes Ctrl-C end the process silently, with the status of a success.
_on_interrupt = signal.getsignal(signal.SIGINT)
dask_jobqueue = importlib.import_module("dask_jobqueue")
signal.signal(signal.SIGINT, _on_interrupt)

_CLUSTERS: dict[str, Any] = {"slurm": dask_jobqueue.SLURMCluster, "pbs": dask_jobqueue.PBSCluster}
_ROLES = ("scheduler", "client", "worker")
_USUAL_JOBS = 8
_USUAL_BYTES_PER_CORE = 3 * 2**30
_SHORTEST_WALLTIME = 60


@dataclass(frozen=True)
class Shape:
    """How many `jobs`, and each one's cores, bytes, single-threaded workers and seconds."""

    jobs: int
    cores: int
    memory: int
    workers: int
    walltime: float


def shape(kind: str, workers: int | None, needs: Needs) -> Shape:
    """Jobs as configured, with as many workers in each as its cores and its memory allow."""
    config = _config(kind)
    try:
        cores = int(config["cores"] or 1)
        usual = cores * max(_USUAL_BYTES_PER_CORE, needs.per_worker())
        memory = parse_bytes(config["memory"] or usual)
        each = int(config["processes"] or max(min(cores, memory // needs.per_worker()), 1))
    except (ValueError, TypeError, AttributeError) as error:
        raise P4daskError(f"jobqueue.{kind}: cores, processes or memory: {error}") from None
    each = min(each, workers or each)
    needs.check(memory // each, f"Raise jobqueue.{kind}.memory in Dask's configuration.")
    walltime = walltime_seconds(kind, config["walltime"])
    if walltime < _SHORTEST_WALLTIME:
        raise P4daskError(f"jobqueue.{kind}.walltime must be at least a minute.")
    jobs = math.ceil((workers or min(_USUAL_JOBS * each, needs.tasks)) / each)
    return Shape(jobs, cores, memory, each, walltime)


@contextmanager
def batch_cluster(kind: str, workers: int | None, needs: Needs) -> Iterator[Crew]:
    """A scheduler in this process, and jobs that are all cancelled when the context ends."""
    size, config = shape(kind, workers, needs), _config(kind)
    submit = _CLUSTERS[kind].job_cls.submit_command
    if not shutil.which(submit):
        raise P4daskError(f"{submit} was not found. Run --cluster {kind} where you submit jobs.")
    with ExitStack() as stack:
        shared = stack.enter_context(_shared_folder(config["shared_temp_directory"]))
        logs = Path(config["log_directory"] or shared).expanduser().absolute()
        try:
            cluster = _CLUSTERS[kind](
                security=_security(shared),
                log_directory=str(logs),
                scheduler_options={"dashboard_address": DASHBOARD}
                | _keyed(config["scheduler_options"]),
                silence_logs=logging.CRITICAL,
                **_job_options(size, config),
            )
        except (ValueError, RuntimeError, OSError, TypeError) as error:
            raise P4daskError(f"The {kind} cluster cannot start: {describe(error)}") from None
        client = stack.enter_context(Client(stack.enter_context(cluster)))
        crew = Crew(client, needs, kind, size.jobs, logs)
        stack.callback(crew.dismiss)
        yield crew


def _job_options(size: Shape, config: dict[str, Any]) -> dict[str, Any]:
    arguments = ["--nthreads", "1", "--no-dashboard", "--dashboard-address", DASHBOARD]
    if size.walltime < math.inf:
        # Time to start up, to wait 30 s for a running task, and to hand results over. Staggered, so
        # that others are there for them.
        margin = min(max(size.walltime / 5, 60), 300, size.walltime / 2)
        arguments += ["--lifetime", f"{size.walltime - margin:.0f}s"]
        arguments += ["--lifetime-stagger", f"{margin / 8:.0f}s"]
    exports = [
        f"export DASK_{key.upper().replace('.', '__').replace('-', '_')}={value}"
        for key, value in WORKER_CONFIG.items()
    ]
    return {
        "cores": size.cores,
        "memory": size.memory,
        "processes": size.workers,
        "job_name": "p4dask" if config["name"] == "dask-worker" else config["name"],
        "job_script_prologue": [*exports, *config["job_script_prologue"]],
        "worker_extra_args": [*arguments, *config["worker_extra_args"]],
    }


def _config(kind: str) -> dict[str, Any]:
    return _keyed(dask.config.get(f"jobqueue.{kind}"))


def _keyed(section: dict[str, Any]) -> dict[str, Any]:
    """Dask keeps a key with hyphens or with underscores, whichever it met first."""
    return {key.replace("-", "_"): value for key, value in section.items()}


def _security(shared: Path) -> Security | None:
    """The certificates of Dask's configuration, else a new one that both sides must show."""
    if dask.config.get("distributed.comm.tls.ca-file", None):
        return Security(require_encryption=True)
    if not setting("tls"):
        return None
    made = Security.temporary().get_tls_config_for_role("worker")
    files: dict[str, str] = {}
    for part in ("key", "cert"):
        (shared / part).touch(mode=0o600)
        (shared / part).write_text(made[part])
        files |= {f"tls_{role}_{part}": str(shared / part) for role in _ROLES}
    return Security(require_encryption=True, tls_ca_file=str(shared / "cert"), **files)


@contextmanager
def _shared_folder(configured: str | None) -> Iterator[Path]:
    """A private folder for keys and logs that the nodes can reach, as they cannot our /tmp."""
    parent = Path(os.path.expandvars(configured or "~")).expanduser()
    try:
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=".p4dask-cluster-", dir=parent))
    except OSError as error:
        raise P4daskError(
            f"{describe(error)}. Set shared-temp-directory to a folder that all nodes see."
        ) from None
    try:
        yield folder
    finally:
        with suppress(OSError):
            shutil.rmtree(folder)

"""Where a job is to run, as its user asked."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import dask
from dask.utils import format_bytes
from distributed import Client, get_client
from distributed.utils import silence_logging_cmgr

from p4dask.clusters import local
from p4dask.clusters.needs import Needs
from p4dask.clusters.watch import Cluster, OthersCluster
from p4dask.errors import P4daskError, describe
from p4dask.settings import seconds_setting

KINDS = ("local", "slurm", "pbs")


@dataclass(frozen=True)
class Placement:
    """A `cluster` of one of the `KINDS` to start, or a `scheduler` to join.

    With neither, work runs on the active Dask client, or else in this process.
    """

    cluster: str | None = None
    scheduler: str | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        if self.cluster not in (None, *KINDS):
            raise P4daskError(f"The cluster is {self.cluster!r}, and must be {' or '.join(KINDS)}.")
        if self.scheduler and (self.cluster or self.workers):
            raise P4daskError("--scheduler joins a cluster as it is: drop --cluster and --workers.")
        if self.workers is not None and self.workers < 1:
            raise P4daskError(f"The number of workers is {self.workers}, and must be at least 1.")

    @classmethod
    def of(cls, cluster: str | None, workers: int | None) -> "Placement":
        """From a function's arguments, where asking for workers asks for a cluster."""
        return cls(cluster or (None if workers is None else "local"), None, workers)

    def check(self, needs: Needs) -> str:
        """Say what workers there would be, or refuse them as too small. Nothing is started."""
        if self.scheduler:
            with _joined(self.scheduler, needs) as cluster:
                return f"{cluster.tend()} threads now at {cluster.address}"
        if self.cluster in (None, "local"):
            workers, memory = local.size(self.workers, needs)
            return f"{workers} on this machine, with {format_bytes(memory)} each"
        from p4dask.clusters.batch import shape

        jobs = shape(str(self.cluster), self.workers, needs)
        each = format_bytes(jobs.memory // jobs.workers)
        return f"{jobs.jobs * jobs.workers} in {jobs.jobs} {self.cluster} jobs, with {each} each"

    @contextmanager
    def start(self, needs: Needs) -> Iterator[Cluster | None]:
        """The cluster, for the length of the context; None for this process."""
        with ExitStack() as stack:
            cluster: Cluster | None = None
            if self.scheduler:
                cluster = stack.enter_context(_joined(self.scheduler, needs))
            elif self.cluster == "local":
                cluster = stack.enter_context(local.local_cluster(self.workers, needs))
            elif self.cluster:
                from p4dask.clusters.batch import batch_cluster

                cluster = stack.enter_context(batch_cluster(self.cluster, self.workers, needs))
            else:
                with suppress(ValueError):  # its owner can see it, and may be waiting in a queue
                    cluster = OthersCluster(get_client(), needs)
            if cluster is None and not dask.config.get("num_workers", None):
                stack.enter_context(dask.config.set(num_workers=needs.threads()))
            yield cluster


@contextmanager
def _joined(scheduler: str, needs: Needs) -> Iterator[Cluster]:
    """`scheduler` is an address, or the file in which dask-mpi and others leave one."""
    is_file = scheduler.endswith(".json") or Path(scheduler).is_file()
    if is_file and not Path(scheduler).is_file():  # Dask would wait for it for ever
        raise P4daskError(f"{scheduler}: no such scheduler file.")
    with silence_logging_cmgr(logging.CRITICAL):
        try:
            client = Client(scheduler_file=scheduler) if is_file else Client(scheduler)
        except (OSError, ValueError, TypeError, RuntimeError, KeyError) as error:
            raise P4daskError(
                f"{scheduler}: no Dask scheduler answers: {describe(error)}. For TLS, set "
                "distributed.comm.tls in Dask's configuration."
            ) from None
        with client:
            yield OthersCluster(client, needs, seconds_setting("worker-timeout"))

"""Watching a cluster, so that a run ends with a cause rather than waits for ever."""

import logging
import math
import time
from importlib.metadata import version
from typing import Any

from distributed import Client

from p4dask.clusters.needs import Needs
from p4dask.errors import P4daskError, describe

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 1
_ANSWER_SECONDS = 60

Workers = dict[str, dict[str, Any]]


class Cluster:
    """A client whose workers must fit `needs`, and be absent for at most `patience` seconds."""

    def __init__(self, client: Client, needs: Needs, patience: float = math.inf) -> None:
        self.client, self.needs, self.patience = client, needs, patience
        self.address = client.scheduler.address
        self._threads, self._looked = 0, -math.inf
        self._had_workers, self._announced = time.monotonic(), False
        self._vetted: set[str] = set()

    def tend(self, done: float = 0) -> int:
        """Call this often: it gives the threads at work, or raises if the run cannot go on.

        `done` is any measure of the work finished so far.
        """
        if time.monotonic() - self._looked >= _SECONDS_BETWEEN_LOOKS:
            workers = self.check_scheduler()
            self._vet({key: workers[key] for key in workers.keys() - self._vetted})
            at_work = [each for each in workers.values() if each["status"] == "running"]
            self._threads = sum(each["nthreads"] for each in at_work)
            self._keep_staffed(workers, done)
            self._looked = time.monotonic()
        return self._threads

    def check_scheduler(self) -> Workers:
        try:
            if self.client.status != "running":
                raise OSError("the connection closed")
            identity = self.client.scheduler.identity
            answer = self.client.sync(identity, n_workers=-1, callback_timeout=_ANSWER_SECONDS)
        except (OSError, RuntimeError, AttributeError) as error:
            raise P4daskError(
                f"{self.address}: the scheduler was lost ({describe(error)}). What is finished is "
                "kept: run the same command again."
            ) from None
        return answer["workers"]

    def _keep_staffed(self, workers: Workers, done: float) -> None:
        if self._threads:
            self._had_workers = time.monotonic()
            return
        absent = time.monotonic() - self._had_workers
        if absent > self.patience:
            cause = "every worker is paused, short of memory" if workers else "no worker connected"
            raise P4daskError(
                f"{self.address}: {cause} for {self.patience:g} seconds. Check that workers start "
                "and reach this address, or raise the setting p4dask.worker-timeout."
            )
        if absent > 10 and not self._announced:
            self._announced = True
            log.info("%s: waiting for workers", self.address)

    def _vet(self, workers: Workers) -> None:
        for address, worker in workers.items():
            remedy = f"Give {address} more memory, or fewer than its {worker['nthreads']} threads."
            if worker["memory_limit"]:
                self.needs.check(worker["memory_limit"], remedy, worker["nthreads"])
        self._vetted |= workers.keys()


class OthersCluster(Cluster):
    """One that p4dask did not start, whose workers may have another p4dask, or none."""

    def _vet(self, workers: Workers) -> None:
        super()._vet(workers)
        if workers:
            ours = version("p4dask")
            answers = self.client.run(version, "p4dask", workers=list(workers), on_error="return")
            for address, theirs in answers.items():
                if theirs != ours and isinstance(theirs, str | ImportError):
                    found = f"p4dask {theirs}" if isinstance(theirs, str) else "no p4dask"
                    raise P4daskError(f"{address}: this worker has {found}. Install {ours} on it.")

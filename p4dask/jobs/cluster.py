"""The Dask cluster that the commands run on."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT

LOOPBACK = "127.0.0.1"
WORKER_BYTES = 3 * 10**9


@contextmanager
def local_client(workers: int | None) -> Iterator[Client]:
    """Single-threaded worker processes: by default one per core, as far as memory allows."""
    workers = workers or max(min(CPU_COUNT, MEMORY_LIMIT // WORKER_BYTES), 1)
    # Dask has no authentication, and its dashboards listen on every interface unless told.
    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=MEMORY_LIMIT // workers,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            silence_logs=logging.CRITICAL,  # a task's error is reported once, by the job
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client

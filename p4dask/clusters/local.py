"""A cluster of this machine's own processes."""

import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker

import dask
from distributed import Client, LocalCluster

from p4dask.clusters.needs import Needs, allocation
from p4dask.clusters.watch import Cluster
from p4dask.settings import seconds_setting

# Dask has no authentication, and its dashboards listen on every interface unless told.
LOOPBACK = "127.0.0.1"
DASHBOARD = f"{LOOPBACK}:0"

# A worker with one thread gains nothing by pausing, and would wait for ever for its libraries'
# memory to be freed. Nor should a decoded window be spilt while the next is decoded.
WORKER_CONFIG = {
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.spill": False,
    "p4dask.one-gpu-each": True,
}

# Dask's own profiling and timers, for a dashboard that few watch, would take a tenth of the CPU.
_QUIET = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "2s",
}
# A window that waits behind another keeps that one in memory, and cannot go to an idle worker.
_ONE_AT_A_TIME = {
    "distributed.scheduler.worker-saturation": 1.0,
    "distributed.scheduler.work-stealing-interval": "100ms",
}
# With Dask's setting of glibc, every Zarr chunk and tensor is new memory, taken a page at a time.
_ALLOCATOR = {
    "MALLOC_TRIM_THRESHOLD_": 2**25,
    "MALLOC_MMAP_THRESHOLD_": 2**22,
    "MALLOC_ARENA_MAX": 1,
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}
# Every worker compiles its kernels. The next level takes a third longer, and they run no faster.
_COMPILER = {"NUMBA_OPT": 2}
_ENVIRON = "distributed.nanny.pre-spawn-environ"

_CLIENT_BYTES = 400 * 10**6


def size(workers: int | None, needs: Needs) -> tuple[int, int]:
    """How many workers, by default one per core as far as memory allows, and the bytes for each."""
    cores, memory = allocation()
    memory = max(memory - _CLIENT_BYTES, 0)
    workers = workers or max(min(cores, memory // needs.per_worker(), needs.tasks), 1)
    fewer = f"Use fewer than {workers} workers" if workers > 1 else "Ask for more memory"
    needs.check(memory // workers, f"{fewer}, or fewer --block-rows.")
    return workers, memory // workers


@contextmanager
def local_cluster(workers: int | None = None, needs: Needs | None = None) -> Iterator[Cluster]:
    """Single-threaded worker processes that listen on loopback only."""
    needs = needs or Needs()
    workers, memory = size(workers, needs)
    environ = {_ENVIRON: _COMPILER | dask.config.get(_ENVIRON) | _ALLOCATOR}
    with dask.config.set(WORKER_CONFIG | _QUIET | _ONE_AT_A_TIME | environ), ExitStack() as stack:
        with _deaf_to_ctrl_c():
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                memory_limit=memory,
                host=LOOPBACK,
                dashboard_address=DASHBOARD,
                worker_dashboard_address=DASHBOARD,
                silence_logs=logging.CRITICAL,  # a task's error is reported once, by the job
            )
            client = stack.enter_context(Client(stack.enter_context(cluster)))
        yield Cluster(client, needs, seconds_setting("worker-timeout"))


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Hold Ctrl-C back here, and for good from the threads started here and the workers they start.

    A terminal sends it to every process, and workers must be stopped in order, not restarted.
    """
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    resource_tracker.ensure_running()  # when it starts, it lets signals through again
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)

"""Doing a job's work: many observations, a bounded number at a time, each failing alone."""

import logging
import threading
from collections import deque
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial

from distributed import KilledWorker

from p4dask.clusters.watch import Cluster
from p4dask.errors import P4daskError, Stopped, describe
from p4dask.jobs.costs import SMALL_PIXELS
from p4dask.jobs.prepare import Job, Outcome, Work
from p4dask.jobs.progress import Progress
from p4dask.jobs.requests import Request
from p4dask.jobs.runner import Runner
from p4dask.jobs.steps import advance, advance_alone
from p4dask.store import failures
from p4dask.store.claims import Claim, ClaimLost, claim
from p4dask.store.manifest import IMAGE, read_manifest
from p4dask.store.writer import Writer

log = logging.getLogger(__name__)

_MOST_IN_FLIGHT = 256


def execute(job: Job, cluster: Cluster | None, show_progress: bool) -> Outcome:
    """Do a job's work. Failures are in the outcome, and on record in the store."""
    outcome = job.outcome
    for name in failures.read(job.store).keys() & set(outcome.current):
        failures.clear(job.store, name)
    for name, message in outcome.failed.items():
        failures.record(job.store, name, message)
    if job.work:
        with Progress({w.request.name: w.cost.seconds for w in job.work}, show_progress) as shown:
            _work_through(job, cluster, shown)
    outcome.written.sort()
    outcome.failed |= job.unreadable
    return outcome


def _work_through(job: Job, cluster: Cluster | None, progress: Progress) -> None:
    # A worker's death is blamed on every task that it held, so the suspects are tried again alone.
    queue, suspects = deque(job.work), deque[Work]()
    running: dict[Future[bool], tuple[Work, bool]] = {}
    stop, client = threading.Event(), cluster.client if cluster else None

    def start(work: Work, alone: bool) -> None:
        runner = Runner(client, None, stop, partial(progress.advance, work.request.name))
        running[pool.submit(_process, work, runner)] = work, alone

    with ThreadPoolExecutor(_MOST_IN_FLIGHT, "p4dask") as pool:
        try:
            while queue or suspects or running:
                # One graph for a whole survey would swamp the scheduler. With no worker yet,
                # nothing starts: its claim would hold up other runs while ours waits in a queue.
                threads = cluster.tend(progress.done) if cluster else 1
                limit = min(2 * threads + 1 if client else 1, _MOST_IN_FLIGHT) if threads else 0
                while queue and len(running) < limit:
                    start(queue.popleft(), alone=False)
                if limit and not running:
                    start(suspects.popleft(), alone=True)
                if not running:
                    stop.wait(0.2)
                for future in wait(running, timeout=0.5, return_when=FIRST_COMPLETED).done:
                    work, alone = running.pop(future)
                    if future.exception() and cluster:
                        cluster.check_scheduler()  # its loss is no fault of this observation's
                    if isinstance(future.exception(), KilledWorker) and not alone:
                        suspects.append(work)
                    else:
                        _record(job, work.request, future)
                        progress.finish(work.request.name)
        finally:
            stop.set()


def _process(work: Work, runner: Runner) -> bool:
    request, written = work.request, False
    with claim(request.store, request.name, runner.stop) as held:
        try:
            if request.source is not None and not request.source.is_local:
                written = runner.call(advance_alone, request, held)
                runner.report(IMAGE, 1)
                request = replace(request, source=None)
            elif runner.client is not None and work.cost.pixels <= SMALL_PIXELS:
                return runner.call(advance_alone, request, held)
            return advance(request, held, runner) or written
        except Stopped:
            raise  # a worker may be about to commit what looks unfinished from here
        except BaseException:
            _abandon(request, held)
            raise


def _abandon(request: Request, held: Claim) -> None:
    with suppress(P4daskError):  # what is left is invisible, and the next run removes it
        if manifest := read_manifest(request.folder):
            Writer(request.folder, manifest, held).abandon()


def _record(job: Job, request: Request, future: "Future[bool]") -> None:
    name, error = request.name, future.exception()
    if error is None:
        (job.outcome.written if future.result() else job.outcome.current).append(name)
        failures.clear(job.store, name)
        return
    log.debug("%s failed", name, exc_info=error)
    if isinstance(error, P4daskError):
        message = describe(error)
    elif isinstance(error, KilledWorker | MemoryError):
        message = (
            f"{request.source or request.folder}: killed its worker every time, most likely by "
            "running out of memory. Use fewer workers, or give each more memory."
        )
    else:
        message = f"{request.source or request.folder}: {describe(error)}"
    job.outcome.failed[name] = message
    if not isinstance(error, ClaimLost):
        failures.record(job.store, name, message)

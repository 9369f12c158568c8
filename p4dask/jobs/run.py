"""The main job: many observations, a bounded number at a time, each failing alone."""

import logging
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from os import PathLike

from distributed import Client, KilledWorker, get_client

from p4dask.errors import P4daskError, describe
from p4dask.geometry import DEFAULT_BLOCK_ROWS
from p4dask.jobs import costs
from p4dask.jobs.plan import make_plan
from p4dask.jobs.progress import Progress
from p4dask.jobs.requests import DEFAULT_METHODS, Request, gather, parse_methods
from p4dask.jobs.runner import Runner
from p4dask.jobs.steps import advance
from p4dask.sources.locations import Location, Where
from p4dask.store import failures
from p4dask.store.claims import Claim, claim
from p4dask.store.manifest import read_manifest
from p4dask.store.writer import Writer

log = logging.getLogger(__name__)

# Up to this size an observation is one task: a round trip per step would cost more than the work.
_SMALL_PIXELS = 4_000_000
_MOST_IN_FLIGHT = 256


@dataclass
class Outcome:
    """The observations that were `written`, were `current` already, or `failed`, and why."""

    written: list[str] = field(default_factory=list)
    current: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)


class RunFailed(P4daskError):
    """Some observations failed. The others are in the store, and `outcome` says which."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__("\n".join(dict.fromkeys(outcome.failed.values())))
        self.outcome = outcome


@dataclass(frozen=True)
class Work:
    """A request with something to do, and the estimate of it."""

    request: Request
    pixels: int
    seconds: dict[str, float]


@dataclass
class Job:
    """A planned run. `outcome` already holds what is current and what is refused."""

    store: Location
    work: list[Work]
    outcome: Outcome
    unreadable: dict[str, str]


def run(
    inputs: Where | Iterable[Where],
    out: Where,
    *,
    catalog: Where | None = None,
    metadata: Where | None = None,
    masks: Where | None = None,
    methods: Sequence[Where] = DEFAULT_METHODS,
    reduced_by: float | None = None,
    block_rows: int = DEFAULT_BLOCK_ROWS,
    progress: bool = True,
) -> Outcome:
    """Convert, rasterize, segment and score into the store `out`, as `p4dask run` does.

    It runs on the active Dask client, or else on threads. If any observation fails, the others
    still finish, and then a `P4daskError` gives each cause and carries the `outcome`.
    """
    job = prepare(inputs, out, catalog, metadata, masks, methods, reduced_by, block_rows)
    client = None
    with suppress(ValueError):
        client = get_client()
    outcome = execute(job, client, progress)
    if outcome.failed:
        raise RunFailed(outcome)
    return outcome


def prepare(
    inputs: Where | Iterable[Where],
    out: Where,
    catalog: Where | None,
    metadata: Where | None,
    masks: Where | None,
    methods: Sequence[Where],
    reduced_by: float | None,
    block_rows: int,
) -> Job:
    """Check the inputs and find the work. It writes nothing and needs no cluster."""
    inputs = [inputs] if isinstance(inputs, str | PathLike) else inputs
    methods = [methods] if isinstance(methods, str | PathLike) else methods
    store, truth = Location.of(out), [x and Location.of(x) for x in (catalog, metadata, masks)]
    requests, problems, unreadable = gather(
        [Location.of(where) for where in inputs],
        store,
        parse_methods(methods),
        truth[0] or None,
        truth[1] or None,
        truth[2] or None,
        reduced_by,
        block_rows,
    )
    job = Job(store, [], Outcome(failed=problems), unreadable)

    def assess(request: Request) -> Work | P4daskError | None:
        try:
            plan = make_plan(request, estimate=True)
        except P4daskError as error:
            return error
        for note in plan.notes:
            log.warning("%s", note)
        return None if plan.is_current else Work(request, plan.pixels, costs.seconds(request, plan))

    with ThreadPoolExecutor(2 if store.is_local else 16) as pool:
        for request, result in zip(requests, pool.map(assess, requests), strict=True):
            if isinstance(result, Work):
                job.work.append(result)
            elif result is None:
                job.outcome.current.append(request.name)
            else:
                job.outcome.failed[request.name] = describe(result)
    return job


def execute(job: Job, client: Client | None, show_progress: bool) -> Outcome:
    """Do a job's work. Failures are in the outcome, and on record in the store."""
    outcome = job.outcome
    for name in failures.read(job.store).keys() & set(outcome.current):
        failures.clear(job.store, name)
    for name, message in outcome.failed.items():
        failures.record(job.store, name, message)
    if job.work:
        with Progress({w.request.name: w.seconds for w in job.work}, show_progress) as progress:
            _work_through(job, client, progress)
    outcome.written.sort()
    outcome.failed |= job.unreadable
    return outcome


def _work_through(job: Job, client: Client | None, progress: Progress) -> None:
    # A worker's death is blamed on every task that it held, so the suspects are tried again alone.
    queue, suspects = deque(job.work), deque[Work]()
    running: dict[Future[bool], tuple[Work, bool]] = {}
    stop = threading.Event()

    def start(work: Work, alone: bool) -> None:
        runner = Runner(client, None, stop, partial(progress.advance, work.request.name))
        running[pool.submit(_process, work, runner)] = work, alone

    with ThreadPoolExecutor(_MOST_IN_FLIGHT, "p4dask") as pool:
        try:
            while queue or suspects or running:
                # One graph for a whole survey would swamp the scheduler.
                limit = _in_flight(client)
                while queue and len(running) < limit:
                    start(queue.popleft(), alone=False)
                if not running:
                    start(suspects.popleft(), alone=True)
                for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                    work, alone = running.pop(future)
                    if isinstance(future.exception(), KilledWorker) and not alone:
                        suspects.append(work)
                    else:
                        _record(job, work.request, future)
                        progress.finish(work.request.name)
        finally:
            stop.set()


def _in_flight(client: Client | None) -> int:
    if client is None:
        return 1
    return min(2 * sum(client.nthreads().values()) + 1, _MOST_IN_FLIGHT)


def _process(work: Work, runner: Runner) -> bool:
    request = work.request
    with claim(request.store, request.name, runner.stop) as held:
        try:
            if runner.client is not None and work.pixels <= _SMALL_PIXELS:
                return runner.call(advance, request, held)
            return advance(request, held, runner)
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
    failures.record(job.store, name, message)

"""Finding a run's work, and refusing what cannot be done, before any cluster is started."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from dask.utils import format_bytes

from p4dask.clusters.needs import Needs
from p4dask.errors import P4daskError, describe
from p4dask.geometry import cut
from p4dask.jobs import costs
from p4dask.jobs.costs import Cost
from p4dask.jobs.plan import make_plan, with_label
from p4dask.jobs.requests import Order, Request, gather
from p4dask.sources.locations import Location
from p4dask.store.outputs import check_room

log = logging.getLogger(__name__)

_PLANNED_AT_ONCE = 256


@dataclass
class Outcome:
    """The observations that were `written`, were `current` already, or `failed`, and why."""

    written: list[str] = field(default_factory=list)
    current: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Work:
    """A request with something to do, and the estimate of it."""

    request: Request
    cost: Cost
    doubt: str | None


@dataclass
class Job:
    """A planned run. `outcome` already holds what is current and what is refused."""

    store: Location
    work: list[Work]
    outcome: Outcome
    unreadable: dict[str, str]

    @property
    def needs(self) -> Needs:
        """Any worker may get any task, after it has loaded any of the networks."""
        largest = max(self.work, key=lambda work: work.cost.task_bytes)
        return Needs(
            max(work.cost.process_bytes for work in self.work),
            largest.cost.task_bytes,
            sum(work.cost.tasks for work in self.work),
            largest.request.name,
        )

    def check_disk(self) -> str:
        """Say what the store will grow by, or refuse if its disk has less."""
        need = sum(work.cost.store_bytes for work in self.work)
        if not self.store.is_local:
            return f"about {format_bytes(need)}"
        free = check_room(Path(self.store.url), need)
        return f"about {format_bytes(need)}, of {format_bytes(free)} free"


def prepare(order: Order) -> Job:
    """Check the inputs and find the work. It writes nothing, and reads no pixels."""
    requests, problems, unreadable = gather(order)
    return assess(Job(Location.of(order.out), [], Outcome(failed=problems), unreadable), requests)


def assess(job: Job, requests: list[Request]) -> Job:
    """The job, with each request entered as work, as current, or as refused."""
    places = (place for request in requests for place in (request.store, request.source))
    remote = any(place and not place.is_local for place in places)
    with ThreadPoolExecutor(16 if remote else 1) as pool:
        for span in cut(len(requests), _PLANNED_AT_ONCE):
            some = requests[span.slice]
            for request, result in zip(some, pool.map(_work_for, some), strict=True):
                if isinstance(result, Work):
                    job.work.append(result)
                elif result is None:
                    job.outcome.current.append(request.name)
                else:
                    job.outcome.failed[request.name] = result
    for doubt in dict.fromkeys(work.doubt for work in job.work if work.doubt):
        first, *others = (work.request.name for work in job.work if work.doubt == doubt)
        more = f" and {len(others)} more" if others else ""
        log.warning("%s%s: %s. Give it with --metadata.", first, more, doubt)
    return job


def _work_for(request: Request) -> Work | str | None:
    try:
        request = with_label(request)
        plan = make_plan(request, estimate=True)
    except P4daskError as error:
        return describe(error)
    for note in plan.notes:
        log.warning("%s", note)
    return None if plan.is_current else Work(request, costs.estimate(request, plan), plan.doubt)

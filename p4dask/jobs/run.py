"""The main job, as a function."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext

from p4dask.clusters.placement import Placement
from p4dask.errors import P4daskError
from p4dask.geometry import DEFAULT_BLOCK_ROWS
from p4dask.jobs.execute import execute
from p4dask.jobs.prepare import Job, Outcome, prepare
from p4dask.jobs.requests import DEFAULT_METHODS, Order
from p4dask.sources.locations import Where


class RunFailed(P4daskError):
    """Some observations failed. The others are done, and `outcome` says which."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__("\n".join(dict.fromkeys(outcome.failed.values())))
        self.outcome = outcome


def run(
    inputs: Where | Iterable[Where],
    out: Where,
    *,
    catalog: Where | None = None,
    metadata: Where | None = None,
    masks: Where | None = None,
    methods: Sequence[Where] = DEFAULT_METHODS,
    reduced_by: float | None = None,
    quicklook: bool = False,
    block_rows: int = DEFAULT_BLOCK_ROWS,
    shard: tuple[int, int] | None = None,
    browse: bool = False,
    archive: Where | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Outcome:
    """Convert, rasterize, segment and score into the store `out`, as `p4dask run` does.

    It runs on the active Dask client, or else on threads; `cluster` ("local", "slurm" or "pbs")
    starts one of `workers` processes for this run instead. If any observation fails, the others
    still finish, and then a `P4daskError` gives each cause and carries the `outcome`.
    """
    placement = Placement.of(cluster, workers)
    truth = catalog, metadata, masks
    order = Order(
        inputs, out, *truth, methods, reduced_by, block_rows, shard, browse, archive, quicklook
    )
    outcome = carry_out(prepare(order), placement, progress)
    if outcome.failed:
        raise RunFailed(outcome)
    return outcome


def carry_out(job: Job, placement: Placement, progress: bool) -> Outcome:
    """Refuse a job that cannot fit, else do it. With nothing to do, no cluster is started."""
    if job.work:
        job.check_disk()
    with placement.start(job.needs) if job.work else nullcontext() as cluster:
        return execute(job, cluster, progress)

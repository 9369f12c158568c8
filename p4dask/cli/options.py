"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

table_format = click.option(
    "--format", "form", type=click.Choice(["table", "csv"]), default="table", show_default=True
)
method = click.option(
    "--method",
    metavar="LAYER",
    help="A layer of the store, or catalog for the volunteers' markings.  [default: cnn]",
)
exclude = click.option(
    "--exclude", metavar="FILE", help="A table of observations to drop: obsid, and reason."
)


def selection(command: Callable[..., None]) -> Callable[..., None]:
    """Add `regions` and `mars_years`."""
    only: Any = {"multiple": True, "help": "Only this one; repeat for more."}
    command = click.option("--mars-year", "mars_years", type=int, metavar="N", **only)(command)
    return click.option("--region", "regions", metavar="NAME", **only)(command)


class LocalPath(click.ParamType):
    """A place on disk, for output that cannot go to a URL."""

    name = "path"

    def convert(self, value: Any, param: Any, ctx: Any) -> Path:
        if "://" in str(value):
            self.fail("it must be a path on disk, not a URL.", param, ctx)
        return Path(value).expanduser()


def placement(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say where work runs, and pass them on as one `placement`."""

    @click.option(
        "--cluster",
        type=click.Choice(["local", "slurm", "pbs"]),
        help="The kind of Dask cluster to start.  [default: local]",
    )
    @click.option(
        "--workers",
        type=click.IntRange(min=1),
        metavar="N",
        help="Worker processes.  [default: one per core, as memory allows; or 8 batch jobs]",
    )
    @click.option(
        "--scheduler", metavar="ADDRESS", help="Join a running cluster: its address or its file."
    )
    @functools.wraps(command)
    def placed(
        cluster: str | None, workers: int | None, scheduler: str | None, **rest: Any
    ) -> None:
        import dask

        from p4dask.clusters.placement import Placement

        if not (cluster or workers or scheduler):
            scheduler = dask.config.get("scheduler-address", None)
        kind = cluster or (None if scheduler else "local")
        command(placement=Placement(kind, scheduler, workers), **rest)

    return placed

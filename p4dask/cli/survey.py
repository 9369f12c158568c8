"""The commands that make a survey's store, and that report on it."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from p4dask.cli import options
from p4dask.cli.output import exit_if_failed, log, print_scores, print_table

if TYPE_CHECKING:
    from p4dask.clusters.placement import Placement
    from p4dask.jobs.prepare import Job, Outcome


def _shard(context: click.Context, option: click.Option, text: str | None) -> Any:
    if text is not None and not re.fullmatch(r"\d+/\d+", text):
        raise click.BadParameter("write it as I/N, such as 3/8.")
    return text and tuple(map(int, text.split("/")))


@click.command()
@click.option("--out", default="p4dask-demo", metavar="STORE", show_default=True)
@options.placement
def demo(out: str, placement: "Placement") -> None:
    """Make a small synthetic survey, run the job on it, and save a picture."""
    from p4dask.analysis.figures import plot_overlay
    from p4dask.demo import make_survey
    from p4dask.jobs.prepare import prepare
    from p4dask.jobs.requests import Order
    from p4dask.store.survey import open_survey

    folder = Path("p4dask-demo" if "://" in out else out).expanduser() / "demo"
    log.info("Making a synthetic survey in %s", folder)
    images, catalog = make_survey(folder)
    outcome = _carry_out(prepare(Order(images, out, catalog)), placement)
    first = open_survey(out)[min(outcome.written + outcome.current)].isel(y=slice(0, 1300))
    plot_overlay(first, f"{first.attrs['obsid']} (synthetic)").savefig(folder / "demo.png")
    click.echo(f"Picture: {folder / 'demo.png'}")


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--out", required=True, metavar="STORE", help="The store: a folder or a URL.")
@click.option("--catalog", metavar="FOLDER", help="The Planet Four catalog's tables.")
@click.option("--metadata", metavar="CSV", help="Columns to add, one row per observation.")
@click.option("--masks", metavar="FOLDER", help="Truth as one picture per observation.")
@click.option(
    "--method",
    "methods",
    multiple=True,
    metavar="METHOD",
    help="isodata, cnn or [NAME=]MODEL_FOLDER; repeat for more.  [default: isodata and cnn]",
)
@click.option(
    "--reduced-by",
    type=float,
    metavar="N",
    help="The inputs are N times smaller, each way, than the HiRISE product.",
)
@click.option("--quicklook", is_flag=True, help="Decode each JP2 at an eighth of its size.")
@click.option(
    "--block-rows",
    type=click.IntRange(min=1),
    default=2048,
    metavar="N",
    show_default=True,
    help="Rows per task, rounded up to a multiple of 1024. It changes no result.",
)
@click.option("--browse", is_flag=True, help="For an obsid, the browse JPEG in place of the JP2.")
@click.option("--archive", metavar="URL", help="A copy of the archive.  [default: p4dask.archive]")
@click.option(
    "--shard",
    callback=_shard,
    metavar="I/N",
    help="Only the Ith of N shares of the observations, counted from 0 or from 1.",
)
@options.placement
@click.option("--dry-run", is_flag=True, help="State the work, disk and memory; write nothing.")
def run(placement: "Placement", dry_run: bool, methods: tuple[str, ...], **rest: Any) -> None:
    """Convert images, rasterize the catalog, segment and score.

    An INPUT is an image, a folder of them, a URL, an obsid, or the store itself. A rerun does only
    what is new or stale.
    """
    from p4dask.jobs.prepare import prepare
    from p4dask.jobs.requests import DEFAULT_METHODS, Order

    job = prepare(Order(methods=methods or DEFAULT_METHODS, **rest))
    if dry_run:
        _state(job, placement)
    else:
        _carry_out(job, placement)


@click.command()
@click.argument("store")
@click.option(
    "--by", type=click.Choice(["all", "region", "image", "tile"]), default="all", show_default=True
)
@options.table_format
def metrics(store: str, by: str, form: str) -> None:
    """Print coverage and the paper's scores."""
    from p4dask.analysis.metrics import metrics

    print_table(metrics(store, by), form)


@click.command()
@click.argument("store")
@options.table_format
def status(store: str, form: str) -> None:
    """Show what is done, stale, unfinished or failed, and why."""
    from p4dask.analysis.status import status

    table = status(store)
    print_table(table, form)
    log.info(", ".join(f"{n} {state}" for state, n in table["state"].value_counts().items()))


def _state(job: "Job", placement: "Placement") -> None:
    import pandas as pd
    from dask.utils import format_bytes, format_time

    rows = [
        (
            work.request.name,
            f"{work.cost.pixels / 1e6:.1f}",
            " ".join(dict.fromkeys(step.partition("/")[0] for step in work.cost.seconds))
            or "metadata",
        )
        for work in job.work
    ]
    if rows:
        print_table(pd.DataFrame(rows, columns=["obsid", "Mpx", "to do"]))
    failed = job.outcome.failed | job.unreadable
    click.echo(f"{len(rows)} to do, {len(job.outcome.current)} up to date, {len(failed)} refused")
    if job.work:
        seconds = sum(sum(work.cost.seconds.values()) for work in job.work)
        click.echo(f"Time: about {format_time(seconds)} on one core")
        if download := sum(work.cost.download_bytes for work in job.work):
            click.echo(f"Download: {format_bytes(download)}")
        click.echo(f"Disk: {job.check_disk()}")
        click.echo(f"Memory: about {format_bytes(job.needs.per_worker())} per worker")
        click.echo(f"Workers: {placement.check(job.needs)}")
    exit_if_failed(failed)


def _carry_out(job: "Job", placement: "Placement") -> "Outcome":
    from p4dask.analysis.metrics import summaries
    from p4dask.jobs.run import carry_out

    outcome = carry_out(job, placement, progress=True)
    tally = len(outcome.written), len(outcome.current), len(outcome.failed)
    log.info("%s: %d written, %d up to date, %d failed", job.store, *tally)
    if names := sorted(outcome.written + outcome.current):
        print_scores(summaries(job.store, names))
    exit_if_failed(outcome.failed)
    return outcome

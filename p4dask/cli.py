"""The `p4dask` command: parsing and printing only. Heavy imports wait until a command runs."""

import logging
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from p4dask.errors import P4daskError, describe, without_credentials

if TYPE_CHECKING:
    import pandas as pd

    from p4dask.jobs.run import Job, Outcome

log = logging.getLogger("p4dask")

_BLOCK_ROWS = 2048
_MOST_IMAGES_SHOWN = 20
_SUMMARY = ["coverage", "dice", "precision", "recall", "log_area_ratio", "center_overlap"]

_workers = click.option(
    "--workers",
    type=click.IntRange(min=1),
    metavar="N",
    help="Worker processes.  [default: one per core, as memory allows]",
)
_format = click.option(
    "--format", "form", type=click.Choice(["table", "csv"]), default="table", show_default=True
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="p4dask")
def commands() -> None:
    """Map the dark fans and blotches of Mars's south pole in HiRISE images."""


@commands.command()
@click.option("--out", default="p4dask-demo", metavar="STORE", show_default=True)
@_workers
def demo(out: str, workers: int | None) -> None:
    """Make a small synthetic survey, run the job on it, and save a picture."""
    from p4dask.analysis.figures import plot_overlay
    from p4dask.demo import make_survey
    from p4dask.jobs.requests import DEFAULT_METHODS
    from p4dask.jobs.run import prepare
    from p4dask.store.survey import open_survey

    folder = Path("p4dask-demo" if "://" in out else out).expanduser() / "demo"
    log.info("Making a synthetic survey in %s", folder)
    images, catalog = make_survey(folder)
    job = prepare(images, out, catalog, None, None, DEFAULT_METHODS, None, _BLOCK_ROWS)
    outcome = _execute(job, workers)
    first = open_survey(out)[min(outcome.written + outcome.current)].isel(y=slice(0, 1300))
    plot_overlay(first, f"{first.attrs['obsid']} (synthetic)").savefig(folder / "demo.png")
    click.echo(f"Picture: {folder / 'demo.png'}")


@commands.command()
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
@_workers
@click.option(
    "--block-rows",
    type=click.IntRange(min=1),
    default=_BLOCK_ROWS,
    metavar="N",
    show_default=True,
    help="Rows per task, rounded up to a multiple of 1024. It changes no result.",
)
@click.option("--dry-run", is_flag=True, help="State the work, and write nothing.")
def run(workers: int | None, dry_run: bool, methods: tuple[str, ...], **options: Any) -> None:
    """Convert images, rasterize the catalog, segment and score.

    An INPUT is an image, a folder of them, a URL, or the store itself. A rerun does only what is
    new or stale.
    """
    from p4dask.jobs.requests import DEFAULT_METHODS
    from p4dask.jobs.run import prepare

    job = prepare(methods=methods or DEFAULT_METHODS, **options)
    if dry_run:
        for work in job.work:
            click.echo(f"{work.request.name}: {', '.join(work.seconds) or 'metadata'}")
        _exit_if_failed(job.outcome.failed | job.unreadable)
    else:
        _execute(job, workers)


@commands.command()
@click.argument("store")
@click.option(
    "--by", type=click.Choice(["all", "region", "image", "tile"]), default="all", show_default=True
)
@_format
def metrics(store: str, by: str, form: str) -> None:
    """Print coverage and the paper's scores."""
    from p4dask.analysis.metrics import metrics

    _print(metrics(store, by), form)


@commands.command()
@click.argument("store")
@_format
def status(store: str, form: str) -> None:
    """Show what is done, stale, unfinished or failed, and why."""
    from p4dask.analysis.status import status

    table = status(store)
    _print(table, form)
    log.info(", ".join(f"{n} {state}" for state, n in table["state"].value_counts().items()))


def _execute(job: "Job", workers: int | None) -> "Outcome":
    from p4dask.jobs.cluster import local_client
    from p4dask.jobs.run import execute

    with local_client(workers) if job.work else nullcontext() as client:
        outcome = execute(job, client, show_progress=True)
    tally = len(outcome.written), len(outcome.current), len(outcome.failed)
    log.info("%s: %d written, %d up to date, %d failed", job.store, *tally)
    if names := sorted(outcome.written + outcome.current):
        _summarize(job, names)
    _exit_if_failed(outcome.failed)
    return outcome


def _summarize(job: "Job", names: list[str]) -> None:
    from p4dask.analysis.metrics import KEYS, metrics
    from p4dask.store.survey import open_survey

    survey = open_survey(job.store, names=names)
    levels = {
        "image": len(survey) <= _MOST_IMAGES_SHOWN,
        "region": "roi_name" in survey.observations,
        "all": len(survey) > 1,
    }
    for by in filter(levels.__getitem__, levels):
        table = metrics(survey, by)
        mixed = table["reduced_by"].nunique() > 1
        columns = [KEYS[by], "method", "reduced_by" if mixed else None, *_SUMMARY]
        _print(table[[name for name in columns if name]].dropna(axis=1, how="all"), "table")
        click.echo()


def _print(table: "pd.DataFrame", form: str) -> None:
    from p4dask.analysis.text import as_csv, as_table

    click.echo(as_csv(table) if form == "csv" else as_table(table), nl=False)


def _exit_if_failed(failed: dict[str, str]) -> None:
    for message in dict.fromkeys(failed.values()):
        log.error("%s", message)
    if failed:
        sys.exit(1)


class _StderrHandler(logging.Handler):
    """Writes to whatever `sys.stderr` is now, which keeps lines above the progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        from p4dask.analysis.text import printable

        level = f"{record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        print(level + printable(without_credentials(record.getMessage())), file=sys.stderr)


def main() -> None:
    log.addHandler(_StderrHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        commands()
    except (P4daskError, OSError) as error:
        _exit_if_failed({"": describe(error)})

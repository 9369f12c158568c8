"""The commands that turn a store into something to look through, or to take elsewhere."""

from typing import TYPE_CHECKING, Any

import click

from p4dask.cli import options

if TYPE_CHECKING:
    from p4dask.clusters.placement import Placement


@click.command()
@click.argument("store")
@click.option("--out", required=True, metavar="FOLDER", help="Where the site goes.")
@options.selection
@options.method
@options.exclude
@options.placement
@click.option("--dry-run", is_flag=True, help="State the size; write nothing.")
def report(store: str, out: str, placement: "Placement", dry_run: bool, **asked: Any) -> None:
    """Build a site that opens from disk: curves, roses, a map, a table, and every image."""
    from p4dask.analysis.coverage import Question
    from p4dask.site.report import Report
    from p4dask.store.survey import open_survey

    planned = Report.plan(open_survey(store), out, Question("image", **asked))
    click.echo(planned.check_size() if dry_run else planned.build(placement, progress=True))


@click.command()
@click.argument("store")
@click.option("--out", required=True, metavar="FOLDER", help="Where the files go.")
@options.selection
@options.method
@click.option(
    "--layer",
    "layers",
    multiple=True,
    metavar="NAME",
    help="A raster to write; repeat for more.  [default: the image and every mask]",
)
@options.placement
def export(
    store: str,
    out: str,
    method: str | None,
    layers: tuple[str],
    placement: "Placement",
    **chosen: Any,
) -> None:
    """Write GeoTIFFs and GeoPackages for QGIS, and coverage by tile for p4tools."""
    from p4dask.analysis.export import write_all
    from p4dask.store.survey import open_survey

    write_all(open_survey(store).select(**chosen), out, method, layers, placement, progress=True)

"""The command that downloads from the archive."""

import click

from p4dask.cli import options
from p4dask.cli.output import exit_if_failed, log, print_table
from p4dask.errors import P4daskError


@click.command()
@click.argument("obsids", nargs=-1, metavar="[OBSID]...")
@click.option("--out", default="hirise", metavar="FOLDER", show_default=True)
@click.option("--region", "regions", multiple=True, metavar="NAME", help="Repeat for more.")
@click.option("--mars-year", "years", type=int, multiple=True, metavar="N", help="Repeat for more.")
@click.option("--ls", type=(float, float), metavar="FROM TO", help="Southern spring is 180 270.")
@click.option("--browse", is_flag=True, help="The browse JPEG (2 MB) in place of the JP2.")
@click.option("--catalog", type=click.Choice(["v1.1", "v3.1"]), help="A published catalog too.")
@click.option("--archive", metavar="URL", help="A copy of the archive.  [default: p4dask.archive]")
@click.option("--dry-run", is_flag=True, help="List what would be fetched.")
@options.table_format
def fetch(
    obsids: tuple[str, ...],
    out: str,
    regions: tuple[str, ...],
    years: tuple[int, ...],
    ls: tuple[float, float] | None,
    browse: bool,
    catalog: str | None,
    archive: str | None,
    dry_run: bool,
    form: str,
) -> None:
    """Download observations and their labels, by obsid or by region, Mars year and Ls."""
    import pandas as pd

    from p4dask.jobs import fetch as job
    from p4dask.jobs.run import RunFailed

    searching = bool(regions or years or ls)
    if not (obsids or searching or catalog) or (obsids and searching):
        raise click.UsageError("Name obsids, or a --region, --mars-year or --ls, or a --catalog.")
    if searching:
        found = job.search(regions, mars_years=years, ls=ls, archive=archive)
        if found.empty:
            raise P4daskError("The archive's index has no such colour observation.")
        print_table(found, form)
        obsids = tuple(found["obsid"])
    if dry_run:
        wanted = job.downloads(obsids, out, browse, catalog, archive)
        absent = [str(each.source) for each in wanted if not each.target.exists()]
        if not searching:
            print_table(pd.DataFrame({"url": absent}, dtype="str"), form)
        log.info("%s: %d files to fetch, %d there", out, len(absent), len(wanted) - len(absent))
        return
    try:
        outcome = job.fetch(obsids, out, browse=browse, catalog=catalog, archive=archive)
    except RunFailed as error:
        outcome = error.outcome
    tally = len(outcome.written), len(outcome.current), len(outcome.failed)
    log.info("%s: %d files fetched, %d there already, %d failed", out, *tally)
    exit_if_failed(outcome.failed)

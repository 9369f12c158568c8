"""Downloading observations, their labels and the catalogs into a folder that `run` takes."""

import hashlib
import json
import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import locket
import pandas as pd
import platformdirs

from p4dask import mars
from p4dask.errors import NotFound, P4daskError, Stopped, describe
from p4dask.jobs.prepare import Outcome
from p4dask.jobs.progress import Progress
from p4dask.jobs.run import RunFailed
from p4dask.settings import count_setting
from p4dask.sources import archive as layout
from p4dask.sources import pds
from p4dask.sources.images import read_header
from p4dask.sources.locations import LocalCopy, Location, Where
from p4dask.sources.products import as_obsid

log = logging.getLogger(__name__)

_WORKSHOP = ".p4dask-fetch"


@dataclass(frozen=True)
class Download:
    """A file to bring to `target`. `verify` raises unless a copy of it is sound."""

    source: Location
    target: Path
    verify: Callable[[Location], Any]
    optional: bool = False


def search(
    regions: str | Iterable[str] = (),
    *,
    mars_years: int | Iterable[int] = (),
    ls: tuple[float, float] | None = None,
    archive: Where | None = None,
) -> pd.DataFrame:
    """The archive's colour observations of some regions (by default all), Mars years and Ls.

    The columns are `obsid`, `region`, `mars_year`, `ls` and `time`, in order of time. `ls` is a
    range in degrees, which may pass through 0. The index is kept in the user's cache folder, and
    downloaded again when the archive's changes.
    """
    names = [_region(name) for name in ([regions] if isinstance(regions, str) else regions)]
    years = [mars_years] if isinstance(mars_years, int) else list(mars_years)
    if ls and not all(0 <= degrees <= 360 for degrees in ls):
        raise P4daskError(f"Ls is {ls[0]:g} to {ls[1]:g}, and each must be from 0 to 360.")
    found = pds.read_index(*map(_cached, layout.index(layout.root(archive))))
    if names:
        found = found[found["region"].isin(names)]
    if years:
        found = found[found["mars_year"].isin(years)]
    if ls:
        found = found[mars.is_in_season(found["ls"], *ls)]
    return found.sort_values("time", ignore_index=True)


def fetch(
    obsids: str | Iterable[str],
    out: Where,
    *,
    browse: bool = False,
    catalog: str | None = None,
    archive: Where | None = None,
    progress: bool = True,
) -> Outcome:
    """Download each observation's RGB.NOMAP JP2 (or `browse` JPEG) and label into the folder `out`.

    `catalog`, "v1.1" or "v3.1", adds that catalog in `out/catalog_<version>`. Sound files that are
    there already are kept. The outcome lists file names. If any fails, the others still finish, and
    then a `P4daskError` gives each cause and carries the `outcome`.
    """
    wanted = downloads(obsids, out, browse, catalog, archive)
    workshop = _folder(out) / _WORKSHOP
    workshop.mkdir(parents=True, exist_ok=True)
    outcome, stop = Outcome(), threading.Event()
    # Labels are a few kB; the sizes of the others are not known without a request for each.
    weights = {d.target.name: {"download": 0.001 if d.optional else 1.0} for d in wanted}
    with (
        _locked(workshop),
        Progress(weights, progress, "files") as shown,
        ThreadPoolExecutor(count_setting("download.concurrency")) as pool,
    ):
        try:
            list(pool.map(lambda each: _bring(each, workshop, outcome, shown, stop), wanted))
        finally:
            stop.set()
    outcome.written.sort()
    outcome.current.sort()
    if outcome.failed:
        raise RunFailed(outcome)
    return outcome


def downloads(
    obsids: str | Iterable[str],
    out: Where,
    browse: bool,
    catalog: str | None,
    archive: Where | None,
) -> list[Download]:
    """The files that `fetch` would bring, or keep."""
    folder, root, wanted = _folder(out), layout.root(archive), []
    for text in dict.fromkeys(map(str.upper, [obsids] if isinstance(obsids, str) else obsids)):
        if (obsid := as_obsid(text)) is None:
            raise P4daskError(f"{text}: is not an obsid, which looks like ESP_011296_0975.")
        image, label = layout.image(root, obsid, browse), layout.label(root, obsid)
        read_label = partial(pds.read_label, obsid=obsid)
        wanted.append(Download(label, folder / label.name, read_label, optional=True))
        wanted.append(Download(image, folder / image.name, read_header))
    if catalog is not None:
        if catalog not in layout.CATALOGS:
            raise P4daskError(f"The catalog is {' or '.join(layout.CATALOGS)}, not {catalog!r}.")
        for table, md5 in layout.catalog_files(catalog).items():
            target = folder / f"catalog_{catalog}" / table.name
            wanted.append(Download(table, target, partial(_check_md5, md5)))
    return wanted


def _bring(
    download: Download, workshop: Path, outcome: Outcome, shown: Progress, stop: threading.Event
) -> None:
    name, last = download.target.name, 0.0

    def report(done: int, total: int | None) -> None:
        nonlocal last
        if stop.is_set():
            raise Stopped
        if total and done / total > last:
            shown.advance(name, "download", done / total - last)
            last = done / total

    try:
        if download.target.exists():
            _check_kept(download)
            outcome.current.append(name)
        elif not stop.is_set():
            arrived = workshop / name
            try:
                download.source.download(arrived, report)
                download.verify(LocalCopy(str(arrived), download.source, ()))
                download.target.parent.mkdir(exist_ok=True)
                arrived.replace(download.target)
            finally:
                arrived.unlink(missing_ok=True)
            outcome.written.append(name)
    except (P4daskError, OSError) as error:
        if download.optional and isinstance(error, NotFound):
            log.warning("%s The season will be estimated from the orbit.", error)
        else:
            outcome.failed[name] = describe(error)
    shown.finish(name)


def _check_kept(download: Download) -> None:
    try:
        download.verify(Location.of(download.target))
    except P4daskError as error:
        raise P4daskError(
            f"{error} It was there before, so it is left for you to remove."
        ) from None


def _check_md5(expected: str, table: Location) -> None:
    with table.open() as file:
        found = hashlib.md5(file.read(), usedforsecurity=False).hexdigest()
    if found != expected:
        raise P4daskError(f"{table}: has the MD5 sum {found}, not the published {expected}.")


def _cached(file: Location) -> Location:
    """A copy of a remote file that is as new as the original."""
    if file.is_local:
        return file
    place = hashlib.sha256(file.parent.canonical.encode()).hexdigest()[:16]
    folder = platformdirs.user_cache_path("p4dask") / place
    folder.mkdir(parents=True, exist_ok=True)
    copy, record = folder / file.name, folder / f"{file.name}.stamp"
    with _locked(folder):
        stamp = file.stamp()
        if not (copy.exists() and record.exists() and record.read_text() == json.dumps(stamp)):
            log.info("Downloading %s", file)
            record.unlink(missing_ok=True)
            record.write_text(json.dumps(file.download(copy)))
    return Location.of(copy)


def _locked(folder: Path) -> Any:
    """Two downloads of one file would append to the same partial copy."""
    return locket.lock_file(folder / "lock")


def _folder(out: Where) -> Path:
    if not (folder := Location.of(out)).is_local:
        raise P4daskError(f"{folder}: fetch writes to a folder on disk. `run` takes obsids itself.")
    return Path(folder.url)


def _region(name: str) -> str:
    known = {mars.region_key(each): each for each in mars.REGIONS}
    known |= {mars.region_key(alias): each for alias, each in mars.SAME_REGION.items()}
    if mars.region_key(name) not in known:
        near = [known[each] for each in get_close_matches(mars.region_key(name), known)]
        raise P4daskError(f"{name}: is no known region. Try {', '.join(near or mars.REGIONS)}.")
    return known[mars.region_key(name)]

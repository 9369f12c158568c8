"""A report's pictures. Each set's folder is named by its fingerprint, so none is made twice."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import dask
from dask.delayed import Delayed
from matplotlib.figure import Figure

from p4dask.analysis.saving import save_figure
from p4dask.errors import P4daskError
from p4dask.jobs.progress import Progress
from p4dask.jobs.runner import Runner, as_task
from p4dask.sources.locations import Location
from p4dask.store import files
from p4dask.store.manifest import fingerprint

FOLDER, FIGURE, _DONE = "pictures", "figure.png", "done"
_OUR_FOLDER = re.compile(r"[0-9a-f]{32}")
_OUR_FILE = re.compile(r"(done|figure\.png|\d+_\d+_\d+\.(jpg|png))(\.[0-9a-f]{32}\.partial)?")
FIGURE_BYTES, _FIGURE_PIXELS = 60_000, 4_000_000
_PIXELS_PER_THREAD, _SETS_PER_THREAD = 10**9, 16
_REVISION = 1


@dataclass(frozen=True)
class Pictures:
    """`draw` gives the task that fills a folder. `pixels` is the work, and `size` the bytes."""

    key: str
    draw: Callable[[Path], Delayed]
    pixels: int
    size: int

    @property
    def url(self) -> str:
        return f"{FOLDER}/{self.key}"


def key_of(*inputs: object) -> str:
    return fingerprint(_REVISION, *inputs)


def figure(plot: Callable[..., Figure], *args: object) -> Pictures:
    """`plot(*args)`, whose arguments are tables and text."""
    tokens = [dask.base.tokenize(each, getattr(each, "attrs", None)) for each in args]

    def draw(folder: Path) -> Delayed:
        return as_task(_save, folder / FIGURE, plot, args)

    return Pictures(key_of(plot.__name__, tokens), draw, _FIGURE_PIXELS, FIGURE_BYTES)


def missing(site: Path, wanted: Iterable[Pictures]) -> list[Pictures]:
    return list({e.key: e for e in wanted if not (site / e.url / _DONE).exists()}.values())


def make(site: Path, wanted: Sequence[Pictures], runner: Runner, progress: bool) -> None:
    """Draw what is not there yet, a bounded amount at a time."""
    queue = missing(site, wanted)[::-1]
    threads = max(sum(runner.client.nthreads().values()), 1) if runner.client else 1
    costs = {each.key: {"": float(each.pixels)} for each in queue}
    with Progress(costs, progress and bool(queue), "sets of pictures") as shown:
        while queue:
            batch = [queue.pop()]
            while queue and len(batch) < _SETS_PER_THREAD * threads:
                if sum(each.pixels for each in batch) > _PIXELS_PER_THREAD * threads:
                    break
                batch.append(queue.pop())
            runner.compute([each.draw(site / each.url) for each in batch])
            for each in batch:
                if not (site / each.url).is_dir():
                    raise P4daskError(f"{site}: the workers and this machine must all see it.")
                files.put(Location.of(site / each.url / _DONE), b"")
                shown.finish(each.key)


def remove_others(site: Path, wanted: Iterable[Pictures]) -> None:
    """Remove the pictures that no page shows any more, and nothing that is not ours."""
    keys = {each.key for each in wanted}
    for folder in (site / FOLDER).glob("*"):
        if _OUR_FOLDER.fullmatch(folder.name) and folder.name not in keys:
            ours = [path for path in folder.glob("*") if _OUR_FILE.fullmatch(path.name)]
            files.remove(*map(Location.of, [folder / _DONE, *ours]))
            files.remove_if_empty(Location.of(folder))


def _save(path: Path, plot: Callable[..., Figure], args: tuple[object, ...]) -> None:
    save_figure(plot(*args), path)

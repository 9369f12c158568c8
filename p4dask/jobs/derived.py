"""Tables that follow from an observation's layers, computed once and kept beside the store."""

import io
import logging
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import pandas as pd
from dask.delayed import Delayed

from p4dask.clusters.needs import Needs
from p4dask.clusters.placement import Placement
from p4dask.errors import P4daskError
from p4dask.jobs.costs import PROCESS_BYTES
from p4dask.jobs.progress import Progress
from p4dask.jobs.runner import Runner
from p4dask.sources.locations import Location
from p4dask.store import files
from p4dask.store.survey import Survey

log = logging.getLogger(__name__)

_PIXELS_PER_THREAD, _TABLES_PER_THREAD, _BYTES_PER_BLOCK_PIXEL = 10**8, 6, 40
_PATCH_BYTES = 6 * 10**8  # for the built-in network's largest patch


@dataclass(frozen=True)
class Derivation:
    """The table of one `kind` for the observation `name`. `fingerprint` covers all its inputs."""

    name: str
    kind: str
    fingerprint: str
    make: Callable[[], Delayed]


def needs_of(survey: Survey) -> Needs:
    """For work on its stored layers, block by block, with a network loaded."""
    shapes = [manifest.shape for manifest in survey.manifests.values()]
    block = max(min(survey.block_rows, height) * width for _, height, width in shapes)
    return Needs(PROCESS_BYTES, block * _BYTES_PER_BLOCK_PIXEL + _PATCH_BYTES)


def derive(
    survey: Survey, wanted: Sequence[Derivation], placement: Placement, progress: bool
) -> Generator[pd.DataFrame, None, None]:
    """Each table in turn, a few in memory at a time. If all are kept, no cluster is started."""
    missing = {i: each for i, each in enumerate(wanted) if _kept(survey, each, []) is None}
    shapes = {i: survey.manifests[each.name].shape for i, each in missing.items()}
    pixels = {i: height * width for i, (_, height, width) in shapes.items()}
    titles = {i: f"{each.name} {each.kind}" for i, each in missing.items()}
    costs = {titles[i]: {"": float(pixels[i])} for i in missing}
    with ExitStack() as stack:
        cluster = stack.enter_context(placement.start(needs_of(survey))) if missing else None
        shown = stack.enter_context(Progress(costs, progress and bool(missing), "tables"))
        runner, made = Runner.on(cluster), dict[int, pd.DataFrame]()
        for index, each in enumerate(wanted):
            if index in missing:
                threads = max(cluster.tend(shown.done), 1) if cluster else 1
                batch: list[int] = []
                for i in list(missing)[: _TABLES_PER_THREAD * threads]:
                    if sum(pixels[j] for j in batch) < _PIXELS_PER_THREAD * threads:
                        batch.append(i)
                tables = runner.compute([missing.pop(i).make() for i in batch])
                for i, table in zip(batch, tables, strict=True):
                    made[i] = _keep(survey, wanted[i], table)
                    shown.finish(titles[i])
            table = made.pop(index) if index in made else _kept(survey, each)
            yield runner.compute([each.make()])[0] if table is None else table


def _file(survey: Survey, each: Derivation) -> Location:
    return survey.folders[each.name].parent / f".p4dask/derived/{each.name}/{each.kind}.parquet"


def _kept(
    survey: Survey, each: Derivation, columns: list[str] | None = None
) -> pd.DataFrame | None:
    with suppress(ValueError, OSError):  # it is absent or damaged
        table = pd.read_parquet(io.BytesIO(files.get(_file(survey, each)) or b""), columns=columns)
        if table.attrs.pop("fingerprint", None) == each.fingerprint:
            return table
    return None


def _keep(survey: Survey, each: Derivation, table: pd.DataFrame) -> pd.DataFrame:
    stamped = table.copy(deep=False)
    stamped.attrs = table.attrs | {"fingerprint": each.fingerprint}
    try:
        files.put(_file(survey, each), stamped.to_parquet(compression="zstd"))
    except P4daskError as error:  # someone else's store can still be read
        log.debug("%s", error)
    return table

"""What a store has to learn from: its observations with truth, and where in them it is usable."""

import logging
from dataclasses import dataclass, replace

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from p4dask.errors import P4daskError
from p4dask.geometry import Tiles, cut
from p4dask.jobs.runner import Runner
from p4dask.kernels import ellipses
from p4dask.kernels.counts import COUNTS
from p4dask.lazy.counts import count
from p4dask.lazy.methods import band_means, network_bands
from p4dask.mars import spelt_alike
from p4dask.models.sampling import CELL, Ground
from p4dask.sources.locations import Location, Where
from p4dask.sources.products import map_scale_of, observation_key
from p4dask.sources.tile_tables import read_labels
from p4dask.store.arrays import StoredArray
from p4dask.store.manifest import IMAGE, TRUTH, Manifest, fingerprint
from p4dask.store.survey import Survey, open_survey, read_table, read_tiles

log = logging.getLogger(__name__)

_ARRAYS = ("image", "valid", "colour", "catalog", "labelled")
_SCANNED_AT_ONCE = 16


@dataclass(frozen=True, eq=False)
class Lesson:
    """An observation with truth. All of it comes from that observation alone.

    `tiles` has `tile_id`, `marked` and each box's edges, for the tiles that have data and a label.
    """

    ground: Ground
    region: str
    image: str  # fingerprints
    truth: str
    usable_px: int
    marked_px: int
    tiles: pd.DataFrame

    @property
    def name(self) -> str:
        return self.ground.name


@dataclass(frozen=True, eq=False)
class Material:
    """The observations of a store that have truth, before any pixel is read.

    `labels` has the rows of a table of tile labels, by name, if that is the truth.
    """

    store: Location
    survey: Survey
    regions: dict[str, str]  # of every observation in the store; "" where none is known
    names: list[str]
    labels: dict[str, pd.DataFrame]

    def scan(self, runner: Runner) -> list[Lesson]:
        """Read each observation once. Those without a usable pixel are left out."""
        log.info("Finding the labelled area of %d observations", len(self.names))
        lessons = []
        for some in cut(len(self.names), _SCANNED_AT_ONCE):
            lessons += runner.compute([self._lesson(name) for name in self.names[some.slice]])
        return [lesson for lesson in lessons if lesson.usable_px]

    def _lesson(self, name: str) -> Delayed:
        manifest, folder = self.survey.manifests[name], self.survey.folders[name]
        observation, (_, height, width) = self.survey[name], manifest.shape
        if (rows := self.labels.get(name)) is not None:
            tiles = Tiles(rows["tile_id"].tolist(), rows[["x", "y"]].to_numpy())
            marked = rows["marked"].to_numpy()
            truth = fingerprint(tiles.ids, tiles.centres, marked)
            observation = observation.assign(
                catalog=observation["valid"], labelled=observation["valid"]
            )
        else:
            tiles, marked = read_tiles(folder, manifest), None
            truth = manifest.layers[TRUTH]["fingerprint"]
        cells = [
            (x.start, y.start, x.stop, y.stop) for y in cut(height, CELL) for x in cut(width, CELL)
        ]
        ground = Ground(
            name,
            {
                k: StoredArray.at(folder / k, manifest.nodes[k])
                for k in _ARRAYS
                if k in manifest.nodes
            },
            (height, width),
            network_bands(observation),
            np.empty(0),
            manifest.reduced_by,
            map_scale_of(manifest.attrs, width)[0],
            np.array(cells),
            np.empty(0),
            marked,
            None if rows is not None else _deposits(folder, manifest),
        )
        blank = Lesson(
            ground,
            self.regions[name],
            manifest.layers[IMAGE]["fingerprint"],
            truth,
            0,
            0,
            tile_table(tiles, manifest.reduced_by),
        )
        boxes = np.vstack([cells, tiles.boxes(manifest.reduced_by)])
        counts = count(observation, ["catalog"], boxes)[0]
        return dask.delayed(_Filling(blank), name="lesson")(counts, band_means(observation))


def _deposits(folder: Location, manifest: Manifest) -> np.ndarray | None:
    """Read the catalog's markings as ellipses in stored pixels. A mask has none to read."""
    if "file" in manifest.layers[TRUTH]:
        return None
    markings = read_table(folder, manifest, "truth/markings")
    return ellipses.moved(ellipses.from_markings(markings), 1 / manifest.reduced_by)


EDGES = ["left", "top", "right", "bottom"]


def tile_table(tiles: Tiles, reduced_by: float) -> pd.DataFrame:
    table = pd.DataFrame(tiles.boxes(reduced_by), columns=EDGES)
    return table.assign(tile_id=pd.Series(tiles.ids, dtype="str"))


@dataclass(frozen=True, eq=False)
class _Filling:
    """Completes a lesson from the counts of `catalog` against itself, in cells and then tiles."""

    blank: Lesson

    def __call__(self, counts: np.ndarray, means: np.ndarray) -> Lesson:
        ground, cells = self.blank.ground, len(self.blank.ground.boxes)
        marked = counts[:, COUNTS.index("tp")]
        usable = marked + counts[:, COUNTS.index("tn")]
        labels = marked[cells:] > 0 if ground.labels is None else ground.labels
        tiles = self.blank.tiles.assign(marked=labels.astype(int))[usable[cells:] > 0]
        if ground.labels is None:
            ground = replace(ground, means=means, weights=usable[:cells])
            areas = usable[:cells].sum(), marked[:cells].sum()
        else:
            boxes, labels = tiles[EDGES].to_numpy(), tiles["marked"].to_numpy()
            ground = replace(ground, boxes=boxes, weights=np.ones(len(tiles)), labels=labels)
            areas = usable[cells:].sum(), usable[cells:] @ self.blank.ground.labels
        return replace(
            self.blank, ground=ground, usable_px=int(areas[0]), marked_px=int(areas[1]), tiles=tiles
        )


def find_material(store: Where, labels: Where | None, column: str) -> Material:
    """Raises at once if nothing in the store has truth."""
    location, survey = Location.of(store), open_survey(store)
    rows = {}
    if labels is not None:
        by_key = dict(list(read_labels(Location.of(labels), column).groupby("obsid")))
        rows = {n: by_key[observation_key(n)] for n in survey if observation_key(n) in by_key}
        if not rows:
            raise P4daskError(f"{labels}: labels no tile of any observation in {location}.")
    names = list(rows) or [name for name in survey if TRUTH in survey.manifests[name].layers]
    if not names:
        raise P4daskError(
            f"{location}: no observation has truth to learn from. Add it with "
            f"`p4dask run {location} --out {location} --catalog FOLDER` (or --masks FOLDER)."
        )
    regions = spelt_alike(str(each.attrs.get("roi_name", "")) for each in survey.manifests.values())
    return Material(location, survey, dict(zip(survey, regions, strict=True)), names, rows)

"""Building the report: its tables, the pictures that are missing, and then its pages."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from dask.utils import format_bytes

from p4dask.analysis import deposits, wind, wind_figures
from p4dask.analysis.coverage import Question, choose, tabulate
from p4dask.analysis.curves import plot_curves
from p4dask.analysis.saving import local_folder
from p4dask.clusters.placement import Placement
from p4dask.jobs.derived import needs_of
from p4dask.jobs.runner import Runner
from p4dask.site import pages, pictures, pyramids
from p4dask.sources.locations import Where
from p4dask.store.outputs import OutputFolder, check_room
from p4dask.store.survey import Survey, as_survey

log = logging.getLogger(__name__)

_MOST_ARROWS = 5000


def report(
    survey: Survey | Where,
    out: Where,
    method: str | None = None,
    *,
    exclude: Where | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Path:
    """Write the site of `p4dask report` into the folder `out`, and return its `index.html`.

    `method` is the layer that its figures are of, by default `cnn`. Run again, it draws only the
    pictures that have changed.
    """
    planned = Report.plan(as_survey(survey), out, Question("image", method, exclude=exclude))
    return planned.build(Placement.of(cluster, workers), progress)


@dataclass(frozen=True)
class Report:
    whole: Survey
    question: Question
    chosen: tuple[Survey, str, dict[str, str]]
    output: OutputFolder
    layers: dict[str, list[pyramids.Layer]]

    @classmethod
    def plan(cls, survey: Survey, out: Where, question: Question) -> "Report":
        """It reads no pixels, and writes nothing."""
        output = OutputFolder(local_folder(out), "report")
        shown, method, _ = chosen = choose(survey, question)
        layers = {name: pyramids.layers_of(shown, name, method) for name in shown}
        return cls(survey, question, chosen, output, layers)

    @property
    def tiles(self) -> list[pictures.Pictures]:
        return [layer.pictures for own in self.layers.values() for layer in own]

    def check_size(self) -> str:
        """Say how large it will be, or refuse if its disk has no room."""
        figures = 2 * pictures.FIGURE_BYTES * len(self.layers)
        new = sum(each.size for each in pictures.missing(self.output.path, self.tiles))
        check_room(self.output.path, new + figures)
        total = format_bytes(sum(each.size for each in self.tiles) + figures)
        return (
            f"{self.output.path}: about {total}, of which {format_bytes(new)} of tiles is to draw"
        )

    def build(self, placement: Placement, progress: bool) -> Path:
        log.info("%s", self.check_size())
        (survey, method, excluded), site = self.chosen, self.output.path
        self.output.reserve()
        with placement.start(needs_of(survey)) as cluster:
            here = Placement()
            placed = any(survey.georeference(name).to_map for name in survey)
            question = replace(self.question, common_ground=placed)
            tables = tabulate(self.whole, self.chosen, question, here, progress)
            found, arrows = {}, {}
            for name, table in deposits.deposit_tables(survey, method, here, progress):
                counted = deposits.countable(table)
                found[name], arrows[name] = counted[wind.FOR_WIND], _arrows(counted)
            roses = {name: _rose([table], name) for name, table in found.items()}
            regions = self._regions(tables, found)
            figures = [*roses.values(), *(each for own in regions.values() for each in own)]
            pictures.make(site, self.tiles + figures, Runner.on(cluster), progress)

        views = {name: pages.View(self.layers[name], roses[name], arrows[name]) for name in found}
        pages.write(self.output, survey, method, tables[0], views, regions, excluded)
        pictures.remove_others(site, self.tiles + figures)
        return site / pages.INDEX

    def _regions(
        self, tables: list[pd.DataFrame], found: dict[str, pd.DataFrame]
    ) -> dict[str, list[pictures.Pictures]]:
        """Each region's curves, and its rose for each Mars year and reduction."""
        survey, regions = self.chosen[0], dict[str, list[pictures.Pictures]]()
        titles = wind_figures.pools(survey)
        for region, rows in tables[0][tables[0]["region"] != ""].groupby("region"):
            own = [t[t["region"] == region].reset_index(drop=True) for t in tables]
            drawable = len(rows.dropna(subset=["coverage", "mars_year", "ls"]))
            regions[region] = [pictures.figure(plot_curves, *own)] if drawable else []
            for (year, _), group in rows.groupby(["mars_year", "reduced_by"], dropna=False):
                names = group["obsid"].unique()
                title = titles[names[0]] + ("" if pd.isna(year) else f", Mars year {year}")
                regions[region].append(_rose([found[name] for name in names], title))
        return regions


def _rose(tables: list[pd.DataFrame], title: str) -> pictures.Pictures:
    pooled = pd.concat(tables, ignore_index=True)
    return pictures.figure(wind_figures.rose, pooled, title, len(tables) > 1)


def _arrows(table: pd.DataFrame) -> np.ndarray:
    """Each fan's source and tip, in stored pixels."""
    fans = wind.pointing(table).nlargest(_MOST_ARROWS, "direction_confidence")
    x, y, length = (fans[key] / fans["reduced_by"] for key in ("image_x", "image_y", "distance"))
    heading = np.radians(fans["angle"])
    ends = [x, y, x + length * np.cos(heading), y + length * np.sin(heading)]
    return np.column_stack(ends).round(1)

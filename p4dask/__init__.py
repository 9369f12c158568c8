"""Map the dark fans and blotches of Mars's south pole in HiRISE images."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from p4dask.errors import P4daskError

if TYPE_CHECKING:
    from p4dask.analysis.coverage import coverage
    from p4dask.analysis.curves import plot_curves
    from p4dask.analysis.deposits import deposits
    from p4dask.analysis.export import export
    from p4dask.analysis.figures import plot_overlay
    from p4dask.analysis.metrics import metrics, score
    from p4dask.analysis.saving import save_figure
    from p4dask.analysis.status import status
    from p4dask.analysis.text import save_csv
    from p4dask.analysis.tile_scores import evaluate_tiles, recall_curve
    from p4dask.analysis.wind import wind
    from p4dask.analysis.wind_figures import plot_arrows, plot_rose
    from p4dask.jobs.fetch import fetch, search
    from p4dask.jobs.run import run
    from p4dask.lazy.images import open_image
    from p4dask.lazy.methods import isodata, predict
    from p4dask.lazy.truth import rasterize
    from p4dask.learning.crossval import crossval
    from p4dask.learning.train import train
    from p4dask.learning.triage import triage
    from p4dask.site.report import report
    from p4dask.sources.catalog import read_catalog
    from p4dask.store.survey import Survey, open_survey

__all__ = [
    "P4daskError",
    "Survey",
    "coverage",
    "crossval",
    "deposits",
    "evaluate_tiles",
    "export",
    "fetch",
    "isodata",
    "metrics",
    "open_image",
    "open_survey",
    "plot_arrows",
    "plot_curves",
    "plot_overlay",
    "plot_rose",
    "predict",
    "rasterize",
    "read_catalog",
    "recall_curve",
    "report",
    "run",
    "save_csv",
    "save_figure",
    "score",
    "search",
    "status",
    "train",
    "triage",
    "wind",
]

# Imported on first use, so that `p4dask --help` and new workers start quickly.
_HOMES = {
    "Survey": "store.survey",
    "coverage": "analysis.coverage",
    "crossval": "learning.crossval",
    "deposits": "analysis.deposits",
    "evaluate_tiles": "analysis.tile_scores",
    "export": "analysis.export",
    "fetch": "jobs.fetch",
    "isodata": "lazy.methods",
    "metrics": "analysis.metrics",
    "open_image": "lazy.images",
    "open_survey": "store.survey",
    "plot_arrows": "analysis.wind_figures",
    "plot_curves": "analysis.curves",
    "plot_overlay": "analysis.figures",
    "plot_rose": "analysis.wind_figures",
    "predict": "lazy.methods",
    "rasterize": "lazy.truth",
    "read_catalog": "sources.catalog",
    "recall_curve": "analysis.tile_scores",
    "report": "site.report",
    "run": "jobs.run",
    "save_csv": "analysis.text",
    "save_figure": "analysis.saving",
    "score": "analysis.metrics",
    "search": "jobs.fetch",
    "status": "analysis.status",
    "train": "learning.train",
    "triage": "learning.triage",
    "wind": "analysis.wind",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

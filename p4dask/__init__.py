"""Map the dark fans and blotches of Mars's south pole in HiRISE images."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from p4dask.errors import P4daskError

if TYPE_CHECKING:
    from p4dask.analysis.figures import plot_overlay
    from p4dask.analysis.metrics import metrics, score
    from p4dask.analysis.status import status
    from p4dask.analysis.text import save_csv
    from p4dask.analysis.tile_scores import evaluate_tiles, recall_curve
    from p4dask.jobs.fetch import fetch, search
    from p4dask.jobs.run import run
    from p4dask.lazy.images import open_image
    from p4dask.lazy.methods import isodata, predict
    from p4dask.lazy.truth import rasterize
    from p4dask.learning.crossval import crossval
    from p4dask.learning.train import train
    from p4dask.learning.triage import triage
    from p4dask.sources.catalog import read_catalog
    from p4dask.store.survey import Survey, open_survey

__all__ = [
    "P4daskError",
    "Survey",
    "crossval",
    "evaluate_tiles",
    "fetch",
    "isodata",
    "metrics",
    "open_image",
    "open_survey",
    "plot_overlay",
    "predict",
    "rasterize",
    "read_catalog",
    "recall_curve",
    "run",
    "save_csv",
    "score",
    "search",
    "status",
    "train",
    "triage",
]

# Imported on first use, so that `p4dask --help` and new workers start quickly.
_HOMES = {
    "Survey": "store.survey",
    "crossval": "learning.crossval",
    "evaluate_tiles": "analysis.tile_scores",
    "fetch": "jobs.fetch",
    "isodata": "lazy.methods",
    "metrics": "analysis.metrics",
    "open_image": "lazy.images",
    "open_survey": "store.survey",
    "plot_overlay": "analysis.figures",
    "predict": "lazy.methods",
    "rasterize": "lazy.truth",
    "read_catalog": "sources.catalog",
    "recall_curve": "analysis.tile_scores",
    "run": "jobs.run",
    "save_csv": "analysis.text",
    "score": "analysis.metrics",
    "search": "jobs.fetch",
    "status": "analysis.status",
    "train": "learning.train",
    "triage": "learning.triage",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

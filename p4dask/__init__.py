"""Map the dark fans and blotches of Mars's south pole in HiRISE images."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from p4dask.errors import P4daskError

if TYPE_CHECKING:
    from p4dask.analysis.figures import plot_overlay
    from p4dask.analysis.metrics import metrics, score
    from p4dask.analysis.status import status
    from p4dask.jobs.fetch import fetch, search
    from p4dask.jobs.run import run
    from p4dask.lazy.images import open_image
    from p4dask.lazy.methods import isodata, predict
    from p4dask.lazy.truth import rasterize
    from p4dask.sources.catalog import read_catalog
    from p4dask.store.survey import Survey, open_survey

__all__ = [
    "P4daskError",
    "Survey",
    "fetch",
    "isodata",
    "metrics",
    "open_image",
    "open_survey",
    "plot_overlay",
    "predict",
    "rasterize",
    "read_catalog",
    "run",
    "score",
    "search",
    "status",
]

# Imported on first use, so that `p4dask --help` and new workers start quickly.
_HOMES = {
    "Survey": "store.survey",
    "fetch": "jobs.fetch",
    "isodata": "lazy.methods",
    "metrics": "analysis.metrics",
    "open_image": "lazy.images",
    "open_survey": "store.survey",
    "plot_overlay": "analysis.figures",
    "predict": "lazy.methods",
    "rasterize": "lazy.truth",
    "read_catalog": "sources.catalog",
    "run": "jobs.run",
    "score": "analysis.metrics",
    "search": "jobs.fetch",
    "status": "analysis.status",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

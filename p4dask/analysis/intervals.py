"""How far a coverage may be out: the ground's patchiness, and the method's measured error."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from p4dask.models.folder import BUILT_IN
from p4dask.store.manifest import COUNTS_OF
from p4dask.store.survey import Survey

DRAWS, PERCENTILES = 1000, (5, 95)
_BLOCK_CELLS, _FEWEST_BLOCKS = 25, 10  # some 500 m along the strip
_SPARSE, _FEWEST_SCORED = 0.01, 5
_SPREAD_PER_MEDIAN = 1.4826


@dataclass(frozen=True)
class MethodError:
    """Standard errors against the catalog: of ln(coverage), and of a nearly bare coverage."""

    relative: float
    floor: float

    @classmethod
    def between(cls, ours: np.ndarray, truth: np.ndarray) -> "MethodError":
        sparse = truth < _SPARSE
        misses = np.log(np.maximum(ours, 1e-6)[~sparse] / truth[~sparse]), (ours - truth)[sparse]
        return cls(*(_SPREAD_PER_MEDIAN * np.median(np.abs(m)) if len(m) else 0 for m in misses))


# From benchmarks/held_out: real observations of left-out regions, at a tenth of full size.
_MEASURED = {BUILT_IN: MethodError(0.30, 0.008), "isodata": MethodError(0.61, 0.1)}
NO_ERROR = MethodError(0, 0)


def method_error(survey: Survey, method: str) -> MethodError | None:
    """Known for ours. A user's model is measured on the store's truth that it never saw."""
    layers = [each.layers for each in survey.manifests.values() if method in each.layers]
    if len(sources := {each[method].get("model", method) for each in layers}) == 1 and (
        known := _MEASURED.get(sources.pop())
    ):
        return known
    unseen = (each.get(COUNTS_OF + method) for each in layers if not each[method].get("seen"))
    counts = pd.DataFrame(
        [each["totals"] for each in unseen if each], columns=["tp", "fp", "fn", "tn"]
    )
    shares = counts.div(counts.sum(axis=1).replace(0, np.nan), axis=0).dropna().astype(float)
    if len(shares) < _FEWEST_SCORED:
        return None
    return MethodError.between(*(shares.eval(f"tp + {other}").to_numpy() for other in ("fp", "fn")))


def resampled(marked: np.ndarray, seen: np.ndarray, seed: int) -> np.ndarray:
    """`DRAWS` coverages from blocks along the strip, given the pixels in each row of cells."""
    starts = np.arange(0, len(seen), np.clip(len(seen) // _FEWEST_BLOCKS, 1, _BLOCK_CELLS))
    drawn = np.random.default_rng(seed).integers(len(starts), size=(DRAWS, len(starts)))
    marked, seen = (np.add.reduceat(each, starts)[drawn].sum(axis=1) for each in (marked, seen))
    return marked / seen


def interval(draws: np.ndarray, error: MethodError) -> np.ndarray:
    """The method's error comes last, so that images of one region never average it away."""
    relative, floor = np.random.default_rng(0).standard_normal((2, DRAWS))
    drawn = draws * np.exp(error.relative * relative) + error.floor * floor
    return np.percentile(drawn, PERCENTILES).clip(0, 1)

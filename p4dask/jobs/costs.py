"""What a plan will take in time, disk and memory, from the figures in docs/performance.md."""

from p4dask.jobs.plan import Plan
from p4dask.jobs.requests import Request
from p4dask.sources.images import JP2
from p4dask.store.manifest import COUNTS_OF, IMAGE, TRUTH

# Core-seconds per megapixel. Only their ratios matter to the estimate of the time left.
_SECONDS = {JP2: 0.35, IMAGE: 0.06, TRUTH: 0.01, "isodata": 0.04, "cnn": 0.15, "hrnet": 6}
_SECONDS_TO_COUNT, _SECONDS_PER_STEP = 0.005, 0.03


def seconds(request: Request, plan: Plan) -> dict[str, float]:
    """Core-seconds for each step."""

    def rate(layer: str) -> float:
        if layer.startswith(COUNTS_OF):
            return _SECONDS_TO_COUNT
        if layer == IMAGE and plan.header and plan.header.format == JP2:
            return _SECONDS[JP2] * plan.shape[0] / 3
        model = request.methods.get(layer)
        return _SECONDS[model.architecture if model else layer]

    return {layer: _SECONDS_PER_STEP + rate(layer) * plan.pixels / 1e6 for layer in plan.steps}

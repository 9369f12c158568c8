"""What a plan will take in time, disk and memory, from the figures in docs/performance.md."""

from dataclasses import dataclass

from p4dask.geometry import blocks
from p4dask.jobs.plan import Plan
from p4dask.jobs.requests import Request
from p4dask.sources.images import JP2, Header
from p4dask.store.manifest import COUNTS_OF, IMAGE, TRUTH

# Up to this size an observation is one task: a round trip per step would cost more than the work.
SMALL_PIXELS = 4_000_000

# Core-seconds per megapixel: a stored one, or for a network one of its own grid.
_SECONDS = {JP2: 0.32, IMAGE: 0.07, TRUTH: 0.01, "isodata": 0.017}
_SECONDS |= {"cnn": 0.2, "cnn1": 0.17, "hrnet": 1.2}
_SECONDS_TO_COUNT, _SECONDS_TO_REGRID, _SECONDS_PER_STEP = 0.006, 0.018, 0.02

# Stored bytes per value of an image, and per pixel of a mask and of a probability.
_STORED_IMAGE, _STORED_MASK, _STORED_PROBABILITY = 0.85, 0.01, 0.15

# Bytes of memory: a worker at rest, and one that trains; a network's work on each pixel of a patch.
PROCESS_BYTES, NETWORK_PROCESS_BYTES = 400 * 10**6, 1150 * 10**6
_PER_PATCH_PIXEL = {"cnn": 200, "cnn1": 400, "hrnet": 650}
_PER_BLOCK_PIXEL, _PER_PIECE_VALUE = 40, 14


@dataclass(frozen=True, slots=True)
class Cost:
    """Core-`seconds` for each step, and how many `tasks` could run at once. Sizes are in bytes."""

    pixels: int
    seconds: dict[str, float]
    tasks: int
    download_bytes: int
    store_bytes: int
    process_bytes: int
    task_bytes: int


def estimate(request: Request, plan: Plan) -> Cost:
    bands, height, width = plan.shape
    file_bytes = (plan.details_of(IMAGE)["file"]["stamp"][0] or 0) if request.source else 0
    models = [model for layer in plan.steps if (model := request.methods.get(layer))]
    spans = blocks(height, request.block_rows)

    def seconds(layer: str) -> float:
        if layer.startswith(COUNTS_OF):
            return _SECONDS_TO_COUNT
        if layer == IMAGE and plan.header and plan.header.format == JP2:
            return _SECONDS[JP2] * bands / 3
        if model := request.methods.get(layer):
            step = model.view(plan.manifest.attrs, width).step
            return _SECONDS_TO_REGRID + _SECONDS[model.architecture] / step**2
        return _SECONDS[layer]

    def stored(layer: str) -> float:
        if layer == IMAGE and plan.header:  # a plain picture is as small here as in its file
            growth = 2 if plan.header.format in ("PNG", "TIFF") else 15
            return min(_STORED_IMAGE * bands * plan.pixels, growth * file_bytes or float("inf"))
        share = _STORED_PROBABILITY if request.methods.get(layer) else _STORED_MASK
        return 0 if layer.startswith(COUNTS_OF) else share * plan.pixels

    block = _PER_BLOCK_PIXEL * width * max(map(len, spans)) if plan.steps else 0
    memory: list[float] = [block, _decode_bytes(plan.header, file_bytes) if plan.header else 0]
    for model in models:
        view = model.view(plan.manifest.attrs, width)
        patch = model.design.patch_pixels(height, width, model.halo, view)
        memory.append(block + _PER_PATCH_PIXEL[model.architecture] * patch)
    return Cost(
        plan.pixels,
        {layer: _SECONDS_PER_STEP + seconds(layer) * plan.pixels / 1e6 for layer in plan.steps},
        1 if plan.pixels <= SMALL_PIXELS else len(spans),
        file_bytes if plan.download else 0,
        round(sum(stored(layer) for layer in plan.steps if layer not in plan.manifest.layers)),
        PROCESS_BYTES,
        round(max(memory)),
    )


def _decode_bytes(header: Header, file_bytes: int) -> float:
    """A decoder holds the whole file beside one window, and OpenJPEG widens values to 32 bits."""
    rows, per_row = max(map(len, header.windows)), header.width * header.planes
    if header.format != JP2:
        return file_bytes + rows * per_row * (header.value_bytes + 3)
    return file_bytes + per_row * (4 * rows + _PER_PIECE_VALUE * min(rows, header.piece_rows))

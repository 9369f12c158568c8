"""Carrying out one observation's plan: convert, rasterize, segment, count."""

import logging
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from typing import Any

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from distributed import Semaphore, get_worker

from p4dask.geometry import MARKING_COLUMNS, round_up
from p4dask.jobs.costs import SMALL_PIXELS
from p4dask.jobs.plan import Plan, make_plan
from p4dask.jobs.requests import Request
from p4dask.jobs.runner import Runner
from p4dask.kernels import ellipses
from p4dask.kernels.counts import COUNTS
from p4dask.lazy import counts, images, methods, truth
from p4dask.lazy.backend import load_on_worker
from p4dask.lazy.blocks import in_blocks
from p4dask.lazy.names import PROBABILITY
from p4dask.models import inference
from p4dask.settings import count_setting
from p4dask.sources.images import decode, decode_mask, read_header
from p4dask.sources.locations import Location
from p4dask.sources.products import Product
from p4dask.store.arrays import NEVER_WRITTEN
from p4dask.store.claims import Claim
from p4dask.store.manifest import COUNTS_OF, IMAGE, MARKINGS_OF, TRUTH
from p4dask.store.survey import open_observation, open_red
from p4dask.store.writer import Writer

log = logging.getLogger(__name__)


def advance(request: Request, claim: Claim, runner: Runner) -> bool:
    """Bring a claimed observation up to date, and say whether any layer had to be written.

    It plans afresh from the store, so it may be repeated after any interruption.
    """
    return _follow(request, make_plan(request), claim, runner)


def advance_alone(request: Request, claim: Claim) -> bool:
    """As one task: all of a small observation, or the download and conversion of a large one.

    Every window of a JP2 reads the whole file, so it is decoded where its one copy lies.
    """
    claim = claim.take_turn()
    with ExitStack() as stack:
        if (source := request.source) is not None and not source.is_local:
            wanted = make_plan(request, estimate=True).download
            request = replace(request, source=_download(source, stack) if wanted else None)
        plan = make_plan(request)
        if plan.pixels > SMALL_PIXELS:
            plan.steps = {layer: plan.steps[layer] for layer in plan.steps.keys() & {IMAGE}}
        return _follow(request, plan, claim, Runner(scheduler="synchronous"))


def _download(source: Location, stack: ExitStack) -> Location:
    try:
        worker = get_worker()
    except ValueError:
        return stack.enter_context(source.on_disk())
    # The limit is for the whole cluster. Dask clears a worker's folder, even if it is killed.
    at_once = count_setting("download.concurrency")
    with Semaphore(at_once, f"p4dask-downloads-{at_once}") if source.is_web else nullcontext():
        return stack.enter_context(source.on_disk(worker.local_directory))


def _follow(request: Request, plan: Plan, claim: Claim, runner: Runner) -> bool:
    if plan.is_current:
        return False
    _rehearse(request, plan, runner)
    writer = Writer(request.folder, plan.manifest, claim)
    replaced = [IMAGE] if IMAGE in plan.steps else []
    _withdraw(writer, replaced + plan.outdated)
    writer.commit()

    means: dict[str, np.ndarray] = {}
    for layers in _in_turns(request, plan):
        _withdraw(writer, layers)
        if (layer := layers[0]) == IMAGE:
            means = _convert(request, plan, TRUTH in layers, writer, runner)
        elif layer == TRUTH:
            runner.compute(_rasterize(request, _open(request, writer), writer), layer)
        else:
            if layer not in means:
                (means[layer],) = runner.compute([_measure(request, layer, _open(request, writer))])
            _segment(request, layer, means[layer], writer, runner)
        writer.publish({layer: plan.steps[layer] for layer in layers})
        log.debug("%s: wrote %s", request.name, " and ".join(layers))
    _count(request, plan, writer, runner)
    return bool(plan.steps)


def _in_turns(request: Request, plan: Plan) -> list[list[str]]:
    """The layers of pixels, as they are computed and published together.

    A catalog needs no pixels, so it occupies the workers that would wait for the last window.
    """
    layers = [layer for layer in plan.steps if not layer.startswith(COUNTS_OF)]
    if layers[:2] == [IMAGE, TRUTH] and request.mask is None:
        return [layers[:2], *([layer] for layer in layers[2:])]
    return [[layer] for layer in layers]


def _rehearse(request: Request, plan: Plan, runner: Runner) -> None:
    """Read what is to replace a layer before giving that layer up, so bad input loses nothing."""
    replacing = plan.steps.keys() & plan.manifest.layers.keys()
    trials = []
    for layer, file, read in ((IMAGE, request.source, decode), (TRUTH, request.mask, decode_mask)):
        if layer in replacing and file is not None:
            header = plan.header if layer == IMAGE and plan.header else read_header(file)
            trials += [dask.delayed(_try)(read, file, header, rows) for rows in header.windows]
    for layer in replacing & request.methods.keys():
        if model := request.methods[layer]:
            trials.append(dask.delayed(load_on_worker)(model))
    if trials:
        runner.compute(trials)


def _try(read: Any, *args: Any) -> None:
    read(*args)


def _withdraw(writer: Writer, layers: list[str]) -> None:
    """Withdraw layers, with the counts that were made from them."""
    everything = IMAGE in layers or TRUTH in layers
    counted = [COUNTS_OF + name for name in writer.manifest.methods if everything or name in layers]
    writer.withdraw(layers + counted)


def _open(request: Request, writer: Writer) -> xr.Dataset:
    return open_observation(request.folder, writer.manifest, request.block_rows)


def _convert(
    request: Request, plan: Plan, with_truth: bool, writer: Writer, runner: Runner
) -> dict[str, np.ndarray]:
    """Write the image, and measure it for the methods to come while its pixels are at hand."""
    assert request.source is not None
    assert plan.header is not None
    bands = Product(plan.manifest.product).band_names(plan.header.bands)
    arrays = images.decoded(request.source, plan.header, bands)
    attrs: dict[str, dict[str, Any]] = {
        "image": {"long_name": "8-bit brightness", "bands": bands},
        "valid": {"long_name": "red has data"},
        "colour": {"long_name": "every band has data"},
    }
    writes = [task for name in arrays for task in writer.raster(name, arrays[name], attrs[name])]
    layers = [layer for layer in plan.steps if layer in request.methods]
    observation = images.as_observation(arrays, attrs, {})
    measures = [_measure(request, layer, observation) for layer in layers]
    if with_truth:
        blocked = {name: in_blocks(array, request.block_rows) for name, array in arrays.items()}
        observation = images.as_observation(blocked, attrs, plan.manifest.attrs)
        with dask.annotate(priority=-1):
            writes += _rasterize(request, observation, writer)
    means = runner.compute(measures + writes, IMAGE)
    if with_truth:
        runner.report(TRUTH, 1)
    return dict(zip(layers, means, strict=False))


def _measure(request: Request, layer: str, observation: xr.Dataset) -> Delayed:
    if (model := request.methods[layer]) is None:
        return methods.class_means(observation)
    return dask.delayed(np.asarray)(methods.means_for(model, observation))


def _rasterize(request: Request, observation: xr.Dataset, writer: Writer) -> list[Delayed]:
    if request.mask is not None:
        result = truth.from_mask(observation, request.mask)
    else:
        assert request.truth is not None
        result = truth.burn(observation, request.truth)
    labels = {"markings": MARKING_COLUMNS, "tile_centres": ("x", "y"), "tile_id": ()}
    for name, columns in labels.items():
        attrs = {"columns": list(columns)} if columns else {}
        dimensions = tuple(map(str, result[name].dims))
        writer.table(f"{TRUTH}/{name}", result[name].to_numpy(), dimensions, attrs)
    return [
        *writer.raster("catalog", result["catalog"].data, {"long_name": "marked by volunteers"}),
        *writer.raster("labelled", result["labelled"].data, {"long_name": "seen by volunteers"}),
    ]


def _segment(
    request: Request, name: str, means: np.ndarray, writer: Writer, runner: Runner
) -> None:
    observation, model = _open(request, writer), request.methods[name]
    attrs = {"long_name": "deposit", "method": model.architecture if model else "isodata"}
    if model is None:
        runner.compute(writer.raster(name, methods.classified(observation, means), attrs), name)
        return
    if model.design.finds_deposits:
        rows = model.patch_rows(model.view(observation.attrs, observation.sizes["x"]))
        observation = open_red(request.folder, writer.manifest, round_up(request.block_rows, rows))
    mask, levels, candidates = methods.predicted(observation, model, means)
    scaled = {"scale_factor": 1 / inference.STEPS, "_FillValue": NEVER_WRITTEN}
    attrs |= model.scale_attrs(observation.attrs, observation.sizes["x"])
    writes = [
        *writer.raster(name, mask, attrs),
        *writer.raster(name + PROBABILITY, levels, {"long_name": "chance of deposit"} | scaled),
    ]
    table = ellipses.as_table(runner.compute([candidates, *writes], name)[0])
    if model.knows_shapes:
        dimensions = f"{name}_candidate", "column"
        writer.table(MARKINGS_OF + name, table, dimensions, {"columns": list(ellipses.COLUMNS)})


def _count(request: Request, plan: Plan, writer: Writer, runner: Runner) -> None:
    layers = [layer for layer in plan.steps if layer.startswith(COUNTS_OF)]
    if not layers:
        return
    writer.withdraw(layers)
    lazy = counts.count(_open(request, writer), [name.removeprefix(COUNTS_OF) for name in layers])
    (result,) = runner.compute(lazy.to_delayed().ravel().tolist(), layers[0])
    details = {}
    for layer, rows in zip(layers, result, strict=True):
        writer.table(layer, rows[1:], ("tile_id", "count"), {"columns": list(COUNTS)})
        details[layer] = plan.steps[layer] | {
            "totals": dict(zip(COUNTS, rows[0].tolist(), strict=True))
        }
    writer.publish(details)
    log.debug("%s: wrote %s", request.name, "counts")

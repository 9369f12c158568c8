"""Which layers of an observation are new or stale. Deciding so reads no pixels."""

import copy
import math
from dataclasses import astuple, dataclass, field, replace
from functools import lru_cache
from typing import Any

from p4dask.errors import NotFound, P4daskError
from p4dask.geometry import tile_grid
from p4dask.jobs.requests import Request
from p4dask.lazy import truth
from p4dask.lazy.methods import ISODATA, doubt_about
from p4dask.models.folder import Model, has_seen
from p4dask.sources.catalog import Truth
from p4dask.sources.images import Header, guess_header, product_of, read_header
from p4dask.sources.locations import Location
from p4dask.sources.metadata import derive
from p4dask.sources.pds import read_label
from p4dask.sources.products import WIDEST_COLOUR, Product
from p4dask.store.manifest import COUNTS_OF, IMAGE, TRUTH, Manifest, fingerprint, read_manifest
from p4dask.store.writer import check_arrays_are_ours, check_free

# Raise one when its step would give other pixels for the same inputs: old layers then go stale.
REVISIONS = {"image": 1, "truth": 1, "isodata": 1, "network": 1, "counts": 1}

Details = dict[str, Any]


@dataclass
class Plan:
    """What to do to one observation.

    `manifest` already has the run's metadata. `steps` gives, in order, each layer to write and the
    details to commit with it. `outdated` layers no longer fit the image, and go before any step.
    While the image is still to `download`, its header is a guess.
    """

    stored: Manifest | None
    manifest: Manifest
    shape: tuple[int, int, int] = (0, 0, 0)
    header: Header | None = None
    steps: dict[str, Details] = field(default_factory=dict)
    outdated: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubt: str | None = None
    download: bool = False

    @property
    def is_current(self) -> bool:
        return not (self.steps or self.outdated or self.download) and self.manifest == self.stored

    @property
    def pixels(self) -> int:
        return self.shape[1] * self.shape[2]

    def want(self, layer: str, details: Details) -> None:
        if self.manifest.fingerprint_of(layer) == details["fingerprint"]:
            self.manifest.layers[layer] |= details  # the same content, perhaps from a new place
        else:
            self.steps[layer] = details

    def details_of(self, layer: str) -> Details:
        return self.steps.get(layer) or self.manifest.layers[layer]

    def fingerprint_of(self, layer: str) -> str | None:
        """The layer's fingerprint once the plan is carried out."""
        if layer in self.steps:
            return self.steps[layer]["fingerprint"]
        return None if layer in self.outdated else self.manifest.fingerprint_of(layer)


def with_label(request: Request) -> Request:
    """The request with the metadata of its label, if it has one that the store has not read."""
    for place in request.places_for_label:
        try:
            label = {"location": place.canonical, "stamp": place.stamp()}
        except NotFound:
            continue
        if (stored := read_manifest(request.folder)) and stored.label == label:
            break
        rows = request.metadata | {"label": read_label(place, request.name)}
        return replace(request, metadata=rows, label=label, places_for_label=())
    return replace(request, places_for_label=())


def make_plan(request: Request, estimate: bool = False) -> Plan:
    """Compare a request with the store.

    An `estimate` downloads no image, and does not hash files that are plainly new.
    """
    stored = read_manifest(request.folder)
    if stored is None:
        check_free(request.folder)
    plan = Plan(stored, _identify(request, stored))
    manifest = plan.manifest
    _plan_image(request, plan, estimate)

    # What each kind of layer stands on. When that changes, even a layer not asked for must go.
    truth_basis = fingerprint(plan.shape[1:], manifest.reduced_by)
    method_basis = fingerprint(plan.fingerprint_of(IMAGE), manifest.reduced_by)
    bases = {TRUTH: truth_basis} | dict.fromkeys(manifest.methods, method_basis)
    plan.outdated = [
        layer
        for layer, basis in bases.items()
        if manifest.layers.get(layer, {}).get("basis", basis) != basis
    ]
    _plan_truth(request, plan, truth_basis, estimate)
    for name, model in request.methods.items():
        seen = model is not None and has_seen(model.seen, request.name, plan.fingerprint_of(IMAGE))
        details = method_details(method_basis, model, manifest.attrs, plan.shape[2])
        plan.want(name, details | ({"seen": seen} if model else {}))
        if model and name in plan.steps and not plan.download:
            plan.doubt = doubt_about(model.scale_attrs(manifest.attrs, plan.shape[2])) or plan.doubt
    for name in dict.fromkeys([*manifest.methods, *request.methods]):
        if method := plan.fingerprint_of(name):
            inputs = (REVISIONS["counts"], method, plan.fingerprint_of(TRUTH))
            plan.want(COUNTS_OF + name, {"fingerprint": fingerprint(*inputs)})

    for layer in plan.outdated:
        if layer not in plan.steps and not plan.download:
            plan.notes.append(f"{request.name}: {layer} no longer fits the image and is removed")
    if stored is not None:
        check_arrays_are_ours(request.folder, stored, plan.steps)
    manifest.pending = list(plan.steps)
    return plan


def image_fingerprint(file: Details, product: str) -> str:
    return fingerprint(REVISIONS["image"], file["sha256"], product)


def method_details(basis: str, model: Model | None, attrs: Details, width: int) -> Details:
    if model is None:
        return {"fingerprint": fingerprint(REVISIONS["isodata"], basis, ISODATA), "basis": basis}
    view = astuple(model.view(attrs, width))
    return {
        "fingerprint": fingerprint(REVISIONS["network"], basis, model.identity, view),
        "basis": basis,
        "model": model.location,
        "model_fingerprint": fingerprint(model.identity)[:12],
        "trained_on": model.trained_on,
    }


def catalog_fingerprint(basis: str, found: Truth) -> str:
    tiles = found.tiles and (found.tiles.ids, found.tiles.centres)
    return fingerprint(REVISIONS["truth"], basis, found.markings, tiles)


def describe_file(file: Location, recorded: Details | None, estimate: bool = False) -> Details:
    """A file's place, stamp and hash. It is hashed only if the record does not vouch for it."""
    now = {"location": file.canonical, "stamp": file.stamp()}
    if recorded and now.items() <= recorded.items():
        return recorded
    skip = estimate and not recorded
    return now | {"sha256": None if skip else _sha256(file, *now["stamp"])}


@lru_cache(maxsize=1024)
def _sha256(file: Location, *stamp: Any) -> str:
    return file.sha256()


def _identify(request: Request, stored: Manifest | None) -> Manifest:
    """The manifest with this run's product, reduction and metadata, unless it has others."""
    has_image = stored is not None and IMAGE in stored.layers
    if request.source is not None:
        product = product_of(request.source, request.quicklook)
    elif stored is not None and has_image:
        product = Product(stored.product)
    else:
        raise P4daskError(f"{request.folder}: has no image yet. Run again with its image file.")

    manifest = copy.deepcopy(stored) or Manifest(request.name, product.label, 1.0)
    for source, row in request.metadata.items():
        if row:
            manifest.metadata[source] = manifest.metadata.get(source, {}) | row
    manifest.product, manifest.label = product.label, request.label or manifest.label
    manifest.metadata.pop("derived", None)
    if derived := derive(request.name, manifest.attrs):
        manifest.metadata["derived"] = derived
    if request.reduced_by is not None:
        manifest.reduction_assumed = False
        manifest.reduced_by = float(request.reduced_by) * (
            product.shrunk_by if request.source else 1
        )
    elif request.source is not None or manifest.reduction_assumed:
        manifest.reduced_by = product.reduction(manifest.attrs.get("map_scale"))
        manifest.reduction_assumed = product.is_browse

    if stored is not None and has_image:
        # A browse image's reduction is worked out from its scale, which may be learnt later.
        learnt = stored.reduction_assumed and manifest.reduction_assumed
        same = learnt or math.isclose(stored.reduced_by, manifest.reduced_by)
        if stored.product != product.label or not same:
            raise P4daskError(
                f"{request.source or request.folder}: is {product.label} reduced by "
                f"{manifest.reduced_by:g}, but the store holds {request.name} as {stored.product} "
                f"reduced by {stored.reduced_by:g}, and one product or reduction never replaces "
                "another. Check --reduced-by and --quicklook, or choose another --out."
            )
    return manifest


def _plan_image(request: Request, plan: Plan, estimate: bool) -> None:
    if (source := request.source) is not None:
        recorded = plan.manifest.layers.get(IMAGE, {}).get("file")
        unseen = estimate and not source.is_local
        file = (
            _guess_file(source, recorded) if unseen else describe_file(source, recorded, estimate)
        )
        if recorded and all(recorded[key] != file[key] for key in ("location", "sha256")):
            raise P4daskError(
                f"{source} and {recorded['location']}, already in the store, are different images "
                f"with the same name, {request.name}. Rename it, or remove {request.folder}."
            )
        made = image_fingerprint(file, plan.manifest.product)
        plan.want(IMAGE, {"fingerprint": made, "file": file})
        plan.download = unseen and (file != recorded or IMAGE in plan.steps)
        if IMAGE in plan.steps:
            factor = Product(plan.manifest.product).shrunk_by
            if unseen:
                width = round(WIDEST_COLOUR * factor / plan.manifest.reduced_by)
                plan.header = guess_header(source, file["stamp"][0], width).shrunk(factor)
            else:
                plan.header = read_header(source).shrunk(factor)
            plan.shape = plan.header.bands, plan.header.height, plan.header.width
            return
    plan.shape = plan.manifest.shape


def _guess_file(file: Location, recorded: Details | None) -> Details:
    """As `describe_file`, without a download: a file of the recorded size passes for the same."""
    stamp = file.stamp()
    sizes = {stamp[0], recorded["stamp"][0]} - {None} if recorded else set()
    sha256 = recorded["sha256"] if recorded and len(sizes) < 2 else None
    return {"location": file.canonical, "stamp": stamp, "sha256": sha256}


def _plan_truth(request: Request, plan: Plan, basis: str, estimate: bool) -> None:
    name, manifest, (_, height, width) = request.name, plan.manifest, plan.shape
    guessed = plan.download and IMAGE in plan.steps
    if request.mask is not None:
        file = describe_file(request.mask, manifest.layers.get(TRUTH, {}).get("file"), estimate)
        inputs = (REVISIONS["truth"], basis, file["sha256"])
        plan.want(TRUTH, {"fingerprint": fingerprint(*inputs), "basis": basis, "file": file})
        if TRUTH in plan.steps and not guessed:
            header = read_header(request.mask)
            if (header.height, header.width) != (height, width):
                raise P4daskError(
                    f"{request.mask}: is {header.width} x {header.height}, and its image is "
                    f"{width} x {height}. A mask must be its image's size."
                )
    elif request.truth is not None and request.catalog is not None:
        if not (product := Product(manifest.product)).fits_catalog:
            plan.notes.append(f"{truth.misfit(name, product)} It gets coverage, and no scores.")
            return
        details = {"fingerprint": catalog_fingerprint(basis, request.truth), "basis": basis}
        plan.want(TRUTH, details | {"catalog": request.catalog.canonical})
        if guessed:
            return
        truth.check_scale(name, request.truth.markings, height, width, manifest.reduced_by)
        if not (request.truth.tiles or tile_grid(name, height, width, manifest.reduced_by)).ids:
            plan.notes.append(f"{name}: no tile fits in the image, so none of it is labelled")

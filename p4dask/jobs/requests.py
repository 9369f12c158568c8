"""From what a user names to what is asked of each observation."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from p4dask.errors import P4daskError
from p4dask.geometry import DEFAULT_BLOCK_ROWS
from p4dask.lazy.images import check_sizes
from p4dask.lazy.names import check_model_name
from p4dask.models.folder import BUILT_IN, Model, read_model
from p4dask.sources import archive
from p4dask.sources.catalog import Catalog, Truth, read_catalog
from p4dask.sources.inputs import Images, find_images
from p4dask.sources.locations import Location, Where
from p4dask.sources.metadata import Metadata, read_metadata
from p4dask.sources.products import as_obsid, observation_key
from p4dask.store.survey import SUFFIX, observation_folders, read_manifests

log = logging.getLogger(__name__)

DEFAULT_METHODS = ("isodata", BUILT_IN)

# Each layer's name, and its network; None is ISODATA.
Methods = dict[str, Model | None]


@dataclass(frozen=True)
class Order:
    """A run as its user words it. The fields are `p4dask.run`'s arguments."""

    inputs: Where | Iterable[Where]
    out: Where
    catalog: Where | None = None
    metadata: Where | None = None
    masks: Where | None = None
    methods: Where | Sequence[Where] = DEFAULT_METHODS
    reduced_by: float | None = None
    block_rows: int = DEFAULT_BLOCK_ROWS
    shard: tuple[int, int] | None = None
    browse: bool = False
    archive: Where | None = None
    quicklook: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class Request:
    """All that a run asks of one observation. With no `source`, its stored image is used."""

    name: str
    store: Location
    methods: Methods
    block_rows: int
    source: Location | None = None
    reduced_by: float | None = None
    truth: Truth | None = None
    catalog: Location | None = None
    mask: Location | None = None
    metadata: dict[str, dict[str, Any]] = field(default_factory=dict)
    places_for_label: Sequence[Location] = ()
    quicklook: bool = False
    label: dict[str, Any] | None = None

    @property
    def folder(self) -> Location:
        return self.store / f"{self.name}{SUFFIX}"


def parse_methods(methods: Iterable[Where]) -> Methods:
    """Read each `isodata`, `cnn` or `[NAME=]MODEL_FOLDER`."""
    parsed: Methods = {}
    for method in methods:
        if method == "isodata":
            parsed["isodata"] = None
            continue
        name, folder = "", method
        if isinstance(method, str) and "=" in method and not Path(method).is_dir():
            name, _, folder = method.partition("=")
        if folder != BUILT_IN and not Path(folder).is_dir():
            raise P4daskError(f"{folder}: is not isodata, {BUILT_IN} or a model folder.")
        model = read_model(folder)
        name = name or model.name
        check_model_name(name, model)
        if any(other.lower() == name.lower() and parsed[other] != model for other in parsed):
            raise P4daskError(f"Two models are both named {name}. Name one, as in other={folder}")
        parsed[name] = model
    return parsed


def gather(order: Order) -> tuple[list[Request], dict[str, str], dict[str, str]]:
    """The requests; the faults of observations that get none; and those of unreadable inputs."""
    check_sizes(order.reduced_by, order.block_rows)
    in_shard = _shard_filter(*order.shard or (0, 1))
    inputs = [_locate(where, order) for where in _several(order.inputs)]
    store, methods = Location.of(order.out), parse_methods(_several(order.methods))
    catalog, metadata, masks = (
        Location.of(where) if where else None
        for where in (order.catalog, order.metadata, order.masks)
    )
    if store.is_web:
        raise P4daskError(f"{store}: cannot be written over HTTP. Name a folder or a bucket.")
    if store.is_local and Path(store.url).is_file():
        raise P4daskError(f"{store}: is a file, and a store is a folder. Choose another --out.")
    images = find_images(inputs, skip=[masks] if masks else [])
    names = dict.fromkeys(_stored_names(inputs, store, images)) | images.files
    if not (names or images.problems or images.unreadable):
        shown = ", ".join(map(str, inputs))
        raise P4daskError(f"{shown}: no JPEG 2000, PNG, JPEG or TIFF image was found.")

    tables = read_catalog(catalog) if catalog else Catalog()
    own = read_metadata(metadata) if metadata else Metadata()
    pictures = _find_masks(masks) if masks else Images()
    mask_of = {observation_key(name): file for name, file in pictures.files.items()}
    bad_masks = {observation_key(name): fault for name, fault in pictures.problems.items()}

    requests = []
    problems = {name: fault for name, fault in images.problems.items() if in_shard(name)}
    for name in filter(in_shard, sorted(names.keys() - images.problems.keys())):
        key = observation_key(name)
        try:
            if key in bad_masks:
                raise P4daskError(bad_masks[key])
            truth = tables.truth_of(name)
            rows = {"catalog": tables.metadata.of(name), "user": own.of(name)}
        except P4daskError as error:
            problems[name] = str(error)
            continue
        given = (names[name], order.reduced_by, truth, catalog, mask_of.get(key), rows)
        labels = images.places_for_label(name)
        requests.append(
            Request(name, store, methods, order.block_rows, *given, labels, order.quicklook)
        )

    keys = {observation_key(name) for name in names}
    named = tables.markings.keys() | tables.tiles.keys() | tables.metadata.rows.keys()
    for location, known in ((catalog, named), (metadata, own.rows), (masks, mask_of)):
        if location and not problems and keys.isdisjoint(known):
            log.warning("%s: names none of these observations", location)
    elsewhere = (tables.problems | own.problems).items()
    for fault in {fault for key, fault in elsewhere if key not in keys} - set(problems.values()):
        log.warning("%s That observation is not in this run.", fault)
    return requests, problems, images.unreadable


def _several(given: Where | Iterable[Where]) -> Iterable[Where]:
    return [given] if isinstance(given, str | PathLike) else given


def _locate(where: Where, order: Order) -> Location:
    """An obsid stands for its image in the archive, unless a file or folder here has that name."""
    if isinstance(where, str) and (obsid := as_obsid(where)) and not Path(where).exists():
        return archive.image(archive.root(order.archive), obsid, order.browse)
    return Location.of(where)


def _shard_filter(index: int, count: int) -> Callable[[str], bool]:
    """Whether a name is in a shard. Shard N of N is shard 0, so arrays may count from 0 or from 1.

    It goes by the name alone, so that none is missed if the inputs grow between two jobs' starts.
    """
    if count < 1 or not 0 <= index <= count:
        raise P4daskError(f"The shard is {index}/{count}: N must be 1 or more, and I from 0 to N.")

    def in_shard(name: str) -> bool:
        digest = hashlib.sha256(observation_key(name).encode()).digest()
        return int.from_bytes(digest[:8]) % count == index % count

    return in_shard


def _stored_names(inputs: Sequence[Location], store: Location, images: Images) -> list[str]:
    """The observations of those inputs that are the store, or one of its folders."""
    names: list[str] = []
    for location in inputs:
        own = store.canonical in (location.canonical, location.canonical.rpartition("/")[0])
        if str(location) in images.unreadable or (images.files and not own) or location.is_web:
            continue
        if location.is_folder() and (found := list(read_manifests(observation_folders(location)))):
            if not own:
                raise P4daskError(f"{location}: is a store. To add layers, name it as --out too.")
            names += found
    return names


def _find_masks(folder: Location) -> Images:
    masks = find_images([folder])
    for fault in masks.unreadable.values():
        raise P4daskError(fault)
    if not (masks.files or masks.problems):
        raise P4daskError(f"{folder}: holds no mask pictures.")
    return masks

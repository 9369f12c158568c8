"""From what a user names to what is asked of each observation."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from p4dask.errors import P4daskError
from p4dask.lazy.images import check_sizes
from p4dask.lazy.names import check_layer_name
from p4dask.models.folder import BUILT_IN, Model, read_model
from p4dask.sources.catalog import Catalog, Truth, read_catalog
from p4dask.sources.inputs import Images, find_images
from p4dask.sources.locations import Location, Where
from p4dask.sources.metadata import Metadata, read_metadata
from p4dask.sources.products import observation_key
from p4dask.store.survey import SUFFIX, observation_folders, read_manifests

log = logging.getLogger(__name__)

DEFAULT_METHODS = ("isodata", BUILT_IN)

# Each layer's name, and its network; None is ISODATA.
Methods = dict[str, Model | None]


@dataclass(frozen=True, eq=False)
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
        check_layer_name(name, model)
        if any(other.lower() == name.lower() and parsed[other] != model for other in parsed):
            raise P4daskError(f"Two models are both named {name}. Name one, as in other={folder}")
        parsed[name] = model
    return parsed


def gather(
    inputs: Sequence[Location],
    store: Location,
    methods: Methods,
    catalog: Location | None,
    metadata: Location | None,
    masks: Location | None,
    reduced_by: float | None,
    block_rows: int,
) -> tuple[list[Request], dict[str, str], dict[str, str]]:
    """The requests; the faults of observations that get none; and those of unreadable inputs."""
    check_sizes(reduced_by, block_rows)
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

    requests, problems = [], dict(images.problems)
    for name in sorted(names.keys() - problems.keys()):
        key = observation_key(name)
        try:
            if key in bad_masks:
                raise P4daskError(bad_masks[key])
            truth = tables.truth_of(name)
            rows = {"catalog": tables.metadata.of(name), "user": own.of(name)}
        except P4daskError as error:
            problems[name] = str(error)
            continue
        given = (names[name], reduced_by, truth, catalog, mask_of.get(key), rows)
        requests.append(Request(name, store, methods, block_rows, *given))

    keys = {observation_key(name) for name in names}
    named = tables.markings.keys() | tables.tiles.keys() | tables.metadata.rows.keys()
    for location, known in ((catalog, named), (metadata, own.rows), (masks, mask_of)):
        if location and not problems and keys.isdisjoint(known):
            log.warning("%s: names none of these observations", location)
    for fault in {*tables.problems.values(), *own.problems.values()} - set(problems.values()):
        log.warning("%s That observation is not in this run.", fault)
    return requests, problems, images.unreadable


def _stored_names(inputs: Sequence[Location], store: Location, images: Images) -> list[str]:
    """The observations of those inputs that are the store, or one of its folders."""
    names: list[str] = []
    for location in inputs:
        own = store.canonical in (location.canonical, location.canonical.rpartition("/")[0])
        if str(location) in images.unreadable or (images.files and not own):
            continue
        if location.is_folder() and (found := read_manifests(observation_folders(location))):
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

"""From the files and folders that a user names to one image per observation."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from p4dask.errors import P4daskError
from p4dask.sources import archive
from p4dask.sources.images import JP2, format_of
from p4dask.sources.locations import Location
from p4dask.sources.pds import LABEL_ENDINGS
from p4dask.sources.products import as_obsid, identify, observation_key

log = logging.getLogger(__name__)

# A folder that holds this file was made by p4dask, so its pictures are not observations.
OUTPUT_MARKER = ".p4dask-output"


@dataclass
class Images:
    """Each observation's file, or why it has none; and why an input could not be searched."""

    files: dict[str, Location] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    labels: dict[str, Location] = field(default_factory=dict)  # by file name, in capitals

    def places_for_label(self, name: str) -> list[Location]:
        """Where an observation's label may be: among the inputs, or near its image."""
        if as_obsid(name) is None:
            return []
        names, file = [name + ending for ending in LABEL_ENDINGS], self.files.get(name)
        if seen := [self.labels[each] for each in names if each in self.labels]:
            return seen[:1]
        if file is None:
            return []
        root = archive.root_of(file, name)
        beside = [] if file.is_web else [file.parent / each for each in names]
        return ([archive.label(root, name)] if root else []) + beside


def find_images(inputs: Iterable[Location], skip: Iterable[Location] = ()) -> Images:
    """Search folders at any depth, except those in `skip`, and take each name's best product."""
    found = Images()
    visited = {location.canonical for location in skip}
    candidates: dict[str, dict[str, Location]] = defaultdict(dict)
    for location in inputs:
        try:
            # Asking a server would cost a request, and an error page would pass for a folder.
            is_file = (location.is_web and _is_wanted(location)) or not location.is_folder()
            files = [location] if is_file else list(_walk(location, visited))
        except P4daskError as error:
            found.unreadable[str(location)] = str(error)
            continue
        for file in files:
            if _is_label(file):
                found.labels.setdefault(file.name.upper(), file)
                continue
            # Names that differ only in case are one folder on macOS and Windows.
            candidates[observation_key(identify(file.name)[0])].setdefault(file.canonical, file)

    for group in candidates.values():
        best, *others = sorted(group.values(), key=_rank)
        name = identify(best.name)[0]
        try:
            for other in others:
                if _rank(other) == _rank(best) and other.sha256() != best.sha256():
                    raise P4daskError(
                        f"{best} and {other} are different images with the same name, {name}. "
                        "Rename or remove one."
                    )
                log.info("%s: passed over for %s", other, best.name)
            found.files[name] = best
        except P4daskError as error:
            found.problems[name] = str(error)
    return found


def _is_label(file: Location) -> bool:
    return file.name.upper().endswith(".LBL")


def _is_wanted(file: Location) -> bool:
    return bool(format_of(file) or _is_label(file)) and not file.name.startswith(".")


def _rank(file: Location) -> tuple[bool, ...]:
    product = identify(file.name)[1]
    # Only a named product can be known to be the same picture in another format.
    return (*product.rank, product.label == "image" or format_of(file) != JP2)


def _walk(folder: Location, visited: set[str], top: bool = True) -> Iterator[Location]:
    if folder.canonical in visited and not top:
        return
    visited.add(folder.canonical)
    files, folders = folder.children()
    if not top and any(file.name == OUTPUT_MARKER for file in files):
        return
    yield from (file for file in files if _is_wanted(file))
    for child in folders:
        if not child.name.startswith((".", "__MACOSX")) and not child.name.endswith(".zarr"):
            yield from _walk(child, visited, top=False)

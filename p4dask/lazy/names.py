"""Which names a method's layer may take."""

import re
from collections.abc import Iterable

from p4dask.errors import P4daskError
from p4dask.models.folder import BUILT_IN, Model

PROBABILITY = "_probability"

_TAKEN = {
    *("image", "valid", "colour", "catalog", "labelled", "isodata", BUILT_IN),
    *("band", "y", "x", "truth", "counts", "zarr.json"),
    *("marking", "markings", "marking_column", "tile_id", "tile_axis", "tile_centres"),
}


def in_order(methods: Iterable[str]) -> list[str]:
    """Each name once, as tables and figures show them: ISODATA, then the networks by name."""
    return sorted(set(methods), key=lambda name: (name != "isodata", name))


def check_model_name(name: str, model: Model) -> None:
    if not name == model.location == BUILT_IN:
        check_layer_name(name, f"--method mine={model.location}")


def check_layer_name(name: str, remedy: str) -> None:
    """Refuse a name that is no safe folder name, or that another variable has or may get."""
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        cause = "must be up to 64 letters, digits, '_', '-' and '.'"
    elif name.lower() in _TAKEN or name.lower().endswith(PROBABILITY):
        cause = "clashes with another variable"
    else:
        return
    raise P4daskError(f"The layer name {name!r} {cause}. Give another, as in {remedy}")

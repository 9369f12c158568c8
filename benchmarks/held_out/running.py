"""Running images through models that left their region out, as they are and altered."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image

import p4dask
from p4dask.models.folder import observations_of, read_model

METHOD = "held_out"
Images = dict[Path, str]  # each one's region


def regions_of(model: Path) -> set[str]:
    return {each["region"] for each in observations_of(read_model(model))}


class Models:
    """The folds of the cross-validation, or the one model that lacks only the regions set aside."""

    def __init__(self, folder: Path, work: Path, set_aside: bool) -> None:
        self.work, self.set_aside = work, set_aside
        found = sorted(folder.glob("cnn/model.json" if set_aside else "fold*/model.json"))
        self.seen = {path.parent: regions_of(path.parent) for path in found}

    def is_for(self, region: str) -> bool:
        """Whether this part of the benchmark covers a region."""
        return any(region in seen for seen in self.seen.values()) != self.set_aside

    def run(
        self, store: str, images: Images, beside: Iterable[str] = (), **options
    ) -> p4dask.Survey:
        """Map each image with the first model that never saw its region."""
        groups: dict[Path, list[Path]] = {}
        for image, region in images.items():
            model = next(model for model, seen in self.seen.items() if region not in seen)
            groups.setdefault(model, []).append(image)
        for model, some in groups.items():
            methods = [*beside, f"{METHOD}={model}"]
            p4dask.run(some, self.work / store, methods=methods, progress=False, **options)
        survey = p4dask.open_survey(self.work / store)
        assert not p4dask.metrics(survey)["trained_on"].any()
        return survey

    def altered(self, folder: str, images: Images, change: Callable) -> Images:
        """Save copies of images whose (y, x, 4) RGBA pixels went through `change`."""
        (self.work / folder).mkdir(exist_ok=True)
        copies = {path: self.work / folder / f"{path.stem}.png" for path in images}
        for path, copy in copies.items():
            pixels = change(np.array(Image.open(path).convert("RGBA")))
            Image.fromarray(pixels).save(copy, compress_level=1)
        return {copies[path]: region for path, region in images.items()}


def red_alone(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., [0, 3]]


def quarter_contrast(pixels: np.ndarray) -> np.ndarray:
    mean = pixels[pixels[..., 3] > 0, :3].mean(axis=0)
    pixels[..., :3] = np.rint(mean + (pixels[..., :3] - mean) / 4)
    return pixels


ALTERATIONS = {"red_alone": red_alone, "quarter_contrast": quarter_contrast}

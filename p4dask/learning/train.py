"""Training one model on all that a store has."""

import logging
import threading
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from p4dask.analysis.tile_scores import USUAL_RECALL, check_share
from p4dask.errors import P4daskError
from p4dask.jobs.progress import Progress
from p4dask.jobs.runner import Runner
from p4dask.learning.course import Course, Judging, check_folder
from p4dask.learning.material import Material, find_material
from p4dask.models import classifier
from p4dask.models.folder import BUILT_IN, CLASSIFIER, Model, read_model, sha256_of
from p4dask.models.recipes import FINE_TUNING_RATE, FINE_TUNING_STEPS, Recipe
from p4dask.sources.locations import Location, Where
from p4dask.store.claims import claim

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Training:
    """The settings of `train` and `crossval`. What is None follows the architecture's recipe.

    `start` is a segmenter to fine-tune, `"cnn"` or a folder; `architecture` is by default its own,
    or else `cnn`. The fields from `labels` on are for the tile classifier, `resnet50`. `labels` is
    a table whose `column` says which tiles are marked, to use in place of the store's truth.
    `pretrained` is a folder with ImageNet weights. The threshold gives `recall` on held-back
    observations, over all of them or `per_region`.
    """

    architecture: str | None = None
    start: Where | None = None
    steps: int | None = None
    batch: int | None = None
    patch: int | None = None
    rate: float | None = None
    seed: int = 0
    labels: Where | None = None
    column: str = "marked"
    pretrained: Where = classifier.PRETRAINED
    networks: int = 3
    recall: float = USUAL_RECALL
    per_region: bool = False

    def __post_init__(self) -> None:
        check_share("recall", self.recall)
        if not 1 <= self.networks <= classifier.MOST_NETWORKS:
            raise P4daskError(f"--networks must be from 1 to {classifier.MOST_NETWORKS}.")
        for name in ("labels", "column", "pretrained", "networks", "recall", "per_region"):
            if self.recipe.architecture != CLASSIFIER and getattr(self, name) != getattr(
                Training, name
            ):
                option = name.replace("_", "-")
                raise P4daskError(f"--{option} is for --architecture {CLASSIFIER} alone.")
        if self.labels is None and self.column != Training.column:
            raise P4daskError("--column names a column of --labels, and there is none.")

    @cached_property
    def base(self) -> Model | None:
        return None if self.start is None else read_model(self.start)

    @property
    def recipe(self) -> Recipe:
        steps, rate, architecture = self.steps, self.rate, self.architecture or BUILT_IN
        if self.base:
            architecture = self.base.architecture
            if self.architecture not in (None, architecture):
                raise P4daskError(f"{self.start}: is {architecture}, not {self.architecture}.")
            steps = FINE_TUNING_STEPS if steps is None else steps
            rate = FINE_TUNING_RATE if rate is None else rate
        return Recipe(architecture, steps, self.batch, self.patch, rate, self.seed)

    def material(self, store: Where) -> Material:
        return find_material(store, self.labels, self.column)

    def judging(self) -> Judging | None:
        """It may download the ImageNet weights."""
        if self.architecture != CLASSIFIER:
            return None
        weights = classifier.pretrained_weights(self.pretrained)
        question = self.column if self.labels else "any pixel of the catalog's"
        settings = self.networks, self.recall, self.per_region, question
        return Judging(str(weights), sha256_of(weights), *settings)


def train(store: Where, out: Where, *, progress: bool = True, **settings: Any) -> Path:
    """Train a model on every observation of a store that has truth, and return its folder.

    `settings` are the fields of `Training`. The network trains in this process, on a GPU if there
    is one. Called again, it resumes from its last checkpoint, or finds the model finished.
    """
    training, folder = Training(**settings), model_folder(out)
    material = training.material(store)
    check_folder(folder)
    lessons = material.scan(Runner())
    course = Course(folder, training.recipe, lessons, training.judging(), training.base)
    course.check(str(material.store))
    if course.is_finished:
        log.info("%s: is up to date", folder)
        return folder
    with (
        claim(Location.of(folder), "training", threading.Event()) as held,
        Progress({folder.name: {"training": 1.0}}, progress, "models") as shown,
    ):
        course.follow(held, lambda share: shown.reach(folder.name, share))
        shown.finish(folder.name)
    return folder


def model_folder(out: Where) -> Path:
    if not (location := Location.of(out)).is_local:
        raise P4daskError(f"{location}: models are kept on disk. Name a folder with --out.")
    return Path(location.url)

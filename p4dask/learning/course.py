"""One model's training, from its lessons to its folder. It can be stopped and resumed anywhere.

`training.json` marks the folder as this course's, and `model.json`, written last, as finished.
"""

import json
import logging
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from p4dask.analysis import tile_scores
from p4dask.analysis.figures import plot_losses
from p4dask.analysis.text import as_csv
from p4dask.errors import P4daskError
from p4dask.geometry import TILE_HEIGHT, TILE_WIDTH, Span, box_bands
from p4dask.lazy.backend import start_backend
from p4dask.learning.material import EDGES, Lesson
from p4dask.models import classifier, folder, heads, training
from p4dask.models.device import has_gpu
from p4dask.models.folder import DESCRIPTION, WEIGHTS, Model
from p4dask.models.recipes import CLASSIFIER_PATCH, Recipe
from p4dask.models.sampling import Sampler
from p4dask.settings import seconds_setting
from p4dask.sources.locations import Location
from p4dask.store import files
from p4dask.store.claims import Claim
from p4dask.store.manifest import fingerprint

if TYPE_CHECKING:
    import keras

log = logging.getLogger(__name__)

RECORD, CHECKPOINT, PROGRESS = "training.json", "checkpoint-{}.npz", "progress.txt"
LEAST_USABLE_PX = 512 * 512
_HELD_BACK_ONE_IN = 5
_STANDARD_STEPS = 32


@dataclass(frozen=True)
class Judging:
    """A tile classifier's settings: its ImageNet weights, and how its threshold is picked."""

    pretrained: str
    pretrained_sha256: str
    networks: int
    recall: float
    per_region: bool
    question: str  # what a marked tile is


@dataclass(frozen=True, eq=False)
class Course:
    """A model sees nothing but its `lessons`, and what the model that it may `start` from saw."""

    folder: Path
    recipe: Recipe
    lessons: list[Lesson]
    judging: Judging | None = None
    start: Model | None = None

    @property
    def identity(self) -> str:
        data = [(e.name, e.region, e.image, e.truth, e.ground.map_scale) for e in self.lessons]
        judging = self.judging and asdict(self.judging) | {"pretrained": None}
        return fingerprint(asdict(self.recipe), judging, data, self.start and self.start.identity)

    @property
    def held_back(self) -> list[Lesson]:
        """Whole observations that pick a classifier's threshold, and are not learnt from."""
        if self.judging is None:
            return []
        ordered = sorted(self.lessons, key=lambda lesson: (lesson.region, lesson.name))
        groups = [ordered]
        if self.judging.per_region:
            regions = dict.fromkeys(lesson.region for lesson in ordered)
            groups = [[e for e in ordered if e.region == region] for region in regions]
        return [
            lesson
            for group in groups
            if len(group) > 1
            for lesson in group[min(len(group), _HELD_BACK_ONE_IN) // 2 :: _HELD_BACK_ONE_IN]
        ]

    @property
    def taught(self) -> list[Lesson]:
        held_back = self.held_back
        return [lesson for lesson in self.lessons if lesson not in held_back]

    def check(self, subject: str) -> None:
        """Refuse what cannot be learnt from, and a folder that holds anything else."""
        usable = sum(lesson.usable_px for lesson in self.taught)
        marked = sum(lesson.marked_px for lesson in self.taught)
        tiles = {int(label) for lesson in self.taught for label in lesson.tiles["marked"]}
        lack = None
        if usable < LEAST_USABLE_PX:
            lack = f"{usable:,} pixels are valid and labelled, and {LEAST_USABLE_PX:,} are needed"
        elif self.judging is None:
            lack = None if 0 < marked < usable else f"{'all' if marked else 'none'} of it is marked"
        elif not self.held_back:
            where = " in one region" if self.judging.per_region else ""
            lack = f"a classifier needs two observations{where}, one of them for its threshold"
        elif tiles != {0, 1}:
            absent = "empty" if 1 in tiles else "marked"
            lack = f"a classifier needs marked and empty tiles, and none is {absent}"
        elif not any(lesson.tiles["marked"].any() for lesson in self.held_back):
            names = ", ".join(lesson.name for lesson in self.held_back[:5])
            lack = f"no tile is marked in what is held back for the threshold ({names})"
        if lack:
            raise P4daskError(f"{subject}: too little to learn from: {lack}.")
        check_folder(self.folder)
        if (record := _record(self.folder)) and record["identity"] != self.identity:
            what = "a model" if self.is_finished else "an unfinished training"
            raise P4daskError(
                f"{self.folder}: holds {what} made from other data or settings, and is left alone. "
                "Remove it, or choose another --out."
            )

    @property
    def is_finished(self) -> bool:
        return (self.folder / DESCRIPTION).exists()

    @property
    def share_done(self) -> float:
        """As of the last checkpoint."""
        return 1.0 if self.is_finished else float(files.get(self._at(PROGRESS)) or 0)

    def follow(self, claim: Claim, report: Callable[[float], None] = lambda share: None) -> None:
        """Train whatever is left, telling `report` the share that is done."""
        claim = claim.take_turn()
        self.check(str(self.folder))
        if self.is_finished:
            return
        start_backend()
        tiles = sum(len(lesson.tiles) for lesson in self.taught)
        recipe = self.recipe.completed(has_gpu(), tiles, self._sample_area)
        if record := _record(self.folder):  # perhaps on another kind of machine
            recipe = Recipe(**record["recipe"])
            log.info("%s: resuming at %.0f%%", self.folder, 100 * self.share_done)
        self._put(RECORD, json.dumps({"identity": self.identity, "recipe": asdict(recipe)}))
        log.info(
            "%s: %d steps of batch %d and patch %d, on the %s",
            recipe.architecture,
            *recipe.sizes,
            "GPU" if has_gpu() else "CPU",
        )
        numbers = range(self.judging.networks if self.judging else 1)
        losses = [self._train(recipe, n, len(numbers), claim, report) for n in numbers]
        description = self._describe(recipe) | (self._calibrate() if self.judging else {})

        claim.check()
        table = pd.DataFrame({f"network_{n}": losses[n] for n in numbers}).rename_axis("step")
        self._put("loss.csv", table.to_csv())
        plot_losses(table, recipe.architecture).savefig(self.folder / "loss.png")
        folder.save_description(self.folder, recipe.architecture, **description)
        for leftover in (PROGRESS, "losses-*.json", CHECKPOINT.format("*"), "*.partial"):
            files.remove(*map(Location.of, self.folder.glob(leftover)))

    @property
    def _reduced_by(self) -> float | None:
        """The reduction at which a classifier works."""
        coarsest = max(lesson.ground.reduced_by for lesson in self.lessons)
        return min(coarsest, classifier.COARSEST) if self.judging else None

    @property
    def _sample_area(self) -> float:
        """In usual patches. Thumbnails are smaller, and labelled tiles are shown whole."""
        whole = self.lessons[0].ground.labels is not None
        area = TILE_WIDTH * TILE_HEIGHT / CLASSIFIER_PATCH**2 if whole else 1
        return area / (self._reduced_by or 1) ** 2

    def _train(
        self, recipe: Recipe, number: int, count: int, claim: Claim, report: Callable[[float], None]
    ) -> list[float]:
        import keras

        if kept := files.get(self._at(f"losses-{number}.json")):
            return json.loads(kept)
        keras.backend.clear_session()
        keras.utils.set_random_seed(recipe.seed + number)
        grounds, (steps, batch, patch) = [lesson.ground for lesson in self.taught], recipe.sizes
        sampler = Sampler(
            recipe.architecture, grounds, batch, patch, (recipe.seed, number), self._reduced_by
        )
        network = self._untrained(sampler)

        def before_checkpoint(done: int) -> None:
            claim.check()
            self._put(PROGRESS, str((number + done / steps) / count))

        checkpoint = self.folder / CHECKPOINT.format(number)
        losses = training.fit(
            network,
            recipe,
            sampler,
            checkpoint,
            seconds_setting("checkpoint-interval"),
            lambda done: report((number + done / steps) / count),
            before_checkpoint,
        )
        before_checkpoint(steps)
        name = classifier.weights_name(number) if self.judging else WEIGHTS
        folder.save_weights(network, self.folder / name)
        self._put(f"losses-{number}.json", json.dumps(losses))
        checkpoint.unlink(missing_ok=True)
        return losses

    def _untrained(self, sampler: Sampler) -> "keras.Model":
        import keras

        from p4dask.models import resnet

        if self.start:
            network = folder.load_network(self.start)
            for layer in network.layers:  # or a few batches would replace all that these know
                layer.trainable = not isinstance(layer, keras.layers.BatchNormalization)
        elif self.judging and self._reduced_by:
            network = resnet.resnet50(classifier.blocks_for(self._reduced_by))
            resnet.load_imagenet(network, Path(self.judging.pretrained))
            steps = min(self.recipe.steps or _STANDARD_STEPS, _STANDARD_STEPS)
            resnet.standardise(network, (x for x, _ in training.batches(sampler, 0, steps)))
        else:
            network = folder.build_network(self.recipe.architecture)
            if self.recipe.architecture == "cnn":  # saves the steps that would find these odds
                last = network.get_layer("heads")
                last.set_weights([0.1 * last.kernel.numpy(), heads.usual_planes()])
        return network

    def _describe(self, recipe: Recipe) -> dict[str, Any]:
        regions = sorted({lesson.region for lesson in self.lessons} - {""})
        place = f" of {', '.join(regions)}" if regions else ""
        before = f", starting from {self.start.name}: {self.start.trained_on}" if self.start else ""
        own = [{"name": e.name, "region": e.region, "image": e.image} for e in self.lessons]
        shapes = {"knows_shapes": any(e.ground.deposits is not None for e in self.lessons)}
        return (shapes if recipe.architecture == "cnn" else {}) | {
            "trained_on": f"{len(self.lessons)} observations{place}{before}",
            "recipe": asdict(recipe),
            "observations": own + (folder.observations_of(self.start) if self.start else []),
        }

    def _calibrate(self) -> dict[str, Any]:
        """Pick a classifier's thresholds on the observations that were held back."""
        assert self.judging is not None
        assert self._reduced_by is not None
        names = [classifier.weights_name(number) for number in range(self.judging.networks)]
        sums = tuple(folder.sha256_of(self.folder / name) for name in names)
        size = self._reduced_by, classifier.blocks_for(self._reduced_by)
        draft = classifier.Classifier(str(self.folder), sums, *size, 0, (), frozenset())
        tiles = pd.concat([judge(draft, lesson) for lesson in self.held_back], ignore_index=True)
        groups = tiles.groupby("region") if self.judging.per_region else [("", tiles)]
        thresholds = {
            region: tile_scores.threshold_for(
                self.judging.recall, rows["marked"], rows["confidence"]
            )
            for region, rows in groups
            if rows["marked"].any()
        }
        # A region that had no say gets the lowest, which gave the recall in every region that had.
        lowest = min(thresholds.values())
        tiles["threshold"] = tiles["region"].map(thresholds).fillna(lowest)
        self._put("held_back.csv", as_csv(tiles))
        return {
            "networks": self.judging.networks,
            "reduced_by": self._reduced_by,
            "blocks": draft.blocks,
            "marked_means": self.judging.question,
            "recall": self.judging.recall,
            "threshold": lowest,
            "thresholds": {region: value for region, value in thresholds.items() if region},
            "held_back": [lesson.name for lesson in self.held_back],
        }

    def _at(self, name: str) -> Location:
        return Location.of(self.folder / name)

    def _put(self, name: str, text: str) -> None:
        files.put(self._at(name), text.encode())


def judge(model: classifier.Classifier, lesson: Lesson) -> pd.DataFrame:
    """A lesson's tiles with their labels, and a classifier's confidences and threshold."""
    start_backend()
    ground, tiles = lesson.ground, lesson.tiles
    found = np.empty((len(tiles), len(model.weights_sha256)))
    for indices, rows, boxes in box_bands(tiles[EDGES].to_numpy(), ground.shape[0]):
        planes = ground.read(rows, Span(0, ground.shape[1]))
        found[indices] = classifier.confidences(model, planes, boxes)
    table = tiles[["tile_id"]].assign(
        obsid=lesson.name, region=lesson.region, marked=tiles["marked"]
    )
    each = {f"confidence_{number}": column for number, column in enumerate(found.T)}
    threshold = model.threshold_in(lesson.region)
    return table.assign(**each, confidence=found.mean(axis=1), threshold=threshold)


def check_folder(path: Path) -> None:
    """Refuse a place for a model that holds anything but a training of p4dask's."""
    if path.exists() and not path.is_dir():
        raise P4daskError(f"{path}: is a file, and a model is a folder. Choose another --out.")
    strangers = (p for p in path.glob("*") if p.name != ".p4dask" and p.suffix != files.PARTIAL)
    if any(strangers) and not _record(path):
        raise P4daskError(
            f"{path}: exists and was not written by `p4dask train`, so it is left alone. "
            "Choose another --out."
        )


def _record(path: Path) -> dict[str, Any] | None:
    try:
        record = json.loads(files.get(Location.of(path / RECORD)) or "{}")
    except ValueError:
        return None
    return record if isinstance(record, dict) and "identity" in record else None

"""Cross-validation: every observation is judged by a model that never saw its region."""

import hashlib
import logging
import re
import threading
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from p4dask.analysis.metrics import metrics
from p4dask.analysis.text import save_csv
from p4dask.analysis.tile_scores import evaluate_tiles
from p4dask.clusters.needs import Needs
from p4dask.clusters.placement import Placement
from p4dask.clusters.watch import Cluster
from p4dask.errors import P4daskError
from p4dask.geometry import DEFAULT_BLOCK_ROWS
from p4dask.jobs.costs import NETWORK_PROCESS_BYTES
from p4dask.jobs.execute import execute
from p4dask.jobs.prepare import Job, Outcome, assess
from p4dask.jobs.progress import Progress
from p4dask.jobs.requests import Request
from p4dask.jobs.run import RunFailed
from p4dask.jobs.runner import Runner, as_task
from p4dask.lazy.names import check_layer_name
from p4dask.learning.course import Course, judge
from p4dask.learning.material import Lesson, Material
from p4dask.learning.train import Training, model_folder
from p4dask.mars import region_key
from p4dask.models.classifier import read_classifier
from p4dask.models.folder import CLASSIFIER, Model, observations_of, read_model
from p4dask.sources.inputs import OUTPUT_MARKER
from p4dask.sources.locations import Location, Where
from p4dask.store import files
from p4dask.store.claims import claim
from p4dask.store.survey import open_survey

log = logging.getLogger(__name__)

TILES = "tiles.csv"


def crossval(
    store: Where,
    out: Where | None = None,
    *,
    folds: int | None = None,
    name: str | None = None,
    cluster: str | None = None,
    workers: int | None = None,
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Train a model for each left-out region, or for `folds` groups of them, and score by region.

    `settings` are the fields of `Training`. A segmenter adds the layer `name` (by default such as
    `hrnet_cv`) to the store; the tile classifier writes `tiles.csv`. The models go to `out`, by
    default `<store>/models/<name>`. Folds are Dask tasks, placed as `run`'s are, and calling it
    again resumes them.
    """
    placement = Placement.of(cluster, workers)
    return validate(store, out, folds, name, Training(**settings), placement, progress)["region"]


def validate(
    store: Where,
    out: Where | None,
    folds: int | None,
    name: str | None,
    training: Training,
    placement: Placement,
    progress: bool,
) -> dict[str, pd.DataFrame]:
    """The scores by "region", and over "all"."""
    name = name or f"{training.recipe.architecture}_cv"
    check_layer_name(name, remedy="--name mine")
    root = model_folder(out or (Location.of(store) / "models" / name).url)
    material = _with_regions(training.material(store))
    groups = group_regions(Counter(material.regions[each] for each in material.names), folds)
    judging = training.judging()
    if training.base:
        _check_unseen(training.base, [region for group in groups for region in group])

    needs = Needs(NETWORK_PROCESS_BYTES, training.recipe.memory_on_cpu, len(groups), "A fold")
    with placement.start(needs) as cluster:
        runner = Runner.on(cluster)
        lessons, courses = material.scan(runner), {}
        for group in groups:
            others = [lesson for lesson in lessons if lesson.region not in group]
            courses[group] = Course(
                root / _folder_name(group), training.recipe, others, judging, training.base
            )
            courses[group].check(f"{material.store}, without {', '.join(group)}")
        if not root.exists():  # so that `run` never takes the loss plots for observations
            files.put(Location.of(root / OUTPUT_MARKER), b"")
        _follow([c for c in courses.values() if not c.is_finished], cluster, progress)
        models = {region: course.folder for group, course in courses.items() for region in group}
        if training.architecture == CLASSIFIER:
            tiles = _classify(lessons, models, runner)
            save_csv(tiles, root / TILES)
            log.info("Each tile's confidence: %s", root / TILES)
            return {by: evaluate_tiles(tiles, by) for by in ("region", "all")}
        names = _segment(material, name, models, cluster, progress)
    survey = open_survey(material.store, names=names)
    tables = {by: metrics(survey, by) for by in ("region", "all")}
    return {by: t[t["method"] == name].reset_index(drop=True) for by, t in tables.items()}


def group_regions(sizes: Counter[str], folds: int | None) -> list[tuple[str, ...]]:
    """Each region alone, or `folds` groups with about as many observations each.

    >>> group_regions(Counter(a=5, b=3, c=2, d=1), 2)
    [('a', 'd'), ('b', 'c')]
    """
    folds = len(sizes) if folds is None else folds
    if not 2 <= folds <= len(sizes):
        raise P4daskError(f"--folds is {folds}, and must be from 2 to the {len(sizes)} regions.")
    groups: list[list[str]] = [[] for _ in range(folds)]
    for region in sorted(sizes, key=lambda region: (-sizes[region], region)):
        min(groups, key=lambda group: sum(map(sizes.__getitem__, group))).append(region)
    return [tuple(sorted(group)) for group in groups]


def _with_regions(material: Material) -> Material:
    """Without the observations of no known region, any of which might lie in a left-out one."""
    names = [name for name in material.names if material.regions[name]]
    regions = sorted({material.regions[name] for name in names})
    if len(regions) < 2:
        found = f"only {regions[0]} has truth" if regions else "no observation with truth has one"
        raise P4daskError(
            f"{material.store}: cross-validation needs at least two regions, and {found}. Add "
            "observations, or give each a roi_name with `p4dask run --metadata`."
        )
    if left := len(material.names) - len(names):
        log.warning("%d observations have no region, and are neither learnt from nor scored", left)
    return replace(material, names=names)


def _check_unseen(base: Model, regions: list[str]) -> None:
    known = {region_key(each.get("region", "")) for each in observations_of(base)}
    if seen := [region for region in regions if region_key(region) in known]:
        raise P4daskError(
            f"{base.name}: has seen {', '.join(seen)}, so no model that starts from it can leave "
            "that out. Validate without --from, or on other regions."
        )


def _folder_name(group: tuple[str, ...]) -> str:
    plain = re.sub(r"\W", "_", group[0][:40], flags=re.ASCII)
    if group == (plain,):
        return f"without_{plain}"
    return f"without_{plain}_{hashlib.sha256(repr(group).encode()).hexdigest()[:8]}"


def _follow(courses: list[Course], cluster: Cluster | None, progress: bool) -> None:
    if not courses:
        return
    costs = {course.folder.name: {"training": 1.0} for course in courses}
    with ExitStack() as stack, Progress(costs, progress, "folds") as shown:
        places = [Location.of(course.folder) for course in courses]
        claims = [stack.enter_context(claim(p, "training", threading.Event())) for p in places]
        if cluster is None:
            for course, held in zip(courses, claims, strict=True):
                course.follow(held, partial(shown.reach, course.folder.name))
                shown.finish(course.folder.name)
            return
        unfinished = list(courses)

        def look() -> None:
            time.sleep(1)
            for course in list(unfinished):
                shown.reach(course.folder.name, course.share_done)
                if course.is_finished:
                    shown.finish(course.folder.name)
                    unfinished.remove(course)
            cluster.tend(shown.done)

        tasks = [as_task(Course.follow, *pair) for pair in zip(courses, claims, strict=True)]
        Runner(cluster.client, meanwhile=look).compute(tasks)
        look()


def _classify(lessons: list[Lesson], models: dict[str, Path], runner: Runner) -> pd.DataFrame:
    log.info("Classifying the tiles of each left-out region")
    tables = []
    for folder in dict.fromkeys(models.values()):  # a worker holds one classifier at a time
        model = read_classifier(folder)
        own = [lesson for lesson in lessons if models[lesson.region] == folder]
        tables += runner.compute([as_task(judge, model, lesson) for lesson in own])
    return pd.concat(tables, ignore_index=True)


def _segment(
    material: Material, name: str, models: dict[str, Path], cluster: Cluster | None, progress: bool
) -> list[str]:
    read = {folder: read_model(folder) for folder in set(models.values())}
    requests = [
        Request(each, material.store, {name: read[models[region]]}, DEFAULT_BLOCK_ROWS)
        for each, region in sorted(material.regions.items(), key=lambda pair: pair[1])
        if region in models
    ]
    job = assess(Job(material.store, [], Outcome(), {}), requests)
    if (outcome := execute(job, cluster, progress)).failed:
        raise RunFailed(outcome)
    return outcome.written + outcome.current

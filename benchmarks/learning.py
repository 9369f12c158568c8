"""The paper's learning experiments: the figures of docs/training.md.

    python benchmarks/learning.py hrnet WORK_FOLDER
    python benchmarks/learning.py memory WORK_FOLDER
    python benchmarks/learning.py fans WORK_FOLDER REFERENCE_DATA TENTH_SIZE_MOSAICS

`hrnet` and `memory` use synthetic images, and `fans` real ones. `hrnet` and `fans` take minutes
on a GPU, and hours without one.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import pandas as pd
from PIL import Image

import p4dask
from p4dask import synthetic
from p4dask.geometry import MARKING_COLUMNS
from p4dask.models import classifier, folder, inference

FOLDER = click.Path(file_okay=False, path_type=Path)
main = click.Group(help=__doc__)


def synthetic_store(work: Path, count: int, shape: tuple[int, int], bare_rows: int = 0) -> Path:
    """Two regions, which differ in their ground, their wind and the size of their deposits."""
    for part in ("images", "catalog"):
        (work / part).mkdir(parents=True, exist_ok=True)
    regions = {"Smooth": (0.03, 22, 40), "Rough": (0.07, 16, 200)}
    tables = []
    for seed in range(count):
        rng, (region, (roughness, radius, wind)) = (
            np.random.default_rng(seed),
            list(regions.items())[seed % 2],
        )
        marked = shape[0] - bare_rows, shape[1]
        markings = synthetic.random_markings(rng, marked, np.prod(marked) // 14_000, radius, wind)
        cover = synthetic.dust(rng, shape, markings, softness=0.15)
        grey = synthetic.ground(rng, shape, roughness) * (1 - 0.75 * cover)
        pixels = np.uint8(np.clip(grey[..., None] * (160, 130, 115), 0, 255))
        Image.fromarray(pixels).save(work / f"images/scene{seed}.png", compress_level=1)
        table = pd.DataFrame(markings, columns=MARKING_COLUMNS)
        tables.append(table.assign(obsid=f"scene{seed}", roi_name=region))
    table = pd.concat(tables)
    for role, column in (("fan", "distance"), ("blotch", "radius_1")):
        table.dropna(subset=column).dropna(axis=1).to_csv(work / f"catalog/{role}.csv", index=False)
    table[["obsid", "roi_name"]].drop_duplicates().to_csv(work / "regions.csv", index=False)
    truth = {"catalog": work / "catalog", "metadata": work / "regions.csv"}
    p4dask.run(work / "images", work / "store", **truth, methods=[], progress=False)
    return work / "store"


@main.command()
@click.argument("work", type=FOLDER)
@click.option("--steps", default=600)
def hrnet(work: Path, steps: int) -> None:
    """Dice on left-out regions, and how far patches differ from one pass over a whole image."""
    store = synthetic_store(work, 4, (1536, 1024))
    recipe = {"architecture": "hrnet", "steps": steps, "batch": 4, "patch": 256}
    scores = p4dask.crossval(store, **recipe, cluster="local", workers=2)
    print(scores[["region", "dice", "precision", "recall", "trained_on"]])

    model = folder.read_model(store / "models/hrnet_cv/without_Smooth")
    observation = p4dask.open_survey(synthetic_store(work / "tall", 1, (6144, 768)))["scene0"]
    image, valid = observation["image"].to_numpy(), observation["valid"].to_numpy()
    inputs = inference.features(image, valid, valid, image.mean(axis=(1, 2)))
    whole = folder.load_network(model).predict_on_batch(inputs[None])[0, ..., 0]
    for halo in (0, 32, 64, 128, 256):
        layers = p4dask.predict(observation, replace(model, halo=halo), name="a").compute()
        differ = (layers["a"].to_numpy() != (whole > model.threshold)).mean()
        most = np.abs(layers["a_probability"].to_numpy() - whole).max()
        print(f"Halo {halo}: {differ:.5%} differ from a whole pass, a chance by {most:.3f} at most")


@main.command()
@click.argument("work", type=FOLDER)
def memory(work: Path) -> None:
    """The peak of `p4dask train` at its defaults without a GPU, on a survey and on ten times it."""
    peaks = pd.DataFrame()
    work.mkdir(parents=True, exist_ok=True)
    for count in (4, 40):
        with tempfile.TemporaryDirectory(dir=work) as temporary:
            store = synthetic_store(Path(temporary), count, (3072, 2024), bare_rows=1400)
            for architecture in ("cnn", "hrnet", "resnet50"):
                command = [sys.executable, "-m", "p4dask", "train", store, "--steps", "12"]
                command += ["--architecture", architecture, "--out", store.parent / architecture]
                process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
                _, status, usage = os.wait4(process.pid, 0)
                assert status == 0
                peaks.loc[architecture, f"GB, {count} observations"] = usage.ru_maxrss * 1024 / 1e9
    print(peaks.assign(ratio=peaks.iloc[:, 1] / peaks.iloc[:, 0]).round(2))


@main.command()
@click.argument("work", type=FOLDER)
@click.argument("data", type=FOLDER)
@click.argument("mosaics", type=FOLDER)
@click.option("--folds", default=6)
@click.option("--steps", default=2000)
@click.option("--networks", default=1)
@click.option("--pretrained", default=classifier.PRETRAINED)
def fans(work: Path, data: Path, mosaics: Path, **settings: float) -> None:
    """Tiles with fans against tiles without, in groups of left-out regions."""
    store, metadata = work / "store", data / "tenth/observations.csv"
    p4dask.run(mosaics, store, metadata=metadata, reduced_by=10, methods=[], cluster="local")
    labels = {"architecture": "resnet50", "labels": data / "tenth/tiles.csv", "column": "fans"}
    print(p4dask.crossval(store, work / "models", cluster="local", **labels, **settings))
    print(p4dask.evaluate_tiles(work / "models/tiles.csv").T)


if __name__ == "__main__":
    main()

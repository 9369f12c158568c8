"""Rebuild the weights of the built-in `cnn` from the reference data. docs/model-card.md says how.

    python pipelines/builtin_cnn REFERENCE_DATA TENTH_SIZE_MOSAICS WORK_FOLDER [--fold N]

It writes the model folder WORK_FOLDER/cnn. With `--fold N` it leaves a group of regions out, and
writes WORK_FOLDER/foldN for `benchmarks/held_out.py`. A stopped run resumes at its last round.
"""

import argparse
from dataclasses import asdict
from pathlib import Path

import keras
from fitting import Settings, calibrate, fit_deposits, fit_edges, unlearn_shadows
from material import FOLDS, prepared, without_group

from p4dask.models.folder import build_network, save_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("reference", "mosaics", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--fold", type=int, choices=range(FOLDS))
    for name, default in asdict(Settings()).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    args = parser.parse_args()
    settings = Settings(**{name: getattr(args, name) for name in asdict(Settings())})

    scenes, observations = prepared(args.reference, args.mosaics, args.work, settings.scenes)
    if args.fold is not None:
        observations, _ = without_group(observations, args.fold, FOLDS)
    folder = args.work / ("cnn" if args.fold is None else f"fold{args.fold}")
    checkpoint = folder.with_suffix(".checkpoint.npz")

    keras.utils.set_random_seed(settings.seed)
    network = build_network("cnn")
    fit_deposits(network, scenes, observations, settings, checkpoint)
    fit_edges(network, scenes, settings)
    calibrate(network, observations)
    unlearn_shadows(network, scenes, observations, settings)
    save_model(
        network,
        folder,
        f"Synthetic scenes, and {len(observations)} real observations at a tenth of full size with "
        "model-labelled masks that have the area which Planet Four's volunteers marked.",
        made_by="pipelines/builtin_cnn",
        settings=asdict(settings),
        observations=[{"name": each.name, "region": each.region} for each in observations],
    )
    checkpoint.unlink()


if __name__ == "__main__":
    main()

"""Rebuild the weights of the built-in `cnn` from the reference data. docs/model-card.md says how.

    pip install '.[pipelines]'
    python pipelines/builtin_cnn REFERENCE_DATA TENTH_SIZE_MOSAICS WORK_FOLDER [--model NAME]...

It writes a model folder in WORK_FOLDER for each NAME. `cnn` is the one that ships, and the folds
leave more regions out for `benchmarks/held_out`. All start from `shapes`, which has seen only
synthetic scenes. A stopped run resumes at its last finished round.
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

import drawn
import keras
from batches import Sources
from calibration import calibrate
from fitting import Settings, fit_drawn, fit_real, fit_shapes
from mosaics import read_mosaics
from outlined import read_tiles
from regions import LEFT_OUT

from p4dask.models.folder import DESCRIPTION, build_network, load_network, read_model, save_model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("reference", "mosaics", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--model", action="append", choices=["shapes", *LEFT_OUT])
    for name, default in asdict(Settings()).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    args = parser.parse_args()
    settings = Settings(**{name: getattr(args, name) for name in asdict(Settings())})
    record = {"made_by": "pipelines/builtin_cnn", "settings": asdict(settings)}

    seeds = [(settings.seed, number) for number in range(settings.scenes)]
    sources = Sources(list(map(drawn.ground, seeds[::2])), list(map(drawn.deposits, seeds)))
    if not (args.work / "drawn" / DESCRIPTION).exists():
        keras.utils.set_random_seed(settings.seed)
        fit_drawn(network := build_network("cnn"), sources, settings)
        save_model(network, args.work / "drawn", "Synthetic scenes.", **record)
    plain = map(drawn.plain_deposits, seeds[::2] + seeds[1::4])
    sources = replace(sources, dusts=[*sources.dusts, *plain])
    if not (args.work / "shapes" / DESCRIPTION).exists():
        fit_shapes(network := load_network(read_model(args.work / "drawn")), sources, settings)
        save_model(network, args.work / "shapes", "Synthetic scenes.", **record)

    tiles, mosaics = read_tiles(args.reference), read_mosaics(args.reference, args.mosaics)
    for name in args.model or ["cnn"]:
        if not ((folder := args.work / name) / DESCRIPTION).exists():
            seen = replace(
                sources,
                tiles=[each for each in tiles if each.region not in LEFT_OUT[name]],
                mosaics=[each for each in mosaics if each.region not in LEFT_OUT[name]],
            )
            make_model(folder, seen, settings, record)


def make_model(folder: Path, sources: Sources, settings: Settings, record: dict) -> None:
    network = load_network(read_model(folder.with_name("shapes")))
    fit_real(network, sources, settings, checkpoint := folder.with_suffix(".checkpoint.npz"))
    calibrate(network, sources.mosaics, sources.tiles)
    regions = {each.source: each.region for each in sources.tiles}
    regions |= {each.name: each.region for each in (*sources.tiles, *sources.mosaics)}
    save_model(
        network,
        folder,
        f"Synthetic scenes, {len(sources.tiles)} real tiles that Planet Four's volunteers "
        f"outlined, and {len(sources.mosaics)} real observations at a tenth of full size, with "
        "model-labelled masks and deposits that fit the volunteers' totals.",
        observations=[{"name": name, "region": regions[name]} for name in sorted(regions)],
        **record,
    )
    checkpoint.unlink()


if __name__ == "__main__":
    main()

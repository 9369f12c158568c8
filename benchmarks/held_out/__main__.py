"""The built-in model's recipe on ground that it never saw: the figures of docs/model-card.md.

    python benchmarks/held_out REFERENCE_DATA TENTH_SIZE_MOSAICS MODELS WORK_FOLDER [--only PART...]

MODELS holds what `pipelines/builtin_cnn` wrote. Every image is real, and goes through `run` with
its true scale and a model that left its region out. The `folds` part covers the regions that guided
the recipe, and `aside` the others. The `steadiness` part tries the weights that ship on tiles and
strips that no model learnt from. Pictures are saved in WORK_FOLDER.
"""

import argparse
from pathlib import Path

import pandas as pd
import steadiness
from running import Models
from scores import browse_strips, labelled_tiles, tenth_size

from p4dask.clusters.local import local_cluster

PARTS = ["folds", "aside", "steadiness"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "mosaics", "models", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    pd.set_option("display.width", 200, "display.max_columns", 20, "display.precision", 3)
    with local_cluster():
        for part in args.only:
            print(f"\n===== {part} =====")
            (work := args.work / part).mkdir(parents=True, exist_ok=True)
            if part == "steadiness":
                steadiness.measure(args.data, work)
                continue
            models = Models(args.models, work, set_aside=part == "aside")
            labelled_tiles(args.data, models)
            tenth_size(args.data, args.mosaics, models)
            if part == "folds":
                browse_strips(args.data, models)


if __name__ == "__main__":
    main()

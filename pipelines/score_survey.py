"""Map a folder of images, and save a table of scores and a picture of each observation.

python pipelines/score_survey.py IMAGES RESULTS [--catalog FOLDER]
"""

import argparse
from pathlib import Path

import p4dask


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images")
    parser.add_argument("results", type=Path)
    parser.add_argument("--catalog")
    args = parser.parse_args()

    store = args.results / "store"
    p4dask.run(args.images, store, catalog=args.catalog, cluster="local")
    survey = p4dask.open_survey(store)
    p4dask.save_csv(p4dask.metrics(survey, by="image"), args.results / "by_image.csv")
    for name, observation in survey.items():
        top = observation.isel(y=slice(0, 2000))
        p4dask.plot_overlay(top).savefig(args.results / f"{name}.png")
    print(p4dask.metrics(survey, by="all").to_string(index=False))


if __name__ == "__main__":  # Dask's workers import this file again
    main()

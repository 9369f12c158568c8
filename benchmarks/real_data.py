"""The default job on real images: the figures of docs/methods.md, and overlays to look at.

python benchmarks/real_data.py REFERENCE_DATA TENTH_SIZE_MOSAICS WORK_FOLDER
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import p4dask
from p4dask.clusters.local import local_cluster


def labelled_tiles(data: Path, work: Path) -> None:
    source, store = data / "labelled", work / "labelled"
    p4dask.run(source / "images", store, catalog=source / "catalog", masks=source / "masks")
    print("\nLabelled tiles, pooled")
    print(p4dask.metrics(store)[["method", "dice", "precision", "recall", "center_overlap"]])
    for name, observation in p4dask.open_survey(store).items():
        p4dask.plot_overlay(observation).savefig(work / f"{name}.png")


def tenth_size(data: Path, mosaics: Path, work: Path) -> None:
    table = data / "tenth" / "observations.csv"
    p4dask.run(mosaics, work / "tenth", metadata=table, reduced_by=10)
    paper = pd.read_csv(table, index_col="OBSERVATION_ID")
    covered = paper[paper["tile_share"] >= 0.9]
    sparse = paper[paper["catalog_px"] < 0.01 * paper["labelled_px"]]
    ours = p4dask.metrics(work / "tenth", "image").set_index(["method", "obsid"])
    print(f"\nTenth size: {len(paper)} run, {len(covered)} well covered, {len(sparse)} sparse")
    for method, reference in (
        ("isodata", "paper_isodata_px"),
        ("isodata", "catalog_px"),
        ("cnn", "catalog_px"),
    ):
        ratio = 100 * ours.loc[method, "predicted_px"] / paper[reference]
        log_ratio = np.log(ratio[covered.index])
        coverage = covered[reference] / covered["labelled_px"]
        spearman = ours.loc[method, "coverage"].corr(coverage, method="spearman")
        print(
            f"{method} against {reference}: median |ln ratio| {log_ratio.abs().median():.3f}, "
            f"median ln ratio {log_ratio.median():+.3f}, Spearman {spearman:.2f}, "
            f"median ratio where sparse {ratio[sparse.index].median():.2f}"
        )


def browse_strips(data: Path, work: Path) -> None:
    metadata = data / "catalog" / "v1.1" / "P4_catalog_v1.1_metadata.csv"
    p4dask.run(data / "browse", work / "browse", metadata=metadata)
    print("\nBrowse strips")
    print(p4dask.metrics(work / "browse", "image")[["obsid", "method", "coverage"]])
    for name, observation in p4dask.open_survey(work / "browse").items():
        p4dask.plot_overlay(observation).savefig(work / f"{name}.png")
        top = observation.isel(y=slice(0, 760))
        p4dask.plot_overlay(top, f"{name} (real browse image)").savefig(work / f"{name}_top.png")


def dead_halves(data: Path, work: Path) -> None:
    """Black out one half, in red or in every band, and compare with the other on its own."""
    folder = work / "halves"
    folder.mkdir(exist_ok=True)
    for number, strip in enumerate(sorted((data / "browse").glob("*.jpg"))):
        whole = np.array(Image.open(strip))
        middle = len(whole) // 64 * 32  # so both pictures have the same JPEG blocks and strides
        left, right, top, bottom = np.s_[:, :256], np.s_[:, 256:], np.s_[:middle], np.s_[middle:]
        for side, (living, dead) in enumerate(((left, right), (right, left), (bottom, top))):
            variants = {"alone": whole[living], "red": whole.copy(), "all": whole.copy()}
            variants["red"][..., 0][dead] = variants["all"][dead] = 0
            for (variant, pixels), kind in product(variants.items(), ("png", "jpg")):
                Image.fromarray(pixels).save(folder / f"{number}.{side}-{kind}-{variant}.{kind}")
    # The scale is stated, since half the width would suggest another.
    names = [path.stem for path in folder.iterdir()]
    pd.DataFrame({"obsid": names, "map_scale": 0.5}).to_csv(work / "halves.csv", index=False)
    p4dask.run(folder, work / "halves_store", reduced_by=2024 / 512, metadata=work / "halves.csv")
    table = p4dask.metrics(work / "halves_store", "image")
    table[["strip", "format", "variant"]] = table["obsid"].str.split("-", expand=True)
    wide = table.pivot(index=["method", "format", "strip"], columns="variant", values="coverage")
    change = (wide[["red", "all"]].div(wide["alone"], axis=0) - 1).abs()
    print("\nLargest change in the living half's coverage, by what was blacked out")
    print(change.groupby(["method", "format"]).max().round(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "mosaics", "work"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    with local_cluster():
        labelled_tiles(args.data, args.work)
        browse_strips(args.data, args.work)
        dead_halves(args.data, args.work)
        tenth_size(args.data, args.mosaics, args.work)


if __name__ == "__main__":
    main()

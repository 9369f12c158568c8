"""Deposits and wind: the figures of docs/wind.md.

    python benchmarks/wind.py REFERENCE_DATA TENTH_SIZE_MOSAICS VANES WORK_FOLDER

VANES holds what `pipelines/builtin_cnn/vane.py --half N` wrote. Every real image is outlined by the
built-in `cnn`, and read by the vane that left its region out. Synthetic fans are drawn by other
code than the vane learnt from.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from held_out import FAN_FREE
from PIL import Image
from sklearn.metrics import roc_auc_score

import p4dask
from p4dask import synthetic
from p4dask.analysis import deposits, wind
from p4dask.clusters.local import local_cluster
from p4dask.clusters.placement import Placement
from p4dask.geometry import MARKING_COLUMNS, Tiles, tile_centres
from p4dask.kernels.directions import circular_mean, difference
from p4dask.models.vane import Vane

METHOD = "cnn"


class Halves:
    def __init__(self, vanes: Path, work: Path) -> None:
        self.work, self.vanes = work, [Vane.at(vanes / f"vane{half}.npz") for half in (0, 1)]
        self.unseen_by_second = (vanes / "vane1.txt").read_text().splitlines()

    def run(self, store: str, regions: dict[Path, str], **options) -> tuple[p4dask.Survey, dict]:
        """The survey of these images, and each one's deposits. Their regions choose the vane."""
        p4dask.run(list(regions), self.work / store, methods=[METHOD], progress=False, **options)
        survey = p4dask.open_survey(self.work / store, names=[path.stem for path in regions])
        halves = pd.Series({k.stem: int(v in self.unseen_by_second) for k, v in regions.items()})
        tables = {}
        for half, names in halves.groupby(halves).groups.items():
            some, vane = survey.select(names), self.vanes[half]
            tables |= deposits.deposit_tables(some, METHOD, Placement(), False, vane)
        return survey, tables


def winds_of(survey: p4dask.Survey, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return wind.wind_table(survey, METHOD, "image", tables.items()).set_index("obsid")


def matches_of(survey: p4dask.Survey, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(deposits.matched(table, survey, name) for name, table in tables.items())


def drawn_scenes(data: Path, halves: Halves) -> None:
    """Over the real fan-free strip, enlarged to full size, with its own shadows."""
    strip = Image.open(next((data / "browse").glob(f"{FAN_FREE}*")))
    for reduced_by in (1, 10):
        (folder := halves.work / f"drawn{reduced_by}").mkdir(exist_ok=True)
        rows = []
        for seed in range(12):
            rng, top = np.random.default_rng(seed), 300 + seed * (strip.height - 900) // 12
            ground = np.asarray(strip.crop((0, top, 512, top + 512)).resize((2020, 2020)))
            kind, radius = "blotches" if seed >= 8 else "fans", (20, 28, 40, 55)[seed % 4]
            count, heading = round(1.1e5 / radius**2), rng.uniform(0, 360)
            markings = synthetic.random_markings(
                rng, (2020, 2020), count, radius, heading, 0.8 * (kind == "fans")
            )
            cover = synthetic.dust(rng, (2020, 2020), markings, rng.uniform(0.1, 0.4))
            picture = Image.fromarray(np.uint8(ground * (1 - 0.75 * cover[..., None])))
            picture.reduce(reduced_by).save(folder / f"{kind}{seed}.png", compress_level=1)
            rows.append(
                pd.DataFrame(markings, columns=MARKING_COLUMNS).assign(obsid=f"{kind}{seed}")
            )
        pd.concat(rows).to_csv(folder / "deposits.csv", index=False)
        images = dict.fromkeys(folder.glob("*.png"), "")
        survey, tables = halves.run(
            f"drawn_store{reduced_by}", images, catalog=folder, reduced_by=reduced_by
        )
        fans = matches_of(survey, tables).query("kind == 'fan'")
        errors, winds = fans["error"].dropna(), winds_of(survey, tables)["angle"].notna()
        called = fans.loc[fans["found_as"] == "fan", "error"]
        print(f"Synthetic, reduced by {reduced_by}: {len(fans)} fans")
        for which, own in (("called fans", called), ("matched, even as blotches", errors)):
            print(
                f"  {len(own)} {which}: median {own.median():.1f}, {(own > 90).mean():.1%} reversed"
            )
        given = winds.groupby(winds.index.str.rstrip("0123456789")).agg(["size", "sum"])
        print(given.set_axis(["scenes", "with a direction"], axis=1))


def labelled_tiles(data: Path, halves: Halves) -> None:
    source = data / "labelled"
    known = pd.read_csv(source / "observations.csv", index_col="obsid").query("truth == 'catalog'")
    images = {next(source.glob(f"images/{k}.*")): v for k, v in known["roi_name"].items()}
    truth = {"catalog": source / "catalog", "metadata": source / "observations.csv"}
    survey, tables = halves.run("wind_labelled", images, **truth)
    print(deposits.match_summary(matches_of(survey, tables)).round(2))


def tenth_size(data: Path, mosaics: Path, halves: Halves) -> None:
    table = data / "tenth/observations.csv"
    regions = pd.read_csv(table, index_col="OBSERVATION_ID")["roi_name"]
    images = {mosaics / f"{name}.png": region for name, region in regions.items()}
    survey, tables = halves.run("tenth", images, metadata=table, reduced_by=10)
    winds = winds_of(survey, tables)

    fans = pd.read_csv(data / "tenth/fans.csv").groupby("obsid")["angle"]
    tested = fans.agg(["size", circular_mean]).query("size >= 7").join(winds)
    tested["error"] = difference(tested["angle"], tested["circular_mean"])
    print(tested[["size", "circular_mean", "angle", "error", "fans", "confidence"]].round(2))

    tiles = pd.read_csv(data / "tenth/tiles.csv").query("fans + blotches > 0")
    for name, rows in tiles.groupby("obsid"):
        boxes = Tiles([], tile_centres(rows[["x_tile", "y_tile"]].to_numpy())).boxes(1)
        centres = shapely.STRtree(shapely.points(tables[name][["centre_x", "centre_y"]]))
        tile, deposit = centres.query(shapely.box(*boxes.T))
        best = tables[name]["fan_confidence"].iloc[deposit].groupby(rows.index[tile]).max()
        tiles.loc[rows.index, "score"] = best.reindex(rows.index, fill_value=0)
    # Each vane learnt its own regions' share of fans, so pooling the two mixes two scales.
    by_half = tiles.groupby(tiles["region"].isin(halves.unseen_by_second).astype(int))
    for half, rows in [*by_half, ("0 and 1", tiles)]:
        area = roc_auc_score(rows["fans"], rows["score"])
        print(f"Fans against only blotches, half {half}: AUC {area:.3f}")
    share = tiles.groupby("obsid")["fans"].mean().rename("share of tiles with fans")
    given = winds["angle"].notna().groupby(pd.cut(share, [-1, 0.05, 0.25, 0.5, 1]))
    print(given.agg(["size", "sum"]).set_axis(["observations", "with a direction"], axis=1))
    winds.join(share).to_csv(halves.work / "winds.csv")

    (turned := halves.work / "turned").mkdir(exist_ok=True)
    ways = {"ROTATE_90": (1, -90), "FLIP_LEFT_RIGHT": (-1, 180), "ROTATE_180": (1, 180)}
    errors = []
    for name in tested.index:
        for way, (sign, shift) in ways.items():
            path = turned / f"{name[4:10]}_{way}.png"
            Image.open(mosaics / f"{name}.png").transpose(Image.Transpose[way]).save(path)
            scale = {"obsid": [path.stem], "map_scale": survey[name].attrs["map_scale"]}
            pd.DataFrame(scale).to_csv(turned / "scale.csv")
            options = {"metadata": turned / "scale.csv", "reduced_by": 10}
            one = halves.run("turned_store", {path: regions[name]}, **options)
            angle = winds_of(*one)["angle"].item()
            errors.append(abs(difference(angle, sign * winds.loc[name, "angle"] + shift)))
    print(f"Turned or flipped, the wind follows to within {np.max(errors):.1f} degrees")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "mosaics", "vanes", "work"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    args.work.mkdir(exist_ok=True)
    halves = Halves(args.vanes, args.work)
    with local_cluster():
        drawn_scenes(args.data, halves)
        labelled_tiles(args.data, halves)
        tenth_size(args.data, args.mosaics, halves)


if __name__ == "__main__":
    main()

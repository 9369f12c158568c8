"""Whether the built-in model's answer holds under binning, a wrong scale and cropping.

The scale of `tiles/` is not recorded, so they are taken for 0.25 m.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from pictures import save_picture
from PIL import Image

import p4dask

SMALLEST_M2, CROPS, EDGE_M = 50, 8, 64


def measure(data: Path, work: Path) -> None:
    tiles = {path.stem: Image.open(path).convert("RGB") for path in sorted(data.glob("tiles/*"))}

    def run(name: str, pictures: dict[str, Image.Image], map_scale: float) -> p4dask.Survey:
        (folder := work / f"{name}_images").mkdir(exist_ok=True)
        for key, picture in pictures.items():
            picture.save(folder / f"{key}.png", compress_level=1)
        pd.DataFrame({"obsid": list(pictures), "map_scale": map_scale}).to_csv(
            folder / "scales.csv"
        )
        p4dask.run(
            folder, work / name, metadata=folder / "scales.csv", methods="cnn", progress=False
        )
        return p4dask.open_survey(work / name)

    coverages, numbers = {}, {}
    right, wrong = [(1, 0.25), (2, 0.5), (4, 1), (10, 2.5)], [(1, 0.5), (2, 0.25), (2, 1), (4, 0.5)]
    for binning, stated in right + wrong:
        name = f"{binning / 4}_as_{stated}"
        survey = run(name, {key: tile.reduce(binning) for key, tile in tiles.items()}, stated)
        coverages[name] = p4dask.metrics(survey, "image").set_index("obsid")["coverage"]
        if stated == binning / 4:
            found = p4dask.deposits(survey, progress=False)
            numbers[name] = found.query("area_m2 > @SMALLEST_M2")["obsid"].value_counts()
        for key in survey if stated == 0.25 and binning == 1 else ():
            save_picture(survey[key], found[found["obsid"] == key], work / f"{key}.png")
    for title, values in (("Coverage", coverages), (f"Deposits over {SMALLEST_M2} m2", numbers)):
        table = pd.DataFrame(values).fillna(0)
        apart = (table.div(table.iloc[:, 0], axis=0) - 1)[table.iloc[:, 0] > 0].abs()
        pooled = (table.sum() / table.iloc[:, 0].sum() - 1).to_frame("pooled").T
        print(f"{title}, against the first\n{pd.concat([pooled, apart.agg(['median', 'max'])])}")

    strips = {path.name[:15]: Image.open(path) for path in data.glob("browse/*_09[89]?_*")}
    strips = {
        f"strip_{key[4:10]}": strip.crop((0, 500, 512, 2500)) for key, strip in strips.items()
    }
    for name, pictures, scale in (("tiles", tiles, 0.5), ("strips", strips, 2.0)):
        whole, rng, boxes = run(name, pictures, scale), np.random.default_rng(0), {}
        for key, picture in pictures.items():
            for n in range(CROPS if name == "strips" else 1):
                cuts = rng.integers(1, np.array(picture.size * 2) // 5)
                boxes[f"{key}_{n}"] = key, [*cuts[:2].tolist(), *(picture.size - cuts[2:]).tolist()]
        crops = run(
            f"{name}_cut", {k: pictures[key].crop(box) for k, (key, box) in boxes.items()}, scale
        )
        inner, counts = (slice(round(EDGE_M / scale), -round(EDGE_M / scale)),) * 2, []
        for k, (key, (left, top, right, bottom)) in boxes.items():
            a = whole[key]["cnn"][top:bottom, left:right][inner].to_numpy()
            b = crops[k]["cnn"][inner].to_numpy()
            counts.append((2 * int((a & b).sum()), int(a.sum() + b.sum())))
        both, total = np.array([each for each in counts if each[1]]).T
        print(
            f"Crops of {name} at {scale} m, over {EDGE_M} m from the edge: "
            f"Dice {both.sum() / total.sum():.3f}, median {np.median(both / total):.3f}, "
            f"worst {(both / total).min():.3f}"
        )

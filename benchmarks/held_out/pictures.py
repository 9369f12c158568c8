"""A tile with each deposit's outline, and each fan's vent and arrow."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from PIL import Image, ImageDraw

FAN, BLOTCH, VENT = (255, 230, 0), (0, 255, 255), (255, 0, 0)


def save_picture(observation: xr.Dataset, deposits: pd.DataFrame, path: Path) -> None:
    picture = Image.fromarray(np.dstack(observation["image"].to_numpy()))
    draw = ImageDraw.Draw(picture)
    for row in deposits.itertuples():
        draw.line(list(row.outline.exterior.coords), FAN if row.kind == "fan" else BLOTCH, 2)
    for row in deposits.query("kind == 'fan'").itertuples():
        vent, heading = complex(row.image_x, row.image_y), np.exp(1j * np.radians(row.angle))
        tip = vent + row.distance * heading
        points = vent, tip, tip - heading * (7 + 4j), tip, tip - heading * (7 - 4j)
        draw.line([(point.real, point.imag) for point in points], "white", 2)
        draw.circle((vent.real, vent.imag), 4, VENT)
    picture.save(path)

"""Pictures of an observation and its layers, and of a training."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from p4dask.lazy.counts import methods_of
from p4dask.lazy.images import require

_MOST_PIXELS = 2000
_TRUTH_COLOUR, _METHOD_COLOUR, _MISSING_COLOUR = "#ffd21f", "#19e3ff", "#d9d9d9"


def plot_overlay(observation: xr.Dataset, title: str | None = None) -> Figure:
    """The image, and beside it the catalog and each method's layer drawn over it.

    Crop first to see detail, as in `observation.isel(y=slice(0, 2000))`: a larger view is thinned
    to 2000 pixels a side. Missing data is grey.
    """
    require(observation, "image", "valid")
    layers = [*(["catalog"] if "catalog" in observation else []), *methods_of(observation)]
    step = -(-max(observation["valid"].shape) // _MOST_PIXELS)
    view = observation[["image", "valid", *layers]].thin(y=step, x=step).compute()
    valid = view["valid"].to_numpy() == 1
    image = np.moveaxis(view["image"].to_numpy(), 0, -1)
    white = max(np.percentile(image[valid], 99.5), 1) if valid.any() else 255
    picture = np.where(valid[..., None], np.minimum(image / white, 1), to_rgb(_MISSING_COLOUR))

    aspect = valid.shape[0] / valid.shape[1]
    panel = float(np.clip(9 / aspect, 1, 3.2))
    size = (panel * (len(layers) + 1) + 0.6, min(panel * aspect, 14) + 0.9)
    figure = Figure(size, dpi=110, layout="constrained")
    axes = figure.subplots(1, len(layers) + 1, sharex=True, sharey=True, squeeze=False)[0]
    x, y = observation["x"].to_numpy(), observation["y"].to_numpy()
    for name, axis in zip(["image", *layers], axes, strict=True):
        shown = picture
        if name != "image":
            tint = np.array(to_rgb(_TRUTH_COLOUR if name == "catalog" else _METHOD_COLOUR))
            marked = (view[name].to_numpy() == 1)[..., None]
            shown = np.where(marked, 0.45 * picture + 0.55 * tint, picture)
        axis.imshow(shown, extent=(x[0], x[-1] + 1, y[-1] + 1, y[0]))
        axis.set_title(name, parse_math=False)
        axis.tick_params(labelsize=7)
    figure.suptitle(title or observation.attrs.get("obsid", ""), parse_math=False)
    return figure


def plot_losses(losses: pd.DataFrame, title: str) -> Figure:
    """Each column's loss against the step, with its running mean."""
    figure = Figure((6, 3.6), dpi=110, layout="constrained")
    axis = figure.subplots()
    for number, (name, loss) in enumerate(losses.items()):
        mean = loss.rolling(max(len(loss) // 40, 1), min_periods=1, center=True).mean()
        axis.plot(loss, color=f"C{number}", alpha=0.2, linewidth=0.6)
        axis.plot(mean, color=f"C{number}", label=str(name).replace("_", " "))
    axis.set(xlabel="step", ylabel="training loss", title=title, ylim=(0, None))
    axis.legend()
    return figure

"""What every training reads, made once and kept in the work folder."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import drawn
import numpy as np
import real

from p4dask.learning.crossval import group_regions

FOLDS = 4


def prepared(
    reference: Path, mosaics: Path, work: Path, count: int
) -> tuple[np.ndarray, list[real.Observation]]:
    """`count` drawn scenes, and the real observations."""
    folder = work / f"material{count}"
    if not folder.exists():
        (unfinished := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            list(pool.map(partial(real.prepare, folder=unfinished), mosaics.glob("*.png")))
            np.save(unfinished / "scenes", list(pool.map(drawn.scene, range(count), chunksize=8)))
        unfinished.rename(folder)
    return np.load(folder / "scenes.npy", mmap_mode="r"), real.read_observations(reference, folder)


def without_group(
    observations: list[real.Observation], group: int, groups: int
) -> tuple[list[real.Observation], set[str]]:
    """Those outside one group of regions, and that group.

    Neighbours such as Inca_City and Inca_City_Ridges are left out together.
    """
    sites = {each.region: each.region.split("_")[0] for each in observations}
    chosen = group_regions(Counter(sites[each.region] for each in observations), groups)[group]
    left_out = {region for region, site in sites.items() if site in chosen}
    return [each for each in observations if each.region not in left_out], left_out

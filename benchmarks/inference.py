"""The built-in cnn against HRNet, on the same synthetic full-size pixels, on one thread.

python benchmarks/inference.py
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import p4dask
from p4dask.models import folder

SHAPE = (2048, 4048)


def seconds(observation, model) -> float:
    """The second of two passes, so that loading the network is not counted."""
    for _ in range(2):
        start = time.process_time()
        p4dask.predict(observation, model, name="layer")["layer"].compute(scheduler="synchronous")
    return time.process_time() - start


def main() -> None:
    os.environ |= {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}
    with tempfile.TemporaryDirectory() as temporary:
        image, hrnet = Path(temporary, "noise.tif"), Path(temporary, "hrnet")
        Image.fromarray(np.random.default_rng(0).integers(60, 200, (*SHAPE, 3), "u1")).save(image)
        folder.save_model(folder.build_network("hrnet"), hrnet, trained_on="nothing")
        observation = p4dask.open_image(image).persist()
        times = {
            name: seconds(observation, model) for name, model in (("cnn",) * 2, ("hrnet", hrnet))
        }
    for name, taken in times.items():
        print(f"{name}: {np.prod(SHAPE) / 1e6 / taken:.2f} Mpx per CPU-second")
    print(f"cnn is {times['hrnet'] / times['cnn']:.0f} times as fast")


if __name__ == "__main__":
    main()

"""Changing the scale of a piece of an image together with its masks."""

import numpy as np
from PIL import Image


def resized(
    image: np.ndarray, masks: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """`image` (band, y, x) uint8 at `shape`, and the share of each pixel that `masks` cover.

    A share is exactly 1 only where no pixel outside the mask was blended in.
    """

    def resize(planes: np.ndarray) -> np.ndarray:
        if planes.shape[1:] == shape:
            return planes
        pictures = (Image.fromarray(plane) for plane in planes)
        return np.array([each.resize(shape[::-1], Image.Resampling.BILINEAR) for each in pictures])

    return resize(image), resize(masks * np.uint8(255)) / np.float32(255)

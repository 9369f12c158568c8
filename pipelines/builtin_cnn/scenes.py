"""A picture with its labels, and the ways to cut a patch from it and to lay one over another."""

from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from p4dask.kernels import ellipses

cv2.setNumThreads(1)

PATCH = 160


@dataclass(frozen=True, eq=False)
class Scene:
    """`planes` (y, x, 4) has red, the marked share, and the two weights of `heads.targets`.

    All are from 0 to 1, or to 255 in uint8. There is no data where the first weight is 0.
    """

    planes: np.ndarray
    deposits: np.ndarray = field(default_factory=lambda: np.zeros(0, ellipses.ELLIPSE))

    def reduced(self, factor: float) -> "Scene":
        planes = cv2.resize(self.planes, None, None, 1 / factor, 1 / factor, cv2.INTER_AREA)
        return Scene(planes, ellipses.moved(self.deposits, 1 / factor))


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def blurred(plane: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(plane, (0, 0), sigma)


def noise(rng: np.random.Generator, size: float, side: int = PATCH) -> np.ndarray:
    """Draw (side, side) noise of about unit spread, with features some `size` pixels across."""
    coarse = rng.standard_normal((int(side / size) + 6,) * 2, np.float32)
    matrix = np.column_stack([np.eye(2) / size, rng.uniform(1, 2, 2)])
    return cv2.warpAffine(
        coarse, matrix, (side, side), flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    )


def patch(
    rng: np.random.Generator, scene: Scene, centre: complex, zoom: float, upright: bool = False
) -> Scene:
    """Cut a float32 patch around `centre`, enlarged by `zoom`, turned and perhaps mirrored."""
    turn = 1j ** int(rng.integers(4)) if upright else np.exp(2j * np.pi * rng.random())
    factor, mirrored = zoom * turn, bool(rng.integers(2))
    shift = PATCH / 2 * (1 + 1j) - factor * (centre.conjugate() if mirrored else centre)
    if upright:
        shift = complex(round(shift.real), round(shift.imag))
    down = factor * (-1j if mirrored else 1j)
    corner = shift + (factor + down) / 2 - (0.5 + 0.5j)  # OpenCV counts from pixels' centres
    matrix = np.array([factor, down, corner])
    matrix, size = np.array([matrix.real, matrix.imag]), (PATCH, PATCH)
    planes = np.float32(cv2.warpAffine(scene.planes, matrix, size)) / 255

    near = np.abs(scene.deposits["centre"] - centre) < PATCH / zoom + scene.deposits["radius"]
    # Pixels that were blended with missing data are missing too.
    has_data = cv2.erode(np.uint8(planes[..., 2] > 0), np.ones((2 * int(zoom + 0.5) + 1,) * 2))
    planes *= has_data[..., None]
    return Scene(planes, ellipses.moved(scene.deposits[near], factor, shift, mirrored))


def overlaid(ground: Scene, light: np.ndarray, top: Scene) -> Scene:
    """Add the deposits of `top`, which let through this share of the ground's `light`."""
    planes = ground.planes.copy()
    planes[..., 0] *= light
    planes[..., 1] = np.maximum(planes[..., 1], top.planes[..., 1])
    marked = (top.planes[..., 1] > 0.5) & (planes[..., 2] > 0)
    planes[..., 3] = np.where(marked, top.planes[..., 3], planes[..., 3])
    return replace(ground, planes=planes, deposits=np.concatenate([ground.deposits, top.deposits]))

"""The plain way to do each piece of work, on one thread."""

from pathlib import Path

import numpy as np
import pandas as pd
from measuring import measured
from scipy import ndimage

import p4dask
from p4dask.kernels import clustering, shapes
from p4dask.models import folder
from p4dask.sources.catalog import read_catalog
from p4dask.sources.jp2 import load_glymur

DECODERS, KMEANS = ("glymur", "imagecodecs"), ("scikit-learn", "faiss", "OpenCV")
PATCHES = (256, 512, 1024)


def decode(path: Path, library: str) -> pd.Series:
    import imagecodecs

    if library == "glymur":
        file = load_glymur().Jp2kr(path)
        return measured(lambda: file[:])
    return measured(lambda: imagecodecs.jpeg2k_decode(path.read_bytes(), planar=True, numthreads=1))


def rasterize(catalog: Path, name: str, shape: tuple[int, int]) -> pd.Series:
    from rasterio import features

    markings = read_catalog(catalog).truth_of(name).markings
    return measured(lambda: features.rasterize(shapes.outlines(markings), shape, dtype="uint8"))


def isodata(path: Path, library: str) -> pd.Series:
    """From ISODATA's first means, for as many iterations as its rule needs on this image."""
    import cv2
    import faiss
    from sklearn.cluster import KMeans
    from sklearn.metrics import pairwise_distances_argmin

    image = p4dask.open_image(path)["image"].to_numpy()
    pixels = np.ascontiguousarray(image.reshape(3, -1).T, np.float32)
    counted = clustering.histogram(image, *np.ones((2, *image.shape[1:]), np.uint8))
    colours = np.ascontiguousarray(counted.keys.view(np.uint8).reshape(-1, 4)[:, :3])
    first = clustering.first_means(colours, counted.counts, 5)
    last, moving, count = clustering.fit(counted, 3, 5, 200, 1e-4), first.copy(), 0
    while count < 200 and not np.array_equal(moving[moving[:, 0].argsort()], last):
        clustering.iterate(colours, counted.counts, moving, 1, 0.0)
        count += 1

    def cluster() -> tuple[np.ndarray, np.ndarray]:
        if library == "scikit-learn":
            fitted = KMeans(5, init=first, n_init=1, max_iter=count, tol=0).fit(pixels)
            return fitted.labels_, fitted.cluster_centers_
        if library == "faiss":
            fitted = faiss.Kmeans(3, 5, niter=count, max_points_per_centroid=len(pixels))
            fitted.train(pixels, init_centroids=np.float32(first))
            return fitted.assign(pixels)[1], fitted.centroids
        cv2.setNumThreads(1)
        labels = np.int32(pairwise_distances_argmin(pixels, np.float32(first)))
        stop = cv2.TERM_CRITERIA_MAX_ITER, count, 0
        return cv2.kmeans(pixels, 5, labels, stop, 1, cv2.KMEANS_USE_INITIAL_LABELS)[1:]

    def work() -> np.ndarray:
        labels, means = cluster()
        regions, _ = ndimage.label((labels == means[:, 0].argmin()).reshape(image.shape[1:]))
        return (np.bincount(regions.ravel()) >= 150)[regions] & (regions > 0)

    return measured(work)


def hrnet(path: Path, rows: int) -> pd.Series:
    """Keras's `predict` on abutting patches of the size that is fastest, scaled to these rows."""
    network, image = folder.build_network("hrnet"), p4dask.open_image(path)["image"].to_numpy()
    pixels, trials = np.moveaxis(image, 0, -1)[:1024, :2048] / np.float32(255), []
    for side in PATCHES:
        patches = pixels.reshape(-1, side, 2048 // side, side, 3).swapaxes(1, 2)
        patches = patches.reshape(-1, side, side, 3)
        network.predict(patches[:1], verbose=0)
        trials.append(measured(lambda x=patches: network.predict(x, batch_size=1, verbose=0)))
    best, scale = min(trials, key=lambda each: each["cpu_s"]), rows * image.shape[2] / 2**21
    return best * [scale, scale, 1]

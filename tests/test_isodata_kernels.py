import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from sklearn.cluster import KMeans

from p4dask.kernels import clustering
from p4dask.kernels.regions import remove_small
from tests.helpers import scene


def bands_of(shape, seed=0):
    pixels = scene(shape, seed)[0] + np.random.default_rng(seed).integers(0, 9, (*shape, 3))
    return np.ascontiguousarray(np.moveaxis(pixels, -1, 0), np.uint8), np.ones(shape, np.uint8)


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("iterations", [1, 4, 200])
def test_iterations_on_the_histogram_equal_scikit_learns_on_every_pixel(bands, iterations):
    image, ones = bands_of((300, 250))
    image = image[:bands]
    pixels = image.reshape(bands, -1).T.astype(float)
    first = pixels.mean(axis=0) + np.linspace(-1, 1, 5)[:, None] * pixels.std(axis=0)
    oracle = KMeans(5, init=first, n_init=1, max_iter=iterations, tol=0).fit(pixels)

    means = clustering.fit(clustering.histogram(image, ones, ones), bands, 5, iterations, 0)
    order = np.argsort(oracle.cluster_centers_[:, 0])
    np.testing.assert_allclose(means, oracle.cluster_centers_[order], atol=1e-6)
    mask = clustering.darkest_class(image, ones, ones, means)
    np.testing.assert_array_equal(mask.ravel(), oracle.labels_ == order[0])


def test_it_stops_at_the_first_iteration_that_moves_too_few_pixels():
    image, ones = bands_of((200, 200))
    counted, pixels = clustering.histogram(image, ones, ones), image.reshape(3, -1).T
    steps = [clustering.fit(counted, 3, 5, n, 0) for n in range(1, 40)]
    labels = [((pixels[:, None] - means) ** 2).sum(axis=2).argmin(axis=1) for means in steps]
    last = next(n for n in range(1, 39) if (labels[n] != labels[n - 1]).mean() < 0.01)
    assert last > 1
    np.testing.assert_array_equal(clustering.fit(counted, 3, 5, 200, 0.01), steps[last + 1])


def test_pixels_without_colour_stay_out_of_the_fit_and_go_by_red():
    image, valid = bands_of((300, 200))
    colour = valid.copy()
    image[1:, :150], colour[:150] = 0, 0
    means = clustering.fit(clustering.histogram(image, valid, colour), 3, 5, 200, 1e-4)
    rest = clustering.histogram(image[:, 150:], valid[150:], valid[150:])
    np.testing.assert_array_equal(means, clustering.fit(rest, 3, 5, 200, 1e-4))
    mask = clustering.darkest_class(image, valid, colour, means)
    assert mask[:150].any()
    np.testing.assert_array_equal(mask[:150], image[0, :150] <= means[:2, 0].mean())


@pytest.mark.parametrize("has_data", [0, 1])
def test_a_blank_image_has_no_deposit(has_data):
    image, valid = np.full((3, 20, 20), 90, np.uint8), np.full((20, 20), has_data, np.uint8)
    means = clustering.fit(clustering.histogram(image, valid, valid), 3, 5, 200, 1e-4)
    assert not clustering.darkest_class(image, valid, valid, means).any()


@given(st.integers(0, 1000), st.floats(0.2, 0.8), st.integers(0, 160))
def test_the_region_filter_agrees_with_scipy(seed, density, smallest):
    mask = (np.random.default_rng(seed).random((60, 70)) < density).astype(np.uint8)
    labels, _ = ndimage.label(mask)
    expected = (np.bincount(labels.ravel())[labels] >= smallest) & (labels > 0)
    np.testing.assert_array_equal(remove_small(mask, smallest), expected)

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from p4dask.kernels.convolution import Convolution


def by_definition(x, kernel, stride, dilation):
    reach = (len(kernel) - 1) * dilation + 1
    spare = max(reach - stride, 0)
    x = np.pad(np.float64(x), [(0, 0), *[(spare // 2, spare - spare // 2)] * 2, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(x, (reach, reach), (1, 2))
    taps = windows[:, ::stride, ::stride, :, ::dilation, ::dilation]
    return np.tensordot(taps, kernel, [(4, 5, 3), (0, 1, 2)])


@settings(max_examples=150)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 14), st.sampled_from([1, 47, 49, 96, 150])),
    channels=st.tuples(st.sampled_from([1, 3, 16, 48]), st.sampled_from([1, 8, 16, 20, 32, 48])),
    form=st.sampled_from([(3, 1, 1), (3, 1, 1), (1, 1, 1), (3, 2, 1), (3, 1, 2), (7, 4, 1)]),
    switches=st.tuples(*[st.booleans()] * 3),
)
def test_a_convolution_is_its_definition(shape, channels, form, switches):
    (size, stride, dilation), (winograd, relu, adding) = form, switches
    rng = np.random.default_rng(0)
    x = rng.standard_normal((*np.multiply(shape, (1, stride, stride)), channels[0]), np.float32)
    kernel = rng.normal(0, 1 / size / channels[0] ** 0.5, (size, size, *channels))
    bias, plus = rng.normal(size=channels[1]), np.float32(rng.normal(size=(*shape, channels[1])))
    expected = by_definition(x, kernel, stride, dilation) + bias + adding * plus
    convolve = Convolution(kernel, bias, stride, dilation, winograd)
    result = convolve(x, relu, plus if adding else None)
    np.testing.assert_allclose(result, expected.clip(0) if relu else expected, atol=1e-4)


def test_a_processor_with_narrow_vectors_gives_the_same():
    test = f"{__file__}::{test_a_convolution_is_its_definition.__name__}"
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", test]
    subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True)


@pytest.mark.parametrize(
    ("x", "plus"), [((8, 8, 3), None), ((9, 8, 4), None), ((8, 8, 4), (4, 4, 2))]
)
def test_shapes_that_do_not_fit_never_reach_the_unchecked_code(x, plus):
    convolve = Convolution(np.ones((3, 3, 4, 5)), np.ones(5), stride=2)
    with pytest.raises(ValueError, match="does not fit"):
        convolve(np.ones((1, *x)), True, plus and np.ones((1, *plus)))

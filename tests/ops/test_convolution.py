"""Padding and convolution, against NumPy in float64."""

import numpy as np
import pytest
from numpy import inf

from adjoin import topi
from tests.support.contractions import assert_same, check_linear, conv_oracle, relaid

either_shapes = pytest.mark.parametrize("dynamic", [None, True], ids=["static", "dynamic"])


@either_shapes
def test_pad_follows_numpy(dynamic, run, rng):
    def oracle(x, value):
        return np.pad(x, [(0, 2), (3, 0), (1, 33)], constant_values=value)

    def padded(x, value):
        return topi.nn.pad(x, (0, 3, 1), [2, 0, 33], value)

    check_linear(run, rng, padded, oracle, [(1, 7, 5), ()], dynamic=dynamic)


def test_pad_keeps_the_dtype_and_takes_symbolic_widths(run):
    def padded(x, empty, value):
        both = topi.nn.pad(x, [2])
        return both, topi.nn.pad(x, x.shape, [0], -1), topi.nn.pad(empty, (1, 0), pad_value=value)

    x = np.int8([1, 2, 3])
    both, ahead, filled = run(padded, x, np.ones((0, 3), np.float16), -inf, dynamic=True)
    assert_same(both, [0, 0, 1, 2, 3, 0, 0], "int8")
    assert_same(ahead, [-1, -1, -1, 1, 2, 3], "int8")
    assert_same(filled, np.full((2, 3), -inf), "float16")


# The shapes in NCHW and OIHW, our options, and the oracle's.
CONVOLUTIONS = {
    "plain": ((2, 3, 7, 9), (5, 3, 3, 2), {}, {}),
    "one point": ((1, 1, 1, 1), (1, 1, 1, 1), {"padding": "VALID"}, {}),
    "padded": ((1, 2, 2, 33), (7, 2, 3, 3), {"padding": 1}, {"margins": (1, 1, 1, 1)}),
    "strided": (
        (2, 3, 8, 7),
        (2, 3, 3, 1),
        {"strides": (2, 3), "padding": (1, 2)},
        {"strides": (2, 3), "margins": (1, 2, 1, 2)},
    ),
    "dilated": (
        (1, 2, 7, 9),
        (3, 2, 2, 3),
        {"strides": 2, "padding": [0, 1, 2, 3], "dilation": (3, 2)},
        {"strides": (2, 2), "margins": (0, 1, 2, 3), "dilation": (3, 2)},
    ),
    "phases": ((2, 3, 9, 20), (4, 3, 3, 3), {"strides": 2, "padding": 1}, {"strides": (2, 2), "margins": (1, 1, 1, 1)}),
    "three phases": ((2, 3, 11, 12), (4, 3, 4, 4), {"strides": 3}, {"strides": (3, 3)}),
    "same": (
        (1, 2, 7, 5),
        (3, 2, 2, 3),
        {"padding": "SAME", "dilation": 3},
        {"margins": (2, 3, 1, 3), "dilation": (3, 3)},
    ),
    "grouped": ((2, 6, 5, 7), (9, 2, 2, 3), {"groups": 3, "padding": 1}, {"groups": 3, "margins": (1, 1, 1, 1)}),
    "depthwise": ((2, 7, 5, 5), (7, 1, 3, 3), {"groups": 7, "strides": 2}, {"groups": 7, "strides": (2, 2)}),
    "no images": ((0, 3, 5, 5), (2, 3, 3, 3), {}, {}),
    "no channels": ((2, 0, 5, 5), (2, 0, 3, 3), {}, {}),
    "no filters": ((2, 4, 5, 5), (0, 2, 3, 3), {"groups": 2}, {"groups": 2}),
    "no rows": ((2, 3, 0, 5), (2, 3, 3, 3), {"padding": "SAME"}, {"margins": (1, 1, 1, 1)}),
}


def check_convolution(run, rng, name, data, kernel, given_kernel="", **options):
    image, bank, ours, theirs = CONVOLUTIONS[name]

    def convolve(x, w):
        return topi.nn.conv2d(x, w, data_layout=data, kernel_layout=given_kernel, **ours)

    def oracle(x, w):
        return relaid(conv_oracle(relaid(x, data, "NCHW"), relaid(w, kernel, "OIHW"), **theirs), "NCHW", data)

    shapes = [relaid(np.empty(image), "NCHW", data).shape, relaid(np.empty(bank), "OIHW", kernel).shape]
    check_linear(run, rng, convolve, oracle, shapes, **options)


@pytest.mark.parametrize("layouts", [("NCHW", "OIHW"), ("NHWC", "HWIO")], ids="-".join)
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_conv2d(name, layouts, run, rng):
    check_convolution(run, rng, name, *layouts)


@pytest.mark.parametrize("data, kernel", [("NHWC", "OHWI"), ("NCHW", "HWIO")])
def test_conv2d_takes_any_kernel_layout(data, kernel, run, rng):
    check_convolution(run, rng, "grouped", data, kernel, kernel)


@pytest.mark.parametrize("name", ["dilated", "same", "grouped", "depthwise"])
def test_conv2d_infers_symbolic_sizes(name, run, rng):
    check_convolution(run, rng, name, "NCHW", "OIHW", dynamic=True)

"""Products of integers and of bfloat16, in register tiles and with dot instructions."""

from dataclasses import replace

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.ir import contraction
from adjoin.runtime import host
from tests.support.contractions import BFLOAT16, conv_oracle, integers, wide
from tests.support.fences import fenced
from tests.support.plans import plan, rules_of
from tests.support.processors import as_processor, can_run

AVX2 = {}
INTEL = {"features": "+avx2,+fma,+avx512f,+avx512bw,+avx512vl,+avx512vnni,+avx512bf16", "vector_bytes": 64}
AMD = INTEL | {"features": INTEL["features"] + ",+sse4a"}


@pytest.fixture(params=["host", "avx2", "baseline"])
def machine(request):
    if request.param != "host" and not can_run(request.param):
        pytest.skip(f"this machine cannot run {request.param}")
    model = host.current_machine()
    with host.use_machine(model if request.param == "host" else as_processor(request.param, model)):
        yield


def extremes(rng, shape, dtype):
    """Any values, with whole rows and columns at the ends of the range, where an instruction might saturate."""
    limits = np.iinfo(dtype)
    array = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    array[..., 0, :] = array[..., 0] = limits.min
    array[..., -1, :] = array[..., -1] = limits.max
    return array


def in_dtype(dtype):
    return lambda a, b: a.astype(dtype) @ b.astype(dtype)


def units(kernels):
    terms = [contraction.product(b.values[0]) for k in kernels for path in k.sweeps for b in path[-1].blocks]
    return [term.name.removeprefix(contraction.DOT) for term in terms if contraction.is_dot(term)]


@pytest.mark.parametrize(
    ("given", "total", "model", "expected"),
    [
        ("int8", "int8", INTEL, ["bytes"]),
        ("int8", "int32", INTEL, ["bytes"]),
        ("uint8", "int64", INTEL, ["bytes"]),
        ("int8", "int32", AVX2, ["pmaddwd"]),
        ("int8", "int32", AVX2 | {"vector_bytes": 64}, []),
        ("int16", "int32", INTEL, ["shorts"]),
        ("int16", "int64", INTEL, []),
        ("int32", "int32", INTEL, []),
        (BFLOAT16, BFLOAT16, AMD, ["bfloat16s"]),
        (BFLOAT16, "float64", AMD, []),
        (BFLOAT16, BFLOAT16, INTEL, []),
        ("float16", "float16", AMD, []),
        ("int8", "float32", AMD, []),
    ],
)
def test_a_product_gets_register_tiles_and_the_best_unit_that_is_exact(given, total, model, expected):
    kernels, _ = plan(in_dtype(total), np.zeros((100, 101), given), np.zeros((101, 102), given), **model)
    assert "register tiles" in rules_of(kernels) and units(kernels) == expected


def test_padding_does_not_hide_that_an_image_was_narrow():
    def convolved(x, w):
        return topi.nn.conv2d(x.astype("int32"), w.astype("int32"), padding=1)

    kernels, _ = plan(convolved, np.zeros((2, 16, 20, 20), np.uint8), np.zeros((32, 16, 3, 3), np.int8), **INTEL)
    assert units(kernels) == ["bytes"]


def test_threads_do_not_divide_a_sum_for_the_sake_of_its_packing():
    x, w = np.zeros((8, 64, 56, 56), np.int8), np.zeros((128, 64, 3, 3), np.int8)
    kernels, _ = plan(lambda x, w: topi.nn.conv2d(x, w, 2, 1), x, w, threads=2, **INTEL)
    assert units(kernels) == ["bytes"] and "partial results" not in rules_of(kernels)


@pytest.mark.parametrize("dtype", ["int16", "float16", BFLOAT16])
def test_a_few_rows_make_no_copy_of_the_weights(dtype):
    x, w = np.zeros((4, 512), dtype), np.zeros((512, 1024), dtype)
    assert plan(lambda x, w: x @ w, x, w, **AMD)[1] < w.nbytes // 8
    assert plan(lambda x, w: x @ w.T, x, w.T.copy(), **AMD)[1] < w.nbytes // 8


@pytest.mark.parametrize("terms", [67, 68])
def test_integer_products_wrap_as_numpys_do(terms, machine, rng):
    cases = [(dtype, dtype, dtype) for dtype in ("int8", "uint16", "int32")]
    cases += [(a, b, "int32") for a, b in [("int8", "int8"), ("uint8", "uint8"), ("int8", "uint8"), ("int16", "int16")]]
    cases += [("uint16", "int8", "int32")]
    cases = cases[terms % 2 :: 2]
    pairs = [(extremes(rng, (37, terms), a), extremes(rng, (terms, 45), b)) for a, b, _ in cases]
    pairs = [[fenced(array, at_end=True) for array in pair] for pair in pairs]

    def products(pairs):
        return [in_dtype(case[2])(*pair) for case, pair in zip(cases, pairs, strict=True)]

    for got, want in zip(adjoin.jit(products)(pairs), products(pairs), strict=True):
        assert_array_equal(got, want, strict=True)


def test_a_total_in_int64_goes_past_the_range_of_the_dots(rng):
    @adjoin.jit(dynamic={"a": (None, "K"), "b": ("K", None)})
    def product(a, b):
        k = te.reduce_axis((0, a.shape[1]))
        return te.compute((9, 17), lambda i, j: te.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), axis=k))

    for terms in (1, 6, 140_001):
        a, b = extremes(rng, (9, terms), "int8"), extremes(rng, (terms, 17), "int8")
        assert_array_equal(product(a, b), a.astype(np.int64) @ b.astype(np.int64), strict=True)
    assert "register tiles" in product.explain(a, b) and product(a, b).max() > 2**31


@pytest.mark.parametrize("dtype", ["int8", "int32"])
def test_each_product_wraps_before_a_wider_total_takes_it(dtype, rng):
    def product(a, b):
        k = te.reduce_axis((0, 50))
        return te.compute((37, 45), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))

    a, b = extremes(rng, (37, 50), dtype), extremes(rng, (50, 45), dtype)
    assert_array_equal(adjoin.jit(product)(a, b), (a[:, :, None] * b).sum(1), strict=True)


def test_a_padded_convolution_of_signed_bytes_is_exact(rng):
    x, w = extremes(rng, (2, 3, 13, 19), "int8"), integers(rng, (21, 3, 3, 3), "int8", most=128)
    got = adjoin.jit(lambda x, w: topi.nn.conv2d(x, w, padding=1, out_dtype="int32"))(x, w)
    assert_array_equal(got, conv_oracle(wide(x), wide(w), margins=(1, 1, 1, 1)))


def test_integer_products_in_the_steps_of_a_scan(rng):
    def cell(h, x, u, w):
        return ((in_dtype("int32")(x, u) + in_dtype("int32")(h, w)) >> 7).astype("int8")

    def last(xs, u, w):
        return adjoin.scan(lambda h, x: (cell(h, x, u, w), None), xs[0], xs)[0]

    xs, u, w = (extremes(rng, shape, "int8") for shape in [(9, 14, 37), (37, 37), (37, 37)])
    want = xs[0]
    for x in xs:
        want = cell(want, x, u, w)
    assert_array_equal(adjoin.jit(last)(xs, u, w), want, strict=True)


def test_a_sum_over_the_steps_of_a_scan_may_have_a_transposed_result(rng):
    def total(u, xs):
        return adjoin.scan(lambda h, x: (x @ u + h, None), topi.zeros_like(xs[0]), xs)[0].astype("float32").sum()

    u, xs = integers(rng, (32, 32), BFLOAT16), integers(rng, (6, 20, 32), BFLOAT16, most=2)
    assert_array_equal(wide(adjoin.jit(adjoin.grad(total))(u, xs)), wide(xs).sum((0, 1))[:, None] * np.ones(32))


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_an_odd_number_of_bfloat16_terms_spreads_no_nan_or_infinity(vector_bytes, rng):
    a, b = integers(rng, (37, 51), BFLOAT16), integers(rng, (51, 45), BFLOAT16)
    a[3, -1], a[5, 0], a[7, 1], b[-1, 2], b[0, 9] = inf, nan, -inf, inf, nan
    with host.use_machine(replace(host.current_machine(), vector_bytes=vector_bytes)):
        got = adjoin.jit(in_dtype("float32"))(fenced(a, at_end=True), fenced(b, at_end=True))
    with np.errstate(invalid="ignore"):
        assert_array_equal(got, (wide(a)[:, :, None] * wide(b)).sum(1))


def test_bfloat16_products_lose_only_subnormals_and_the_roundings_of_float32(rng):
    a, b = (rng.standard_normal(shape) for shape in [(37, 52), (52, 45)])
    a, b = (a * 2.0 ** np.linspace(-130, 60, 37)[:, None]).astype(BFLOAT16), b.astype(BFLOAT16)
    got, terms = adjoin.jit(in_dtype("float32"))(a, b), wide(a)[:, :, None] * wide(b)
    dropped = (np.abs(terms) * (np.abs(wide(a)) < 2.0**-126)[:, :, None]).sum(1)
    assert (np.abs(got - terms.sum(1)) <= dropped + 52 * (2.0**-126 + 2.0**-24 * np.abs(terms).sum(1))).all()

"""The planning rules for a GPU."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi
from tests.support.arrays import whole
from tests.support.plans import rules


def on_gpu(function, **options):
    return adjoin.jit(function, target="cuda", **options)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize("dynamic", [None, True])
def test_elementwise_accesses_are_wide(dtype, dynamic):
    ptx = on_gpu(lambda x: x * x + 1, dynamic=dynamic).source(np.zeros((1001, 1003), dtype))
    wide = r"(v4\.[bf]32|v2\.[bf]64)"
    assert re.search(rf"ld\.global\.nc\.{wide}", ptx) and re.search(rf"st\.global\.{wide}", ptx)


def test_ptxas_may_not_fuse_a_product_into_a_sum():
    ptx = on_gpu(lambda x: x * x + x).source(np.zeros(9, np.float32))
    assert "mul.rn.f32" in ptx and "add.rn.f32" in ptx and "fma" not in ptx


def test_a_ragged_end_is_masked(gpu, rng):
    x = whole(rng, 20_003)
    function = on_gpu(lambda x: x * 2)
    assert "vectorise" in rules(function, x)
    assert_array_equal(function(x), x * 2)


@pytest.mark.parametrize(
    ("shape", "axis", "fired"),
    [
        ((3000, 70), 1, {"reduce by warps"}),
        ((700, 37), 0, {"reduce through shared memory", "partial results"}),
        ((70_001,), None, {"reduce by warps", "reduce through shared memory", "partial results"}),
        ((9, 5, 700), (0, 2), {"reduce by warps", "reduce through shared memory"}),
    ],
)
@pytest.mark.parametrize("dynamic", [None, True])
def test_threads_share_a_reduction(shape, axis, fired, dynamic, gpu, rng):
    x = whole(rng, *shape)
    function = on_gpu(lambda x: (topi.sum(x, axis), topi.max(x, axis)), dynamic=dynamic)
    assert dynamic or fired <= rules(function, x)
    assert_array_equal(function(x), [x.sum(axis), x.max(axis)])


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "float64"])
def test_every_dtype_crosses_a_warp(dtype, gpu, rng):
    x = rng.integers(0, 100 if dtype != "bool" else 2, (5, 300)).astype(dtype)
    largest, where = on_gpu(lambda x: (topi.max(x, 1), topi.argmin(x, 1)))(x)
    assert_array_equal(largest, x.max(1))
    assert_array_equal(where, x.argmin(1))


@pytest.mark.parametrize("columns", [(), (2,)])
def test_a_long_count_is_exact(columns, gpu):
    count = 2**25 + 4
    x = np.ones((count, *columns), np.int8)
    assert_array_equal(on_gpu(lambda x: topi.sum(x.astype("float32"), 0))(x), np.full(columns, count))


def test_a_softmax_is_one_launch(gpu, rng):
    x = rng.standard_normal((300, 100), np.float32)
    want = np.exp(x.astype(np.float64))
    assert_allclose(on_gpu(topi.softmax)(x), want / want.sum(1, keepdims=True), rtol=2e-6)
    assert gpu.launches == 1


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "uint16", "int64"])
@pytest.mark.parametrize("combine", ["sum", "max", "min"])
def test_a_scatter_is_atomic(dtype, combine, gpu, rng):
    x, ids = rng.integers(1, 9, 700).astype(dtype), np.arange(700, dtype=np.int32) % 50
    function = on_gpu(lambda x, ids: te.scatter((50,), x, lambda i: ids[i], combine))
    assert "atomic scatter" in rules(function, x, ids)
    assert_array_equal(function(x, ids), getattr(x.reshape(-1, 50), combine)(0).astype(dtype))
    assert gpu.assembled("sm_80")


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("kind", ["scatter", "gradient of a gather", "in a scan"])
def test_a_long_atomic_sum_loses_no_term(kind, dynamic, gpu):
    def sums(x, ids):
        if kind == "scatter":
            return te.scatter((2,), x, lambda i: ids[i])
        if kind == "in a scan":

            def step(scale, _):
                total = te.scatter((2,), x * scale[1], lambda i: ids[i])
                return total, total

            return adjoin.scan(step, topi.full((2,), "float32", 1), topi.full((2,), "float32", 0))[0]
        table = x[:2] * 2
        return te.gradient(te.compute(ids.shape, lambda i: table[ids[i]]), [table], x)[0]

    x, ids = np.ones(70_003, np.float32), np.zeros(70_003, np.int32)
    x[[0, -1]], ids[7] = 2**24, 1  # in float32, a one that is added to either end is lost
    assert_array_equal(on_gpu(sums, dynamic=dynamic)(x, ids), np.float32([2**25 + 70_000, 1]), strict=True)
    assert gpu.assembled("sm_80")


def test_a_short_float32_scatter_takes_the_native_instruction():
    x, ids = np.ones((300, 301), np.float32), np.zeros(300, np.int32)
    ptx = on_gpu(lambda x, ids: te.scatter((5, 301), x, lambda i, j: (ids[i], j))).source(x, ids)
    assert "atom.global.add.f32" in ptx and "f64" not in ptx


def test_an_atomic_sum_keeps_subnormals(gpu):
    x, ids = np.float32([1e-45, 0, 3e-45] * 50), np.arange(150, dtype=np.int32) % 2
    function = on_gpu(lambda x, ids: te.scatter((2,), x, lambda i: ids[i]))
    assert_array_equal(function(x, ids), x.reshape(-1, 2).sum(0))
    assert "atom.relaxed.gpu.cas" in function.source(x, ids) and gpu.assembled("sm_90")


def test_an_atomic_maximum_keeps_nan(gpu):
    x = np.float32([1, np.nan, 3, -np.inf])
    assert_array_equal(on_gpu(lambda x: te.scatter((3,), x, lambda i: i // 3, "max"))(x), [np.nan, -np.inf, 0])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_remainder_is_exact(dtype, gpu):
    info = np.finfo(dtype)
    values = np.array([0, 1, 0.1, -7.3, 1e30, info.max, info.smallest_subnormal, 3 * info.tiny, np.inf, np.nan], dtype)
    a, b = np.meshgrid(values, values)
    with np.errstate(invalid="ignore"):
        assert_array_equal(on_gpu(lambda a, b: te.fmod(a, b))(a, b), np.fmod(a, b))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_the_functions_have_the_bits_that_they_have_on_the_cpu(dtype, gpu, rng):
    unary = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
    unary += " sigmoid sqrt rsqrt erf erfc floor ceil trunc round"

    def every_function(x, y):
        results = [getattr(te, name)(x) for name in unary.split()]
        results += [te.atan2(x, y), te.hypot(x, y), te.power(x, y), x // y, x % y]
        return [*results, *(x.astype(name) for name in ("int8", "uint32", "int64", "uint64", "float16"))]

    x, y = (rng.standard_normal((2, 500)) * 10.0 ** rng.integers(-3, 4, (2, 500))).astype(dtype)
    x[:6] = 0, -0.0, np.inf, np.nan, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
    for got, want in zip(on_gpu(every_function)(x, y), adjoin.jit(every_function)(x, y), strict=True):
        assert_array_equal(got, want)
    assert gpu.assembled("sm_80")


PRODUCTS = {
    "plain": ("ik,kj->ij", (170, 160), (160, 165)),
    "both turned": ("ki,jk->ij", (160, 170), (165, 160)),
    "turned result": ("ik,kj->ji", (170, 160), (160, 165)),
    "batched": ("bik,bkj->bij", (3, 110, 120), (3, 120, 115)),
    "two row axes": ("aik,jk->aij", (10, 17, 160), (165, 160)),
}


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_large_plain_product_is_one_call_of_cublas(name, dtype, gpu, rng):
    formula, *sizes = PRODUCTS[name]
    a, b = (rng.integers(-2, 3, shape).astype(dtype) for shape in sizes)
    got = on_gpu(lambda a, b: topi.einsum(formula, a, b))(a, b)
    assert_array_equal(got, np.einsum(formula, a.astype(np.float32), b.astype(np.float32), optimize=True))
    assert (gpu.launches, gpu.gemms) == (1, 1)


def test_a_computed_factor_is_stored_for_cublas(gpu, rng):
    a, b = whole(rng, 171, 160), whole(rng, 160, 165)
    assert_array_equal(on_gpu(lambda a, b: abs(a[1:]) @ b)(a, b), abs(a[1:]) @ b)
    assert (gpu.launches, gpu.gemms) == (2, 1)


@pytest.mark.parametrize("sizes", [(70, 33, 65), (17, 1500, 18), (16, 8, 16)])
@pytest.mark.parametrize("dynamic", [None, {"a": (None, "K"), "b": ("K", "N")}])
def test_other_products_use_tiles_in_shared_memory(sizes, dynamic, gpu, rng):
    a, b = whole(rng, *sizes[:2]), whole(rng, *sizes[1:])
    function = on_gpu(lambda a, b: a @ b, dynamic=dynamic)
    assert "shared-memory tiles" in rules(function, a, b)
    assert_array_equal(function(a, b), a @ b)


@pytest.mark.parametrize(("hidden", "grows"), [(20, False), (730, True)])
def test_a_scan_is_launched_for_each_step_only_if_its_weights_are_heavy(hidden, grows, gpu, rng):
    function = on_gpu(lambda xs, w: adjoin.scan(lambda h, x: (h := topi.tanh(h @ w + x), h), xs[0], xs)[1])
    w, counts = rng.standard_normal((hidden, hidden), np.float32) / hidden, []
    for steps in (2, 5):
        xs, before = rng.standard_normal((steps, 3, hidden), np.float32), gpu.launches
        want = [xs[0].astype(np.float64)]
        want += (np.tanh(want[-1] @ w + x) for x in xs)
        assert_allclose(function(xs, w), want[1:], atol=1e-5)
        counts.append(gpu.launches - before)
    assert (counts[1] > counts[0]) == grows

"""The TVM dialect."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin.compat.tvm import devices
from tests.support.ops_cases import CASES
from tests.support.ops_oracles import check


@pytest.fixture
def tvm(dialect):
    return dialect("tvm")


@pytest.fixture
def evaluate(tvm):
    """`evaluate(fn, *arrays)` builds `fn` of placeholders, and gives its results as NumPy arrays."""

    def run(fn, *arrays):
        inputs = [tvm.te.placeholder(a.shape, a.dtype.name) for a in arrays]
        made = fn(*inputs)
        outputs = list(made) if isinstance(made, list | tuple) else [made]
        results = [tvm.nd.empty(y.shape, y.dtype) for y in outputs]
        module = tvm.build(tvm.te.create_schedule([y.op for y in outputs]), inputs + outputs)
        module(*map(tvm.nd.array, arrays), *results)
        return [r.numpy() for r in results] if isinstance(made, list | tuple) else results[0].numpy()

    return run


def doubling(tvm, shape=(7,)):
    x = tvm.te.placeholder(shape, name="x")
    y = tvm.te.compute(shape, lambda *i: 2 * x(*i), name="y")
    return tvm.te.create_schedule(y.op), [x, y]


# The language


@pytest.mark.parametrize("language, nodes", [("tvm", "tvm.expr"), ("tvm.te", "tvm.tir"), ("te.tvm", "tvm.tirx")])
def test_each_version_spells_the_same_program(dialect, evaluate, language, nodes, rng):
    te, tir = dialect(language), dialect(nodes)

    def program(x):
        k = te.reduce_axis((1, x.shape[1].value), name="k")
        kept = te.compute(x.shape, lambda *i: tir.Select(x(*i) > te.const(0, x.dtype), te.exp(x(*i)), 0))
        return te.compute((x.shape[0],), lambda i: te.sum(kept[i, k], axis=k), tag="any", attrs={"a": 1})

    x = rng.standard_normal((3, 37), np.float32)
    assert_allclose(evaluate(program, x), np.where(x > 0, np.exp(x), 0)[:, 1:].sum(1), rtol=1e-6)


def test_indices_numbers_and_positions_are_int32(tvm, evaluate, rng):
    x = rng.standard_normal((3, 5), np.float32)
    count, one, half, where = evaluate(
        lambda x: [*tvm.compute((10 / 2,), lambda i: (i * 2, 1, 0.5)), tvm.topi.argmax(x, axis=1)], x
    )
    assert [a.dtype.name for a in (count, one, half, where)] == ["int32", "int32", "float32", "int32"]
    assert (count.tolist(), one.tolist(), half.tolist()) == ([0, 2, 4, 6, 8], [1] * 5, [0.5] * 5)
    assert_array_equal(where, x.argmax(1))


def test_a_python_integer_widens_a_narrow_one(tvm, evaluate, rng):
    te, x = tvm.te, rng.integers(0, 256, 37).astype(np.uint8)

    def program(x):
        formulas = lambda i: x[i] * 3 // 4, lambda i: te.if_then_else(x[i] > 99, x[i], -1), lambda i: x[i] / 2 * 2
        yield from (te.compute((37,), formula) for formula in formulas)
        yield from (tvm.topi.add(x, 200), te.compute((37,), lambda i: x[i] + x[i] * te.const(2, "uint8")))

    wide = x.astype(np.int32)
    wants = wide * 3 // 4, np.where(x > 99, wide, -1), wide // 2 * 2, wide + 200, x * np.uint8(3)
    for got, want in zip(evaluate(lambda x: list(program(x)), x), wants, strict=True):
        assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_the_default_float_is_float32_even_in_a_jitted_function(tvm, dtype):
    @adjoin.jit
    def made(x):
        n = x.astype("int32")
        formulas = lambda i: 0.1, lambda i: n[i] * 0.1, lambda i: tvm.te.sqrt(i * 2.0)
        return [*(tvm.te.compute((3,), f) for f in formulas), tvm.topi.multiply(n, 0.1), tvm.topi.arange(3)]

    assert [y.dtype.name for y in made(np.ones(3, dtype))] == ["float32"] * 5


def test_a_reducer_of_an_axis_is_int32_too(tvm, evaluate, rng):
    te, x = tvm.te, rng.standard_normal((3, 37), np.float32)
    argmax = te.comm_reducer(
        lambda a, b: tuple(tvm.tir.Select(a[1] >= b[1], kept, new) for kept, new in zip(a, b, strict=True)),
        lambda index, value: (tvm.tir.const(-1, index), te.min_value(value)),
    )
    k = te.reduce_axis((0, 37))
    where, _ = evaluate(lambda x: te.compute((3,), lambda i: argmax((k, x[i, k]), axis=k)), x)
    assert_array_equal(where, x.argmax(1).astype(np.int32), strict=True)


def test_axes_keep_the_names_of_the_parameters(tvm):
    assert [str(axis) for axis in tvm.compute((2, 3), lambda row, column: row + column).op.axis] == ["row", "column"]


def test_integer_division_follows_each_name(tvm, evaluate):
    a, b = np.int32([7, -7, 7, -7, 2**31 - 1]), np.int32([2, 2, -2, -2, 3])
    names = "topi.divide", "te.div", "tir.truncdiv", "tir.truncmod", "te.indexdiv", "te.indexmod"
    functions = [getattr(getattr(tvm, name.split(".")[0]), name.split(".")[1]) for name in names]
    results = evaluate(lambda a, b: [f(a, b) for f in functions], a, b)
    truncated = np.trunc(a / b).astype(np.int32)
    for got, want in zip(results, [truncated] * 3 + [np.fmod(a, b), a // b, a % b], strict=True):
        assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8"])
def test_the_limits_of_a_dtype_are_finite(tvm, dtype):
    limits = (torch.iinfo if dtype == "int8" else torch.finfo)(getattr(torch, dtype))
    assert (tvm.te.min_value(dtype).value, tvm.te.max_value(dtype).value) == (limits.min, limits.max)


def test_isinstance_knows_the_kinds_of_node(tvm):
    n = tvm.te.size_var("n")
    x = tvm.te.placeholder((n, 3))
    kinds = tvm.tir.Var, tvm.tir.IntImm, tvm.tir.FloatImm, tvm.tir.PrimExpr
    values = *x.shape, tvm.tir.FloatImm("float32", 2), x[0, 0], 3
    found = [[kind.__name__ for kind in kinds if isinstance(value, kind)] for value in values]
    assert found == [["Var", "PrimExpr"], ["IntImm", "PrimExpr"], ["FloatImm", "PrimExpr"], ["PrimExpr"], []]
    assert isinstance(x, tvm.tensor.Tensor) and isinstance(x.op, tvm.te.PlaceholderOp)
    assert isinstance((-x).op, tvm.te.tensor.ComputeOp) and not isinstance(x.op, tvm.te.ComputeOp)
    assert tvm.topi.utils.get_const_tuple(x.shape)[1:] == (3,) and tvm.topi.util.get_const_int(x.shape[1]) == 3
    with pytest.raises(adjoin.Error, match="the size n is symbolic"):
        tvm.topi.utils.get_const_int(n)


def test_gradients_that_are_one_tensor_in_the_core_can_all_be_outputs(tvm, evaluate, rng):
    a, b, g = rng.standard_normal((3, 7), np.float32)
    assert_array_equal(evaluate(lambda a, b, g: tvm.te.gradient(a + b, [a, b], head=g), a, b, g), [g, g])


def test_no_head_gives_the_jacobian(tvm, evaluate):
    def slopes(x, w):
        return tvm.te.gradient(tvm.topi.sigmoid(tvm.topi.sum(x * w)), w) + tvm.te.gradient(x * w, w)

    dw, jacobian = evaluate(slopes, np.float32([1, 3, 2]), np.float32([2, 1, -2]))
    assert_allclose(dw, [0.196612, 0.589836, 0.393224], rtol=1e-5)
    assert_array_equal(jacobian, np.diag([1, 3, 2]))


# TOPI


def test_the_operators_that_differ_from_the_core(tvm, evaluate, rng):
    topi, x = tvm.topi, rng.standard_normal((3, 5, 7), np.float32)
    ids = np.int32([-2, 1, 9])
    got = evaluate(
        lambda x, ids: [
            topi.elu(x),
            topi.nn.leaky_relu(x, 0.25),
            topi.nn.flatten(x),
            topi.take(x, ids, axis=1),
            topi.cast(x, "float32"),
            topi.elemwise_sum([x, x, x]),
            topi.divide(1, x),
        ],
        x,
        ids,
    )
    elu, leaky = np.where(x > 0, x, np.expm1(x)), np.where(x > 0, x, x / 4)
    for one, want in zip(got, [elu, leaky, x.reshape(3, 35), x[:, [0, 1, 4]], x, 3 * x, 1 / x], strict=True):
        assert_allclose(one, want, rtol=1e-6, strict=True)


@pytest.mark.parametrize("dtype", ["int16", "uint8", "float16"])
def test_clip_casts_its_limits_and_lets_the_lower_win(tvm, evaluate, dtype):
    x, const = np.arange(11).astype(dtype), tvm.tir.const
    limits = [(const(2, "int32"), const(7, "int64")), (2.0, 7.5), (const(2, "float32"), 7), (7, 2)]
    results = evaluate(lambda x: [tvm.topi.clip(x, *pair) for pair in limits], x)
    for got, (low, high) in zip(results, np.array([(2, 7), (2, 7.5), (2, 7), (7, 2)]).astype(dtype), strict=True):
        assert_array_equal(got, np.maximum(np.minimum(x, high), low), strict=True)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "bool"])
def test_totals_keep_their_dtype(tvm, evaluate, dtype, rng):
    x, names = rng.integers(0, 200, (3, 37)).astype(dtype), ("sum", "prod", "cumsum", "cumprod")
    results = evaluate(lambda x: [getattr(tvm.topi, name)(x, axis=1) for name in names], x)
    for got, name in zip(results, names, strict=True):
        assert_array_equal(got, getattr(np, name)(x, axis=1, dtype=dtype), strict=True)


def test_a_total_in_a_formula_keeps_its_dtype_and_that_of_an_axis_is_int32(tvm, evaluate, rng):
    te, x = tvm.te, rng.integers(0, 200, (3, 37)).astype(np.uint8)
    k = te.reduce_axis((0, 37))

    def totals(x):
        formulas = lambda i: te.sum(x[i, k], axis=k), lambda i: te.prod(x[i, k], k), lambda i: te.sum(k, axis=k)
        return [te.compute((3,), formula) for formula in formulas]

    wants = x.sum(1, np.uint8), x.prod(1, np.uint8), np.int32([666] * 3)
    for got, want in zip(evaluate(totals, x), wants, strict=True):
        assert_array_equal(got, want, strict=True)


def test_the_mean_of_a_window_of_integers_is_truncated(tvm, evaluate, rng):
    x = rng.integers(-(2**28), 2**28, (1, 3, 4, 6), np.int32)
    got = evaluate(lambda x: tvm.topi.nn.pool2d(x, (2, 2), (2, 2), (1, 1), (0, 0, 0, 0), "avg"), x)
    assert_array_equal(got, x.reshape(1, 3, 2, 2, 3, 2).mean((3, 5)).astype(np.int32), strict=True)


def test_the_floor_of_a_quotient_of_floats_is_taken_after_it_is_rounded(tvm, evaluate):
    a, b = np.float32([1, -7.5, 7.5]), np.float32([0.1, 2, -2])
    quotient, rest = evaluate(lambda a, b: [tvm.topi.floor_divide(a, b), tvm.topi.floor_mod(a, b)], a, b)
    assert quotient.tolist() == [10, -4, -4] and rest.tolist() == [0, 0.5, -0.5]


ROUNDING = SimpleNamespace(sign=True, rounding="round", kind=1)
CONVENTIONS = {
    "lstm": lambda topi, *args: topi.nn.lstm(*args),
    "lltm_cell": lambda topi, *args: topi.internel_lltm(*args),
    "interpolate": lambda topi, *args: [topi._interpolate(*args)],
    "multiply": lambda topi, *args: topi.multiply_compute(None, args, None, "llvm"),
    "simulated_quantize": lambda topi, *args: topi.simulated_quantize_compute(ROUNDING, args, None),
}


@pytest.mark.parametrize("name", CONVENTIONS)
def test_the_catalogue_in_its_original_conventions(tvm, evaluate, name):
    case = next(case for case in CASES if case.name == f"{name}-float32-1")

    def call(*tensors):
        given = iter(tensors)
        return CONVENTIONS[name](tvm.topi, *(next(given) if isinstance(a, np.ndarray) else a for a in case.arguments))

    check(case, evaluate(call, *case.arrays))


def test_simulated_quantize_reads_its_attributes(dialect, evaluate):
    module, x = dialect("tvm.relay.quantize._annotate"), np.float32([0.3, 0.75, 9])
    identity = SimpleNamespace(sign=True, rounding="round", kind=module.QAnnotateKind.IDENTITY)

    def quantized(attrs, *target):
        return evaluate(lambda x: module.simulated_quantize_compute(attrs, [x, 0.5, -3, 3], None, *target), x)[0]

    assert_array_equal(quantized(identity), x)
    assert_array_equal(quantized(identity, "llvm"), [0.5, 1, 1.5])
    with pytest.raises(adjoin.Error, match="rounding='floor'"):
        quantized(SimpleNamespace(sign=True, rounding="floor"))
    with pytest.raises(adjoin.Error, match="got 1 inputs"):
        module.simulated_quantize_compute(identity, [x], None)


# Arrays and devices


def test_an_array_owns_its_elements(tvm):
    source = np.arange(6.0).reshape(2, 3).T
    a = tvm.nd.array(source, ctx=tvm.context("llvm", 0))
    want = source.copy()
    source[:], a.numpy()[:] = 0, 0
    assert (a.shape, a.dtype, a.device, a.ctx) == ((3, 2), "float64", tvm.cpu(), tvm.device("cpu"))
    assert_array_equal(a.asnumpy(), want)

    b = tvm.runtime.empty((3, 2), "float32", tvm.cpu())
    assert a.copyto(b) is b and a.copyto(tvm.cpu()) is not a
    assert_array_equal(b.numpy(), want.astype(np.float32), strict=True)
    b[:] = want + 1
    assert_array_equal(torch.from_dlpack(b).numpy(), want + 1)
    with pytest.raises(ValueError, match=r"the shape \(2,\) into an array of shape \(3, 2\)"):
        b.copyfrom([1, 2])
    with pytest.raises(adjoin.Error, match="symbolic shape"):
        tvm.nd.empty((tvm.te.var("n"),))


def test_only_devices_that_can_run_exist(tvm, monkeypatch):
    monkeypatch.setattr(devices, "has_gpu", lambda: False)
    targets = "llvm -mcpu=core-avx2", "cce", "cuda", "opencl"
    assert [tvm.testing.device_enabled(target) for target in targets] == [True, True, False, False]
    assert [tvm.context(target, 0).exist for target in targets] == [True, True, False, False]
    with pytest.raises(adjoin.Error, match=r"no device cuda\(0\)"):
        tvm.nd.array([1.0], tvm.gpu())
    with pytest.raises(adjoin.Error, match="cannot build for the target 'opencl'"):
        tvm.build(*doubling(tvm), "opencl")

    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    assert tvm.cuda().exist and not tvm.cuda(1).exist and tvm.device(2) == tvm.gpu(0)
    assert [target for target, _ in tvm.testing.enabled_targets()] == ["llvm", "cuda"]


def test_a_target_is_a_context(tvm):
    Target = tvm.target.Target
    with Target({"kind": "llvm"}, host="llvm") as outer, tvm.transform.PassContext(opt_level=3):
        with Target("metal -x"), pytest.raises(adjoin.Error, match="'metal -x'"):
            tvm.build(*doubling(tvm))
        assert Target.current() is outer and outer.kind.name == str(outer) == "llvm"
    assert Target.current() is None


# Building and calling

BUILDS = {
    "0.6": lambda tvm, s, args: tvm.build(s, args, "llvm", target_host="llvm", name="f")["f"],
    "lowered": lambda tvm, s, args: tvm.build(tvm.lower(s, args, name="f"), target="llvm")["f"],
    "0.19": lambda tvm, s, args: tvm.build(s, args, target=tvm.target.Target("llvm", host="llvm")),
    "0.20": lambda tvm, s, args: tvm.build(tvm.te.create_prim_func(args).with_attr("global_symbol", "f"), "llvm")["f"],
    "today": lambda tvm, s, args: tvm.compile(tvm.IRModule({"f": tvm.te.create_prim_func(args)}), target="llvm")["f"],
}


@pytest.mark.parametrize("version", BUILDS)
def test_each_version_builds(tvm, version):
    x, y = tvm.runtime.tensor(np.arange(7, dtype=np.float32)), torch.empty(7)
    assert BUILDS[version](tvm, *doubling(tvm))(x, y) is None
    assert y.tolist() == list(range(0, 14, 2))


def test_variables_are_arguments(tvm, rng):
    n, shift, alpha = tvm.te.var("n"), tvm.te.var("shift"), tvm.te.var("alpha", "float32")
    x = tvm.te.placeholder((n,), name="x")
    y = tvm.te.compute((n,), lambda i: alpha * x[i] + shift, name="y")
    module = tvm.build(tvm.te.create_schedule(y.op), [n, shift, alpha, x, y])
    a, out = rng.standard_normal((2, 37), np.float32)
    module(37, 3, 0.5, a, out)
    assert_array_equal(out, 0.5 * a + 3)
    with pytest.raises(ValueError, match="n = 36"):
        module(36, 3, 0.5, a, out)
    with pytest.raises(ValueError, match="the size 'shift' is -1"):
        module(37, -1, 0.5, a, out)


def test_one_array_may_be_an_input_and_an_output(tvm):
    x = tvm.te.placeholder((37,))
    y = tvm.topi.flip(x)
    a = tvm.nd.array(np.arange(37, dtype=np.float32))
    tvm.build(tvm.topi.generic.schedule_injective(y), [x, y])(a, a)
    assert_array_equal(a.numpy(), np.arange(37)[::-1])


def test_a_call_that_fails_leaves_the_array_that_it_updates(tvm):
    w, ids = tvm.te.placeholder((2,), name="w"), tvm.te.placeholder((2,), "int32", name="ids")
    new = tvm.te.compute((2,), lambda i: w[i] - w[ids[i]] / 2)
    update = tvm.build(tvm.te.create_schedule(new.op), [w, ids, new])
    weights = tvm.nd.array(np.float32([4, 8]))
    with pytest.raises(IndexError):
        update(weights, np.int32([1, 7]), weights)
    assert weights.numpy().tolist() == [4, 8]
    update(weights, np.int32([1, 0]), weights)
    assert weights.numpy().tolist() == [0, 6]


def test_a_copy_that_fails_leaves_the_array(tvm):
    a = tvm.nd.array(np.float32([4, 8]))
    with pytest.raises(ValueError, match="could not convert"):
        a.copyfrom(np.array([1, "two"], object))
    assert a.numpy().tolist() == [4, 8]


def test_lower_shows_the_loops_even_without_every_argument(tvm):
    s, (x, y) = doubling(tvm)
    before = tvm.lower(s, [x, y])
    outer, _ = s[y].split(y.op.axis[0], factor=3)
    s[y].pragma(outer, "auto_unroll_max_step", 8)
    assert "for i0.outer in range(3)" in str(tvm.lower(s, [x, y], simple_mode=True)) == str(tvm.lower(s, [x]))
    assert "i0.outer" not in before.script()


def test_a_module_shows_its_source_and_times_itself(tvm):
    module = tvm.build(*doubling(tvm), name="double")
    assert "define" in module.get_source() == module.imported_modules[0].get_source("ll")
    x, y = tvm.nd.array(np.ones(7, np.float32)), tvm.nd.empty((7,))
    times = module.time_evaluator(module.entry_name, tvm.cpu(), number=2, repeat=3, min_repeat_ms=1)(x, y)
    assert len(times.results) == 3 and 0 < times.min <= times.median <= times.max and y.numpy().tolist() == [2] * 7


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda tvm, s, args: tvm.build(s), "expected a schedule and its arguments"),
        (lambda tvm, s, args: tvm.build(s, [*args, 3]), "the argument 3 is not a tensor"),
        (lambda tvm, s, args: tvm.build(s, args, binds={args[0]: None}), "no buffers to bind"),
        (lambda tvm, s, args: tvm.build(s, args)(np.ones(7)), r"got 1 arguments. Pass one for each of \('x', 'y'\)"),
        (lambda tvm, s, args: tvm.build(s, args)(np.ones(7), tvm.nd.empty((7,))), "'x' .* is float64"),
        (lambda tvm, s, args: tvm.build(s, args).time_evaluator("other"), "no function 'other'"),
        (lambda tvm, s, args: tvm.build(s, args).get_source("asm"), "no source in the format 'asm'"),
        (lambda tvm, s, args: tvm.build(s, args).import_module(None), "tvm.runtime.Module.import_module"),
        (lambda tvm, s, args: tvm.compute((3,), lambda i, j: 0), "one parameter for each axis"),
    ],
)
def test_a_mistake_is_reported_at_the_users_line(tvm, mistake, message):
    with pytest.raises(tvm.TVMError, match=message) as caught:
        mistake(tvm, *doubling(tvm))
    assert caught.value.origin == (__file__, mistake.__code__.co_firstlineno)


# tvm.testing


def test_assert_allclose_broadcasts_only_a_scalar(tvm):
    tvm.testing.assert_allclose([0.0, 1.0], [5e-8, 1.0])
    tvm.testing.assert_allclose([1.0, 1.0], 1)
    for wrong in ([1.0], [1.0, 1.001]):
        with pytest.raises(AssertionError):
            tvm.testing.assert_allclose([1.0, 1.0], wrong)


def test_numerical_gradients_tell_right_from_wrong(tvm, rng):
    check_grads, x, y = tvm.testing.check_numerical_grads, rng.standard_normal((3, 5)), np.float32([0, -1, 2])

    def function(x, y):
        return np.sum(np.sin(x)) + np.sum(np.maximum(y, 0))

    check_grads(function, [x, y], [np.cos(x), [0, 0, 1]])
    check_grads(function, [x, y], [np.cos(x)])
    check_grads(function, {"y": y, "x": x}, {"y": np.float32([1, 0, 1])}, function(x, y))
    with pytest.raises(AssertionError, match="the gradient for 'x' is"):
        check_grads(function, {"x": x, "y": y}, {"x": 1.2 * np.cos(x)})
    with pytest.raises(AssertionError, match="has the shape"):
        check_grads(function, [x, y], [np.cos(x).T, y])
    with pytest.raises(ValueError, match="not finite"):
        check_grads(function, [x, y], [np.cos(x), y * np.nan])

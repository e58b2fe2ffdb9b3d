"""The TBE dialect."""

import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin.compat import kernel
from adjoin.compat.tbe.entries import OUTPUTS
from tests.support.ops_cases import CASES, blocked
from tests.support.ops_oracles import assert_close, listed, oracle, widened

BY_NAME = {case.name: case for case in CASES}


@pytest.fixture
def te(dialect):
    return dialect("te")


@pytest.fixture
def evaluate(te):
    """`evaluate(fn, *arrays)` builds `fn` of placeholders as an entry point does, and gives a list of its results."""

    def run(fn, *arrays):
        inputs = [te.tvm.placeholder(a.shape, a.dtype.name) for a in arrays]
        outputs = listed(fn(*inputs))
        with te.tvm.target.cce(), te.platform.cce_build.build_config:
            schedule = te.tvm.topi.generic.auto_schedule(outputs)
        te.lang.cce.cce_build_code(schedule, {"name": "tested", "need_build": True, "tensor_list": inputs + outputs})
        results = [np.empty(y.shape, y.dtype) for y in outputs]
        kernel("tested")(*arrays, *results)
        return results

    return run


def descriptor(shape, dtype="float32", layout="ND"):
    return {"shape": shape, "dtype": dtype, "format": layout, "ori_shape": shape, "ori_format": layout}


def wanted(case):
    """The oracle's results, and a blank array for each."""
    wants = [
        torch.as_tensor(want).detach().numpy() for want in listed(oracle(case.function)(*map(widened, case.arguments)))
    ]
    dtypes = case.dtypes * len(wants) if len(case.dtypes) == 1 else case.dtypes
    return wants, [np.empty(want.shape, dtype) for want, dtype in zip(wants, dtypes, strict=True)]


# Entry points


def is_for_tbe(case):
    name, dtype, number = case.name.split("-")
    return name in OUTPUTS and (dtype == "float32" or (dtype not in ("float64", "bfloat16") and number == "1"))


@pytest.mark.parametrize("case", list(filter(is_for_tbe, CASES)), ids=lambda case: case.name)
def test_an_entry_point_builds_a_kernel_that_agrees_with_the_oracle(dialect, case):
    name = case.function.__name__
    inputs, attributes, layout = case.for_entry_point()
    wants, results = wanted(case)
    descriptors = [a if a is None else descriptor(a.shape, a.dtype.name, layout) for a in (*inputs, *results)]

    entry = getattr(dialect(f"impl.{name}"), name)
    assert entry(*descriptors, *attributes, f"{name}_1") is None
    kernel(f"{name}_1")(*case.arrays, *results)
    for got, want in zip(results, wants, strict=True):
        assert_close(got, want)


def test_every_entry_point_has_a_case():
    assert {case.function.__name__ for case in CASES if is_for_tbe(case)} == set(OUTPUTS)


def vectors(shape, *positions):
    return {at: shape for at in positions}


# The case; the shapes that TBE's own entry point gives some placeholders; and the arguments that follow the tensors.
Y = descriptor((1,))
COMPUTES = [
    ("relu_grad-float32-1", {0: (-1,), 1: (-1,)}, (Y, "name")),
    ("leaky_relu_grad-float16-1", {}, (Y, 0.2)),
    ("axpy_v2-float32-1", {2: (1, 1, 1)}, (Y, "name")),
    ("lp_loss-float32-1", {}, (1, "mean", "name")),
    ("smooth_l1_loss_v2-float32-2", {}, (0.7, "sum")),
    ("smooth_l1_loss_grad_v2-float32-1", {}, (1.5, "mean")),
    ("sigmoid_cross_entropy_with_logits_grad_v2-float32-1", {3: (1, 5, 1), 4: (1, 1, 37)}, ("mean",)),
    ("softmax_cross_entropy_with_logits-float32-2", {0: (1, 37)}, (Y, Y)),
    ("histogram_fixed_width_d-float32-1", {0: (-1,)}, (Y, 7, "name")),
    ("prelu_grad-float32-1", {2: (1, 19, 1, 1)}, (Y, Y, "NCHW", "name")),
    ("prelu_grad-float32-2", {2: (1, 1, 1, 1)}, (Y, Y, "NCHW", "name")),
    ("prelu_grad-float32-3", {2: (32,)}, (Y, Y, "NC1HWC0", "name")),
    ("correction_mul_grad-float32-1", vectors((1, 19, 1, 1), 2, 3), (1, "NCHW", "name")),
    ("correction_mul_grad-float32-2", vectors((3, 1, 1, 1), 2, 3), (0, "NCHW", "name")),
    ("batch_norm_grad_ext2-float32-1", vectors((1, 19, 1, 1), 2, 3, 4), ({"format": "NCHW"}, Y, Y, Y, Y, 1e-4, "NHWC")),
    ("batch_norm_grad_ext2-float32-3", vectors((1, 1, 1, 19), 2, 3, 4), ({"format": "NHWC"}, Y, Y, Y, Y, 1e-4, "NCHW")),
]


@pytest.mark.parametrize("name, shapes, rest", COMPUTES, ids=[row[0] for row in COMPUTES])
def test_a_compute_function_serves_an_entry_point_of_ones_own(dialect, evaluate, name, shapes, rest):
    case, operator = BY_NAME[name], name.partition("-")[0]
    compute = getattr(dialect(f"impl.{operator}"), f"{operator}_compute")
    arrays = [a.reshape(shapes.get(at, a.shape)) for at, a in enumerate(case.arrays)]
    for got, want in zip(evaluate(lambda *tensors: compute(*tensors, *rest), *arrays), wanted(case)[0], strict=True):
        assert got.ndim
        assert_close(got.reshape(want.shape), want)


def test_the_computes_with_forms_of_their_own(dialect, evaluate):
    case = BY_NAME["softmax_cross_entropy_with_logits-float32-5"]
    nchw = dialect("impl.softmax_cross_entropy_with_logits").softmax_cross_entropy_with_logits_nchw_compute
    for got, want in zip(evaluate(lambda x, t: nchw(x, t, Y, Y), *case.arrays), wanted(case)[0], strict=True):
        assert_close(got, want)

    case = BY_NAME["iou-float32-2"]
    [want], [out] = wanted(case)
    dialect("impl.iou").iou_compute(*(descriptor(a.shape) for a in (*case.arrays, out)), "iof", "overlap")
    kernel("overlap")(*case.arrays, out)
    assert_close(out, want)


def test_batch_norm_leaves_out_the_reserves_that_are_not_asked_for(dialect):
    case = BY_NAME["batch_norm_grad_ext2-float32-1"]
    wants, results = (items[:3] for items in wanted(case))
    descriptors = [descriptor(a.shape, layout="NCHW") for a in (*case.arrays, *results)]
    dialect("impl.batch_norm_grad_ext2").batch_norm_grad_ext2(*descriptors, None, None)
    kernel("batch_norm_grad_ext2")(*case.arrays, *results)
    for got, want in zip(results, wants, strict=True):
        assert_close(got, want)


def test_a_padded_vector_may_lie_along_the_batch(dialect, rng):
    g, x = rng.standard_normal((2, 3, 2, 1, 5, 16), np.float32)
    b, s = rng.uniform(1, 2, (2, 3)).astype(np.float32)
    arrays = g, x, blocked(b), blocked(s), np.empty_like(x), np.empty_like(x)
    entry = dialect("impl.correction_mul_grad").correction_mul_grad
    entry(*(descriptor(a.shape, layout="NC1HWC0") for a in arrays), channel=0)
    kernel("correction_mul_grad")(*arrays)
    assert_allclose(arrays[4], g * (b / s).reshape(3, 1, 1, 1, 1), rtol=1e-6)


X = descriptor((3, 5))


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("xlogy", (descriptor((3, 5), "float64"), X, X), "the dtype of 'x' is 'float64'"),
        ("xlogy", (descriptor((3, 5), "int32"), X, X), "'x' is int32"),
        ("xlogy", (X, descriptor((3, 5), "FLOAT16"), X), "'y' is float16, but 'x' is float32"),
        ("xlogy", (X, descriptor((3, 4)), X), "cannot broadcast 'x'"),
        ("xlogy", (X, descriptor((3, 0)), X), "the shape of 'y' is"),
        ("xlogy", (X, descriptor((2**16, 2**16)), X), "2147483648 elements"),
        ("xlogy", (X, None, X), "'y' is None. Give a dict"),
        ("xlogy", (X, X, X, "9 lives"), "the kernel name is '9 lives'"),
        ("axpy_v2", (descriptor((3, 5), layout="FRACTAL_NZ"), X, Y, X), "FRACTAL_NZ"),
        ("lp_loss", (X, X, Y, 2), "'p' is 2"),
        ("mse_loss_grad", (X, X, X, X, "max"), "'reduction' is 'max'"),
        ("iou", (X, X, X), "'bboxes' has the shape"),
        ("batch_norm_grad_ext2", (X,) * 10, "the format of 'x' is 'ND'"),
    ],
)
def test_an_entry_point_refuses_with_a_runtime_error(dialect, name, arguments, message):
    with pytest.raises(RuntimeError, match=message) as caught:
        getattr(dialect(f"impl.{name}"), name)(*arguments)
    assert isinstance(caught.value, adjoin.Error) and caught.value.origin.file == __file__


def test_an_entry_point_lists_its_parameters_when_one_is_missing(dialect):
    with pytest.raises(TypeError, match=r"It takes \(x, y, z, kernel_name\)"):
        dialect("impl.xdivy").xdivy(X, X)


def test_a_kernel_takes_any_array_of_the_right_size(dialect, te, rng):
    flat = descriptor((15,))
    dialect("impl.reciprocal_grad").reciprocal_grad(flat, flat, flat, kernel_name="flat")
    y, dy, out = rng.standard_normal((3, 5, 3), np.float32)
    kernel("flat")(te.tvm.nd.array(y.T), dy.T, out.T)
    assert_allclose(out, -y * y * dy, rtol=1e-6)
    with pytest.raises(ValueError, match=r"the array for 'dy' .* has the shape \(4, 3\)"):
        kernel("flat")(y, dy[1:], out)
    with pytest.raises(adjoin.Error, match=r"no kernel is named 'other'. Those built are .*'flat'"):
        kernel("other")


def test_a_kernel_writes_nothing_if_one_output_is_read_only(dialect):
    flat = descriptor((3, 5))
    dialect("impl.softmax_cross_entropy_with_logits").softmax_cross_entropy_with_logits(flat, flat, flat, flat, "loss")
    x, loss = np.ones((3, 5), np.float32), np.zeros(3, np.float32)
    with pytest.raises(adjoin.Error, match="read-only"):
        kernel("loss")(x, x, loss, np.broadcast_to(np.zeros((3, 1), np.float32), (3, 5)).T)
    assert not loss.any()


# te.lang.cce

HALVES = np.float32([-2.5, -1.5, -0.5, 0.49999997, 0.5, 1.5, 2.5, 2.7])

# On the arrays a, b and c, of which b is positive.
FORMULAS = {
    "vadd(a, b)": "a + b",
    "vsub(a, b)": "a - b",
    "vmul(a, b)": "a * b",
    "vdiv(a, b)": "a / b",
    "vmod(a, b)": "a % b",
    "vmax(a, c)": "np.maximum(a, c)",
    "vmin(a, c)": "np.minimum(a, c)",
    "vadds(a, 3)": "a + 3",
    "vmuls(a, const(0.5, 'float32'))": "a * 0.5",
    "vmaxs(a, 1)": "np.maximum(a, 1)",
    "vmins(a, 1)": "np.minimum(a, 1)",
    "vexp(a)": "np.exp(a)",
    "vlog(b, priority_flag=1)": "np.log(b)",
    "vsqrt(b, 1)": "np.sqrt(b)",
    "vrsqrt(b)": "b ** -0.5",
    "vrec(b)": "1 / b",
    "vabs(a)": "abs(a)",
    "vrelu(a)": "np.maximum(a, 0)",
    "vlrelu(a, 0.25)": "np.where(a > 0, a, a / 4)",
    "vaddrelu(a, c)": "np.maximum(a + c, 0)",
    "vsubrelu(a, c)": "np.maximum(a - c, 0)",
    "vaxpy(a, b, 2)": "2 * a + b",
    "vmla(a, b, c)": "a * b + c",
    "vmadd(a, b, c)": "a * c + b",
    "vmaddrelu(a, b, c)": "np.maximum(a * c + b, 0)",
    "round_to(a, 2, -1)": "np.clip(a, -1, 2)",
    "vsel(vcmp(a, c, 'ge'), b, 7)": "np.where(a >= c, b, 7)",
    "vsel(vcmp(a, 1, 'ne', 'bit'), a, c)": "np.where(a != 1, a, c)",
    "vsel(vlogic(vcmp(a, c), vcmp(a, 0, 'gt')), a, b)": "np.where((a < c) & (a > 0), a, b)",
    "vsel(vlogic(vcmp(a, c), vcmp(a, 3, 'eq'), 'logic_or'), a, b)": "np.where((a < c) | (a == 3), a, b)",
    "vsel(vlogic(vcmp(a, c), operation='logic_not'), a, b)": "np.where(a >= c, a, b)",
    "vsel(vcmp(a, c), 1, const(2, a.dtype))": "np.where(a < c, 1, 2)",
    "vcmpsel(a)": "np.where(a < 2, a, 0)",
    "vcmpsel(a, c, 'gt')": "np.maximum(a, c)",
    "vcmpsel(a, 0, 'le', -1, b)": "np.where(a <= 0, -1, b)",
    "sum(a, [0, -1], True)": "a.sum((0, 2), keepdims=True)",
    "sum(a, [0, 1, 2])": "a.sum().reshape(1)",
    "tuple_sum([a, b], 1)[1]": "b.sum(1)",
    "reduce_max(a, 1)": "a.max(1)",
    "reduce_min(a, axis=-1, keepdims=True)": "a.min(-1, keepdims=True)",
    "reduce_prod(a, 0)": "a.prod(0)",
    "broadcast(reduce_max(a, 0), a.shape)": "np.broadcast_to(a.max(0), a.shape)",
    "broadcast(3, [2, 1], a.dtype)": "np.full((2, 1), 3)",
    "concat([a, b], 1)": "np.concatenate([a, b], 1)",
}


# The calls whose results keep an integer dtype, by their beginnings. The others give float32 for int32, else float16.
KEEP_BYTES = ("vsel", "broadcast(3", "concat", "vmod", "vlrelu", "vaddrelu", "vsubrelu")
KEEP_INT32 = ("vadd(", "vsub(", "vmul(", "vmax", "vmin", "vsel(vcmp(a, c), 1", "tuple_sum", "reduce_max", "broadcast")
KEEPS = {"int8": KEEP_BYTES, "int32": KEEP_INT32 + KEEP_BYTES[1:]}


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32", "int8"])
def test_the_vector_functions_cast_what_their_instructions_do_not_take(te, evaluate, dtype, rng):
    a, b, c = (rng.integers(low, 5, (3, 5, 24)).astype(dtype) for low in (-4, 1, -4))
    names = vars(te.lang.cce) | {"const": te.tvm.const}
    results = evaluate(lambda a, b, c: [eval(call, names | {"a": a, "b": b, "c": c}) for call in FORMULAS], a, b, c)
    wide = {"np": np, "a": a.astype(np.float64), "b": b.astype(np.float64), "c": c.astype(np.float64)}
    for got, (call, formula) in zip(results, FORMULAS.items(), strict=True):
        result = dtype if call.startswith(KEEPS.get(dtype, "")) else "float32" if dtype == "int32" else "float16"
        want = eval(formula, wide).astype(result)
        assert_allclose(got, want, rtol=1e-6 if result == "float32" else 0, err_msg=call, strict=True)


def test_integers_can_be_compared_by_arithmetic_on_tiny_floats(te, evaluate):
    dsl = te.lang.cce

    def same(x, y):
        gap = dsl.vmins(dsl.vabs(dsl.vsub(x, y)), te.tvm.const(2**-10, "float16"))
        return dsl.cast_to(dsl.vadds(dsl.vmuls(gap, -1024), 1), "int8")

    assert evaluate(same, np.int32([1, 2, 3, 4]), np.int32([1, 0, 3, 9]))[0].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    "left, right, result",
    [
        ("float32", "int32", "float32"),
        ("int32", "float16", "float32"),
        ("float16", "float32", "float32"),
        ("int8", "uint8", "float16"),
        ("float32", "int8", "float16"),
    ],
)
def test_two_dtypes_meet_in_a_float(te, evaluate, left, right, result):
    a, b, dsl = np.array([2.5, 100, 7]).astype(left), np.array([1, 120, 2]).astype(right), te.lang.cce
    results = evaluate(lambda a, b: [dsl.vsub(a, b), dsl.vmul(a, b), dsl.vdiv(a, b), dsl.vaxpy(a, b, 2)], a, b)
    a, b = a.astype(result), b.astype(result)
    for got, want in zip(results, [a - b, a * b, a / b, 2 * a + b], strict=True):
        assert_array_equal(got, want, strict=True)


def test_a_number_takes_the_tensors_dtype_first(te, evaluate):
    half, whole, dsl = np.float16([60000, 3]), np.int32([2**24 + 1, -1]), te.lang.cce
    tiny, tenth, top = evaluate(lambda x, n: [dsl.vmuls(x, 1e-8), dsl.vmuls(x, 0.1), dsl.vmaxs(n, 0.5)], half, whole)
    assert tiny.tolist() == [0, 0] and top.tolist() == [2**24 + 1, 0]
    assert_array_equal(tenth, half * np.float16(0.1), strict=True)


def test_a_kernel_undoes_the_casts_that_were_not_asked_for(te):
    dsl, x = te.lang.cce, te.tvm.placeholder((3,), "int32")
    for name, y in {"unasked": dsl.vmuls(x, 0.5), "asked": dsl.vmuls(dsl.cast_to(x, "float32"), 0.5)}.items():
        dsl.cce_build_code(dsl.auto_schedule(y), {"name": name, "tensor_list": [x, y]})
    values, whole, real = np.int32([3, -5, 8]), np.empty(3, np.int32), np.empty(3, np.float32)
    kernel("unasked")(values, whole)
    kernel("unasked")(values, real)
    assert whole.tolist() == [1, -2, 4] and real.tolist() == [1.5, -2.5, 4]
    with pytest.raises(adjoin.Error, match="must be float32"):
        kernel("asked")(values, whole)


def test_a_selection_of_int32_by_bits_may_be_given_in_int32(te):
    dsl, mask, x = te.lang.cce, te.tvm.placeholder((1,), "uint8"), te.tvm.placeholder((8,), "int32")
    y, out = dsl.vsel(mask, x, 0), np.empty(8, np.int32)
    dsl.cce_build_code(dsl.auto_schedule(y), {"name": "picked", "tensor_list": [x, mask, y]})
    kernel("picked")(np.arange(-999, -991, dtype=np.int32), np.uint8([0b10000010]), out)
    assert out.tolist() == [0, -998, 0, 0, 0, 0, 0, -992]


def test_a_kernel_takes_bool_and_int8_for_each_other(te):
    dsl, mask, flags = te.lang.cce, te.tvm.placeholder((4,), "bool"), te.tvm.placeholder((4,), "int8")
    results = [dsl.vsel(mask, flags, 0), dsl.vcmp(flags, 0, "eq")]
    dsl.cce_build_code(dsl.auto_schedule(results), {"name": "masked", "tensor_list": [mask, flags, *results]})
    both, unset = np.empty(4, bool), np.empty(4, np.int8)
    kernel("masked")(np.int8([0, 1, 0, 1]), np.array([False, False, True, True]), both, unset)
    assert both.tolist() == [False, False, False, True] and unset.tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("tag", ["quant", "dequant_res", "write_select", "strided_write"])
def test_a_stage_whose_schedule_would_change_its_values_is_refused(te, evaluate, tag):
    def copied(x):
        return te.lang.cce.vabs(te.tvm.compute(x.shape, lambda i: x[i], "copy", tag))

    with pytest.raises(adjoin.Error, match=f"'copy' has the tag '{tag}'"):
        evaluate(copied, HALVES)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_half_is_taken_off_float16_that_is_not_said_to_be_whole(te, evaluate, dtype):
    x, cast_to = np.float16([-1.7, 1.7, 1.25, 4])[dtype == "uint8" :], te.lang.cce.cast_to

    def casts(x):
        return [cast_to(x, dtype, False), cast_to(x, dtype), cast_to(x.astype("float32"), dtype, False)]

    for got, want in zip(evaluate(casts, x), [x - 0.5, x, x], strict=True):
        assert_array_equal(got, want.astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "int32", "int8"])
def test_a_phony_stage_is_its_first_operand(te, evaluate, dtype):
    def filled(x):
        sevens = te.lang.cce.broadcast(7, x.shape, dtype)
        with te.tvm.tag_scope("elewise_binary_phony"):
            scoped = te.tvm.compute(x.shape, lambda *i: sevens[i] + x[i])
        formula = lambda *i: sevens[i] + x[i]  # noqa: E731
        return [scoped, te.tvm.compute(x.shape, formula, tag="elewise_binary_phony"), te.tvm.compute(x.shape, formula)]

    x = np.arange(15).reshape(3, 5).astype(dtype)
    for got, want in zip(evaluate(filled, x), [0 * x + 7, 0 * x + 7, x + 7], strict=True):
        assert_array_equal(got, want, strict=True)


def test_a_stage_that_stands_for_ascends_own_buffer_is_refused(te):
    with te.tvm.tag_scope("elewise_get_L1_workspace"), pytest.raises(adjoin.Error, match="L1 buffer"):
        te.tvm.compute((3,), lambda i: 0.0)


def test_a_constant_with_no_dtype_is_broadcast_as_float32(te, evaluate):
    [tenths] = evaluate(lambda: te.lang.cce.broadcast(te.tvm.const(0.1), (3,)))
    assert_array_equal(tenths, np.float32([0.1] * 3), strict=True)


def test_casts_and_bits(dialect, evaluate):
    dsl, mask = dialect("tbe.dsl"), np.int16([5, -1, 0, 12])

    def program(x, m):
        rounded = [f(x) for f in (dsl.floor, dsl.ceil, dsl.trunc, dsl.round, dsl.round_half_up)]
        bits = [dsl.vand(m, dsl.vadds(m, 3)), dsl.vor(m, dsl.vadds(m, 3)), dsl.vnot(m)]
        numbers = [dsl.broadcast(1.5, (2,)), dsl.broadcast(2, (2,)), dsl.vsel(dsl.vcmp(x, 0), 1, 0)]
        return [*rounded, dsl.cast_to(x, "INT8"), *bits, dsl.vcmp(x, 0.5, "lt", "bit"), *numbers]

    wants = [f(HALVES).astype(np.int32) for f in (np.floor, np.ceil, np.trunc, np.rint)]
    wants += [np.int32([-3, -2, -1, 0, 1, 2, 3, 3]), HALVES.astype(np.int8), mask & mask + 3, mask | mask + 3, ~mask]
    wants += [np.uint8([0b1111]), np.float16([1.5, 1.5]), np.int32([2, 2]), (HALVES < 0).astype(np.float16)]
    for got, want in zip(evaluate(program, HALVES, mask), wants, strict=True):
        assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    "call, message",
    [
        ("vadd(x, row)", "Give one shape, with broadcast"),
        ("vcmp(x, cast_to(x, 'float16'))", "Give one dtype, with cast_to"),
        ("vmul(x, cast_to(x, 'int64'))", "Give one dtype, with cast_to"),
        ("vadd(x, 1)", "vadd got 1. Give a tensor"),
        ("vadds(x, x)", "Give a number"),
        ("vcmp(x, x, 'less')", "the operation of vcmp is 'less'"),
        ("vcmp(x, x, mode='bit')", "cannot pack"),
        ("vsel(x, x, x)", "the dtype of vsel's condition"),
        ("vsel(vcmp(row, 0), x, 0)", "Give one shape"),
        ("broadcast(x, (3, 7))", "cannot broadcast"),
        ("cast_to_round(x, 'int8')", "the dtype of cast_to_round"),
        ("unsorted_segment_sum(x, [0, 1, 2], 2)", "Give a list of 3 integers below 2"),
        ("unsorted_segment_min(x, row, 2)", "Give 3 of them, in int32"),
        ("inplace_add(x, [0, -1, 1], x)", "Count them from 0"),
        ("inplace_update(x, 0, x)", "Give rows of one shape"),
        ("cce_build_code(auto_schedule(x), {'name': 'f'})", "tensor_list"),
    ],
)
def test_a_vector_function_refuses_what_tbe_does(te, call, message):
    tensors = {"x": te.tvm.placeholder((3, 5), name="x"), "row": te.tvm.placeholder((5,), name="row")}
    with pytest.raises(RuntimeError, match=message):
        eval(call, vars(te.lang.cce) | tensors)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int32"])
def test_the_least_positive_number_counts_as_one(te, evaluate, dtype):
    least = 1 if dtype == "int32" else np.finfo(dtype).smallest_subnormal if dtype == "float16" else 2.0**-126
    x = np.array([-3, -least, 0, least, 7, 60000], dtype)
    [got] = evaluate(lambda x: te.lang.cce.calculate_one_or_zero(x, x.shape, dtype), x)
    assert_array_equal(got, (x > 0).astype(dtype), strict=True)


@pytest.mark.parametrize("dtype", ["float16", "int32"])
def test_segments_are_reduced_and_empty_ones_filled(te, evaluate, dtype, rng):
    x, ids, dsl = rng.integers(1, 6, (7, 3)).astype(dtype), [3, 0, -1, 3, 0, 3, 1], te.lang.cce
    limits = np.iinfo(dtype) if dtype == "int32" else np.finfo(dtype)
    of_lists = [(kind, 9) for kind in ("sum", "mean", "prod", "min", "max")]
    of_tensors = [("prod", 1), ("min", limits.max), ("max", limits.min)]

    def program(x, tensor):
        by_list = [getattr(dsl, f"unsorted_segment_{kind}")(x, ids, 5, 9) for kind, _ in of_lists]
        return by_list + [getattr(dsl, f"unsorted_segment_{kind}")(x, tensor, 5) for kind, _ in of_tensors]

    for got, (kind, empty) in zip(evaluate(program, x, np.int32(ids)), of_lists + of_tensors, strict=True):
        want = [getattr(np, kind)(x[np.equal(ids, n)], 0) if n in ids else [empty] * 3 for n in range(5)]
        assert_array_equal(got, np.array(want, dtype), kind, strict=True)


def test_rows_are_updated_in_the_order_of_their_ids(te, evaluate, rng):
    (x, rows), ids, dsl = rng.integers(-9, 9, (2, 3, 5)).astype(np.float32), [2, 0, 2], te.lang.cce

    def program(x, rows, row):
        several = [update(x, ids, rows) for update in (dsl.inplace_add, dsl.inplace_sub, dsl.inplace_update)]
        return [*several, dsl.inplace_add(x, 1, row), dsl.inplace_update(row, 3, 0.5)]

    change, row = np.stack([rows[1], 0 * rows[0], rows[0] + rows[2]]), rows[0]
    wants = [x + change, x - change, [rows[1], x[1], rows[2]], [x[0], x[1] + row, x[2]], [*row[:3], 0.5, row[4]]]
    for got, want in zip(evaluate(program, x, rows, row), wants, strict=True):
        assert_array_equal(got, np.float32(want), strict=True)


def test_an_operator_may_take_its_helpers_by_any_of_their_paths(dialect, rng):
    source = """
from te.lang.cce.te_compute.elewise_compute import vmul
from te.lang.cce.te_compute.util import shape_to_list
from te.platform import cce_emitinsn_params, cce_policy, cce_util
from te.platform.cce_build import build_config, build_config_update
from te.tvm import api
from te.utils.op_utils import *
from topi.cce import util
from topi.generic import cce
import te.lang.cce

@fusion_manager.register("energy")
@check_op_params(REQUIRED_INPUT, (REQUIRED_ATTR_INT, REQUIRED_ATTR_LIST_INT), str)
def energy(x, axes, kernel_name=OP_NAME):
    cce_policy.disableL2()
    shape, axes = util.simplify_axis_shape(*util.shape_refine(x["shape"], axes))
    data = api.placeholder(shape, x["dtype"])
    total = te.lang.cce.cast_to_round(te.lang.cce.sum(vmul(data, data), axes), "int32")
    with build_config_update(build_config, "dummy_placeholder", True):
        tvm.build(cce.auto_schedule(total), [data, total], "cce", name=kernel_name)
    return shape_to_list(data.shape)
"""
    exec(source, names := {})
    x, out = rng.integers(-5, 5, (2, 1, 3, 5, 1, 7)).astype(np.float32) / 2, np.empty((2, 3), np.int32)
    assert names["energy"](descriptor(x.shape), [3, -1], "energy") == [6, 35]
    kernel("energy")(x, out)
    assert_array_equal(out, np.floor((x * x).sum((1, 3, 4, 5)) + 0.5))


# Utilities


@pytest.fixture
def utilities(dialect):
    names = vars(dialect("topi.cce.util")) | vars(dialect("impl.batch_norm_ext2")) | vars(dialect("te.platform"))
    return names | {"d": descriptor, "X": X, "both": lambda a, b: (a, b)}


@pytest.mark.parametrize(
    "call, result",
    [
        ("broadcast_shapes((3, 1), (2, 1, 5), param_name_input1='a')", ([1, 3, 1], [2, 1, 5], [2, 3, 5])),
        ("produce_shapes([4], [4])", ([4], [4], [4])),
        ("refine_shapes_for_broadcast((2, 3, 1, 4, 5, 1), (1, 1, 4, 5, 7))", ([6, 20, 1], [1, 20, 7])),
        ("refine_shapes_for_broadcast((1, 1), (1,))", ([1], [1])),
        ("check_shape_size((3, 5), SHAPE_SIZE_LIMIT), check_tensor_shape_size([2**16, 2**15])", (15, 2**31)),
        ("shape_refine((1, 3, 1, 5)), shape_refine((1, 1))", ([3, 5], [1])),
        ("shape_refine([1, 3, 1, 5], -1), shape_refine([2, 1, 3, 5], [2, 0])", (([3, 5], [1]), ([2, 3, 5], [0, 1]))),
        ("shape_refine([1, 3, 5], [0, -1]), shape_refine([1, 3], 0)", (([1, 3, 5], [0, -1]), ([1, 3], [0]))),
        ("shape_refine([1, 3, 5], [0, 2], False), shape_refine([1, 3], [0], False)", (([3, 5], [1]), ([1, 3], [0]))),
        ("simplify_axis_shape((2, 3, 5, 7, 1, 11, 13), [2, 3, 6])", ([6, 35, 11, 13], [1, 3])),
        ("simplify_axis_shape((2, 3), range(2)), simplify_axis_shape((2, 3), [])", (([6], [0]), ([2], [0]))),
        ("refine_shape_axes((2, 3, 4, 5, 6), (1, -3)), refine_shape_axes((1, 1), [])", (([2, 12, 30], [1]), ([1], []))),
        ("refine_shape_axes((2, 1, 3), []), refine_shape_axes((2, 3, 5), 2)", (([6], []), ([6, 5], [2]))),
        ("wrap_axes_to_positive((-1, 0, 2), 3), wrap_axes_to_positive(-2, 3)", ([2, 0, 2], [1])),
        ("[axis_transfrom_5d(axis, 'NHWC') for axis in range(-4, 4)]", [-5, -3, -2, -4, 0, 2, 3, 1]),
        ("[axis_transfrom_5d(axis, 'NCHW') for axis in range(-4, 4)]", [-5, -4, -3, -2, 0, 1, 2, 3]),
        ("get_product_version() == VERSION_CLOUD, is_lhisi_version(), get_soc_spec(UB_SIZE)", (True, False, 2**18)),
        ("get_L1_info('L1_fusion_enabled'), check_and_init_5hdc_reduce_support(X, [1, 4])", (False, False)),
        ("scalar2tensor_one(()), scalar2tensor_one((2,))", ([1], (2,))),
        ("is_scalar((1,)), is_scalar((1, 1))", (True, False)),
        ("axis_check(3, -1), axis_check(3, [-1, 0, 2])", (2, [0, 2])),
        ("_change_shape([7], [7], [7], 'NCHW')['shape_reserve_space_2_change']", [1, 7, 1, 1]),
        ("_change_shape([7], [7], [7], 'NHWC')['shape_scale_change']", [1, 1, 1, 7]),
        ("_infer_shape(_add_check_format(X, X), X, d(()))", ((3, 5), [1])),
        ("axis_check(3, axes := [-1, 0]) and axes", [2, 0]),
        (
            "api_check_support('tik.vconv', 's322f32'), api_check_support('te.lang.cce.cast_to', 'f322f16')",
            (True, True),
        ),
        ("api_check_support('tik.vln', 'float32'), api_check_support('te.lang.cce.vsel', 'int32')", (True, False)),
        ("functools_reduce(max, [1, 3])", 3),
        ("api_check_support('te.lang.cce.vexp', 'float32'), api_check_support('tik.vconv')", (True, False)),
    ],
)
def test_a_utility_gives_its_result(utilities, call, result):
    assert eval(call, utilities) == result


@pytest.mark.parametrize(
    "function, right, wrong",
    [
        ("check_shape", "(3, 5), param_name='x'", "(3, -1), param_name='x'"),
        ("check_shape", "[1] * 8", "[1] * 9"),
        ("check_shape_rule", "(3,)", "()"),
        ("check_shape_rule", "[3, 5], 2, 2", "(3.0, 5)"),
        ("check_shape_size", "(3, 5), 15", "(3, 5), 14"),
        ("check_dtype", "'float16', ('float16',), param_name='x'", "'int8', ('float16',), param_name='x'"),
        ("check_dtype_rule", "'MEAN', ['mean', 'sum']", "None, ['mean', 'sum']"),
        ("check_kernel_name", "'_a' * 100", "'a' * 201"),
        ("compare_tensor_dict_key", "d([3], 'INT8'), d((3,), 'int8'), 'shape'", "d([3]), d([4]), 'shape'"),
        ("compare_tensor_dict_key", "d([3], 'INT8'), d((4,), 'int8'), 'dtype'", "X, {}, 'dtype'"),
        ("broadcast_shapes", "(3, 1), (5,)", "(3, 2), (5,)"),
        ("_dtype_check", "d([], 'float16'), X, X, None, None, True", "X, X, d([], 'float16'), None, None, True"),
        ("_dtype_check", "X, X, X, X, X, False", "X, X, X, X, d([], 'float16'), False"),
        ("_dtype_check", "X, X, X, d([], 'int8'), X, True", "d([], 'int8'), X, X, X, X, True"),
        ("_check_shape", "(2, 3, 5, 7, 16), (1, 3, 1, 1, 16)", "(2, 3, 5, 7, 8), (1, 3, 1, 1, 8)"),
        ("_check_shape", "(2, 3, 5, 7), (2, 3, 5, 7), [7], 'NHWC'", "(2, 3, 5, 7), (2, 3, 5, 7), [7], 'NCHW'"),
        ("_check_shape_len", "(2, 3, 5, 7), [9], 'NCHW'", "(2, 3, 5, 7), [9], 'NC1HWC0'"),
        ("_check_format_nd", "'NC1HWC0', 'NHWC'", "'NCHW', 'NHWC'"),
        ("_format_check", "d([], layout='NC1HWC0'), 'NHWC'", "X, 'NHWC'"),
        ("_box_shape_check", "'boxes', (7, 4)", "'boxes', (7, 4, 1)"),
        ("check_inputs_shape", "(2, 3, 5), (3,), 'ND'", "(2, 3, 5), (5,), 'ND'"),
        ("check_inputs_shape", "(2, 3, 1, 1, 16), (48,), 'NC1HWC0'", "(3,), (1,), 'ND'"),
        ("get_soc_spec", "'SOC_VERSION'", "'CUBE_SIZE'"),
        ("get_L1_info", "'op_L1_space'", "'L1'"),
        ("check_shape", "[0, 2], min_dim=-3, max_dim=2", "[0, 3], min_dim=-3, max_dim=2"),
        ("check_format", "'FRACTAL_Z'", "'CHWN'"),
        ("check_reduce_shape_rule", "(10**4, 10**4)", "(10**4, 10**5)"),
        ("simplify_axis_shape", "(2, 3), [0, 1]", "(2, 3), [1, 0]"),
        ("simplify_axis_shape", "(2, 3), [1]", "(2, 3), [-1]"),
        ("wrap_axes_to_positive", "[-2], 2", "[2], 2"),
        (
            "check_and_init_5hdc_reduce_support",
            "d((2, 1, 3, 3, 16), 'float16', 'NC1HWC0'), [2, 3]",
            "d((2, 1, 3, 3, 16), 'float16', 'NC1HWC0'), [1, 4]",
        ),
        ("check_op_params(dict, float, REQUIRED_INPUT)(lambda x, a, y: x)", "X, 1, X", "X, 1, None"),
        ("check_op_params((REQUIRED_ATTR_INT, REQUIRED_ATTR_LIST_INT), KERNEL_NAME)(both)", "None, None", "[1], 3"),
        ("check_op_params(REQUIRED_ATTR_LIST_LIST_INT, OPTION_ATTR_TYPE)(both)", "[[1]], 'int8'", "[[1]], 'int'"),
        ("check_op_params(REQUIRED_ATTR_BOOL, REQUIRED_ATTR_LIST_INT)(both)", "0, 0", "None, []"),
        ("check_input_type(dict, str)(lambda x, name='f': x)", "X", "X, name=3"),
        ("check_op_params(REQUIRED_INPUT, OPTION_INPUT)(lambda x, w: x)", "X, None", "None, X"),
        ("check_op_params(REQUIRED_ATTR_LIST_INT, KERNEL_NAME)(lambda a, b: a)", "[1], 'f'", "[1.5], 'f'"),
    ],
)
def test_a_check_passes_what_is_right_and_refuses_what_is_wrong(utilities, function, right, wrong):
    eval(f"{function}({right})", utilities)
    with pytest.raises(RuntimeError) as caught:
        eval(f"{function}({wrong})", utilities)
    assert isinstance(caught.value, adjoin.Error)


def test_optional_weight_appends_a_placeholder_for_each_weight_given(utilities):
    tensors = []
    weight, pos_weight = utilities["optional_weight"](tensors, (2, 3, 5), ["float32"], None, descriptor((3, 1)))
    assert weight is None and tensors == [pos_weight] and pos_weight.shape == (1, 3, 1)
    with pytest.raises(RuntimeError, match="'weight' is larger than 'predict'"):
        utilities["optional_weight"](tensors, (5,), ["float32"], X, None)


def test_the_newer_spelling_builds_too(dialect):
    adapter = dialect("impl.util.platform_adapter")

    @dialect("tbe.common.register").register_op_compute("twice", op_mode="static")
    def twice(x):
        return adapter.tbe.vadd(x, x)

    x, out = adapter.tvm.placeholder((3,), dtype="int32", name="x"), np.empty(3, np.int32)
    y = twice(x)
    adapter.tbe.build(adapter.tbe.auto_schedule(y), {"name": "twice", "tensor_list": [x, y]})
    kernel("twice")(np.int32([1, 2, 3]), out)
    assert out.tolist() == [2, 4, 6]
    with pytest.raises(RuntimeError, match="twice refuses its arguments: too big"):
        adapter.error_manager_vector.raise_err_specific_reson("twice", "too big")


def test_an_operator_can_list_its_formats(dialect):
    base = dialect("impl.util.util_select_op_base")
    text = base.get_dynamic_param_in_json([base.gen_param(classify="input0", name="x", datatype="float", format="ND")])
    assert json.loads(text) == {"input0": {"name": "x", "dtype": "float", "format": "ND"}}

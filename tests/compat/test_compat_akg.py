"""The AKG dialect."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from tests.support.ops_cases import CASES
from tests.support.ops_oracles import check


@pytest.fixture
def akg(dialect):
    return dialect("akg")


@pytest.fixture
def evaluate(akg):
    """`evaluate(fn, *arrays)` builds `fn` of placeholders as AKG's own tests do, and gives a list of its results."""

    def run(fn, *arrays):
        blanks = []

        def operator(*inputs):
            made = fn(*inputs)
            tensors = [y for y in (made if isinstance(made, list | tuple) else [made]) if not isinstance(y, dict)]
            blanks.extend(np.zeros(y.shape, y.dtype) for y in tensors)
            return made

        module = akg.utils.op_build_test(operator, [a.shape for a in arrays], [a.dtype.name for a in arrays])
        results = akg.utils.kernel_exec.mod_launch(module, [*arrays, *blanks], range(-len(blanks), 0))
        return list(results) if len(blanks) > 1 else [results]

    return run


def with_ties(rng, dtype, shape=(5, 3, 7)):
    """Small integers; in float32, with differences that float16 would lose."""
    return (rng.integers(1, 4, shape) + (dtype == "float32") * 1e-5 * rng.integers(0, 2, shape)).astype(dtype)


def max_gradient(head, x, axis):
    peak = x.max(axis if axis is None else tuple(np.atleast_1d(axis)), keepdims=True)
    return head.reshape(peak.shape) * (x == peak)


# differentiate


def test_the_result_indexes_and_iterates(akg, evaluate, rng):
    def gradients(a, b, head):
        result = akg.differentiate(a * akg.topi.exp(b), [a, b], head)
        assert len(result) == 2 and result[1] is list(result)[1] is result.result[1] is result.adjoints[b]
        return [*result, akg.differentiate(akg.topi.sum(a * a)).adjoints[a]]

    a, b = rng.standard_normal((2, 7), np.float32)
    head = rng.standard_normal((3, 7), np.float32)
    for got, want in zip(evaluate(gradients, a, b, head), [head * np.exp(b), head * a * np.exp(b), 2 * a], strict=True):
        assert_allclose(got, want, rtol=1e-6)


def test_a_bad_head_or_override_is_a_value_or_type_error(akg):
    x = akg.tvm.placeholder((3, 5), name="x")
    y = akg.topi.exp(x)
    with pytest.raises(ValueError, match="does not fit the output"):
        akg.differentiate(y, [x], akg.tvm.placeholder((5, 3)))
    with pytest.raises(TypeError, match="lambda out, inputs, head, ad_attrs, new_pld_array"):
        akg.differentiate(y, [x], x, override={y: ([x], lambda out, inputs, head: [head])})
    with pytest.raises(ValueError, match="gave 2 adjoints for 1 inputs"):
        akg.differentiate(y, [x], x, override={y: ([x], lambda *args: [x, x])})
    with pytest.raises(ValueError, match=r"Give \{tensor: \(deps, fn\)\}"):
        akg.differentiate(y, [x], x, override={y: print})


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_an_override_sees_its_arguments_and_other_paths_still_add(akg, evaluate, dtype, rng):
    def gradient(x, head):
        t = akg.topi.tanh(akg.topi.exp(x))

        def rule(out, inputs, adjoint, ad_attrs, new_pld_array):
            assert (out, inputs[0]) == (t, x) and adjoint.dtype == dtype
            return [adjoint * ad_attrs["scale"] * new_pld_array[0]]

        return akg.differentiate(2 * t + 3 * x, [x], head, {"scale": 4}, [x], {t: ([x], rule)})

    x, head = rng.integers(-5, 5, (2, 37)).astype(dtype)
    assert_array_equal(evaluate(gradient, x, head)[0], head * (8 * x + 3), strict=True)


@pytest.mark.parametrize("own", ["float16", "float32"])
@pytest.mark.parametrize("given", ["float16", "float32"])
def test_a_sole_adjoint_comes_back_as_the_rule_made_it(akg, own, given):
    x = akg.tvm.placeholder((3, 1, 5))
    y, dep, head = akg.topi.exp(x), akg.ops.Cast(x, own), akg.tvm.placeholder(x.shape, own)
    made = []

    def rule(out, inputs, adjoint, *_):
        made.append(akg.ops.Cast(adjoint, given))
        return made

    [result] = akg.differentiate(y, [dep], head, None, None, override={y: ([dep], rule)})
    assert result is made[0] and result.op.input_tensors[0] is head


def test_an_adjoint_that_passes_through_a_cast_gets_the_inputs_dtype(akg):
    x = akg.tvm.placeholder((5,), "float16")
    wide = akg.ops.Cast(x, "float32")
    y = akg.topi.exp(wide)
    assert akg.differentiate(y, [x], y, override={y: ([wide], lambda *args: [2 * y])})[0].dtype == "float16"


# Maxima


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("axis, keepdims", [((1,), False), ([0, 2], False), (-1, True), (None, False)])
def test_every_form_of_the_max_gradient_gives_each_tie_the_whole_head(akg, evaluate, axis, keepdims, dtype, rng):
    x = with_ties(rng, dtype)
    peak = x.max(tuple(axis) if isinstance(axis, list) else axis, keepdims=keepdims)
    head = np.asarray(rng.standard_normal(peak.shape), dtype)

    def forms(head, x):
        yield akg.ops.math.reduce_max_ad(head, x, axis, keepdims)
        yield akg.ops.reduce_max_ad_optimized(head, x, axis, keepdims, target="cce")
        yield akg.differentiate(akg.ops.math.reduce_max(x, axis, keepdims, "cce"), [x], head)[0]
        peak = akg.lang.cce.reduce_max(x, axis=axis, keepdims=keepdims)
        yield akg.differentiate(peak, [x], akg.topi.reshape(head, peak.shape))[0]

    results = evaluate(lambda head, x: list(forms(head, x)), head, x)
    module = akg.ops.reduce_max_ad_optimized_manual_schedule(x.shape, dtype, axis, keepdims, attrs={"tile": [2, 3, 4]})
    results.append(akg.utils.mod_launch(module, (head, x, np.empty_like(x))))
    for got in results:
        assert_array_equal(got, max_gradient(head, x, axis), strict=True)


def test_the_scheduled_form_follows_its_tile(akg):
    def source(tile):
        module = akg.ops.reduce_max_ad_optimized_manual_schedule((13, 7), "float32", [1], False, attrs={"tile": tile})
        return module.imported_modules[0].get_source()

    assert source([4, 7]) == source([4, 7]) != source([5, 7])


@pytest.mark.parametrize("attrs", [None, {}, {"tile": [2]}])
def test_the_scheduled_form_needs_a_tile_for_each_axis(akg, attrs):
    with pytest.raises(adjoin.Error, match="a factor for each axis"):
        akg.ops.reduce_max_ad_optimized_manual_schedule((3, 5), "float32", [1], False, attrs=attrs)


def test_the_rule_for_ties_holds_in_a_jacobian(akg, evaluate):
    [jacobian] = evaluate(lambda x: akg.differentiate(akg.ops.ReduceMax(x, 1), [x]), np.float32([[1, 1, 0], [2, 3, 3]]))
    assert jacobian.tolist() == [[[1, 1, 0], [0, 0, 0]], [[0, 0, 0], [0, 1, 1]]]


def test_a_schedule_finds_the_casts_around_an_override(akg, rng):
    """The rule's dep is a cast that the maximum never reads, and its adjoint has another dtype than the dep."""
    tvm, shape = akg.tvm, (7, 5)
    data, head = tvm.placeholder(shape, name="data"), tvm.placeholder(shape[1:], name="head")
    peak, half_data, half_head = akg.ops.reduce_max(data, [0]), *(akg.ops.Cast(t, "float16") for t in (data, head))

    def rule(out, inputs, adjoint, *_):
        peaks = akg.lang.ascend.broadcast(akg.lang.ascend.reduce_max(inputs[0], [0], keepdims=True), shape)
        heads = tvm.compute(shape, lambda *i: adjoint(*akg.ops.get_reduced_indices(*i, axis=[0], keepdims=False)))
        chosen = tvm.compute(shape, lambda *i: tvm.expr.Select(inputs[0](*i) == peaks(*i), heads(*i), 0))
        return [akg.ops.Cast(chosen, "float32", target=akg.utils.CCE)]

    [out] = akg.differentiate(peak, [half_data], half_head, None, None, override={peak: ([half_data], rule)})
    [chosen] = out.op.input_tensors
    _, peaks, heads = chosen.op.input_tensors
    s = tvm.create_schedule([out.op])
    copies = [s.cache_read(data, "local.UB", [half_data]), s.cache_read(head, "local.UB", [half_head])]
    copies.append(s.cache_write(out, "local.UB"))
    (outer, _), _ = (s[out].split(axis, 3) for axis in out.op.axis)
    for tensor in (half_data, half_head, chosen, *copies, peaks.op.input_tensors[0], peaks, heads):
        s[tensor].compute_at(s[out], outer)
        s[tensor].set_scope("local.UB")
    with akg.build_config(add_lower_pass=akg.utils.debug_mode(0), dump_pass_ir=True):
        module = akg.build(s, [head, data, out], "cce", name="f", attrs={"tile": [3, 3]}, polyhedral=False)

    x, g = with_ties(rng, "float32", shape), rng.standard_normal(5, np.float32)
    want = max_gradient(g.astype(np.float16), x.astype(np.float16), 0)
    assert_array_equal(akg.utils.mod_launch(module, (g, x, np.empty_like(x))), want)


# akg.lang


@pytest.mark.parametrize(
    "axis, keepdims, shape",
    [
        (-1, False, (5, 3, 1)),
        ((0, 2), False, (3, 1)),
        ((0, 1, 2), False, (1,)),
        (1, False, (5, 7)),
        ((0, 2), True, (1, 3, 1)),
        ((), False, (5, 3, 7)),
    ],
)
def test_a_reduction_keeps_the_last_axis(akg, evaluate, axis, keepdims, shape, rng):
    x, dsl = rng.integers(-9, 9, (5, 3, 7)).astype(np.float32), akg.lang.cce
    results = evaluate(lambda x: [f(x, axis, keepdims) for f in (dsl.sum, dsl.reduce_max, dsl.reduce_min)], x)
    for got, want in zip(results, [x.sum(axis), x.max(axis), x.min(axis)], strict=True):
        assert_array_equal(got, want.reshape(shape), strict=True)


def test_the_vector_functions_that_differ_from_tbes(akg, evaluate, rng):
    a, b, c = rng.integers(-9, 9, (3, 37)).astype(np.float16)
    m, n = rng.integers(-9, 9, (2, 37)).astype(np.int16)
    small, dsl = rng.integers(100, 127, (3, 5)).astype(np.int8), akg.lang.ascend

    def program(a, b, c, m, n, small):
        yield from (dsl.vmadd(a, b, c), dsl.vmaddrelu(a, b, c), dsl.vnot(m), dsl.vand(m, n), dsl.vor(m, n))
        yield from (dsl.cast_to(a * 0.25, "int8"), dsl.cast_to(a, "int8", f1628_int_flag=True), dsl.sum(small, 0))
        yield from (akg.ops.divide(-small, a.astype("int8")[:5] | 1), akg.ops.sum(small, 0, False, "cce"))

    wants = [a * b + c, np.maximum(a * b + c, 0), -m, np.where((m > 0) & (n > 0), m, n)]
    wants += [np.where((m > 0) | (n > 0), m, n), (a / 4 - 0.5).astype(np.int8), a.astype(np.int8)]
    wants += [small.sum(0).astype(np.float16), -small // (a.astype(np.int8)[:5] | 1), small.sum(0, np.int8)]
    for got, want in zip(evaluate(lambda *args: list(program(*args)), a, b, c, m, n, small), wants, strict=True):
        assert_array_equal(got, want, strict=True)


# Operators

CATALOGUE = (
    "rnn_tanh_cell rnn_tanh_cell_grad lstmcell lstmcell_grad_h lstmcell_grad_c gelu gelu_ad_custom tanh_ad "
    "tensor_max focal_loss segment_max"
)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", CATALOGUE.split())
def test_the_catalogue_in_its_original_conventions(akg, evaluate, name, dtype):
    case = next(case for case in CASES if case.name == f"{name}-{dtype}-1")
    arrays = case.arrays[:1] if name == "segment_max" else case.arrays  # whose ids stay on the host

    def call(*tensors):
        return getattr(akg.ops, name)(*tensors, *case.arguments[len(tensors) :], target="cce")

    check(case, evaluate(call, *arrays))


def test_the_small_operators(akg, evaluate, rng):
    ops, (x, w, b) = akg.ops, (rng.standard_normal(shape, np.float32) for shape in ((6, 7), (3, 7), (3,)))

    def program(x, w, b):
        yield from (ops.dense(x, w, b, True), ops.dense(x, w, b, False, "cce"), ops.sigmoid(x), ops.tanh.tanh(x))
        yield ops.Concat(ops.Split(x, [1, 3, 2])[::-1], 0)
        yield ops.concat(ops.split(x, 2), axis=1)
        yield from (ops.split(x, [2, 5], axis=1)[1], ops.tanh_fdiff(2 * x, x), akg.lang.ascend.vmuls(x, 3))

    wide = x.astype(np.float64)
    wants = [wide @ w.T + b, wide @ w.T, 1 / (1 + np.exp(-wide)), np.tanh(wide), x[[4, 5, 1, 2, 3, 0]]]
    wants += [np.hstack([x[:3], x[3:]]), x[:, 2:], 2 * wide / np.cosh(wide) ** 2, 3 * wide]
    for got, want in zip(evaluate(lambda *args: list(program(*args)), x, w, b), wants, strict=True):
        assert_allclose(got, want, rtol=1e-5, atol=1e-6)


def test_an_operator_is_also_a_module(dialect):
    cast = dialect("akg.ops.math").cast
    assert dialect("akg.ops.math.cast").cast is dialect("akg.ops.math").cast is cast.cast is cast.Cast is cast


def test_the_helpers(akg):
    x = akg.tvm.placeholder((3, 5))
    assert akg.ops.gen_ids(np.int32([0, 0, 2, 5, 5, 5])) == ([2, 1, 3], [0, 2, 5])
    assert [type(size) for size in akg.utils.format_transform.get_shape(x)] == [int, int]
    assert akg.ops.get_reduced_indices(7, 8, 9, axis=[-1, 0], keepdims=True) == (0, 8, 0)
    assert akg.ops.get_reduced_indices(7, 8, 9, axis=[1], keepdims=False) == (7, 9)
    assert akg.utils.refine_reduce_axis(x, None) == [1, 0] and akg.utils.product_is_mini() is False
    assert akg.ops.focal_loss(*[akg.tvm.placeholder((2, 3, 5))] * 2, 2.0)[1] == {}
    with pytest.raises(adjoin.Error, match=r"'segment_ids' has \[4\]"):
        akg.ops.segment_max(x, [0, 1, 4], 4)
    with pytest.raises(adjoin.Error, match="add up to its size"):
        akg.ops.Split(x, [1, 1])


def test_op_build_passes_lists_attributes_and_the_target_and_applies_a_schedule(akg):
    scheduled = []

    def operator(parts, scale, target):
        assert target == "llvm"
        return akg.ops.concat(parts) * scale, {"pragma": 1}, lambda s: scheduled.append(s)

    module = akg.utils.op_build(operator, [[(2,), (3,)]], ["int32"], [10], attrs={"target": "llvm"})
    out = np.zeros(5, np.int32)
    assert akg.utils.mod_launch(module, (np.int32([1, 2]), np.int32([3, 4, 5]), out)).tolist() == [10, 20, 30, 40, 50]
    assert len(scheduled) == 1 and not out.any()


# Validators


def test_the_validators_pass_what_is_right_and_name_what_is_wrong(akg):
    utils, x = akg.utils.validation_check, akg.tvm.placeholder((akg.tvm.var("n"), 5))
    kinds = utils.DtypeForDavinci

    @utils.check_input_type(((list, tuple), akg.tvm.tensor.Tensor), ((int, str), bytes, type(None)))
    def operator(parts, axis=None):
        return axis

    pairs = [
        (utils.ops_dtype_check, ("int32", [kinds.ALL_FLOAT, kinds.INT32]), ("int32", kinds.ALL_FLOAT), "is 'int32'"),
        (utils.ops_dtype_check, (["FLOAT16", "bool"], [kinds.FLOAT16, "bool"]), (["int8"], "bool"), "is 'int8'"),
        (utils.elemwise_dtype_check, ("int8", "int8"), ("int8", "uint8"), "is 'uint8'"),
        (utils.check_shape, (x, 2), (x, 3, "x"), "the shape of 'x' is .* 3 axes"),
        (utils.check_shape, ([1, 2],), ((3, 0),), "sizes of 1 or more"),
        (utils.check_shape, (x.shape,), ((),), "1 or more axes"),
        (utils.elemwise_shape_check, (x, x.shape), (x, (3, 5)), "one shape"),
        (utils.auto_broadcast_check, ((3, 1), (5,)), ((3, 2), (5,)), "do not broadcast"),
        (utils.check_greater, ("gamma", "zero", 2, 0), ("gamma", "zero", 0, 0), "gamma is 0, and zero is 0"),
        (utils.check_equal, ("a", "b", 2, 2), ("a", "b", 2, 3), "a is 2, and b is 3"),
        (utils.check_supported_target, ("llvm -mcpu=x",), ("metal",), "is 'metal'"),
        (operator, ([x, x], 1), ([x, 3],), r"'parts\[1\]' is 3"),
        (operator, ((x,), None), ([x], 1.5), "'axis' is 1.5. Give a value of type int or str or bytes or NoneType"),
    ]
    for function, right, wrong, message in pairs:
        function(*right)
        with pytest.raises(RuntimeError, match=message) as caught:
            function(*wrong)
        assert isinstance(caught.value, ValueError) and caught.value.origin.file == __file__


# What AKG's own operators need


def test_a_stage_keeps_its_tag_its_attributes_and_its_formula(akg):
    tvm = akg.tvm
    x, k = tvm.placeholder((3, 4), attrs={"format": "NCHW"}), tvm.reduce_axis((0, 4), "k")
    with tvm.tag_scope("scoped"):
        y = tvm.compute((3,), lambda i: tvm.sum(x[i, k] * 2, axis=k), attrs={"sizes": (5, 6)})
    z = tvm.compute((3,), lambda i: y[i] + 1, tag="own")
    assert (x.op.tag, y.op.tag, z.op.tag, z.op.attrs) == ("", "scoped", "own", {})
    assert x.op.attrs["format"].value == "NCHW" and y.op.attrs["sizes"][1].value == 6
    assert z.op.body[0].node is (y[z.op.axis[0]] + 1).node and not hasattr(x.op, "body")
    [reduction] = y.op.body
    assert reduction.source[0].node is (x[y.op.axis[0], reduction.axis[0]] * 2).node and reduction.condition.value


def test_a_result_that_is_bound_to_an_input_updates_it_in_place(akg):
    def momentum(weight, speed, grad):
        faster = akg.tvm.compute(speed.shape, lambda i: speed[i] / 2 + grad[i], attrs={"create_sch_only": 1})
        moved = akg.tvm.compute(speed.shape, lambda i: weight[2 - i] - faster[i], attrs={"create_sch_only": 1})
        first, second = (akg.tvm.decl_buffer(speed.shape, speed.dtype) for _ in range(2))
        return faster, moved, speed * 2, {akg.utils.BINDS: {weight: first, moved: first, speed: second, faster: second}}

    module = akg.utils.op_build(momentum, [(3,)] * 3, ["float32"] * 3)
    arrays = [*np.float32([[1, 2, 3], [4, 6, 8], [1, 1, 1], [0, 0, 0]])]
    wanted = [[0, -2, -4], [3, 4, 5], [8, 12, 16]]
    assert_array_equal(akg.utils.mod_launch(module, [*arrays, np.zeros(3)], outputs=(0, 1, 3)), wanted)
    module(*arrays)
    assert_array_equal([arrays[at] for at in (0, 1, 3)], wanted)
    assert module.time_evaluator(module.entry_name, number=1)(*arrays).mean > 0


def test_a_buffer_that_is_not_an_update_in_place_is_refused(akg):
    x, buffer = akg.tvm.placeholder((3,)), akg.tvm.decl_buffer((3,))
    y, z = x + 1, x.astype("int32")
    for binds, message in [({x: buffer}, "Bind one input"), ({x: buffer, z: buffer}, "one shape and dtype")]:
        with pytest.raises(adjoin.Error, match=message):
            akg.build(akg.tvm.create_schedule([y.op, z.op]), [x, y], binds=binds)
    with pytest.raises(adjoin.Error, match="got strides"):
        akg.tvm.decl_buffer((3,), strides=[2])


def test_a_gradient_reads_the_saved_tensors_that_it_is_given(akg, evaluate):
    def gradient(x, saved, settings):
        y = akg.topi.exp(x)
        return akg.differentiate(y * y, [x], akg.topi.full_like(x, 1), settings, [y, saved])[0]

    x, saved = np.float32([0, 0]), np.float32([2, 3])
    [got] = evaluate(lambda x, saved: gradient(x, saved, {"tensor_optimize": 1}), x, saved)
    assert_array_equal(got, 2 * saved**2)
    assert_array_equal(evaluate(lambda x, saved: gradient(x, saved, {}), x, saved)[0], [2, 2])
    with pytest.raises(adjoin.Error, match="ad_conv_enable"):
        evaluate(lambda x, saved: gradient(x, saved, {"ad_conv_enable": 1}), x, saved)


def test_a_rule_may_leave_out_the_adjoints_of_its_last_integers(akg, evaluate):
    def gradient(x, labels):
        y = x * labels.astype("float32")
        return akg.differentiate(y, [x], x, override={y: ([x, labels], lambda out, deps, head, *_: [head + 1])})[0]

    assert evaluate(gradient, np.float32([1, 2]), np.int32([5, 6]))[0].tolist() == [2, 3]


@pytest.mark.parametrize("name, oracle", [("fargmax", np.argmax), ("fargmin", np.argmin)])
def test_a_searching_instruction_gives_the_first_position_even_beyond_float16(akg, evaluate, name, oracle):
    tvm, instruction = akg.tvm, getattr(akg.lang.cce, name)
    reducer, k = tvm.comm_reducer(lambda a, b: instruction(a, b), tvm.min_value), tvm.reduce_axis((0, 4101))
    x = np.zeros((2, 4101), "float16")
    x[0, [4097, 4099]], x[0, [2049, 3001]] = 1, -1
    [got] = evaluate(lambda x: tvm.compute((2,), lambda i: reducer(x[i, k], axis=k)).astype("int32"), x)
    assert_array_equal(got, oracle(x, 1))
    with pytest.raises(adjoin.Error, match="function of a comm_reducer"):
        instruction(1, 2)


def test_the_instructions_on_elements(akg, evaluate):
    cce, k = akg.lang.cce, akg.tvm.reduce_axis((0, 3))

    def operator(x, bits):
        formulas = [
            lambda i: cce.vmla(x[0], x[1], x[2]),
            lambda i: cce.vmadd(x[0], x[1], x[2]),
            lambda i: cce.mmad(x[k] * x[k], axis=k),
            lambda i: cce.divide_var(x[2], 2),
            lambda i: cce.fnot(bits[i]),
        ]
        return [akg.tvm.compute((1,), formula) for formula in formulas]

    assert [y.item() for y in evaluate(operator, np.float32([2, 3, 5]), np.uint16([1]))] == [17, 11, 38, 2.5, 65534]


def test_the_classes_by_which_akg_checks_a_shape(akg):
    tvm, n = akg.tvm, akg.tvm.var("n")
    kinds = tvm.expr.IntImm, tvm.expr.Var, tvm.expr.Mul, tvm.expr.FloorDiv, tvm.expr.Add
    shape = tvm.placeholder((3, n, 2 * n, n // 2, n + 1)).shape
    assert_array_equal([[isinstance(size, kind) for kind in kinds] for size in shape], np.eye(5))
    assert isinstance(shape, tvm.container.Array) and not isinstance([3], tvm.container.Array)
    assert tvm.ir_pass.Simplify(n + 2 - n).value == 2


def test_tilings_are_accepted_and_other_nodes_are_not(akg):
    tiling = akg.dim.Dim()
    tiling.setdim(index=0, axis=0, tilel1=4, tilel0=1)
    assert str(tiling) == "" and akg.backend.debug_mode(0) == [] and akg.backend.BLOCK_OUT == 16
    assert akg.tvm.make.node("CustomTilingNode", tile_min=4).tile_min == 4
    assert akg.utils.gen_kernel_name([(2, 3)], ["float16"], [True], "add") == "add_float16_2_3_True"
    with pytest.raises(adjoin.Error, match="does not have"):
        akg.tvm.make.node("For")

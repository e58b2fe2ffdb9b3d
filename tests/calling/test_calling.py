"""`jit`, `compile` and `build`: what they take, what they give, and when they compile."""

import enum
import functools
import os
import subprocess
import sys
import tracemalloc
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adjoin
from adjoin import te, topi


@pytest.fixture
def counted(target):
    """Like `adjoin.jit`, but the result counts its `traces`."""

    def jit(function, **options):
        @functools.wraps(function)
        def counting(*args, **kwargs):
            jitted.traces += 1
            return function(*args, **kwargs)

        jitted = adjoin.jit(counting, target=target, **options)
        jitted.traces = 0
        return jitted

    return jit


def numbers(*shape, dtype=np.float32):
    return np.arange(1, np.prod(shape) + 1, dtype=dtype).reshape(shape)


def output_of(script, **environment):
    command = [sys.executable, "-W", "error", "-c", script]
    return subprocess.check_output(command, env=os.environ | environment, text=True, timeout=120).strip()


# jit


def test_jit_is_a_decorator_with_or_without_options():
    @adjoin.jit
    def double(x):
        """Twice x."""
        return 2 * x

    @adjoin.jit(target="llvm", static="by")
    def scale(x, by):
        return x * by if by > 0 else x

    assert (double.__name__, double.__doc__) == ("double", "Twice x.")
    assert [double(numbers(1)), scale(numbers(1), 3.0), scale(numbers(1), -3.0)] == [2, 3, 1]


def test_a_function_is_traced_once_for_each_shape_and_dtype(counted):
    double = counted(lambda x: x + x)
    for x in [numbers(3), numbers(4), numbers(3, dtype=np.int8), numbers(3, 1)] * 2:
        y = double(x)
        assert y.dtype == x.dtype
        assert_array_equal(y, x + x)
    assert double.traces == 4


def test_a_changing_float_compiles_nothing(counted):
    step = counted(lambda w, options, rate: w * options["decay"] - rate)
    for rate in (0.5, -0.0, 1e30, np.float64(2), float("inf")):
        y = step(numbers(3), {"decay": rate / 2 + 1}, 0.25)
        assert y.dtype == np.float32
        assert_array_equal(y, numbers(3) * np.float32(rate / 2 + 1) - 0.25)
    assert step.traces == 1


def test_a_static_float_is_a_python_number(counted):
    power = counted(lambda x, p: x * round(p), static=["p"])
    assert [power(numbers(1), 2.2), power(numbers(1), 3.1), power(numbers(1), 2.2)] == [2, 3, 2]
    assert power.traces == 2
    assert power(numbers(1), p=3.9) == 4


def test_a_numpy_float_scalar_is_a_tensor_and_an_integer_is_static(counted):
    function = counted(lambda x, scale, axis: topi.sum(x * scale, axis))
    for scale in (2, 3):
        y = function(numbers(2, 3, dtype=np.float16), np.float32(scale), np.int64(1))
        assert (y.dtype, y.tolist()) == (np.float32, [6 * scale, 15 * scale])
    assert function.traces == 1


class Mode(enum.Enum):
    FAST = 1


@dataclass(frozen=True)
class Options:
    scale: float
    axes: tuple = ()

    def apply(self, x):
        return x * self.scale


def test_frozen_values_are_static_and_told_apart(counted):
    def values():
        plain = [1, True, "1", b"1", None, ..., Mode.FAST, np.float32, np.dtype("int8"), range(2), slice(1), topi.exp]
        return [*plain, Options(0.0), Options(-0.0), Options(0.0).apply, functools.partial(topi.sum, axis=0), abs]

    seen = []
    function = counted(lambda x, value: seen.append(value) or x)
    for value in values() + values():
        function(numbers(1), value)
    assert list(map(repr, seen[:14])) == list(map(repr, values()[:14]))
    assert function.traces == len(values())


def test_arguments_go_by_position_by_name_or_by_default(counted):
    function = counted(lambda x, /, y, *rest, z=0.5, **more: x + 10 * y + sum(rest) + z + sum(more.values()))
    one = numbers(1)
    got = [function(one, one), function(one, y=one, z=2.0), function(one, one, one, 3.0, self=one, w=one)]
    assert got == [11.5, 13, 17.5]


def test_a_method_of_a_frozen_value_can_be_jitted(target):
    class Layer(namedtuple("Layer", "w b")):
        @adjoin.jit(target=target)
        def __call__(self, x):
            return self.w * x + self.b

    assert_array_equal(Layer(numbers(2), 0.5)(numbers(2)), [1.5, 4.5])


def test_arguments_and_results_nest(run):
    Pair = namedtuple("Pair", "a b")

    def function(tree):
        pair, items = tree["pair"], tree["items"]
        return {"sum": Pair(pair.a + items[0], [pair.b * 2, None]), 3: OrderedDict(shape=pair.a.shape, label="x")}

    got = run(function, {"pair": Pair(numbers(1), 2.0), "items": [numbers(1), ()]})
    assert got == {"sum": Pair(2, [4, None]), 3: OrderedDict(shape=(1,), label="x")}
    assert [type(value) for value in (got["sum"], got["sum"].a, got[3])] == [Pair, np.ndarray, OrderedDict]


def test_dicts_are_matched_by_key_whatever_their_order(counted):
    difference = counted(lambda d: d["a"] - d["b"])
    assert [difference({"a": 5.0, "b": 1.0}), difference({"b": 1.0, "a": 5.0})] == [4, 4]


def test_results_are_new_arrays_even_when_they_repeat_an_input_or_each_other(target):
    table, x = numbers(3), numbers(3)
    function = adjoin.jit(lambda x: [x, x, *[x + 0] * 2, table], target=target)
    results = function(x) + function(x)
    for result in results:
        result += 1
    assert_array_equal(results, [[2, 3, 4]] * 10)
    assert_array_equal([x, table], [[1, 2, 3]] * 2)


def test_a_function_may_have_no_inputs_no_results_or_unused_inputs(run):
    assert run(lambda: topi.arange(2)).tolist() == [0, 1]
    assert run(lambda x: None, numbers(2)) is None
    assert run(lambda x, y, rate: y + y, numbers(2), numbers(1), 0.5) == 2


def test_what_a_function_captures_is_read_at_each_call(counted):
    table, scale = numbers(3), 2.0
    function = counted(lambda x, rate: (x * table * scale, rate * table))
    first = function(numbers(3), 1.0)
    table[:], scale = 0, 0.0
    assert_array_equal([first, function(numbers(3), 1.0)], [[[2, 8, 18], [1, 2, 3]], np.zeros((2, 3))])


def test_functions_that_differ_only_in_a_captured_array_do_not_mix(run):
    assert [run(lambda x, w=w: x * w, numbers(1)) for w in np.float32([[2], [3]])] == [2, 3]


def test_a_jitted_function_called_on_tensors_is_just_the_function(run):
    square = adjoin.jit(lambda x, scale: x * x * scale)
    assert_array_equal(run(lambda x, s: te.gradient(topi.sum(square(x, s)), [x])[0], numbers(2), 3.0), [6, 12])
    assert square(te.placeholder((5,)), 1.0).shape == (5,)


def test_a_failed_trace_or_call_leaves_the_function_usable(target):
    take = adjoin.jit(lambda x, ids: topi.take(x, ids), target=target, dynamic=True)
    for bad in (np.float32([0, 1]), np.int32([0, 7])):
        with pytest.raises(adjoin.Error):
            take(numbers(3), bad)
    assert_array_equal(take(numbers(3), np.int32([2, 0])), [3, 1])


def test_several_threads_trace_and_call_one_function(target):
    total = adjoin.jit(lambda x: te.gradient(topi.sum(x * x), [x])[0], target=target)
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda n: total(numbers(n % 4 + 1)).tolist(), range(24)))
    assert got == [(2 * numbers(n % 4 + 1)).tolist() for n in range(24)]


def test_explain_and_source_show_the_plan_and_the_code():
    function = adjoin.jit(lambda x: te.compute(x.shape, lambda i: te.exp(x[i]), name="grown"))
    x = te.placeholder((64,))
    compiled = adjoin.compile([x], [function(x)])
    assert "grown" in function.explain(numbers(64)) and "grown" in compiled.explain()
    assert "define" in function.source(numbers(64)) and "define" in compiled.source()


# dynamic=


def test_named_axes_are_traced_once_for_all_sizes(counted):
    function = counted(lambda x, w: topi.mean(x * w[:, None], axis=0), dynamic={"x": ("B", None), "w": ("B",)})
    for batch in (2, 1, 32):
        x, w = numbers(batch, 3), numbers(batch)
        assert_array_equal(function(x, w), (x * w[:, None]).mean(0))
    assert function(numbers(0, 3), numbers(0)).shape == (3,)
    assert function.traces == 1
    assert function(numbers(2, 4), numbers(2)).shape == (4,)
    assert function.traces == 2


def test_named_axes_reach_into_nested_arguments(counted):
    names = {"pair": ("n",), "batch": {"x": [("n",), None]}}
    function = counted(
        lambda pair, batch: pair[0] + pair[1] + batch["x"][0] * batch["x"][1] + batch["c"], dynamic=names
    )
    for n in (2, 5):
        assert_array_equal(function((numbers(n),) * 2, {"x": [numbers(n), numbers(1)], "c": 0.0}), 3 * numbers(n))
    assert function.traces == 1


def test_named_axes_leave_floats_among_the_arrays_alone(counted):
    function = counted(lambda state: state["x"] * state["rate"], dynamic={"state": ("n",)})
    assert [function({"x": numbers(n), "rate": 2.0})[-1] for n in (2, 3)] == [4, 6]
    assert function.traces == 1


def test_a_symbolic_size_can_be_a_result(counted):
    function = counted(lambda x: x.shape, dynamic={"x": ("n", None)})
    assert [function(numbers(n, 2)) for n in (3, 4)] == [(3, 2), (4, 2)]


def test_inferred_axes_are_traced_once_for_all_sizes(counted):
    function = counted(lambda x, w, b: te.gradient(topi.sum((x @ w + b) ** 2), [b])[0], dynamic=True)
    for m, k, n in [(2, 2, 2), (3, 5, 4), (7, 2, 19)]:
        x, w, b = numbers(m, k), numbers(k, n), numbers(n)
        assert_array_equal(function(x, w, b), 2 * (x @ w + b).sum(0))
    assert function.traces == 1


def test_an_inferred_axis_of_one_broadcasts(counted):
    add = counted(lambda a, b: a + b, dynamic=True)
    for a, b in [((3, 4), (3, 4)), ((3, 1), (4,)), ((5, 1), (2,)), ((2, 6), (2, 6))]:
        assert_array_equal(add(numbers(*a), numbers(*b)), numbers(*a) + numbers(*b))
    assert add.traces == 2


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda a, b: a[1:] + b, [(4, 3), (2, 5), (2, 1), (9, 8)]),
        (lambda a, b: a[:2] * b[-2:], [(2, 2), (5, 3), (1, 1)]),
        (lambda a, b: a[::2] + b, [(6, 3), (5, 3), (2, 4), (8, 4)]),
        (lambda a, b: a + np.float32([1, 2, 3]) + b[0], [(3, 3), (3, 4)]),
    ],
)
def test_sizes_that_agreed_by_chance_are_inferred_again(function, shapes, target):
    jitted = adjoin.jit(function, target=target, dynamic=True)
    for a, b in shapes:
        assert_array_equal(jitted(numbers(a), numbers(b)), function(numbers(a), numbers(b)))


def test_inference_sees_the_reads_of_a_compute(counted):
    function = counted(lambda a, b: te.compute(a.shape, lambda i: a[i] * b[i]), dynamic=True)
    for a, b in [(3, 3), (5, 5), (2, 4)]:
        assert_array_equal(function(numbers(a), numbers(b)), numbers(a) ** 2)
    with pytest.raises(IndexError, match="outside 'b'"):
        function(numbers(4), numbers(2))


# Layouts


def unaligned(x):
    shifted = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    shifted[...] = x
    return shifted


def field(x):
    records = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


class Subclass(np.ndarray):
    pass


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
    "field": field,
    "subclass": lambda x: x.view(Subclass),
}
INPUT_LAYOUTS = {
    **LAYOUTS,
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "broadcast": lambda x: np.broadcast_to(x[0], x.shape),
}


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
def test_inputs_may_have_any_layout(dtype, counted, target):
    plain = numbers(3, 19, dtype=dtype)
    x = te.placeholder(plain.shape, dtype)
    jitted, compiled = counted(lambda x: x + x), adjoin.compile([x], [x + x], target)
    for name, layout in INPUT_LAYOUTS.items():
        array = layout(plain)
        for y in (jitted(array), *compiled(array), jitted(plain) + 2 * (array - plain)):
            assert y.dtype == dtype, name
            assert_array_equal(y, array + array, err_msg=name)
    assert jitted.traces == 1


def test_a_captured_array_may_have_any_layout(run):
    arrays = [layout(numbers(3, 4)) for layout in INPUT_LAYOUTS.values()]
    assert_array_equal(run(lambda x: [x * array for array in arrays], numbers(1)), arrays)


def test_outputs_may_have_any_layout(target):
    x = te.placeholder((3, 19))
    y = x + x
    double = adjoin.build(te.create_schedule(y.op), [x, y], target)
    for name, layout in LAYOUTS.items():
        out = layout(np.zeros((3, 19), np.float32))
        assert double(numbers(3, 19), out) is None
        assert_array_equal(out, 2 * numbers(3, 19), err_msg=name)


def test_any_nonzero_byte_is_a_true_bool(run):
    mask = np.uint8([0, 1, 2, 255]).view(bool)
    got = run(lambda m: (topi.where(m, 1, 0), m.astype("int32"), topi.where(~m, 0, 1), m == topi.ones_like(m)), mask)
    assert_array_equal(got, [[0, 1, 1, 1]] * 4)


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
def test_arrays_may_be_empty(shape, dynamic, run):
    x = np.ones(shape, np.float32)
    got = run(lambda x: (topi.softmax(x), topi.sum(x, 0), x @ x.T, topi.reshape(x, [-1])), x, dynamic=dynamic)
    for mine, want in zip(got, (x, x.sum(0), x @ x.T, x.ravel()), strict=True):
        assert_array_equal(mine, want, strict=True)


def test_a_contiguous_array_is_not_copied():
    total, x = adjoin.jit(topi.sum), np.ones(2**22, np.float32)
    x.flags.writeable = False
    total(x)
    tracemalloc.start()
    try:
        assert total(x) == 2**22
        assert tracemalloc.get_traced_memory()[1] < x.nbytes // 8
    finally:
        tracemalloc.stop()


# compile and build


def test_compile_gives_a_list_and_takes_numbers_for_rank_zero_inputs(target):
    x, scale, count = te.placeholder((2,)), te.placeholder(()), te.placeholder((), "int32")
    function = adjoin.compile([x, scale, count], x * scale + count, target)
    for given in [(0.5, 1), (np.float32(0.5), np.int32(1)), (np.array(0.5, np.float32), 1)]:
        [y] = function(numbers(2), *given)
        assert y.tolist() == [1.5, 2]


def test_one_array_may_be_passed_for_several_inputs(target):
    a, b, x = te.placeholder((3,)), te.placeholder((3,)), numbers(3)
    y, out = a * b, np.empty(3, np.float32)
    adjoin.build(te.create_schedule(y.op), [a, b, y], target)(x, x, out)
    assert_array_equal(out, [1, 4, 9])


def test_build_fills_outputs_in_any_place_including_intermediate_stages(target):
    x = te.placeholder((te.var("n"),))
    squares = x * x
    total = topi.sum(squares)
    function = adjoin.build(te.create_schedule(total.op), [total, x, squares], target, name="norm")
    for n in (0, 3, 40):
        out, middle = np.full((), np.nan, np.float32), np.full(n, np.nan, np.float32)
        function(out, numbers(n), middle)
        assert_array_equal(middle, numbers(n) ** 2)
        assert out == middle.sum()


def test_an_output_can_give_a_size(target):
    y = te.compute((te.var("n"),), lambda i: i * i)
    out = np.empty(4, np.int64)
    adjoin.build(te.create_schedule(y.op), [y], target)(out)
    assert_array_equal(out, [0, 1, 4, 9])


def test_views_that_interleave_do_not_overlap(target):
    x = te.placeholder((3,))
    y, memory = -x, numbers(6)
    adjoin.build(te.create_schedule(y.op), [x, y], target)(memory[::2], memory[1::2])
    assert_array_equal(memory, [1, -1, 3, -3, 5, -5])


# Processes

TRAINING_STEP = """
import os, sys
import numpy as np
import adjoin
from adjoin import te, topi

@adjoin.jit(dynamic={"x": ("B", None), "ids": ("B",)})
def step(x, ids, rate):
    scores = topi.log_softmax(x)
    loss = -topi.mean(te.compute(ids.shape, lambda i: scores[i, ids[i]]))
    return x - rate * te.gradient(loss, [x])[0]

def note(frame, event, _):
    if event == "call" and frame.f_code.co_name not in ("<module>", "__init__"):
        ran.add(frame.f_globals.get("__name__", ""))

ran = set()
for _ in range(int(os.environ["HISTORY"])):
    topi.sum(te.placeholder((te.var("B"), 4)) + 1)
sys.setprofile(note)
y = step(np.zeros((2, 4), np.float32), np.int32([1, 3]), 8.0)
sys.setprofile(None)
back_end = ("adjoin.schedule.", "adjoin.lowering.", "adjoin.codegen.")
cache_key = {"adjoin.schedule.request", "adjoin.schedule.directives"}
print(y.tolist(), any(name.startswith(back_end) for name in ran - cache_key))
"""


def test_a_new_process_with_a_warm_cache_neither_plans_nor_generates_code(tmp_path):
    cold, warm = (
        output_of(TRAINING_STEP, ADJOIN_CACHE_DIR=str(tmp_path), PYTHONHASHSEED=seed, HISTORY=seed) for seed in "07"
    )
    values = "[[-1.0, 3.0, -1.0, -1.0], [-1.0, -1.0, -1.0, 3.0]]"
    assert (cold, warm) == (f"{values} True", f"{values} False")


def test_no_framework_is_loaded():
    script = (
        "import sys, adjoin, numpy\n"
        "adjoin.jit(lambda x: x + 1, target='reference')(numpy.ones(2))\n"
        "print({'torch', 'jax', 'jaxlib', 'tvm_ffi', 'scipy', 'sklearn'} & set(sys.modules))"
    )
    assert output_of(script) == "set()"


def test_static_arguments_that_compare_equal_stay_apart_on_every_call(counted):
    show = counted(lambda x, a=None, b=None, rate=1.0: (x * rate, repr((a, b))), static=["a", "b"])
    values = [1, True, 1.0, 0.0, -0.0, "1", None, (1,), [1], (True,), ()]
    for rate in (2.0, 3.0):
        for value in values:
            x = numbers(2)
            calls = show(x, value, rate=rate), show(x, b=value, rate=rate), show(rate=rate, a=value, x=x)
            assert [text for _, text in calls] == [repr((value, None)), repr((None, value)), repr((value, None))]
            assert_array_equal([y for y, _ in calls], [rate * x] * 3)
    assert show.traces == 3 * len(values)


def test_a_repeated_call_with_simple_static_arguments_takes_one_look_up(monkeypatch):
    total = adjoin.jit(lambda x, axis, scale, keepdims: scale * topi.sum(x, axis, keepdims), static="scale")
    first = total(numbers(2, 3), (0, 1), 2.0, keepdims=True)
    monkeypatch.setattr(total, "_arguments", None)
    assert total(2 * numbers(2, 3), (0, 1), 2.0, keepdims=True) == 2 * first == [[84]]


@pytest.mark.parametrize("has_placeholder_head", [False, True])
def test_gradients_that_equal_the_head_can_be_outputs(has_placeholder_head, target):
    a, b, given = (te.placeholder((3,)) for _ in range(3))
    head = given if has_placeholder_head else topi.identity(given)
    gradients = te.gradient(a + b, [a, b, a], head)
    outputs = np.zeros((3, 3), np.float32)
    adjoin.build(te.create_schedule([g.op for g in gradients]), [given, *gradients], target)(numbers(3), *outputs)
    assert_array_equal(outputs, [numbers(3)] * 3)

"""Each mistake raises an `adjoin.Error` that gives the user's line, names their tensor and says what to do."""

import math
import pickle
import re
from collections import deque
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adjoin
from adjoin import te, topi

n, m = te.var("n"), te.var("m")
x, w = te.placeholder((3, 4), name="x"), te.placeholder((5,), name="w")
a, b = te.placeholder((n,), name="a"), te.placeholder((m,), name="b")
ids, pixels = te.placeholder((5,), "int32", name="ids"), te.placeholder((5,), "uint8", name="pixels")
k = te.reduce_axis((0, 5), name="k")
y = te.compute((5,), lambda i: w[i] * 2, name="y")
five = np.ones(5, np.float32)

ADVICE = re.compile(
    r"[.;:] (Use|Give|Pass|List|Make|Wrap|Index|Cast|Convert|Compare|Guard|Reshape|Transpose|Name|Keep|Pad|Read|Return|"
    r"Widen|Write|Inside|For a|use|pass|list|leave|sum|divide|inside) "
)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def each(function, shape=(5,)):
    return te.compute(shape, function, name="out")


def compiled(inputs, outputs):
    return adjoin.compile(inputs, outputs, "reference")


def built(output, args):
    return adjoin.build(te.create_schedule(output.op), args, "reference")


def jit(function, **options):
    return adjoin.jit(function, target="reference", **options)


def with_rule(rule, function=topi.exp):
    return te.gradient(adjoin.custom_gradient(function, rule)(w), [w])


def add_in_place(array, value):
    array += value


def assign(tensor):
    tensor[0] = 1


class Module:
    weights = five


class ForeignArray:
    def __array__(self, dtype=None, copy=None):
        raise TypeError("it is on a GPU")


@dataclass(frozen=True)
class Frozen:
    weights: np.ndarray


add = te.comm_reducer(lambda p, q: p + q, lambda dtype: 0, name="add")

# Each row has the built-in class that the error also is, a pattern in its text, and the mistake.
MISTAKES = [
    # Shapes and ranks
    (ValueError, r"'x' of shape \(3, 4\) with 'w' of shape \(5,\)", lambda: x + w),
    (ValueError, "sizes n and m differ", lambda: a * b),
    (ValueError, r"'w' of shape \(5,\) with 'constant'", lambda: w * ones(2)),
    (ValueError, "'x' .* by 'w'", lambda: x @ w),
    (ValueError, "'w' .* by 'scalar'", lambda: w @ 2),
    (ValueError, r"whole tensors, but got w\[i\]", lambda: each(lambda i: w[i] @ w[i])),
    (ValueError, "'x' .* has 2 axes, but is indexed by 1", lambda: each(lambda i: x[i] + 1)),
    (ValueError, "'x' .* has 2 axes, but is indexed by 1", lambda: each(lambda i: x[i])),
    (ValueError, "'x' .* has 2 axes, but is indexed by 1", lambda: each(lambda i: te.exp(x[i]))),
    (ValueError, "'w' .* has 1 axes, but is indexed by 2", lambda: each(lambda i: w[i, 0])),
    (ValueError, r"w\[i\] is one element", lambda: each(lambda i: w[i][0])),
    (ValueError, r"'w' .* where one element is needed", lambda: each(lambda i: w)),
    (ValueError, r"'w' .* where one element is needed", lambda: each(lambda i: w[i] + w)),
    (ValueError, r"'out' runs over the shape \(3, 4\)", lambda: each(lambda i: 0, (3, 4))),
    (ValueError, "'bad' has the size -1", lambda: te.placeholder((-1, 3), name="bad")),
    (ValueError, "'bad' has the size None", lambda: te.placeholder((None, 3), name="bad")),
    (ValueError, "'bad' has the size 'n'", lambda: te.placeholder(("n", 3), name="bad")),
    (ValueError, "'out' has the size 2.5", lambda: each(lambda i: 0, (5 / 2,))),
    (ValueError, "'out' has the size", lambda: each(lambda i: 0, (n / 2,))),
    (ValueError, r"'out' has the size ids\[0\]", lambda: each(lambda i: 0, (ids[0],))),
    (ValueError, "'out' has the size .* 'w'", lambda: each(lambda i: 0, w)),
    (ValueError, "'x' .* has no axis 2", lambda: topi.sum(x, 2)),
    (ValueError, "'x' .* has no axis True", lambda: topi.sum(x, True)),
    (ValueError, "'x' .* has no axis -3", lambda: topi.softmax(x, -3)),
    (ValueError, "'w' .* has no axis k", lambda: topi.sum(w, k)),
    (ValueError, "'sum' .* has no axis 0", lambda: topi.max(topi.sum(w), 0)),
    (ValueError, "one axis of 'x' .* twice", lambda: topi.mean(x, (1, -1))),
    (ValueError, "reshape 'x'", lambda: topi.reshape(x, (5, -1))),
    (ValueError, "reshape 'x'", lambda: topi.reshape(x, (-1, -1))),
    (ValueError, "reshape 'a'", lambda: topi.reshape(a, (m,))),
    (ValueError, "do not fit 'x'", lambda: topi.transpose(x, (0,))),
    (ValueError, "squeeze axis 0 of 'x'", lambda: topi.squeeze(x, 0)),
    (ValueError, "add -1 axes to 'x'", lambda: topi.expand_dims(x, 0, -1)),
    (ValueError, "broadcast 'x'", lambda: topi.broadcast_to(x, (4,))),
    (ValueError, "join 'x' .* and 'w'", lambda: topi.concatenate([x, w])),
    (ValueError, "concatenate got .* 'x'", lambda: topi.concatenate(x, x)),
    (ValueError, r"stack got \[\]", lambda: topi.stack([])),
    (ValueError, "stack 'a' .* and 'b'", lambda: topi.stack([a, b])),
    (ValueError, "'w' .* into 2 equal parts", lambda: topi.split(w, 2)),
    (ValueError, "'w' .* into 0 equal parts", lambda: topi.split(w, 0)),
    (ValueError, "argmax of 'w'", lambda: topi.argmax(w[:0])),
    (ValueError, "too many indices for 'w'", lambda: w[:, :]),
    (ValueError, "slice of 'w' has the step 0", lambda: w[::0]),
    (ValueError, "slice of 'w' has the step 1.5", lambda: w[::1.5]),
    (ValueError, "slice of 'w' has the size 2.5", lambda: w[: 5 / 2]),
    (ValueError, "slice of 'w' is bounded by the axis i", lambda: each(lambda i: topi.sum(w[i : i + 2]))),
    (ValueError, "slice 'x' at the axis i", lambda: each(lambda i: topi.sum(x[i, :]))),
    (ValueError, "'hist' .* gives 2 indices", lambda: te.scatter((4,), w, lambda i: (i, i), name="hist")),
    (ValueError, "'r' has the range 5", lambda: te.reduce_axis(5, "r")),
    (ValueError, r"'r' has the range \(0, 2.5\)", lambda: te.reduce_axis((0, 2.5), "r")),
    (ValueError, "axis 'r' come from data, so it must index", lambda: te.sum(w[0], te.reduce_axis((0, ids[0]), "r"))),
    (ValueError, "differ in length", lambda: te.const([[1, 2], [3]])),
    # Dtypes
    (TypeError, "'complex64' is not supported", lambda: te.placeholder((3,), "complex64")),
    (TypeError, "'x' is not supported", lambda: te.placeholder((3,), "x")),
    (TypeError, "'half' is not supported", lambda: w.astype("half")),
    (TypeError, "'x' .* is not supported", lambda: w.astype(x)),
    (TypeError, "0.0 is not supported", lambda: topi.full((3,), 0.0, "float32")),
    (TypeError, "'w' is indexed by .* float32", lambda: each(lambda i: w[i / 2])),
    (TypeError, "'w' indexed by a mask would depend on data", lambda: each(lambda i: w[i > 2])),
    (TypeError, "'w' are float32", lambda: topi.take(x, w)),
    (TypeError, "bitwise .* not float32", lambda: w > 0 & w),
    (TypeError, "not defined on bools", lambda: (w > 0) - (w > 1)),
    (TypeError, "both int32 and uint64", lambda: ids + ids.astype("uint64")),
    (TypeError, "-1 does not fit in uint8", lambda: topi.where(w > 0, pixels, -1)),
    (TypeError, "256 does not fit in uint8", lambda: pixels // 256),
    (TypeError, "256 does not fit in uint8", lambda: pixels**256),
    (TypeError, "256 does not fit in uint8", lambda: pixels >> 256),
    (TypeError, "300 does not fit in uint8", lambda: topi.full_like(pixels, 300)),
    (TypeError, "does not fit in 64 bits", lambda: w * 10**30),
    (TypeError, "pow of .*'ids'.* cannot take a modulus", lambda: pow(ids, 2, 3)),
    (TypeError, "300 does not fit in int8", lambda: te.const([[1], [300]], "int8")),
    (TypeError, "-1 does not fit in uint8", lambda: te.const(np.int64(-1), "uint8")),
    (ValueError, "no known length", lambda: topi.arange(0, 1, 1e-320)),
    (TypeError, "'rate' cannot be float32", lambda: te.var("rate", "float32")),
    # Python and NumPy on symbolic values
    (TypeError, r"cannot test .*w\[i\]", lambda: each(lambda i: w[i] if w[i] > 0 else 0)),
    (TypeError, "cannot test .*i", lambda: each(lambda i: te.if_then_else(0 < i < 3, w[i], 0))),
    (TypeError, r"cannot test .*w\[i\]", lambda: each(lambda i: max(w[i], 0))),
    (TypeError, "cannot test .*'w'", lambda: w and w),
    (TypeError, "cannot test .*rate.*static=", lambda: jit(lambda v, rate: v if rate > 0 else -v)(five, 0.5)),
    (TypeError, r"w\[i\] has no value", lambda: each(lambda i: math.exp(w[i]))),
    (TypeError, r"ids\[0\] has no value", lambda: int(ids[0])),
    (TypeError, "'sum' .* has no value", lambda: int(topi.sum(ids))),
    (TypeError, "'sum' .* has no value", lambda: range(topi.sum(ids))),
    (TypeError, "'sum' .* has no value", lambda: f"{topi.sum(w):.3f}"),
    (TypeError, "the size n is symbolic.*te.sqrt", lambda: range(n)),
    (TypeError, "i has no value.*te.const", lambda: each(lambda i: five[i])),
    (TypeError, "i has no value", lambda: each(lambda i: [1, 2, 3, 4, 5][i])),
    (TypeError, "'w' .* has no value", lambda: np.asarray(w)),
    (TypeError, "NumPy's add cannot write .*'w'", lambda: add_in_place(ones(5), w)),
    (AttributeError, "'w' .* no attribute 'unsqueeze'.*expand_dims", lambda: w.unsqueeze(0)),
    (AttributeError, "'w' .* no attribute 'numpy'", lambda: w.numpy()),
    (TypeError, "'w' cannot be changed", lambda: assign(w)),
    (TypeError, "'a' .* no static length", lambda: list(a)),
    (TypeError, "'w' indexed by a mask would depend on data", lambda: w[w > 0]),
    (TypeError, "got a list.*topi.stack", lambda: topi.sum([w, w])),
    (TypeError, "got a NoneType", lambda: w + None),
    (TypeError, "'lt' is not defined on complex", lambda: w * 1j < 0),
    (TypeError, "MaskedArray", lambda: w * np.ma.array(five)),
    (TypeError, "captured ForeignArray.*on a GPU", lambda: w * ForeignArray()),
    (TypeError, "got None", lambda: each(lambda i: w[i] + None)),
    (TypeError, "got 'first'", lambda: w["first"]),
    (TypeError, "NumPy array .*te.const", lambda: each(lambda i: five)),
    (TypeError, "function of 'out' returned None", lambda: each(lambda i: None)),
    (TypeError, "function of 'out' is 0", lambda: each(0)),
    # Reductions
    (TypeError, "'out' uses the axis 'k'", lambda: each(lambda i: w[k])),
    (TypeError, "axis=None", lambda: each(lambda i: te.sum(w[k]))),
    (TypeError, "axis=0", lambda: each(lambda i: te.sum(w[k], axis=0))),
    (TypeError, "axis=i", lambda: each(lambda i: te.sum(w[i], axis=i))),
    (TypeError, r"axis=\[k, k\]", lambda: te.sum(w[k], axis=[k, k])),
    (TypeError, "'w' .*topi.sum", lambda: te.sum(w, axis=0)),
    (TypeError, "several values and also axis=", lambda: te.max(w[k], 0, axis=k)),
    (TypeError, r"element w\[k\].*te.sum", lambda: each(lambda i: topi.sum(w[k], axis=k))),
    (TypeError, "fcombine of 'r' takes", lambda: te.comm_reducer(lambda p: p, lambda dtype: 0, "r")),
    (TypeError, "fidentity of 'r' takes", lambda: te.comm_reducer(te.hypot, lambda: 0, "r")(w[k], k)),
    (TypeError, "fidentity of 'r' is 0", lambda: te.comm_reducer(te.hypot, 0, "r")(w[k], k)),
    (TypeError, "fcombine of 'add' gave 4 values", lambda: add((w[k], w[k]), k)),
    (TypeError, r"'r' uses .*w\[0\]", lambda: te.comm_reducer(lambda p, q: p + w[0], lambda t: 0, "r")(w[k], k)),
    (
        TypeError,
        "'r' gave float32 for a state of int32",
        lambda: te.comm_reducer(te.hypot, lambda t: 0, "r")(ids[k], k),
    ),
    # Options
    (ValueError, "combine='mean'", lambda: te.scatter((5,), w, ids, "mean")),
    (ValueError, "mode='fill'", lambda: topi.take(w, ids, mode="fill")),
    (ValueError, "step 0", lambda: topi.arange(0, 5, 0)),
    (ValueError, "step nan", lambda: topi.arange(0, 5, math.nan)),
    (ValueError, "no known length", lambda: topi.arange(w[0])),
    (ValueError, "'gpu' is not known", lambda: adjoin.compile([w], [y], target="gpu")),
    # Bounds
    (IndexError, "index 3 is outside 'x'", lambda: x[3]),
    (IndexError, r"w\[5\], which is outside 'w'", lambda: compiled([w], w[5])),
    (IndexError, "outside 'w'", lambda: compiled([w], w[-6])),
    (IndexError, r"'out' .* w\[i \+ 1\], which at i = 4 is outside", lambda: compiled([w], each(lambda i: w[i + 1]))),
    (IndexError, "at i = 0 is outside 'a'", lambda: compiled([a], each(lambda i: a[i - 1], n))),
    (IndexError, "outside 'x'", lambda: compiled([x], each(lambda i, j: x[j, i], (3, 4)))),
    (IndexError, "outside 'w'", lambda: compiled([w], each(lambda i: te.sum(w[i + k], axis=k)))),
    (IndexError, "outside 'w'", lambda: compiled([w], each(lambda i: te.if_then_else(i < 4, w[i + 2], 0)))),
    (IndexError, "'hist' .* writes", lambda: compiled([w], te.scatter((4,), w, lambda i: i, name="hist"))),
    (IndexError, "when n = 2, m = 1, 'out'", lambda: compiled([a, b], each(lambda i: b[i], n))(ones(2), ones(1))),
    (IndexError, "'out' .* outside 'w'", lambda: te.gradient(each(lambda i: w[i + 1]), [w])),
    # Gradients
    (TypeError, "'ids' .* is int32", lambda: te.gradient(w * ids, [ids])),
    (TypeError, "'argmax' .* is int64", lambda: te.gradient(topi.argmax(w), [w])),
    (ValueError, "with respect to array", lambda: te.gradient(w * five, [five])),
    (ValueError, r"with respect to w\[0\]", lambda: te.gradient(y, [w[0]])),
    (ValueError, "with respect to {'w'", lambda: te.gradient(y, {"w": w})),
    (ValueError, "head 'x' .* output 'y'", lambda: te.gradient(y, [w], x)),
    (ValueError, "override= has", lambda: te.gradient(y, [w], override={y: lambda *_: None})),
    (ValueError, "override= has", lambda: te.gradient(y, [w], override={"y": ([w], lambda *_: None)})),
    (ValueError, "override= has", lambda: te.gradient(y, [w], override=lambda *_: None)),
    (ValueError, "depends on its own result", lambda: te.gradient(y, [w], override={y: ([y], lambda *_: None)})),
    (TypeError, "rule of 'y' takes", lambda: te.gradient(y, [w], override={y: ([w], lambda head: head)})),
    (TypeError, "rule of 'exp' takes", lambda: with_rule(lambda head: head)),
    (TypeError, "rule of 'exp' is None", lambda: with_rule(None)),
    (ValueError, "rule of 'exp' gave 2 adjoints for 1", lambda: with_rule(lambda out, inputs, head: [head, head])),
    (ValueError, "'x' .* as the adjoint of 'w'", lambda: with_rule(lambda out, inputs, head: [x])),
    (ValueError, "captures 'y'", lambda: with_rule(lambda out, inputs, head: [head], lambda v: v * y)),
    # compile and build
    (ValueError, "placeholder 'w' .* not among the arguments", lambda: compiled([x], [y])),
    (ValueError, "placeholder 'w' .* not among the arguments", lambda: built(y, [y])),
    (ValueError, "placeholder 'w' .* not among the arguments", lambda: jit(lambda v: v + w)(five)),
    (ValueError, "input 'y' .* not a placeholder", lambda: compiled([y], [w])),
    (ValueError, "'w' .* listed twice", lambda: compiled([w, w], [y])),
    (ValueError, "argument array.* not a tensor", lambda: compiled([five], [y])),
    (ValueError, "argument n is not a tensor", lambda: compiled([n, a], [a])),
    (ValueError, "'out' .* uses the size 'm'", lambda: compiled([a], each(lambda i: a[i] * m, n))),
    (ValueError, "expected a schedule", lambda: adjoin.build(y, [w, y])),
    (ValueError, "computes 'y' .* not among", lambda: built(y, [w])),
    # Calls
    (ValueError, r"'w' .* shape \(4,\), but it must have \(5,\)", lambda: compiled([w], [y])(ones(4))),
    (ValueError, r"'w' .* shape \(5, 1\)", lambda: compiled([w], [y])(ones(5, 1))),
    (ValueError, "n = 2 by axis 0 of 'a'", lambda: built(z := -a, [a, z])(ones(2), ones(3))),
    (ValueError, r"must have \(n\*2,\)", lambda: compiled([z := te.placeholder(2 * n)], [z])(five)),
    (ValueError, "'a' .* size n - 2, which is -1", lambda: compiled([a], a[2:])(ones(1))),
    (ValueError, "'argmax' .* no elements .* n = 0", lambda: compiled([a], topi.argmax(a))(ones(0))),
    (TypeError, "'w' .* is float64, but it must be float32", lambda: compiled([w], [y])(np.ones(5))),
    (TypeError, "'y' .* is float64, but it must be float32", lambda: built(y, [w, y])(five, np.ones(5))),
    (TypeError, r"got 1 arguments.*\('w', 'y'\)", lambda: built(y, [w, y])(five)),
    (TypeError, r"got 2 arguments.*\('w'\)", lambda: compiled([w], [y])(five, five)),
    (TypeError, "300 does not fit in 'z'", lambda: compiled([z := te.placeholder((), "int8", "z")], z)(300)),
    (TypeError, "got w by name", lambda: compiled([w], [y])(w=five)),
    (TypeError, "'w' .* of type list", lambda: compiled([w], [y])([1, 2, 3, 4, 5])),
    (TypeError, "'w' .* of type Tensor", lambda: compiled([w], [y])(w)),
    (TypeError, "'w' .* of type MaskedArray", lambda: compiled([w], [y])(np.ma.array(five))),
    (TypeError, "'y' .* of type NoneType", lambda: built(y, [w, y])(five, None)),
    (ValueError, "'y' .* overlaps the one for 'w'", lambda: built(y, [w, y])(five, five)),
    (ValueError, "overlaps the one for 'y'", lambda: built(z := -y, [w, y, z])(five, out := ones(5), out[::-1])),
    (ValueError, "'y' .* read-only", lambda: built(y, [w, y])(five, np.frombuffer(bytes(20), np.float32))),
    (ValueError, "'y' .* share memory", lambda: built(y, [w, y])(five, np.ndarray(5, "f", ones(1), strides=(0,)))),
    # jit
    (TypeError, "adjoin.jit is 'cpu'", lambda: adjoin.jit("cpu")),
    (ValueError, "static=1", lambda: jit(lambda v, rate: v, static=1)),
    (ValueError, r"static=\(1,\)", lambda: jit(lambda v, rate: v, static=(1,))),
    (ValueError, "names 'rat'", lambda: jit(lambda v, rate: v, static=["rat"])),
    (ValueError, "names 'u'", lambda: jit(lambda v: v, dynamic={"u": ("n",)})),
    (ValueError, r"dynamic=\['v'\]", lambda: jit(lambda v: v, dynamic=["v"])),
    (ValueError, "gives 'n' for 'v'", lambda: jit(lambda v: v, dynamic={"v": "n"})(five)),
    (ValueError, r"gives \(0,\) for 'v'", lambda: jit(lambda v: v, dynamic={"v": (0,)})(five)),
    (ValueError, r"of 'v', but its shape is \(5,\)", lambda: jit(lambda v: v, dynamic={"v": ("n", None)})(five)),
    (ValueError, "'v' .* n = 5", lambda: jit(lambda u, v: v, dynamic={"u": ("n",), "v": ("n",)})(five, ones(2))),
    (ValueError, "'u' .* with 'v'", lambda: jit(lambda u, v: u + v, dynamic=True)(five, ones(2))),
    (ValueError, r"p\['a'\].* with .*p\['b'\]", lambda: jit(lambda p: p["a"] + p["b"])({"a": five, "b": ones(2)})),
    (TypeError, "missing .* 'rate'", lambda: jit(lambda v, rate: v)(five)),
    (TypeError, "unexpected .* 'rate'", lambda: jit(lambda v: v)(five, rate=1.0)),
    (TypeError, "'net' .*pass its arrays as arguments", lambda: jit(lambda net: net.weights)(Module())),
    (TypeError, "ForeignArray 'v' .*on a GPU", lambda: jit(lambda v: v)(ForeignArray())),
    (TypeError, "'v' .*deque", lambda: jit(lambda v: v)(deque())),
    (TypeError, "weights.* static=", lambda: jit(lambda net: net.weights, static="net")(Frozen(five))),
    (TypeError, "'v' .* static=", lambda: jit(lambda v: v, static="v")(five)),
    (TypeError, "'v' is masked", lambda: jit(lambda v: v)(np.ma.array(five))),
    (TypeError, "'v' is datetime64", lambda: jit(lambda v: v)(ones(2, dtype="M8[s]"))),
    (TypeError, "'v' is object", lambda: jit(lambda v: v)(np.array([None]))),
    (TypeError, "returned a .*Module", lambda: jit(lambda v: Module())(five)),
    (TypeError, "returned a .*generator", lambda: jit(lambda v: (row for row in v))(five)),
    (ValueError, "generates no code", lambda: jit(lambda v: v).source(five)),
]


@pytest.mark.parametrize(("kind", "pattern", "mistake"), MISTAKES, ids=[row[1] for row in MISTAKES])
def test_a_mistake_is_explained_at_its_line(kind, pattern, mistake):
    with pytest.raises(adjoin.Error, match=pattern) as caught:
        mistake()
    text, entry = str(caught.value), caught.tb
    while entry is not None:
        if entry.tb_frame.f_code.co_filename == __file__:
            line = entry.tb_lineno
        entry = entry.tb_next
    assert isinstance(caught.value, kind)
    assert text.startswith(f"{__file__}:{line}: ")
    assert ADVICE.search(text), text


def test_an_error_at_a_call_gives_the_line_that_made_the_stage_too(target):
    stage, line = te.compute((5,), lambda i: w[ids[i]]), (lambda: None).__code__.co_firstlineno
    [gradient] = te.gradient(stage, [w], w)
    for output in (stage, gradient):
        with pytest.raises(IndexError, match=re.escape(f"({__file__}:{line})")):
            adjoin.compile([w, ids], output, target)(five, np.int32([0, 0, 5, 0, 0]))


CHECKED = {
    "read": lambda table, at: te.compute(at.shape, lambda i: table[at[i]]),
    "sum": lambda table, at: topi.sum(topi.take(table, at)),
    "scatter": lambda table, at: te.scatter(table.shape, topi.ones_like(at), at, name="table"),
    "gradient": lambda table, at: te.gradient(topi.sum(topi.take(table, at)), [table])[0],
}


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("name", CHECKED)
def test_an_index_from_data_is_checked_in_every_place(name, dynamic, target):
    function, table = adjoin.jit(CHECKED[name], target=target, dynamic=dynamic), ones(5)
    for place, bad in [(0, 5), (17, -1), (36, 2**32), (3, 2**63 - 1), (20, -(2**63))]:
        at = np.arange(37) % 5
        assert function(table, at).sum() == 37
        at[place] = bad
        with pytest.raises(IndexError, match=r"outside '(d_)?table'") as caught:
            function(table, at)
        assert isinstance(caught.value, adjoin.Error)
        assert_array_equal(table, 1)


@pytest.mark.parametrize("mode", ["raise", "clip", "wrap"])
def test_nothing_can_be_taken_from_an_empty_table(mode, run):
    with pytest.raises(IndexError, match="outside 'table'"):
        run(lambda table, at: topi.take(table, at, mode=mode), ones(0), np.int32([0, 1]), dynamic=True)


def test_a_condition_on_data_in_another_stage_excuses_no_read(run):
    with pytest.raises(IndexError, match="in the same stage"):
        run(lambda table, at: topi.where(at >= 0, topi.take(table, at), 0), five, np.int32([-1]))


def test_a_refused_call_writes_nothing(target):
    z = -a
    function, first = adjoin.build(te.create_schedule([y.op, z.op]), [w, y, a, z], target), ones(5)
    for last in (ones(3), ones(2, dtype=np.float64), first[:2]):
        with pytest.raises(adjoin.Error):
            function(five, first, ones(2), last)
        assert_array_equal(first, 1)


def test_an_error_survives_the_trip_from_a_worker_process():
    with pytest.raises(adjoin.Error) as caught:
        x + w
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (type(caught.value), str(caught.value))

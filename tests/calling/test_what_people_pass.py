"""Other libraries' arrays and mappings, methods, and scalar results. The oracle is NumPy or pandas."""

import copy
import gc
import pickle
import types
import weakref
from collections import ChainMap, UserDict, defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
import adjoin.numpy as anp
from adjoin import te
from adjoin.errors import ArgumentError, DTypeError, TraceError

X = np.array([1.0, -2.0, 4.0])


def jit(function, **options):
    return adjoin.jit(function, target="reference", **options)


def exposing(protocol, array):
    """An object of no known library, which cannot be pickled and has only this protocol."""
    names = {"dlpack": ["__dlpack__", "__dlpack_device__"], "array": ["__array__"]}[protocol]
    return type("Buffer", (), {"__module__": "json", **{name: getattr(array, name) for name in names}})()


# Arrays


@pytest.mark.parametrize(
    "given, want",
    [
        (pd.Series(X, index=[*"cab"]), X),
        (pd.Series(X)[::-1], X[::-1]),
        (pd.Index([3, 1]), np.array([3, 1])),
        (pd.Series([1, 2], dtype="Int32"), np.int32([1, 2])),
        (pd.Series([1, None], dtype="Int64"), np.array([1, np.nan])),
        (pd.Series([0.5, None], dtype="Float32"), np.float32([0.5, np.nan])),
        (pd.Series([7, None, 7], dtype="category"), np.array([7, np.nan, 7])),
        (pd.DataFrame(np.float32([[1, 2, 3], [4, 5, 6]])), np.float32([[1, 2, 3], [4, 5, 6]])),
        (pd.DataFrame({"a": [1, 2], "b": [0.5, np.nan], "c": [True, False]}), np.array([[1, 0.5, 1], [2, np.nan, 0]])),
        (pd.DataFrame({"a": [1, None], "b": [3, 4]}, dtype="Int64"), np.array([[1, 3], [np.nan, 4]])),
        (exposing("array", X), X),
        (exposing("dlpack", X), X),
    ],
)
def test_any_array_is_passed_or_captured_with_nan_for_what_is_missing(given, want):
    for got in jit(lambda x: x + 0)(given), jit(lambda: anp.asarray(given) + 0)():
        assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    "given, complaint",
    [
        (pd.Series([True, None], dtype="boolean"), "Series 'x' holds boolean.*astype"),
        (pd.Series(["1", "2"]), "Series 'x' holds"),
        (pd.DataFrame({"a": [1.0], "day": pd.to_datetime(["2020-01-01"])}), "column 'day' of the DataFrame 'x'"),
        (pd.DataFrame({"id": [2**53 + 1], "b": [0.5]}), "column 'id' .* rounded"),
        (pd.Series([2**53 + 1, None], dtype="Int64"), "'x' has integers .* rounded"),
        (np.ma.array(X, mask=[0, 1, 0]), "'x' is masked.*filled"),
        (type("Netcdf", (), {"__array__": lambda *_, **__: np.ma.array(X, mask=True)})(), "Netcdf 'x' is masked"),
    ],
)
def test_what_would_be_lost_is_refused_by_name(given, complaint):
    with pytest.raises((DTypeError, TraceError), match=complaint):
        jit(lambda x: x)(given)


def test_labels_in_another_order_are_refused():
    a, b = pd.Series(X, index=[*"abc"]), pd.Series(X, index=[*"cab"])
    table = pd.DataFrame(np.eye(3), index=[*"cab"], columns=[*"abc"])
    x, y = te.placeholder((3,), "float64"), te.placeholder((3,), "float64")
    shifted = jit(lambda x: x + a)
    assert_array_equal(shifted(a), 2 * X)
    for call in (
        lambda: jit(lambda x, y: x + y)(a, b),
        lambda: jit(lambda x, y: x + y)(a[1:], a[:-1]),
        lambda: jit(lambda t, w: t @ w)(table[:2], b),
        lambda: jit(lambda x: x + a + b)(X),
        lambda: shifted(b),
        lambda: adjoin.compile([x, y], [x + y], "reference")(a, b),
    ):
        with pytest.raises(ArgumentError, match="some labels at different positions"):
            call()
    assert_array_equal(jit(lambda t, w: t @ w)(table, a), table @ a)
    assert_array_equal(jit(lambda x, y: x + y)(a, pd.Series(X, index=[*"xyz"])), 2 * X)
    assert_array_equal(adjoin.compile([x, y], [x + y], "reference")(a, a)[0], 2 * X)


def test_a_captured_series_works_wherever_an_array_does():
    def formulas(x, s, ids):
        total = adjoin.scan(lambda h, v: (h * x[0] + v, None), 0.0, s)[0]
        inner = adjoin.jit(lambda a, b: (a * b.sum(keepdims=True))[-1])(x, s)
        rows = adjoin.vmap(lambda v: v * x[1])(s)
        return s * x, x[0] - s, x[ids], x @ s, anp.stack([s, x]), anp.array([s, s]), te.const(s), total, inner, rows

    s, ids = pd.Series(X + 1), pd.Series([2, 0], index=[7, 8])
    wanted = jit(lambda x: formulas(x, X + 1, np.array([2, 0])))(X)
    for got, want in zip(jit(lambda x: formulas(x, s, ids))(X), wanted, strict=True):
        assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("kind", ["series", "array", "dlpack"])
def test_a_change_in_a_captured_array_is_seen(kind, counted):
    data = X.copy()
    held = pd.Series(data) if kind == "series" else exposing(kind, data)
    function = counted(lambda x: x * held)
    assert_array_equal([function(X), function(X)], [X * X] * 2)
    (held if kind == "series" else data)[1] = 10
    assert_array_equal(function(X), [1, -20, 16])
    assert function.traces == 2


def test_a_series_has_a_gradient_and_shares_its_array_s_code(counted):
    assert_array_equal(adjoin.grad(lambda x: (x * x).sum())(pd.Series(X)), 2 * X)
    function = counted(lambda x: x[0])
    assert [function(X), function(pd.Series(-X)), function.traces] == [1, -1, 1]


# Mappings


@dataclass(frozen=True)
class Data:
    y: pd.Series


def test_any_mapping_is_a_dict(tmp_path):
    np.savez(tmp_path / "weights.npz", w=X, b=X + 1)
    plain = {"w": X, "b": X + 1}
    slopes = adjoin.grad(lambda p: (p["w"] * p["b"]).sum())
    with np.load(tmp_path / "weights.npz") as file:
        for given in file, types.MappingProxyType(plain), UserDict(plain), ChainMap(plain), defaultdict(int, plain):
            got = slopes(given)
            assert type(got) is dict and [got["w"].tolist(), got["b"].tolist()] == [[2, -1, 5], [1, -2, 4]]
        assert_array_equal(jit(lambda x: x * file["b"])(X), X * (X + 1))
    assert jit(lambda data: data.y.sum())(Data(pd.Series(X))) == 3


def test_a_change_behind_a_captured_proxy_is_seen():
    plain = {"rate": 2.0, "w": X.copy()}
    proxy = types.MappingProxyType(plain)
    function = jit(lambda x: x * proxy["rate"] + proxy["w"])
    assert function(1.0)[0] == 3
    plain["rate"] = 5.0
    assert function(1.0)[0] == 6
    plain["w"][0] = 0
    assert function(1.0)[0] == 5


def test_an_update_that_might_reach_only_a_copy_is_refused(tmp_path):
    def double(p):
        p["w"] *= 2

    step, held = jit(double, inplace="p"), UserDict(w=X.copy())
    step(held)
    assert_array_equal(held["w"], 2 * X)
    np.savez(tmp_path / "weights.npz", w=X)
    with np.load(tmp_path / "weights.npz") as file:
        for given in file, {"w": pd.Series(X)}:
            with pytest.raises(ArgumentError, match=r"p\['w'\].* only a copy"):
                step(given)


# Methods


class Model:
    def __init__(self, w):
        self.w, self.power = w, 2

    @adjoin.jit(target="reference", static="self")
    def predict(self, x):
        return self.w * x**self.power

    @adjoin.jit(target="reference")
    def loss(self, x):
        return self.predict(x).sum()


class Doubled(Model):
    @adjoin.jit(target="reference")
    def predict(self, x):
        return 2 * super().predict(x)


def test_a_method_follows_its_own_object():
    a, b = Model(X.copy()), Doubled(X + 1)
    assert [a.loss(X), b.loss(X), Model.loss(a, X)] == [57, 156, 57]
    outer = jit(lambda x: a.loss(x))
    assert outer(X) == 57
    a.power = 1
    assert a.loss(X) == outer(X) == 21
    a.w[0] = 0
    assert a.loss(X) == outer(X) == 20
    assert_allclose(adjoin.grad(a.loss)(X), a.w)
    for twin in copy.copy(a), copy.deepcopy(a), pickle.loads(pickle.dumps(a)):
        twin.w = X + 1
        assert [twin.loss(X), a.loss(X)] == [24, 20]
    assert a.loss.signatures() == ["Model.loss(x: float64[3])"]


def test_a_method_s_code_dies_with_its_object():
    model = Model(X)
    model.loss(X)
    watcher = weakref.ref(model)
    del model
    gc.collect()
    assert watcher() is None


# Results


def test_a_result_of_no_axes_is_a_scalar(target):
    def formulas(x):
        return {"mean": x.mean(), "low": x.astype("float32").min(), "any": (x > 0).any(), "z": x[0] * 1j}

    got, want = adjoin.jit(formulas, target=target)(X), formulas(X)
    assert got == want and [*map(type, got.values())] == [*map(type, want.values())]
    assert round(got["low"], 1) == -2 and pd.DataFrame([got]).dtypes["mean"] == np.float64


@pytest.mark.parametrize("dtype", ["int32", "uint64", "float32", "float64"])
def test_a_scalar_that_is_fed_back_compiles_nothing(dtype, counted):
    step = counted(lambda x, t: (t + 1).astype(dtype) if x.ndim else None)
    t = step(X, np.zeros((), dtype))
    for _ in range(9):
        t = step(X, pickle.loads(pickle.dumps(copy.deepcopy(t))))
    assert isinstance(t, np.dtype(dtype).type) and repr(t) == repr(np.dtype(dtype).type(10)) and step.traces == 2


def test_a_scalar_that_is_static_is_told_by_its_value():
    count, head = jit(lambda x: (x > 0).sum()), jit(lambda x, n: x[: int(n)], static="n")
    assert [len(head(X, n)) for n in (count(X), count(-X), np.float32(2), np.float32(3))] == [2, 1, 2, 3]


def test_a_gradient_passes_through_a_function_of_a_constant_float():
    assert_allclose(jit(lambda x: x + adjoin.grad(anp.sin)(0.5))(X), X + np.cos(0.5))

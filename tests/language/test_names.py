"""A name is only a label: whatever it holds, the code, the cache and the results are the same."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import adjoin
from adjoin import te, topi
from adjoin.errors import BoundsError
from adjoin.runtime import cache
from tests.support.emulator import emulated

ODD = ["a\"b'c\\ ../x/y %v0 @task1 {0} %s; //", "one\ntwo\r\n\t\0 größe 名前 🙂\udc80", "", "x" * 5000]
X, IDS = np.arange(12, dtype=np.float32).reshape(3, 4), np.int32([2, 0, 2])

pytestmark = pytest.mark.parametrize("name", ODD, ids=range(len(ODD)))


def built(name, target):
    """Every tensor, size, axis and reducer has the same name."""
    n = te.var(name)
    x, ids = te.placeholder((n, 4), name=name), te.placeholder((n,), "int32", name=name)
    k = te.reduce_axis((0, 4), name=name)
    total = te.comm_reducer(lambda a, b: a + b, lambda dtype: te.const(0, dtype), name=name)
    y = te.compute((n,), lambda i: te.sum(x[ids[i], k], axis=k), name=name)
    z = te.compute((n,), lambda i: total(x[i, k], axis=k), name=name)
    counts = te.scatter((n,), z, lambda i: ids[i], name=name)
    [dx] = te.gradient(topi.sum(y), [x])
    s = te.create_schedule([y.op, counts.op, dx.op])
    outer, _ = s[y].split(y.op.axis[0], factor=2)
    if target == "cuda":
        s[y].bind(outer, te.thread_axis("blockIdx.x"))
    args = [x, ids, y, counts, dx]
    return adjoin.build(s, args, target, name=name), adjoin.lower(s, args, target)


def source(function):
    """The terms of an index are in the order in which they were made, so none may be left from an earlier plan."""
    gc.collect()
    return function.source()


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_names_change_neither_the_code_nor_its_entry_in_the_cache(name, target):
    with emulated():
        plain, plain_loops = built("plain", target)
        entries = cache.usage().entries
        odd, loops = built(name, target)
        assert cache.usage().entries == entries and source(odd) == source(plain)
        assert all(map(str.isprintable, (loops + odd.explain()).split("\n")))
        assert loops.count("in range(") == plain_loops.count("in range(")
        assert odd.explain().count("\n") == plain.explain().count("\n")
        outputs = np.empty(3, np.float32), np.empty(3, np.float32), np.empty_like(X)
        odd(X, IDS, *outputs)
        assert [out.tolist() for out in outputs] == [[38, 6, 38], [22, 0, 44], [[1] * 4, [0] * 4, [2] * 4]]
        with pytest.raises(BoundsError) as caught:
            odd(X, IDS + 1, *outputs)
        assert repr(name) in str(caught.value) and str(caught.value).isprintable()


def gather(name, **options):
    def function(**named):
        x, ids = named[name][name], named["ids"]
        return {name: te.compute(x.shape, lambda i, j: x[ids[i], j] * 2, name=name)}

    function.__name__ = function.__qualname__ = name
    jitted = adjoin.jit(function, **options)
    return lambda x, ids: jitted(**{name: {name: x}, "ids": ids})[name]


def test_arguments_keys_and_sizes_of_a_jitted_function_may_have_any_name(name, target):
    function = gather(name, target=target, dynamic={name: {name: (name, None)}, "ids": (name,)})
    assert_array_equal(function(X, IDS), 2 * X[IDS])
    with pytest.raises(adjoin.errors.ShapeError) as caught:
        function(X, IDS[:2])
    assert str(caught.value).isprintable()


def test_pytorch_takes_any_name(name):
    torch = pytest.importorskip("torch")
    from torch.fx.experimental.proxy_tensor import make_fx

    x, ids, function = torch.tensor(X, requires_grad=True), torch.tensor(IDS), gather(name)
    function(x, ids).sum().backward()
    assert_array_equal(x.grad[:, 0], [2, 0, 4])
    assert_array_equal(make_fx(function)(x.detach(), ids)(x.detach(), ids), 2 * X[IDS])


def test_jax_takes_any_name(name):
    jax = pytest.importorskip("jax")
    function = gather(name)
    assert_array_equal(jax.jit(jax.grad(lambda x: function(x, jax.numpy.asarray(IDS)).sum()))(X)[:, 0], [2, 0, 4])
    with pytest.raises(Exception, match=r"outside|out of"):
        jax.jit(function)(X, IDS + 1).block_until_ready()


@pytest.mark.parametrize("target", ["llvm", "cce"])
def test_a_tvm_module_takes_any_name(name, target, dialect):
    tvm = dialect("tvm")
    x = tvm.te.placeholder((tvm.te.var(name), 4), name=name)
    y = tvm.te.compute(x.shape, lambda i, j: 2 * x[i, j], name=name, tag=name)
    s = tvm.te.create_schedule(y.op)
    assert str(tvm.lower(s, [x, y], name=name, simple_mode=True)).encode()
    out = tvm.nd.array(np.empty_like(X))
    tvm.build(s, [x, y], target, name=name)[name](tvm.nd.array(X), out)
    assert_array_equal(out.numpy(), 2 * X)


def test_an_akg_kernel_takes_any_name(name, dialect):
    utils = dialect("akg.utils.kernel_exec")
    module = utils.op_build(lambda x: 2 * x, [X.shape], ["float32"], kernel_name=name)
    assert_array_equal(utils.mod_launch(module, (X, np.empty_like(X))), 2 * X)

"""What the names in a program of `random_mixtures` mean to Adjoin, to JAX and to PyTorch."""

import functools
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np

import adjoin
import adjoin.numpy as anp
from adjoin import te
from tests.support.random_mixtures import ARGUMENTS

_SHARED = ["scan", "fori_loop", "while_loop", "cond", "associative_scan", "top_k", "stop_gradient", "checkpoint", "jit"]
_SHARED += ["grad", "vjp", "jvp", "jacfwd", "jacrev", "hessian", "vmap", "nn", "random"]
_OWN = ["key", "written", "increased", "imported", "by_jax", "soft", "steep", "clipped"]
_OWN += ["table", "conv", "pool", "layer_norm"]
_NAMES = [*_SHARED, *_OWN, "n", "m"]


class _Keys:
    """`np.s_`, which Dynamo does not follow."""

    def __getitem__(self, key):
        return key


def function_of(body, dialect):
    """It gives a tuple."""
    text = f"lambda np, NAMES, {ARGUMENTS}: {body}".replace("NAMES", ", ".join(_NAMES)).replace("np.s_", "s_")
    written = eval(text, {"s_": _Keys()})

    def function(*args):
        result = _calling(written, dialect, *args)
        return result if isinstance(result, tuple) else (result,)

    return function


def _calling(function, dialect, *args):
    n, m = args[0].shape
    return function(dialect.np, *[getattr(dialect, name, None) for name in _NAMES[:-2]], n, m, *args)


def _soft(x):
    return x / (1 + x * x)


def _of_a_row(row):
    return jnp.cumsum(_soft(row)) * row[::-1] / len(row)


def _written(x, key, value, is_added=False):
    # Under PyTorch's vmap, the copy must have the batch that the value has.
    x = x + (x[key] + value).sum() * 0 if hasattr(x, "clone") else x.copy()
    if is_added:
        x[key] += value
    else:
        x[key] = value
    return x


def _table(x):
    def cell(d, i, j):
        return _soft(x[i, j] + te.if_then_else(i > 0, d[i - 1, j], 0) - te.if_then_else(j > 0, d[i, j - 1], 0))

    return te.recurrence(x.shape, cell)


def _table_in_jax(x):
    def row(above, own):
        return jax.lax.scan(lambda left, rest: (_soft(rest - left),) * 2, jnp.zeros((), x.dtype), own + above)[1:] * 2

    return jax.lax.scan(row, jnp.zeros_like(x[0]), x)[1]


def _windows(x, edge):
    padded = jnp.pad(x, 1, constant_values=edge)
    return jnp.stack([padded[i:, j:][: len(x), : x.shape[1]] for i in range(3) for j in range(3)], -1)


def _while_in_jax(test, body, value, most):
    """With a bound it is a scan, of which JAX has a gradient."""
    if most is None:
        return jax.lax.while_loop(test, body, value)
    return jax.lax.scan(lambda c, _: (jax.lax.cond(test(c), body, lambda same: same, c), None), value, length=most)[0]


# Its derivative is not that of its values.
_steep_in_jax = jax.custom_jvp(_soft)
_steep_in_jax.defjvp(lambda inputs, tangents: (_steep_in_jax(*inputs), tangents[0] * (1 + _soft(*inputs))))
# Its gradient is not even linear in the head.
_clipped = jax.custom_vjp(_soft)
_clipped.defvjp(lambda x: (_soft(x), x), lambda x, head: (_soft(head) * (1 + _soft(x)),))


def _layers(nn):
    return {
        "conv": lambda x, taps: nn.conv2d(x[None, None], taps[None, None], padding=1)[0, 0],
        "pool": lambda x, kind: getattr(nn, f"{kind}_pool2d")(x[None, None], 3, 1, 1)[0, 0],
        "layer_norm": lambda x, gain: nn.layer_norm(x, x.shape[1:], gain, eps=0.1),
    }


JAX = SimpleNamespace(
    **{name: getattr(jax.lax, name, None) or getattr(jax, name) for name in _SHARED}
    | {"scan": lambda *args, checkpoint=None, **options: jax.lax.scan(*args, **options), "while_loop": _while_in_jax},
    np=jnp,
    key=jax.random.PRNGKey,
    written=lambda x, key, value: x.at[key].set(value),
    increased=lambda x, key, value: x.at[key].add(value),
    imported=lambda *args: lambda function: _calling(function, JAX, *args),
    by_jax=_of_a_row,
    soft=_soft,
    steep=_steep_in_jax,
    clipped=_clipped,
    table=_table_in_jax,
    conv=lambda x, taps: _windows(x, 0) @ taps.ravel(),
    pool=lambda x, kind: _windows(x, 0).mean(-1) if kind == "avg" else _windows(x, -np.inf).max(-1),
    layer_norm=lambda x, gain: (x - x.mean(1, keepdims=True)) / jnp.sqrt(x.var(1, keepdims=True) + 0.1) * gain,
)
ADJOIN = SimpleNamespace(
    **{name: getattr(adjoin, name) for name in _SHARED},
    **_layers(adjoin.nn),
    np=anp,
    key=adjoin.random.key,
    written=_written,
    increased=functools.partial(_written, is_added=True),
    imported=lambda *args: lambda function: adjoin.from_jax(functools.partial(_calling, function, JAX))(*args),
    by_jax=adjoin.from_jax(_of_a_row),
    soft=_soft,
    steep=adjoin.custom_gradient(_soft, lambda output, inputs, head: [head * (1 + _soft(*inputs))]),
    clipped=adjoin.from_jax(_clipped),
    table=_table,
)


@functools.cache
def pytorch():
    """It has only what `random_forms.IN_TORCH` lets through, and an outermost scan."""
    import torch

    import adjoin.torch

    return SimpleNamespace(
        **_layers(torch.nn.functional),
        np=torch,
        scan=adjoin.torch.scan,
        vmap=torch.vmap,
        stop_gradient=torch.detach,
        written=_written,
        increased=functools.partial(_written, is_added=True),
        soft=_soft,
    )

"""Scans beside their unrolled loops in NumPy, and a check of their gradients by finite differences."""

import numpy as np
import pytest

import adjoin
from adjoin import te, topi

STEP = 2.0**-12


def slope(function, point, at, direction):
    """The derivative along `direction` of one argument, by a central difference whose error is of order STEP**4."""

    def moved(steps):
        return function(*point[:at], np.asarray(point[at] + steps * STEP * direction), *point[at + 1 :])

    return (8 * (moved(1) - moved(-1)) - (moved(2) - moved(-2))) / (12 * STEP)


def leaves(value):
    if isinstance(value, dict | tuple | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return [] if value is None else [value]


def dot(first, second, total=np.sum):
    return sum(total(a * b) for a, b in zip(first, second, strict=True))


def unrolled(step, carry, xs=None, length=None, reverse=False, checkpoint=None):
    """What `adjoin.scan` means, for `xs` and `y` that are arrays, tuples of arrays or None."""
    many = isinstance(xs, tuple)
    count = length if xs is None else len(xs[0] if many else xs)
    ys = [None] * count
    for t in range(count)[:: -1 if reverse else 1]:
        carry, ys[t] = step(carry, None if xs is None else tuple(x[t] for x in xs) if many else xs[t])
    if isinstance(ys[0], tuple):
        return carry, tuple(map(np.stack, zip(*ys, strict=True)))
    return carry, None if ys[0] is None else np.stack(ys)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def scatter_rows(count, rows, ids):
    result = np.zeros((count, rows.shape[1]))
    np.add.at(result, ids, rows)
    return result


class Ours:
    scan, tanh, sigmoid, softmax, where, exp = adjoin.scan, topi.tanh, topi.sigmoid, topi.softmax, topi.where, topi.exp
    sum, mean, max, take, split, join = topi.sum, topi.mean, topi.max, topi.take, topi.split, topi.concatenate
    cumsum = topi.cumsum

    def scatter_rows(count, rows, ids):
        return te.scatter((count, rows.shape[1]), rows, lambda i, j: (ids[i], j))


class Plain:
    scan, tanh, sigmoid, softmax, where, exp = unrolled, np.tanh, sigmoid, softmax, np.where, np.exp
    sum, mean, max, take, split, join = np.sum, np.mean, np.max, np.take, np.split, np.concatenate
    cumsum, scatter_rows = np.cumsum, scatter_rows


def both(model, **options):
    """A model that is written over a library `m`, as a function of tensors and as one of arrays."""
    return [lambda *args, m=m: model(m, *args, **options) for m in (Ours, Plain)]


T, B, D, H = 7, 3, 2, 5
CHECKPOINTS = pytest.mark.parametrize("checkpoint", [None, 3])


def rows(first, update, steps, name="s"):
    """One state, whose row `t` after those of `first` is `update(state, t, ...)`."""
    state = te.placeholder((steps, *first.shape[1:]), first.dtype, name)
    return te.scan(first, te.compute(state.shape, lambda t, *i: update(state, t, *i), name="update"), state)


def lstm_shapes(names, steps=4, batch=B, hidden=H):
    outputs = 6 if "proj" in names else hidden
    shapes = {"Xs": (steps, batch, D), "Wi": (4 * hidden, D), "Wh": (4 * hidden, outputs), "Bi": (4 * hidden,)}
    shapes |= {"Bh": (4 * hidden,), "h_init": (batch, outputs), "proj": (outputs, hidden)}
    return {name: shapes.get(name, (batch, hidden)) for name in ["Xs", "Wi", "Wh", *names]}

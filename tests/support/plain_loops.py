"""What each loop means, in plain Python. One text can run on these names, or on Adjoin's."""

import itertools
from types import SimpleNamespace

import numpy as np

import adjoin
from adjoin import te
from tests.support.scans import unrolled


def while_loop(test, body, value, max_steps=None):
    for _ in itertools.count() if max_steps is None else range(max_steps):
        if not test(value):
            break
        value = body(value)
    return value


def fori_loop(lower, upper, body, value):
    for i in range(lower, upper):
        value = body(i, value)
    return value


def vmap(function):
    def mapped(*args):
        results = [function(*row) for row in zip(*args, strict=True)]
        return tuple(map(np.stack, zip(*results, strict=True))) if isinstance(results[0], tuple) else np.stack(results)

    return mapped


def updated(x, key, value, how="set"):
    x = np.array(x)
    if how == "set":
        x[key] = value
    else:
        {"add": np.add, "max": np.maximum}[how].at(x, key, np.broadcast_to(value, x[key].shape).copy())
    return x


class _Table:
    """Computes each element when it is first asked for, so it needs no order."""

    def __init__(self, shape, formula):
        self.shape, self.formula, self.known = shape, formula, {}

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        assert all(0 <= i < n for i, n in zip(key, self.shape, strict=True))
        if key not in self.known:
            self.known[key] = self.formula(self, *key)
        return self.known[key]


def recurrence(shape, formula, dtype="float64"):
    table = _Table(shape, formula)
    return np.array([table[key] for key in np.ndindex(*shape)], dtype).reshape(shape)


def _reduced(reduce):
    def over(start, stop, term):
        k = te.reduce_axis((start, stop))
        return reduce(term(k), axis=k)

    return over


# In a formula of elements, `when` takes its branches as functions, since Python would evaluate both.
PLAIN = SimpleNamespace(
    np=np,
    scan=unrolled,
    while_loop=while_loop,
    fori_loop=fori_loop,
    cond=lambda pred, yes, no, *operands: (yes if pred else no)(*operands),
    vmap=vmap,
    checkpoint=lambda function: function,
    updated=updated,
    recurrence=recurrence,
    when=lambda holds, yes, no: yes() if holds else no(),
    total=lambda start, stop, term: sum(map(term, range(start, stop))),
    least=lambda start, stop, term: min(map(term, range(start, stop))),
)
OURS = SimpleNamespace(
    np=adjoin.numpy,
    scan=adjoin.scan,
    while_loop=adjoin.while_loop,
    fori_loop=adjoin.fori_loop,
    cond=adjoin.cond,
    vmap=adjoin.vmap,
    checkpoint=adjoin.checkpoint,
    updated=lambda x, key, value, how="set": getattr(x.at[key], how)(value),
    recurrence=te.recurrence,
    when=lambda holds, yes, no: te.if_then_else(holds, yes(), no()),
    total=_reduced(te.sum),
    least=_reduced(te.min),
)

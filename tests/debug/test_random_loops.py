"""Random loops inside one another, of which every body prints what it is given. The oracle is plain Python."""

import contextlib
import re
from inspect import isfunction
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adjoin
from adjoin import debug
from tests.support.plain_loops import OURS, PLAIN
from tests.support.random_loops import Loops
from tests.support.sweeps import sweep


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple) else [value]


def printing(names, show):
    def body(function):
        def printed(*args):
            for leaf in leaves(args):
                show("{:.12f}", names.np.sum(names.np.asarray(leaf).astype("float64")))
            return function(*args)

        return printed

    def loop(original):
        return lambda *args, **options: original(*[body(a) if isfunction(a) else a for a in args], **options)

    loops = {name: loop(getattr(names, name)) for name in ("scan", "while_loop", "fori_loop", "cond", "vmap")}
    return SimpleNamespace(**vars(names) | loops)


@pytest.mark.parametrize("seed", sweep([*range(40)], 1))
@pytest.mark.parametrize("mode", [contextlib.nullcontext, debug.eager])
def test_each_body_prints_what_it_does_in_plain_python(seed, mode, capsys):
    def outcome(function):
        results = function(*loops.arrays)
        return [*results, np.array(re.findall(r"\S+", capsys.readouterr().out), float)]

    loops = Loops(seed)
    wanted = outcome(loops.function(printing(PLAIN, lambda text, value: print(text.format(value)))))
    if mode is debug.eager and len(wanted[-1]) > 300:
        pytest.skip("each eager step takes milliseconds")
    with mode():
        found = outcome(adjoin.jit(loops.function(printing(OURS, debug.print))))
    for got, want in zip(found, wanted, strict=True):
        assert_allclose(got, np.asarray(want), rtol=1e-8, atol=1e-9, strict=True)

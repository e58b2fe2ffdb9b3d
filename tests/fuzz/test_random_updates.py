"""Random sequences of updates in place, under random machines. The oracle is NumPy, running the same statements."""

import random
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import adjoin
from adjoin.runtime import host
from tests.support.emulator import gpu_under_test
from tests.support.fences import guarded
from tests.support.views import random_views, reading_small_views

# Of square arrays of small whole numbers, so every order of a sum gives the same result.
VALUES = [
    *["{a}", "{a} + {b}", "{a} * 2 - {b}", "{a}.T", "{a}[::-1]", "{a}[:, ::-1] + {b}", "{a}[ids] - {b}"],
    *["{a}[:, ids]", "{a}[0] + {b}", "{a}[:, 1:2] + {b}", "{a}.sum(axis=0) + {b}", "{b} - {a}.sum(axis=1)[:, None]"],
    *["{a} + {b}.sum()", "{a} @ table", "table @ {a} + {b}", "{a}.cumsum(axis=0)", "{a}.cumsum(axis=1) - {b}"],
    *["xp.concatenate([{a}[1:], {b}[:1]])", "xp.where({a}.real > 0, {b}, {a})", "xp.roll({a}, 1, axis=1) + {a}"],
]
KEYS = [*["..."] * 6, "1:", ":, :-1", "::2", "1", ":, 0", "ids[0]", "ids[:2]", ":, ids[:2]", "ids, ids[::-1]"]


def statements(rng):
    for _ in range(rng.randint(1, 3)):
        target, (a, b), key = rng.choice("xyz"), rng.choices("xyz", k=2), rng.choice(KEYS)
        value = f"({rng.choice(VALUES).format(a=a, b=b)})[{key}].copy()"
        yield f"{target}[{key}] {rng.choice(['=', '+=', '-='])} {value}"
    yield f"return ({rng.choice(VALUES).format(a=rng.choice('xyz'), b='y')}).copy(), z[0].sum(), z.copy()"


def check(seed):
    rng, data = random.Random(seed), np.random.default_rng(seed)
    source = "\n    ".join(["def update(xp, x, y, z, table, ids):", *statements(rng)])
    exec(source, scope := {})
    size, dtype = rng.choice([2, 3, 16, 37, 70]), rng.choice(["float64", "int32", "complex128"])
    x, y, z, table = data.integers(-2, 3, (4, size, size)).astype(dtype) * (1 + 2j if dtype == "complex128" else 1)
    got = [x, y, z, table, data.integers(size, size=size)]
    want, target = [array.copy() for array in got], "cuda" if seed % 5 == 4 else "cpu"
    got = random_views(got, seed, are_written=True)
    dynamic = {**dict.fromkeys(["x", "y", "z", "table"], ("n", "n")), "ids": ("n",)} if rng.random() < 0.3 else None
    written = rng.choice(["xy", "xy", "xyz"])
    machine = replace(host.current_machine(), threads=3, task_work=rng.choice([1, 1 << 20]))

    def update(x, y, z, table, ids):
        return scope["update"](adjoin.numpy, x, y, z, table, ids)

    on_gpu = gpu_under_test() if target == "cuda" else nullcontext()
    with host.use_machine(machine), guarded(), reading_small_views(), on_gpu:
        results = adjoin.jit(update, target=target, inplace=[*written], dynamic=dynamic)(*got)
    right = scope["update"](np, *want[:2], want[2] if "z" in written else want[2].copy(), *want[3:])
    np.testing.assert_equal([*results, *got], [*right, *want], err_msg=source)


@pytest.mark.parametrize("seed", range(10))
def test_random_updates_are_numpys(seed):
    check(seed)

"""The warning about a function that keeps being compiled."""

import gc
import itertools
import warnings
import weakref

import numpy as np
import pytest

import adjoin
from adjoin.errors import RecompileWarning

X = np.ones(2, np.float32)


def warnings_of(calls, **options):
    @adjoin.jit(target="reference", **options)
    def layer(x, *rest, knob=None, flags=()):
        return x + 1

    with warnings.catch_warnings(record=True, action="always") as caught:
        for n in range(1, 25):
            calls(layer, n)
    return caught


@pytest.mark.parametrize(
    ("calls", "options", "what", "cure"),
    [
        (lambda f, n: f(np.ones(n), knob=3), {}, "shape of 'x'", "dynamic="),
        (lambda f, n: f(np.ones((n, n)), knob=3), {"dynamic": {"x": ("B", None)}}, "shape of 'x'", "dynamic="),
        (lambda f, n: f(X, knob={"w": X, "b": np.ones(n)}), {}, "shape of \"knob['b']\"", "dynamic="),
        (lambda f, n: f(X, knob=n), {}, "value of 'knob'", "as an array or a float"),
        (lambda f, n: f(X, knob=n / 2), {"static": "knob"}, "value of 'knob'", "static="),
        (lambda f, n: f(X, knob=lambda: n), {}, "value of 'knob'", "Make the function once"),
        (lambda f, n: f(X, knob=[X] * n), {}, "structure of 'knob'", "stack"),
        (lambda f, n: f(X, *[X] * n), {}, "number or order of its arguments", "stacking"),
    ],
)
def test_one_warning_names_what_changes_and_the_cure(calls, options, what, cure):
    [warning] = warnings_of(calls, **options)
    message = str(warning.message)
    assert (warning.category, warning.filename) == (RecompileWarning, __file__)
    assert message.startswith(f"'layer' keeps being compiled again. The {what} has changed")
    assert cure in message and message.count("has changed") == 1


def test_arguments_that_change_together_are_all_named():
    [warning] = warnings_of(lambda f, n: f(np.ones(n), knob=np.ones(n)))
    assert "'x'" in str(warning.message) and "'knob'" in str(warning.message)


def test_the_cures_work():
    assert not warnings_of(lambda f, n: f(np.ones(n)), dynamic=True)
    assert not warnings_of(lambda f, n: f(X, np.asarray(n), knob=float(n)))


def test_combinations_of_a_few_shapes_and_flags_are_quiet():
    flags = list(itertools.product([False, True], repeat=3))
    assert not warnings_of(lambda f, n: f(np.ones(n % 7), flags=flags[n % 8]))


def test_the_record_keeps_no_function_alive():
    function = adjoin.jit(lambda x: x + 1, target="reference")
    function(X)
    watcher = weakref.ref(function)
    del function
    gc.collect()
    assert watcher() is None

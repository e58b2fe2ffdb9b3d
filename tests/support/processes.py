"""A jitted function to try while the system misbehaves, and a process of its own to try it in."""

import subprocess
import sys

import numpy as np

import adjoin
from adjoin import te, topi


def weighted(x, weight):
    loss = topi.sum(topi.max(x * x, axis=1) * weight)
    return loss, te.gradient(loss, [x])[0]


def check(weight, function=None, rows=3):
    """Each `weight` is another program."""
    x = np.tile(np.float32([1, 3, 2]), (rows, 1))
    loss, dx = (function or adjoin.jit(weighted))(x, weight)
    assert loss == 9 * rows * weight and (dx == [0, 6 * weight, 0]).all()


def run_alone(scenario):
    """Call one of this file's functions in a new process, which must end cleanly and print nothing."""
    command = [sys.executable, "-c", f"import {scenario.__module__} as t; t.{scenario.__name__}()"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout + ended.stderr) == (0, "")

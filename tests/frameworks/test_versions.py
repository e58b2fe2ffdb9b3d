"""Which versions of PyTorch and JAX are taken."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from adjoin.calling import versions

# The installed framework poses as another version, which lacks a name. Calls on NumPy's arrays must still work.
SCRIPT = """
import importlib, sys
import numpy as np, pytest, adjoin

package, version, lacking = sys.argv[1:]
framework = importlib.import_module(package)
array = (framework if package == "torch" else framework.numpy).ones(2)
framework.__version__ = version
delattr(framework, lacking)
double = adjoin.jit(lambda x, times: x * times)
assert double(np.ones(2), 2).tolist() == [2, 2]
with pytest.raises(adjoin.Error) as refusal:
    double(array, 2)
print(refusal.value)
"""


@pytest.mark.parametrize(
    ("package", "version", "lacking", "message"),
    [
        ("torch", "1.13.1+cu117", "compiler", "torch 1.13.1+cu117 is installed, but Adjoin needs 2.7 or newer"),
        ("jax", "0.9.2", "typeof", "jax 0.9.2 is installed, but Adjoin needs 0.10 or newer"),
        ("jax", "7.0.dev1", "ffi", "Adjoin cannot work with jax 7.0.dev1: "),
    ],
)
def test_a_framework_that_cannot_work_is_refused_by_version(package, version, lacking, message):
    done = subprocess.run([sys.executable, "-c", SCRIPT, package, version, lacking], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert message in done.stdout


def test_no_extra_downgrades_a_framework():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    asked = {wanted for extra in project["optional-dependencies"].values() for wanted in extra}
    for package, oldest in versions.OLDEST.items():
        bounds = {wanted.removeprefix(package).rpartition("]")[2] for wanted in asked if wanted.startswith(package)}
        assert bounds == {">={}.{}".format(*oldest)}

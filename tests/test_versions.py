"""Which versions of PyTorch and JAX are taken."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from adjoin.calling import versions

# This framework has only classes that any version has. Calls on NumPy's arrays must still work.
SCRIPT = """
import sys, types
import numpy as np, pytest, adjoin

package, version, array_type = sys.argv[1:]
old = sys.modules[package] = types.ModuleType(package)
old.__version__ = version
setattr(old, array_type, type(array_type, (), {}))
old.Generator, old.nn = type("Generator", (), {}), types.SimpleNamespace(Module=type("Module", (), {}))
double = adjoin.jit(lambda x, times: x * times)
assert double(np.ones(2), 2).tolist() == [2, 2]
with pytest.raises(adjoin.Error) as refusal:
    double(getattr(old, array_type)(), 2)
print(refusal.value)
"""


@pytest.mark.parametrize(
    ("package", "version", "array_type", "message"),
    [
        ("torch", "1.13.1+cu117", "Tensor", "torch 1.13.1+cu117 is installed, but Adjoin needs 2.7 or newer"),
        ("jax", "0.9.2", "Array", "jax 0.9.2 is installed, but Adjoin needs 0.10 or newer"),
        ("jax", "7.0.dev1", "Array", "Adjoin cannot work with jax 7.0.dev1: "),
    ],
)
def test_a_framework_that_cannot_work_is_refused_by_version(package, version, array_type, message):
    done = subprocess.run([sys.executable, "-c", SCRIPT, package, version, array_type], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert message in done.stdout


def test_no_extra_downgrades_a_framework():
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
    asked = {wanted for extra in project["optional-dependencies"].values() for wanted in extra}
    for package, oldest in versions.OLDEST.items():
        bounds = {wanted.removeprefix(package).rpartition("]")[2] for wanted in asked if wanted.startswith(package)}
        assert bounds == {">={}.{}".format(*oldest)}

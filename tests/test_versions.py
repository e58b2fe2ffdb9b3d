"""Which versions of PyTorch and JAX are taken."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from adjoin.calling import versions

# An old framework lacks nearly every name that the adapters use.
SCRIPT = """
import sys, types
import numpy as np, pytest, adjoin

package, version, array_type = sys.argv[1:]
old = sys.modules[package] = types.ModuleType(package)
old.__version__ = version
setattr(old, array_type, type(array_type, (), {}))
double = adjoin.jit(lambda x, times: x * times)
assert double(np.ones(2), 2).tolist() == [2, 2]
with pytest.raises(adjoin.Error) as refusal:
    double(getattr(old, array_type)(), 2)
print(refusal.value)
"""


@pytest.mark.parametrize(
    ("package", "version", "array_type", "wanted"),
    [("torch", "1.13.1+cu117", "Tensor", "2.7"), ("jax", "0.9.2", "Array", "0.10")],
)
def test_an_old_framework_is_refused_by_version_and_numpy_still_works(package, version, array_type, wanted):
    done = subprocess.run([sys.executable, "-c", SCRIPT, package, version, array_type], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"{package} {version} is installed, but Adjoin needs {wanted} or newer" in done.stdout


def test_no_extra_downgrades_a_framework():
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
    asked = {wanted for extra in project["optional-dependencies"].values() for wanted in extra}
    for package, oldest in versions.OLDEST.items():
        bounds = {wanted.removeprefix(package).rpartition("]")[2] for wanted in asked if wanted.startswith(package)}
        assert bounds == {">={}.{}".format(*oldest)}

"""The oldest version of each framework that Adjoin works with. The extras in pyproject.toml say the same."""

from __future__ import annotations

import importlib
import re
import sys
from types import ModuleType

from adjoin.errors import Error

OLDEST = {"torch": (2, 7), "jax": (0, 10)}


def load(package: str, adapter: str) -> ModuleType:
    """Import our module for an imported framework. The extras set no upper limit, so it may have changed under us."""
    check(package)
    try:
        return importlib.import_module(adapter)
    except Error:
        raise
    except (AttributeError, ImportError, RuntimeError, TypeError) as error:
        raise Error(
            f"Adjoin cannot work with {package} {sys.modules[package].__version__}: {error}. "
            "Upgrade Adjoin, install a version that its docs list as tried, or pass NumPy arrays."
        ) from error


def check(package: str) -> None:
    """Refuse an imported framework that is too old, before a name that it lacks gives a puzzling error."""
    if oldest := OLDEST.get(package):
        version = str(sys.modules[package].__version__)
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest:
            wanted = ".".join(map(str, oldest))
            raise Error(
                f"{package} {version} is installed, but Adjoin needs {wanted} or newer to take its arrays. "
                f'Upgrade it with pip install "{package}>={wanted}", or pass NumPy arrays.'
            )

"""Makes `import tvm` and its like give the dialects, in this process alone, with the user's own libraries on top."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from adjoin.compat import checkouts
from adjoin.compat.ascend import write_to
from adjoin.compat.checkouts import Source
from adjoin.compat.errors import ConflictError, MissingModuleError, MissingNameError, lacking

PACKAGES = ("tvm", "topi", "akg", "te", "tbe")
# TBE's operators live here, but so do those of each project that is written for it. So files come first.
SHARED_PACKAGE = "impl"

_folders: list[Path] = []


def install(sources: Iterable[str | os.PathLike[str]] = (), ascend: str | os.PathLike[str] | None = None) -> None:
    """Make `tvm`, `topi`, `akg`, `te`, `tbe` and `impl` import the dialects. A second call can only add sources.

    Each of `sources` is a folder that holds a checkout's `akg`, `tvm/topi`, `topi` or `impl`. The operators and
    helpers that are written there in Python then run on the dialects. With `ascend`, each build for "cce" also writes
    its files for Ascend in that folder.
    """
    added = [folder for folder in checkouts.folders(sources) if folder not in _folders]
    for name, module in list(sys.modules.items()):
        is_real = name in PACKAGES and module is not None and not isinstance(module, _Module)
        is_replaced = added and _is_dialect(name) and _tables().is_stand_in(name) and checkouts.find(name, added)
        if is_real or (is_replaced and not _source(name)):
            raise ConflictError(
                f"cannot install the dialects: {module!r} is already imported, and its objects would not mix with "
                f"theirs. Call adjoin.compat.install() before anything imports {name!r}, or use `adjoin run`."
            )
    if ascend is not None:
        write_to(ascend)
    _folders.extend(added)
    _source.cache_clear()
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def uninstall() -> None:
    """Undo `install` for later imports. Modules that a program already holds keep the names that they have."""
    if _FINDER in sys.meta_path:
        sys.meta_path.remove(_FINDER)
    for name, module in list(sys.modules.items()):
        # `isinstance` would wake other libraries' lazy modules.
        if type(module) is _Module or (_folders and _is_dialect(name) and _source(name)):
            del sys.modules[name]
    _folders.clear()
    write_to(None)
    _source.cache_clear()
    _beneath.cache_clear()


def _is_dialect(name: str) -> bool:
    return name.partition(".")[0] in (*PACKAGES, SHARED_PACKAGE)


def _tables() -> Any:
    # By name, so that `import adjoin` does not pay for the dialects.
    return importlib.import_module("adjoin.compat.modules")


@functools.cache
def _source(name: str) -> Source | None:
    """The module's file in a checkout, if it is one that may come from there."""
    return next(filter(None, (checkouts.find(spelling, _folders) for spelling in _tables().spellings(name))), None)


def _is_ours(name: str) -> bool:
    return _tables().contents(name) is not None and not (_tables().is_stand_in(name) and _source(name))


@functools.cache
def _beneath(source: Source) -> ModuleType:
    """A checkout's module whose name belongs to one of ours."""
    loader = SourceFileLoader(source.name, str(source.file))
    module = importlib.util.module_from_spec(ModuleSpec(source.name, loader, origin=loader.path))
    loader.exec_module(module)
    return module


class _Module(ModuleType):
    """A module of ours, or a checkout's package that only gathers names.

    Such a package imports a whole library, with its tuners and device code. Here each name is imported when it is used.
    """

    def __getattr__(self, name: str) -> Any:
        full, source = f"{self.__name__}.{name}", _source(self.__name__)
        if name == "__all__" and source:
            return [name for name in source.exports if not name.startswith("_")]
        if name.startswith("__"):
            raise MissingNameError(lacking(full))
        try:
            if source and source.is_package and name in source.exports:
                module, there = source.exports[name]
                if _tables().contents(module) is not _tables().contents(self.__name__) or not _is_ours(module):
                    return vars(self).setdefault(name, getattr(importlib.import_module(module), there))
                source, name = _source(module), there  # that module is another name for this one
            if source and not source.is_package and name in source.defined:
                return getattr(_beneath(source), name)
            if _is_ours(full) or _source(full):
                return importlib.import_module(full)
        except AttributeError as error:  # which `from ... import` would take to mean that there is no such name
            raise MissingModuleError(f"cannot import {full!r}: {error.args[0]}") from error
        raise MissingNameError(lacking(full))

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing `akg.ops.math.cast` must not replace the function `cast` of `akg.ops.math`.
        source = _source(self.__name__)
        is_taken = name in vars(self) or (source and source.is_package and name in source.exports)
        if not (is_taken and isinstance(value, ModuleType) and _is_dialect(value.__name__)):
            super().__setattr__(name, value)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if not _is_dialect(name):
            return None
        is_shared = name.partition(".")[0] == SHARED_PACKAGE
        if not _is_ours(name) and (source := _source(name)):
            if source.name == name and not source.is_index:
                return importlib.util.spec_from_file_location(name, source.file)
            return ModuleSpec(name, self, origin=str(source.file), is_package=True)  # type: ignore[arg-type]
        if is_shared and (own := PathFinder.find_spec(name, path)):
            return own
        if _is_ours(name):
            return ModuleSpec(name, self, origin="adjoin.compat", is_package=True)  # type: ignore[arg-type]
        if is_shared and path:  # the project's own package, so Python's error is the right one
            return None
        # Returning None would give Python's own message, which does not say that this is not the real package.
        raise MissingModuleError(lacking(name))

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        if _is_ours(name) or not (source := _source(name)):
            names = _tables().contents(name)
            vars(module).update({"__all__": [name for name in names if not name.startswith("_")], **names})
        elif source.name == name:
            vars(module).update(__file__=str(source.file), __path__=[str(source.file.parent)])
        else:  # a file runs once, whatever it is called
            sys.modules[name] = importlib.import_module(source.name)


_FINDER = _Finder()

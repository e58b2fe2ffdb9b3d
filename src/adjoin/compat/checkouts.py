"""Finds modules in the user's checkouts of TVM, AKG and TBE, and says what their packages export, running nothing."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from adjoin.errors import ArgumentError
from adjoin.once import cached_property

_LIBRARIES = ("akg", "tvm/topi", "topi", "impl")


def folders(sources: Iterable[str | os.PathLike[str]]) -> list[Path]:
    listed = list(sources) if isinstance(sources, Iterable) and not isinstance(sources, str) else None
    if listed is None or not all(isinstance(source, str | os.PathLike) for source in listed):
        raise ArgumentError(f"sources is {sources!r:.80}. Give a list of folders.")
    for source in listed:
        if not any(Path(source, library).is_dir() for library in _LIBRARIES):
            raise ArgumentError(
                f"there is no package in {os.fspath(source)!r} that the dialects can use. "
                f"Give the folder that holds one of {', '.join(_LIBRARIES)}, such as a checkout's `python`."
            )
    return [Path(source).resolve() for source in listed]


@dataclass(frozen=True)
class Source:
    """A module in a checkout."""

    name: str  # as its path spells it, which its relative imports need
    file: Path  # an `__init__.py` need not exist

    @property
    def is_package(self) -> bool:
        return self.file.name == "__init__.py"

    @cached_property
    def statements(self) -> list[ast.stmt]:
        return ast.parse(self.file.read_bytes(), self.file).body if self.file.exists() else []

    @property
    def is_index(self) -> bool:
        """Whether it is a package that only gathers names from its modules."""
        return self.is_package and all(map(_only_gathers, self.statements))

    @cached_property
    def exports(self) -> dict[str, tuple[str, str]]:
        """For each name that it imports from its own package, the module that has it, and its name there."""
        found: dict[str, tuple[str, str]] = {}
        for statement in self.statements:
            if not _is_from_sibling(statement):
                continue
            assert isinstance(statement, ast.ImportFrom)
            module = f"{self.name}.{statement.module}"
            for alias in statement.names:
                if alias.name != "*":
                    found[alias.asname or alias.name] = module, alias.name
                elif inner := find(str(statement.module), [self.file.parent]):
                    # What a module only passes on is better taken from where it is defined, which imports less.
                    passed_on = {name: (module, name) for name in inner.exports if not name.startswith("_")}
                    found = passed_on | found | {name: (module, name) for name in inner.public}
        return found

    @property
    def public(self) -> list[str]:
        return [name for name in self.defined if not name.startswith("_")]

    @property
    def defined(self) -> list[str]:
        names = [s.name for s in self.statements if isinstance(s, ast.FunctionDef | ast.ClassDef)]
        targets = [target for s in self.statements if isinstance(s, ast.Assign) for target in s.targets]
        return names + [node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]


def _is_from_sibling(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.level == 1 and statement.module is not None


def _only_gathers(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant()) | ast.ImportFrom(module="__future__"):
            return True
        case ast.ImportFrom(module=None, level=1):
            return not any(alias.asname for alias in statement.names)
    return _is_from_sibling(statement)


def find(name: str, within: Sequence[Path]) -> Source | None:
    for folder in within:
        path = folder.joinpath(*name.split("."))
        package, file = path / "__init__.py", path.with_suffix(".py")
        if package.is_file() or file.is_file() or path.is_dir():
            return Source(name, file if file.is_file() and not package.is_file() else package)
    return None

"""The part of `tvm.testing` that is built on pytest, and its plugin. pytest is imported when one of these is used."""

from __future__ import annotations

import importlib
import inspect
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from adjoin.compat.tvm import devices, testing
from adjoin.errors import ArgumentError

_groups = itertools.count()


def _pytest() -> Any:
    return importlib.import_module("pytest")


def parameter(*values: Any, ids: Any = None, by_dict: Mapping[str, Any] | None = None) -> Any:
    """A fixture that runs each test once for each value."""
    if by_dict is not None:
        if values or ids:
            raise ArgumentError("parameter got by_dict= and also values or ids=. Give one or the other.")
        ids, values = list(by_dict), tuple(by_dict.values())

    def value(*instance: Any, request: Any) -> Any:
        return request.param

    return _pytest().fixture(value, params=values, ids=ids)


def parameters(*value_sets: Sequence[Any], ids: Any = None) -> list[Any]:
    """A fixture for each column. A test runs once for each row."""
    if len({len(row) for row in value_sets}) != 1:
        raise ArgumentError(f"parameters got the rows {value_sets!r:.80}. Give some, all of one length.")
    # The columns depend on one fixture of whole rows, which pytest finds only if it has a name beside them.
    name = f"_tvm_row_{next(_groups)}"
    labels = ids or ["-".join(map(str, row)) for row in value_sets]
    sys._getframe(1).f_locals[name] = parameter(*value_sets, ids=labels)

    def column(at: int) -> Any:
        def value(*instance: Any, **row: Any) -> Any:
            return row[name][at]

        kinds = {"instance": inspect.Parameter.VAR_POSITIONAL, name: inspect.Parameter.KEYWORD_ONLY}
        vars(value)["__signature__"] = inspect.Signature([*itertools.starmap(inspect.Parameter, kinds.items())])
        return _pytest().fixture(value)

    return [column(at) for at in range(len(value_sets[0]))]


def fixture(func: Any = None, *, cache_return_value: bool = False) -> Any:
    """Nothing is cached: each test computes its own value."""
    return _pytest().fixture(func)


def _needs(target: Any) -> Any:
    return _pytest().mark.skipif(not devices.enabled(target), reason=f"the target {str(target)!r} cannot run here")


def requires(target: str) -> Callable[[Any], Any]:
    return lambda test: _needs(target)(test)


def parametrize_targets(*targets: Any) -> Any:
    if len(targets) == 1 and callable(targets[0]):  # the plugin gives it every target
        return targets[0]
    return _pytest().mark.parametrize("target", [_pytest().param(target, marks=_needs(target)) for target in targets])


def exclude_targets(*kinds: str) -> Callable[[Any], Any]:
    def marked(test: Any) -> Any:
        test.tvm_excluded_targets = kinds
        return test

    return marked


def pytest_configure(config: Any) -> None:
    class Fixtures:
        dev = _pytest().fixture(lambda self, target: devices.device(target), name="dev")

    config.pluginmanager.register(Fixtures())


def pytest_generate_tests(metafunc: Any) -> None:
    marked = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    given = [name.strip() for names in marked for name in (names.split(",") if isinstance(names, str) else names)]
    if "target" in metafunc.fixturenames and "target" not in given:
        excluded = getattr(metafunc.function, "tvm_excluded_targets", ())
        metafunc.parametrize("target", [target for target, _ in testing.enabled_targets() if target not in excluded])


def main() -> NoReturn:
    """Run the tests of the calling file."""
    sys.exit(_pytest().main(["-p", "tvm.testing.plugin", sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))

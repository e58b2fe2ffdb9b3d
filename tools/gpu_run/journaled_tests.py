"""A plugin for pytest under xdist. It saves each test's result as it comes, and leaves out those that have one.

A test that crashes or spoils the GPU's context takes only its own process with it, and xdist starts another.
"""

import os

import pytest

from benchmarks.harness import journal


def pytest_addoption(parser):
    parser.addoption("--journal", required=True)
    parser.addoption("--earlier", required=True, help="a journal that does not grow, so all processes collect alike")
    parser.addoption("--sample", action="store_true", help="only the first test of each file")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Recorder(config.getoption("journal")))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("sample"):
        items[:] = [*{item.path: item for item in reversed(items)}.values()][::-1]
    known = journal.read(config.getoption("earlier"))
    items[:] = [item for item in items if item.nodeid not in known]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    failures = item.session.testsfailed
    result = yield
    if item.session.testsfailed > failures and not gpu_works():
        os._exit(1)
    return result


def gpu_works():
    """After a kernel's fault, every later call in the process fails too."""
    from adjoin.errors import DeviceError
    from tests.support.emulator import gpu_under_test

    try:
        with gpu_under_test() as gpu, gpu.current():
            gpu.free(gpu.allocate(4))
    except DeviceError:
        return False
    return True


class Recorder:
    def __init__(self, path):
        self.path, self.failed = path, set()

    def pytest_runtest_logreport(self, report):
        if report.failed or report.skipped or report.when == "call":
            self._add(report)

    def pytest_collectreport(self, report):
        if report.failed:
            self._add(report)

    def _add(self, report):
        if report.nodeid in self.failed:  # the first failure is the cause
            return
        if report.failed:
            self.failed.add(report.nodeid)
        error = {"error": report.longreprtext[-3000:]} if report.failed else {}
        journal.add(self.path, report.nodeid, outcome=report.outcome, **error)

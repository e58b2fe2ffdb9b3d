"""Runs the array API standard's own test suite on `adjoin.numpy`, and counts what passes.

    python -m tools.array_api_suite TESTS SPECIFICATION [--examples 10] [pytest's arguments]

TESTS is a checkout of data-apis/array-api-tests, and SPECIFICATION one of data-apis/array-api. The figure in
docs/arrays.md is for the commits 55fcc601 and 5f847a38. Install the suite's requirements.txt first. It runs in a
temporary copy, so neither checkout changes.
"""

import argparse
import collections
import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

# Each is matched against the name of a test, with its parameters.
LEFT_OUT = {
    "shapes from data": r"unique_",
    "factorisations": r"(test_|linalg[.-])(cholesky|det|eig|eigh|eigvals|eigvalsh|inv|matrix_rank|pinv|qr|slogdet|solve"
    r"|svd|svdvals)\b",
}


class Tally:
    """A plugin. What is left out does not run, but counts among all the tests."""

    def __init__(self):
        self.outcomes = {}

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self):
        from hypothesis import HealthCheck, Phase, settings

        quick = {"phases": [Phase.explicit, Phase.generate], "suppress_health_check": list(HealthCheck)}
        settings.register_profile("adjoin", settings(), **quick)
        settings.load_profile("adjoin")

    def pytest_collection_modifyitems(self, items):
        for item in items:
            for reason, pattern in LEFT_OUT.items():
                if re.search(pattern, item.nodeid):
                    self.outcomes[item.nodeid] = f"left out: {reason}"
        items[:] = [item for item in items if item.nodeid not in self.outcomes]

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.outcomes[report.nodeid] = report.outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tests", type=Path)
    parser.add_argument("specification", type=Path)
    parser.add_argument("--examples", type=int, default=10, help="for each test")
    options, rest = parser.parse_known_args()
    os.environ |= {"ARRAY_API_TESTS_MODULE": "adjoin.numpy", "ARRAY_API_TESTS_VERSION": "2025.12"}
    tally = Tally()
    with tempfile.TemporaryDirectory() as copy:
        shutil.copytree(options.tests, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".git", "array-api"))
        Path(copy, "array-api").symlink_to(options.specification.resolve())
        settings = [f"--max-examples={options.examples}", "--disable-deadline", "--derandomize", "--ignore=meta_tests"]
        with contextlib.chdir(copy):
            status = pytest.main(["--quiet", "--ignore=array-api", *settings, *rest], [tally])
    for outcome, count in collections.Counter(tally.outcomes.values()).most_common():
        print(f"{count:5} of {len(tally.outcomes)} ({count / len(tally.outcomes):5.1%}) {outcome}")
    return status


if __name__ == "__main__":
    raise SystemExit(main())

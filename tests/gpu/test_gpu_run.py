"""tools/on-gpu, on the emulator, in a small copy of the tree whose first step has tests of our own."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from benchmarks.harness import journal
from tests.support import ROOT
from tools.gpu_run import packages, steps

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the CUDA target needs Linux")

# A rehearsal takes the first test of each file.
TESTS = {
    "a": "import only_packed",
    "b": "assert Path('mended').exists()",
    "c": "Path('mended').exists() or os._exit(1)",
    "d": "Path('mended').exists() or spoil()",
    "e": "assert emulator.gpu.Emulator.allocate is not refuse",
}
HEADER = """
import os, time, pytest
from tests.support import emulator
from pathlib import Path
from adjoin.errors import DeviceError

def refuse(*_):
    raise DeviceError("the context is spoilt")

def spoil():
    emulator.gpu.Emulator.allocate = refuse
    refuse()

@pytest.mark.gpu
def test():
    with open("ran", "a") as ran:
        ran.write(Path(__file__).stem[-1])
"""


def tree_with(tests, root):
    for folder in "tools", "benchmarks", "tests/support":
        shutil.copytree(ROOT / folder, root / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", root)
    (root / "tests" / "__init__.py").touch()
    (root / "src").symlink_to(ROOT / "src")
    for name, body in tests.items():
        (root / "tests" / f"test_{name}.py").write_text(f"{HEADER}    {body}\n")
    (packed := root / "packed").mkdir()
    (packed / "only_packed.py").touch()
    packages.pack(packed, root / "build" / packages.archive_for("{}.{}".format(*sys.version_info)).name)


def bare():
    """An environment in which only tools/on-gpu can say where its tree is."""
    return os.environ | {"PYTHON": sys.executable, "PYTHONPATH": ""}


def on_gpu(root, *options):
    return subprocess.run(["tools/on-gpu", *options], cwd=root, env=bare(), capture_output=True, text=True, timeout=400)


def outcomes(path):
    return [row["outcome"] for _, row in sorted(journal.read(path).items()) if "outcome" in row]


def test_a_failure_a_crash_or_a_spoilt_context_costs_one_test_and_a_retry_runs_only_those(tmp_path):
    tree_with(TESTS, tmp_path)
    first = on_gpu(tmp_path, "other-tests", "--rehearse", "--out", "first")
    assert first.returncode == 1 and "FAILED tests/test_b.py::test" in first.stdout, first
    assert outcomes(tmp_path / "first/results.jsonl") == ["passed", "failed", "failed", "failed", "passed"]
    assert "the context is spoilt" in (tmp_path / "first/report.txt").read_text()

    (tmp_path / "mended").touch()
    (tmp_path / "ran").unlink()
    second = on_gpu(tmp_path, "other-tests", "--rehearse", "--out", "second", "--resume=first/results.jsonl", "--retry")
    assert second.returncode == 0, second
    assert (tmp_path / "ran").read_text() == "bcd"
    assert outcomes(tmp_path / "second/results.jsonl") == ["passed"] * 5


def test_a_run_that_is_terminated_keeps_its_results_and_goes_on_from_them(tmp_path):
    stop = "Path('stopped').exists() or (Path('stopped').touch(), wait_for_a(), os.kill(runner(), 15), time.sleep(300))"
    helpers = """
def wait_for_a():
    while "test_a" not in Path("out/results.jsonl").read_text():
        time.sleep(0.05)

def runner():
    return int(Path("runner").read_text())
"""
    tree_with({"a": "pass", "b": stop + helpers}, tmp_path)
    options = ["other-tests", "--rehearse", "--out", "out"]
    command = ["sh", "-c", 'echo $$ > runner; exec tools/on-gpu "$@"', "sh", *options]
    stopped = subprocess.run(command, cwd=tmp_path, env=bare(), timeout=200)
    assert stopped.returncode == 1 and outcomes(tmp_path / "out/results.jsonl") == ["passed"]
    assert on_gpu(tmp_path, *options, "--resume", "out/results.jsonl").returncode == 0
    assert (tmp_path / "ran").read_text() == "abb"


def test_what_does_not_fit_the_budget_is_named(tmp_path):
    done = on_gpu(ROOT, "recurrent", "kernels", "--rehearse", "--seconds", "1", "--out", tmp_path)
    assert done.returncode == 3 and "unfinished: recurrent kernels" in done.stdout, done
    assert "cannot resume each other" in on_gpu(ROOT, "--resume", tmp_path / "results.jsonl", "--out", tmp_path).stderr


def test_a_line_that_was_cut_short_is_left_out(tmp_path):
    (path := tmp_path / "journal").write_text(json.dumps({"name": "whole"}) + '\n{"name": "cu')
    assert list(journal.read(path)) == ["whole"]


def test_the_archive_gets_each_dependency_that_such_a_machine_lacks():
    assert {"llvmlite", "platformdirs", "nvmath-python"} <= {line.partition(">")[0] for line in packages.lacking()}


def test_every_file_that_a_step_names_is_there():
    files = [file for step in steps.STEPS.values() for file in getattr(step, "files", ())]
    assert files and [file for file in files if not (ROOT / file).exists()] == []

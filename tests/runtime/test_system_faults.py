"""Jitted functions while the system misbehaves. Each fault is set up in a child process or a temporary folder."""

import compileall
import gc
import itertools
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import threading
import traceback
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import adjoin
from adjoin import te, topi
from adjoin.calling import arrays
from adjoin.driver import cpu
from adjoin.errors import ArgumentError, RecompileWarning
from adjoin.ir import expr
from adjoin.runtime import cache, host, memory, native
from tests.support.children import exit_code, fork

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ADJOIN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("ADJOIN_NUM_THREADS", raising=False)
    return tmp_path / "cache"


def weighted(x, weight):
    loss = topi.sum(topi.max(x * x, axis=1) * weight)
    return loss, te.gradient(loss, [x])[0]


def check(weight, function=None, rows=3):
    """Each `weight` is another program."""
    x = np.tile(np.float32([1, 3, 2]), (rows, 1))
    loss, dx = (function or adjoin.jit(weighted))(x, weight)
    assert loss == 9 * rows * weight and (dx == [0, 6 * weight, 0]).all()


def run_alone(scenario):
    """Call one of this file's functions in a new process, which must end cleanly and print nothing."""
    command = [sys.executable, "-c", f"import {scenario.__module__} as t; t.{scenario.__name__}()"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout + ended.stderr) == (0, "")


def mapped_and_resident_bytes():
    return [int(pages) * resource.getpagesize() for pages in Path("/proc/self/statm").read_text().split()[:2]]


def leave_memory(nbytes):
    resource.setrlimit(resource.RLIMIT_AS, (mapped_and_resident_bytes()[0] + nbytes,) * 2)


# The cache


def test_a_read_only_cache_serves_its_entries_and_warns_once(cache_folder, monkeypatch):
    check(2)
    entries = set(cache_folder.iterdir())

    def refuse(*_, **__):  # permissions would not stop root
        raise PermissionError(30, "Read-only file system")

    for name in ("open", "utime", "mkdir", "replace", "unlink"):
        monkeypatch.setattr(os, name, refuse)
    with warnings.catch_warnings(action="error"):
        check(2)
    with pytest.warns(RuntimeWarning, match="Read-only") as caught:
        check(3), check(4)
    monkeypatch.undo()
    assert len(caught) == 1 and set(cache_folder.iterdir()) == entries


def test_a_write_that_runs_out_of_room_leaves_nothing(cache_folder):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        with pytest.warns(RuntimeWarning, match="too large"):
            check(2)

    assert exit_code(fork(fill)) == 0
    assert list(cache_folder.iterdir()) == []


def test_a_writer_that_is_killed_harms_no_other(cache_folder):
    def die_while_writing():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        check(2)

    assert [exit_code(child) for child in [fork(die_while_writing) for _ in range(3)]] == [-signal.SIGXFSZ] * 3
    assert [file.suffix for file in cache_folder.iterdir()] == [".partial"] * 3
    check(2)
    cache.clear()
    assert list(cache_folder.iterdir()) == []


def test_a_cache_that_is_removed_while_in_use_comes_back(cache_folder):
    check(2)
    cache.clear()
    cache_folder.rmdir()
    check(2)
    assert cache.usage().entries == 1


def test_the_cache_is_bounded_and_keeps_what_is_used(cache_folder, monkeypatch):
    monkeypatch.setenv("ADJOIN_CACHE_MIB", "1")
    machine = host.processor()
    cache.fetch("used", machine, lambda: b"first")
    others = [cache_folder / "notes.txt", cache_folder / f"{'0' * 64}.adjoin.left.partial"]
    for file in others:
        file.write_text("old")
    for number in range(150):
        cache.fetch(str(number), machine, lambda: bytes(20_000))
        assert cache.fetch("used", machine, lambda: b"again") == b"first"
        assert cache.usage().nbytes <= 1 << 20
    assert cache.usage().nbytes > 1 << 19
    assert [file.exists() for file in others] == [True, False]


@pytest.mark.parametrize("setting", ["0", "-1", "1.5", "1G"])
def test_a_bad_cache_size_is_refused(setting, monkeypatch):
    monkeypatch.setenv("ADJOIN_CACHE_MIB", setting)
    with pytest.raises(ArgumentError, match="ADJOIN_CACHE_MIB"):
        check(2)


def give_away(path):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(path, 12345, -1)


@pytest.mark.parametrize("expose", [lambda p: p.chmod(0o777), lambda p: p.chmod(0o770), give_away])
@pytest.mark.parametrize("pattern", ["cache", "cache/*"], ids=["folder", "entry"])
def test_code_that_another_user_could_have_written_is_not_used(pattern, expose, tmp_path):
    machine = host.processor()
    cache.fetch("key", machine, lambda: b"theirs")
    [path] = tmp_path.glob(pattern)
    expose(path)
    assert cache.fetch("key", machine, lambda: b"ours") == b"ours"
    assert cache.fetch("key", machine, lambda: b"again") == b"ours"


def test_code_that_another_user_owns_is_not_used(monkeypatch, cache_folder):
    machine, stat = host.processor(), os.stat
    cache.fetch("key", machine, lambda: b"theirs")

    def as_theirs(*args, **options):
        status = stat(*args, **options)
        return os.stat_result((*status[:4], 12345, *status[5:]))

    monkeypatch.setattr(os, "stat", as_theirs)
    with pytest.warns(RuntimeWarning, match="other users can write"):
        assert cache.fetch("key", machine, lambda: b"ours") == b"ours"


# The package's own files

USE = """
import adjoin, numpy as np
from adjoin.runtime import cache
print(adjoin.__file__, adjoin.jit(lambda x: adjoin.topi.sum(x % 2))(np.float32([1, 2, 3])), cache.usage().entries)
"""


def use_package(path):
    """The result, and how many entries the cache then has."""
    printed = subprocess.check_output([sys.executable, "-c", USE], env={**os.environ, "PYTHONPATH": str(path)})
    file, result, entries = printed.decode().split()
    assert file.startswith(str(path))
    return float(result), int(entries)


@pytest.fixture
def package_copy(tmp_path):
    copy = tmp_path / "copy" / "adjoin"
    return shutil.copytree(Path(adjoin.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))


def test_the_package_works_from_a_zip(package_copy, tmp_path):
    assert use_package(shutil.make_archive(tmp_path / "zipped", "zip", package_copy.parent)) == (2, 2)


def test_versions_that_have_only_bytecode_do_not_share_entries(package_copy):
    compileall.compile_dir(package_copy, legacy=True, quiet=1)
    for source in list(package_copy.rglob("*.py")):
        source.unlink()
    assert use_package(package_copy.parent) == (2, 2)
    (package_copy / "__main__.py").write_text("changed = True")
    compileall.compile_file(package_copy / "__main__.py", legacy=True, quiet=1)
    (package_copy / "__main__.py").unlink()
    assert use_package(package_copy.parent) == (2, 4)


def test_bundled_programs_do_not_share_entries(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "program"))
    (tmp_path / "program").write_text("one")
    first = cache._compiler_fingerprint.__wrapped__()
    (tmp_path / "program").write_text("another")
    assert cache._compiler_fingerprint.__wrapped__() != first


# Forks, threads and interrupts


def test_a_child_forked_while_another_thread_plans_can_compile(monkeypatch):
    entered, resume, source = threading.Event(), threading.Event(), cpu.source

    def paused(request):
        monkeypatch.setattr(cpu, "source", source)
        entered.set()
        resume.wait(60)
        return source(request)

    monkeypatch.setattr(cpu, "source", paused)
    with ThreadPoolExecutor(1) as executor:
        compiling = executor.submit(check, 2)
        entered.wait(60)
        child = fork(lambda: check(3))
        resume.set()
        compiling.result()
    assert exit_code(child) == 0


def test_a_child_forked_while_another_thread_interns_can_compile():
    entered, forked = threading.Event(), threading.Event()

    def intern():
        with expr._interning:
            entered.set()
            forked.wait(60)

    with ThreadPoolExecutor(1) as executor:
        executor.submit(intern)
        entered.wait(60)
        child = fork(lambda: check(3))
        forked.set()
    assert exit_code(child) == 0


def _race():
    sys.setswitchinterval(1e-5)
    shared, start = adjoin.jit(weighted), threading.Barrier(16)
    x = te.placeholder((5, 3))
    graph = weighted(x, 2)

    def work(number):
        start.wait()
        check(number % 4 + 1, shared, rows=1 << 16)
        check(number + 1)
        assert adjoin.compile([x], graph)(np.ones((5, 3), np.float32))[0] == 10

    with ThreadPoolExecutor(16) as executor:
        list(executor.map(work, range(16)))


def test_many_threads_may_trace_compile_and_call_from_the_start_of_a_process():
    run_alone(_race)


def interrupt(work, at):
    """Send Ctrl-C as the call numbered `at` begins. It must arrive. Says whether there were that many."""
    calls = itertools.count()

    def count(frame, *_):
        # Python drops what is raised in the finalizers of llvmlite's objects.
        if next(calls) >= at and all(one.f_code.co_name != "__del__" for one, _ in traceback.walk_stack(frame)):
            sys.settrace(None)
            signal.raise_signal(signal.SIGINT)

    try:
        sys.settrace(count)
        work()
        was_sent = sys.gettrace() is None
        sys.settrace(None)
    except KeyboardInterrupt:
        return True
    assert not was_sent, "Ctrl-C was swallowed"
    return False


def _interrupt_everywhere(step=2003):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    warnings.simplefilter("ignore", RecompileWarning)
    function, machine = adjoin.jit(weighted), host.processor()
    check(-1, function)

    def load():
        native.load(native.object_code("define void @f() { ret void }", machine)).address("f")

    # The second call is from another thread, which would wait for any lock that was left held.
    with ThreadPoolExecutor(1) as other:
        for weight in itertools.count(1):
            if not interrupt(partial(check, weight, function), at=weight * step):
                break
            other.submit(check, weight, function).result()
        for at in itertools.count(step=step // 1000 + 1):
            if not interrupt(load, at):
                break
            other.submit(load).result()
    assert weight > 5 and at > 100 and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_inside_llvm_is_raised_afterwards(monkeypatch):
    passes = native._passes()
    monkeypatch.setattr(native, "_passes", lambda: signal.raise_signal(signal.SIGINT) or passes)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            check(2)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_after_ctrl_c_anywhere_in_a_compile_the_same_call_works():
    run_alone(_interrupt_everywhere)


def _interrupt_calls():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    function, x = adjoin.jit(lambda x: topi.tanh(x @ x) @ x), np.ones((130, 130), np.float32)
    assert "scratch: 0 " not in function.explain(x)
    function(x)
    for at in itertools.count():
        if not interrupt(partial(function, x), at):
            break

    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for moment in range(50):
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, random.Random(moment).uniform(1e-4, 2e-3))
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                function(x)
            function(x)
    gc.collect()
    assert at > 5 and not memory._pool._lent


def test_every_ctrl_c_in_a_call_arrives_and_leaks_nothing():
    run_alone(_interrupt_calls)


def test_no_python_code_that_could_swallow_ctrl_c_runs_when_a_graph_dies():
    graph, called = [weighted(te.placeholder((te.var("n"), 3)), 2)], []
    adjoin.compile([x := te.placeholder((7,))], [y := x[::2] * 2]).explain()
    gc.collect()
    graph += [x, y]
    del x, y
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
    graph.clear()
    gc.collect()
    sys.setprofile(None)
    assert not [code for code in called if "weakref" in code.co_filename]


# Memory and cores


def _run_out_of_memory():
    n = te.var("n")
    x = te.placeholder((n,))
    outer = topi.exp(x[:, None] * x[None, :])
    as_result = adjoin.compile([x], [outer])
    as_scratch = adjoin.compile([x], [topi.sum(outer @ outer, axis=0)])
    as_copy = adjoin.compile([x], [topi.sum(x)])
    small = np.zeros(300, np.float32)
    cases = [(as_result, 1 << 15, 1), (as_scratch, 1 << 15, 90_000), (as_copy, 1 << 30, 0), (as_result, 1 << 31, 1)]
    for function, _, _ in cases:
        function(small)
    leave_memory(256 << 20)
    for function, size, value in cases:
        with pytest.raises(MemoryError, match=r"no memory .* shape \(.*\d{5}") as caught:
            function(np.zeros(size, np.float32) if size < 1 << 20 else np.broadcast_to(np.float32(0), size))
        assert isinstance(caught.value, adjoin.Error) and caught.value.origin.file == __file__
        assert_allclose(function(small)[0], value)


@linux_only
def test_a_call_that_runs_out_of_memory_raises_and_the_next_works():
    run_alone(_run_out_of_memory)


def test_a_result_that_no_memory_could_hold_is_named():
    def jacobian(x):
        return te.gradient(x * x, [x])

    made = rf"{Path(__file__).name}:{jacobian.__code__.co_firstlineno + 1}"
    with pytest.raises(adjoin.Error, match=rf"{made}\), float32 of shape \(20000000, 20000000\).* Jacobian"):
        adjoin.jit(jacobian)(np.zeros(20_000_000, np.float32))


def test_the_reference_target_names_a_stage_that_no_memory_could_hold():
    function = adjoin.jit(lambda x: topi.sum(x[:, None] * x, 0), target="reference")
    with pytest.raises(adjoin.Error, match=r"evaluates 'mul' .* no memory"):
        function(np.zeros(20_000_000, np.float32))


def _run_where_no_thread_can_start():
    os.environ["ADJOIN_NUM_THREADS"] = "1024"
    x, function = np.ones(1 << 24, np.float32), adjoin.jit(lambda x: topi.sum(topi.abs(x)))
    function(x[:1])
    leave_memory(40 << 20)
    assert "parallel" in function.explain(x) and function(x) == function(x) == 1 << 24


@linux_only
def test_a_call_finishes_when_its_threads_cannot_be_started():
    run_alone(_run_where_no_thread_can_start)


@linux_only
@pytest.mark.parametrize("limit", ["affinity", "quota"])
def test_a_process_with_one_core_starts_no_threads(limit, tmp_path):
    def confined():
        if limit == "affinity":
            os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        else:
            (tmp_path / "cgroup").write_text("0::/\n")
            (tmp_path / "cpu.max").write_text("50000 100000\n")
            host._OWN_CGROUPS, host._CGROUPS = tmp_path / "cgroup", tmp_path
            host._cgroup_quotas.cache_clear()
        check(1, rows=1 << 18)
        assert len(os.listdir("/proc/self/task")) == 1

    assert exit_code(fork(confined)) == 0


def test_a_dead_function_frees_its_graph_and_what_that_captured():
    captured = []

    def recurrence(xs):
        table = te.const(np.ones(5, np.float32))
        captured.append(weakref.ref(table.node.stage.value))
        doubled = adjoin.custom_gradient(lambda h: 2 * h, lambda output, inputs, head: [head])

        def step(h, x):
            return doubled(h) + x + te.compute(h.shape, lambda i: table[h[i].astype("int32") % 4 + 1]), None

        return te.gradient(topi.sum(adjoin.scan(step, xs[0], xs)[0]), [xs])

    adjoin.jit(recurrence)(np.zeros((3, 2), np.float32))
    gc.collect()
    assert captured[0]() is None


def _compile_many(count=64):
    arrays._MOST_REMEMBERED = 8
    warnings.simplefilter("ignore", RecompileWarning)
    function, x = adjoin.jit(lambda x, step: x + step), np.zeros(2, np.float32)

    def census(steps):
        for step in steps:
            assert function(x, step)[0] == adjoin.jit(lambda x, step: x * 2 + step)(x, step)[0] == step
        gc.collect()
        return sum(isinstance(one, native.Library) for one in gc.get_objects()), len(expr._interned)

    first, before = census(range(16)), mapped_and_resident_bytes()[1]
    assert census(range(16, 16 + count)) == first
    assert mapped_and_resident_bytes()[1] - before < 4 << 20


@linux_only
def test_endless_compiles_take_bounded_memory():
    run_alone(_compile_many)

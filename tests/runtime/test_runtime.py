"""The runtime, driven by small kernels written directly in LLVM IR."""

import ctypes
import errno
import gc
import os
import subprocess
import sys
import threading
import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from adjoin import cli
from adjoin.errors import ArgumentError
from adjoin.machine import Cpu
from adjoin.runtime import cache, host, launch, memory, native, support, threads
from tests.support.children import exit_code, fork

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SKYLAKE = Cpu("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f", vector_bytes=64, threads=1)
NEON = Cpu("aarch64-unknown-linux-gnu", "generic", "+neon", vector_bytes=16, threads=1)
FLOAT32 = np.dtype(np.float32)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ADJOIN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("ADJOIN_NUM_THREADS", raising=False)
    return tmp_path / "cache"


@pytest.fixture(autouse=True, scope="module")
def own_pool():
    """These tests are of Adjoin's own pool, though others in this process may have imported PyTorch."""
    threads._Adopt(support.address("adjoin_adopt_pytorch"))(None, None, None)
    yield
    threads.adopt_pytorch()


def kernel(body, declarations=""):
    return f"{declarations}\ndefine i32 @adjoin_run(ptr %buffers, ptr %sizes, ptr %parallel_for) {{\n{body}\n}}"


def library(llvm_ir):
    return native.load(native.object_code(llvm_ir, host.current_machine()))


def output_of(script):
    """What a new process, in which this file is the module `t`, prints on either stream."""
    prelude = f"import sys, {__name__} as t\n"
    command = [sys.executable, "-c", prelude + script]
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, timeout=120).strip()


def succeeds_in_forked_child(check):
    return exit_code(fork(check)) == 0


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


# The host


def test_the_thread_count_follows_the_environment(monkeypatch):
    assert 1 <= host.current_machine().threads <= os.cpu_count()
    monkeypatch.setenv("ADJOIN_NUM_THREADS", "3")
    assert host.current_machine().threads == 3


@pytest.mark.parametrize("setting", ["0", "-2", "two", "1.5", "1000000"])
def test_a_bad_thread_count_is_refused(setting, monkeypatch):
    monkeypatch.setenv("ADJOIN_NUM_THREADS", setting)
    with pytest.raises(ArgumentError, match=f"ADJOIN_NUM_THREADS is '{setting}'"):
        host.current_machine()


@linux_only
@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 8),
        ("0::/a/b", {"a/b/cpu.max": "600000 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/outside", {"cpu.max": "50000 100000"}, 1),
        ("1:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "2000", "cpu,cpuacct/cpu.cfs_period_us": "1000"}, 2),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, 8),
    ],
)
def test_a_control_group_limits_the_threads(membership, files, cores, tmp_path, monkeypatch):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host, "_CGROUPS", tmp_path)
    monkeypatch.setattr(host, "_OWN_CGROUPS", tmp_path / "membership")
    monkeypatch.setattr(host, "_cgroup_quotas", host._cgroup_quotas.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    assert host.current_machine().threads == cores


def test_a_replaced_machine_lasts_for_its_block():
    real = host.current_machine()
    with host.use_machine(NEON):
        assert host.current_machine() == NEON
    assert host.current_machine() == real


# Machine code

DOUBLE_VECTOR = kernel("""
  %slot = alloca <16 x float>
  %data = load ptr, ptr %buffers
  %x = load <16 x float>, ptr %data, align 4
  store <16 x float> %x, ptr %slot
  %y = load <16 x float>, ptr %slot
  %sum = fadd <16 x float> %x, %y
  store <16 x float> %sum, ptr %data, align 4
  ret i32 0""")


@pytest.mark.parametrize(("machine", "register", "stack"), [(SKYLAKE, "zmm", "rsp"), (NEON, ".4s", "sp,")])
def test_vectors_and_allocas_live_in_full_width_registers(machine, register, stack):
    text = native.assembly(DOUBLE_VECTOR, machine)
    assert register in text
    assert stack not in text


@pytest.mark.parametrize("machine", [SKYLAKE, NEON])
def test_the_native_runtime_compiles_for_both_architectures(machine):
    assert native.object_code(support.source(machine), machine, optimize=False).startswith(b"\x7fELF")


def test_libraries_may_define_the_same_symbol():
    runs = [launch.bind(library(kernel(f"ret i32 {code}")), []) for code in range(5)]
    gc.collect()
    assert [run() for run in runs] == list(range(5))


def test_kernels_can_call_the_c_library():
    body = """
      %data = load ptr, ptr %buffers
      %x = load float, ptr %data
      %bytes = load i64, ptr %sizes
      call ptr @memset(ptr %data, i32 0, i64 %bytes)
      %remainder = frem float %x, 4.0
      %floor = call float @floorf(float %remainder)
      %result = call float @fmaf(float %floor, float 10.0, float %x)
      store float %result, ptr %data
      ret i32 0"""
    declarations = """
      declare ptr @memset(ptr, i32, i64)
      declare float @floorf(float) nobuiltin
      declare float @fmaf(float, float, float) nobuiltin"""
    x = np.array([7.5, 1, 1], np.float32)
    assert launch.bind(library(kernel(body, declarations)), [8])(x) == 0
    assert x.tolist() == [37.5, 0, 1]


def test_faulty_code_raises_and_never_aborts():
    with pytest.raises(RuntimeError, match="parsing"):
        library("not IR")
    with pytest.raises(RuntimeError, match="dominate"):
        library(kernel("%a = add i32 %b, 1\n%b = add i32 %a, 1\nret i32 %b"))
    with pytest.raises(RuntimeError):
        native.load(b"not an object file")
    with pytest.raises(RuntimeError, match="absent"):
        library(kernel("ret i32 0")).address("absent")
    with pytest.raises(RuntimeError, match="adjoin_run"):
        launch.bind(library(kernel("%a = call i32 @absent()\nret i32 %a", "declare i32 @absent()")), [])


@linux_only
def test_a_dead_library_frees_its_code():
    llvm_ir = kernel("ret i32 0", '@table = constant [1048576 x i8] c"' + "x" * (1 << 20) + '"')
    code = native.object_code(llvm_ir, host.current_machine())
    for _ in range(5):
        native.load(code).address("table")
    before = resident_bytes()
    for _ in range(100):
        native.load(code).address("table")
    assert resident_bytes() - before < 30 << 20


def test_several_threads_compile_at_once():
    def compile_and_run(code):
        return launch.bind(library(kernel(f"ret i32 {code}")), [])()

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(compile_and_run, range(40))) == list(range(40))


def test_racing_and_failed_look_ups_leave_the_code_loaded():
    shared, barrier = library(kernel("ret i32 7")), threading.Barrier(4)
    with ThreadPoolExecutor(4) as executor:
        runs = list(executor.map(lambda _: (barrier.wait(), launch.bind(shared, []))[1], range(4)))
    with pytest.raises(RuntimeError):
        shared.address("absent")
    assert [run() for run in runs] == [7] * 4


def test_a_child_forked_while_another_thread_compiles_can_compile():
    stop = threading.Event()

    def keep_compiling():
        while not stop.is_set():
            library(DOUBLE_VECTOR)

    def check():
        assert launch.bind(library(kernel("ret i32 7")), [])() == 7

    with ThreadPoolExecutor(1) as executor:
        compiling = executor.submit(keep_compiling)
        try:
            assert all(succeeds_in_forked_child(check) for _ in range(4))
        finally:
            stop.set()
        compiling.result()


# The call

# Stores sizes[1] + i in the first element of array i, for the first sizes[0] arrays.
NUMBER_ARRAYS = kernel("""
entry:
  %count = load i64, ptr %sizes
  %base_at = getelementptr i64, ptr %sizes, i64 1
  %base = load i64, ptr %base_at
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %data_at = getelementptr ptr, ptr %buffers, i64 %i
  %data = load ptr, ptr %data_at
  %value = add i64 %base, %i
  store i64 %value, ptr %data
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret i32 0""")


@pytest.mark.parametrize("count", [1, 3, 5000])
def test_a_kernel_gets_every_array_and_size(count):
    arrays = [np.zeros((), np.int64) for _ in range(count)]
    assert launch.bind(library(NUMBER_ARRAYS), [count, -(2**40)])(*arrays) == 0
    assert [int(array) for array in arrays] == list(range(-(2**40), -(2**40) + count))


@pytest.mark.parametrize(
    "awkward",
    [
        np.zeros(4, np.int64)[::-1],
        np.zeros((2, 3), np.int64).T,
        np.broadcast_to(np.int64(0), 3),
        np.zeros(17, np.uint8)[1:].view(np.int64),
    ],
    ids=["reversed", "transposed", "broadcast", "misaligned"],
)
def test_nothing_runs_on_an_array_that_is_not_plain(awkward):
    first = np.zeros(1, np.int64)
    assert launch.bind(library(NUMBER_ARRAYS), [1, 5])(first, awkward) == launch.NOT_PLAIN
    assert first[0] == 0


def test_views_and_empty_and_read_only_arrays_are_plain():
    whole = np.zeros(4, np.int64)
    assert launch.bind(library(NUMBER_ARRAYS), [1, 5])(whole[2:], np.zeros((0, 3)), np.frombuffer(bytes(8))) == 0
    assert whole.tolist() == [0, 0, 5, 0]


def test_a_bound_kernel_owns_its_library():
    code = library(kernel("ret i32 3"))
    run, watcher = launch.bind(code, []), weakref.ref(code)
    del code
    assert run() == 3
    assert watcher() is not None
    del run
    assert watcher() is None


def test_a_kernel_runs_without_the_gil():
    llvm_ir = kernel("%held = call i32 @PyGILState_Check()\nret i32 %held", "declare i32 @PyGILState_Check()")
    assert launch.bind(library(llvm_ir), [])() == 0


def test_a_kernel_ignores_and_keeps_the_float_mode_of_its_caller():
    body = "%p = load ptr, ptr %buffers\n%x = load float, ptr %p\n%y = fadd float %x, 1.0\nstore float %y, ptr %p"
    run = launch.bind(library(kernel(body + "\nret i32 0")), [])
    x, tiny, libc = np.full(1, 2.0**-30, np.float32), 2.0**-60, ctypes.CDLL(None)
    assert libc.fesetround(0x800 if host.processor().is_x86 else 0x400000) == 0  # FE_UPWARD
    try:
        run(x)
        rounded_up = 1.0 + tiny
    finally:
        libc.fesetround(0)
    assert x[0] == 1
    assert rounded_up > 1


# Threads

# Each task dawdles and then adds 1 to hits[index], or 1000 if its worker's number was in use meanwhile.
COUNT_TASKS = kernel(
    """
  %count = load i64, ptr %sizes
  %workers_at = getelementptr i64, ptr %sizes, i64 1
  %workers = load i64, ptr %workers_at
  call void %parallel_for(ptr @task, ptr %buffers, i64 %count, i64 %workers)
  ret i32 0""",
    """
define internal void @task(ptr %buffers, i64 %index, i64 %worker) {
entry:
  %hits = load ptr, ptr %buffers
  %in_use_at = getelementptr ptr, ptr %buffers, i64 1
  %in_use = load ptr, ptr %in_use_at
  %mine = getelementptr i64, ptr %in_use, i64 %worker
  %others = atomicrmw add ptr %mine, i64 1 seq_cst
  br label %dawdle
dawdle:
  %i = phi i64 [ 0, %entry ], [ %next, %dawdle ]
  load volatile i64, ptr %mine
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, 1000
  br i1 %more, label %dawdle, label %done
done:
  atomicrmw sub ptr %mine, i64 1 seq_cst
  %alone = icmp eq i64 %others, 0
  %amount = select i1 %alone, i64 1, i64 1000
  %hit = getelementptr i64, ptr %hits, i64 %index
  atomicrmw add ptr %hit, i64 %amount monotonic
  ret void
}""",
)

Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)


def parallel_for(task, count, workers):
    """Run a Python function `task(index, worker)` on the pool."""
    signature = ctypes.CFUNCTYPE(None, Task, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
    signature(threads.parallel_for_address())(Task(lambda _, *place: task(*place)), None, count, workers)


def check_tasks_run_once(count, workers, calls, pause=lambda call: None):
    run = launch.bind(library(COUNT_TASKS), [count, workers])
    hits, in_use = np.zeros(count + 1, np.int64), np.zeros(8, np.int64)
    for call in range(1, calls + 1):
        assert run(hits, in_use) == 0
        assert hits.tolist() == [call] * count + [0]
        pause(call)


def check_threads_meet(workers):
    """Passes only if `workers` threads are all inside a task at the same moment."""
    barrier, met = threading.Barrier(workers, timeout=30), []

    def task(index, worker):
        barrier.wait()
        met.append(worker)

    parallel_for(task, workers, workers)
    assert sorted(met) == list(range(workers))


@pytest.mark.parametrize(("count", "workers"), [(0, 3), (1, 3), (5, 0), (5, 1), (2, 2), (2, 3), (7, 3), (100, 4)])
def test_every_task_runs_once_in_back_to_back_calls(count, workers):
    check_tasks_run_once(count, workers, calls=3000)


def test_every_task_runs_once_while_workers_are_falling_asleep():
    def pause(call):
        end = time.perf_counter() + (150 + call % 120) * 1e-6
        while time.perf_counter() < end:
            pass

    check_tasks_run_once(9, 3, calls=2000, pause=pause)
    check_threads_meet(3)


def test_sleeping_workers_wake_for_each_call():
    for call in range(150):
        check_threads_meet(2 + call % 2)
        time.sleep(call % 10 * 1e-4)


def test_a_call_uses_no_more_workers_than_it_asked_for():
    check_threads_meet(4)
    seen = set()
    parallel_for(lambda index, worker: (seen.add(worker), time.sleep(1e-3)), 20, 2)
    assert seen <= {0, 1}


def test_the_caller_waits_for_a_slow_worker():
    for delay in [0.0015, 0.002, 0.0025, 0.02] * 5:
        barrier, finished = threading.Barrier(3, timeout=30), []

        def task(index, worker, barrier=barrier, finished=finished, delay=delay):
            barrier.wait()
            time.sleep(delay * worker)
            finished.append(index)

        parallel_for(task, 3, 3)
        assert sorted(finished) == [0, 1, 2]


def test_a_nested_call_runs_inline_as_worker_zero():
    seen = []
    parallel_for(lambda outer, _: parallel_for(lambda *inner: seen.append((outer, *inner)), 2, 3), 3, 3)
    assert sorted(seen) == [(outer, inner, 0) for outer in range(3) for inner in range(2)]


def test_two_python_threads_share_the_pool():
    with ThreadPoolExecutor(2) as executor:
        list(executor.map(lambda count: check_tasks_run_once(count, 3, calls=3000), [7, 12]))


def test_a_child_forked_while_the_pool_is_busy_gets_its_own_workers():
    inside, leave = threading.Event(), threading.Event()

    def check():
        check_tasks_run_once(7, 3, calls=100)
        check_threads_meet(3)

    with ThreadPoolExecutor(1) as executor:
        executor.submit(parallel_for, lambda *_: (inside.set(), leave.wait()), 3, 3)
        inside.wait()
        try:
            assert succeeds_in_forked_child(check)
        finally:
            leave.set()
    check()


def test_a_process_exits_cleanly_with_kernels_running_and_arrays_alive():
    script = """
import threading
sys.kept = t.memory, t.memory.allocator((1 << 20,), t.FLOAT32)()
threading.Thread(target=t.check_tasks_run_once, args=(50, 3, 10**9), daemon=True).start()
t.check_tasks_run_once(7, 3, calls=500)
print("done")
"""
    assert output_of(script) == "done"


# Memory


@pytest.mark.parametrize("dtype", [np.bool_, np.float64, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (0, 1 << 20), (3, 5), (257, 300), (3 << 20,)])
def test_new_arrays_are_ordinary_and_distinct(shape, dtype):
    make = memory.allocator(shape, np.dtype(dtype))
    ones, zeros = make(), make()
    ones[...], zeros[...] = 1, 0
    assert (type(ones), ones.shape, ones.dtype) == (np.ndarray, shape, dtype)
    assert ones.flags.c_contiguous
    assert ones.all()
    assert ones.nbytes < memory.POOLED_BYTES or ones.ctypes.data % 64 == 0


@pytest.mark.parametrize("nbytes", [0, 1, 4096, 4097, 100_000, 2 << 20])
def test_scratch_is_aligned_at_every_size(nbytes):
    for scratch in [memory.aligned_allocator(nbytes)() for _ in range(3)]:
        scratch[:] = 1
        assert (scratch.shape, scratch.dtype, scratch.ctypes.data % 64) == ((nbytes,), np.uint8, 0)


@pytest.mark.parametrize(
    "view_of",
    [lambda x: x[5:][::2], lambda x: x.view(np.recarray), memoryview, np.from_dlpack, lambda x: np.frombuffer(x.base)],
)
def test_a_block_is_reused_only_after_its_last_view_has_died(view_of):
    make = memory.allocator((50_000,), FLOAT32)
    array = make()
    address, view = array.ctypes.data, view_of(array)
    del array
    other = make()
    assert other.ctypes.data != address
    del view
    assert make().ctypes.data == address


def test_similar_sizes_share_a_block():
    address = memory.allocator((1000, 100), FLOAT32)().ctypes.data
    assert memory.allocator((1010, 100), FLOAT32)().ctypes.data == address


def test_successive_blocks_start_at_different_places_in_a_page():
    arrays = [memory.aligned_allocator(11 << 20)() for _ in range(8)]
    assert len({array.ctypes.data % 4096 for array in arrays}) == 8


def test_idle_memory_is_bounded_and_the_oldest_goes_first(monkeypatch):
    monkeypatch.setattr(memory, "_pool", memory._Pool())
    arrays = [memory.aligned_allocator(size << 20)() for size in [40, 40, 48, 56, 64, 80, 300]]
    for index in range(len(arrays)):
        arrays[index][0] = 1
        arrays[index] = None
        assert memory.idle_bytes() <= memory.MAX_IDLE_BYTES
    memory.aligned_allocator(3 << 20)()  # a new block, before which the spares go
    assert [memory.aligned_allocator(size << 20)()[0] for size in [80, 64, 56, 48, 40]] == [1, 1, 1, 1, 0]


def test_a_repeated_request_beyond_the_limit_reuses_its_block_until_a_new_one_is_needed(monkeypatch):
    mapped, map_block = [], memory._map_block
    monkeypatch.setattr(memory, "_pool", memory._Pool())
    monkeypatch.setattr(memory, "_map_block", lambda size, stagger: mapped.append(size) or map_block(size, stagger))
    for factor in (2, 2, 2, 3, 2):
        memory.aligned_allocator(factor * memory.MAX_IDLE_BYTES)()
        assert memory.idle_bytes() == 0
    assert [size // memory.MAX_IDLE_BYTES for size in mapped] == [2, 3, 2]


@pytest.mark.parametrize("shape", [(1 << 58,), (1 << 40, 1 << 40)])
def test_a_failed_allocation_is_a_memory_error_and_the_next_works(shape):
    with pytest.raises(MemoryError):
        memory.allocator(shape, FLOAT32)()
    assert memory.allocator((1 << 18,), FLOAT32)().size == 1 << 18


def test_a_forked_child_does_not_write_to_the_arrays_of_its_parent():
    array = memory.allocator((1 << 20,), FLOAT32)()
    array.fill(1)
    assert succeeds_in_forked_child(lambda: array.fill(2))
    assert (array == 1).all()


def test_threads_and_finalizers_never_share_a_block(monkeypatch):
    monkeypatch.setattr(memory, "MAX_IDLE_BYTES", 200_000)
    make = memory.allocator((20_000,), FLOAT32)

    class Garbage:
        def __init__(self):
            self.cycle, self.array = self, make()

        def __del__(self):
            make()[0] = -1

    def churn(mark):
        for _ in range(1000):
            array = make()
            array[0] = mark
            Garbage()
            assert array[0] == mark

    interval, thresholds = sys.getswitchinterval(), gc.get_threshold()
    sys.setswitchinterval(1e-5)
    gc.set_threshold(7, 10, 1 << 30)
    try:
        with ThreadPoolExecutor(3) as executor:
            list(executor.map(churn, [1, 2, 3]))
    finally:
        sys.setswitchinterval(interval)
        gc.set_threshold(*thresholds)
    gc.collect()
    assert memory.idle_bytes() <= 200_000


# The disk cache


def test_an_entry_is_made_once_for_each_key_machine_and_compiler(monkeypatch):
    assert cache.fetch("key", NEON, lambda: b"first") == b"first"
    assert cache.fetch("key", NEON, lambda: b"again") == b"first"
    assert cache.fetch("other", NEON, lambda: b"key") == b"key"
    assert cache.fetch("key", replace(NEON, threads=2), lambda: b"machine") == b"machine"
    monkeypatch.setattr(cache, "_compiler_fingerprint", lambda: "another")
    assert cache.fetch("key", NEON, lambda: b"compiler") == b"compiler"
    assert cache.usage().entries == 4


@pytest.mark.parametrize("name", ["step/pass.py", "step/pool.ll"])
def test_editing_the_compiler_changes_its_fingerprint(name, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    (tmp_path / "step").mkdir()
    (tmp_path / name).write_text("a")
    before = cache._compiler_fingerprint.__wrapped__()
    (tmp_path / name).write_text("b")
    assert cache._compiler_fingerprint.__wrapped__() != before


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b + b"!", lambda b: b[:-1] + b"!"])
def test_a_damaged_entry_is_rebuilt(damage, cache_folder):
    cache.fetch("key", NEON, lambda: b"first")
    [entry] = cache_folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.fetch("key", NEON, lambda: b"rebuilt") == b"rebuilt"
    assert cache.fetch("key", NEON, lambda: b"again") == b"rebuilt"


def test_an_entry_under_the_name_of_another_is_not_used(cache_folder):
    cache.fetch("a", NEON, lambda: b"a")
    [a] = cache_folder.iterdir()
    cache.fetch("b", NEON, lambda: b"b")
    [b] = set(cache_folder.iterdir()) - {a}
    b.replace(a)
    assert cache.fetch("a", NEON, lambda: b"rebuilt") == b"rebuilt"


def test_an_unwritable_folder_warns_once(cache_folder):
    cache_folder.write_text("a file is in the way")
    with pytest.warns(RuntimeWarning, match="ADJOIN_CACHE_DIR") as caught:
        assert [cache.fetch(key, NEON, key.encode) for key in "ab"] == [b"a", b"b"]
    assert len(caught) == 1


def test_a_full_disk_leaves_no_partial_file(cache_folder, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", no_space)
    with pytest.warns(RuntimeWarning, match="No space"):
        assert cache.fetch("key", NEON, lambda: b"code") == b"code"
    assert list(cache_folder.iterdir()) == []


def test_processes_can_fill_and_clear_one_cache_at_once():
    def fill_and_clear():
        with warnings.catch_warnings(action="error"):
            for step in range(150):
                code = bytes([step % 3]) * 50_000
                assert cache.fetch(str(step % 3), NEON, lambda code=code: code) == code
                if step % 10 == 0:
                    cache.clear()

    with ThreadPoolExecutor(8) as executor:
        assert all(executor.map(succeeds_in_forked_child, [fill_and_clear] * 8))


def test_another_process_finds_an_entry():
    cache.fetch("key", NEON, lambda: b"stored")
    assert output_of("print(t.cache.fetch('key', t.NEON, lambda: b'made').decode())") == "stored"


# The command


def test_info_shows_the_settings_in_force(cache_folder, monkeypatch, capsys):
    monkeypatch.setenv("ADJOIN_NUM_THREADS", "5")
    cache.fetch("key", NEON, lambda: b"code")
    assert cli.main(["info"]) == 0
    rows = {line[:14].strip(): line[14:] for line in capsys.readouterr().out.splitlines()}
    assert (rows["threads"], rows["cache folder"], rows["cache size"]) == ("5", str(cache_folder), "1 entry (36 bytes)")


def test_the_command_works_where_the_package_is_not_installed(monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", [])
    assert cli.main(["cache", "clear"]) == 0
    assert capsys.readouterr().out.startswith("Removed 0 entries")


def test_a_bad_setting_is_a_message_and_not_a_traceback(monkeypatch, capsys):
    monkeypatch.setenv("ADJOIN_NUM_THREADS", "many")
    assert cli.main(["info"]) == 1
    assert capsys.readouterr().err.startswith("adjoin: ADJOIN_NUM_THREADS is 'many'")


def test_clearing_the_cache_removes_only_our_files(cache_folder):
    assert cli.main(["cache", "clear"]) == 0
    cache.fetch("key", NEON, lambda: b"code")
    (cache_folder / "notes.adjoin").write_text("not an entry")
    subprocess.run([sys.executable, "-m", "adjoin", "cache", "clear"], check=True)
    assert [file.name for file in cache_folder.iterdir()] == ["notes.adjoin"]

"""Machine code is made, loaded and called. The kernels here are written directly in LLVM IR."""

import ctypes
import gc
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest

import adjoin
from adjoin.machine import Cpu
from adjoin.runtime import host, launch, native, support
from tests.support.kernels import NEON, kernel, library
from tests.support.plans import innermost_bodies
from tests.support.processes import succeeds_in_forked_child

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SKYLAKE = Cpu("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f", vector_bytes=64, threads=1)


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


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
        native.Library(b"not an object file")
    with pytest.raises(RuntimeError, match="absent"):
        library(kernel("ret i32 0")).address("absent")
    with pytest.raises(RuntimeError, match="adjoin_run"):
        launch.bind(library(kernel("%a = call i32 @absent()\nret i32 %a", "declare i32 @absent()")), [])


@linux_only
def test_a_dead_library_frees_its_code():
    llvm_ir = kernel("ret i32 0", '@table = constant [1048576 x i8] c"' + "x" * (1 << 20) + '"')
    code = native.object_code(llvm_ir, host.current_machine())
    for _ in range(5):
        native.Library(code).address("table")
    before = resident_bytes()
    for _ in range(100):
        native.Library(code).address("table")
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
    x, tiny = np.full(1, 2.0**-30, np.float32), 2.0**-60
    libc = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    upward = 0x200 if sys.platform == "win32" else 0x800 if host.processor().is_x86 else 0x400000
    assert libc.fesetround(upward) == 0
    try:
        run(x)
        rounded_up = 1.0 + tiny
    finally:
        libc.fesetround(0)
    assert x[0] == 1
    assert rounded_up > 1


STRIDED_LOOP = """
define void @fill(ptr %out, i64 %stride, i64 %n) nounwind {
entry:
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %offset = mul i64 %i, %stride
  %at = getelementptr i32, ptr %out, i64 %offset
  store i32 1, ptr %at
  %next = add nsw i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret void
}
"""


def test_llvm_reduces_no_strength_for_a_cpu_but_is_left_to_do_so_for_other_users():
    def multiplies(text):
        return "mul" in text or "madd" in text

    assert multiplies(native.assembly(STRIDED_LOOP, host.processor()))
    target = llvm.Target.from_default_triple().create_target_machine()
    assert not multiplies(target.emit_assembly(llvm.parse_assembly(STRIDED_LOOP)))


def test_an_innermost_loop_steps_through_a_symbolic_stride_by_additions():
    x = np.arange(35, dtype=np.float32).reshape(7, 5)
    function = adjoin.jit(lambda x: adjoin.numpy.trace(x[:, :1] * x), dynamic=True)
    assert function(x) == np.trace(x[:, :1] * x)
    assert any(body.count(" = phi i64") > 1 for body in innermost_bodies(function.source(x)))


def codes_of(*modules, threads):
    with native.Compiler(host.processor(), threads) as compiler:
        for text in modules:
            compiler.start(text)
        return compiler.codes()


@pytest.mark.parametrize("threads", [1, 3])
def test_a_pass_that_one_module_must_skip_still_runs_on_those_before_it(threads, monkeypatch):
    monkeypatch.setattr(native, "_harmful_passes", lambda text, machine: {"lsr"} if "; skip" in text else set())
    with_it, without = (native.object_code(STRIDED_LOOP + mark, host.processor()) for mark in ("", "; skip"))
    got = codes_of(*[STRIDED_LOOP] * 5, STRIDED_LOOP + "; skip", threads=threads)
    assert with_it != without and got == [with_it] * 5 + [without]


def test_invalid_ir_after_other_modules_leaves_llvm_as_it_was():
    before, threads = native.object_code(STRIDED_LOOP, host.processor()), threading.active_count()
    with pytest.raises(RuntimeError):
        codes_of(STRIDED_LOOP, "define nonsense", threads=2)
    assert threading.active_count() <= threads
    with ThreadPoolExecutor(1) as other:
        assert other.submit(codes_of, STRIDED_LOOP, threads=2).result(60) == [before]


def test_modules_compile_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert codes_of(*[STRIDED_LOOP] * 3, threads=2) == [native.object_code(STRIDED_LOOP, host.processor())] * 3

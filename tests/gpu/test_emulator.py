"""The emulator runs right kernels, and exposes wrong ones. The kernels here are written by hand."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

from adjoin import machine
from adjoin.launches import Gemm, Launch, Matrices, Repeat
from adjoin.runtime.cuda import ptx
from tests.support.emulator import KernelError, assemble, emulated, gpu_under_test, threads
from tests.support.gpu_kernels import BARRIER, far_in_shared_memory, kernel, mirror, perform, product, ramp

both_orders = pytest.mark.parametrize("reverse", [False, True])


def run(llvm_ir, x, blocks=1, threads=64, reverse=False, sizes=(), on=emulated):
    with on(reverse) as gpu:
        return perform(gpu, llvm_ir, [Launch("kernel0", blocks, threads, (0, 1), sizes)], x, np.zeros_like(x))[1]


def butterfly(distances, mask="-1", prelude=""):
    """Adds up the groups of lanes that `distances` connect."""
    lines = [prelude, "%sum0 = load float, ptr %x_at"]
    for at, distance in enumerate(distances):
        lines += [
            f"%bits{at} = bitcast float %sum{at} to i32",
            f"%got{at} = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 {mask}, i32 %bits{at}, i32 {distance}, i32 31)",
            f"%term{at} = bitcast i32 %got{at} to float",
            f"%sum{at + 1} = fadd float %sum{at}, %term{at}",
        ]
    return kernel("\n".join([*lines, f"store float %sum{len(distances)}, ptr %y_at"]))


def only_if(condition):
    """The threads for which `condition` fails end here."""
    return f"%stays = {condition}\nbr i1 %stays, label %stay, label %leave\nleave:\nret void\nstay:\n"


OWN_EIGHT = "%group = and i32 %thread, 24\n%mask = shl i32 255, %group\n"


# Right kernels. Under `./run gpu` these run on the real GPU, which checks the emulator's reading of PTX.


@pytest.mark.gpu
@both_orders
def test_every_thread_knows_its_place(reverse):
    code = kernel("""
      %blocks = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
      %tagged = mul i32 %i, %blocks
      store i32 %tagged, ptr %y_at""")
    got = run(code, np.zeros(5 * 33, np.int32), blocks=5, threads=33, reverse=reverse, on=gpu_under_test)
    np.testing.assert_array_equal(got, 5 * np.arange(5 * 33))


@pytest.mark.gpu
@both_orders
def test_a_barrier_makes_shared_memory_whole(reverse):
    got = run(mirror(), ramp(192), blocks=3, reverse=reverse, on=gpu_under_test)
    np.testing.assert_array_equal(got, ramp(192).reshape(3, 64)[:, ::-1].ravel())


@pytest.mark.gpu
@both_orders
def test_shuffles_add_up_a_warp(reverse):
    got = run(butterfly([16, 8, 4, 2, 1]), ramp(2048), blocks=2, threads=1024, reverse=reverse, on=gpu_under_test)
    np.testing.assert_array_equal(got, ramp(2048).reshape(-1, 32).sum(1).repeat(32))


@pytest.mark.gpu
@both_orders
def test_a_group_of_lanes_may_shuffle_without_the_rest_of_its_warp(reverse):
    prelude = OWN_EIGHT + only_if("icmp ne i32 %group, 8")
    got = run(butterfly([4, 2, 1], "%mask", prelude), ramp(56), threads=56, reverse=reverse, on=gpu_under_test)
    np.testing.assert_array_equal(got, (ramp(56).reshape(-1, 8).sum(1) * [1, 0, 1, 1, 1, 0, 1]).repeat(8))


@pytest.mark.gpu
@both_orders
def test_atomics_reach_one_element(reverse):
    code = kernel("""
      %value = load float, ptr %x_at
      %old = atomicrmw fadd ptr %y, float %value syncscope("device") monotonic
      %last_at = getelementptr i64, ptr %y, i32 1
      %swapped = cmpxchg ptr %last_at, i64 0, i64 1065353216 syncscope("device") monotonic monotonic""")
    got = run(code, ramp(128), blocks=2, reverse=reverse, on=gpu_under_test)
    assert list(got[:4]) == [127 * 64, 0, 1, 0]


@pytest.mark.gpu
def test_a_repeat_passes_the_sizes_and_then_each_step():
    code = kernel(
        """
      %old = load i64, ptr %y
      %shifted = mul i64 %old, %base
      %new = add i64 %shifted, %step
      store i64 %new, ptr %y""",
        ", i64 %base, i64 %step",
    )
    commands = (Repeat(range(3, 0, -1), (Launch("kernel0", 1, 1, (0, 1), (-(2**20),)),)),)
    with gpu_under_test() as gpu:
        _, got = perform(gpu, code, commands, np.int64([0]), np.int64([0, 7]))
    assert (list(got), gpu.launches) == ([3 * 2**40 - 2 * 2**20 + 1, 7], 3)


def test_the_two_orders_are_opposite():
    code = kernel('%turn = atomicrmw add ptr %x, i32 1 syncscope("device") monotonic\nstore i32 %turn, ptr %y_at')
    waiting = code.replace("ret void", f"{BARRIER}\nret void")
    for llvm_ir in code, waiting:
        forward, backward = (run(llvm_ir, np.zeros(140, np.int32), 2, 70, reverse) for reverse in (False, True))
        assert list(forward) == list(backward[::-1]) == list(range(140))


# Wrong kernels


@both_orders
def test_a_missing_barrier_is_a_race(reverse):
    with pytest.raises(KernelError, match=r"a race: it reads byte \d+ of @shared0 .* with no barrier between"):
        run(mirror(barrier=""), ramp(64), reverse=reverse)


def test_a_missing_barrier_before_a_write_shows_in_one_order_only():
    code = kernel(
        "%old = load <4 x float>, ptr %y\n"
        + only_if("icmp eq i32 %thread, 63")
        + WIDE.format("%y", 3)
        + "store float 1.0, ptr %at"
    )
    assert run(code, ramp(64))[3] == 1
    with pytest.raises(KernelError, match="it reads byte 12 of an array of 256 bytes, which thread 63 wrote"):
        run(code, ramp(64), reverse=True)


@both_orders
@pytest.mark.parametrize(("blocks", "threads", "message"), [(1, 2, "no barrier between"), (2, 1, "another block")])
def test_an_add_that_is_not_atomic_is_a_race(blocks, threads, message, reverse):
    code = kernel("%old = load float, ptr %y\n%new = fadd float %old, 1.0\nstore float %new, ptr %y")
    with pytest.raises(KernelError, match=message):
        run(code, ramp(1), blocks, threads, reverse)


@both_orders
def test_threads_may_write_one_value_together_and_keep_arrays_of_their_own(reverse):
    code = kernel("""
      %own = alloca [64 x float]
      store float 2.0, ptr %x
      call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 0, i32 1, i32 31)
      %common = load float, ptr %x
      %slot = getelementptr float, ptr %own, i32 %block
      store float %common, ptr %slot
      %value = load float, ptr %slot
      store float %value, ptr %y_at""")
    assert set(run(code, ramp(128), blocks=2, reverse=reverse)) == {2}


@pytest.mark.parametrize(("nbytes", "problem"), [(79_984, "out of bounds"), (200_000, "may have 166912")])
def test_a_launch_gets_the_shared_memory_that_it_asks_for(nbytes, problem):
    with pytest.raises(KernelError, match=problem), emulated() as gpu:
        perform(gpu, far_in_shared_memory(), [Launch("kernel0", 1, 8, (0, 1), (), nbytes)], ramp(8), ramp(8))


def test_shared_memory_keeps_nothing_from_the_block_before():
    code = mirror(stores="%is_first").replace("%value =", "%is_first = icmp eq i32 %block, 0\n%value =")
    assert list(np.isnan(run(code, ramp(128), blocks=2))) == [False] * 64 + [True] * 64


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_new_memory_is_nan(dtype):
    with emulated() as gpu, gpu.current():
        got = np.zeros(5, dtype)
        gpu.download(got, gpu.allocate(got.nbytes), 0)
    assert np.isnan(got).all()


TWO_BARRIERS = f"""
    %is_low = icmp ult i32 %thread, 32
    br i1 %is_low, label %low, label %high
  low:
    {BARRIER}
    ret void
  high:
    {BARRIER}"""
WIDE = "%at = getelementptr float, ptr {}, i32 {}\n"
WRONG = {
    "thread 40 of 64: a divergent barrier: it has ended": kernel(only_if("icmp ult i32 %thread, 40") + BARRIER),
    "it is at barrier 2, but thread 0 is at barrier 1": kernel(TWO_BARRIERS),
    "an incomplete shuffle.* thread 7 has ended": butterfly([1], prelude=only_if("icmp ne i32 %thread, 7")),
    "an incomplete shuffle.*0xffffffff, but thread (0|32) ": butterfly(
        [1],
        "%mask",
        "%lane = and i32 %thread, 31\n%low = icmp ult i32 %lane, 8\n%mask = select i1 %low, i32 255, i32 -1",
    ),
    "reads lane .* but the shuffle's mask .* lacks one": butterfly([8], "%mask", OWN_EIGHT),
    "mask 0x0000ffff lacks one": butterfly([1], "65535"),
    "misaligned access: byte 8 of an array": kernel(WIDE.format("%x", 2) + "load volatile <4 x float>, ptr %at"),
    "misaligned access: byte 4 of an array": kernel(
        WIDE.format("%y", 1) + "store <2 x float> zeroinitializer, ptr %at"
    ),
    "misaligned access: byte 4 of @shared0": kernel(
        "store <4 x float> zeroinitializer, ptr addrspace(3) getelementptr (float, ptr addrspace(3) @shared0, i32 1)"
    ),
    "out of bounds, to byte 8000 of an array of 256": kernel(WIDE.format("%x", 2000) + "load volatile float, ptr %at"),
    "wrote byte 256 of an array|out of bounds, to byte 256": kernel(WIDE.format("%y", 64) + "store i32 0, ptr %at"),
    "wrote byte -4 of an array|out of bounds, to byte -4": kernel(WIDE.format("%y", -1) + "store i32 0, ptr %at"),
    "byte 256 of @shared0": kernel(
        "%at = getelementptr float, ptr addrspace(3) @shared0, i32 %threads\nstore i32 0, ptr addrspace(3) %at"
    ),
    "raised SIG": kernel("call void @llvm.trap()"),
    "does not know llvm.nvvm.read.ptx.sreg.tid.y": kernel("call i32 @llvm.nvvm.read.ptx.sreg.tid.y()"),
    "49156 bytes of shared memory": mirror().replace("[64 x float]", "[12289 x float]"),
    "takes 3 arguments, and got 2": kernel("", ", i64 %size"),
    "1 blocks of 64 threads": kernel("", attributes='"nvvm.maxntid"="32"'),
}


@both_orders
@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_kernel_is_reported_and_the_next_one_runs(message, reverse):
    with pytest.raises(KernelError, match=message):
        run(WRONG[message], ramp(64), reverse=reverse)
    assert run(mirror(), ramp(64), reverse=reverse)[0] == 63


@pytest.mark.parametrize(("reverse", "index"), [(False, 64), (True, -1)])
def test_each_order_guards_one_end_against_reads(reverse, index):
    with pytest.raises(KernelError, match=f"out of bounds, to byte {4 * index} of"):
        run(kernel(WIDE.format("%x", index) + "load volatile float, ptr %at"), ramp(64), reverse=reverse)


def test_a_read_that_alignment_keeps_from_the_guard_gives_nan():
    code = kernel(WIDE.format("%x", 3) + "%value = load float, ptr %at\nstore float %value, ptr %y")
    assert np.isnan(run(code, ramp(3), threads=1)[0])


@both_orders
def test_a_mask_may_not_name_lanes_that_the_block_lacks(reverse):
    with pytest.raises(KernelError, match="thread 48 has ended or does not exist"):
        run(butterfly([1]), ramp(48), threads=48, reverse=reverse)


@pytest.mark.parametrize(("blocks", "threads"), [(0, 32), (1, 0), (1, 1025), (2**31, 1)])
def test_an_illegal_launch_shape_is_refused(blocks, threads):
    with pytest.raises(KernelError, match=f"{blocks} blocks of {threads} threads"):
        run(kernel(""), ramp(1), blocks, threads)


def test_the_host_may_reach_only_what_is_allocated():
    host = ramp(4)
    with emulated() as gpu:
        with pytest.raises(KernelError, match="not current"):
            gpu.allocate(16)
        with gpu.current():
            address, code = gpu.allocate(12), gpu.kernel(gpu.load("", kernel("")), "kernel0")
            with pytest.raises(KernelError, match="an upload reaches 16 bytes"):
                gpu.upload(address, host, 0)
            with pytest.raises(KernelError, match="kernel0 reaches"):
                gpu.launch(code, 1, 1, [address, host.ctypes.data], 0)
            gpu.free(address)
            with pytest.raises(KernelError, match="a clear reaches"):
                gpu.clear(address, 4, 0)
            with pytest.raises(KernelError, match="not allocated"):
                gpu.free(address)


def test_the_process_gets_its_signal_handlers_back():
    def handler():
        action = threads._Sigaction()
        ctypes.CDLL(None).sigaction(11, None, ctypes.byref(action))
        return action.handler

    before = handler()
    with pytest.raises(KernelError):
        run(WRONG["raised SIG"], ramp(64))
    assert handler() == before


# Products


@pytest.mark.gpu
@pytest.mark.parametrize("transposed", [(False, False), (True, False), (False, True), (True, True)])
@pytest.mark.parametrize(("dtype", "result"), [("float16", "float32"), ("float32", "float32"), ("float64", "float64")])
def test_a_product_is_column_major(dtype, result, transposed, rng):
    a, b = (rng.integers(-9, 9, 80).astype(dtype) for _ in "ab")
    want = np.full(40, np.nan, result)
    with gpu_under_test() as gpu:
        *_, got = perform(gpu, kernel(""), [product(dtype, result, transposed)], a, b, want)
    for at, i, j in np.ndindex(2, 3, 4):
        row = [a[2 + 40 * at + (k + 6 * i if transposed[0] else i + 6 * k)] for k in range(5)]
        column = [b[j + 7 * k if transposed[1] else k + 7 * j] for k in range(5)]
        want[1 + 20 * at + i + 4 * j] = np.dot(row, column)
    np.testing.assert_array_equal(got, want)


@pytest.mark.gpu
def test_a_product_does_not_round_to_tf32():
    a, n = np.full(256 * 256, 1 + 2**-12, np.float32), 256
    square = [Matrices(array, "float32", 0, n, 0) for array in range(3)]
    with gpu_under_test() as gpu:
        *_, got = perform(gpu, kernel(""), [Gemm(*square, n, n, n, 1)], a, np.eye(n, dtype=np.float32), 0 * a)
    np.testing.assert_array_equal(got, a)


GOOD = product()
WRONG_PRODUCTS = {
    "leading dimension of a is 2": replace(GOOD, a=replace(GOOD.a, leading=2)),
    "leading dimension of a is 4, below its 5": replace(GOOD, a=replace(GOOD.a, leading=4, transposed=True)),
    "leading dimension of c": replace(GOOD, c=replace(GOOD.c, leading=2)),
    "operand b of a product reaches": replace(GOOD, b=replace(GOOD.b, offset=55)),
    "float32 by float32 into float16": product(result="float16"),
    "int32 by int32": product("int32", "int32"),
    "extent below 1": replace(GOOD, k=0),
    "transpose its result": replace(GOOD, c=replace(GOOD.c, transposed=True)),
    "overlaps an operand": replace(GOOD, c=replace(GOOD.c, array=0)),
    "results of a batch of products overlap": replace(GOOD, c=replace(GOOD.c, batch_stride=2)),
}


@pytest.mark.parametrize("message", WRONG_PRODUCTS)
def test_a_wrong_product_is_refused(message):
    with emulated() as gpu, pytest.raises(KernelError, match=message):
        perform(gpu, kernel(""), [WRONG_PRODUCTS[message]], ramp(80), ramp(80), ramp(80))


# PTX


def test_ptx_that_calls_an_unknown_function_is_refused():
    code = kernel("%value = call float @llvm.nvvm.misspelt(i32 %i)\nstore float %value, ptr %y")
    with pytest.raises(RuntimeError, match=r"calls llvm\.nvvm\.misspelt"):
        ptx.compiled(f"{code}\ndeclare float @llvm.nvvm.misspelt(i32)", machine.gpu())


def test_ptx_rounds_a_product_before_it_is_added():
    body = "%a = load float, ptr %x\n%b = fmul float %a, %a\n%c = fadd float %b, %a\n%d = fdiv float %c, %a\n"
    text = ptx.compiled(kernel(body + "store float %d, ptr %y"), machine.gpu())
    assert all(f"{name}.rn.f32" in text for name in ("mul", "add", "div"))


@pytest.mark.gpu
@pytest.mark.parametrize(("count", "is_optimised"), [(100, True), (400, False)])
def test_a_kernel_with_very_many_products_is_left_to_the_driver_to_optimise(count, is_optimised):
    products = "".join(f"%p{n + 1} = mul i64 %p{n}, %p0\n" for n in range(count))
    code = kernel(f"{products}store i64 %p{count}, ptr %y", ", i64 %p0")
    text = ptx.compiled(code, machine.gpu())
    assert ("st.global" in text) == is_optimised and assemble(text, "sm_80")
    assert run(code, np.uint64([0]), threads=1, sizes=(3,), on=gpu_under_test)[0] == pow(3, count + 1, 2**64)


def test_ptxas_reports_spills_and_refuses_what_is_not_ptx():
    loads = "".join(f"%v{n} = load volatile <4 x float>, ptr %x\n" for n in range(70))
    stores = "".join(f"store volatile <4 x float> %v{n}, ptr %y\n" for n in range(70))
    greedy, frugal = (assemble(ptx.compiled(ir, machine.gpu()), "sm_90") for ir in (kernel(loads + stores), mirror()))
    assert greedy["kernel0"].spills > 0 == frugal["kernel0"].spills
    assert (greedy["kernel0"].most_threads, frugal["kernel0"].most_threads) == (256, 1024)
    with pytest.raises(AssertionError, match="ptxas refused"):
        assemble(ptx.compiled(mirror(), machine.gpu()).replace("ret;", "rot;"), "sm_80")

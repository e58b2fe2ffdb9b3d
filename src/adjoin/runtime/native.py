"""From LLVM IR to object code, and from object code to addresses in this process."""

from __future__ import annotations

import ctypes
import functools
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import llvmlite.binding as llvm

from adjoin import system
from adjoin.machine import Cpu, Machine
from adjoin.runtime import coff

# llvmlite holds this lock during every call into LLVM. A child forked while another thread held it
# would inherit it locked, and LLVM's state half changed.
_LLVM_LOCK = llvm.ffi.lib._lock
system.at_fork(before=_LLVM_LOCK.__enter__, after_in_parent=_LLVM_LOCK.__exit__, after_in_child=_LLVM_LOCK.__exit__)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put Ctrl-C off until the end. Inside llvmlite it could leave the lock held, or a module without its context."""
    handler, frames = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    try:
        signal.signal(signal.SIGINT, lambda _, frame: frames.append(frame))
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if frames:
            handler(signal.SIGINT, frames.pop())


def object_code(llvm_ir: str, machine: Machine, *, optimize: bool = True) -> bytes:
    """Compile a module, with or without the back end's optimisation. Invalid IR is a RuntimeError."""
    return bytes(_emitted(llvm.TargetMachine.emit_object, llvm_ir, machine, optimize, ()))


class Compiler(ExitStack):
    """Compiles the modules of one library on up to `threads` threads, while the caller goes on: LLVM needs no GIL.

    From the first module to the end of its `with`, Ctrl-C waits, and so does any other user of LLVM.
    """

    def __init__(self, machine: Machine, threads: int) -> None:
        super().__init__()
        self._machine, self._threads = machine, threads
        self._emissions: list[_Emission] = []
        self._running: list[threading.Thread] = []
        self._idle = queue.LifoQueue[llvm.TargetMachine]()
        self._disabled: set[str] = set()

    def start(self, llvm_ir: str) -> None:
        if not self._emissions:
            self.enter_context(uninterrupted())
            self.enter_context(_LLVM_LOCK)
        if harmful := _harmful_passes(llvm_ir, self._machine) - self._disabled:
            self._wait()  # or the code would depend on how far the other threads had come
            self.enter_context(_without_passes(harmful))
            self._disabled |= harmful
        self._emissions.append(emission := _Emission(self.enter_context(_parsed(llvm_ir, self._target(0))), self))
        self.callback(self._wait)
        if self._threads == 1:
            return emission.run(self._target(0))
        if len(self._emissions) <= self._threads:
            self._idle.put(self._target(len(self._emissions)))
        thread = threading.Thread(target=self._run, args=[emission], name="adjoin compiler")
        try:
            thread.start()
        except RuntimeError:  # Python may start no thread once it has begun to exit
            return self._run(emission)
        self._running.append(thread)

    def codes(self) -> list[bytes]:
        self._wait()
        return [emission.code() for emission in self._emissions]

    def _wait(self) -> None:
        while self._running:
            self._running.pop().join()

    def _target(self, thread: int) -> llvm.TargetMachine:
        return _target_machine(self._machine.triple, self._machine.cpu, self._machine.features, 2, thread)

    def _run(self, emission: _Emission) -> None:
        target = self._idle.get()
        try:
            emission.run(target)
        finally:
            self._idle.put(target)


class _Emission:
    """llvmlite's lock would make the threads take turns. LLVM needs only that each has its own context and target."""

    def __init__(self, module: llvm.ModuleRef, stack: ExitStack) -> None:
        self._module, self._error, self._buffer = module, stack.enter_context(llvm.ffi.OutputString()), None
        stack.callback(lambda: self._buffer and llvm.ffi.lib.LLVMPY_DisposeMemoryBuffer(self._buffer))

    def run(self, target: llvm.TargetMachine) -> None:
        self._buffer = llvm.ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(target, self._module, True, self._error)

    def code(self) -> bytes:
        if not self._buffer:
            raise RuntimeError(str(self._error))
        lib = llvm.ffi.lib
        return ctypes.string_at(lib.LLVMPY_GetBufferStart(self._buffer), lib.LLVMPY_GetBufferSize(self._buffer))


def assembly(llvm_ir: str, machine: Machine, *, optimize: bool = True, without: Iterable[str] = ()) -> str:
    """The instructions that `object_code` gives, as text. `without` names more of LLVM's passes to leave out."""
    return str(_emitted(llvm.TargetMachine.emit_assembly, llvm_ir, machine, optimize, without))


class Library:
    """Object code for the host, loaded. It may call libc and CPython. Its addresses are valid while it lives."""

    @uninterrupted()
    def __init__(self, *codes: bytes, imports: Mapping[str, int] | None = None, keeps: object = None) -> None:
        self._kept = keeps  # what owns the memory at the imported addresses
        self._image = (coff.Image if sys.platform == "win32" else _LinkedByLlvm)(codes, imports or {})

    def address(self, symbol: str) -> int:
        """Where `symbol` is. A RuntimeError if it is missing, or if the code needs a symbol that is."""
        return self._image.address(symbol)


class _LinkedByLlvm:
    def __init__(self, codes: Sequence[bytes], imports: Mapping[str, int]) -> None:
        _initialize_host_target()
        # A linker of its own, since a linker frees nothing until it dies. JITLink puts all sections in
        # one allocation, which the small code model needs.
        self._linker = llvm.create_lljit_compiler(use_jit_link=True)
        library = llvm.JITLibraryBuilder().add_current_process()
        for code in codes:
            library.add_object_img(code)
        for symbol, address in imports.items():
            library.import_symbol(symbol, address)
        # Dropping any one tracker unloads all the code, so even those of racing look-ups are kept.
        self._trackers = [library.link(self._linker, "all")]
        self._addresses: dict[str, int] = {}

    def address(self, symbol: str) -> int:
        if symbol not in self._addresses:
            with uninterrupted():
                tracker = self._linker.lookup("all", symbol)
                self._trackers.append(tracker)
            self._addresses[symbol] = tracker[symbol]
        return self._addresses[symbol]


@uninterrupted()
def _emitted(emit: Callable[..., Any], llvm_ir: str, machine: Machine, optimize: bool, without: Iterable[str]) -> Any:
    target = _target_machine(machine.triple, machine.cpu, machine.features, 2 if optimize else 0, 0)
    with _parsed(llvm_ir, target) as module, _without_passes(_harmful_passes(llvm_ir, machine).union(without)):
        return emit(target, module)


@contextmanager
def _parsed(llvm_ir: str, target: llvm.TargetMachine) -> Iterator[llvm.ModuleRef]:
    # A context keeps every type and constant that it has ever seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(llvm_ir, context) as module:
        module.triple = target.triple
        module.data_layout = str(target.target_data)
        module.verify()
        # A pass builder keeps pointers into the run that it served, so it cannot serve another.
        with llvm.create_pipeline_tuning_options() as options, llvm.create_pass_builder(target, options) as builder:
            _passes().run(module, builder)
        yield module


def _harmful_passes(llvm_ir: str, machine: Machine) -> set[str]:
    harmful = {
        # Loop strength reduction would take a quarter of the time, or more with symbolic sizes. The emitter does it.
        "lsr": isinstance(machine, Cpu),
        # It folds a masked load into a masked operation, which a later pass may unfold into a load with no mask.
        "peephole": machine.has("avx512f") and "@llvm.masked.load" in llvm_ir,
    }
    return {name for name, is_harmful in harmful.items() if is_harmful}


@contextmanager
def _without_passes(names: set[str]) -> Iterator[None]:
    # An option holds for the whole process, so no other thread may compile until it is reset.
    with _LLVM_LOCK:
        try:
            for name in names:
                llvm.set_option("adjoin", f"-disable-{name}=true")
            yield
        finally:
            for name in names:
                llvm.set_option("adjoin", f"-disable-{name}=false")


@functools.cache
def _passes() -> llvm.ModulePassManager:
    """Only the pass that moves allocas into registers: the rest of the middle end gains nothing on our IR."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    return passes


@functools.lru_cache(maxsize=32)
def _target_machine(triple: str, cpu: str, features: str, level: int, thread: int) -> llvm.TargetMachine:
    # Setting up every target takes several times as long as compiling a small kernel.
    if triple.partition("-")[0] == llvm.get_process_triple().partition("-")[0]:
        _initialize_host_target()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    # In the small code model a constant is an operand; in the default one its address takes a register.
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, level, reloc="pic", codemodel="small")


@functools.cache
def _initialize_host_target() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()

"""Huawei's device library, compiled for the host a function at a time.

Each of its instructions becomes a call of `Core.execute`. Its pointers into UB and GM are the device's addresses, so
each scalar read or write through one first asks `Core.scalar` where those bytes are.
"""

import ctypes
import functools
import re
import struct

import llvmlite.binding as llvm

from adjoin.ascend.compiler import package_folder
from tests.support.ascend.memory import Fault

_FORMATS = {"half": "e", "float": "f", "ptr": "Q", "i1": "B", "i8": "B", "i16": "H", "i32": "I", "i64": "Q"}
_SYMBOL = re.compile(r"@([\w.]+)")
_FOR_THE_DEVICE = re.compile(
    r",? ![\w.]+ !\d+| #\d+| comdat(?:\(\S+\))?| (?:linkonce_odr|weak_odr|internal|dso_local)\b"
)
_ACCESS = re.compile(r"^(  (?:%\S+ = load|store) (?:volatile )?(\w+)[^,]*), ptr addrspace\(([16])\) (%[\w.]+)", re.M)

_FIELD = re.compile(r"^(  \S+ = getelementptr inbounds %struct.memref_t\S*, ptr) (%\d+)", re.M)
# Some functions read the description of a scratch buffer even through a null pointer, and then ignore what they read.
_OUR_OWN = {
    "no_scratch": "@no_scratch = private global [16 x i64] zeroinitializer",
    "readable": """define ptr @readable(ptr %memref) {
        %is_missing = icmp eq ptr %memref, null
        %result = select i1 %is_missing, ptr @no_scratch, ptr %memref
        ret ptr %result
    }""",
}


@functools.cache
def _source():
    """The types, and the text of each function and variable. Printing them one by one would take far longer."""
    # The loads of meta_op.aiv.c220.bc take one more argument than this compiler passes.
    text = str(llvm.parse_bitcode((package_folder() / "lib" / "meta_op.aiv.bc").read_bytes()))
    head, *functions = re.split(r"\n(?=define |declare )", text)
    parts = [
        part[: part.index("\n}\n") + 2] if part.startswith("define") else part.split("\n")[0] for part in functions
    ]
    parts += re.findall(r"^@.*", head, re.M)
    return "\n".join(re.findall(r"^%.*", head, re.M)), {_SYMBOL.search(part)[1]: part for part in parts}


def _signature(text):
    """The result's type and the parameters' types."""
    result, parameters = re.match(r"\w+ (.*?) @[\w.]+\((.*)\)", text.split("\n")[0]).groups()
    kind = re.compile(r"ptr(?: addrspace\(\d+\))?|\b(?:void|half|float|bfloat|i\d+)\b")
    return kind.search(result)[0], [kind.search(one)[0] for one in parameters.split(", ") if one]


def _layout(types):
    """Arguments pass between Python and the library in slots of eight bytes."""
    codes = [_FORMATS[one.split()[0]] for one in types]
    return struct.Struct("<" + "".join(f"{code}{8 - struct.calcsize(code)}x" for code in codes))


class _Library:
    def __init__(self):
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine(llvm.get_host_cpu_name(), opt=0, jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._callback = ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64, ctypes.c_void_p)(self._answer)
        self._declarations, self._requests, self._entries = {}, [], {}
        self._nowhere = ctypes.create_string_buffer(8)
        self._core = self._error = None

    def call(self, core, name, args):
        """`args` are numbers, and for each memref the list of numbers that describes it."""
        if name not in self._entries:
            self._entries[name] = self._compile(f"_mlir_ciface_{name}")
        entry, types = self._entries[name]
        if name.startswith("copy_ubuf_to_ubuf"):  # the compiler passes a padding, which the library does not take
            args = args[:2]
        if len(args) != len(types):
            raise Fault(f"{name} takes {len(types)} arguments, but is given {len(args)}")
        kept, values = [], []
        for value, kind in zip(args, types, strict=True):
            if kind == "ptr":
                kept.append((ctypes.c_int64 * len(value))(*value))
                value = ctypes.addressof(kept[-1])
            values.append(int(value) % 2 ** int(kind[1:]) if kind[0] == "i" else value)
        self._core, self._error = core, None
        entry(_layout(types).pack(*values))
        if self._error:
            raise self._error

    def _answer(self, number, slots):
        """No exception can pass through the library, so after one it runs on to its end with no effect."""
        name, layout = self._requests[number]
        try:
            if not self._error:
                args = layout.unpack(ctypes.string_at(slots, layout.size))
                if name == "scalar":
                    return self._core.scalar(*args).ctypes.data
                return self._core.execute(name, *args) or 0
        except BaseException as error:
            self._error = error
        return ctypes.addressof(self._nowhere) if name == "scalar" else 0

    def _compile(self, root):
        types, parts = _source()
        if root not in parts:
            raise Fault(f"the device library has no {root}")
        _, parameters = _signature(parts[root])
        texts, waiting = {}, [root]
        while waiting:
            if (name := waiting.pop()) not in texts:
                texts[name] = self._declarations.get(name) or self._for_the_host(name, parts.get(name))
                waiting += _SYMBOL.findall(texts[name])
        loads = [
            f"%s{at} = getelementptr i64, ptr %slots, i64 {at}\n%a{at} = load {kind}, ptr %s{at}"
            for at, kind in enumerate(parameters)
        ]
        passed = ", ".join(f"{kind} %a{at}" for at, kind in enumerate(parameters))
        entry = [f"define void @enter.{root}(ptr %slots) {{", *loads, f"call void @{root}({passed})", "ret void\n}"]
        text = "\n".join([types, *texts.values(), *entry]).replace("@llvm.hivm.", "@hivm.")
        self._engine.add_module(llvm.parse_assembly(text))
        self._engine.finalize_object()
        for name, text in texts.items():
            if text.startswith("define"):
                self._declarations[name] = "declare" + text[len("define") : text.index(" {\n")]
        return ctypes.CFUNCTYPE(None, ctypes.c_char_p)(self._engine.get_function_address(f"enter.{root}")), parameters

    def _for_the_host(self, name, text):
        if name in _OUR_OWN:
            return _OUR_OWN[name]
        if name.startswith("scalar."):
            return self._request(name, "scalar", "ptr", ["i64", f"ptr addrspace({name[-1]})", "i64", "i64"])
        if name.startswith("llvm.hivm."):
            return self._request(name, name.removeprefix("llvm.hivm."), *_signature(text))
        if text.startswith("declare") and not name.startswith("llvm."):  # an error only if it is reached
            return self._request(name, name, _signature(text)[0], [])
        if text.startswith("@"):
            return re.sub(
                r"= (?:private |internal |linkonce_odr )?",
                "= private ",
                re.sub(r"dso_local |, comdat.*", "", text),
                count=1,
            )
        text = _FIELD.sub(
            lambda m: f"  %safe.{m.start()} = call ptr @readable(ptr {m[2]})\n{m[1]} %safe.{m.start()}", text
        )
        return _ACCESS.sub(_checked_access, _FOR_THE_DEVICE.sub("", text))

    def _request(self, symbol, name, result, types):
        """A function that passes its arguments to `_answer`."""
        self._requests.append((name, _layout(types)))
        parameters = ", ".join(f"{kind} %a{at}" for at, kind in enumerate(types))
        lines = [f"define {result} @{symbol}({parameters}) {{", f"%slots = alloca i64, i64 {len(types)}"]
        for at, kind in enumerate(types):
            lines += [f"%s{at} = getelementptr i64, ptr %slots, i64 {at}", f"store {kind} %a{at}, ptr %s{at}"]
        callback = f"inttoptr (i64 {ctypes.cast(self._callback, ctypes.c_void_p).value} to ptr)"
        call = f"call {result} {callback}(i64 {len(self._requests) - 1}, ptr %slots)"
        lines += [call, "ret void"] if result == "void" else [f"%result = {call}", f"ret {result} %result"]
        return "\n".join([*lines, "}"])


def _checked_access(match):
    operation, kind, space, pointer = match.groups()
    size = 2 if kind == "bfloat" else struct.calcsize(_FORMATS[kind])
    found, is_write = f"%host.{match.start()}", int(operation.startswith("  store"))
    asked = f"@scalar.{space}(i64 {space}, ptr addrspace({space}) {pointer}, i64 {size}, i64 {is_write})"
    return f"  {found} = call ptr {asked}\n{operation}, ptr {found}"


library = functools.cache(_Library)

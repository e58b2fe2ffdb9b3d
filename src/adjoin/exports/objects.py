"""Puts an export's variants, its entries and a thread pool into one object file."""

from __future__ import annotations

import gc
import re
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from typing import Any

from numpy.typing import NDArray

from adjoin.codegen import cpu
from adjoin.codegen.module import METADATA
from adjoin.exports import entries, stored
from adjoin.exports.failures import Failures, failures_of
from adjoin.exports.interface import Interface
from adjoin.exports.processors import Processor
from adjoin.exports.variants import Variant, variants_of
from adjoin.ir import memo, printer
from adjoin.runtime import native, support

# C has no Ctrl-C to watch for. `adjoin.load` points the flag at the runtime's, and does the watching.
_UNWATCHED = """@never = private constant i1 false
@{prefix}_stop_flag = global ptr @never
define internal void @nothing() nounwind {{
  ret void
}}
"""
# Workers must not outlive a library that is unloaded. llvmlite would put a destructor where some linkers ignore it.
# Linkers keep this section unasked. With `@llvm.used`, a target machine would remember the global's address, and mark
# whatever a later module has there, so that two exports of one function could differ.
_AT_UNLOAD = '@at_unload = internal global ptr @release, section ".fini_array", align 8\n'


@memo.forgetting()
def object_file(interface: Interface, processor: Processor, prefix: str) -> bytearray:
    """Its only global symbols start with `prefix`, so any number can be linked together."""
    gc.collect()  # the terms of an index are ordered by age, so what earlier plans left behind would change the code
    machine, baseline = processor.machine, processor.baseline
    variants = variants_of(interface.program, interface.example, machine)
    measures = entries.measures_of(interface, variants)
    failures = failures_of(interface, processor, measures)
    is_watched = any(variant.module.has_while_loop for variant in variants)
    manifest = _manifest(interface, processor, prefix, failures) | {"has_while_loop": is_watched}
    block = stored.Block(manifest, [array for variant in variants for array in variant.constants.values()])

    def address(array: NDArray[Any]) -> str:
        return f"getelementptr (i8, ptr @block, i64 {block.offsets[id(array)]})"

    around = [
        f"%Measures = type [{len(measures)} x i64]\n",
        support.pool_source(machine),
        _text("entry.ll"),
        _instructions_check(processor),
        _UNWATCHED.format(prefix=prefix),
        _AT_UNLOAD if machine.system == "linux" else "",
        _tables(interface, failures),
        block.definition("@block"),
        entries.measure(interface, measures, failures, baseline),
        entries.invoke(interface, variants, failures, address, baseline),
        *entries.public(interface, prefix, baseline),
    ]
    kernels = [_renamed(variant, f"v{number}.", prefix, address) for number, variant in enumerate(variants)]
    llvm_ir = "".join(
        [
            _with_attributes(around, f'"target-cpu"="{machine.cpu}" "target-features"=""'),
            _with_attributes(kernels, f'"tune-cpu"="{processor.name}"' if processor.name != "aarch64" else ""),
            METADATA,
        ]
    )
    return block.filled(native.object_code(llvm_ir, machine))


def _text(file: str) -> str:
    return (resources.files(__package__) / file).read_text(encoding="utf-8")


def _with_attributes(texts: Iterable[str], attributes: str) -> str:
    return "".join(texts).replace(" nounwind {\n", f" nounwind {attributes} {{\n")


def _renamed(variant: Variant, own: str, prefix: str, address: Callable[[NDArray[Any]], str]) -> str:
    """Its definitions, all internal and under names that start with `own`."""
    outside = {cpu.symbol(slot): address(array) for slot, array in variant.constants.items() if slot < 0}
    outside |= {"stop_flag": f"@{prefix}_stop_flag", "adjoin_watch": "@nothing", "adjoin_unwatch": "@nothing"}
    text = support.internal(variant.module.definitions())
    return re.sub(r"@(?!llvm\.)([\w.]+)", lambda found: outside.get(found[1], f"@{own}{found[1]}"), text)


def _rows(name: str, kind: str, element: str, rows: Sequence[Sequence[int]]) -> str:
    listed = (f"{kind} {{ {', '.join(f'{element} {value}' for value in row)} }}" for row in rows)
    return f"{name} = internal constant [{len(rows)} x {kind}] [{', '.join(listed)}]\n"


def _instructions_check(processor: Processor) -> str:
    if not processor.features:
        return "define internal i1 @has_instructions() nounwind {\n  ret i1 true\n}\n"
    needs = _rows("@needs", "%Bits", "i32", [*processor.cpuid_bits, (0, 0, 0, 0)])
    return f"{_text('cpuid.ll')}{needs}@saved_registers = internal constant i32 {processor.saved_registers}\n"


def _tables(interface: Interface, failures: Failures) -> str:
    messages = ["the call succeeded.", *(failure.message for failure in failures.all)]
    lines = [
        f"@array_count = internal constant i64 {len(interface.arrays)}\n",
        _rows("@arrays", "%Array", "i64", entries.array_table(interface)),
        f"@message_count = internal constant i64 {len(messages)}\n",
        f"@messages = internal constant [{len(messages)} x ptr] ",
        f"[{', '.join(f'ptr @message{code}' for code in range(len(messages)))}]\n",
    ]
    for code, message in enumerate(messages):
        data = message.replace("\0", "\\0").encode(errors="backslashreplace") + b"\0"
        escaped = "".join(f"\\{byte:02X}" for byte in data)
        lines.append(f'@message{code} = private constant [{len(data)} x i8] c"{escaped}"\n')
    return "".join(lines)


def _manifest(interface: Interface, processor: Processor, prefix: str, failures: Failures) -> dict[str, Any]:
    """Every later release must be able to read this, so a change to it needs a new version."""
    # The solver's arguments are the first of the arrays.
    sources = interface.program.solver.sources.items()
    return {
        "title": interface.title,
        "prefix": prefix,
        "architecture": "x86-64" if processor.machine.is_x86 else "aarch64",
        "system": processor.machine.system,
        "features": processor.features,
        "parameters": interface.parameters,
        "fixed": interface.fixed,
        "arrays": [
            {
                "name": array.name,
                "part": array.part,
                "role": array.role,
                "dtype": array.dtype,
                "shape": [*map(printer.show, array.shape)],
            }
            for array in interface.arrays
        ],
        "sizes": [{"name": printer.show(var), "array": array, "axis": axis} for var, (array, axis) in sources],
        "result": interface.result,
        "failures": [{"kind": failure.kind, "message": failure.message} for failure in failures.all],
    }

"""From LLVM IR to PTX, which the driver translates for its GPU."""

from __future__ import annotations

import re

from adjoin.machine import Machine
from adjoin.runtime import cache, native

# For a GPU, LLVM compares the products of sizes and indices in a kernel with each other, and no option turns that off.
# With 800 of them it takes a minute. Past this many, the optimising is left to the driver.
_MOST_SYMBOLIC_PRODUCTS = 300
_MOST_REDUCED = 500  # in a module. With thousands, loop strength reduction takes minutes to regroup the addresses
_EXTERNAL = re.compile(r"^\.extern\s+\.func\s+(?:\([^)]*\)\s*)?([\w$.]+)", re.MULTILINE)


def compiled(llvm_ir: str, machine: Machine) -> str:
    return cache.fetch(llvm_ir, machine, lambda: _emitted(llvm_ir, machine).encode()).decode()


def _emitted(llvm_ir: str, machine: Machine) -> str:
    products = [function.count("= mul i64 %") for function in llvm_ir.split("\ndefine ")]
    optimize = max(products) <= _MOST_SYMBOLIC_PRODUCTS
    ptx = native.assembly(llvm_ir, machine, optimize=optimize, without=["lsr"] * (sum(products) > _MOST_REDUCED))
    # LLVM makes a call of an intrinsic that it does not know, and no library is linked on the GPU.
    if names := _EXTERNAL.findall(ptx):
        raise RuntimeError(f"the PTX calls {', '.join(names)}, which it does not define. This is a bug in Adjoin.")
    return ptx

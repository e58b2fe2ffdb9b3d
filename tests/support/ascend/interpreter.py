"""Runs a function of a lowered module: its loops, scalar arithmetic and views. Calls go to the device library."""

import math
import operator
import re
from typing import NamedTuple

import numpy as np

from tests.support.ascend.core import COUNTING, UB
from tests.support.ascend.library import library
from tests.support.ascend.memory import PIPES

_DYNAMIC = -(2**63)
_DTYPES = {"f16": "f2", "f32": "f4", "i1": "u1", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8"}


def _quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ARITHMETIC = {
    **dict.fromkeys(["addi", "addf"], operator.add),
    **dict.fromkeys(["subi", "subf"], operator.sub),
    **dict.fromkeys(["muli", "mulf"], operator.mul),
    **dict.fromkeys(["index_cast", "index_castui", "extui", "extsi", "sitofp", "extf", "truncf"], lambda x: x),
    "divf": operator.truediv,
    "divsi": _quotient,
    "remsi": lambda a, b: a - b * _quotient(a, b),
    "ceildivsi": lambda a, b: -(-a // b),
    "minsi": min,
    "maxsi": max,
    "minimumf": np.minimum,
    "maximumf": np.maximum,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "select": lambda condition, a, b: a if condition else b,
    "absf": abs,
    "sqrt": np.sqrt,
}
_PREDICATES = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]


class View(NamedTuple):
    """A memref. Its offset and strides count elements."""

    space: int
    address: int
    dtype: np.dtype
    offset: int
    sizes: tuple
    strides: tuple

    @staticmethod
    def whole(space, address, dtype, sizes):
        strides = [math.prod(sizes[at + 1 :]) for at in range(len(sizes))]
        return View(space, address, np.dtype(dtype), 0, tuple(sizes), tuple(strides))

    def descriptor(self):
        return [self.address, self.address, self.offset, *self.sizes, *self.strides]


class Interpreter:
    def __init__(self, core):
        self.core, self.values = core, {}

    def run(self, region, args):
        """Gives what the region returns or yields."""
        self.values.update(zip(region.arguments, args, strict=True))
        *body, last = region.operations
        for operation in body:
            results = self._evaluate(operation, *[self.values[name] for name in operation.operands])
            if operation.results:
                results = results if isinstance(results, list) else [results]
                self.values.update(zip(operation.results, results, strict=True))
        return [self.values[name] for name in last.operands]

    def _evaluate(self, operation, *args):
        dialect, _, name = operation.name.partition(".")
        match dialect, name:
            case "arith" | "math", _:
                return _scalar(operation, name, args)
            case "memref", _:
                return self._memref(operation, name, args)
            case "hivm", _:
                return self._device(operation, name.removeprefix("hir."), args)
            case "scf", "for":
                carried = list(args[3:])
                for step in range(*args[:3]):
                    carried = self.run(operation.regions[0], [step, *carried])
                return carried
            case "scf", "if":
                branch = operation.regions[0 if args[0] else 1]
                return self.run(branch, []) if branch.operations else []
            case "func", "call":
                passed = [value.descriptor() if isinstance(value, View) else value for value in args]
                library().call(self.core, operation.find(r"callee = @(\w+)"), passed)
            case "annotation", "mark":
                pass
            case _:
                raise NotImplementedError(operation.name)

    def _device(self, operation, name, args):
        match name:
            case "get_block_idx":
                return self.core.number
            case "pointer_cast":
                return _typed_view(operation, UB, args[0], args[1:])
            case "set_mask_norm":
                self.core.control &= ~(1 << COUNTING)
            case "pipe_barrier":
                self.core.order.barrier(PIPES[operation.find(r"PIPE_(\w+)")])
            case "set_flag" | "wait_flag":
                pipes = [PIPES[operation.find(rf"{end}_pipe = #hivm.pipe<PIPE_(\w+)")] for end in ("set", "wait")]
                getattr(self.core.order, name)(*pipes, args[0] if args else int(operation.find(r"EVENT_ID(\d)")))
            case _:
                raise NotImplementedError(operation.name)

    def _memref(self, operation, name, args):
        view = args[name == "store"]
        match name:
            case "cast":
                return view
            case "dim":
                return view.sizes[args[1]]
            case "view":
                return _typed_view(operation, view.space, view.address + args[1], args[2:])
            case "extract_strided_metadata":
                return [view._replace(offset=0, sizes=(), strides=()), view.offset, *view.sizes, *view.strides]
            case "reinterpret_cast":
                given = iter(args[1:])
                [offset], sizes, strides = (
                    tuple(next(given) if number == _DYNAMIC else number for number in operation.numbers(part))
                    for part in ("static_offsets", "static_sizes", "static_strides")
                )
                return view._replace(offset=offset, sizes=sizes, strides=strides)
            case "load":
                value = self._element(view, args[1:], False)[0]
                return value if view.dtype.kind == "f" else int(value)
            case "store":
                self._element(view, args[2:], True)[0] = args[0]
            case _:
                raise NotImplementedError(operation.name)

    def _element(self, view, indices, is_write):
        place = view.offset + sum(map(operator.mul, indices, view.strides))
        size = view.dtype.itemsize
        return self.core.scalar(view.space, view.address + place * size, size, is_write).view(view.dtype)


def _typed_view(operation, space, address, dynamic):
    """A contiguous view of the type that the operation gives."""
    *sizes, kind = re.match(r"memref<([\w?]+)", operation.result_type)[1].split("x")
    given = iter(dynamic)
    return View.whole(space, address, _DTYPES[kind], [next(given) if size == "?" else int(size) for size in sizes])


def _scalar(operation, name, args):
    kind = operation.result_type
    if name == "constant":
        text = operation.find(r"value = ([^ }]+)")
        if kind[0] == "f" and text.startswith("0x"):
            return np.array(int(text, 16), _DTYPES[kind].replace("f", "u")).view(_DTYPES[kind])[()]
        value = text == "true" if kind == "i1" else float(text) if kind[0] == "f" else int(text)
    elif name == "cmpi":
        value = _PREDICATES[int(operation.find(r"predicate = (\d+)"))](*args)
    elif name in _ARITHMETIC:
        with np.errstate(all="ignore"):
            value = _ARITHMETIC[name](*args)
    else:
        raise NotImplementedError(operation.name)
    return np.dtype(_DTYPES[kind]).type(value) if kind[0] == "f" else value

"""The text of one MLIR function on tensors. Equal operations are written once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Shape = tuple[int, ...]
# Each kernel is a module of its own, after this line. In a module with several, Huawei's pass that forwards stores to
# loads keeps pointers from one function to the next, and now and then gives a load another's value. All kernels have
# one name, so that the compiler refuses them together.
SEPARATOR = "\n// -----\n"
_ENTRY = "hacc.entry, hacc.function_kind = #hacc.function_kind<DEVICE>"


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor. Its operators are those of floats."""

    function: Function
    name: str
    shape: Shape
    element: str  # such as "f32"

    @property
    def type(self) -> str:
        return _tensor(self.shape, self.element)

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.function.constant(other, self.shape, self.element)

    def apply(self, operation: str, *others: Value | float) -> Value:
        operands = ", ".join(self.like(one).name for one in (self, *others))
        return self.function.add(f"{operation} {operands} : {self.type}", self.shape, self.element)

    def compare(self, predicate: str, other: Value | float) -> Value:
        text = f"arith.cmpf {predicate}, {self.name}, {self.like(other).name} : {self.type}"
        return self.function.add(text, self.shape, "i1")

    def select(self, then: Value | float, otherwise: Value | float) -> Value:
        """A number takes the type of the other branch, or of two numbers float32."""
        element = next((one.element for one in (then, otherwise) if isinstance(one, Value)), "f32")
        a, b = (
            one if isinstance(one, Value) else self.function.constant(one, self.shape, element)
            for one in (then, otherwise)
        )
        text = f"arith.select {self.name}, {a.name}, {b.name} : {self.type}, {a.type}"
        return self.function.add(text, self.shape, element)

    def convert(self, operation: str, element: str) -> Value:
        text = f"arith.{operation} {self.name} : {self.type} to {_tensor(self.shape, element)}"
        return self.function.add(text, self.shape, element)

    def __add__(self, other: Value | float) -> Value:
        return self.apply("arith.addf", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.apply("arith.subf", other)

    def __mul__(self, other: Value | float) -> Value:
        return self.apply("arith.mulf", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.apply("arith.divf", other)

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self


class Function:
    def __init__(self) -> None:
        self._arguments: list[Value] = []
        self._names: dict[str, str] = {}  # of each operation, by its text
        self._constants: dict[str, float] = {}

    def argument(self, shape: Shape, element: str) -> Value:
        self._arguments.append(Value(self, f"%arg{len(self._arguments)}", shape, element))
        return self._arguments[-1]

    def add(self, text: str, shape: Shape, element: str) -> Value:
        return Value(self, self._name(text), shape, element)

    def constant(self, number: float, shape: Shape, element: str) -> Value:
        # By its bits, since MLIR has no other way to write an infinity or a NaN.
        bits = np.array(number, f">f{int(element[1:]) // 8}").tobytes().hex().upper()
        scalar, outs = self._name(f"arith.constant 0x{bits} : {element}"), self._outs(shape, element)
        value = self.add(f"linalg.fill ins({scalar} : {element}) {outs} -> {_tensor(shape, element)}", shape, element)
        self._constants[value.name] = number
        return value

    def broadcast(self, value: Value, shape: Shape, new: Sequence[int]) -> Value:
        """`new` are the places in `shape` of the axes that it gains."""
        if not new:
            return value
        if value.name in self._constants:
            return self.constant(self._constants[value.name], shape, value.element)
        outs = self._outs(shape, value.element)
        text = f"linalg.broadcast ins({value.name} : {value.type}) {outs} dimensions = {list(new)}"
        return self.add(text, shape, value.element)

    def reduce(self, operation: str, value: Value, identity: float, axes: Sequence[int]) -> Value:
        if not axes:
            return value
        start = self.constant(identity, tuple(n for at, n in enumerate(value.shape) if at not in axes), value.element)
        operands = f"ins({value.name} : {value.type}) outs({start.name} : {start.type})"
        text = f"linalg.reduce {{ {operation} }} {operands} dimensions = {list(axes)}"
        return self.add(text, start.shape, value.element)

    def text(self, result: Value) -> str:
        arguments = ", ".join(f"{one.name}: {one.type}" for one in self._arguments)
        lines = [f"func.func @kernel({arguments}) -> {result.type} attributes {{{_ENTRY}}} {{"]
        lines += [f"  {name} = {text}" for text, name in self._names.items()]
        return "\n".join([*lines, f"  return {result.name} : {result.type}", "}"])

    def _name(self, text: str) -> str:
        return self._names.setdefault(text, f"%{len(self._names)}")

    def _outs(self, shape: Shape, element: str) -> str:
        empty = self.add(f"tensor.empty() : {_tensor(shape, element)}", shape, element)
        return f"outs({empty.name} : {empty.type})"


def _tensor(shape: Shape, element: str) -> str:
    return f"tensor<{'x'.join([*map(str, shape), element])}>"

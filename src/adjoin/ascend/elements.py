"""One stage as operations on whole tensors.

y[i, j] = x[i, j] - peak[i]    ->    %1 = linalg.broadcast ins(%peak) ... dimensions = [1]
                                     %2 = arith.subf %x, %1 : tensor<5x37xf32>
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from adjoin.ascend.formulas import FORMULAS, REDUCTIONS
from adjoin.ascend.mlir import Function, Value
from adjoin.ascend.stages import Layout, others, refusal
from adjoin.ir import logic
from adjoin.ir.dtypes import BOOL, DType
from adjoin.ir.expr import Const, Expr, Load, Op, Source
from adjoin.ir.walks import walk

FLOATS = {"float16": "f16", "float32": "f32"}
BYTES = ("int8", "uint8")


@dataclass(frozen=True)
class StagePrinter:
    function: Function
    layout: Layout
    tensors: Mapping[Source, Value]  # those that it reads

    def result(self) -> Value:
        stage = self.layout.stage
        [term], [dtype] = stage.values, stage.dtypes
        if not stage.reducer:
            return self._value(term)
        self._float(term.dtype)
        [identity] = stage.reducer.identity
        assert isinstance(identity, Const)
        terms = _converted(self._value(logic.select(stage.guard, term, identity)), "f32")
        total = self.function.reduce(REDUCTIONS[stage.reducer.name], terms, identity.value, self.layout.reduced)
        return _converted(total, self._float(dtype))

    def _value(self, root: Expr) -> Value:
        done: dict[Expr, Value] = {}
        for node in walk([root], _operands):
            done[node] = self._evaluate(node, [done[operand] for operand in _operands(node)])
        return done[root]

    def _evaluate(self, node: Expr, operands: Sequence[Value]) -> Value:
        function, shape = self.function, self.layout.shape
        match node:
            case Load(source):
                value, new = self.tensors[source], others(self.layout.reads[node], shape)
                if new and value.element == "i1":  # conditions are packed bits, which cannot be spread
                    return _is_true(function.broadcast(_converted(value, "f32"), shape, new))
                return function.broadcast(value, shape, new)
            case Const(truth) if node.dtype is BOOL:
                return _is_true(function.constant(truth, shape, "f32"))
            case Const(number):
                return function.constant(number, shape, self._float(node.dtype))
            case Op("cast") if node.dtype is BOOL:
                return _is_true(_converted(operands[0], "f32"))
            case Op("cast") if node.dtype.name in BYTES and operands[0].element == "i1":
                return operands[0]  # it stays a condition until it is stored
            case Op("cast"):
                return _converted(operands[0], self._float(node.dtype))
            case Op("and" | "or" | "not" as name):
                return FORMULAS[name](*operands)
            case Op("select") if node.dtype is BOOL:
                return _is_true(operands[0].select(*(_converted(one, "f32") for one in operands[1:])))
            case Op(name) if name in FORMULAS:
                self._float(node.operands[-1].dtype)
                return FORMULAS[name](*operands)
            case Op(name) if name != "nonneg":
                raise refusal(self.layout.stage, f"uses {name}")
        raise refusal(self.layout.stage, "computes with an index")

    def _float(self, dtype: DType) -> str:
        if dtype.name not in FLOATS:
            raise refusal(self.layout.stage, f"computes in {dtype}")
        return FLOATS[dtype.name]


def _operands(node: Expr) -> tuple[Expr, ...]:
    return node.operands if isinstance(node, Op) and node.name != "nonneg" else ()


def _is_true(value: Value) -> Value:
    return value.compare("une", 0)


def _converted(value: Value, element: str) -> Value:
    """To a float."""
    value = value.select(1, 0) if value.element == "i1" else value
    return value if value.element == element else value.convert("extf" if element == "f32" else "truncf", element)

"""Operations on values, scalar or vector alike: as one instruction, or through the mathematical library."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

from adjoin import mathlib
from adjoin.codegen.builder import Builder, Value, constant, type_of
from adjoin.ir.dtypes import BOOL, BY_NAME, DType
from adjoin.ir.expr import Const, Expr, Op, postorder
from adjoin.ir.walks import walk
from adjoin.machine import Machine

# The forms for floats, signed integers and unsigned integers.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "raw_shl": ("", "shl", "shl"),
    "raw_shr": ("", "ashr", "lshr"),
    **dict.fromkeys(("div", "raw_div"), ("fdiv", "sdiv", "udiv")),
    **dict.fromkeys(("frem", "raw_rem"), ("frem", "srem", "urem")),
    **dict.fromkeys(("and", "bitand"), ("", "and", "and")),
    **dict.fromkeys(("or", "bitor"), ("", "or", "or")),
    "bitxor": ("", "xor", "xor"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {
    **{name: (name, "", "") for name in ("sqrt", "floor", "ceil", "trunc", "copysign", "fma")},
    "round": ("rint", "", ""),
    "abs": ("fabs", "", ""),
    "min": ("", "smin", "umin"),
    "max": ("", "smax", "umax"),
}
_LOGIC = {"and": "bitand", "or": "bitor", "ne": "bitxor"}
_FORM = {"float": 0, "int": 1, "uint": 2, "bool": 2}


def _is_by_variable(a: Value, b: Value) -> bool:
    return bool(a.lanes or b.lanes) and b.name.startswith("%")


class Instructions:
    spreads_conditions = True  # on one condition for all lanes, a CPU would branch

    def __init__(self, builder: Builder, machine: Machine, tables: dict[str, str]) -> None:
        self.builder, self.machine = builder, machine
        # Hashing a machine takes longer than writing an instruction.
        self._template = functools.cache(functools.partial(mathlib.expansion, machine=machine))
        self._widest_condition = machine.vector_bytes if machine.lacks_mask_registers else math.inf
        self._tables = tables  # the module's constant arrays, by their contents
        self._compared: dict[str, DType] = {}  # for each condition that is several registers, the integers as wide
        self._masks: dict[str, Value] = {}  # for some of those, the lanes whose signs they are
        self.selections: set[str] = set()

    def apply(self, name: str, *operands: Value, result: DType | None = None) -> Value:
        given = operands[-1].dtype
        assert given is not None
        result = result or (BOOL if name in ("lt", "le", "eq", "ne", "nonneg") else given)
        template = self._template(name, given, result)
        if template is None:
            return self._primitive(name, given, result, operands)
        known, key = self.builder.known(max(a.depth for a in operands)), (name, result, *map(str, operands), given)
        if key not in known:
            [known[key]] = self.formula([template.body], dict(zip(template.params, operands, strict=True)))
        return known[key]

    def formula(self, roots: Iterable[Expr], values: dict[Expr, Value]) -> list[Value]:
        """Expressions of constants and of `values`, to which the value of each node is added."""

        def eager_operands(node: Expr) -> Sequence[Expr]:
            return node.operands[::2] if isinstance(node, Op) and node.name == "rarely" else node.operands

        roots = list(roots)
        for node in walk(roots, eager_operands, lambda node: node not in values):
            if isinstance(node, Const):
                values[node] = constant(node.value, node.dtype)
            elif isinstance(node, Op) and node.name != "rarely":
                values[node] = self.apply(node.name, *map(values.__getitem__, node.operands), result=node.dtype)
            else:
                values[node] = self._rarely(node, values)
        return [values[root] for root in roots]

    def _rarely(self, node: Expr, values: dict[Expr, Value]) -> Value:
        condition, slow, usual = values[node.operands[0]], node.operands[1], values[node.operands[2]]
        inputs = [values[part] for part in postorder([node]) if part in values]
        lanes = max(value.lanes for value in inputs)
        anywhere = condition
        if condition.lanes:
            anywhere = self.builder.pure(f"call i1 @llvm.vector.reduce.or({condition})", BOOL, 0, condition)
        usual = self.builder.broadcast(usual, lanes)
        with self.builder.seldom(anywhere, usual, max(value.depth for value in inputs)) as result:
            result.append(self.apply("select", condition, *self.formula([slow], dict(values)), usual))
        return result[0]

    def _primitive(self, name: str, given: DType, result: DType, operands: Sequence[Value]) -> Value:
        if given is BOOL and name in _LOGIC and (combined := self._on_masks(name, operands)):
            return combined
        if name in ("raw_div", "raw_rem") and given.bits <= 32 and self.machine.is_x86 and _is_by_variable(*operands):
            return self._divided_as_floats(name, given, *operands)
        if name in _BINARY:
            return self._binary(name, given, result, *operands)
        builder = self.builder
        if name == "table":
            return self._table(operands[0], operands[1:], result)
        if name == "quotient":
            return self._quotient(*operands)
        lanes = max([operand.lanes for operand in operands])
        spread = [builder.broadcast(operand, lanes) for operand in operands]
        x, kind = spread[0], type_of(result, lanes)
        match name:
            case "select" if lanes and not operands[0].lanes and self.machine.lacks_mask_registers:
                text = f"select {self._spread(operands[0], result, lanes)}, {spread[1]}, {spread[2]}"
            case "select":
                text = f"select {x if self.spreads_conditions else operands[0]}, {spread[1]}, {spread[2]}"
            case "neg" if given.is_float:
                text = f"fneg {x}"
            case "neg":
                return self.apply("sub", constant(0, given), x)
            case "abs" if given.is_integer:
                return x if given.kind == "uint" else self.apply("max", x, self.apply("neg", x))
            case "not":
                return self.apply("ne", x, constant(True, BOOL))
            case "nonneg":
                return self.apply("le", constant(0, given), x)
            case "mask":
                text = f"sext {x} to {kind}"
            case "convert" if type_of(given) != type_of(result):
                return self._convert(x, given, result)
            case "bitcast" | "convert":
                if x.type == kind:
                    return Value(x.name, result, lanes, x.depth)
                text = f"bitcast {x} to {kind}"
            case _:
                text = f"call {kind} @llvm.{_INTRINSICS[name][_FORM[given.kind]]}({', '.join(map(str, spread))})"
        value = builder.pure(text, result, lanes, *spread)
        if name == "select":
            self.selections.add(value.name)
        return self._typed(value, result)

    def _on_masks(self, name: str, operands: Sequence[Value]) -> Value | None:
        """Logic on conditions that are several registers. LLVM would pack their lanes into bytes, and unpack them."""
        whole, *others = {self._compared.get(one.name) for one in operands if one.lanes} or [None]
        if others or whole is None:
            return None
        mask = self.apply(_LOGIC[name], *(self._masks.get(one.name) or self.mask(one, whole) for one in operands))
        combined = self.apply("lt", mask, constant(0, whole))
        self._masks[combined.name] = mask
        return combined

    def mask(self, condition: Value, whole: DType) -> Value:
        """Every bit where it holds, though LLVM cannot tell."""
        return self.hidden(self.apply("mask", condition, result=whole))

    def hidden(self, value: Value) -> Value:
        """The same lanes of 32 or 64 bits, with no instruction. LLVM does not see where they come from."""
        assert value.dtype is not None
        real = self.apply("bitcast", value, result=BY_NAME[f"float{value.dtype.bits}"])
        return self.apply("bitcast", self.builder.fenced(real), result=value.dtype)

    def _binary(self, name: str, given: DType, result: DType, a: Value, b: Value) -> Value:
        if a.lanes != b.lanes:
            a, b = (self.builder.broadcast(operand, a.lanes or b.lanes) for operand in (a, b))
        value = self.builder.pure(f"{_BINARY[name][_FORM[given.kind]]} {a}, {b.name}", result, a.lanes, a, b)
        if result is BOOL and given.bits >= 32 and a.lanes * given.bytes > self._widest_condition:
            self._compared[value.name] = BY_NAME[f"int{given.bits}"]
        return self._typed(value, result)

    @staticmethod
    def _typed(value: Value, dtype: DType) -> Value:
        """LLVM's integers have no sign, so one instruction may serve two dtypes."""
        return value if value.dtype is dtype else Value(value.name, dtype, value.lanes, value.depth)

    def _spread(self, condition: Value, like: DType, lanes: int) -> Value:
        """As the signs of whole lanes. LLVM would keep it in bytes, and widen those again inside each loop."""
        whole = BY_NAME[f"int{max(like.bits, 8)}"]
        mask = self.builder.broadcast(self.apply("mask", condition, result=whole), lanes)
        return self.apply("lt", mask, constant(0, whole))

    def _convert(self, x: Value, given: DType, result: DType) -> Value:
        def step(text: str, operand: Value) -> Value:
            return self._typed(self.builder.pure(text, result, x.lanes, operand), result)

        kind, half = type_of(result, x.lanes), f"<{x.lanes} x half>" if x.lanes else "half"
        if given.is_half:
            return step(f"fpext {half} {step(f'bitcast {x} to {half}', x).name} to {kind}", x)
        if result.is_half:
            return step(f"bitcast {half} {step(f'fptrunc {x} to {half}', x).name} to {kind}", x)
        if given.is_float and result.is_float:
            return step(f"{'fpext' if result.bits > given.bits else 'fptrunc'} {x} to {kind}", x)
        if given.is_float:
            # Out of range the result is poison, which would spread through the select that discards it.
            whole = step(f"{'fptosi' if result.kind == 'int' else 'fptoui'} {x} to {kind}", x)
            return step(f"freeze {whole}", whole)
        if result.is_float:
            return step(f"{'s' if given.kind == 'int' else 'u'}itofp {x} to {kind}", x)
        widens = given is BOOL or result.bits > given.bits
        return step(f"{('sext' if given.kind == 'int' else 'zext') if widens else 'trunc'} {x} to {kind}", x)

    def _divided_as_floats(self, name: str, dtype: DType, a: Value, b: Value) -> Value:
        """There is no vector division of integers. Floats of twice the width never round a quotient up to the next."""
        real = BY_NAME[f"float{max(2 * dtype.bits, 32)}"]
        ratio = self.apply("div", *(self.apply("convert", one, result=real) for one in (a, b)))
        quotient = self.apply("convert", ratio, result=dtype)
        return quotient if name == "raw_div" else self.apply("sub", a, self.apply("mul", quotient, b))

    def _quotient(self, a: Value, b: Value) -> Value:
        """`a // max(b, 1)`. For a negative `a` that is `~(~a // b)`."""
        if b.name.isdecimal() and (divisor := int(b.name)).bit_count() == 1:
            return self.apply("raw_shr", a, constant(divisor.bit_length() - 1))
        sign = self.apply("raw_shr", a, constant(63))
        b = b if b.name.isdecimal() and b.name != "0" else self.apply("max", b, constant(1))
        return self.apply("bitxor", self.apply("raw_div", self.apply("bitxor", a, sign), b), sign)

    def _table(self, position: Value, entries: Sequence[Value], dtype: DType) -> Value:
        contents = f"[{len(entries)} x {type_of(dtype)}] [{', '.join(map(str, entries))}]"
        table, lanes = self._tables.setdefault(contents, f"@table{len(self._tables)}"), position.lanes
        at = self.builder.pure(f"getelementptr {type_of(dtype)}, ptr {table}, {position}", None, lanes, position)
        if not lanes:
            return self.builder.pure(f"load {type_of(dtype)}, {at}", dtype, 0, at)
        kind, everywhere = type_of(dtype, lanes), f"<{lanes} x i1> splat (i1 true)"
        return self.builder.pure(
            f"call {kind} @llvm.masked.gather({at}, {everywhere}, {kind} poison)", dtype, lanes, at
        )

"""Scalar expressions as users see them, and the typing rules of every operation."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NoReturn, TypeGuard

import numpy as np

from adjoin.errors import DTypeError, ShapeError, TraceError, user_origin
from adjoin.ir import build, dtypes, graph, index, logic, operations, poly, printer
from adjoin.ir import expr as ir
from adjoin.ir.dtypes import BOOL, FLOAT64, INT64, DType
from adjoin.ir.limits import MOST_AXES
from adjoin.ir.requirements import required
from adjoin.language import tracing
from adjoin.language.foreign import Foreign
from adjoin.language.methods import Array, namespace
from adjoin.language.operators import Operators, is_unrelated
from adjoin.language.prompts import at_a_prompt
from adjoin.language.tracing import default_float
from adjoin.language.values import is_known, value_of


class Expr(Array):
    """One symbolic value: an element, an index or a size.

    A *weak* one (a Python number, a size or an axis) takes the dtype of what it meets. Until then
    it is held in 64 bits. Half-precision values are held in float32, and rounded by their stage.

    An integer *counts* if it is made from a loop index or a size. It widens the narrow integers that it meets.
    `unwrapped` is the value of a narrow integer if its last sums and products with numbers had been in 64 bits.
    """

    __slots__ = ("counts", "element", "node", "unwrapped", "weak")
    shape = ()

    def __init__(self, node: ir.Expr, element: DType | None = None, weak: bool = False) -> None:
        # No stage could hold it, and each further axis makes the next operation slower.
        if len(node.free) > MOST_AXES and (count := len(axes_in(node))) > MOST_AXES:
            raise ShapeError(
                f"this expression depends on {count} axes, but the limit for a stage is {MOST_AXES}, counting any that "
                "it reduces. Merge some with a reshape."
            )
        self.element = element or (default_float() if weak and node.dtype.is_float else node.dtype)
        self.node = build.cast(node, node.dtype.arithmetic)
        self.weak = weak
        self.counts = False
        self.unwrapped: Expr | None = None

    @property
    def dtype(self) -> dtypes.Name:  # type: ignore[override]
        return dtypes.Name(self.element.name)

    @property
    def is_known(self) -> bool:
        return is_known(self.node)

    def _value(self) -> Any:
        return value_of(graph.define("scalar", (), self.rounded()))

    def _sources(self) -> list[graph.Tensor]:
        return [read.source for read in ir.loads([self.node]) if isinstance(read.source, graph.Tensor)]

    @property
    def T(self) -> Expr:
        return self

    @property
    def real(self) -> Expr:
        return self

    @property
    def imag(self) -> Any:
        return namespace().zeros_like(self)

    def copy(self) -> Expr:
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A weak float stands for a Python float, so `isinstance(rate, float)` takes the branch that Python would."""
        return float if self.weak and self.element.is_float else type(self)

    @property
    def is_index(self) -> bool:
        return self.weak and self.element is INT64

    @property
    def value(self) -> Any:
        """A constant, as a Python number."""
        if not isinstance(self.node, ir.Const):
            raise AttributeError("value")  # `__getattr__` then explains
        return self.node.value

    def equal(self, other: Any) -> Any:
        """`==`, as TVM spells it."""
        return self == other

    def astype(self, dtype: Any, copy: bool = True) -> Expr:
        if len(dtypes.parse_parts(dtype)) == 2:
            return namespace().asarray(self).astype(dtype)  # type: ignore[no-any-return]
        return Expr(_converted(self, dtypes.parse(dtype)))

    def rounded(self) -> ir.Expr:
        """The value as a stage stores it."""
        return build.cast(self.node, self.element)

    def _operate(self, name: str, *operands: Any) -> Any:
        for operand in operands:
            if not isinstance(operand, SCALARS):
                return combine(operand, name, operands)
        if self.node.free or tracing.current().is_jitted:
            return apply(name, *operands)
        with at_a_prompt(operands):
            return apply(name, *operands)

    def __getitem__(self, key: Any) -> Any:
        if not axes_in(self.node) and not any(map(is_integer, key if isinstance(key, tuple) else [key])):
            return namespace().asarray(self)[key]
        raise ShapeError(f"{self} is one element, so it cannot be indexed or unpacked. Give fewer indices.")

    def __bool__(self) -> bool:
        holds = None if self.node.reads else tracing.decide(condition(self))
        return super().__bool__() if holds is None else holds

    def __hash__(self) -> int:
        # A dict would miss the key that equals its value, and say nothing. An axis has no one value to miss.
        if tracing.current().is_jitted and not (isinstance(self.node, ir.Var) and axes_in(self.node)):
            raise TraceError(
                f"{self} has no value until the compiled code runs, so it cannot be looked up in a dict or a set. "
                "Name a float argument in static=, leave an axis out of dynamic=, or select with te.if_then_else."
            )
        return id(self) >> 4

    def _not_a_number(self, *_: Any, **__: Any) -> NoReturn:
        if self.weak and self.node.free and not self.node.reads and not axes_in(self.node):
            raise TraceError(
                f"the size {self} is symbolic, so Python and NumPy cannot use it as a number. Use operators "
                "and the functions of te, as in te.sqrt(n) for math.sqrt(n) and n * 1.0 for float(n); loop with "
                "adjoin.scan; or keep that axis static, by naming only the others in dynamic=."
            )
        super()._not_a_number()

    def __index__(self) -> int:
        if isinstance(self.node, ir.Const) and self.element.is_integer:
            return int(self.node.value)
        return super().__index__()

    def __repr__(self) -> str:
        is_shown = self.node.reads and tracing.shows_values() and self.is_known
        return str(self._value()) if is_shown else printer.show(self.node)


def _of_sizes(name: str) -> Any:
    method = getattr(int, name)
    return lambda *operands: type(operands[0])(value) if type(value := method(*operands)) is int else value


class StaticSize(int):
    """An int that widens narrow integers as a symbolic size does. It has `value` and `astype`, as TVM's sizes do."""

    __slots__ = ()
    __add__, __sub__, __mul__, __neg__ = map(_of_sizes, ("__add__", "__sub__", "__mul__", "__neg__"))
    __radd__, __rsub__, __rmul__ = map(_of_sizes, ("__radd__", "__rsub__", "__rmul__"))
    __floordiv__, __mod__, __pow__ = map(_of_sizes, ("__floordiv__", "__mod__", "__pow__"))
    __rfloordiv__, __rmod__ = map(_of_sizes, ("__rfloordiv__", "__rmod__"))

    @property
    def value(self) -> int:
        return int(self)

    def astype(self, dtype: Any) -> Expr:
        return scalar(self).astype(dtype)


class _ByName(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, np.generic) and value.dtype.name == dtypes.BFLOAT16.name


class _BFloat16(metaclass=_ByName):
    """Matches the scalars of ml_dtypes without importing it."""


SCALARS: tuple[type[Any], ...] = (Expr, bool, int, float, np.bool_, np.integer, np.floating, _BFloat16)


@functools.singledispatch
def combine(other: Any, name: str, operands: Sequence[Any]) -> Any:
    """An operator between a scalar and something else. Tensors, which are built on scalars, add their cases."""
    return NotImplemented if is_unrelated(name, operands) else scalar(other)


def scalar(value: Any) -> Expr:
    match value:
        case Expr():
            return value
        case bool() | np.bool_():
            return Expr(ir.TRUE if value else ir.FALSE)
        case StaticSize() if INT64.lowest <= value <= INT64.highest:
            return of_index(index.of(int(value)))
        case int() | np.integer() if INT64.lowest <= value <= dtypes.UINT64.highest:
            fits = value <= INT64.highest
            return Expr(index.of(int(value)), weak=True) if fits else Expr(ir.Const(int(value), dtypes.UINT64))
        case int():
            raise DTypeError(f"the integer {value} does not fit in 64 bits. Write it as a float.")
        case _ if isinstance(value, SCALARS):
            return Expr(ir.Const(float(value), FLOAT64), weak=True)
        case Operators():
            return value._as_scalar()  # type: ignore[no-any-return]
        case np.ndarray() | Foreign():
            raise TraceError(
                f"a NumPy array of shape {getattr(value, 'shape', '?')} is used where one element is needed. "
                "Wrap it in te.const, and index that."
            )
    raise TraceError(
        f"got {value!r:.80}, of type {type(value).__name__}, where one element is needed. "
        "Give a real number, or an expression such as x[i]."
    )


def of_index(node: ir.Expr) -> Expr:
    value = Expr(node, weak=True)
    value.counts = True
    return value


def as_float(value: Expr) -> Expr:
    return value if value.element.is_float else value.astype(default_float())


def axes_in(*nodes: ir.Expr) -> set[ir.Var]:
    """The axes that the expressions depend on. Their other variables are sizes."""
    return {var for node in nodes for var in node.free if var.extent is not None}


def is_integer(value: Any) -> TypeGuard[int]:
    """Whether this is an integer of Python's or NumPy's, and not a bool."""
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def is_number(value: Any) -> bool:
    """Whether this is a real number of Python's or NumPy's. A weak float only poses as one."""
    return isinstance(value, SCALARS) and not isinstance(value, Expr)


def check_integer(value: int, dtype: DType) -> None:
    if not dtype.lowest <= int(value) <= dtype.highest:
        raise DTypeError(f"{value} does not fit in {dtype}. Use a wider dtype.")


def common_dtype(values: Sequence[Expr]) -> tuple[DType, bool]:
    """The dtype in which `values` meet, and whether it is still weak."""
    strong = [value.element for value in values if not value.weak]
    any_float = any(value.element.is_float for value in values)
    if not strong:
        return (default_float() if any_float else INT64), True
    dtype = functools.reduce(dtypes.promote, strong)
    if any_float and not dtype.is_float:
        return default_float(), False
    if (
        dtype.is_integer
        and dtype.bits < (of_indices := tracing.current().index_dtype).bits
        and any(value.counts for value in values)
    ):
        return of_indices, False
    return (INT64 if dtype is BOOL and len(strong) < len(values) else dtype), False


def _fits(value: Expr, dtype: DType) -> bool:
    return dtype.lowest <= value.node.interval[0] and value.node.interval[1] <= dtype.highest


def apply(name: str, *operands: Any) -> Expr:
    """An operation on scalars, with its operands promoted."""
    values = [scalar(operand) for operand in operands]
    if dialect := tracing.current().dialect:
        return dialect(name, values)  # type: ignore[no-any-return]
    counts = any(value.counts for value in (values[1:] if name == "select" else values))
    # Widening changes none of the low bits of these, so `s[b] * 100 + j` may be exact as a whole.
    is_exact = name in ("add", "sub", "mul", "neg", "shl") and not any(value.element.is_float for value in values)
    if is_exact and counts and name != "shl" and tracing.current().index_dtype is INT64:
        values = [_unwrapped(value) for value in values]
    result = _select(*values) if name == "select" else _power(*values) if name == "pow" else _apply(name, values)
    if any(result is value for value in values):
        return result
    result.counts = counts and result.element is INT64
    if is_exact and result.element.is_integer and result.element.bits < 64 and sum(not v.weak for v in values) == 1:
        result.unwrapped = _apply(name, [v if v.weak else _unwrapped(v).astype(INT64) for v in values])
    return result


def _unwrapped(value: Expr) -> Expr:
    return value if value.unwrapped is None else value.unwrapped


def _apply(name: str, values: Sequence[Expr]) -> Expr:
    dtype, weak = common_dtype(values)
    if name in operations.COMPARISONS:
        values, dtype = _compared(values, dtype)
    if weak and dtype is INT64 and (result := _on_indices(name, [value.node for value in values])):
        return Expr(result, weak=result.dtype is INT64)
    if not dtype.is_float:
        if name in ("floor", "ceil", "round", "trunc"):
            return values[0]
        if name in _REAL:
            dtype = default_float()
        elif name in operations.COMPARISONS and not all(_fits(value, dtype) for value in values):
            if dtype is dtypes.UINT64:  # int64 cannot hold it; a negative index is below every value
                return _compare_unsigned(name, *values)
            dtype = INT64
    elif name in _BITWISE:
        raise DTypeError(f"bitwise operations need integers or bools, not {dtype}. Compare first, or cast with astype.")
    if name in ("min", "max", "clip", "floordiv", "mod", "fmod", "pow", "shl", "shr"):
        _check_constants(values, dtype)
    nodes = [_converted(value, _working(dtype, weak)) for value in values]
    result = _on_bools(name, nodes) if dtype is BOOL else _on_numbers(name, nodes)
    if not next(_applied) % _COUNTED_EVERY:
        graph.check_operations([result], "this formula")
    return Expr(result) if result.dtype is BOOL else Expr(result, dtype, weak)


# A formula that a Python loop keeps growing is refused as it grows. A prime, so that no loop falls into step with it.
_COUNTED_EVERY, _applied = 4093, itertools.count(1)
_REAL = {"div", "fma", "sqrt", "copysign", *operations.FUNCTIONS} - {"pow"}
_BITWISE = {"bitand", "bitor", "bitxor", "shl", "shr", "invert"}


def _working(dtype: DType, weak: bool) -> DType:
    return FLOAT64 if weak and dtype.is_float else dtype.arithmetic


def _converted(value: Expr, dtype: DType) -> ir.Expr:
    """A cast, except that a high power of a size, which may be beyond int64, is multiplied out as a float."""
    terms = value.node.terms if dtype.is_float and isinstance(value.node, ir.Poly) else {}
    if all(atoms.count(atom) < 3 for atoms in terms for atom in atoms) or _fits(value, INT64):
        return build.cast(value.node, dtype)
    factors = ([build.const(c, FLOAT64), *(build.cast(a, FLOAT64) for a in atoms)] for atoms, c in terms.items())
    products = (functools.reduce(functools.partial(build.op, "mul"), some) for some in factors)
    return build.cast(functools.reduce(functools.partial(build.op, "add"), products), dtype)


def _check_constants(values: Sequence[Expr], dtype: DType) -> None:
    for value in values:
        if isinstance(value.node, ir.Const) and not dtype.is_float and not _fits(value, dtype):
            raise DTypeError(
                f"{value} does not fit in {dtype}, the dtype of the value it meets. Widen that with astype."
            )


def _compared(values: Sequence[Expr], dtype: DType) -> tuple[Sequence[Expr], DType]:
    """The operands of a comparison, and the dtype in which it is made."""
    typed = [value for value in values if not value.weak]
    if len(typed) != 1:
        return values, dtype
    [other], [number] = typed, (value for value in values if value.weak)
    if not other.element.is_float and number.element.is_float:
        return values, FLOAT64  # float32 would take neighbouring integers for one
    if not dtype.is_half:
        return values, dtype
    limit, given = number.astype(dtype).node, build.cast(number.node, dtype.arithmetic)
    # An expression that no stage has rounded yet, such as max(x[i], 0.1), may hold the number itself.
    if limit is not given and other.rounded().operands[:1] == (other.node,):
        limit = logic.select(build.op("eq", other.node, given), given, limit)
    return [Expr(limit, dtype) if value.weak else value for value in values], dtype


def with_numbers_rounded(values: Sequence[Expr]) -> list[Expr]:
    """The numbers among `values` in the half precision of the others, if they have that."""
    dtype, _ = common_dtype(values)
    return [value.astype(dtype) if value.weak and dtype.is_half else value for value in values]


def _compare_unsigned(name: str, a: Expr, b: Expr) -> Expr:
    signed = a if a.weak else b
    when_negative = {"eq": False, "ne": True}.get(name, signed is a)
    compared = apply(name, a.astype(dtypes.UINT64), b.astype(dtypes.UINT64))
    return _select(apply("lt", signed, 0), scalar(when_negative), compared)


def condition(value: Any) -> ir.Expr:
    return build.cast(scalar(value).node, BOOL)


def _select(test: Expr, then: Expr, otherwise: Expr) -> Expr:
    dtype, weak = common_dtype([then, otherwise])
    _check_constants([then, otherwise], dtype)
    branches = (_converted(value, _working(dtype, weak)) for value in (then, otherwise))
    return Expr(logic.select(condition(test), *branches), dtype, weak)


def _power(base: Expr, exponent: Expr) -> Expr:
    dtype, weak = common_dtype([base, exponent])
    is_unit = isinstance(base.node, ir.Const) and abs(base.node.value) == 1
    if weak and dtype is INT64 and not is_unit and _needs_a_float(base, exponent):
        return _power(Expr(_converted(base, FLOAT64), weak=True), exponent)
    if (power := _small_power(base, exponent, dtype, weak)) is None:
        is_simple = isinstance(exponent.node, ir.Const) and exponent.node.value in operations.SIMPLE_EXPONENTS
        power = _apply("simple_pow" if is_simple and dtype.is_float else "pow", [base, exponent])
    if not dtype.is_integer or is_unit:
        return power
    if base.weak:
        holds, trouble = _power_fits(base, exponent, dtype), f"has a negative exponent, or does not fit in {dtype}"
    elif exponent.weak or isinstance(exponent.node, ir.Const):
        holds, trouble = _at_most(0, exponent), "has a negative exponent"
    else:
        return power
    if holds is ir.TRUE:
        return power
    complaint = f"the integer power ({base}) ** ({exponent}) {trouble}. Make the base a float, as in 2.0 ** k."
    if holds is ir.FALSE:
        raise DTypeError(complaint)
    return Expr(required(holds, power.node, f"at {user_origin()}, {complaint}"), dtype, weak)


def _needs_a_float(base: Expr, exponent: Expr) -> bool:
    """Whether the exponent may be negative, or a size of the traced call is too large for its power to be an int64."""
    if _is_high_power_of_size(base, exponent):
        root = int(INT64.highest ** (1 / exponent.value)) - 1
        return tracing.decide(logic.both(index.le(-root, base.node), index.le(base.node, root))) is False
    return not index.proves_le(0, exponent.node)


def _at_most(low: Any, high: Any) -> ir.Expr:
    a, b = scalar(low), scalar(high)
    return ir.TRUE if a.node.interval[1] <= b.node.interval[0] else apply("le", a, b).node


def _power_fits(base: Expr, exponent: Expr, dtype: DType) -> ir.Expr:
    """The condition that a weak integer to this power is an integer that `dtype` holds."""
    is_square = exponent.node is index.of(2) and _cannot_overflow(index.mul(base.node, base.node))
    if is_square or _is_high_power_of_size(base, exponent):
        return ir.TRUE  # these are used in shapes, which memory bounds
    largest = int(max(map(abs, base.node.interval)))
    most = max(count for count in range(64) if largest**count <= dtype.highest)
    fits = ir.TRUE if largest < 2 else _at_most(exponent, most)
    if fits is not ir.TRUE and not isinstance(base.node, ir.Const):
        real = _apply("pow", [abs(base.astype(FLOAT64)), exponent.astype(FLOAT64)])
        fits = (real < float(dtype.highest + 1)).node
    return logic.both(_at_most(0, exponent), fits)


def _is_high_power_of_size(base: Expr, exponent: Expr) -> bool:
    is_size = bool(base.node.free) and not base.node.reads and not axes_in(base.node)
    return is_size and exponent.weak and exponent.node in map(index.of, (3, 4))


def _small_power(base: Expr, exponent: Expr, dtype: DType, weak: bool) -> Expr | None:
    """Up to the fourth power, multiplication is both faster and closer than `pow`."""
    if not isinstance(exponent.node, ir.Const) or exponent.node.value not in (0, 1, 2, 3, 4) or dtype is BOOL:
        return None
    x = Expr(_converted(base, _working(dtype, weak)), dtype, weak)
    square = apply("mul", x, x)
    one = Expr(build.const(1, x.node.dtype), dtype, weak)
    return (one, x, square, apply("mul", square, x), apply("mul", square, square))[int(exponent.node.value)]


def _on_numbers(name: str, nodes: list[ir.Expr]) -> ir.Expr:
    if name == "invert":
        return build.op("bitxor", nodes[0], build.const(-1, nodes[0].dtype))
    return build.op(name, *nodes)


def _on_bools(name: str, nodes: list[ir.Expr]) -> ir.Expr:
    match name, nodes:
        case "add" | "max" | "bitor", _:
            return logic.either(*nodes)
        case "mul" | "min" | "bitand", _:
            return logic.both(*nodes)
        case "invert", (a,):
            return logic.negate(a)
        case "abs", (a,):
            return a
        case "bitxor" | "eq" | "ne", _:
            return build.op("eq" if name == "eq" else "ne", *nodes)
        case "lt" | "le", _:
            return build.op(name, *(build.cast(node, dtypes.UINT8) for node in nodes))
    raise DTypeError(f"{name!r} is not defined on bools. Use ~, &, | and ^, or cast to a number with astype.")


def _on_indices(name: str, nodes: list[ir.Expr]) -> ir.Expr | None:
    """The operation as exact index arithmetic, or None if it has to be an ordinary, wrapping one."""
    a, b = nodes[0], nodes[-1]
    match name:
        case "add" | "sub" | "mul" | "neg":
            result = index.sub(0, a) if name == "neg" else getattr(index, name)(a, b)
            return result if _cannot_overflow(result) else None
        case "lt" | "le" | "eq" | "ne" if _cannot_overflow(index.sub(a, b)):
            if name == "ne":
                return logic.negate(logic.equal(a, b))
            return {"lt": index.lt, "le": index.le, "eq": logic.equal}[name](a, b)
        case "floordiv" | "mod" if _cannot_overflow(a) and _is_usable_divisor(b, a):
            return index.floordiv(a, b) if name == "floordiv" else index.mod(a, b)
    return None


def _cannot_overflow(value: ir.Expr) -> bool:
    """Offsets and sizes pass, since memory bounds their products. Hashes of an index do not."""

    def magnitude(atom: ir.Expr) -> float:
        largest = max(map(abs, atom.interval))
        symbolic = isinstance(atom, ir.Var) or (isinstance(atom, ir.Op) and atom.name in ("quotient", "min", "max"))
        wraps = isinstance(atom, ir.Op) and any(a.interval[0] == INT64.lowest for a in atom.operands)
        return 2**8 if largest >= 2**31 and symbolic and not wraps else largest

    terms = poly.terms(value)
    largest = sum(abs(c) * math.prod(map(magnitude, monomial)) for monomial, c in terms.items())
    return largest < (2**40 if value.free and max(map(abs, value.interval)) >= 2**62 else 2**62)


def _is_usable_divisor(divisor: ir.Expr, dividend: ir.Expr) -> bool:
    if isinstance(divisor, ir.Const):
        return bool(divisor.value)
    # Mentioning an axis as a fact brings in that its extent is positive.
    return index.proves_le(1, divisor, [poly.terms(var) for var in dividend.free])

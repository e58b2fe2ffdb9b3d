"""Writes one LLVM function as text. Each value is computed once, in the outermost loop where it is valid."""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from adjoin.ir.dtypes import BOOL, INT32, INT64, DType


@functools.cache
def type_of(dtype: DType | None, lanes: int = 0) -> str:
    """No dtype means a pointer. Half precision is held as its bits."""
    if dtype is None or dtype is BOOL:
        scalar = "ptr" if dtype is None else "i1"
    else:
        scalar = {32: "float", 64: "double"}[dtype.bits] if dtype.is_float and not dtype.is_half else f"i{dtype.bits}"
    return f"<{lanes} x {scalar}>" if lanes else scalar


@dataclass(slots=True, eq=False)
class Value:
    name: str
    dtype: DType | None
    lanes: int = 0  # 0 for a scalar
    depth: int = 0  # of the scope that defines it

    @property
    def type(self) -> str:
        return type_of(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{type_of(self.dtype, self.lanes)} {self.name}"


def constant(value: Any, dtype: DType = INT64) -> Value:
    if not dtype.is_float:
        return _whole_constant(value, dtype)
    if dtype.is_half:
        return Value(str(np.asarray(value, dtype.numpy).view(np.int16)), dtype)
    return Value(f"0x{struct.pack('>d', value).hex()}", dtype)


@functools.lru_cache(maxsize=1024)
def _whole_constant(value: int, dtype: DType) -> Value:
    if dtype is BOOL:
        return Value("true" if value else "false", dtype)
    half = 1 << (dtype.bits - 1)
    return Value(str((value + half) % (2 * half) - half), dtype)


def constants(values: Iterable[int], dtype: DType = INT32) -> Value:
    return _whole_constants(tuple(values), dtype)


@functools.lru_cache(maxsize=1024)
def _whole_constants(values: tuple[int, ...], dtype: DType) -> Value:
    return Value(f"<{', '.join(str(constant(value, dtype)) for value in values)}>", dtype, len(values))


@dataclass(slots=True)
class _Scope:
    floor: int = 0  # no instruction inside moves out past this depth
    load_floor: int = 0  # the same for loads, which must not leave a part that may not run
    written: Set[Any] = frozenset()
    lines: list[str] = field(default_factory=list)
    known: dict[Hashable, Value] = field(default_factory=dict)
    number: Value | None = None  # of the iteration, in a loop that may have counters
    counters: dict[str, Value] = field(default_factory=dict)  # its multiples, by their scales


class Builder:
    def __init__(self) -> None:
        self._scopes = [_Scope()]
        self._allocas: list[str] = []
        self._numbers = itertools.count()
        self._versions: dict[Any, int] = {}

    def text(self, header: str, ending: str) -> str:
        [scope] = self._scopes
        return "\n".join(
            [f"define {header} nounwind {{", "entry:", *self._allocas, *scope.lines, f"  {ending}", "}", ""]
        )

    def pure(self, text: str, dtype: DType | None, lanes: int, *operands: Value) -> Value:
        """An instruction with no effect, which may run even where its result is not needed."""
        depth = 0
        for operand in operands:
            depth = operand.depth if operand.depth > depth else depth
        return self._scopes[depth].known.get(text) or self._place(text, text, dtype, lanes, depth)

    def load(self, text: str, sources: Sequence[Any], dtype: DType | None, lanes: int, *operands: Value) -> Value:
        """An instruction that reads one of `sources`."""
        least = max(self._scopes[-1].load_floor, *[operand.depth for operand in operands])
        depth = len(self._scopes) - 1
        while depth > least and self._scopes[depth].written.isdisjoint(sources):
            depth -= 1
        depth = max(depth, least)
        return self._place(self._reading(text, sources), text, dtype, lanes, depth)

    def load_by(self, make: Callable[[], Value], what: str, sources: Sequence[Any]) -> Value:
        """A read of several instructions, which `make` emits here unless it has done so for `what`."""
        key, known = self._reading(what, sources), self.known_here
        if key not in known:
            known[key] = make()
        return known[key]

    def _reading(self, text: str, sources: Sequence[Any]) -> Hashable:
        """A key for what a read gives, until one of `sources` is written."""
        return text, *map(self._versions.get, sources)

    def _place(self, key: Hashable, text: str, dtype: DType | None, lanes: int, depth: int) -> Value:
        depth = max(depth, self._scopes[-1].floor)
        scope = self._scopes[depth]
        if (value := scope.known.get(key)) is None:
            value = scope.known[key] = Value(f"%v{next(self._numbers)}", dtype, lanes, depth)
            scope.lines.append(f"  {value.name} = {text}")
        return value

    def effect(self, text: str, target: Any = None) -> None:
        """An instruction that stays where it is, and may write `target`."""
        self._scopes[-1].lines.append(f"  {text}")
        self.forget(target)

    def result(self, text: str, dtype: DType | None, lanes: int = 0) -> Value:
        """An instruction that stays where it is, and gives a value."""
        return self._place(next(self._numbers), text, dtype, lanes, len(self._scopes) - 1)

    def forget_all(self) -> None:
        for target in self._versions:
            self.forget(target)

    def forget(self, target: Any) -> None:
        """What was loaded from `target` may have changed."""
        self._versions[target] = next(self._numbers)

    def alloca(self, type_text: str, is_cleared: bool = False) -> Value:
        value = Value(f"%v{next(self._numbers)}", None)
        self._allocas.append(f"  {value.name} = alloca {type_text}, align 64")
        self._allocas += [f"  store {type_text} zeroinitializer, {value}"] * is_cleared
        return value

    def known(self, depth: int) -> dict[Hashable, Value]:
        """Where to remember a value whose operands are defined at `depth`."""
        return self._scopes[max(depth, self._scopes[-1].floor)].known

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    @property
    def known_here(self) -> dict[Hashable, Value]:
        """Where to remember any value, until the innermost scope ends."""
        return self._scopes[-1].known

    @contextmanager
    def _scope(self, scope: _Scope, opening: list[str], closing: list[str]) -> Iterator[None]:
        # The parent takes the text only at the end, so what is hoisted meanwhile lands before it.
        self._scopes.append(scope)
        yield
        self._scopes.pop()
        self._scopes[-1].lines += [*opening, *scope.lines, *closing]

    @contextmanager
    def loop(
        self,
        start: Value,
        stop: Value,
        written: Set[Any],
        step: Value | None = None,
        exits: Sequence[Value] | None = None,
        is_hot: bool = False,
        has_counters: bool = False,
    ) -> Iterator[Value]:
        """A loop that runs at least once. If the caller puts a condition in `exits`, it runs until that holds."""
        n, outer = next(self._numbers), self._scopes[-1]
        opening = [f"  br label %enter{n}", f"enter{n}:", f"  br label %loop{n}", f"loop{n}:"]
        opening.append(f"  %i{n} = phi i64 [ {start.name}, %enter{n} ], [ %next{n}, %latch{n} ]")
        closing = [f"  br label %latch{n}", f"latch{n}:", f"  %next{n} = add nsw i64 %i{n}, {step.name if step else 1}"]
        closing.append(f"  %more{n} = icmp slt i64 %next{n}, {stop.name}")
        # LLVM takes every loop to be as long as any other, and so gives the registers to the deepest.
        closing += [f"  br i1 %more{n}, label %loop{n}, label %done{n}{', !prof !2' * is_hot}", f"done{n}:"]
        number, scope = Value(f"%i{n}", INT64, 0, len(self._scopes)), _Scope(outer.floor, outer.load_floor, written)
        scope.number = number if has_counters and not step else None
        with self._scope(scope, opening, closing):
            yield number
            if exits:
                closing[3] = f"  %more{n} = xor {exits[0]}, true"
            for scale, counter in scope.counters.items():
                first, following = f"{counter.name}.first", f"{counter.name}.next"
                opening.insert(2, f"  {first} = mul {start}, {scale}")
                opening.append(f"  {counter.name} = phi i64 [ {first}, %enter{n} ], [ {following}, %latch{n} ]")
                closing.insert(2, f"  {following} = add {counter}, {scale}")

    def counter(self, number: Value, scale: Value) -> Value | None:
        """Their product, by an addition in each iteration, if `number` is that of a loop that has counters."""
        scope = self._scopes[number.depth]
        if number is not scope.number or scale.depth >= number.depth or scale.lanes:
            return None
        if scale.name not in scope.counters:
            scope.counters[scale.name] = Value(f"%v{next(self._numbers)}", INT64, 0, number.depth)
        return scope.counters[scale.name]

    @contextmanager
    def when(self, condition: Value, otherwise: str = "") -> Iterator[None]:
        """`otherwise` is one instruction."""
        n = next(self._numbers)
        opening = [f"  br {condition}, label %then{n}, label %else{n}", f"then{n}:"]
        closing = [f"  br label %done{n}", f"else{n}:", f"  {otherwise}", f"  br label %done{n}", f"done{n}:"]
        with self._scope(_Scope(self._scopes[-1].floor, len(self._scopes)), opening, closing):
            yield

    @contextmanager
    def seldom(self, condition: Value, usual: Value, depth: int) -> Iterator[list[Value]]:
        """Code at `depth` that runs only if `condition` holds. The caller appends its result to the list.

        Afterwards the list holds the value of the whole: that result, or else `usual`.
        """
        depth = max(depth, self._scopes[-1].floor)
        n, deeper, result = next(self._numbers), self._scopes[depth + 1 :], list[Value]()
        del self._scopes[depth + 1 :]
        opening = [f"  br label %test{n}", f"test{n}:", f"  br {condition}, label %rare{n}, label %done{n}, !prof !1"]
        closing = [f"  br label %found{n}", f"found{n}:", f"  br label %done{n}", f"done{n}:"]
        with self._scope(_Scope(depth + 1, depth + 1), [*opening, f"rare{n}:"], closing):
            yield result
        choice = f"phi {usual.type} [ {result[0].name}, %found{n} ], [ {usual.name}, %test{n} ]"
        result[0] = self._place(choice, choice, usual.dtype, usual.lanes, depth)
        self._scopes += deeper

    def broadcast(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        assert not value.lanes
        if not value.name.startswith("%"):
            return Value(f"splat ({value})", value.dtype, lanes)
        single = self.pure(f"insertelement {type_of(value.dtype, 1)} poison, {value}, i64 0", value.dtype, 1, value)
        return self.pure(
            f"shufflevector {single}, {single.type} poison, <{lanes} x i32> zeroinitializer", value.dtype, lanes, single
        )

    def shuffle(self, value: Value, picks: Sequence[int]) -> Value:
        """The lanes `picks`, of which those past the end are zero."""
        if [*picks] == [*range(value.lanes)]:
            return value
        mask = constants([min(pick, value.lanes) for pick in picks])
        return self.pure(f"shufflevector {value}, {value.type} zeroinitializer, {mask}", value.dtype, len(picks), value)

    def mixed(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        """The lanes `picks` of the two, side by side."""
        return self.pure(f"shufflevector {a}, {b}, {constants(picks)}", a.dtype, len(picks), a, b)

    def fenced(self, value: Value) -> Value:
        """The same floats, with no instruction. LLVM does not look through it."""
        return self.pure(f"call {value.type} @llvm.arithmetic.fence({value})", value.dtype, value.lanes, value)

    def concatenate(self, a: Value, b: Value) -> Value:
        return self.mixed(a, b, range(2 * a.lanes))

    def lane(self, value: Value, number: int) -> Value:
        return self.pure(f"extractelement {value}, i64 {number}", value.dtype, 0, value) if value.lanes else value

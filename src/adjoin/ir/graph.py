"""The graph of stages. There are four kinds, and the set is closed under differentiation.

A scan is a cycle in the graph. Every stage on it has a time axis, and every cycle passes through a `State`.
"""

from __future__ import annotations

import enum
import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from adjoin.errors import Origin, ShapeError, user_origin
from adjoin.ir import index, walks
from adjoin.ir.dtypes import DType
from adjoin.ir.expr import TRUE, Expr, Load, Source, Var, loads, postorder
from adjoin.ir.intervals import Interval
from adjoin.ir.limits import LARGEST_SIZE, MOST_AXES, MOST_OPERATIONS, MOST_STAGES
from adjoin.ir.reducers import Reducer
from adjoin.ir.walks import Children, Item
from adjoin.once import cached_property

# The length of a while loop. Once its test fails, every later step repeats the last, so the loop may end there.
FOREVER = Var("forever", interval=(2, LARGEST_SIZE))

_serials = itertools.count()
_mode = ContextVar("mode", default="")  # of the derivative that is being taken


@dataclass(frozen=True, eq=False, repr=False)
class Tensor(Source):
    """One output of a stage."""

    stage: Stage
    position: int

    @property
    def interval(self) -> Interval:
        if isinstance(self.stage, Compute) and self.stage.reducer is None:
            return self.stage.values[self.position].interval
        if isinstance(self.stage, Input) and self.stage.slice_of:
            return self.stage.slice_of.interval
        return super().interval

    def __call__(self, *indices: Expr) -> Load:
        return Load(self, indices)


@dataclass(frozen=True, eq=False)
class Update:
    """At each point of `axes` where `guard` holds, `values` go to the element at `indices`."""

    axes: tuple[Var, ...]
    indices: tuple[Expr, ...]
    values: tuple[Expr, ...]
    guard: Expr = TRUE

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (*self.indices, *self.values, self.guard)

    def with_exprs(self, exprs: Sequence[Expr], axes: tuple[Var, ...] | None = None) -> Update:
        rank = len(self.indices)
        return Update(self.axes if axes is None else axes, tuple(exprs[:rank]), tuple(exprs[rank:-1]), exprs[-1])

    @property
    def roots(self) -> list[tuple[Expr, Expr]]:
        """Each expression, with the condition under which it is evaluated."""
        return [(self.guard, TRUE), *((root, self.guard) for root in self.indices + self.values)]

    @property
    def is_empty(self) -> bool:
        return any(axis.extent is index.ZERO for axis in self.axes)


class Role(enum.Enum):
    """What the planner may skip or must do because of a stage. None of these changes a value."""

    GATE = "gate"  # conditions on it say where other stages are needed
    TEST = "test"  # a gate in a while loop, which ends once this is false everywhere
    CHECK = "check"  # the code of a failed check in a while loop, which ends at that
    SAVED = "saved"  # it stands for something that is not kept, so it is stored
    CHECKPOINT = "checkpoint"  # a scatter of every k-th carry, which writes each of its elements once


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stage:
    name: str
    shape: tuple[Expr, ...]
    dtypes: tuple[DType, ...]
    reducer: Reducer | None = None
    rule: GradientRule | None = None  # replaces the stage's gradient
    role: Role | None = None
    is_adjoint: bool = field(default_factory=lambda: _mode.get() == "reverse")
    is_transient: bool = False  # whether the user would have a gradient compute it again
    is_twin: bool = False  # whether it is the copy that the planner made for that
    origin: Origin = field(default_factory=user_origin)
    # Like the origin, these two serve only messages.
    is_backward: bool = field(default_factory=lambda: bool(_mode.get()))
    step_axis: int | None = None  # the time axis, if it was written in a scan's step, on the cycle or off it
    copy_of: Stage | None = None  # the stage as the user wrote it, by which a schedule may name this one
    complaint: str = ""  # the error for a read outside it, if it is read only to test a condition
    gradient_of: list[Tensor] = field(default_factory=list, init=False)  # if te.gradient gave the user this stage
    serial: int = field(default_factory=_serials.__next__, init=False)

    def __post_init__(self) -> None:
        if (count := len(self.shape) + len(getattr(self, "reduce_axes", ()))) > MOST_AXES:
            raise ShapeError(
                f"{self.name!r} has {count} axes, counting any that it reduces, but the limit is {MOST_AXES}. "
                "Merge some with a reshape."
            )

    @cached_property
    def outputs(self) -> tuple[Tensor, ...]:
        names = [self.name] if len(self.dtypes) == 1 else [f"{self.name}.v{n}" for n in range(len(self.dtypes))]
        return tuple(Tensor(name, self.shape, self.dtypes[n], self, n) for n, name in enumerate(names))

    @property
    def updates(self) -> tuple[Update, ...]:
        return ()

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        """The tensors read, in order of first read."""
        reads = loads(root for update in self.updates for root in update.exprs)
        return tuple({read.source: None for read in reads if isinstance(read.source, Tensor)})

    @cached_property
    def facts(self) -> dict[Any, Any]:
        """What has been found out about it, such as the values of its outputs."""
        return {}

    @cached_property
    def loops(self) -> tuple[Var, ...]:
        return tuple({axis: None for update in self.updates for axis in update.axes})

    @cached_property
    def reducing(self) -> frozenset[Var]:
        """The loops of which several iterations may go to one element."""
        return frozenset(axis for update in self.updates for axis in update.axes if axis not in update.indices)

    def with_updates(self, updates: Sequence[Update], shape: tuple[Expr, ...]) -> Stage:
        return replace(self, shape=shape)

    def __str__(self) -> str:
        return f"{self.name!r} ({self.origin})"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Input(Stage):
    """A placeholder, or a captured array if it has a `value`."""

    value: Any = None
    slice_of: Tensor | None = None  # in a step, the sequence whose range of values it has


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Compute(Stage):
    """Each element is `values` at its `axes`; with a reducer, their reduction over `reduce_axes` where `guard` holds.

    A reduction runs in the dtypes of `values`, and is rounded to `dtypes` at its end.
    """

    axes: tuple[Var, ...]
    values: tuple[Expr, ...]
    reduce_axes: tuple[Var, ...] = ()
    guard: Expr = TRUE

    @cached_property
    def updates(self) -> tuple[Update, ...]:
        return (Update(self.axes + self.reduce_axes, self.axes, self.values, self.guard),)

    def with_updates(self, updates: Sequence[Update], shape: tuple[Expr, ...]) -> Stage:
        [update] = updates
        axes, reduce_axes = update.axes[: len(shape)], update.axes[len(shape) :]
        return replace(self, shape=shape, axes=axes, reduce_axes=reduce_axes, values=update.values, guard=update.guard)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scatter(Stage):
    """Each element is the reduction of the values that reach it, or 0 if none does."""

    writes: tuple[Update, ...]

    @property
    def updates(self) -> tuple[Update, ...]:
        return self.writes

    def with_updates(self, updates: Sequence[Update], shape: tuple[Expr, ...]) -> Stage:
        return replace(self, shape=shape, writes=tuple(updates))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class State(Stage):
    """A copy of a tensor that is made later, and may read earlier steps of this one along the axis `time`."""

    time: int
    period: int = 0  # a gradient keeps one step in this many. With 0 that is not settled, and with -1 it has been done
    first_step: int = 0  # the number by which the user knows its first row
    _source: list[Tensor] = field(default_factory=list, init=False)

    def tie(self, source: Tensor) -> None:
        assert not self._source and (source.dtype,) == self.dtypes
        self._source.append(source)

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(self._source)

    @property
    def updates(self) -> tuple[Update, ...]:
        return tuple(Update(self._axes, self._axes, (source(*self._axes),)) for source in self._source)

    @cached_property
    def _axes(self) -> tuple[Var, ...]:
        return axes_for(self.shape)


@dataclass(eq=False)
class GradientRule:
    """A gradient given by the user: `adjoints` maps a head for each of `outputs` to an adjoint for each of `deps`."""

    name: str
    deps: tuple[Tensor, ...]
    adjoints: Callable[[Sequence[Tensor | None]], Sequence[Tensor | None]]
    captured: tuple[Tensor, ...] = ()  # read by the function, though the rule knows nothing of them
    outputs: tuple[Tensor, ...] = ()  # set once the stages that carry this rule exist
    # From a tangent for each dep to one for each output. Without it, forward mode transposes `adjoints`.
    tangent: Callable[[Sequence[Tensor | None]], Sequence[Tensor | None]] | None = None


def next_serial() -> int:
    """A number above the serial of every stage so far, and below that of every later one."""
    return next(_serials)


@contextmanager
def backward_pass(mode: str = "reverse") -> Iterator[None]:
    """Mark the stages that are made in this block as part of a gradient. Copies keep the mark that they had."""
    token = _mode.set(mode)
    try:
        yield
    finally:
        _mode.reset(token)


def untied(tensor: Source) -> Tensor:
    """The tensor that a state is a copy of; any other tensor itself."""
    assert isinstance(tensor, Tensor)
    while isinstance(tensor.stage, State):
        [tensor] = tensor.stage.inputs
    return tensor


def producers(stage: Stage) -> list[Stage]:
    return [tensor.stage for tensor in stage.inputs]


def is_in_while_loop(read: Load, besides: Container[int] = ()) -> bool:
    """Whether it follows the steps of one, along some axis other than those at `besides`."""
    pairs = enumerate(zip(read.indices, read.source.shape, strict=True))
    return any(size is FOREVER and FOREVER not in place.free and at not in besides for at, (place, size) in pairs)


def components(roots: Iterable[Item], children: Children[Item], joins_loops: bool = False) -> list[list[Item]]:
    """Single stages and whole cycles, producers first. In a cycle the states come first, as if they were inputs.

    With `joins_loops`, all the stages of a while loop are one cycle, since no history can pass between them.
    """

    def before(item: Item) -> Iterable[Item]:
        return () if isinstance(item, State) else children(item)

    roots = list(roots)
    readers: dict[object, list[Item]] = defaultdict(list)
    for item in walks.walk(roots, children) if joins_loops else ():
        if isinstance(item, Stage) and FOREVER in item.shape and children(item):
            for read in filter(is_in_while_loop, loads(root for update in item.updates for root in update.exprs)):
                if children(source := read.source.stage):  # type: ignore[attr-defined]
                    readers[source].append(item)
    found = walks.components(roots, (lambda item: [*children(item), *readers[item]]) if readers else children)
    for at, part in enumerate(found):
        if len(part) > 1:
            found[at] = walks.ordered(sorted(part, key=lambda item: not isinstance(item, State)), before) or part
    return found


def parts(outputs: Iterable[Tensor]) -> list[list[Stage]]:
    """The components that `outputs` depend on."""
    return components((tensor.stage for tensor in outputs), producers, joins_loops=True)


def stages(outputs: Iterable[Tensor]) -> list[Stage]:
    """Every stage that `outputs` depend on, in the order of `components`."""
    order = list(walks.walk((tensor.stage for tensor in outputs), producers))
    if any(isinstance(stage, State) for stage in order):
        return [stage for part in components(order, producers, joins_loops=True) for stage in part]
    return order


def check_count(count: int, what: str) -> None:
    if count > MOST_STAGES:
        raise ShapeError(
            f"{what} has {count:,} stages, but the limit is {MOST_STAGES:,}. Each iteration of a Python loop adds "
            "stages: use adjoin.scan, a reduction or an operation on the whole tensor."
        )


def check_operations(roots: Iterable[Expr], what: str) -> None:
    if (count := len(postorder(roots))) > MOST_OPERATIONS:
        raise ShapeError(
            f"{what} has {count:,} operations, but the limit is {MOST_OPERATIONS:,}. "
            "Use a reduction or adjoin.scan in place of a Python loop, or divide it into several stages."
        )


def axes_for(shape: Iterable[Expr]) -> tuple[Var, ...]:
    return tuple(Var(f"i{position}", extent) for position, extent in enumerate(shape))


def extents(axes: Iterable[Var]) -> tuple[Expr, ...]:
    return tuple(axis.size for axis in axes)


def define(name: str, axes: Sequence[Var], value: Expr, **fields: Any) -> Tensor:
    """The tensor whose element at `axes` is `value`. `fields` are those of `Compute`."""
    fields.setdefault("dtypes", (value.dtype,))
    return Compute(name=name, shape=extents(axes), axes=tuple(axes), values=(value,), **fields).outputs[0]


def placeholder(name: str, shape: tuple[Expr, ...], dtype: DType, **fields: Any) -> Tensor:
    return Input(name=name, shape=shape, dtypes=(dtype,), **fields).outputs[0]


def tabulate(name: str, shape: Iterable[Expr], element: Callable[..., Expr], **fields: Any) -> Tensor:
    axes = axes_for(shape)
    return define(name, axes, element(*axes), **fields)

"""Tensors as users see them."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence, ValuesView
from dataclasses import dataclass
from typing import Any, NoReturn, TypeGuard

import numpy as np

from adjoin.errors import ShapeError, TraceError
from adjoin.ir import dtypes, graph, printer, walks
from adjoin.language import indexing, nesting, sizes, stages, tracing
from adjoin.language.operators import Operators, is_unrelated
from adjoin.language.overwrites import Aliases, Overwrite, note_view, overwrite
from adjoin.language.reduction import Axis
from adjoin.language.scalar import SCALARS, Expr, apply, axes_in, combine, scalar
from adjoin.weak import WeakValues

# One wrapper for each node, so that tensors can be dict keys although `==` compares elements.
_wrappers: WeakValues[Tensor] = WeakValues()
# A graph that a Python loop keeps growing is refused as it grows. A prime, so that no loop falls into step with it.
_COUNTED_EVERY, _wrapped = 8191, itertools.count(1)


def _in_place(operation: Callable[[Any, Any], Any]) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        result = operation(self, other)
        # Outside a jitted function `x += y` only rebinds the name, as in TVM. So it does on NumPy's scalars.
        if tracing.current().is_jitted and isinstance(result, Tensor) and (self.ndim or self.aliases):
            overwrite(self, result)
        return result

    return method


class Tensor(Operators):
    """A symbolic array: a placeholder, a captured array or the result of a stage."""

    __slots__ = ("__weakref__", "_node", "aliases", "overwritten")
    _node: graph.Tensor
    aliases: Aliases | None
    overwritten: Overwrite | None

    def __new__(cls, node: graph.Tensor) -> Tensor:
        wrapper = _wrappers.get(id(node))
        if wrapper is None or wrapper.overwritten:
            wrapper = _wrappers[id(node)] = cls._wrap(node)
            if not next(_wrapped) % _COUNTED_EVERY:
                _check_growth(node)
        return wrapper

    @classmethod
    def _wrap(cls, node: graph.Tensor) -> Tensor:
        wrapper = object.__new__(cls)
        wrapper._node, wrapper.aliases, wrapper.overwritten = node, None, None
        return wrapper

    def copy(self) -> Tensor:
        """The same values, which an update of this tensor in place leaves alone."""
        return self._wrap(self.node) if tracing.current().is_jitted else self

    def __copy__(self, _: Any = None) -> Tensor:
        return self.copy()

    __pos__ = __deepcopy__ = __copy__

    @property
    def node(self) -> graph.Tensor:
        if self.overwritten:
            raise self.overwritten.error(self._node)
        return self._node

    @property
    def name(self) -> str:
        return self._node.name

    @property
    def shape(self) -> tuple[Any, ...]:
        """An int for each static size, and an expression for each symbolic one."""
        return sizes.public(self._node.shape)

    @property
    def ndim(self) -> int:
        return len(self._node.shape)

    @property
    def dtype(self) -> str:
        return dtypes.Name(self._node.dtype.name)

    @property
    def op(self) -> Operation:
        return Operation(self.node.stage)

    @property
    def value_index(self) -> int:
        """Its position among the outputs of `op`."""
        return self.node.position

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return view(self, graph.tabulate(self.name, self.node.shape[::-1], lambda *i: self.node(*i[::-1])))

    def astype(self, dtype: Any) -> Tensor:
        converted = stages.converted(self.node, dtypes.parse(dtype))
        return self.copy() if converted is self.node else Tensor(converted)

    def __call__(self, *indices: Any) -> Expr:
        return indexing.element(self.node, indices)

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        if any(isinstance(k, list) or (isinstance(k, Tensor | np.ndarray) and k.ndim) for k in keys):
            raise TraceError(f"{self.name!r} is indexed by a whole array. Use topi.take, or topi.where for a mask.")
        if not any(map(indexing.is_slicing, keys)):
            if len(keys) >= self.ndim:
                return self(*keys)
            if any(map(_depends_on_an_axis, keys)):
                return _PartlyIndexed(self, keys)
        return view(self, indexing.sliced(self.node, keys))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TraceError(f"{self.name!r} cannot be changed. Make a new tensor with topi.where or te.scatter.")

    def __len__(self) -> int:
        if not self.ndim or not isinstance(self.shape[0], int):
            raise TraceError(f"{self} has no static length. Use its .shape.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        graph.check_count(len(self), f"a loop over the rows of {self.name!r}")
        return (view(self, indexing.sliced(self.node, [row])) for row in range(len(self)))

    def __matmul__(self, other: Any) -> Tensor:
        return Tensor(stages.matmul(self.node, as_node(other)))

    def __rmatmul__(self, other: Any) -> Tensor:
        return Tensor(stages.matmul(as_node(other), self.node))

    def _operate(self, name: str, *operands: Any) -> Any:
        return NotImplemented if is_unrelated(name, operands) else operate(name, *operands)

    __iadd__, __isub__, __imul__ = _in_place(operator.add), _in_place(operator.sub), _in_place(operator.mul)
    __itruediv__, __ifloordiv__ = _in_place(operator.truediv), _in_place(operator.floordiv)
    __imod__, __ipow__, __imatmul__ = _in_place(operator.mod), _in_place(operator.pow), _in_place(operator.matmul)
    __iand__, __ior__, __ixor__ = _in_place(operator.and_), _in_place(operator.or_), _in_place(operator.xor)
    __ilshift__, __irshift__ = _in_place(operator.lshift), _in_place(operator.rshift)

    def _as_scalar(self) -> Expr:
        if self.ndim:
            raise ShapeError(
                f"{self} is used where one element is needed. Index it, as in {printer.plain(self.name)}[i]."
            )
        return self()

    def __repr__(self) -> str:
        return f"the {self.dtype} tensor {sizes.describe(self._node)}"


@dataclass(frozen=True, eq=False, repr=False)
class _PartlyIndexed(Operators):
    """`t[i]` on its way to `t[i][j]`."""

    tensor: Tensor
    keys: tuple[Any, ...]

    def __getitem__(self, key: Any) -> Any:
        return self.tensor[self.keys + (key if isinstance(key, tuple) else (key,))]

    def _as_scalar(self) -> Expr:
        return self.tensor(*self.keys)

    def _operate(self, name: str, *operands: Any) -> Any:
        return apply(name, *operands)

    def __repr__(self) -> str:
        return f"the partly indexed tensor {sizes.describe(self.tensor.node)}"


@dataclass(frozen=True)
class Operation:
    """The stage that produces a tensor."""

    stage: graph.Stage

    @property
    def name(self) -> str:
        return self.stage.name

    @property
    def axis(self) -> list[Axis]:
        return [Axis(var) for var in self.stage.loops if var not in self.stage.reducing]

    @property
    def reduce_axis(self) -> list[Axis]:
        """For a scatter, the loops that are not an index of the result by themselves."""
        return [Axis(var, is_reduction=True) for var in self.stage.loops if var in self.stage.reducing]

    @property
    def input_tensors(self) -> list[Tensor]:
        return [Tensor(node) for node in self.stage.inputs]

    @property
    def num_outputs(self) -> int:
        return len(self.stage.outputs)

    def output(self, position: int) -> Tensor:
        return Tensor(self.stage.outputs[position])


def view(base: Any, node: graph.Tensor) -> Tensor:
    """The tensor for `node`, which NumPy would give as a view of `base`."""
    made = Tensor(node)
    if isinstance(base, Tensor) and node.shape and tracing.current().is_jitted:
        note_view(base, made)
    return made


def _check_growth(latest: graph.Tensor) -> None:
    """Count the stages behind the latest tensor, and behind the others that the traced function holds."""
    since = tracing.current().first_serial
    held = [wrapper._node.stage for wrapper in _wrappers.values()]
    roots = [latest.stage, *(stage for stage in held if stage.serial >= since)]
    graph.check_count(sum(1 for _ in walks.walk(roots, graph.producers)), "the graph")


def _depends_on_an_axis(value: Any) -> bool:
    return isinstance(value, Expr) and bool(axes_in(value.node))


def is_array(value: Any) -> TypeGuard[np.ndarray[Any, Any]]:
    """Whether it is NumPy's, with no mask. Asking only of subclasses spares most programs the import of `numpy.ma`."""
    return type(value) is np.ndarray or (isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray))


def _refuse(value: Any) -> NoReturn:
    if isinstance(value, np.ma.MaskedArray):
        advice = "Pass its data and its mask as plain arrays"
    elif isinstance(value, list | tuple) and nesting.holds(value, Operators):
        advice = "Make one tensor of its items with topi.stack; if it is an argument, pass it as a NumPy array"
    elif isinstance(value, list | tuple):
        advice = "Make a tensor of it with te.const"
    elif hasattr(value, "__array__"):
        advice = "Only NumPy arrays can be captured: pass other arrays as arguments"
    else:
        advice = "Give one of those"
    kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
    raise TraceError(f"expected a tensor, a NumPy array or a real number, but got a {kind}. {advice}.")


def listed(values: Any) -> list[Any]:
    """The items of a list, a tuple, a generator or a dict's values; anything else, alone."""
    return list(values) if isinstance(values, list | tuple | Iterator | ValuesView) else [values]


def as_node(value: Any) -> graph.Tensor:
    """The graph's tensor for a tensor, a NumPy array (which is copied) or a scalar."""
    if isinstance(value, Tensor):
        return value.node
    if is_array(value):
        return stages.captured(value)
    if not isinstance(value, (Operators, *SCALARS)):
        _refuse(value)
    if _depends_on_an_axis(value):
        raise TraceError(
            f"expected a whole tensor, but got the element {value}. Inside te.compute, use the functions of te, "
            "such as te.sum over a reduction axis; apply the others to whole tensors, outside it."
        )
    return stages.define("scalar", (), [scalar(value)]).outputs[0]


def broadcast(name: str, function: Callable[..., Expr], operands: Sequence[Any]) -> Any:
    """`function` of scalars, or of the elements of tensors if there are any among `operands`."""
    values = [scalar(a) if isinstance(a, (_PartlyIndexed, *SCALARS)) else Tensor(as_node(a)) for a in operands]
    if not any(isinstance(value, Tensor) for value in values) or any(map(_depends_on_an_axis, values)):
        return function(*map(scalar, values))
    return Tensor(stages.elementwise(name, function, [v.node if isinstance(v, Tensor) else v for v in values]))


def operate(name: str, *operands: Any) -> Any:
    return broadcast(name, functools.partial(apply, name), operands)


@combine.register(Operators)
@combine.register(np.ndarray)
def _combine_whole(other: Any, name: str, operands: Sequence[Any]) -> Any:
    return operate(name, *operands)

"""Tensors as users see them."""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence, ValuesView
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Annotated, Any, NoReturn, TypeGuard, TypeVar

import numpy as np

from adjoin.errors import BoundsError, DTypeError, ShapeError, TraceError
from adjoin.ir import build, dtypes, graph, printer, walks
from adjoin.language import complexes, indexing, nesting, overwrites, sizes, stages, tracing, updates, values
from adjoin.language.methods import Array, namespace
from adjoin.language.operators import Operators, is_unrelated
from adjoin.language.overwrites import Aliases, Parts
from adjoin.language.reduction import Axis
from adjoin.language.scalar import (
    SCALARS,
    Expr,
    apply,
    axes_in,
    check_integer,
    combine,
    is_integer,
    scalar,
)
from adjoin.weak import WeakValues

# Marks a parameter of an operator that takes a tensor, an array or a number, where the others are fixed settings.
Data = Annotated[Any, "data"]

# The latest handle on each node. Outside a jitted function it is the only one, so that tensors can be dict keys.
_handles: WeakValues[Tensor] = WeakValues()
# A graph that a Python loop keeps growing is refused as it grows. A prime, so that no loop falls into step with it.
_COUNTED_EVERY, _wrapped = 8191, itertools.count(1)
Function = TypeVar("Function", bound=Callable[..., Any])
_PROMPT = "made at a prompt"
_KINDS = "buifc"  # NumPy updates an array in place only with values of its own kind or an earlier one


def _in_place(operation: Callable[[Any, Any], Any]) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        result = operation(self, other)
        if not (isinstance(result, Tensor) and self._is_mutable and (tracing.current().is_jitted or result.is_known)):
            return result
        is_narrowed = _KINDS.index(result.dtype.kind) > _KINDS.index(self.dtype.kind)
        if is_narrowed or not sizes.shapes_agree(result._parts[0].shape, self._parts[0].shape):
            error = DTypeError if is_narrowed else ShapeError
            raise error(f"{self} cannot be updated in place to hold {result}. Write `x = x + y` for `x += y`.")
        overwrites.write(self, result.astype(self.dtype).parts)
        return self

    return method


class Tensor(Array):
    """A symbolic array: a handle on a placeholder, a captured array or the result of a stage.

    A complex one has a node for each of its two `parts`. Asking it for its one `node` is an error, so a function that
    knows nothing of complex numbers refuses them.
    """

    __slots__ = ("__weakref__", "_aliases", "_parts")
    _parts: Parts
    _aliases: Aliases | None

    def __new__(cls, *parts: graph.Tensor) -> Tensor:
        context = tracing.current()
        if context.is_prompt:
            parts[0].stage.facts[_PROMPT] = True
        handle = None if context.is_jitted else _handles.get(id(parts[0]))
        if handle is None or handle._parts != parts or handle._is_mutable:
            handle = _handles[id(parts[0])] = object.__new__(cls)
            handle._parts, handle._aliases = parts, None
            if not next(_wrapped) % _COUNTED_EVERY:
                _check_growth(parts[0])
        return handle

    @property
    def _is_mutable(self) -> bool:
        """Where a graph is made from placeholders, as in TVM, `x += y` only rebinds the name."""
        if tracing.current().is_jitted:
            # A result with no axes is like a scalar of NumPy's, but an argument is an array.
            return bool(self.ndim or self._aliases)
        return self.is_known

    def copy(self) -> Tensor:
        """The same values, which an update of this tensor in place leaves alone."""
        return Tensor(*self.parts)

    def __copy__(self, _: Any = None) -> Tensor:
        return self.copy()

    __pos__ = __deepcopy__ = __copy__

    @property
    def parts(self) -> Parts:
        overwrites.check_fresh(self)
        return self._parts

    @property
    def node(self) -> graph.Tensor:
        if len(self._parts) > 1:
            raise DTypeError(f"{self} is complex, and this takes only real numbers. Use its .real, .imag or abs.")
        return self.parts[0]

    @property
    def name(self) -> str:
        return self._parts[0].name

    @property
    def shape(self) -> tuple[Any, ...]:  # type: ignore[override]
        """An int for each static size, and an expression for each symbolic one."""
        return sizes.public(self._parts[0].shape)

    @property
    def ndim(self) -> int:
        return len(self._parts[0].shape)

    @property
    def dtype(self) -> dtypes.Name:  # type: ignore[override]
        return dtypes.name_of([part.dtype for part in self._parts])

    @property
    def is_known(self) -> bool:
        return all(values.are_known([part]) for part in self._parts)

    def _value(self) -> Any:
        real, *imag = map(values.value_of, self.parts)
        return np.stack([real, *imag], axis=-1).view(str(self.dtype))[..., 0] if imag else real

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
        return view(self, *(graph.tabulate(p.name, p.shape[::-1], lambda *i, p=p: p(*i[::-1])) for p in self.parts))

    @property
    def real(self) -> Tensor:
        return view(self, self.parts[0]) if len(self._parts) > 1 else self

    @property
    def imag(self) -> Tensor:
        return view(self, self.parts[1]) if len(self._parts) > 1 else Tensor(_zeros(self.node))

    @property
    def at(self) -> _At:
        """`x.at[keys].set(v)`, `.add`, `.max` and `.min` give a new tensor, as in JAX."""
        return _At(self)

    def astype(self, dtype: Any, copy: bool = True) -> Tensor:
        wanted, parts = dtypes.parse_parts(dtype), self.parts
        if len(parts) > len(wanted):
            # A bool says whether it is zero. Any other real dtype would lose the imaginary part unseen.
            return operate("ne", self, 0) if wanted[0] is dtypes.BOOL else Tensor(self.node)
        parts = (*parts, _zeros(parts[0]))[: len(wanted)] if len(parts) < len(wanted) else parts
        converted = tuple(map(stages.converted, parts, wanted))
        return self if converted == self._parts and not copy else Tensor(*converted)

    def __call__(self, *indices: Any) -> Expr:
        return indexing.element(self.node, indices)

    def __getitem__(self, key: Any) -> Any:
        keys = _keys(self, key)
        if len(self._parts) == 1 and not any(indexing.is_slicing(k) or isinstance(k, graph.Tensor) for k in keys):
            if len(keys) >= self.ndim:
                return self(*keys)
            if any(map(_depends_on_an_axis, keys)):
                return _PartlyIndexed(self, keys)
        parts = [indexing.sliced(part, keys) for part in self.parts]
        return Tensor(*parts) if _has_arrays(keys) else view(self, *parts, keys=keys)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not (tracing.current().is_jitted or self.is_known):
            raise TraceError(f"{self.name!r} cannot be changed outside a jitted function. Use x = x.at[i].set(v).")
        if _is_mask(key, self) or _has_arrays(keys := _keys(self, key)):
            return overwrites.write(self, self.at[key].set(value).parts)
        own = value._aliases if isinstance(value, Tensor) and value._aliases else None
        # `x[keys] += v` has already written through its slice.
        if not (own and own.base is self and list(map(id, own.keys or [])) == list(map(id, keys))):
            part = Tensor(*(indexing.sliced(node, keys) for node in self.parts))
            overwrites.note_view(self, part, keys)
            overwrites.write(part, part.at[...].set(value).parts)

    def __len__(self) -> int:
        if not self.ndim or not isinstance(self.shape[0], int):
            raise TraceError(f"{self} has no static length. Use its .shape.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        graph.check_count(len(self), f"a loop over the rows of {self.name!r}")
        return (view(self, *(indexing.sliced(p, [row]) for p in self.parts), keys=[row]) for row in range(len(self)))

    def __matmul__(self, other: Any) -> Tensor:
        return _matmul(self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return _matmul(other, self)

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
        is_stale = self._aliases and self._aliases.stale_since
        if not tracing.current().is_jitted and not is_stale and self.is_known:
            return f"Tensor({np.array2string(self._value(), separator=', ', prefix='Tensor(')}, dtype={self.dtype})"
        return f"the {self.dtype} tensor {sizes.describe(self._parts[0])}"


@dataclass(frozen=True)
class _At:
    tensor: Tensor
    key: Any = ()

    def __getitem__(self, key: Any) -> _At:
        return _At(self.tensor, key)

    def get(self) -> Any:
        return self.tensor[self.key]

    def set(self, new: Any) -> Tensor:
        """Where several values go to one element, it gets the last."""
        return self._updated(new, "set")

    def add(self, new: Any) -> Tensor:
        return self._updated(new, "add")

    def max(self, new: Any) -> Tensor:
        return self._updated(new, "max")

    def min(self, new: Any) -> Tensor:
        return self._updated(new, "min")

    def _updated(self, given: Any, combine: str) -> Tensor:
        x = self.tensor
        if is_integer(given) and x.dtype.kind in "iu":
            check_integer(given, x.node.dtype)
        # From the number itself, which must not pass through the default float.
        new = as_tensor(scalar(given).astype(x._parts[0].dtype) if isinstance(given, SCALARS) else given).astype(
            x.dtype
        )
        parts = [x.node] if combine in ("max", "min") else x.parts
        if _is_mask(self.key, x):
            if new.ndim > x.ndim - self.key.ndim:
                raise TraceError(f"how many elements {self.key} selects depends on data. Use np.where(mask, new, x).")
            mask = self.key[(..., *[None] * (x.ndim - self.key.ndim))]
            return operate("select", mask, new if combine == "set" else operate(combine, x, new), x)  # type: ignore[no-any-return]
        keys = _keys(x, self.key)
        return Tensor(*(updates.updated(old, keys, part, combine) for old, part in zip(parts, new.parts, strict=True)))


def _is_mask(key: Any, tensor: Tensor) -> bool:
    """Whether it is one whose values only the running code knows."""
    return isinstance(key, Array) and key.dtype == "bool" and key.ndim <= tensor.ndim and not key.is_known


def _has_arrays(keys: Sequence[Any]) -> bool:
    return any(isinstance(key, graph.Tensor) for key in keys)


def _keys(tensor: Tensor, key: Any) -> tuple[Any, ...]:
    """With a node for each array, and for each axis of a mask the positions at which it holds."""
    found: list[Any] = []
    for one in key if isinstance(key, tuple) else (key,):
        if isinstance(one, list | tuple):
            one = as_tensor(one) if len(one) else np.zeros(0, int)
        if isinstance(one, bool | np.bool_) or (isinstance(one, Array | np.ndarray) and one.dtype == "bool"):
            found += _positions(tensor, one, found, key)
        elif isinstance(one, Tensor | np.ndarray) and one.ndim:
            found.append(as_node(one))
        else:
            found.append(one[()] if isinstance(one, np.ndarray) else one)
    return tuple(found)


def _positions(tensor: Tensor, mask: Any, before: Sequence[Any], key: Any) -> list[Any]:
    if isinstance(mask, Array) and not mask.is_known:
        raise TraceError(
            f"the shape of {tensor.name!r} indexed by a mask would depend on data. Use np.where(mask, x, 0), or "
            "the where= of a reduction."
        )
    mask = np.asarray(mask)
    if not mask.ndim:
        if isinstance(key, tuple) and len(key) > 1:
            raise TraceError(f"{tensor.name!r} is indexed by a bool among other indices. Use None for a new axis.")
        return [None] if mask else [indexing.EMPTY_AXIS]
    start = sum(one is not None for one in before)
    if not any(one is Ellipsis for one in before) and mask.shape != tensor.shape[start : start + mask.ndim]:
        raise BoundsError(f"a mask of shape {mask.shape} does not fit {tensor}. Give it the shape of its axes.")
    return [stages.captured(positions) for positions in mask.nonzero()]


def _zeros(like: graph.Tensor) -> graph.Tensor:
    return graph.tabulate("zeros", like.shape, lambda *_: build.const(0, like.dtype))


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


def view(base: Any, *parts: graph.Tensor, keys: Sequence[Any] | None = None) -> Tensor:
    """What NumPy would give as a view of `base`. With `keys` it is that slice, and can be written through."""
    made = Tensor(*parts)
    if isinstance(base, Tensor) and parts[0].shape and base._is_mutable:
        overwrites.note_view(base, made, keys)
    return made


def _check_growth(latest: graph.Tensor) -> None:
    """Count the stages behind the latest tensor, and behind the others that the traced function holds."""
    since = tracing.current().first_serial
    held = [handle._parts[0].stage for handle in _handles.values()]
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


def listed(items: Any) -> list[Any]:
    """The items of a list, a tuple, a generator or a dict's values; anything else, alone."""
    return list(items) if isinstance(items, list | tuple | Iterator | ValuesView) else [items]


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


def is_complex(value: Any) -> bool:
    if isinstance(value, Tensor):
        return len(value._parts) > 1
    return isinstance(value, complex | np.complexfloating) or (is_array(value) and value.dtype.kind == "c")


def as_tensor(value: Any) -> Tensor:
    """A tensor itself; or one for a NumPy array, a number, or nested lists of any of those. It may be complex."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, list | tuple | range):
        return namespace().asarray(value)  # type: ignore[no-any-return]
    if is_complex(value):
        return Tensor(as_node(value.real), as_node(value.imag))
    return Tensor(as_node(value))


def at_a_prompt(operands: Iterable[Any], is_numpy: bool = False) -> AbstractContextManager[None]:
    """Outside a jitted function, work on the values of `adjoin.numpy` has the default float of a function of them.

    The constants of `te` and `topi` keep float32, since they may yet meet a placeholder.
    """
    context = tracing.current()
    arrays = [] if context.is_jitted else [a for a in operands if isinstance(a, Array)]
    if context.is_jitted or context.is_prompt or not all(a.is_known for a in arrays):
        return contextlib.nullcontext()
    nodes = [a._parts[0] for a in arrays if isinstance(a, Tensor)]
    default = tracing.default_float_for((node.dtype for node in nodes), dtypes.FLOAT64)
    is_numpy = is_numpy or (not any(node.dtype.is_float for node in nodes) and _come_from_numpy(nodes))
    return tracing.entered(replace(context, default_float=default, is_prompt=True) if is_numpy else context)


def _come_from_numpy(nodes: Iterable[graph.Tensor]) -> bool:
    reached = walks.walk(nodes, lambda node: () if _PROMPT in node.stage.facts else node.stage.inputs)
    return any(_PROMPT in node.stage.facts for node in reached)


def broadcast(name: str, function: Callable[..., Expr], operands: Sequence[Any]) -> Any:
    """`function` of scalars, or of the elements of tensors if there are any among `operands`."""
    items = [scalar(a) if isinstance(a, (_PartlyIndexed, *SCALARS)) else as_tensor(a) for a in operands]
    if not any(isinstance(item, Tensor) for item in items) or any(map(_depends_on_an_axis, items)):
        return function(*map(scalar, items))
    with at_a_prompt(items):
        return Tensor(stages.elementwise(name, function, [v.node if isinstance(v, Tensor) else v for v in items]))


def operate(name: str, *operands: Any) -> Any:
    """An operation of `scalar.apply`, or its formula in `complexes` if any operand is complex."""
    if not any(map(is_complex, operands)):
        return broadcast(name, functools.partial(apply, name), operands)
    with at_a_prompt(operands):
        parts: Any = complexes.elementwise(name, [*map(_real_operands, operands)])
        if isinstance(parts[0], Expr):
            return complexes.Number(*parts) if len(parts) == 2 else parts[0]
        return Tensor(*parts)


def _real_operands(value: Any) -> Sequence[complexes.Part]:
    if isinstance(value, complex | np.complexfloating):
        return scalar(value.real), scalar(value.imag)
    return [scalar(value)] if isinstance(value, SCALARS) else as_tensor(value).parts


def by_parts(function: Function) -> Function:
    """Extends to complex numbers a function that is linear in its first argument: a tensor, or a list of tensors."""

    @functools.wraps(function)
    def extended(data: Any, *args: Any, **options: Any) -> Any:
        if not any(map(is_complex, nesting.leaves(data, "").values())):
            return function(data, *args, **options)

        def part(at: int) -> Any:
            def of(leaf: Any, _: Any) -> Tensor:
                tensor = as_tensor(leaf)
                return Tensor((*tensor.parts, _zeros(tensor.parts[0]))[at])

            return function(nesting.map_leaves(of, data), *args, **options)

        real, imag = part(0), nesting.leaves(part(1), "")

        def joined(leaf: Any, path: nesting.Path) -> Tensor:
            is_view = isinstance(leaf, Tensor) and leaf._aliases and leaf._aliases.base is not None
            return view(data if is_view else None, as_node(leaf), as_node(imag[path]))

        return nesting.map_leaves(joined, real, ("",))

    return extended  # type: ignore[return-value]


def multilinear(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """`function(*operands)`, where some may be complex, for a function that is linear in each."""
    operands = [as_tensor(a) if isinstance(a, list | tuple) else a for a in operands]
    if not any(map(is_complex, operands)):
        return function(*operands)
    terms: list[list[Any]] = [[], []]
    for chosen in itertools.product(*(enumerate(as_tensor(a).parts) for a in operands)):
        product, turns = function(*(Tensor(part) for _, part in chosen)), sum(at for at, _ in chosen)
        terms[turns % 2].append(-product if turns % 4 > 1 else product)
    return Tensor(*(as_node(functools.reduce(operator.add, some)) for some in terms))


def bilinear(function: Function) -> Function:
    """Extends to complex numbers a function that is linear in each of its first two arguments."""

    @functools.wraps(function)
    def extended(a: Any, b: Any, *args: Any, **options: Any) -> Any:
        return multilinear(lambda x, y: function(x, y, *args, **options), [a, b])

    return extended  # type: ignore[return-value]


@bilinear
def _matmul(a: Any, b: Any) -> Tensor:
    return Tensor(stages.matmul(as_tensor(a).node, as_tensor(b).node))


@combine.register(Operators)
@combine.register(np.ndarray)
@combine.register(complex)
@combine.register(np.complexfloating)
def _combine_whole(other: Any, name: str, operands: Sequence[Any]) -> Any:
    return operate(name, *operands)

"""`vmap` on tensors. The function is traced on one slice, and what depends on that gets an axis in front."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from adjoin.errors import ArgumentError, ShapeError
from adjoin.ir import graph, index, printer, prints, transform
from adjoin.ir.expr import Expr
from adjoin.language import nesting, overwrites, sizes
from adjoin.language.nesting import Path
from adjoin.language.scalar import is_integer
from adjoin.language.tensor import Tensor
from adjoin.transforms import eager
from adjoin.transforms.step import Nested
from adjoin.transforms.values import check_updates, filled, name_of, names_of, tensor_at


def vmap(fn: Callable[..., Any], in_axes: Any, out_axes: Any, axis_size: Any, /, *args: Any, **kwargs: Any) -> Any:
    names = names_of(fn, args, kwargs)
    each = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * len(args)
    if len(each) != len(args) or isinstance(in_axes, dict):
        raise ArgumentError(
            f"in_axes is {in_axes!r}, but {name_of(fn)} is given {len(args)} positional arguments. "
            "Give one axis for all, or a tuple with an entry for each."
        )
    named = [*zip(names, args, each, strict=True), *((name, value, 0) for name, value in kwargs.items())]
    stacks: dict[Path, list[graph.Tensor]] = {}
    for name, value, axes in named:
        for path, (leaf, axis) in _with_axes(value, axes, (name,), "in_axes").items():
            if axis is not None:
                stacks[path] = [_in_front(part, axis, path) for part in tensor_at(leaf, path, "mapped").parts]
    size = _common_size(stacks, axis_size)
    whole = Nested(None, "", {path: (*parts,) for path, parts in stacks.items()})

    def on_slice(one: Nested) -> Any:
        with overwrites.in_body("the function of vmap"):
            handles = {path: Tensor(*parts) for path, parts in one.parts.items()}

            def sliced(leaf: Any, path: Path) -> Any:
                return handles.get(path, leaf)

            given = [v if axes is None else nesting.map_leaves(sliced, v, (name,)) for name, v, axes in named]
            result = fn(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))
        check_updates(handles, result)
        return result

    if eager.runs(fn) and (count := index.static(size)):
        eager.computed(whole)
        return _stacked_eagerly([on_slice(eager.row(whole, at)) for at in range(count)], out_axes)
    slices = {s: graph.placeholder(nesting.show(p), s.shape[1:], s.dtype) for p, parts in stacks.items() for s in parts}
    with prints.collected() as printed:
        result = on_slice(whole.with_nodes(slices.values()))
    substitute = transform.Substitution({one: stack for stack, one in slices.items()}, (size,))
    prints.add(substitute.printed(printed))
    outputs = _with_axes(result, out_axes, ("result",), "out_axes")
    return filled(result, "result", {path: _stacked(substitute, *pair, path) for path, pair in outputs.items()})


def _with_axes(value: Any, axes: Any, path: Path, what: str) -> dict[Path, tuple[Any, Any]]:
    """Each leaf with its axis. `axes` is nested as `value` is, but may stop early."""
    if axes is None or is_integer(axes):
        return {(*path, *inner[1:]): (leaf, axes) for inner, leaf in nesting.leaves(value, "").items()}
    if nesting.is_container(axes) and nesting.is_container(value):
        items, inner = nesting.flatten(value).items, nesting.flatten(axes).items
        if items.keys() == inner.keys():
            found = (_with_axes(item, inner[key], (*path, key), what) for key, item in items.items())
            return {at: pair for some in found for at, pair in some.items()}
    held = f"has the keys {[*nesting.flatten(value).items]}" if nesting.is_container(value) else "is not a container"
    raise ArgumentError(
        f"{what} gives {axes!r:.80} for {nesting.show(path)!r}, which {held}. "
        "Give an integer, None, or a container of those with the same keys."
    )


def moved(tensor: graph.Tensor, source: int, destination: int, count: int = 1) -> graph.Tensor:
    """A new stage, in which `count` neighbouring axes have another place."""
    axes = graph.axes_for(tensor.shape)
    rest = axes[:source] + axes[source + count :]
    order = rest[:destination] + axes[source : source + count] + rest[destination:]
    return graph.define(tensor.name, order, tensor(*axes))


def _in_front(tensor: graph.Tensor, axis: int, path: Path) -> graph.Tensor:
    if not -len(tensor.shape) <= axis < len(tensor.shape):
        raise ShapeError(
            f"vmap cannot map {nesting.show(path)!r} along axis {axis}, since its shape is "
            f"{printer.show_shape(tensor.shape)}. Give it None in in_axes if all slices share it."
        )
    return moved(tensor, int(axis) % len(tensor.shape), 0)


def _common_size(stacks: dict[Path, list[graph.Tensor]], axis_size: Any) -> Expr:
    found = [] if axis_size is None else [("axis_size", sizes.size(axis_size, "the axis of vmap"))]
    found += [(repr(nesting.show(path)), parts[0].shape[0]) for path, parts in stacks.items()]
    if not found:
        raise ArgumentError("vmap has no array to map. Give some argument an axis in in_axes, or pass axis_size=.")
    first, size = found[0]
    for name, other in found:
        if not sizes.agree(size, other):
            raise ShapeError(
                f"vmap gets {printer.show(size)} slices from {first}, but {printer.show(other)} from {name}. "
                "Give the mapped axes one size, and give None in in_axes for what all slices share."
            )
    return size


def _stacked(substitute: transform.Substitution, leaf: Any, axis: int | None, path: Path) -> Any:
    parts = tensor_at(leaf, path, "stacked").parts
    stacks = substitute(parts)
    if axis is None:
        if any(part in substitute.copies for part in parts):
            raise ArgumentError(
                f"out_axes gives None for {nesting.show(path)!r}, but that differs from slice to slice. Give an axis."
            )
        return leaf
    return _placed(stacks, axis, path)


def _stacked_eagerly(results: Sequence[Any], out_axes: Any) -> Any:
    stacks = eager.stacked("the function of vmap", [eager.computed(Nested.of(one, "result")) for one in results]).parts
    outputs = _with_axes(results[0], out_axes, ("result",), "out_axes").items()
    placed = {path: leaf if axis is None else _placed(stacks[path], axis, path) for path, (leaf, axis) in outputs}
    return filled(results[0], "result", placed)


def _placed(stacks: Sequence[graph.Tensor], axis: int, path: Path) -> Tensor:
    at = sizes.axis(axis, len(stacks[0].shape), f"the stacked {nesting.show(path)!r}")
    return Tensor(*(moved(stack, 0, at) if at else stack for stack in stacks))

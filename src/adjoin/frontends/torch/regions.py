"""Cuts a functional graph into regions, each one jitted function, and what stays in PyTorch.

A view is free in PyTorch, and its aliasing is part of the graph's meaning. So no region gives one: it stays in the
outer graph, and a region that reads it takes it again from its base.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import free_symbols, free_unbacked_symbols
from torch.utils import _pytree as pytree

import adjoin.numpy as np
from adjoin import te
from adjoin.calling.jit import jit
from adjoin.frontends.torch import graphs
from adjoin.frontends.torch.table import DTYPES, Lacking, Scope, name_of

# In a loop's body they are imported all the same, since the loop is the gain.
_LIBRARY = {"mm", "bmm", "mv", "addmm", "addmv", "baddbmm", "convolution", "convolution_backward"}
Symbols = dict[Any, tuple[fx.Node, int | None]]  # the input that gives each symbol, and the axis if it is a tensor


class Partition:
    def __init__(self, module: fx.GraphModule) -> None:
        self._module, self._symbols = module, _symbols(module.graph)
        self._scope = Scope({symbol: te.var(str(symbol)) for symbol in self._symbols})
        self.imported: dict[fx.Node, None] = {}
        self.in_pytorch: dict[fx.Node, str] = {}
        for node in module.graph.nodes:
            if node.op == "get_attr" and _is_passed(node):
                node.meta.setdefault("val", graphs.attribute(node))
            if node.op != "call_function" or graphs.is_size(node):
                continue
            if node.target is operator.getitem:
                if node.args[0] in self.imported:
                    self.imported[node] = None
            elif reason := self._why_not(node):
                self.in_pytorch[node] = reason
            else:
                self.imported[node] = None

    def _why_not(self, node: fx.Node) -> str | None:
        name = name_of(node)
        if name == "adjoin.call.default":
            return "it is a jitted function"
        if "_scaled_dot_product" in name or (name.startswith("aten.") and name.split(".")[1] in _LIBRARY):
            return "PyTorch's library is tuned for it"
        if not _is_view(node) and any(_order(x) is None for x in _tensors(node)):
            return "its result has gaps or overlaps, or a size that depends on data"
        try:  # the rule is tried alone, so that a region cannot fail to trace
            inputs = {each: self._placeholder(each) for each in node.all_input_nodes if _is_passed(each)}
            graphs.run_nodes([node], inputs, self._scope)
        except Lacking as lacking:
            return str(lacking)
        return None

    def _placeholder(self, node: fx.Node) -> Any:
        if not isinstance(example := node.meta.get("val"), torch.Tensor):
            raise Lacking("an argument is neither a tensor nor a size")
        if reason := graphs.why_unfit(example):
            raise Lacking(reason)
        return te.placeholder(self._scope.shape(example), DTYPES[example.dtype])

    def rewritten(self) -> fx.GraphModule:
        """A region ends where PyTorch needs one of its results. PyTorch's operators keep their order."""
        graph = fx.Graph()
        new: dict[fx.Node, fx.Node] = {}
        pending: dict[fx.Node, None] = {}
        for node in self._module.graph.nodes:
            waits = any(each in pending for each in node.all_input_nodes)
            if (node in self.imported and not _is_view(node)) or (waits and _is_free(node, self.imported)):
                pending[node] = None
                continue
            if waits or (node.op == "call_function" and node.is_impure()):
                self._add_region(list(pending), graph, new)
                pending = {}
            new[node] = graph.node_copy(node, new.__getitem__)
        for node in reversed(graph.nodes):
            if not node.users and node.op == "call_function" and _is_view(node):
                graph.erase_node(node)
        return fx.GraphModule(self._module, graph)

    def _add_region(self, nodes: Sequence[fx.Node], graph: fx.Graph, new: dict[fx.Node, fx.Node]) -> None:
        own, needed = set(nodes), set()
        for node in reversed(nodes):
            if any(user not in own or (user in needed and _is_free(user, self.imported)) for user in node.users):
                needed.add(node)
        outputs = [node for node in nodes if node in needed and _is_result(node)]
        if outputs:
            members, inputs = self._members(outputs, own)
            symbols = sorted(free_symbols(_sizes(members)) & {*self._symbols}, key=str)
            sizes = [self._size(symbol, graph, new) for symbol in symbols]
            call = graph.call_function(_region(members, inputs, outputs, symbols), (*[new[x] for x in inputs], *sizes))
            new.update({node: graph.call_function(operator.getitem, (call, at)) for at, node in enumerate(outputs)})
        for node in nodes:
            if node in needed and node not in new and _is_free(node, self.imported):
                new[node] = graph.node_copy(node, new.__getitem__)

    def _members(self, outputs: Sequence[fx.Node], own: set[fx.Node]) -> tuple[list[fx.Node], list[fx.Node]]:
        """The nodes that a region runs, and the tensors that it takes."""
        members, inputs, stack = set(outputs), set(), list(outputs)
        while stack:
            for each in filter(_is_passed, stack.pop().all_input_nodes):
                if each not in own and not (each in self.imported and _is_view(each)):
                    inputs.add(each)
                elif each not in members:
                    members.add(each)
                    stack.append(each)
        return sorted(members), sorted(inputs)

    def _size(self, symbol: Any, graph: fx.Graph, new: dict[fx.Node, fx.Node]) -> fx.Node:
        node, axis = self._symbols[symbol]
        return new[node] if axis is None else graph.call_method("size", (new[node], axis))


def _region(
    members: Sequence[fx.Node], inputs: Sequence[fx.Node], outputs: Sequence[fx.Node], symbols: Sequence[Any]
) -> Callable[..., Any]:
    """It takes the tensors, and then the value of each symbol."""
    orders: list[Any] = [_order(node.meta["val"]) for node in outputs]
    inverses = [None if order == sorted(order) else [*map(order.index, sorted(order))] for order in orders]
    dynamic = {node.name: tuple(map(_axis_name, node.meta["val"].shape)) for node in inputs}
    # A size reaches a jitted function as the length of a tensor. A region that reads nothing needs one too.
    dynamic |= {f"size_{symbol}": (str(symbol), None) for symbol in symbols} if inputs or symbols else {"none": (None,)}

    def region(*given: Any) -> Any:
        scope = Scope({symbol: x.shape[0] for symbol, x in zip(symbols, given[len(inputs) :], strict=False)})
        values = {n: graphs.with_shape(x, scope.shape(n.meta["val"])) for n, x in zip(inputs, given, strict=False)}
        graphs.run_nodes(members, values, scope)
        return [np.transpose(values[node], order) for node, order in zip(outputs, orders, strict=True)]

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in dynamic]
    region.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    jitted, count = jit(region, dynamic=dynamic if symbols else None), len(inputs)

    def adjoin_region(*given: Any) -> Any:
        sizes = (
            [torch.empty(size, 0, device="cpu") for size in given[count:]] if given else [torch.empty(0, device="cpu")]
        )
        with torch._C._DisableAutocast():  # the graph has autocast's casts already
            results = jitted(*given[:count], *sizes)
        # `data` is not a view to autograd, so the caller may change it in place.
        return [x if back is None else x.permute(back).data for x, back in zip(results, inverses, strict=True)]

    return adjoin_region


def _axis_name(size: Any) -> str | None:
    return str(size.node.expr) if isinstance(size, torch.SymInt) and not size.node.expr.is_Integer else None


def _symbols(graph: fx.Graph) -> Symbols:
    found: Symbols = {}
    for node in graph.find_nodes(op="placeholder"):
        example = node.meta.get("val")
        sizes: Any = enumerate(example.shape) if isinstance(example, torch.Tensor) else [(None, example)]
        for axis, size in sizes:
            # An integer argument may be negative, and then is no size.
            is_symbol = isinstance(size, torch.SymInt) and size.node.expr.is_Symbol
            if is_symbol and (axis is not None or size.node.shape_env.bound_sympy(size.node.expr).lower >= 0):
                found.setdefault(size.node.expr, (node, axis))
    return found


def _order(example: torch.Tensor) -> list[int] | None:
    """The axes from the outermost in memory, if the tensor is dense."""
    if example.layout != torch.strided or free_unbacked_symbols(example):
        return None
    shape, strides = _hints(example.shape), _hints(example.stride())
    order, step = sorted(range(example.ndim), key=lambda axis: (-strides[axis], shape[axis] == 1)), 1
    for axis in reversed(order):
        if shape[axis] > 1 and strides[axis] != step and 0 not in shape:
            return None
        step *= shape[axis]
    return order


def _hints(sizes: Iterable[Any]) -> list[int]:
    return [size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes]


def _sizes(nodes: Iterable[fx.Node]) -> list[Any]:
    """Every size that the nodes have or are given."""
    every = [each for node in nodes for each in (node, *node.all_input_nodes)]
    values = pytree.tree_leaves([node.meta.get("val") for node in every])
    sizes = pytree.tree_leaves([list(x.shape) if isinstance(x, torch.Tensor) else x for x in values])
    return [size for size in sizes if isinstance(size, torch.SymInt)]


def _tensors(node: fx.Node) -> list[torch.Tensor]:
    return [x for x in pytree.tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]


def _is_passed(node: fx.Node) -> bool:
    return not graphs.is_size(node) and (node.op != "get_attr" or isinstance(graphs.attribute(node), torch.Tensor))


def _is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    name = name_of(node)
    return getattr(node.target, "is_view", False) or name.startswith(("aten._unsafe_view.", "aten.unsafe_split"))


def _is_result(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor) and not _is_view(node)


def _is_free(node: fx.Node, imported: dict[fx.Node, None]) -> bool:
    """Whether the outer graph can do it at no cost."""
    return graphs.is_size(node) or (node in imported and _is_view(node))

"""Runs a functional graph of ATen's operators on Adjoin's tensors."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

import adjoin.numpy as np
from adjoin import te
from adjoin.errors import Error
from adjoin.frontends.torch.table import DTYPES, RULES, Call, Lacking, Scope, name_of

_SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool


def run(module: fx.GraphModule, inputs: Sequence[Any], scope: Scope) -> list[Any]:
    nodes = module.graph.nodes
    values = dict(zip([node for node in nodes if node.op == "placeholder"], inputs, strict=True))
    run_nodes([node for node in nodes if node.op == "call_function" and not is_size(node)], values, scope)
    [output] = [node for node in nodes if node.op == "output"]
    return [*fx.node.map_arg(pytree.tree_leaves(output.args), lambda node: _value(node, values, scope))]


def run_nodes(nodes: Iterable[fx.Node], values: dict[fx.Node, Any], scope: Scope) -> None:
    """Adds each node's value to `values`."""
    for node in nodes:
        try:
            values[node] = _applied(node, values, scope)
        except Lacking as lacking:
            if lacking.node is not None:
                lacking.args = (f"its body has {name_of(lacking.node)}, and {lacking}",)
            lacking.node = node
            raise


def is_size(node: fx.Node) -> bool:
    """Whether it is a number that PyTorch has a formula for, so that the node itself need not run."""
    found = node.meta.get("val")
    return isinstance(found, _SYMBOLIC) or (
        isinstance(found, int) and name_of(node) != "aten._local_scalar_dense.default"
    )


def attribute(node: fx.Node) -> Any:
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def why_unfit(example: Any) -> str | None:
    """Why Adjoin cannot take or give such a tensor."""
    if not isinstance(example, torch.Tensor):
        return None
    if example.device.type != "cpu" or example.layout != torch.strided:
        return "only dense tensors on the CPU are imported"
    return None if example.dtype in DTYPES else f"tensors of {example.dtype} are not imported"


def with_shape(x: Any, shape: Sequence[Any]) -> Any:
    """The same tensor, with its symbolic sizes spelt as PyTorch spells them."""
    if list(map(str, x.shape)) == list(map(str, shape)):
        return x
    pairs = zip(x.shape, shape, strict=False)
    if x.ndim != len(shape) or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
        raise Lacking(f"Adjoin's rule gives the shape {x.shape}, and not {tuple(shape)}")
    return te.compute(shape, lambda *i: x[i])


def _applied(node: fx.Node, values: dict[fx.Node, Any], scope: Scope) -> Any:
    if node.target is operator.getitem:
        return values[node.args[0]][node.args[1]]  # type: ignore[index]
    is_copy_of_view = torch.Tag.view_copy in getattr(node.target, "tags", ())
    if (rule := RULES.get(name_of(node).replace("_copy.", ".") if is_copy_of_view else name_of(node))) is None:
        raise Lacking("Adjoin has no rule for it")
    for example in pytree.tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)]):
        if reason := why_unfit(example):
            raise Lacking(reason)
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda each: _value(each, values, scope))
    try:
        inspect.signature(rule).bind(None, *args, **kwargs)
    except TypeError as error:
        raise Lacking(f"Adjoin has no rule for these arguments: {error}") from None
    try:
        return _conformed(rule(Call(node, scope), *args, **kwargs), node.meta.get("val"), scope)
    except Error as error:
        raise Lacking(f"Adjoin refuses it: {error.args[0]}") from error


def _conformed(result: Any, example: Any, scope: Scope) -> Any:
    if isinstance(example, tuple | list):
        return [_conformed(*pair, scope) for pair in zip(result, example, strict=True)]
    if not isinstance(example, torch.Tensor):
        return None
    if result.dtype != DTYPES[example.dtype]:
        raise Lacking(f"Adjoin's rule gives {result.dtype}, and not {example.dtype}")
    return with_shape(result, scope.shape(example))


def _value(node: fx.Node, values: dict[fx.Node, Any], scope: Scope) -> Any:
    if is_size(node):
        if not isinstance(node.meta["val"], torch.SymInt | int):
            raise Lacking("a symbolic float or bool is not imported")
        return scope.size(node.meta["val"])
    if node in values:
        return values[node]
    if isinstance(found := attribute(node), torch.Tensor):
        with torch.utils._python_dispatch._disable_current_modes():
            return np.asarray(found.detach().numpy())
    return found

"""`torch.compile(model, backend="adjoin")`. AOTAutograd gives both passes, so the gradient formulas are PyTorch's."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func  # type: ignore[attr-defined, unused-ignore]
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils import _pytree as pytree

from adjoin.frontends.torch import recurrent
from adjoin.frontends.torch.decompositions import decompositions
from adjoin.frontends.torch.regions import Partition
from adjoin.frontends.torch.table import name_of


def backend(module: fx.GraphModule, inputs: Sequence[Any]) -> Any:
    return _compiled(module, inputs, lambda graph: Partition(graph).rewritten())


def _compiled(
    module: fx.GraphModule,
    inputs: Sequence[Any],
    rewrite: Callable[[fx.GraphModule], fx.GraphModule],
    partition: Callable[..., Any] = min_cut_rematerialization_partition,
) -> Any:
    def compiler(graph: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        with torch.utils._python_dispatch._disable_current_modes():
            return make_boxed_func(rewrite(graph).forward)  # type: ignore[no-untyped-call, unused-ignore]

    recurrent.use_scans(module)
    return aot_autograd(fw_compiler=compiler, decompositions=decompositions(), partition_fn=partition)(module, inputs)


@dataclass
class Report:
    """`in_pytorch` has the reason for each operator that stayed there, and `in_adjoin` a count for each other one."""

    graphs: int = 0
    in_adjoin: dict[str, int] = field(default_factory=dict)
    in_pytorch: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [f"Graphs that Dynamo found: {self.graphs}", f"Operators in Adjoin: {sum(self.in_adjoin.values())}"]
        return "\n".join(lines + [f"{name} stays in PyTorch: {reason}" for name, reason in self.in_pytorch.items()])


def explain(model: Callable[..., Any], *args: Any, **kwargs: Any) -> Report:
    """What the back end does with each operator of both passes. It runs a copy of a module, and resets Dynamo."""
    report = Report()

    def note(module: fx.GraphModule) -> fx.GraphModule:
        found = Partition(module)
        for node in [*found.imported, *found.in_pytorch]:
            if node in found.in_pytorch and not (name := name_of(node)).startswith("adjoin."):
                report.in_pytorch.setdefault(name, found.in_pytorch[node])
            elif (name := name_of(node)) != "getitem":
                report.in_adjoin[name] = report.in_adjoin.get(name, 0) + 1
        return module

    def partition(*args: Any, **kwargs: Any) -> Any:
        forward, backward = min_cut_rematerialization_partition(*args, **kwargs)
        return forward, note(backward)  # which PyTorch would compile only when it is first run

    def noting(module: fx.GraphModule, inputs: Sequence[Any]) -> Any:
        report.graphs += 1
        return _compiled(module, inputs, note, partition)

    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
    torch.compiler.reset()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.compile(copy.deepcopy(model), backend=noting)(*args, **kwargs)
    finally:
        torch.compiler.reset()  # or these traces would count towards its limit
    return report

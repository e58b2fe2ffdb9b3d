"""Which tensors a gradient can pass between. A framework treats no gradient and a gradient of zeros differently."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from adjoin.ir import prints
from adjoin.ir.expr import Load, postorder
from adjoin.ir.graph import Tensor, placeholder
from adjoin.ir.walks import Children, walk


def sources(tensor: Tensor) -> Sequence[Tensor]:
    """Where the tensor's adjoint may go next."""
    stage = tensor.stage
    if not tensor.dtype.is_float:
        return ()
    if stage.rule:
        return stage.rule.deps + stage.rule.captured
    if stage.is_backward:
        # The slope of a ramp only compares its argument, yet it has a derivative in it: zero.
        return stage.inputs
    values = [v for u in stage.updates for v in (u.values if stage.reducer else [u.values[tensor.position]])]
    nodes = postorder(values, lambda node: node.reads and node.dtype.is_float)
    return [node.source for node in nodes if isinstance(node, Load) and isinstance(node.source, Tensor)]


def varying(outputs: Iterable[Tensor], inputs: Iterable[Tensor], sources: Children[Tensor] = sources) -> set[Tensor]:
    """`inputs`, and those of `outputs` and of the tensors on the way that depend on one."""
    readers: dict[Tensor, list[Tensor]] = defaultdict(list)

    def noted_sources(tensor: Tensor) -> Sequence[Tensor]:
        found = list(sources(tensor))
        for source in found:
            readers[source].append(tensor)
        return found

    list(walk(outputs, noted_sources))
    return set(walk(inputs, readers.__getitem__, lambda tensor: tensor.dtype.is_float))


def reached(outputs: Sequence[Tensor], inputs: Iterable[Tensor]) -> set[Tensor]:
    """Of the `varying` tensors, those that get an adjoint. The user's rules are asked, since one may give None."""

    def given_sources(tensor: Tensor) -> Sequence[Tensor]:
        if not (rule := tensor.stage.rule) or active.isdisjoint(rule.deps):
            return sources(tensor)
        with prints.collected():  # the rule is only asked, and does not run
            adjoints = rule.adjoints([head_for(output) if output is tensor else None for output in rule.outputs])
        return [*(dep for dep, adjoint in zip(rule.deps, adjoints, strict=True) if adjoint), *rule.captured]

    active = varying(outputs, inputs)
    return set(walk(outputs, given_sources, active.__contains__))


def head_for(output: Tensor) -> Tensor:
    """A placeholder to try a rule on."""
    return placeholder(f"d_{output.name}", output.shape, output.dtype.arithmetic)

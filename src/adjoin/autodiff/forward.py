"""Forward mode: the walk from the inputs to the outputs, which gives each stage a twin for its tangent.

    y[i] = sum(w[i, k] * tanh(x[k]), over k)    gives    y.tangent[i] = sum(w[i, k] * (x.tangent[k] * …), over k)

A twin has its stage's axes, guard and selects. So the tangent of a scan is a scan, which runs the same way.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from adjoin.autodiff import dependence, linearity, seeds
from adjoin.autodiff.folds import Fold
from adjoin.autodiff.pullback import add_all, or_zero
from adjoin.autodiff.pushforward import differentiable, push_forward, scaled
from adjoin.autodiff.reverse import adjoints, captures_active
from adjoin.ir import build, graph, prints, reducers, transform
from adjoin.ir.expr import Expr, Load, Source
from adjoin.ir.graph import Compute, GradientRule, Stage, State, Tensor, Update
from adjoin.ir.walks import walk

Tangents = Sequence[Tensor | None]


def tangents(outputs: Sequence[Tensor], given: Mapping[Tensor, Tensor]) -> list[Tensor | None]:
    """Each output's tangent, or None for zero, given those of some inputs. No tangent is in half precision."""
    known: dict[Tensor, Sequence[Tensor]] = dict.fromkeys(given, ())

    def sources(tensor: Tensor) -> Sequence[Tensor]:
        return known[tensor] if tensor in known else known.setdefault(tensor, _sources(tensor))

    active = dependence.varying(outputs, given, sources)
    states = {t: _twin(t.stage, t) for t in known if t in active and t not in given and isinstance(t.stage, State)}
    found: dict[Source, Tensor] = {t: twin.outputs[0] for t, twin in states.items()}
    found.update(given.items())
    roots = [*outputs, *(state.stage.inputs[0] for state in states)]
    applied: set[GradientRule] = set()
    with graph.backward_pass("forward"):
        for tensor in list(walk(roots, sources, lambda t: t in active and t not in found)):
            if (rule := tensor.stage.rule) is None:
                found.update({tensor: tangent} if (tangent := _of_stage(tensor, found)) else {})
            elif rule not in applied:
                applied.add(rule)
                found.update((t, new) for t, new in zip(rule.outputs, _of_rule(rule, found), strict=True) if new)
        for state, twin in states.items():
            assert isinstance(twin, State)
            twin.tie(found.get(state.stage.inputs[0]) or zeros(state))
    return [found.get(output) for output in outputs]


def zeros(like: Tensor) -> Tensor:
    """As a tangent or an adjoint of `like`."""
    return graph.tabulate("zeros", like.shape, lambda *_: build.const(0, like.dtype.arithmetic))


def _sources(tensor: Tensor) -> Sequence[Tensor]:
    """What its tangent is made from."""
    stage = tensor.stage
    if not tensor.dtype.is_float:
        return ()
    if rule := stage.rule:
        return rule.deps + rule.captured
    values = [v for u in stage.updates for v in (u.values if stage.reducer else [u.values[tensor.position]])]
    return [n.source for n in differentiable(values) if isinstance(n, Load) and isinstance(n.source, Tensor)]


def _twin(stage: Stage, tensor: Tensor, **fields: Any) -> Stage:
    name, dtypes = f"{tensor.name}.tangent", (tensor.dtype.arithmetic,)
    return replace(stage, name=name, dtypes=dtypes, rule=None, copy_of=None, is_backward=True, **fields)


def _of_stage(tensor: Tensor, found: Mapping[Source, Tensor]) -> Tensor | None:
    stage = tensor.stage
    if stage.reducer is None:
        assert isinstance(stage, Compute)
        value = push_forward(stage.values[tensor.position], found, tensor(*stage.axes))
        return _twin(stage, tensor, values=(value,)).outputs[0] if value else None
    match stage.reducer.kind:
        case "sum":
            return _of_sum(tensor, found)
        case "max" | "min":
            ties = seeds.Ties(stage)
            total = _summed(tensor, lambda u: (t := push_forward(u.values[0], found)) and or_zero(ties.holds(u), t))
            return total and _pointwise(tensor, lambda *i: ties.share(total(*i), *i))
        case "prod" if isinstance(stage, Compute):
            others = seeds.product_of_others(stage)
            return _summed(tensor, lambda u: (t := push_forward(u.values[0], found)) and scaled(t, others))
    assert isinstance(stage, Compute)
    fold = Fold(stage)
    result = fold.results(fold.counts, fold.items)[tensor.position]
    return tangents([result], {read: found[read] for read in stage.inputs if read in found})[0]


def _of_sum(tensor: Tensor, found: Mapping[Source, Tensor]) -> Tensor | None:
    """The tangent of a contraction is a contraction for each factor that varies."""

    def term(update: Update, at: int) -> Expr | None:
        if not (factors := list(seeds.contracted(update))):
            return None if at else push_forward(update.values[0], found)
        if (tangent := push_forward(factors[at], found)) is None:
            return None
        factors[at] = tangent
        return build.op("mul", *factors)

    first, second = _summed(tensor, lambda u: term(u, 0)), _summed(tensor, lambda u: term(u, 1))
    if first and second:
        return _pointwise(tensor, lambda *i: add_all([first(*i), second(*i)]))
    return first or second


def _summed(tensor: Tensor, term: Callable[[Update], Expr | None]) -> Tensor | None:
    """The tensor's stage, as a sum of other terms."""
    stage = tensor.stage
    updates = [replace(update, values=(value,)) for update in stage.updates if (value := term(update))]
    if not updates:
        return None
    total = reducers.builtin("sum", updates[0].values[0].dtype)
    return _twin(stage.with_updates(updates, stage.shape), tensor, reducer=total).outputs[0]


def _pointwise(tensor: Tensor, element: Callable[..., Expr]) -> Tensor:
    stage = tensor.stage
    axes = stage.axes if isinstance(stage, Compute) else graph.axes_for(stage.shape)
    return graph.define(f"{tensor.name}.tangent", axes, element(*axes), origin=stage.origin, step_axis=stage.step_axis)


def _of_rule(rule: GradientRule, found: Mapping[Source, Tensor]) -> Tangents:
    for tensor in rule.captured:
        if tensor in found:
            raise captures_active(rule, tensor)
    # The rule sees placeholders, since in a scan the tangents read states that are not yet tied.
    stand_ins = [dependence.head_for(dep) if dep in found else None for dep in rule.deps]
    if not any(stand_ins):
        return [None] * len(rule.outputs)
    with prints.collected() as printed:
        made = rule.tangent(stand_ins) if rule.tangent else transposed(rule, stand_ins)
    substitute = transform.Substitution({one: found[dep] for one, dep in zip(stand_ins, rule.deps, strict=True) if one})
    prints.add(substitute.printed(printed))
    return [tangent and substitute([tangent])[0] for tangent in made]


def transposed(rule: GradientRule, given: Tangents) -> Tangents:
    """The tangents of a rule's outputs. Adjoints that are linear in the heads have those as their gradient in them."""
    heads = [dependence.head_for(output) if output.dtype.is_float else None for output in rule.outputs]
    with prints.collected():  # no head has a value
        pairs = [(a, tangent) for a, tangent in zip(rule.adjoints(heads), given, strict=True) if a and tangent]
    linearity.check(rule, [*filter(None, heads)], [adjoint for adjoint, _ in pairs])
    at_zero = transform.Substitution({head: zeros(head) for head in heads if head})
    found = iter(at_zero(adjoints(pairs, [*filter(None, heads)], {}, keeps_apart=False)))
    return [head and next(found) for head in heads]

"""Gradients, and the ways to replace one."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from adjoin import modes
from adjoin.autodiff import forward
from adjoin.autodiff.reverse import adjoints
from adjoin.captures.contents import is_torch
from adjoin.errors import DTypeError, GradientError, ShapeError
from adjoin.ir import build, graph, logic, prints, transform, walks
from adjoin.ir import expr as ir
from adjoin.ir.graph import GradientRule, Input
from adjoin.language import callbacks, nesting, reduction, sizes, stages, tracing
from adjoin.language.functions import cast
from adjoin.language.operators import Operators
from adjoin.language.overwrites import Parts
from adjoin.language.scalar import Expr, axes_in
from adjoin.language.tensor import Tensor, as_node, as_tensor, is_array, is_complex, listed
from adjoin.transforms.values import is_data, not_data

Override = Mapping[Tensor, tuple[Sequence[Tensor], Callable[..., Any]]]


def gradient(output: Any, inputs: Any, head: Any = None, override: Override | None = None) -> list[Tensor]:
    """The gradient of `output` with respect to each of `inputs`, as tensors that can be differentiated again.

    `head` weights the output's elements. If its shape is `prefix + output.shape`, each result's is
    `prefix + input.shape`. No head means the full Jacobian, whose prefix is `output.shape`.

    `override={t: (deps, rule)}` replaces the gradient of `t`: `rule(t, deps, head)` gives an adjoint for each dep.
    """
    if tracing.current().shares_arguments:
        raise tracing.NeedsOwnArguments
    result = _differentiable(as_node(output))
    start = graph.next_serial()
    given = listed(inputs)
    variables = [_differentiable(_variable(value)) for value in given]
    weights = identity(result) if head is None else _as_adjoint(head, result)
    prefix = weights.shape[: max(len(weights.shape) - len(result.shape), 0)]
    if not sizes.shapes_agree(weights.shape[len(prefix) :], result.shape):
        raise ShapeError(
            f"the head {sizes.describe(weights)} does not fit the output {sizes.describe(result)}. "
            "Give a head whose shape ends with the output's."
        )
    rules = {} if override is None else _rules(override)
    _check_used(result, variables, rules)
    one = graph.placeholder(weights.name, result.shape, weights.dtype) if prefix else weights
    with prints.collected() as printed:
        found = pulled_back([(result, one)], variables, rules)
    if prefix:
        substitute = transform.Substitution({one: weights}, prefix)
        found, printed = substitute(found), substitute.printed(printed)
    prints.add(printed)
    wanted = [a.element if isinstance(a, Expr) else t.dtype for a, t in zip(given, variables, strict=True)]
    gradients = _of_their_own(map(stages.converted, found, wanted), since=start)
    for tensor in gradients:
        tensor.stage.gradient_of.append(result)
    return [Tensor(t) for t in gradients]


def pulled_back(
    heads: Sequence[tuple[graph.Tensor, graph.Tensor]],
    variables: Sequence[graph.Tensor],
    rules: Mapping[graph.Tensor, GradientRule] | None = None,
) -> list[graph.Tensor]:
    """The walk that every transform in reverse mode takes."""
    return adjoints(heads, variables, rules or {}, keeps_apart=bool(modes.reported_nans()))


def _check_used(
    output: graph.Tensor, variables: Sequence[graph.Tensor], rules: Mapping[graph.Tensor, GradientRule]
) -> None:
    """Each `w[:2]` is a new tensor. A gradient for one that the output does not use would be zeros, and mislead."""
    arguments = tracing.current().arguments
    made = [t for t in variables if t not in arguments and not (isinstance(t.stage, Input) and t.stage.value is None)]
    if not made:
        return

    def sources(tensor: graph.Tensor) -> list[graph.Tensor]:
        # A gradient counts as computed from all that its output is, even where it is constant.
        deps = rules[tensor].deps if tensor in rules else ()
        return [*transform.sources(tensor.stage), *deps, *tensor.stage.gradient_of]

    used = {tensor.stage for tensor in walks.walk([output], sources)}
    for tensor in made:
        if tensor.stage not in used:
            raise GradientError(
                f"{output.name!r} is not computed from {tensor.stage}, so its gradient could only be zeros. Each "
                "expression, even a slice, makes a new tensor: give it a name, and use that name in both places."
            )


def _of_their_own(tensors: Iterable[graph.Tensor], since: int) -> list[graph.Tensor]:
    """Each a new stage, so that it can be an output and be scheduled. An adjoint may be the head itself, or shared."""
    own: dict[graph.Tensor, None] = {}
    for tensor in tensors:
        is_taken = tensor in own or tensor.stage.serial < since or isinstance(tensor.stage, graph.Input)
        own[_copy(tensor) if is_taken else tensor] = None
    return list(own)


def _variable(value: Any) -> graph.Tensor:
    match value:
        case Tensor():
            return value.node
        case Expr(weak=True, node=ir.Load(graph.Tensor() as argument, ())):  # a jitted function's float
            return argument
    raise GradientError(
        f"cannot differentiate with respect to {value!r:.80}, which is not a tensor. "
        "Pass a placeholder, a stage or an argument of the jitted function; wrap a captured array in te.const first."
    )


def _differentiable(tensor: graph.Tensor) -> graph.Tensor:
    if not tensor.dtype.is_float:
        raise DTypeError(f"{tensor.stage} is {tensor.dtype}, and only floats have gradients. Give it a float dtype.")
    return tensor


def _as_adjoint(value: Any, of: graph.Tensor) -> graph.Tensor:
    # Cast first, or a weak float would pass through float32.
    return as_node(cast(value, of.dtype.arithmetic))


def identity(output: graph.Tensor) -> graph.Tensor:
    rank = len(output.shape)

    def element(*i: ir.Expr) -> ir.Expr:
        one, zero = (build.const(value, output.dtype.arithmetic) for value in (1, 0))
        return logic.select(logic.both(*map(logic.equal, i[:rank], i[rank:])), one, zero)

    return graph.tabulate("identity", output.shape * 2, element)


def _rules(override: Override) -> dict[graph.Tensor, GradientRule]:
    rules = {}
    for entry in override.items() if isinstance(override, Mapping) else [override]:
        match entry:
            case Tensor() as tensor, (deps, rule):
                rules[tensor.node] = _overriding(tensor, listed(deps), rule)
            case _:
                raise GradientError(f"override= has {entry!r:.160}. Give a dict of the form {{tensor: (deps, rule)}}.")
    return rules


def _overriding(tensor: Tensor, deps: Sequence[Tensor], rule: Callable[..., Any]) -> GradientRule:
    callbacks.check(rule, f"the gradient rule of {tensor.name!r}", "output", "deps", "head")
    nodes = tuple(map(_variable, deps))

    def apply(heads: Sequence[graph.Tensor | None]) -> list[graph.Tensor | None]:
        assert heads[0] is not None
        return _checked_adjoints(rule(tensor, list(deps), Tensor(heads[0])), [(n,) for n in nodes], tensor.name)

    return GradientRule(tensor.name, nodes, apply, outputs=(tensor.node,))


def _checked_adjoints(given: Any, deps: Sequence[Parts], name: str) -> list[graph.Tensor | None]:
    """One adjoint, or None, for each part of each dep."""
    values = list(given) if isinstance(given, list | tuple) else [given]
    if len(values) != len(deps):
        raise GradientError(
            f"the gradient rule of {name!r} gave {len(values)} adjoints for {len(deps)} inputs. "
            "Give one for each input, with None for zero."
        )
    found = []
    for parts, value in zip(deps, values, strict=True):
        if parts and is_complex(value):
            value = value.conjugate() if len(parts) == 2 else value.real
        for dep, adjoint in zip(parts, _parts_of(value, parts), strict=True):
            if adjoint and not sizes.shapes_agree(adjoint.shape, dep.shape):
                raise ShapeError(
                    f"the gradient rule of {name!r} gave {sizes.describe(adjoint)} as the adjoint of "
                    f"{sizes.describe(dep)}. An adjoint has its input's shape: sum over the broadcast axes."
                )
            found.append(adjoint)
    return found


def _checked_tangents(given: Any, outputs: Sequence[Parts], name: str) -> list[graph.Tensor | None]:
    values = list(given) if isinstance(given, list | tuple) else [given]
    if len(values) != len(outputs):
        raise GradientError(
            f"the tangent rule of {name!r} gave {len(values)} tangents for {len(outputs)} outputs. "
            "Give one for each output, with None for zero."
        )
    found = [part for value, parts in zip(values, outputs, strict=True) for part in _parts_of(value, parts)]
    for tangent, output in zip(found, itertools.chain(*outputs), strict=True):
        if tangent and not sizes.shapes_agree(tangent.shape, output.shape):
            raise ShapeError(
                f"the tangent rule of {name!r} gave {sizes.describe(tangent)} as the tangent of "
                f"{sizes.describe(output)}. A tangent has its output's shape."
            )
    return found


def _copy(tensor: graph.Tensor, rule: GradientRule | None = None) -> graph.Tensor:
    return graph.tabulate(tensor.name, tensor.shape, tensor, rule=rule)


def ruled(tensor: graph.Tensor, rule: GradientRule) -> graph.Tensor:
    """The values of `tensor`, as the one output of `rule`."""
    rule.outputs = (_copy(tensor, rule),)
    return rule.outputs[0]


def stop_gradient(tensor: Any) -> Any:
    """The same values, with no derivative in either mode. `tensor` may be a container."""

    def stop(leaf: Any, path: nesting.Path) -> Any:
        if isinstance(leaf, Expr):
            # The reads stay in the user's stage, under the conditions that guard them.
            [node] = reduction.map_sources([leaf.node], functools.cache(stopped))
            return Expr(node, leaf.element, leaf.weak)
        if isinstance(leaf, Operators) or (is_array(leaf) and tracing.current().is_jitted):
            return Tensor(*map(stopped, as_tensor(leaf).parts))
        return _stopped_by_framework(leaf, path)

    return nesting.map_leaves(stop, tensor, ("tensor",))


def _stopped_by_framework(value: Any, path: nesting.Path) -> Any:
    if is_torch(value, "Tensor"):
        return value.detach()
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array):
        return jax.lax.stop_gradient(value)
    if value is None or is_data(value):
        return value
    raise not_data(value, path, "given to stop_gradient")


def stopped(tensor: graph.Tensor) -> graph.Tensor:
    if not tensor.dtype.is_float:
        return tensor
    return ruled(tensor, GradientRule("stop_gradient", (), lambda heads: []))


def custom_gradient(
    fn: Callable[..., Any], rule: Callable[..., Any], tangent: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """`fn`, a function of tensors, with its gradient given by `rule(output, inputs, head)`.

    The rule returns an adjoint for each positional argument of `fn`; None means zero. If `fn`
    returns a tuple, `output` and `head` are tuples.

    A complex head or adjoint has the convention of `adjoin.vjp`: a holomorphic function's rule is `head * slope`.
    Forward mode transposes the rule, unless `tangent(output, inputs, tangents)` gives the tangent of the output.
    """
    name = getattr(fn, "__name__", "function")
    callbacks.signature(fn, "the first argument of custom_gradient", "lambda x: topi.exp(x)")
    callbacks.check(rule, f"the gradient rule of {name!r}", "output", "inputs", "head")
    if tangent is not None:
        callbacks.check(tangent, f"the tangent rule of {name!r}", "output", "inputs", "tangents")

    @functools.wraps(fn)
    def with_rule(*args: Any, **options: Any) -> Any:
        given = [*map(_differentiable_parts, args)]
        start = graph.next_serial()
        # Copies tell an argument from the same tensor captured, or passed twice.
        deps = [dep for parts in given for dep in parts]
        own = [*map(_copy, deps)]
        # The rule may run long after the trace, when a framework first asks for a gradient.
        context = tracing.current()
        context = replace(context, shares_arguments=False, arguments=context.arguments.union(own))

        def inputs() -> list[Any]:
            return [a if t is None else _as_given(t, a) for t, a in zip(_grouped(own, given), args, strict=True)]

        result = fn(*inputs(), **options)
        many = isinstance(result, tuple | list)
        returned = [as_tensor(value).parts for value in (result if many else [result])]
        results = [part for parts in returned for part in parts]

        def pack(tensors: Sequence[graph.Tensor], is_adjoint: bool = False) -> Any:
            packed = [t.conj() if is_adjoint and is_complex(t) else t for t in _grouped(tensors, returned)]
            return tuple(packed) if many else packed[0]

        def apply(heads: Sequence[graph.Tensor | None]) -> list[graph.Tensor | None]:
            full = [head or forward.zeros(t) for head, t in zip(heads, attached.outputs, strict=True)]
            with tracing.entered(context):
                found = rule(pack(attached.outputs), inputs(), pack(full, is_adjoint=True))
                return _checked_adjoints(found, given, name)

        def push(tangents: forward.Tangents) -> forward.Tangents:
            if tangent is None:
                return forward.transposed(attached, tangents)
            with tracing.entered(context):
                full = _grouped([one or forward.zeros(dep) for one, dep in zip(tangents, deps, strict=True)], given)
                return _checked_tangents(tangent(pack(attached.outputs), inputs(), full), returned, name)

        def inner_inputs(tensor: graph.Tensor) -> Sequence[graph.Tensor]:
            stage = tensor.stage
            if stage.serial < start or tensor in own:
                return ()
            return stage.rule.deps + stage.rule.captured if stage.rule else stage.inputs

        captured = tuple(t for t in walks.walk(results, inner_inputs) if t.stage.serial < start)
        attached = GradientRule(name, tuple(deps), apply, captured, tangent=push)
        attached.outputs = tuple(_copy(tensor, attached) for tensor in results)
        return pack(attached.outputs)

    return with_rule


def _grouped(nodes: Iterable[graph.Tensor], like: Sequence[Parts]) -> list[Any]:
    """A tensor with as many parts as each of `like` has, or None if it has none."""
    rest = iter(nodes)
    return [Tensor(*itertools.islice(rest, len(parts))) if parts else None for parts in like]


def _parts_of(value: Any, like: Parts) -> list[graph.Tensor | None]:
    """An adjoint or a tangent of a real or a complex tensor."""
    if value is None or not like or not like[0].dtype.is_float:
        return [None] * len(like)
    parts = [value.real, value.imag] if is_complex(value) and len(like) == 2 else [value, None]
    return [None if part is None else _as_adjoint(part, of) for part, of in zip(parts, like, strict=False)]


def _differentiable_parts(value: Any) -> Parts:
    """Elements such as `x[0]` count. A weak scalar does only if it is made from what a transform differentiates."""
    if not (isinstance(value, Expr) and value.weak):
        return as_tensor(value).parts if isinstance(value, Tensor | np.ndarray | Expr) else ()
    if not value.element.is_float or axes_in(value.node):
        return ()
    number = graph.define("scalar", (), value.node)
    return () if tracing.current().arguments.isdisjoint(walks.walk([number], lambda t: t.stage.inputs)) else (number,)


def _as_given(tensor: Tensor, given: Any) -> Any:
    is_weak = isinstance(given, Expr) and given.weak
    return Expr(tensor.node(), given.element, weak=True) if is_weak else tensor.copy()

"""`akg.differentiate`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from adjoin import te
from adjoin.compat.checks import require
from adjoin.compat.errors import Partial
from adjoin.compat.tvm.language import distinct
from adjoin.errors import GradientError
from adjoin.ir import build, graph, transform
from adjoin.language import callbacks, sizes
from adjoin.language.stages import converted
from adjoin.language.tensor import Tensor, as_node, listed


class DifferentiationResult(list[Tensor], Partial):
    """The adjoint of each input."""

    _stands_for = "akg.DifferentiationResult"

    def __init__(self, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        super().__init__(results)
        self.result, self.adjoints = list(results), dict(zip(inputs, results, strict=True))


def differentiate(
    output: Any,
    inputs: Any = None,
    head: Any = None,
    ad_attrs: Any = None,
    new_pld_array: Any = None,
    override: Any = None,
) -> DifferentiationResult:
    """As `te.gradient`; with no inputs, for every float placeholder.

    `override={t: (deps, fn)}` calls `fn(t, deps, head, ad_attrs, new_pld_array)` for an adjoint of each dep.

    The core keeps adjoints in float32. AKG does not, and its scripts walk and schedule the stages that their rules
    made. So a rule sees the very head that was given, and an input's sole adjoint comes back as the rule made it.
    """
    made: dict[Tensor, list[Any]] = {}
    settings = ad_attrs if isinstance(ad_attrs, Mapping) else {}
    require(
        not settings.get("ad_conv_enable"),
        'ad_attrs has "ad_conv_enable", which asks for the gradients of Ascend\'s cube. Leave it out.',
    )

    def adapted(tensor: Any, entry: Any) -> tuple[Any, Callable[..., Any]]:
        if not isinstance(tensor, Tensor) or not isinstance(entry, tuple | list) or len(entry) != 2:
            raise GradientError(f"override= has {tensor!r:.80}: {entry!r:.80}. Give {{tensor: (deps, fn)}}.")
        deps, fn = entry
        what = f"the override of {tensor.name!r}"
        callbacks.check(fn, what, "out", "inputs", "head", "ad_attrs", "new_pld_array")

        def rule(out: Tensor, deps: list[Tensor], wide: Tensor) -> Any:
            is_given = out is output and _is_cast(wide, head)
            adjoints = listed(fn(out, deps, head if is_given else wide.astype(out.dtype), ad_attrs, new_pld_array))
            for dep, adjoint in zip(deps, adjoints, strict=False):  # the core checks the count
                made.setdefault(dep, []).append(adjoint)
            # AKG takes only those that it needs, so a rule may leave out those of its last, integer, deps.
            is_short = not any(dep.node.dtype.is_float for dep in deps[len(adjoints) :])
            return adjoints + [None] * (len(deps) - len(adjoints)) if is_short else adjoints

        return deps, rule

    rules = {t: adapted(t, entry) for t, entry in override.items()} if isinstance(override, Mapping) else override
    variables = _placeholders(output) if inputs is None else listed(inputs)
    results = te.gradient(output, variables, head, rules)
    sole = [
        next((adjoint for adjoint in made.get(variable, []) if _is_cast(result, adjoint)), result)
        for variable, result in zip(variables, results, strict=True)
    ]
    if settings.get("tensor_optimize") and override is None:
        sole = _reading_saved(sole, listed(new_pld_array or []))
    return DifferentiationResult(variables, distinct(sole, head))


def _reading_saved(adjoints: Sequence[Tensor], pairs: Sequence[Any]) -> list[Tensor]:
    """`pairs` has a stage of the forward pass, then the tensor that stands for it, and so on."""
    saved = {}
    for stage, given in zip(pairs[::2], pairs[1::2], strict=False):
        node, new = as_node(stage), as_node(given)
        fits = sizes.shapes_agree(node.shape, new.shape)
        require(fits, f"new_pld_array has {given} in place of {stage}. Give them one shape.")
        saved[node] = converted(new, node.dtype)
        for source in node.stage.inputs:
            if source.dtype is not node.dtype and _is_cast(stage, Tensor(source)):
                saved[source] = converted(new, source.dtype)
    return list(map(Tensor, transform.Substitution(saved)([adjoint.node for adjoint in adjoints])))


_variables: dict[str, list[Any]] = {}


def register_variables(name: str, input: Any, output: Any) -> None:
    """Keep a stage of an operator for the rule of its gradient."""
    _variables[name] = [output, input]


def get_variables(name: str) -> list[Any]:
    require(name in _variables, f"no variables are named {name!r}. Call akg.register_variables first.")
    return _variables[name]


def _placeholders(output: Any) -> list[Tensor]:
    stages = graph.stages([as_node(output)])
    return [Tensor(s.outputs[0]) for s in stages if isinstance(s, graph.Input) and s.dtypes[0].is_float]


def _is_cast(tensor: Tensor, original: Any) -> bool:
    """Whether `tensor` is `original`, after any number of stages that only cast."""
    node = tensor.node
    while Tensor(node) is not original:
        stage = node.stage
        if not isinstance(stage, graph.Compute) or stage.reducer or len(stage.inputs) != 1:
            return False
        [source] = stage.inputs
        if source.shape != node.shape or stage.values != (build.cast(source(*stage.axes), node.dtype),):
            return False
        node = source
    return True

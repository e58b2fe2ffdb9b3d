"""A call under `debug.eager`. It is traced on inputs that have its values, and that trace then serves it alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from adjoin import modes
from adjoin.calling import arrays, evaluation, frameworks
from adjoin.calling.arguments import Arguments
from adjoin.calling.arrays import Array
from adjoin.calling.operators import Operator
from adjoin.calling.pairs import Run
from adjoin.driver.target import REFERENCE
from adjoin.errors import TraceError
from adjoin.ir import graph


def values_of(arguments: Arguments) -> list[Array]:
    """A copy of each leaf, as compiled code would see it."""
    own, calls = frameworks.arrays_of(arguments.framework), []

    def keep(*given: Array) -> None:
        calls.append([np.array(array, array.dtype.newbyteorder("="), order="C") for array in given])

    own.on_host(keep, [own.as_pairs(x.array) if x.is_complex else x.array for x in arguments.leaves], "debug.eager")
    if len(calls) != 1:
        raise TraceError(
            "debug.eager needs one value for each argument, but the framework is tracing the call or mapping it over "
            "slices. Call the function outside jax.jit and the framework's vmap, or use debug.print."
        )
    return calls[0]


def caller(operator: Operator, arguments: Arguments) -> Run:
    """With NumPy's arrays, most of the values are known already. A framework needs the operator, for its gradient."""
    framework = arguments.framework
    if framework == "numpy" and not modes.reported_nans():
        return lambda _: [np.array(evaluation.evaluate(output)) for output in operator.outputs]
    is_on_host = framework != "jax" and all(frameworks.gpu_of(leaf.array) is None for leaf in arguments.leaves)
    if is_on_host and evaluation.is_light(graph.stages(operator.outputs)):
        operator = operator.derived(operator.inputs, operator.outputs, target=REFERENCE)
    if framework != "numpy":
        return frameworks.adapter(framework).caller(operator, {})

    def run(passed: Sequence[Any]) -> list[Any]:
        return arrays.returning(arrays.Loader(operator.program, {}), passed)(*passed)

    return run

"""PyTorch's own loops and branches."""

from __future__ import annotations

from typing import Any

import adjoin.numpy as np
from adjoin import te
from adjoin.frontends.torch import graphs
from adjoin.frontends.torch.table import Call, require, rule
from adjoin.transforms.control import cond, while_loop
from adjoin.transforms.scan import scan


def _are_tensors(values: Any) -> bool:
    return all(isinstance(value, te.Tensor) for value in values)


@rule("higher_order::scan")
def _scan(call: Call, body: Any, init: Any, xs: Any, additional_inputs: Any) -> Any:
    require(xs and _are_tensors([*init, *xs]), "a scan of anything but tensors")

    def step(carry: Any, x: Any) -> Any:
        results = graphs.run(body, [*carry, *x, *additional_inputs], call.scope)
        return results[: len(init)], results[len(init) :]

    last, ys = scan(step, list(init), list(xs))
    return [*last, *ys]


@rule("higher_order::while_loop")
def _while_loop(call: Call, test: Any, body: Any, init: Any, additional_inputs: Any) -> Any:
    require(_are_tensors(init), "a loop that carries a Python number")

    def goes_on(carry: Any) -> Any:
        return np.reshape(graphs.run(test, [*carry, *additional_inputs], call.scope)[0], ())

    return while_loop(goes_on, lambda carry: graphs.run(body, [*carry, *additional_inputs], call.scope), list(init))


@rule("higher_order::cond")
def _cond(call: Call, predicate: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    require(_are_tensors([predicate]), "a branch on a size")

    def branch(body: Any) -> Any:
        results = graphs.run(body, operands, call.scope)
        require(_are_tensors(x for x in results if x is not None), "a branch that gives a Python number")
        return results

    return cond(np.reshape(predicate, ()).astype("bool"), lambda: branch(if_true), lambda: branch(if_false))

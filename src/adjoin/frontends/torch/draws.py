"""Random numbers in a step. They have PyTorch's distributions, and not its stream."""

from __future__ import annotations

from typing import Any

import adjoin.numpy as np
from adjoin import random
from adjoin.frontends.torch.table import Call, Lacking, require, rule


def _key(call: Call) -> Any:
    if call.scope.new_key is None:
        raise Lacking("its random numbers are PyTorch's own")
    require(call.is_float, "random integers")
    return call.scope.new_key()


rule("rand rand_like")(lambda call, like, **options: random.uniform(_key(call), call.shape, call.dtype))
rule("randn randn_like")(lambda call, like, **options: random.normal(_key(call), call.shape, call.dtype))


@rule("native_dropout")
def _dropout(call: Call, x: Any, p: float, train: bool | None) -> Any:
    require(train is not False, "dropout that is switched off")
    is_kept = random.uniform(_key(call), call.shape, call.dtype) >= p
    return x * np.where(is_kept, call.cast(1 / (1 - p) if p < 1 else 0), 0), is_kept


rule("native_dropout_backward")(lambda call, head, is_kept, scale: head * (call.cast(is_kept) * scale))


@rule("bernoulli.p")
def _bernoulli(call: Call, like: Any, p: float = 0.5) -> Any:
    return (random.uniform(_key(call), call.shape, call.dtype) < p).astype(call.dtype)

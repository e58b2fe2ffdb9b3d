"""Tensors made from numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from adjoin import topi
from adjoin.language import nesting, tracing
from adjoin.language.methods import Array
from adjoin.language.tensor import Tensor, as_tensor, at_a_prompt, by_parts


def asarray(obj: Any, /, dtype: Any = None) -> Tensor:
    with at_a_prompt(nesting.leaves(obj, "").values(), is_numpy=True):
        if isinstance(obj, list | tuple | range) and not nesting.holds(obj, Array):
            array = np.array(obj, dtype and str(dtype))
            obj = array.astype(tracing.default_float().numpy) if dtype is None and array.dtype.kind == "f" else array
        made = by_parts(topi.stack)(obj) if isinstance(obj, list | tuple) else as_tensor(obj)
        return made if dtype is None else made.astype(dtype, copy=False)


def zeros_like(x: Any, /) -> Tensor:
    return by_parts(topi.zeros_like)(x)  # type: ignore[no-any-return]

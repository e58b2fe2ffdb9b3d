"""Linear functions of real tensors, extended to complex ones."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from adjoin.language import nesting
from adjoin.language.tensor import Tensor, as_node, as_tensor, is_complex, view

Function = TypeVar("Function", bound=Callable[..., Any])


def by_parts(function: Function) -> Function:
    """Extends to complex numbers a function that is linear in its first argument: a tensor, or a list of tensors."""

    @functools.wraps(function)
    def extended(data: Any, *args: Any, **options: Any) -> Any:
        if not any(map(is_complex, nesting.leaves(data, "").values())):
            return function(data, *args, **options)

        def part(at: int) -> Any:
            def of(leaf: Any, _: Any) -> Tensor:
                return (as_tensor(leaf).imag if at else as_tensor(leaf).real).copy()

            return function(nesting.map_leaves(of, data), *args, **options)

        real, imag = part(0), nesting.leaves(part(1), "")

        def joined(leaf: Any, path: nesting.Path) -> Tensor:
            is_view = isinstance(leaf, Tensor) and leaf._aliases and leaf._aliases.base is not None
            return view(data if is_view else None, as_node(leaf), as_node(imag[path]))

        return nesting.map_leaves(joined, real, ("",))

    return extended  # type: ignore[return-value]


def multilinear(function: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """`function(*operands)`, where some may be complex, for a function that is linear in each."""
    operands = [as_tensor(a) if isinstance(a, list | tuple) else a for a in operands]
    if not any(map(is_complex, operands)):
        return function(*operands)
    terms: list[list[Any]] = [[], []]
    for chosen in itertools.product(*(enumerate(as_tensor(a).parts) for a in operands)):
        product, turns = function(*(Tensor(part) for _, part in chosen)), sum(at for at, _ in chosen)
        terms[turns % 2].append(-product if turns % 4 > 1 else product)
    return Tensor(*(as_node(functools.reduce(operator.add, some)) for some in terms))


def bilinear(function: Function) -> Function:
    """Extends to complex numbers a function that is linear in each of its first two arguments."""

    @functools.wraps(function)
    def extended(a: Any, b: Any, *args: Any, **options: Any) -> Any:
        return multilinear(lambda x, y: function(x, y, *args, **options), [a, b])

    return extended  # type: ignore[return-value]

"""Python's operators, for scalars and tensors alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any, NoReturn

import numpy as np

from adjoin.errors import ShapeError, TraceError

# NumPy turns `array * tensor` into a ufunc call. This is the method that Python would have tried next.
_COMPARISONS = {
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
}
REFLECTIONS: dict[Any, str] = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
    np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
    **_COMPARISONS,
}


def _forward(name: str) -> Callable[..., Any]:
    return lambda self, *other: self._operate(name, self, *other)


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: self._operate(name, other, self)


def is_unrelated(name: str, operands: Sequence[Any]) -> bool:
    """Whether this is `==` or `!=` with something like None, which Python should answer."""
    other = operands[-1]
    return name in ("eq", "ne") and not isinstance(other, Number | list | tuple) and not hasattr(other, "__array__")


class Operators:
    __slots__ = ()
    __pandas_priority__ = 5000  # above a DataFrame's, so that pandas leaves `series * tensor` to us

    def _operate(self, name: str, *operands: Any) -> Any:
        raise NotImplementedError

    def _as_scalar(self) -> Any:
        """What stands for this in an expression on scalars."""
        return self

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __mul__, __rmul__ = _forward("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _forward("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _forward("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _forward("mod"), _reflected("mod")
    __rpow__ = _reflected("pow")
    __and__, __rand__ = _forward("bitand"), _reflected("bitand")
    __or__, __ror__ = _forward("bitor"), _reflected("bitor")
    __xor__, __rxor__ = _forward("bitxor"), _reflected("bitxor")
    __lshift__, __rlshift__ = _forward("shl"), _reflected("shl")
    __rshift__, __rrshift__ = _forward("shr"), _reflected("shr")
    __lt__, __gt__ = _forward("lt"), _reflected("lt")
    __le__, __ge__ = _forward("le"), _reflected("le")
    __eq__, __ne__ = _forward("eq"), _forward("ne")
    __neg__, __abs__, __invert__ = _forward("neg"), _forward("abs"), _forward("invert")
    __hash__ = object.__hash__

    def __pos__(self) -> Any:
        return self

    def __pow__(self, other: Any, modulus: Any = None) -> Any:
        if modulus is not None:
            raise TraceError(f"pow of {self} cannot take a modulus. Write (a ** b) % m, in a dtype that holds a ** b.")
        return self._operate("pow", self, other)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __matmul__(self, other: Any) -> Any:
        raise ShapeError(f"@ multiplies whole tensors, but got {self}. Use *, or te.sum over a reduction axis.")

    def __rmatmul__(self, other: Any) -> Any:
        return self @ other

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        is_operator = ufunc in REFLECTIONS and method == "__call__" and not options and operands[-1] is self
        return self._reflected(ufunc, operands[0]) if is_operator else self._not_a_number()

    def _reflected(self, ufunc: np.ufunc, other: Any) -> Any:
        if ufunc in _COMPARISONS and isinstance(other, np.ndarray) and not other.ndim:
            other = other[()]  # NumPy made an array of its scalar
        return getattr(self, REFLECTIONS[ufunc])(other)

    def __deepcopy__(self, _: Any = None) -> Any:
        return self

    __copy__ = __deepcopy__

    def __bool__(self) -> bool:
        raise TraceError(
            f"Python's `if`, `and`, `or`, `min` and `max` cannot test {self}: its value is not known until the "
            "compiled code runs. Use np.where, & and |, or np.minimum and np.maximum; in te.compute, te.if_then_else; "
            "to fix a float argument of a jitted function, name it in static=."
        )

    def _not_a_number(self, *_: Any, **__: Any) -> NoReturn:
        raise TraceError(
            f"{self} has no value until the compiled code runs, so Python and NumPy cannot use it as a number or "
            "an array. Make arrays and call functions with adjoin.numpy. To index a NumPy array by it, wrap that in "
            "te.const; to fix a float argument of a jitted function, name it in static=."
        )

"""`x.at[key]`, whose methods give an updated copy of `x`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from adjoin.errors import TraceError
from adjoin.language import updates
from adjoin.language.keys import is_mask, keys_of
from adjoin.language.methods import namespace

_ELEMENTWISE = {"add": "add", "max": "maximum", "min": "minimum"}


@dataclass(frozen=True)
class At:
    tensor: Any
    key: Any = ()

    def __getitem__(self, key: Any) -> At:
        return At(self.tensor, key)

    def get(self) -> Any:
        return self.tensor[self.key].copy()

    def set(self, new: Any) -> Any:
        """Where several values go to one element, it gets the last."""
        return self._updated(new, "set")

    def add(self, new: Any) -> Any:
        return self._updated(new, "add")

    def max(self, new: Any) -> Any:
        return self._updated(new, "max")

    def min(self, new: Any) -> Any:
        return self._updated(new, "min")

    def _updated(self, given: Any, combine: str) -> Any:
        x, np = self.tensor, namespace()
        new, parts = np.asarray(given, x.dtype), [x.node] if combine in ("max", "min") else x.parts
        if is_mask(self.key, x):
            if new.ndim > x.ndim - self.key.ndim:
                raise TraceError(f"how many elements {self.key} selects depends on data. Use np.where(mask, new, x).")
            mask = self.key[(..., *[None] * (x.ndim - self.key.ndim))]
            return np.where(mask, new if combine == "set" else getattr(np, _ELEMENTWISE[combine])(x, new), x)
        keys = keys_of(x, self.key)
        return type(x)(*(updates.updated(old, keys, part, combine) for old, part in zip(parts, new.parts, strict=True)))

"""PyTorch's graphs as Adjoin's functions."""

import torch  # noqa: F401

from adjoin.calling import versions

for _rules in ("control", "draws", "indexing", "layers", "layout", "pointwise", "reductions"):
    versions.load("torch", f"{__name__}.{_rules}")  # which adds its rows to the table

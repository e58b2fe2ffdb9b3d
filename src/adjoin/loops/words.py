"""The words that a dot multiplies (see `ir/contraction.py`), and those that already lie in memory."""

from __future__ import annotations

from adjoin.ir import index
from adjoin.ir.expr import TRUE, Expr, Load, Op

NAMES = {2: "pair", 4: "quad"}  # of the operation that makes a word of so many terms


def terms_in(factor: Expr) -> int:
    """1 for anything but a word, whose sign bits may have been flipped."""
    word = factor.operands[0] if isinstance(factor, Op) and factor.name == "bitxor" else factor
    return len(word.operands) if isinstance(word, Op) and word.name in NAMES.values() else 1


def first_read(word: Expr) -> Load | None:
    """That of its first term, if the terms are neighbours in memory, so that one load gets it."""
    if not (isinstance(word, Op) and word.name in NAMES.values()):
        return None
    casts = (term for term in word.operands if isinstance(term, Op) and term.name == "cast")
    reads = [read for cast in casts if isinstance(read := cast.operands[0], Load) and read.guard is TRUE]
    if len(reads) != len(word.operands):
        return None
    first = reads[0]
    is_kind = first.dtype.is_float if word.dtype.is_float else first.dtype.is_integer
    fits = is_kind and len(reads) * first.dtype.bytes <= word.dtype.bytes
    gaps = [index.static(index.sub(index.offset(read), index.offset(first))) for read in reads]
    is_run = gaps == list(range(len(reads))) and all(read.source is first.source for read in reads)
    return first if fits and is_run else None

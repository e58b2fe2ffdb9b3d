"""Expressions as text for people."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from adjoin.ir import index
from adjoin.ir.expr import TRUE, Const, Expr, Fail, Load, Op, Poly, Source, Var, postorder
from adjoin.ir.reducers import Reducer

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "quotient": "//", "mod": "%"},
    **{"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "and", "or": "or"},
}
_WORD = re.compile(r"[^\W\d][\w.\[\]']*")  # x, sum.v0, params['w'].shape[0]
_LONGEST_INDEX = 24
_LONGEST = 60  # longer subexpressions get a name, or a shared DAG would print in exponential space


def plain(name: str) -> str:
    """A user's name, quoted unless it is certain to read as one word."""
    return name if _WORD.fullmatch(name) else repr(name)


class Printer:
    """Gives distinct names to variables and tensors that share one."""

    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self._uses: Counter[str] = Counter()

    def name(self, thing: Var | Source) -> str:
        if thing not in self._names:
            self._names[thing] = self._fresh(thing.name)
        return self._names[thing]

    def _fresh(self, name: str) -> str:
        self._uses[name] += 1
        return plain(name if self._uses[name] == 1 else f"{name}_{self._uses[name]}")

    def show(self, root: Expr) -> str:
        """Long subexpressions are cut short."""
        return self._texts([root], None)[0]

    def _texts(self, roots: Sequence[Expr], define: Callable[[str], None] | None) -> list[str]:
        """`define` receives a line for each long subexpression, and for each long index that is used again."""
        texts: dict[Expr, str] = {}
        nodes = postorder(roots)
        uses = Counter(operand for node in nodes for operand in node.operands) if define else Counter()
        for node in nodes:
            text = self._node(node, texts)
            if (
                len(text) > (_LONGEST_INDEX if isinstance(node, Poly) and uses[node] > 1 else _LONGEST)
                and node not in roots
            ):
                name = self._fresh("let") if define else "…"
                if define:
                    define(f"{name} = {_bare(text)}")
                text = name
            texts[node] = text
        return [_bare(texts[root]) for root in roots]

    def declaration(self, source: Source) -> str:
        return f"{self.name(source)}: {source.dtype}[{', '.join(map(self.show, source.shape))}]"

    def store(
        self, targets: Sequence[Load], values: Sequence[Expr], guard: Expr, reducer: Reducer | None, over: Iterable[Var]
    ) -> list[str]:
        """One statement, after a line for each long subexpression."""
        lines: list[str] = []
        condition, *texts = self._texts([guard, *targets, *values], lines.append)
        left, right = ", ".join(texts[: len(targets)]), ", ".join(texts[len(targets) :])
        sign = {"sum": "+=", "prod": "*="}.get(reducer.kind or "", f"{plain(reducer.name)}=") if reducer else "="
        across = ", ".join(sorted(map(self.name, over)))
        return [
            *lines,
            f"if {condition}: " * (guard is not TRUE) + f"{left} {sign} {right}" + f", over {across}" * bool(across),
        ]

    @contextmanager
    def scope(self, axes: Iterable[Var]) -> Iterator[None]:
        """The names of axes that are first shown in this block are free again after it."""
        new = [axis for axis in axes if axis not in self._names]
        yield
        for axis in (axis for axis in new if self._names.pop(axis, None)):
            self._uses[axis.name] -= 1

    def _node(self, node: Expr, texts: dict[Expr, str]) -> str:
        bare = [_bare(texts[a]) for a in node.operands]
        match node:
            case Const(value):
                return str(node.dtype.numpy.type(value)) if node.dtype.is_float else str(value)
            case Var():
                return self.name(node)
            case Poly(operands=(*_, Op("quotient", (a, b)))) if node is index.mod(a, b):
                return f"({texts[a]} % {texts[b]})"
            case Poly():
                return f"({_sum(node, texts, lambda c: True)})"
            case Load(source):
                element = f"{self.name(source)}[{', '.join(bare[:-1])}]"
                return element if node.guard is TRUE else f"{element}.when({bare[-1]})"
            case Fail():
                return "out_of_bounds()"
            case Op("nonneg", (Poly() as gap,)):
                return f"({_sum(gap, texts, lambda c: c < 0, -1)} <= {_sum(gap, texts, lambda c: c > 0)})"
            case Op("cast"):
                return f"{node.dtype}({bare[0]})"
            case Op(name, (a, b)) if name in _INFIX:
                return f"({texts[a]} {_INFIX[name]} {texts[b]})"
        assert isinstance(node, Op)
        return f"{node.name}({', '.join(bare)})"


def _bare(text: str) -> str:
    return text[1:-1] if text.startswith("(") else text


def _sum(node: Poly, texts: dict[Expr, str], keep: Callable[[int], bool], sign: int = 1) -> str:
    text = ""
    for monomial, coefficient in node.terms.items():
        if keep(coefficient):
            factors = [texts[atom] for atom in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.append(str(abs(coefficient)))
            negative = sign * coefficient < 0
            text += (" - " if negative else " + ") if text else "-" * negative
            text += "*".join(factors)
    return text or "0"


def show(root: Expr) -> str:
    return Printer().show(root)


def show_shape(shape: Iterable[Expr]) -> str:
    sizes = [show(extent) for extent in shape]
    return f"({', '.join(sizes)}{',' if len(sizes) == 1 else ''})"

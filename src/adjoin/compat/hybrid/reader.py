"""Reads the statements of a script."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from adjoin.compat.hybrid.expressions import Array, Evaluator, current, decided, unsupported
from adjoin.compat.hybrid.statements import Loop, Store
from adjoin.errors import DTypeError, Error, Origin, TraceError
from adjoin.ir import build, dtypes, graph, index, logic
from adjoin.ir import expr as ir
from adjoin.ir.limits import LARGEST_SIZE
from adjoin.language import indexing, sizes
from adjoin.language.reduction import Axis
from adjoin.language.scalar import SCALARS, Expr, axes_in, condition, scalar
from adjoin.language.tensor import Tensor, listed

_RANGES = ("range", "parallel", "vectorize", "unroll", "bind", "const_range")
_UNBOUNDED = index.of(LARGEST_SIZE)  # the extent of a loop whose end comes from data


class Reader(Evaluator):
    def __init__(self, function: ast.FunctionDef, file: str, arguments: dict[str, Any], outside: Mapping[str, Any]):
        super().__init__(arguments, outside)
        self.body: list[Store | Loop] = []
        self.initial: dict[graph.Tensor, graph.Tensor] = {}  # what each array holds at first
        self._loops: list[ir.Var] = []
        self._guard: ir.Expr = ir.TRUE
        self._origin = Origin(file, function.lineno)
        for name in _assigned(function, ast.Subscript):
            if isinstance(given := arguments.get(name), Tensor):
                arguments[name] = self._array(name, given.node.shape, given.node.dtype, given.node)

    def block(self, statements: Sequence[ast.stmt]) -> Any:
        """Gives what the block returns, if it does."""
        for statement in statements:
            self._origin = Origin(self._origin.file, statement.lineno)
            try:
                if (returned := self._statement(statement)) is not None:
                    return returned
            except Error as error:
                error.origin = self._origin
                raise
        return None

    def _statement(self, statement: ast.stmt) -> Any:
        match statement:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("allocate" | "output_tensor"), [*args], [])) if args:
                shape, dtype, *_ = *map(self.value, args), "float32"
                self._bind(name, self._array(name, sizes.shape(shape, repr(name)), dtypes.parse(dtype)))
            case ast.Assign([target], value):
                self._update(target, value)
            case ast.AugAssign(target, kind, value):
                self._update(target, ast.BinOp(target, kind, value))
            case ast.For(ast.Name(name), ast.Call(ast.Name(kind), args, []), body, []) if kind in _RANGES:
                ends = [*map(self.operand, args[kind == "bind" :])]
                if not 1 <= len(ends) <= 3:
                    raise unsupported(statement)
                (self._unrolled if kind == "const_range" else self._loop)(name, ends, body)
            case ast.If(test, then, otherwise):
                if (holds := decided(tested := self.operand(test))) is not None:
                    return self.block(then if holds else otherwise)
                self._branches(tested, then, otherwise)
            case ast.Assert(test) if (holds := decided(self.operand(test))) is not None and self._guard is ir.TRUE:
                if not holds:
                    raise TraceError(f"`{ast.unparse(statement)}` fails. Correct the script's arguments.")
            case ast.Return(ast.expr() as value) if len(self.names.maps) == 1:
                return self.value(value)
            case _:
                raise unsupported(statement)
        return None

    # Names

    def _array(self, name: str, shape: sizes.Shape, dtype: dtypes.DType, first: graph.Tensor | None = None) -> Array:
        node = graph.placeholder(name, shape, dtype)
        self.initial[node] = first or graph.tabulate(name, shape, lambda *_: build.const(0, dtype))
        return Array(node)

    def _variable(self, name: str, value: Any) -> Array:
        """A place for the value in each iteration of the loops around, so that it ties none to another."""
        element, at = scalar(value), tuple(var for var in self._loops if var.extent is not _UNBOUNDED)
        dtype = dtypes.INT32 if element.is_index else element.element
        variable = Array(self._array(name, graph.extents(at), dtype).node, at)
        self._store(variable.node, at, element)
        return variable

    def _kept(self, name: str, value: Any) -> Any:
        """The value as it is now, though the arrays that it reads may change."""
        reads = ir.loads([value.node]) if isinstance(value, Expr) else ()
        return self._variable(name, value) if any(read.source in self.initial for read in reads) else value

    def _bind(self, name: str, value: Any) -> None:
        if name in self.names and name not in self.names.maps[0]:
            raise TraceError(f"{name!r} is a tensor or a tuple, so a loop or an `if` cannot set it. Use a new name.")
        self.names[name] = value

    @contextlib.contextmanager
    def _inside(self, statements: Sequence[ast.stmt]) -> Iterator[None]:
        """Blocks that may run any number of times. The numbers that they change must first become variables."""
        own = self.names.maps[0]
        for name in (name for statement in statements for name in _assigned(statement, ast.Name)):
            if isinstance(own.get(name), SCALARS):
                own[name] = self._variable(name, own[name])
        names, guard = self.names, self._guard
        yield
        self.names, self._guard = names, guard

    # Stores

    def _update(self, target: ast.expr, value: ast.expr) -> None:
        place, folded = self._place(target), _folded(target, value)
        if place and folded:
            item, dtype = scalar(self.operand(folded[1])), place[0].dtype
            if dtype is not dtypes.BOOL and (item.element is dtype or (item.weak and folded[0] == "add")):
                return self._store(*place, item, folded[0])
        self._assign(target, self.value(value))

    def _assign(self, target: ast.expr, value: Any) -> None:
        if place := self._place(target):
            self._store(*place, scalar(value))
        elif isinstance(target, ast.Name):
            self._bind(target.id, self._kept(target.id, value))
        elif isinstance(target, ast.Tuple) and isinstance(value, tuple | list) and len(value) == len(target.elts):
            for one, item in zip(target.elts, [self._kept("item", item) for item in value], strict=True):
                self._assign(one, current(item))
        else:
            raise TraceError(f"cannot assign {value!r:.80} to `{ast.unparse(target)}`. Give one value for each name.")

    def _place(self, target: ast.expr) -> tuple[graph.Tensor, tuple[ir.Expr, ...]] | None:
        match target:
            case ast.Name(name) if isinstance(found := self.names.get(name), Array) and found.at is not None:
                return found.node, found.at
            case ast.Subscript(owner, key):
                if not isinstance(array := self.value(owner), Array):
                    raise TraceError(
                        f"a hybrid script cannot write `{ast.unparse(owner)}`. "
                        "Write an argument by its own name, or a tensor from allocate or output_tensor."
                    )
                keys, shape = listed(self.value(key)), array.node.shape
                indexing.element(array.node, keys)  # which checks their number
                return array.node, tuple(map(indexing.position, keys, shape, [repr(array.node.name)] * len(keys)))
        return None

    def _store(self, array: graph.Tensor, at: tuple[ir.Expr, ...], item: Expr, combine: str | None = None) -> None:
        if item.element.is_float and not array.dtype.is_float:
            raise DTypeError(
                f"{array.name!r} is {array.dtype}, and cannot hold {item}, which is {item.dtype}. "
                f"Cast that with {array.dtype}(), or start {array.name!r} as a float."
            )
        value = build.cast(item.node, array.dtype.arithmetic)
        self.body.append(Store(array, at, value, self._guard, combine, self._origin))

    # Control

    def _branches(self, tested: Expr, then: Sequence[ast.stmt], otherwise: Sequence[ast.stmt]) -> None:
        holds = current(self._kept("condition", Expr(condition(tested)))).node
        with self._inside([*then, *otherwise]):
            names, guard = self.names, self._guard
            for statements, taken in ((then, holds), (otherwise, logic.negate(holds))):
                self.names, self._guard = names.new_child(), logic.both(guard, taken)
                self.block(statements)

    def _unrolled(self, name: str, ends: Sequence[Any], statements: Sequence[ast.stmt]) -> None:
        if any(decided(end) is None for end in ends):
            raise TraceError(f"const_range has the ends {list(ends)}. Give constants, or use range.")
        for number in range(*map(int, ends)):
            self._bind(name, number)
            if self.block(statements) is not None:
                raise TraceError("a hybrid script cannot return from a loop. Return at its end.")
        self.names.pop(name, None)

    def _loop(self, name: str, ends: Sequence[Any], statements: Sequence[ast.stmt]) -> None:
        *given, step = [0, ends[0], 1] if len(ends) == 1 else [*ends, 1][:3]
        if not decided(step) or not all(scalar(end).element.is_integer for end in ends):
            raise TraceError(f"a loop has the range {tuple(ends)}. Give integers, and a constant step other than 0.")
        start, stop = (build.cast(current(self._kept(name, scalar(end))).node, dtypes.INT64) for end in given)
        count = index.ceildiv(index.sub(stop, start) if int(step) > 0 else index.sub(start, stop), abs(int(step)))
        # A triangle is cut out of its rectangle.
        has_end = not count.reads and all(axis.extent is not _UNBOUNDED for axis in axes_in(count))
        reach = index.span(count, axes_in(count)) if has_end else None
        var = ir.Var(name, index.maximum(reach[1], 0) if reach else _UNBOUNDED)
        if var.size is index.ZERO:
            return
        with self._inside(statements):
            outer, self.body, guard = self.body, [], self._guard
            self._guard = logic.both(guard, index.lt(var, count)) if reach else guard
            self.names = self.names.new_child({name: Axis(var, index.add(start, index.mul(int(step) - 1, var)))})
            self._loops.append(var)
            self.block(statements)
            self._loops.pop()
            outer.append(Loop(var, self.body, None if reach else logic.select(guard, count, index.ZERO)))
            self.body = outer


def _assigned(root: ast.AST, kind: type[ast.Name | ast.Subscript]) -> Iterator[str]:
    """The names that are set, or those whose elements are."""
    counters = {node.target for node in ast.walk(root) if isinstance(node, ast.For)}
    for node in ast.walk(root):
        named = node.value if isinstance(node, ast.Subscript) else node
        if isinstance(node, kind) and isinstance(node.ctx, ast.Store) and isinstance(named, ast.Name):
            yield from () if named in counters else [named.id]


def _folded(target: ast.expr, value: ast.expr) -> tuple[str, ast.expr] | None:
    """How `value` combines the target with something else, and what that is."""
    match value:
        case ast.BinOp(a, ast.Add(), b):
            combine = "add"
        case ast.Call(ast.Name("max" | "min" as combine), [a, b], []):
            pass
        case _:
            return None
    return next(((combine, other) for own, other in ((a, b), (b, a)) if ast.unparse(own) == ast.unparse(target)), None)

"""Random loops inside one another. The oracle is the same text on plain Python loops, and its finite differences."""

import itertools
import random

import numpy as np
from numpy.testing import assert_allclose

import adjoin
from tests.support.gradients import dot, slope
from tests.support.plain_loops import OURS, PLAIN

# A value is a scalar, a vector of n or of m, or a table of n by m. `k` is an integer below n.
KINDS = "s", "n", "m", "T"


class Loops:
    def __init__(self, seed, has_while=True):
        self.draw, self.numbers = random.Random(f"loops {seed}"), itertools.count()
        self.has_while = has_while
        n, m = self.draw.choice([(3, 5), (4, 4), (2, 19), (9, 3), (7, 1), (17, 18), (13, 40), (33, 12)])
        self.depth = 2 if n * m > 100 else 3
        self.batch = (self.draw.choice([2, 9, 35]),) if self.draw.random() < 0.3 and n * m < 40 else ()
        rng = np.random.default_rng(seed)
        self.arrays = [
            *(np.asarray(rng.uniform(-1, 1, shape)) for shape in [(), (*self.batch, n), (*self.batch, m), (n, m)]),
            rng.integers(0, n, (*self.batch, n)),
        ]
        self.lines = self._program(n, m)

    def __str__(self):
        return "\n".join(self.lines)

    def function(self, names):
        exec(str(self), scope := dict(vars(names)))
        return scope["f"]

    def _program(self, n, m):
        scope = {"s": ["a"], "n": ["u"], "m": ["v"], "T": ["w"], "k": ["ids[0]", "ids[-1]"]}
        body = [line for _ in range(self.draw.randint(1, 2)) for line in self._loop(scope, self.depth)]
        results = [names[-1] for kind, names in scope.items() if kind != "k" and len(names) > 1]
        return [
            f"n, m = {n}, {m}",
            "def f(a, u, v, w, ids):",
            "    def one(u, v, ids):",
            *(f"        {line}" for line in body),
            f"        return ({', '.join(results)},)",
            f"    return {'vmap(one)' if self.batch else 'one'}(u, v, ids)",
        ]

    def _pick(self, scope, kind):
        """The latest names are the likeliest, since they depend on the carries."""
        return self.draw.choice([*scope[kind], *scope[kind][-2:], *scope[kind][-1:] * 3])

    def _value(self, scope, kind, depth=2):
        if not depth:
            return self._pick(scope, kind)
        s, n, m, T = (self._value(scope, one, depth - 1) for one in KINDS)
        k, own, other = self._pick(scope, "k"), self._pick(scope, kind), self._value(scope, kind, depth - 1)
        forms = [f"np.tanh({own} + {other})", f"({own} * 0.5 - np.sin({other} * {s}))", f"np.cos({other}) * {own}"]
        forms += {
            "s": [f"np.tanh({n}.sum() / n)", f"{n}[{k}]", f"{m}[-1]", f"np.tanh({m} @ {self._pick(scope, 'm')} / m)"],
            "n": [
                f"np.tanh({T} @ {m} / m)",
                f"updated({own}, {k}, {s})",
                f"np.sin(np.cumsum({other}) / n)",
                f"{own}[ids]",
            ],
            "m": [f"np.tanh({n} @ {T} / n)", f"{T}[{k}]", f"np.concatenate([np.stack([{s}]), {own}[:-1]])"],
            "T": [f"updated({own}, {k}, {m})", f"updated({own}, {k}, {m} * 0.25, 'add')", own] * 3
            + [f"updated({own}, ids[:2], {m} * 0.25, 'add')", f"updated({own}, ({k}, -1), {s})"],
        }[kind]
        forms += [f"updated({own}, ids, {n} * 0.25, 'add')"] if kind == "n" else []
        return f"({self.draw.choice(forms)})"

    def _body(self, scope, carries, depth, extra):
        """Its lines, the new carries, and its own scope."""
        inner = {kind: list(names) for kind, names in scope.items()}
        for name, kind in [*extra, *carries]:
            inner[kind].append(name)
        count = self.draw.choice([0, 1, 1, 1, 2]) if depth > 1 else 0
        lines = [line for _ in range(count) for line in self._loop(inner, depth - 1)]
        updates = [self._value(inner, kind, self.draw.randint(1, 2)) for _, kind in carries]
        return [f"    {line}" for line in lines], f"({', '.join(updates)},)", inner

    def _loop(self, scope, depth):
        draw, number = self.draw, next(self.numbers)
        kinds = [draw.choice("ssnnmmTT") for _ in range(draw.choice([1, 1, 2, 3]))]
        carries = [(f"c{number}_{at}", kind) for at, kind in enumerate(kinds)]
        names, results = (f"({', '.join(f'{mark}{number}_{at}' for at in range(len(kinds)))},)" for mark in "cr")
        init, k = f"({', '.join(self._value(scope, kind, 1) for kind in kinds)},)", self._pick(scope, "k")
        form = draw.choice(["scan"] * 4 + ["fori", "cond", "table", "grid"] + ["while"] * 2 * self.has_while)
        made = [(f"r{number}_{at}", kind) for at, kind in enumerate(kinds)]
        if form == "scan":
            along, row = draw.choice([("n", "s"), ("m", "s"), ("T", "m")])
            xs = f"({self._value(scope, along, 1)}, {'ids' if along != 'm' else 'np.arange(m) % n'})"
            lines, new, inner = self._body(scope, carries, depth, [(f"x{number}", row), (f"k{number}", "k")])
            lines = [f"def step{number}(carry, row):", f"    {names}, (x{number}, k{number}) = carry, row", *lines]
            lines += [f"    return {new}, {self._value(inner, row, 1)}"]
            options = draw.choice(["", "", "", ", reverse=True", ", checkpoint=2"])
            lines += [f"{results}, y{number} = scan(step{number}, {init}, {xs}{options})"]
            made += [(f"y{number}", along)] * (draw.random() < 0.7)
        elif form == "fori":
            lines, new, _ = self._body(scope, carries, depth, [(f"i{number}", "k")])
            lines = [f"def body{number}(i{number}, carry):", f"    {names} = carry", *lines, f"    return {new}"]
            lines += [f"{results} = fori_loop({draw.randint(0, 1)}, n, body{number}, {init})"]
        elif form == "while":
            lines, new, _ = self._body(scope, carries, depth, [(f"i{number}", "k")])
            lines = [f"def body{number}(state):", f"    i{number}, {names} = state", *lines]
            lines += [f"    return i{number} + 1, {new}"]
            most = draw.choice([2, 20])
            lines += [f"_, {results} = while_loop(lambda s: s[0] < {k}, body{number}, ({k} * 0, {init}), {most})"]
        elif form == "cond":
            lines = []
            for branch in ("yes", "no"):
                own, new, _ = self._body(scope, carries, depth, [])
                lines += [f"def {branch}{number}(carry):", f"    {names} = carry", *own, f"    return {new}"]
            lines += [f"{results} = cond({k} % 2 == 0, yes{number}, no{number}, {init})"]
        elif form == "grid":
            lines, made = self._grid(scope, number)
        else:
            lines, made = self._table(scope, number), [(f"d{number}", "T")]
        for name, kind in made:
            scope[kind].append(name)
        return lines

    def _grid(self, scope, number):
        """Rows of cells as two scans, in which each cell reads its neighbours."""
        draw, s = self.draw, self._pick(scope, "s")
        beside = [
            "above",
            "np.concatenate([above[1:], above[:1] * 0])",
            f"np.concatenate([np.stack([{s}]), above[:-1]])",
        ]
        first, down, across = draw.choice([s, "above[0]", "above[-1]"]), draw.random() < 0.25, draw.random() < 0.25
        return [
            f"def row{number}(above, here):",
            "    def cell(left, known):",
            "        new = np.tanh(np.stack([left * 0.5, known[0], known[1] * known[2]]).sum())",
            f"        return new, {draw.choice(['new', 'left * known[0]', 'new + known[1]'])}",
            f"    last, cells = scan(cell, {first}, (here, {', '.join(draw.sample(beside, 2))}), reverse={across})",
            "    return cells, (cells * here, "
            f"{draw.choice(['last', 'cells.sum() / m', 'cells.max()', 'above[1 % m]'])})",
            f"e{number}, (g{number}, h{number}) = scan(row{number}, {self._value(scope, 'm', 1)}, "
            f"{self._value(scope, 'T', 1)}, reverse={down})",
        ], draw.sample([(f"e{number}", "m"), (f"g{number}", "T"), (f"h{number}", "n")], draw.randint(1, 3))

    def _table(self, scope, number):
        """A recurrence whose axes each run up or down."""
        draw = self.draw
        down, across = draw.choice([1, 1, -1]), draw.choice([1, 1, -1])

        def read(rows, columns):
            i, j = f"i - {rows * down}", f"j - {columns * across}"
            return f"when((0 <= {i}) & ({i} < n) & (0 <= {j}) & ({j} < m), lambda: d[{i}, {j}], lambda: 0.5)"

        reads = [
            read(*pair) for pair in draw.sample([(0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 1)], draw.randint(1, 3))
        ]
        if draw.random() < 0.3:
            reads.append(f"total({'0, j' if across == 1 else 'j + 1, m'}, lambda k: d[i, k] * t{number}[i, k]) / m")
        return [
            f"t{number} = {self._value(scope, 'T', 1)}",
            f"d{number} = recurrence((n, m), lambda d, i, j: np.sin(t{number}[i, j] + 0.4 * ({' - '.join(reads)})))",
        ]


def check_loops(loops, seed, target="cpu"):
    """Values, and by turns the slope of a random sum of them in reverse mode, in forward mode, or in neither."""
    rng, plain, ours = np.random.default_rng(seed), loops.function(PLAIN), loops.function(OURS)
    wanted, (*floats, ids) = plain(*loops.arrays), loops.arrays
    heads = [np.asarray(rng.standard_normal(np.shape(one))) for one in wanted]
    along = [np.asarray(rng.uniform(0.5, 1, x.shape) * rng.choice([-1, 1], x.shape) / 64) for x in floats]

    def with_slope(floats, ids, heads, along):
        if seed % 4 == 0:
            return ours(*floats, ids), None
        if seed % 4 == 1:
            results, tangents = adjoin.jvp(lambda *x: ours(*x, ids), floats, along)
            return results, dot(tangents, heads)
        results, pullback = adjoin.vjp(lambda *x: ours(*x, ids), *floats)
        return results, dot(pullback(tuple(heads)), along)

    results, found = adjoin.jit(with_slope, target=target)(floats, ids, heads, along)
    for got, want in zip(results, wanted, strict=True):
        assert_allclose(got, np.asarray(want), rtol=1e-8, atol=1e-9, strict=True)
    if found is not None:
        assert_allclose(found, slope(lambda x: dot(plain(*x, ids), heads), floats, along), rtol=1e-5, atol=1e-8)

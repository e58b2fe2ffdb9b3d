"""Random jitted functions, each line of which has a twin in plain NumPy.

The reference target shares the front end, so it cannot see a wrong dtype or a wrong nested call. The twins can: they
spell out, with explicit casts, what docs/numerics.md says. To add a case, add a pair to one of the tables.
"""

import random
import re
from typing import NamedTuple

import ml_dtypes
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import adjoin
from adjoin import te, topi

NARROW = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]
HALVES = ["float16", "bfloat16"]
NUMBERS = [0.1, 0.3, -0.7, 1 / 3, 2.5, 1e-3]

# A capital letter stands for an earlier value with one of these dtypes. All those values have one shape.
DTYPES = {
    "S": NARROW,
    "I": [*NARROW, "int64"],
    "J": [*NARROW, "int64", "uint64", "bool"],
    "H": HALVES,
    "F": ["float32", "float64"],
    "G": ["float32", "float64"],
    "X": [*HALVES, "float32", "float64"],
    "B": ["bool"],
}
# These stand for a piece of text, which is the same in both twins.
TEXTS = {
    "C": ["==", "!=", "<", "<=", ">", ">="],
    "R": ["rate", "rate", "(rate * 3)", *(f"({number!r})" for number in NUMBERS)],
    "K": ["3", "77", "127"],
    "A": ["0", "1"],
    "T": ["'int8'", "'uint16'", "'int32'", "'int64'"],
}

OFFSETS = ["i * 300 + S", "S * K + j", "S * 300 + j - i", "n - 1 - S", "S * n // 7", "S - i * j", "(i << 9) | S"]
INDICES = [
    pair
    for offset in OFFSETS
    for ours, twin in [(offset.replace("S", "S[i, j]"), offset.replace("S", "wide(S)"))]
    for pair in [
        (f"each(lambda i, j: {ours})", twin),
        (f"each(lambda i, j: table[({ours}) % n])", f"table[({twin}) % n]"),
    ]
] + [
    ("each(lambda i, j: table[i * 256 + (S[i, j] & 127)])", "table[i * 256 + (wide(S) & 127)]"),
    ("each(lambda i, j: te.min(S[i, j], j + 250))", "np.minimum(wide(S), j + 250)"),
    ("each(lambda i, j: te.if_then_else(B[i, j], S[i, j], j - n))", "np.where(B, wide(S), j - n)"),
    ("each(lambda i, j: S[i, j] C j * 50 - 100)", "wide(S) C j * 50 - 100"),
    ("each(lambda i, j: 3 ** (j % 30) + S[i, j])", "3 ** (j % 30) + wide(S)"),
    ("S * n", "wide(S) * n"),
    ("S * K + 1", "S * K + 1"),
]
COMPARISONS = [
    ("X C R", "X C like(X, R)"),
    ("H C R", "H C like(H, R)"),
    ("R C H", "like(H, R) C H"),
    ("each(lambda i, j: abs(H[i, j]) C R)", "abs(H) C like(H, R)"),
    ("each(lambda i, j: H[i, j] C j / 10)", "H C like(H, j / 10)"),
    ("topi.where(H C R, H, R)", "np.where(H C like(H, R), H, like(H, R))"),
    ("adjoin.scan(lambda c, row: (c, row C R), H[0], H)[1]", "H C like(H, R)"),
    ("grad(topi.clip(H, -0.7, 0.3), H)", "like(H, (like(H, -0.7) <= H) & (H <= like(H, 0.3)))"),
    ("H * R", "like(H, np.float32(H) * np.float32(R))"),
    ("I C R * 1e9", "np.float64(I) C R * 1e9"),
]
# A pair with a third item may be off by a few roundings of terms of that size. No later line reads its value.
DEFAULT_FLOATS = [
    ("J / 60", "real(J) / real(60)"),
    ("J * R", "real(J) * real(R)"),
    ("I / 60 * F", "real(I) / real(60) * F"),
    ("F * R + R", "F * like(F, R) + like(F, R)"),
    ("each(lambda i, j: i * R + j / 3)", "real(i * R + j / 3)"),
    ("each(lambda i, j: F[i, j] * (j / 3))", "F * like(F, j / 3)"),
    ("each(lambda i, j: F[i, j] * 2 ** -(j + 1))", "F * like(F, 0.5 ** (j + 1))"),
    ("topi.where(B, R, 0.2)", "real(np.where(B, R, 0.2))"),
    ("te.sqrt(I & 127)", "np.sqrt(real(I & 127))"),
    ("topi.stack([te.cos(R), te.sin(R)]) * F[0, 0]", "real([np.cos(R), np.sin(R)]) * F[0, 0]", "abs(F[0, 0])"),
    ("topi.mean(I, A)", "real(np.float64(I).mean(A))", "abs(np.float64(I)).max()"),
    ("adjoin.scan(lambda c, row: (c + row[0] * R, None), 0.0, I)[0]", "np.cumsum(real(I[:, 0]) * real(R))[-1]"),
    ("grad(I * rate, rate)", "real(np.float64(I).sum())", "abs(np.float64(I)).sum()"),
]
TOTALS = [
    ("topi.sum(J, A)", "np.sum(J, A)"),
    ("topi.sum(J)", "np.sum(J)"),
    ("topi.prod(J, A)", "np.prod(J, A)"),
    ("topi.cumsum(J, A)", "np.cumsum(J, A)"),
    ("topi.cumprod(J, A)", "np.cumprod(J, A)"),
    ("topi.sum(I, A, dtype=T)", "np.sum(I, A, dtype=T)"),
    ("topi.prod(I, A, dtype=T)", "np.prod(I, A, dtype=T)"),
    ("topi.cumsum(I, A, dtype=T)", "np.cumsum(I, A, dtype=T)"),
    ("I - topi.sum(B, A, True)", "I - np.sum(B, A, keepdims=True)"),
    ("each(lambda i, j: te.sum(J[i, k := te.reduce_axis((0, j + 1))], k))", "np.cumsum(J, 1)"),
    ("I @ S.T", "I @ S.T"),
    ("topi.einsum('ij,ij->i', S, S)", "np.einsum('ij,ij->i', S, S)"),
]
CALLS = [
    ("slope(F, F)", "F"),
    ("slope(X, X)", "X"),
    ("slope(F, G)", "like(F, G)"),
    ("slope(F, F * R)", "F * like(F, R)"),
    ("slope(F, R)", "like(F, R + 0 * i)"),
    ("slopes({'a': F, 'b': [F]})", "F - like(F, 2) * F"),
    ("twice_nested(F, F)", "F + F"),
    ("grad(slope(F, F) * te.stop_gradient(like(F, G)), F)", "like(F, G)"),
    ("grad(product(F, F), F)", "F + F"),
    ("adjoin.scan(lambda c, row: (c, slope(row, row)), F[0], F)[1]", "F"),
    ("product(X, R)", "like(X, arithmetic(X) * like(arithmetic(X), R))"),
    ("product(I, R)", "np.float64(I) * R"),
    ("sixtieth(I, X)", "default_for(X)(I) / default_for(X)(60)"),
    ("by_rate(F, R, R)", "like(F, np.float64(F).sum() * R)", "abs(np.float64(F)).sum() * abs(R)"),
    ("by_rate(F, rate, rate)", "like(F, np.float64(F).sum() * rate)", "abs(np.float64(F)).sum() * abs(rate)"),
]
TABLES = [INDICES, COMPARISONS, DEFAULT_FLOATS, TOTALS, CALLS]


def grad(y, x):
    return te.gradient(topi.sum(y), [x])[0]


slope = adjoin.jit(lambda a, b: grad(a * b, a))
OURS = {
    "adjoin": adjoin,
    "te": te,
    "topi": topi,
    "grad": grad,
    "like": lambda model, x: x.astype(model.dtype),
    "slope": slope,
    "slopes": adjoin.jit(lambda p: grad(y := p["a"] * p["b"][0], p["a"]) - 2 * grad(y, p["b"][0])),
    "twice_nested": adjoin.jit(lambda a, b: slope(a, a) + slope(b, a)),
    "product": adjoin.jit(lambda a, b: a * b),
    "sixtieth": adjoin.jit(lambda t, unused: t / 60),
    "by_rate": adjoin.jit(lambda x, r, s: grad(x * r * s, r)),
}


def default_for(*arrays):
    floats = {array.dtype.name for array in arrays} & {*DTYPES["X"]}
    return np.float64 if "float64" in floats or not floats else np.float32


TWINS = {
    "np": np,
    "wide": np.int64,
    "like": lambda model, x: np.asarray(x).astype(model.dtype),
    "arithmetic": lambda x: np.float32(x) if x.dtype.name in HALVES else x,
    "default_for": default_for,
}


class Line(NamedTuple):
    ours: str
    twin: str
    terms: str | None = None


class Twins:
    """The arguments, the lines, and NumPy's value for each."""

    def __init__(self, seed):
        self.draw, self.rng = random.Random(f"twins {seed}"), np.random.default_rng(seed)
        self.shape = self.draw.choice([1, 2, 3, 5]), self.draw.choice([1, 2, 7, 17, 33])
        self.dynamic = self.draw.random() < 0.3
        floats = self.draw.choice([[], ["float32"], ["float32"], ["float32", "float64"], ["float64"]])
        halves = self.draw.sample(HALVES, self.draw.choice([0, 1, 1, 1, 2]) if floats else self.draw.choice([0, 0, 1]))
        dtypes = [*self.draw.sample(NARROW, 2), self.draw.choice(DTYPES["J"]), *halves, *floats]
        self.values = {f"{dtype}_{at}": self.array(dtype) for at, dtype in enumerate(dtypes)}
        table = self.rng.integers(-100, 100, 1291, np.int16)
        self.arguments = {**self.values, "table": table, "rate": self.draw.choice(NUMBERS)}
        i, j = np.indices(self.shape)
        self.names = {**TWINS, **self.arguments, "i": i, "j": j, "n": len(table)}
        self.names["real"] = default_for(*self.values.values())
        self.steps = {}
        while len(self.steps) < 8:
            self.add(Line(*self.draw.choice(self.draw.choice(TABLES))))

    def array(self, dtype):
        if dtype == "bool":
            return self.rng.random(self.shape) < 0.5
        if dtype in DTYPES["J"]:
            limits = np.iinfo(dtype)
            return self.rng.integers(max(limits.min, -(2**40)), min(limits.max, 2**40), self.shape, dtype, True)
        # Half of the elements are the numbers that they will be compared with.
        near = self.rng.choice(NUMBERS, self.shape) * self.rng.choice([1, 1, 0.999, 1.005], self.shape)
        return near.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)

    def add(self, line):
        letters = r"(?<![.\w])[A-Z]\b"
        chosen = {}
        for letter in dict.fromkeys(re.findall(letters, line.ours)):
            options = TEXTS.get(letter) or [name for name, x in self.values.items() if x.dtype.name in DTYPES[letter]]
            if not options:
                return
            chosen[letter] = self.draw.choice(options)
        name = f"t{len(self.steps)}"
        self.steps[name] = line = Line(*(text and re.sub(letters, lambda m: chosen[m[0]], text) for text in line))
        with np.errstate(all="ignore"):
            value = self.names[name] = np.asarray(eval(line.twin, self.names))
        if value.shape == self.shape and not line.terms and abs(np.float64(value)).max() < 2**41:
            self.values[name] = value

    @property
    def lines(self):
        return [f"{name} = {line.ours}  # {line.twin}" for name, line in self.steps.items()]

    def __str__(self):
        return "\n".join([f"shape {self.shape}, rate={self.arguments['rate']}, dynamic={self.dynamic}", *self.lines])

    def traced(self, arguments):
        shape = arguments[next(iter(self.values))].shape
        names = {**OURS, **arguments, "n": arguments["table"].shape[0], "each": lambda f: te.compute(shape, f)}
        for name, line in self.steps.items():
            names[name] = eval(line.ours, names)
        return [names[name] for name in self.steps]

    def check(self):
        results = adjoin.jit(self.traced, dynamic=self.dynamic)(self.arguments)
        for (name, line), got in zip(self.steps.items(), results, strict=True):
            want, where = self.names[name], f"{name} = {line.ours}"
            assert (got.dtype, got.shape) == (want.dtype, want.shape), (
                f"{where} is {got.dtype} of shape {got.shape}, not {want.dtype} of shape {want.shape}"
            )
            if line.terms:
                rounding = np.finfo(want.dtype).eps * eval(line.terms, self.names)
                assert_allclose(got, want, rtol=0, atol=8 * rounding, err_msg=where)
            else:
                assert_array_equal(got, want, err_msg=where)

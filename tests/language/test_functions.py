"""The accuracy of the mathematical functions, and the exactness of casts and of integer and float edge cases.

`pytest tests/language/test_functions.py -k ulp -s` prints each function's worst error.
"""

import contextlib
import dataclasses
import itertools
import math
import operator
from fractions import Fraction

import ml_dtypes
import mpmath
import numpy as np
import pytest

import adjoin
from adjoin import te, topi
from adjoin.runtime import host

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the oracles overflow on purpose

FLOATS = [np.dtype("float32"), np.dtype("float64")]
HALVES = [np.dtype("float16"), np.dtype(ml_dtypes.bfloat16)]
INTEGERS = [np.dtype(f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DTYPES = [np.dtype(bool), *INTEGERS, *HALVES, *FLOATS]

ORACLES = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
BINARY_ORACLES = {"atan2": np.arctan2, "hypot": np.hypot, "power": np.power}


@pytest.fixture
def rng():
    return np.random.default_rng(2718)


def run(function, *arrays):
    return adjoin.jit(lambda *tensors: function(*tensors))(*arrays)


def random_bits(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)


def with_neighbours(x):
    return np.concatenate([np.nextafter(x, -np.inf), x, np.nextafter(x, np.inf)])


def special_floats(dtype):
    info = np.finfo(dtype)
    odd = 2.0 ** (info.nmant + 1) - 1
    sizes = [0, info.smallest_subnormal, 3 * info.smallest_subnormal, info.tiny, 1e-8, 0.1, 0.5, 1 - info.epsneg, 1]
    sizes += [1 + info.eps, 2, 2.5, 3, 60, odd, odd + 1, info.max, np.inf, np.nan]
    return np.array([sign * size for size in sizes for sign in (1, -1)], dtype)


def float_samples(rng, dtype, count):
    """Special values, every magnitude, the ranges where formulas change, and the edges of overflow and underflow."""
    info = np.finfo(dtype)
    ranges = [rng.uniform(-limit, limit, count) for limit in (0.3, 1, 2, 6, 30, -np.log(info.smallest_subnormal) + 2)]
    near_one = rng.choice([-1, 1], count) + rng.normal(size=count) * 2 ** rng.uniform(-info.nmant, 0, count)
    extremes = np.array([info.max, info.tiny, info.smallest_subnormal], np.float64)
    edges = np.concatenate([np.log(extremes), np.log2(extremes), np.log(extremes) + np.log(2)])
    near_edges = rng.choice([*edges, *-edges], count) + rng.normal(size=count) * 2 ** rng.uniform(-20, 1, count)
    dense = np.concatenate([*ranges, near_one, near_edges]).astype(dtype)
    bits = random_bits(rng, dtype, count)
    # A C library may treat signalling NaNs apart, so the oracles are given none.
    return np.concatenate([special_floats(dtype), np.where(np.isnan(bits), np.nan, bits), dense])


def all_pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def float_pairs(rng, dtype, count):
    random = [rng.permutation(float_samples(rng, dtype, count)) for _ in range(2)]
    return [np.concatenate(parts) for parts in zip(all_pairs(special_floats(dtype)), random, strict=True)]


def widen(x):
    if x.dtype == np.float64 and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("this platform's long double is too short to judge float64")
    return x.astype(np.float64 if x.dtype == np.float32 else np.longdouble)


def ulp_errors(got, exact):
    """Distances in units of the exact value's last place; infinite for a wrong sign, NaN, zero or infinity."""
    info, one = np.finfo(got.dtype), exact.dtype.type(1)
    overflow = np.ldexp(one, info.maxexp)
    binade = np.frexp(np.clip(np.abs(exact), info.tiny, info.max))[1] - 1
    distance = np.clip(got.astype(exact.dtype), -overflow, overflow) - np.clip(exact, -overflow, overflow)
    errors = np.abs(distance) / np.ldexp(one, binade - info.nmant)
    must_be_equal = (exact == 0) | (np.abs(exact) > 2 * overflow)
    wrong = np.isnan(got) | (np.signbit(got) != np.signbit(exact)) | must_be_equal & (got != exact.astype(got.dtype))
    return np.where(np.isnan(exact), np.where(np.isnan(got), 0, np.inf), np.where(wrong, np.inf, errors))


def assert_within_ulps(name, operands, exact):
    got = run(getattr(topi, name), *operands)
    assert got.dtype == operands[0].dtype
    errors = ulp_errors(got, exact)
    i = errors.argmax()
    report = f"{name}({', '.join(repr(x[i]) for x in operands)}) = {got[i]!r}: {errors[i]:.2f} ULP"
    print(report)
    assert errors[i] <= (8 if name == "power" else 4), f"{report} from {exact[i]!r}"


def assert_same_bits(got, want, *operands):
    """But for the payloads of NaNs."""
    assert got.dtype == want.dtype
    bits = f"u{got.itemsize}"
    wrong = (got.view(bits) != want.view(bits)) & ~((got != got) & (want != want))
    i = wrong.argmax()
    assert not wrong.any(), f"{[x[i] for x in operands]} gave {got[i]!r}, not {want[i]!r}"


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ORACLES)
def test_functions_are_within_4_ulp(name, dtype, rng):
    x = float_samples(rng, dtype, 10_000)
    assert_within_ulps(name, [x], ORACLES[name](widen(x)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", BINARY_ORACLES)
def test_functions_of_two_arguments_are_within_their_ulps(name, dtype, rng):
    a, b = float_pairs(rng, dtype, 10_000)
    assert_within_ulps(name, [a, b], BINARY_ORACLES[name](widen(a), widen(b)))


def precise_error_function(name, x, wide):
    # mpmath is slow on huge arguments, and has no signed zeros.
    if not 0 < abs(x) < 28:
        return getattr(math, name)(x)
    with mpmath.workdps(25):
        return wide(str(getattr(mpmath, name)(x)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_functions_are_within_4_ulp(name, dtype, rng):
    x = float_samples(rng, dtype, 10_000 if dtype == np.float32 else 500)
    wide = widen(x).dtype.type
    if dtype == np.float32:
        exact = [getattr(math, name)(value) for value in x.tolist()]
    else:
        exact = [precise_error_function(name, value, wide) for value in x.tolist()]
    assert_within_ulps(name, [x], np.array(exact, wide))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_next_to_multiples_of_a_right_angle_are_within_4_ulp(name, dtype, rng):
    multiples = np.concatenate([np.arange(1, 200_000), np.round(2 ** rng.uniform(17, 45, 20_000))])
    closest_of_all = 16367173 * 2.0**72 if dtype == np.float32 else 6381956970095103 * 2.0**797
    x = np.append(multiples * np.arccos(np.longdouble(0)), closest_of_all).astype(dtype)
    assert_within_ulps(name, [x], ORACLES[name](widen(x)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_powers_that_span_the_whole_range_are_within_8_ulp(dtype, rng):
    base = np.abs(float_samples(rng, dtype, 10_000))
    exponent = (rng.uniform(-1.2, 1.05, len(base)) * np.log(np.finfo(dtype).max) / np.log(base)).astype(dtype)
    assert_within_ulps("power", [base, exponent], np.power(widen(base), widen(exponent)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_powers_to_small_whole_numbers_and_halves_are_within_8_ulp(dtype, rng):
    x, exponents = float_samples(rng, dtype, 10_000), [halves / 2 for halves in range(-9, 16)]
    for exponent, got in zip(exponents, run(lambda x: [x**n for n in exponents], x), strict=True):
        # An array of exponents, since NumPy takes a square root for a single 0.5, which differs at -0.0 and -inf.
        errors = ulp_errors(got, np.power(widen(x), widen(np.full_like(x, exponent))))
        print(f"x ** {exponent}: {errors.max():.2f} ULP")
        assert errors.max() <= 8, (exponent, x[errors.argmax()])


@pytest.mark.parametrize("exponent", [-9, -4, -2.5, -1, -0.75, -0.5, 0.3, 0.5, 1.5, 6])
def test_two_derivatives_of_a_power_to_a_constant(exponent):
    x = np.array([0, 1e-30, 0.3, 1, 7, 1e20, np.inf, -2])
    slope = adjoin.grad(lambda x: (x**exponent).sum())
    first, second = run(lambda x: (slope(x), adjoin.grad(lambda x: slope(x).sum())(x)), x)
    np.testing.assert_allclose(first, exponent * np.power(x, np.full(8, exponent - 1)), rtol=1e-13)
    np.testing.assert_allclose(second, exponent * (exponent - 1) * np.power(x, np.full(8, exponent - 2)), rtol=1e-13)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_representable_powers_and_logarithms_are_exact(dtype):
    cases = [(base, k, base**k) for base in range(-40, 41) for k in range(24) if abs(base) ** k < 2**24]
    base, exponent, power = np.array(cases, dtype).T
    np.testing.assert_array_equal(run(topi.power, base, exponent), power)

    info = np.finfo(dtype)
    k = np.arange(info.minexp - info.nmant, info.maxexp)
    twos = np.ldexp(dtype.type(1), k)
    np.testing.assert_array_equal(run(topi.exp2, k.astype(dtype)), twos)
    np.testing.assert_array_equal(run(topi.log2, twos), k)
    np.testing.assert_array_equal(run(topi.log10, np.array([10**k for k in range(11)], dtype)), range(11))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("name", "low", "at_zero"), [("tanh", -1, 0), ("erf", -1, 0), ("sigmoid", 0, 0.5)])
def test_saturating_functions_reach_their_limits_and_never_pass_them(name, low, at_zero, dtype):
    x = np.concatenate([[-np.inf, -800, 0, 60, np.inf], np.linspace(-40, 40, 400_001)]).astype(dtype)
    y = run(getattr(topi, name), x)
    assert y[:5].tolist() == [low, low, at_zero, 1, 1]
    assert low <= y.min() and y.max() <= 1


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_values_at_and_near_zero_are_exact(dtype):
    x = np.array([0, -0.0, 1e-20, -1e-20, np.finfo(dtype).smallest_subnormal], dtype)
    for name in ("tanh", "expm1", "log1p", "sin"):
        assert_same_bits(run(getattr(topi, name), x), x, x)
    for name in ("exp", "cos", "cosh", "erfc"):
        assert_same_bits(run(getattr(topi, name), x), np.ones_like(x), x)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ["exp", "sigmoid", "tanh", "erf", "log", "log1p", "sin"])
def test_a_nan_stays_one_whatever_its_payload(name, dtype, rng):
    bits = f"u{dtype.itemsize}"
    x = (random_bits(rng, dtype, 1000).view(bits) | np.array(np.inf, dtype).view(bits) | 1).view(dtype)
    assert np.isnan(run(getattr(topi, name), x)).all()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ["log", "log1p", "sin"])
def test_a_neighbour_on_the_slow_path_changes_no_bits(name, dtype, rng):
    x = rng.uniform(0, 100, 1001).astype(dtype)
    mixed = np.where(np.arange(len(x)) % 2, dtype.type(np.inf), x)
    function = adjoin.jit(lambda x: getattr(topi, name)(x))
    assert_same_bits(function(mixed)[::2], function(x)[::2], x[::2])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_division_gives_numpys_bits(dtype, rng):
    a, b = float_pairs(rng, dtype, 2000)
    # Next to a multiple of the divisor, a rounded quotient is one too large.
    multiples = with_neighbours(b * rng.integers(-1000, 1000, len(b)).astype(dtype))
    a, b = np.concatenate([a, multiples]), np.tile(b, 4)
    for ours, numpys in (topi.floor_divide, np.floor_divide), (topi.floor_mod, np.mod), (topi.mod, np.fmod):
        assert_same_bits(run(ours, a, b), numpys(a, b), a, b)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_extremes_propagate_nan_from_any_operand(dtype):
    values = [-np.inf, -2, 0, 1, np.inf, np.nan]
    x, low, high = np.array(list(itertools.product(values, repeat=3)), dtype).T
    assert_same_bits(run(topi.maximum, x, low), np.maximum(x, low), x, low)
    assert_same_bits(run(topi.minimum, x, high), np.minimum(x, high), x, high)
    assert_same_bits(run(topi.clip, x, low, high), np.minimum(np.maximum(x, low), high), x, low, high)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_zero_adjoint_stays_zero_through_any_partial(dtype):
    def gradients(x, y, head):
        return [te.gradient(z, [x], head)[0] for z in (x * y, x / y)]

    y = special_floats(dtype)
    x = np.ones_like(y)
    np.testing.assert_array_equal(run(gradients, x, y, 0 * x), np.zeros((2, len(y))))
    np.testing.assert_array_equal(run(gradients, x, y, 3 * x), [3 * y, 3 / y])


def integer_power(base, exponent, bits):
    if exponent >= 0:
        return pow(base, exponent, 2**bits)
    return base ** (exponent % 2) if abs(base) == 1 else 0


INTEGER_ORACLES = {
    "floor_divide": lambda a, b, bits: a // b if b else 0,
    "floor_mod": lambda a, b, bits: a % b if b else 0,
    "mod": lambda a, b, bits: a - b * math.trunc(Fraction(a, b)) if b else 0,
    "left_shift": lambda a, b, bits: a << b if 0 <= b < bits else 0,
    "right_shift": lambda a, b, bits: a >> (b if 0 <= b < bits else bits),
    "power": integer_power,
}


def wrapped(integers, dtype):
    return np.array([value % 2**64 for value in integers], np.uint64).astype(dtype)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_operations_match_pythons_and_never_trap(dtype, rng):
    info = np.iinfo(dtype)
    edges = [info.min, info.min + 1, info.max - 1, info.max, info.bits - 1, info.bits, info.bits + 1, 31, 32, 100]
    a, b = all_pairs(np.concatenate([wrapped([*edges, *range(-7, 8)], dtype), random_bits(rng, dtype, 20)]))
    results = run(lambda a, b: {name: getattr(topi, name)(a, b) for name in INTEGER_ORACLES}, a, b)
    for name, oracle in INTEGER_ORACLES.items():
        want = wrapped(map(oracle, a.tolist(), b.tolist(), itertools.repeat(info.bits)), dtype)
        assert_same_bits(results[name], want, a, b, [name] * len(a))


def test_bools_are_ordered_and_have_extremes():
    a, b = all_pairs(np.array([False, True]))
    pairs = [(topi.maximum, max), (topi.minimum, min), (topi.less, operator.lt), (topi.less_equal, operator.le)]
    for ours, pythons in pairs:
        assert run(ours, a, b).tolist() == list(map(pythons, a.tolist(), b.tolist()))


def nearest_float(number, dtype):
    """One rounding, with ties to even, in exact arithmetic."""
    if number == 0 or not math.isfinite(number):
        return float(number)
    info, size = ml_dtypes.finfo(dtype), abs(Fraction(number))
    binade = size.numerator.bit_length() - size.denominator.bit_length()  # the denominator is a power of two
    spacing = Fraction(2) ** (max(binade, info.minexp) - info.nmant)
    nearest = round(size / spacing) * spacing
    return math.copysign(math.inf if nearest >= 2**info.maxexp else nearest, number)


def exact_cast(numbers, dtype):
    if dtype.kind == "b":
        return np.array([number != 0 for number in numbers])
    if dtype not in INTEGERS:
        return np.array([nearest_float(number, dtype) for number in numbers]).astype(dtype)
    if not isinstance(numbers[0], float):
        return wrapped(numbers, dtype)
    info = np.iinfo(dtype)
    return np.array([0 if math.isnan(x) else math.trunc(min(max(x, info.min), info.max)) for x in numbers], dtype)


def cast_samples(rng, dtype):
    """Random values, every dtype's limits, and values a hair from a tie of a narrower float."""
    if dtype.kind == "b":
        return np.array([False, True])
    limits = [2**bits for bits in (0, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64)]
    ties = [2**top + (odd << (top - bits)) for top in (24, 30, 54, 62) for bits in (8, 11, 24) for odd in (1, 3)]
    whole = [sign * (size + step) for size in (*limits, *ties, 2049, 65520) for step in (-1, 0, 1) for sign in (1, -1)]
    if dtype in INTEGERS:
        return np.concatenate([wrapped(whole, dtype), random_bits(rng, dtype, 100)])
    small_ties = [sign * odd * 2.0**k for k in (-25, -134, -150) for odd in (1, 3) for sign in (1, -1)]
    spread = rng.normal(size=100) * 2 ** rng.uniform(-30, 66, 100)
    values = np.array([*whole, *small_ties, *spread, *special_floats(np.dtype("float64"))], np.float64).astype(dtype)
    return np.concatenate([values if dtype in HALVES else with_neighbours(values), random_bits(rng, dtype, 100)])


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_every_cast_rounds_once_and_saturates(source, rng):
    x = cast_samples(rng, source)
    numbers = (x.astype(np.float64) if source in HALVES else x).tolist()
    results = run(lambda x: [topi.cast(x, dtype.name) for dtype in DTYPES], x)
    for dtype, got in zip(DTYPES, results, strict=True):
        assert_same_bits(got, exact_cast(numbers, dtype), x)


def without_f16c():
    machine = host.current_machine()
    return host.use_machine(dataclasses.replace(machine, features=machine.features.replace("+f16c", "-f16c")))


@pytest.mark.parametrize("machine", [contextlib.nullcontext, without_f16c], ids=["host", "without_f16c"])
@pytest.mark.parametrize("half", HALVES, ids=str)
def test_every_half_precision_value_and_tie_converts_exactly(half, machine, rng):
    every = np.arange(2**16).astype(np.uint16).view(half)
    wide = every.astype(np.float32)
    ties = wide[:-1] / 2 + wide[1:] / 2
    x = np.concatenate([wide, with_neighbours(ties), random_bits(rng, wide.dtype, 50_000), np.float32([65520])])
    with machine():
        assert_same_bits(run(lambda x: topi.cast(x, "float32"), every), wide, every)
        assert_same_bits(run(lambda x: topi.cast(x, half.name), x), x.astype(half), x)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("inner", "outer"),
    [
        (lambda x: -abs(x), topi.exp),
        (lambda x: topi.exp(-abs(x)), topi.log1p),
        (lambda x: topi.clip(x, 0, 1e9), topi.log1p),
        (lambda x: topi.clip(x, -128, 127.9), lambda x: x.astype("int8")),
        (lambda x: topi.minimum(abs(x), 255.5), lambda x: x.astype("uint8")),
        (lambda x: topi.clip(x, -(2.0**31), 2.0**31), lambda x: x.astype("int32")),
        (lambda x: topi.clip(x, -1e9, 1e9), lambda x: x.astype("int64")),
        (lambda x: topi.clip(x, -2, 1e9), lambda x: x.astype("uint32")),
    ],
)
def test_a_known_range_changes_no_bits(inner, outer, dtype, rng):
    x = np.concatenate([special_floats(dtype), random_bits(rng, dtype, 500), rng.uniform(-300, 300, 500).astype(dtype)])
    assert_same_bits(run(lambda x: outer(inner(x)), x), run(outer, run(inner, x)), x)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_an_extreme_has_the_same_bits_with_a_number_as_with_an_array(dtype):
    x, numbers = special_floats(dtype), [0.0, -0.0, 1.0, -math.inf, math.nan]

    def extremes(x, others):
        return [extreme(x, other) for other in others for extreme in (topi.minimum, topi.maximum)]

    arrays = [np.full_like(x, number) for number in numbers]
    for got, want in zip(run(lambda x: extremes(x, numbers), x), run(extremes, x, arrays), strict=True):
        assert_same_bits(got, want, x)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_divided_or_shifted_by_constants_match_numpy(dtype, rng):
    def results(np, x):
        divided = [f(x, n) for f in (np.floor_divide, np.mod, np.fmod) for n in (1, 4, 7, info.max)]
        return divided + [f(x, n) for f in (np.left_shift, np.right_shift) for n in (0, 3, info.bits - 1, info.bits)]

    info = np.iinfo(dtype)
    x = np.concatenate(
        [np.array([info.min, info.max, 0, 1], dtype), ~np.arange(9, dtype=dtype), random_bits(rng, dtype, 300)]
    )
    for got, want in zip(run(lambda x: results(adjoin.numpy, x), x), results(np, x), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32", "uint32"])
def test_a_quotient_just_below_a_whole_number_is_not_rounded_up(dtype, rng):
    b = (2 ** rng.uniform(0, np.iinfo(dtype).bits - 1, 999)).astype(dtype)
    a = np.iinfo(dtype).max // b * b - 1
    for got, want in zip(run(lambda a, b: (a // b, a % b), a, b), np.divmod(a, b), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_clipping_to_constants_has_the_bits_of_clipping_to_tensors(dtype):
    x = special_floats(dtype)
    for ends in (0.0, 2.5), (-1.0, -0.0), (3.0, -np.inf):
        assert_same_bits(
            run(lambda x, ends=ends: topi.clip(x, *ends), x),
            run(adjoin.numpy.clip, x, *(np.full_like(x, end) for end in ends)),
            x,
        )

"""What JAX computes, without the wait for XLA: JAX traces and differentiates, and NumPy runs the primitives."""

import functools

import jax
import numpy as np
import scipy.linalg
from jax.extend.core import Literal


def value_in_jax(function, *args):
    with jax.enable_x64(), np.errstate(all="ignore"):
        return _run(jax.make_jaxpr(function)(*args), *map(np.asarray, args))


def _run(closed, *args):
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(_plain, constants), *args], strict=True))

    def read(atom):
        return np.asarray(atom.val, atom.aval.dtype) if isinstance(atom, Literal) else values[atom]

    for step in jaxpr.eqns:
        operands, name = [*map(read, step.invars)], step.primitive.name
        if name in _CALLS:
            results = _run(step.params[_CALLS[name]], *operands)
        elif name in _CONTROL:
            results = _CONTROL[name](*operands, **step.params)
        else:
            is_plain = all(isinstance(operand, np.ndarray) for operand in operands)
            if is_plain and name in _UFUNCS:
                results = _UFUNCS[name](*operands)
            elif is_plain and name in _RULES:
                results = _RULES[name](*operands, **step.params)
            else:  # XLA compiles it once for each shape
                results = step.primitive.bind(*operands, **step.params)
            results = results if step.primitive.multiple_results else [results]
        for out, result in zip(step.outvars, results, strict=True):
            values[out] = _plain(result, out.aval.dtype)
            assert values[out].shape == out.aval.shape, name
    return [*map(read, jaxpr.outvars)]


def _plain(value, dtype=None):
    return np.asarray(value, dtype) if isinstance(dtype or value.dtype, np.dtype) else value  # else a random key


def _scan(*args, jaxpr, length, num_consts, num_carry, reverse, **_):
    constants, carries, xs = args[:num_consts], args[num_consts:][:num_carry], args[num_consts + num_carry :]
    ys = [np.empty((length, *y.shape), y.dtype) for y in jaxpr.out_avals[num_carry:]]
    for at in range(length)[:: -1 if reverse else 1]:
        results = _run(jaxpr, *constants, *carries, *(x[at, ...] for x in xs))
        carries = results[:num_carry]
        for y, row in zip(ys, results[num_carry:], strict=True):
            y[at] = row
    return [*carries, *ys]


def _while(*args, cond_jaxpr, body_jaxpr, cond_nconsts, body_nconsts):
    for_test, for_body = args[:cond_nconsts], args[cond_nconsts:][:body_nconsts]
    carries = args[cond_nconsts + body_nconsts :]
    while (going := _run(cond_jaxpr, *for_test, *carries)[0]).any():  # under vmap each lane has its own test
        pairs = zip(_run(body_jaxpr, *for_body, *carries), carries, strict=True)
        carries = [np.where(going[(..., *[None] * (new.ndim - going.ndim))], new, old) for new, old in pairs]
    return carries


def _solve(*args, const_lengths, jaxprs):
    start = const_lengths.matvec + const_lengths.vecmat
    return _run(jaxprs.solve, *args[start:][: const_lengths.solve], *args[sum(const_lengths) :])


def _dot(a, b, *, dimension_numbers, **_):
    (summed_a, summed_b), (batch_a, batch_b) = dimension_numbers
    of_a, shared = [*range(a.ndim)], dict(zip((*summed_b, *batch_b), (*summed_a, *batch_a), strict=True))
    of_b = [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    return np.einsum(a, of_a, b, of_b, [*batch_a, *(axis for axis in of_a + of_b if axis not in shared.values())])


def _broadcast(x, *, shape, broadcast_dimensions, **_):
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _pad(x, value, *, padding_config):
    for axis, (low, high, between) in enumerate(padding_config):
        places = low + np.arange(x.shape[axis]) * (between + 1)
        size = low + high + x.shape[axis] + max(x.shape[axis] - 1, 0) * between
        wider, kept = np.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), value), (places >= 0) & (places < size)
        wider.swapaxes(0, axis)[places[kept]] = x.swapaxes(0, axis)[kept]
        x = wider
    return x


def _window(x, starts, sizes):
    starts = [np.clip(start, 0, whole - size) for start, whole, size in zip(starts, x.shape, sizes, strict=True)]
    return x[(*(slice(start, start + size) for start, size in zip(starts, sizes, strict=True)), ...)]


def _updated(x, update, *starts):
    x = x.copy()
    _window(x, starts, update.shape)[...] = update
    return x


def _places(x, indices, shape, numbers):
    """For each element of `shape`, its place in `x`. Gathers and scatters list their axes alike."""
    in_window, dropped, indexed, batch_of_x, batch_of_indices = numbers
    grid = np.indices(shape, sparse=True)
    batch, window = [at for axis, at in enumerate(grid) if axis not in in_window], iter(in_window)
    places = [0 if axis in (*dropped, *batch_of_x) else grid[next(window)] for axis in range(x.ndim)]
    for column, axis in enumerate(indexed):
        places[axis] = places[axis] + indices[(*batch, column)]
    for axis, other in zip(batch_of_x, batch_of_indices, strict=True):
        places[axis] = batch[other]
    return tuple(np.broadcast_to(place, shape) for place in places)


def _gather(x, indices, *, dimension_numbers, slice_sizes, mode, **_):
    in_window, dropped, indexed, batch_of_x, _ = dimension_numbers
    if mode.name == "CLIP":
        indices = np.clip(indices, 0, [x.shape[axis] - slice_sizes[axis] for axis in indexed])
    shape, kept = [*indices.shape[:-1]], (s for axis, s in enumerate(slice_sizes) if axis not in dropped + batch_of_x)
    for axis, size in zip(in_window, kept, strict=True):
        shape.insert(axis, size)
    return x[_places(x, indices, shape, dimension_numbers)]


def _scatter(write, x, indices, updates, *, dimension_numbers, mode, **_):
    x = x.copy()
    if mode.name == "CLIP":
        indices = np.clip(indices, 0, [x.shape[axis] - 1 for axis in dimension_numbers[2]])
    write(x, _places(x, indices, updates.shape, dimension_numbers), updates)
    return x


def _sort(*operands, dimension, num_keys, **_):
    order = np.lexsort(operands[:num_keys][::-1], dimension)
    return [np.take_along_axis(operand, order, dimension) for operand in operands]


def _running(ufunc, x, *, axis, reverse):
    return np.flip(ufunc.accumulate(np.flip(x, axis), axis), axis) if reverse else ufunc.accumulate(x, axis)


def _lu(a):
    if a.ndim > 2:
        return [*map(np.stack, zip(*map(_lu, a), strict=True))]
    (factors, pivots), order = scipy.linalg.lu_factor(a), np.arange(len(a))
    for row, other in enumerate(pivots):
        order[[row, other]] = order[[other, row]]
    return factors, pivots, order


def _triangular_solve(a, b, *, left_side, lower, transpose_a, conjugate_a, unit_diagonal):
    a = np.tril(a) if lower else np.triu(a)
    a = np.where(np.eye(a.shape[-1]) * unit_diagonal, 1, a.conj() if conjugate_a else a)
    a = a.mT if transpose_a else a
    return np.linalg.solve(a, b) if left_side else np.linalg.solve(a.mT, b.mT).mT


def _divide(a, b):
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


_CALLS = {"jit": "jaxpr", "remat2": "jaxpr"}
_CALLS |= dict.fromkeys(["closed_call", "custom_jvp_call", "custom_vjp_call"], "call_jaxpr")
_CONTROL = {
    "scan": _scan,
    "while": _while,
    "cond": lambda index, *args, branches, **_: _run(branches[index], *args),
    "custom_linear_solve": _solve,
}
_SAME_NAMES = "abs add conj cos cosh exp exp2 expm1 floor imag log log1p real sign sin sinh sqrt square tan tanh"
_OTHER_NAMES = (
    "add_any:add sub:subtract mul:multiply neg:negative max:maximum min:minimum rem:fmod pow:power eq:equal "
    "ne:not_equal lt:less le:less_equal gt:greater ge:greater_equal and:bitwise_and or:bitwise_or xor:bitwise_xor "
    "not:invert is_finite:isfinite atan:arctan asinh:arcsinh atan2:arctan2 stop_gradient:asarray copy:asarray"
)
_UFUNCS = {pair.split(":")[0]: getattr(np, pair.split(":")[-1]) for pair in f"{_SAME_NAMES} {_OTHER_NAMES}".split()}
_UFUNCS |= {
    "div": _divide,
    "complex": lambda real, imag: real + 1j * imag,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "select_n": lambda which, *cases: np.choose(which, cases),
    "dynamic_update_slice": _updated,
    "optimization_barrier": lambda *operands: operands,
}
_RULES = {
    "convert_element_type": lambda x, new_dtype, **_: (x if new_dtype.kind == "c" else x.real).astype(new_dtype),
    "integer_pow": lambda x, y: x**y,
    "broadcast_in_dim": _broadcast,
    "iota": lambda shape, dimension, **_: np.indices(shape)[dimension],
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(dimensions or range(x.ndim)).reshape(new_sizes),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "slice": lambda x, start_indices, limit_indices, strides: x[
        (*map(slice, start_indices, limit_indices, strides or [1] * x.ndim),)
    ],
    "dynamic_slice": lambda x, *starts, slice_sizes: _window(x, starts, slice_sizes),
    "concatenate": lambda *pieces, dimension: np.concatenate(pieces, dimension),
    "stack": lambda *pieces, axis: np.stack(pieces, axis),
    "unstack": lambda x, axis: [*np.moveaxis(x, axis, 0)],
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes[:-1], dtype=int), axis),
    "tile": lambda x, reps: np.tile(x, reps),
    "pad": _pad,
    "dot_general": _dot,
    "gather": _gather,
    "scatter": functools.partial(_scatter, np.ndarray.__setitem__),
    "sort": _sort,
    "top_k": lambda x, k, axis, **_: [
        np.take(one, range(k), axis) for one in (-np.sort(-x, axis), np.argsort(-x, axis, stable=True))
    ],
    "fft": lambda x, fft_type, fft_lengths: getattr(np.fft, f"{fft_type.name.lower()}n")(
        x, fft_lengths, range(-len(fft_lengths), 0)
    ),
    "cholesky": np.linalg.cholesky,
    "qr": lambda a, full_matrices, **_: np.linalg.qr(a, "complete" if full_matrices else "reduced"),
    "lu": _lu,
    "triangular_solve": _triangular_solve,
    "argmax": lambda x, axes, **_: x.argmax(*axes),
    "argmin": lambda x, axes, **_: x.argmin(*axes),
}
for _name, _ufunc in {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}.items():
    _RULES[f"reduce_{_name}"] = lambda x, axes, ufunc=_ufunc, **_: ufunc.reduce(x, axes)
    _RULES[f"cum{_name}"] = functools.partial(_running, _ufunc)
    _RULES[f"scatter-{dict(sum='add', prod='mul').get(_name, _name)}"] = functools.partial(_scatter, _ufunc.at)
_RULES |= {"reduce_or": lambda x, axes, **_: x.any(axes), "reduce_and": lambda x, axes, **_: x.all(axes)}

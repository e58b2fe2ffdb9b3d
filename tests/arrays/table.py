"""A use of each name in `adjoin.numpy`. A row is text, so that it runs as it is under NumPy and JAX too.

After a row, `static` says that it needs static sizes, and `own` that JAX cannot run it. `kink` says that it has no
gradient. With `as:`, NumPy runs other text.
"""

from dataclasses import dataclass

import numpy as np

from tests.support.gradients import apart


def arguments():
    """No two floats of an array are close, and none is near 0 or a half, which keeps the rows from kinks."""
    rng = np.random.default_rng(14)
    shapes = {"x": (3, 5), "y": (3, 5), "t": (2, 3, 5), "v": (7,), "w": (3,), "q": (3, 3), "c": (1,)}
    made = {
        name: apart(rng, *shape, low=-2.13, high=1.9) + 0.011 * at for at, (name, shape) in enumerate(shapes.items())
    }
    made |= {"u": apart(rng, 3, 5, low=-0.83, high=0.8), "p": apart(rng, 3, 5, low=0.31, high=3.0), "a": np.array(0.7)}
    made |= {"s": np.array([-1.5, -1.2, -0.3, 0.1, 0.2, 0.9, 1.4])}
    made |= {"n": rng.integers(-9, 10, (3, 5)), "k": rng.integers(1, 4, (3, 5)), "i": np.array([2, 0, -1, 2])}
    holes = np.where(rng.random((3, 5)) < 0.3, np.nan, 0.0)
    holes[:, 0], holes[0] = 0, 0
    return made | {"b": made["y"] > -0.4, "h": holes}


def _each(names, *forms):
    return "\n".join(form.replace("F", f"np.{name}") for name in names.split() for form in forms)


_SMOOTH = "sin cos tan sinh cosh tanh exp exp2 expm1 atan arctan asinh arcsinh negative positive square reciprocal"
_MODES = ("full", "same", "valid")
_GROUPS = {
    "functions": f"""
        {_each(_SMOOTH, "F(x)")}
        {_each("asin arcsin acos arccos atanh arctanh", "F(u)")}
        {_each("log log2 log10 log1p sqrt", "F(p)")}
        np.acosh(p + 1), np.arccosh(p + 1)
        {_each("abs absolute fabs sign cbrt sinc deg2rad radians rad2deg degrees", "F(x)")}
        np.sinc(x / 30), np.sinc(k - 1), np.cbrt(n**3), np.abs(n), np.square(n), np.exp(k)
        {_each("real imag conj conjugate angle abs isreal iscomplex", "F(x + 1j * y)", "F(x)")}
        np.angle(x + 1j * y, deg=True)
    """,
    "arithmetic": f"""
        {_each("add subtract multiply divide true_divide maximum minimum", "F(x, y), F(n, k), F(2, x[0])")}
        {_each("floor_divide remainder mod fmod divmod", "F(x, p), F(n, k)")}
        {_each("hypot atan2 arctan2 copysign logaddexp logaddexp2 heaviside", "F(x, y)")}
        {_each("power pow float_power", "F(p, x), F(n, k)")}
        {_each("fmax fmin", "F(x + h, y + h[::-1])")}
        np.heaviside(k - 2, 0.5)
        np.clip(x, -1, 1), np.clip(x, None, y), np.clip(n, min=0), np.clip(x, max=0.3), x.clip(0)
        np.where(b, x, y[0]), np.where(n, 1, 2.5)
        np.divide(x, n, out=np.zeros_like(x), where=n != 0), np.dot(x, y.T, out=q * 1)  # own
        np.multiply(n, 2, dtype=float), np.clip(z := x * 1, 0, 1, out=z), z  # own
        np.add.outer(v, w), np.subtract.outer(x, w), np.multiply.outer(w, x)
        np.add.reduce(x), np.multiply.reduce(x, 1), np.maximum.reduce(x, axis=None), np.logical_or.reduce(b)
        np.add.accumulate(x), np.maximum.accumulate(x, axis=1), np.minimum.accumulate(n)
    """,
    "logic": f"""
        {_each("equal not_equal less less_equal greater greater_equal", "F(n, k)")}
        {_each("logical_and logical_or logical_xor", "F(b, n)")}
        {_each("bitwise_and bitwise_or bitwise_xor", "F(n, k)")}
        {_each("left_shift right_shift bitwise_left_shift bitwise_right_shift", "F(n, k)")}
        {_each("invert bitwise_not bitwise_invert logical_not", "F(n), F(b)")}
        {_each("isnan isinf isfinite isposinf isneginf", "F(np.where(k > 1, x + h, n * np.inf))")}
        {_each("floor ceil trunc rint round around signbit", "F(x), F(n)")}
        np.round(x, 2), np.round(x * 90, -1), x.round(decimals=1), np.signbit(-0.0 * p)
        np.modf(x)
        np.fix(x), np.round(n * 7, -1), np.isin(n, [1, 2])  # own
        np.nextafter(x, y), np.nextafter(k - 1.0, 0.5)  # own
        np.nan_to_num(x + h), np.nan_to_num(np.where(b, x + h, n * np.inf), nan=1, posinf=2, neginf=-3)
        np.isclose(x, x + 1e-5 * y), np.isclose(h, h, equal_nan=True)
        np.isclose(n, k, atol=2), np.isclose(np.inf * p, np.inf)
        np.allclose(x, x + 1e-9), np.allclose(x, y)
        np.array_equal(n, n), np.array_equal(x, v), np.array_equal(h, h, True)
        np.isin(n, i), np.isin(n, k, invert=True), np.isin(2, k)
    """,
    "creation": f"""
        {_each("zeros ones", "F(x.shape), F(3, int), F((), dtype=np.float32)")}
        {_each("zeros_like ones_like", "F(x), F(n, dtype=bool), F(x, shape=(2,))")}
        np.empty((2, 0)), np.empty_like(x)[:0], np.full(x.shape, a)
        np.full(2, 3), np.full((2, 3), w), np.full_like(n, 2.7)
        np.array([x[0, 0], 0.1]), np.array([[a, 1], [2, a]])
        np.array(w, ndmin=2), np.asarray([1, 2], float), np.copy(x)
        np.asarray(x)
        np.asanyarray(x), np.ascontiguousarray(x), np.from_dlpack(x)  # own
        np.astype(x, np.int32), np.float32(n), np.int64(3), np.array([1j, 2]), np.array([np.float32(1), np.float32(2)])
        np.arange(x.shape[1]), np.arange(7, 1, -2), np.arange(0, 1, 0.3), np.arange(3, dtype=x.dtype)
        np.eye(x.shape[0]), np.eye(2, x.shape[1], k=1, dtype=int), np.identity(2), np.tri(3, 4, -1, float)
        np.linspace(0, 1, v.shape[0]), np.linspace(a, w, 4, endpoint=False, axis=1)
        np.linspace(1, 2, 1), np.linspace(0, 1, 0)
        np.linspace(-3, 4, 5, dtype=int), np.linspace(0, a, 3, retstep=True)
        np.logspace(-1, a, 4), np.logspace(0, 3, 4, base=2)
        np.geomspace(a, 9, 4), np.geomspace(-1, -8, 3, endpoint=False)
        np.meshgrid(v, w), np.meshgrid(v, w, c, indexing="ij"), np.meshgrid(v, w, sparse=True)
        np.indices(x.shape), np.indices((2, 3), sparse=True)
        x[np.ix_(i, i[:2])], np.fromfunction(lambda i, j: i - j, (2, 3))
        np.mgrid[:2, 1:4], np.mgrid[0:1:3j], np.ogrid[:2, :3], np.r_[0, v, 1:3], np.r_[x, y], np.c_[w, x]
        np.hanning(v.shape[0]), np.hamming(4), np.blackman(5), np.hanning(1)
        np.vander(w), np.vander(v, 3, increasing=True)
    """,
    "layout": """
        np.reshape(x, (-1, 1))
        np.reshape(x, x.shape[::-1], order="F"), x.flatten(), x.reshape(1, -1) * 1
        np.ravel(t)
        np.transpose(t, (1, 0, 2))
        np.permute_dims(t, (2, 0, 1)), np.swapaxes(t, 0, -1), np.matrix_transpose(t), t.mT, t.T
        np.moveaxis(t, 0, -1), np.moveaxis(t, (0, 1), (2, 0))
        np.expand_dims(x, 1), np.expand_dims(x, (0, -1)), np.squeeze(x[None, :, None], 0), x[:, np.newaxis].squeeze(1)
        np.flip(t), np.flip(t, (0, 2)), np.fliplr(x), np.flipud(x)
        np.rot90(x), np.rot90(x, 2), np.rot90(t, -1, (2, 1)), np.rot90(x, 4)
        np.atleast_1d(a, v), np.atleast_2d(v), np.atleast_3d(a, v, x, t)
        np.broadcast_to(w, (2, *w.shape)), np.broadcast_arrays(x, w[:, None])
        np.sliding_window_view(v, 3)  # own as: np.lib.stride_tricks.sliding_window_view(v, 3)
        np.sliding_window_view(x, (2, 3))  # own as: np.lib.stride_tricks.sliding_window_view(x, (2, 3))
        np.diagonal(x), np.diagonal(t, -1, 2, 0), np.diag(x, 1), np.diagonal(x, 9)
        np.diag(w), np.diag(w, -2), np.diag(w, 1), np.trace(q), np.trace(t, 1, 1, 2)
        np.tril(x), np.tril(t, -1), np.triu(x, 1), np.tril(b)
        q[np.diag_indices(q.shape[0])], q[np.tril_indices(3)], x[np.triu_indices(3, 1, 5)]
    """,
    "joining": """
        np.concatenate([x, y]), np.concat((x, n), axis=1), np.concatenate([x, v], axis=None)
        np.stack([x, y], -1), np.stack([a, 1]), np.append(v, a), np.append(x, y, axis=0)
        np.hstack([v, a, w]), np.hstack([x, q]), np.vstack([w, q]), np.dstack([x, y]), np.column_stack([w, x])
        np.block([[x, q], [q, y]]), np.block([v, 1])
        np.split(t, 2), np.split(v, [2, 6]), np.array_split(v, 3), np.hsplit(x, [1]), np.vsplit(x, 3)
        np.dsplit(t, [2]), np.diagflat(x[:2], 1)
        np.concatenate([[0.1], v]), np.split(v, [2, -1]), np.triu(w), np.arange(stop=2), np.tri(2)  # own
        np.diff(k.astype("uint8"), prepend=9), np.clip(k.astype("uint8"), -5, 300)  # own
        np.unstack(x, axis=1)  # static
        np.tile(x, 2), np.tile(w, (2, 2)), np.repeat(x, 2), np.repeat(t, 3, axis=1), np.repeat(w, v.shape[0])
        np.repeat(w, np.array([2, 0, 1]))  # own
        np.roll(v, 2), np.roll(x, -7), np.roll(t, (1, -1), (1, 2)), np.roll(v, i[0]), np.roll(x, 1, (0, 1))
        np.delete(v, 1), np.delete(x, [0, -1], axis=1), np.delete(v, slice(0, 4, 2))  # static own
        np.insert(v, 0, a), np.insert(x, 1, w, axis=1), np.insert(v, [1, -1, 1], w), np.insert(v, 7, w)  # static own
    """,
    "padding": f"""
        np.pad(x, 1), np.pad(x, ((0, 2), (1, 0)), constant_values=a)
        np.pad(x, (1, 2), constant_values=((1, 2), (3, 4)))
        {_each("pad", *(f"F(x, ((1, 2), (7, 12)), {mode!r})" for mode in ("edge", "wrap", "reflect", "symmetric")))}
        {_each("pad", *(f"F(x, (1, 2), {mode!r}), F(n, 1, {mode!r})" for mode in ("maximum", "minimum", "mean")))}
        np.pad(x, (2, 3), "linear_ramp", end_values=(1, -1)), np.pad(c, 2, "reflect"), np.pad(n, 1, constant_values=-1)
    """,
    "selection": """
        np.take(x, i), np.take(t, i, axis=1), np.take(v, n, mode="clip")
        np.take(v, n, mode="wrap"), np.take(x, 1, axis=0)
        np.take_along_axis(x, k - 2, axis=1)
        np.take_along_axis(x, x.argmax(0, keepdims=True), 0), np.take_along_axis(x, i, None)
        np.choose(k - 1, [x, y, 0.5], mode="clip"), np.choose(n, [x, y], mode="wrap")
        np.choose(k - 1, [x, y, p])  # own
        np.select([x < -1, x < 1], [y, x * x], 3), np.piecewise(x, [x < 0, x < -1], [lambda z: -z, 2, np.exp])
        np.unravel_index(x.argmax(), x.shape), np.unravel_index(k, (2, 2))
        np.ravel_multi_index((k - 1, k), x.shape)  # own
        np.put_along_axis(z := x * 1, k[:, :1], a, 1) or z  # own
        np.fill_diagonal(z := x * 1, a) or z  # own
        np.add.at(z := w * 1, i, v[:4]) or np.maximum.at(z, i, a) or z  # own
    """,
    "searching": """
        np.searchsorted(s, x), np.searchsorted(s, s, "right")
        np.searchsorted(s, s), np.searchsorted(s, x + h), s.searchsorted(0)
        np.searchsorted(s[::-1], a, sorter=np.arange(s.shape[0])[::-1])
        np.searchsorted(np.arange(4), x), np.searchsorted(c[:0], w)
        np.digitize(x, s), np.digitize(s, s, right=True), np.digitize(s, s[::-1]), np.digitize(x, s[::-1], True)
        np.interp(x, s, v), np.interp(x, s, v, -5, a)
        np.interp(w, c, c), np.interp(n, np.array([0, 4]), np.array([1, 3]))
        np.interp(s, s, v), np.interp(x + h, s, v), np.histogram(s, s), np.histogram(c)  # kink
        np.bincount(k.ravel(), minlength=6), np.bincount(k[0], x[0], 4), np.bincount(np.array([1, 3, 1]))  # own
        np.histogram(x, 4, (-1, 1)), np.histogram(x, 3)  # own
        np.histogram_bin_edges(n, 4)  # own
        np.nonzero(np.tri(3)), np.flatnonzero(np.arange(5) % 2), np.argwhere(np.eye(2))  # own
        np.histogram(x, s, weights=p, density=True)
    """,
    "reductions": f"""
        {_each("sum prod mean max amax min amin ptp var std", "F(t), F(t, 1), F(n, axis=-1, keepdims=True)")}
        {_each("sum prod max min", "F(t, (0, 2), where=b, initial=0.25)")}
        {_each("mean var std", "F(x, 1, where=b | (k > 1))")}
        {_each("all any count_nonzero argmax argmin", "F(n), F(b, 0), F(k, axis=1, keepdims=True)")}
        np.all(b, 0, where=k > 1), np.any(b, 1, where=k > 2)
        np.sum(b), np.sum(n, dtype="int8"), np.mean([x, y][0], dtype=float)
        np.var(x, 0, ddof=1), np.std(t, (0, 1), correction=1)
    """,
    "statistics": f"""
        {_each("cumsum cumprod nancumsum nancumprod", "F(x), F(t, 1), F(k, -1)")}
        {_each("cumulative_sum cumulative_prod", "F(v), F(x, axis=1, include_initial=True)")}
        {_each("nansum nanprod nanmean nanvar", "F(x + h), F(x + h, axis=1, keepdims=True)")}
        {_each("nanstd nanmax nanmin nanargmax nanargmin", "F(x + h), F(x + h, axis=1, keepdims=True)")}
        np.nancumsum(x + h), np.nanmax(h + np.nan, 0), np.nanvar(x + h, 0, ddof=1), np.nanmin(n)  # own
        np.average(x), np.average(x, 0, p[:, 0]), np.average(x, 1, weights=p, returned=True, keepdims=True)
        np.cov(x), np.cov(x, y, bias=True), np.cov(x, rowvar=False), np.cov(v), np.cov(x, fweights=k[0], aweights=p[0])
        np.corrcoef(x)[0, 1:], np.corrcoef(v, s)[0, 1], np.corrcoef(x, rowvar=False)[1:, 0]
    """,
    "signals": f"""
        np.diff(x), np.diff(t, 2, axis=1), np.diff(v, prepend=0, append=w), np.diff(b), np.diff(v, 0) * 1
        np.gradient(x), np.gradient(x, a, axis=1), np.gradient(v, s), np.gradient(n, 2, 0.5)
        np.gradient(v, s, edge_order=2), np.gradient(x, 0.1, edge_order=2)  # own
        np.trapezoid(x), np.trapezoid(v, s), np.trapezoid(t, dx=a, axis=1)
        np.trapezoid(x, y, axis=0), np.trapezoid(x, w, axis=0)
        np.unwrap(x * 3), np.unwrap(x, axis=0, period=1.5)
        {_each("convolve correlate", *(f"F(v, w, {m!r}), F(v[:4], s, {m!r}), F(s, v[:2], {m!r})" for m in _MODES))}
        np.convolve(i, k[0]), np.correlate(v, w)  # own
        np.polyval(w, x), np.polyval(np.array([2, 0, 1]), n)  # static
    """,
    "products": """
        np.matmul(t, x.T), np.matmul(w, t), np.dot(q, x), np.dot(w, w), np.dot(a, x), np.dot(q, t), x.dot(y[0])
        np.inner(x, t), np.outer(x, w), np.vdot(x, y), np.vecdot(t, x)
        np.vecdot(x, y, axis=0), np.matvec(t, x[0]), np.vecmat(w, t)
        np.tensordot(t, x), np.tensordot(q, t, ([0], [1])), np.kron(x, q), np.kron(w, x)
        np.einsum("bij,kj,k->bi", t, x, w, optimize=True), np.einsum("ii", q), np.einsum("...j,...j", t, x)
        np.einsum("ii->i", q)
        np.cross(q, w), np.cross(x, y, axis=0), np.linalg.cross(w, q)
        np.linalg.matmul(q, x), np.linalg.outer(v, w)
        np.linalg.tensordot(t, x), np.linalg.vecdot(x, y), np.linalg.trace(t)
        np.linalg.diagonal(t, offset=1), np.linalg.matrix_transpose(t)
        np.linalg.matrix_power(q, 5), np.linalg.matrix_power(q, 0)
        np.linalg.multi_dot([w, x, y.T, q]), np.linalg.multi_dot([q, x])
        np.linalg.norm(t), np.linalg.norm(x, axis=1, keepdims=True), np.linalg.norm(n), np.linalg.norm(t, 1, (2, 0))
        [np.linalg.norm(v, ord) for ord in (0, 1, 2, 3, -1, np.inf, -np.inf)]
        np.linalg.vector_norm(t, axis=(0, 2), ord=1.5)
        [np.linalg.matrix_norm(t, ord=ord) for ord in ("fro", 1, -1, np.inf, -np.inf)]
    """,
    "sorting": f"""
        np.sort(x), np.sort(t, axis=None), np.sort(n, 0), np.sort(b), np.argsort(k, stable=True), x.argsort(0)
        np.sort(x, descending=True), np.argsort(k, 0, descending=True)  # as: -np.sort(-x), np.argsort(-k, 0, "stable")
        (z := x * 1).sort(axis=0) or z  # own
        np.lexsort((n, k)), np.lexsort([x, b], axis=0), np.partition(x, 2)[:, 2], np.argpartition(v, -2)[-2]
        np.median(x), np.median(t, (0, 2), keepdims=True), np.median(n, 1), np.nanmedian(x + h, 1)
        np.quantile(x, 0.3, 1), np.percentile(v, np.array([0, 37.5, 100])), np.quantile(t, a, 0, keepdims=True)
        np.nanquantile(x + h, np.array([0.2, 0.9]), 0), np.nanpercentile(x + h, 41), np.quantile(x + h, 0.1, 1)
        {_each("quantile", *(f"F(x, 0.7, 0, method={how!r})" for how in ("lower", "higher", "midpoint", "nearest")))}
    """,
    "fourier": f"""
        {_each("fft.fft fft.ifft fft.irfft fft.hfft", "F(x + 1j * y), F(v, 4, norm='ortho'), F(t, 7, 1, 'forward')")}
        {_each("fft.rfft fft.ihfft", "F(x), F(n, 4, 0, 'ortho')")}
        {_each("fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2", "F(t)")}
        {_each("fft.fftn fft.ifftn fft.rfftn fft.irfftn", "F(x), F(t, (4, 3), (2, 0))")}
        {_each("fft.fftfreq fft.rfftfreq", "F(v.shape[0]), F(4, 0.25)")}
        {_each("fft.fftshift fft.ifftshift", "F(t), F(x, axes=1)")}
    """,
    "factorisations": """
        np.linalg.cholesky(x @ x.T), np.linalg.solve(q, t), np.linalg.inv(q), np.linalg.matrix_power(q, -2)
        np.linalg.det(q), np.linalg.slogdet(q), np.linalg.qr(x.T)
        np.linalg.tensorsolve(q[:, None], w), np.linalg.tensorinv(q[None], 2)
        np.linalg.solve_triangular(q, x)  # own as: np.linalg.solve(np.triu(q), x)
        np.linalg.cho_solve((q + 3, False), w)  # own as: np.linalg.solve(np.triu(q + 3).T @ np.triu(q + 3), w)
    """,
    # These give Python's values, so their rows are not compiled.
    "questions": """
        np.pi, np.e, np.inf, np.euler_gamma, str(np.nan), np.newaxis
        isinstance(x, np.ndarray), type(np.errstate(all="ignore"))
        np.shape(x), np.ndim([1, 2]), np.size(t), np.size(t, 1)
        np.isscalar(1.0), np.isscalar(x), np.broadcast_shapes((2, 1), 3)
        np.iscomplexobj(x * 1j), np.isrealobj(x), x.nbytes, x.dtype.type
        [np.dtype(d).name for d in (np.bool, np.bool_, np.int8, np.int16, np.int32, np.int64)]
        [np.dtype(d).name for d in (float, np.complex64, np.complex128)]
        [np.dtype(d).name for d in (np.uint8, np.uint16, np.uint32, np.uint64, np.float16, np.float32, np.float64)]
        np.finfo(np.bfloat16).eps, np.issubdtype(np.bfloat16, np.floating)  # as: 2**-7, True
        [np.issubdtype(x.dtype, kind) for kind in (np.number, np.integer, np.inexact)]
        [np.issubdtype(x.dtype, kind) for kind in (np.floating, np.complexfloating, float, np.float32)]
        [np.isdtype(n.dtype, kind) for kind in ("integral", "real floating", ("bool", np.int64), np.int8)]
        [getattr(np.finfo(np.float32), name) for name in ("bits", "eps", "max", "min", "tiny", "dtype")]
        np.iinfo(np.int8).min, np.iinfo(n.dtype).max, np.can_cast(np.int8, np.uint8), np.can_cast(n.dtype, float)
        np.result_type(x, 1j), np.result_type(np.int8, np.uint8, 1)
        np.result_type(b, 1), np.promote_types("float32", "complex64")
    """,
}


@dataclass(frozen=True)
class Row:
    text: str
    oracle: str
    tags: list[str]


def _row(line):
    text, _, notes = line.strip().partition("  # ")
    tags, _, oracle = notes.partition("as: ")
    return Row(text, oracle or text, tags.split())


GROUPS = {name: [_row(line) for line in text.strip().splitlines()] for name, text in _GROUPS.items()}
QUESTIONS = GROUPS.pop("questions")


def leaves(value):
    return [leaf for item in value for leaf in leaves(item)] if isinstance(value, tuple | list) else [value]


def evaluate(text, namespace, values):
    """The arrays that a row gives."""
    return leaves(eval(f"({text})", {"np": namespace, **values}))

"""Whole jobs, each in the plainest form that its users would write. None is rearranged to suit a compiler."""

import math

from benchmarks.jobs.library import (
    fori_loop,
    grad,
    jacfwd,
    jacrev,
    nn,
    np,
    random,
    scan,
    solve_triangular,
    stop_gradient,
    vmap,
    while_loop,
)


def over_time(step, init, *xs):
    """Scan arrays that have the batch first and time second."""
    return scan(step, init, tuple(x.swapaxes(0, 1) for x in xs))[1].swapaxes(0, 1)


# Chains: the matrix in the middle is far larger than the inputs and the result.


def attention(q, k, v):
    t = np.arange(q.shape[1])
    scores = q @ k.mT / math.sqrt(q.shape[2])
    return nn.softmax(np.where(t[:, None] >= t, scores, -math.inf), axis=-1) @ v


def linear_xent(x, w, labels):
    logits = x @ w.T
    return (nn.logsumexp(logits, axis=1) - logits[np.arange(len(labels)), labels]).mean()


def kernel_product(x, y, b):
    return np.exp(-((x[:, None] - y) ** 2).sum(axis=2)) @ b


# States: published sequence layers, as the recurrences that define them.


def slstm(inputs, recurrent):
    def step(state, x):
        y, c, n, top = state
        raw = x + np.einsum("bhd,hdge->bghe", y, recurrent)
        i, f = raw[:, 0], top + nn.log_sigmoid(raw[:, 1])
        top = np.maximum(i, f)
        i, f = np.exp(i - top), np.exp(f - top)
        c, n = f * c + i * np.tanh(raw[:, 2]), f * n + i
        y = nn.sigmoid(raw[:, 3]) * c / n
        return (y, c, n, top), y

    zero = np.zeros_like(inputs[0, :, 0])
    return scan(step, (zero, zero, zero, zero - 1e30), inputs)[1]


def mlstm(q, k, v, i, f):
    batch, _, heads, width = q.shape

    def step(state, row):
        (c, n, top), (q, k, v, i, f) = state, row
        f = nn.log_sigmoid(f) + top
        top = np.maximum(f, i)
        f, k = np.exp(f - top)[..., None], np.exp(i - top)[..., None] * k / math.sqrt(width)
        c, n = f[..., None] * c + k[..., None] * v[..., None, :], f * n + k
        norm = np.maximum(abs((q * n).sum(axis=-1)), np.exp(-top)) + 1e-6
        return (c, n, top), np.einsum("bhk,bhkv->bhv", q, c) / norm[..., None]

    init = np.zeros((batch, heads, width, width), q.dtype), np.zeros_like(q[:, 0]), np.full_like(i[:, 0], -1e30)
    return over_time(step, init, q, k, v, i, f)


def mamba2(x, log_decay, b, c):
    def step(h, row):
        x, a, b, c = row
        h = np.exp(a)[..., None, None] * h + x[..., None] * b[:, None, None]
        return h, np.einsum("bhpn,bn->bhp", h, c)

    return over_time(step, np.zeros((*x[:, 0].shape, b.shape[2]), x.dtype), x, log_decay, b, c)


def delta(q, k, v, beta, log_decay):
    def step(s, row):
        q, k, v, beta, g = row
        s = s * np.exp(g)[..., None, None]
        error = (v - np.einsum("bhk,bhkv->bhv", k, s)) * beta[..., None]
        s = s + k[..., None] * error[..., None, :]
        return s, np.einsum("bhk,bhkv->bhv", q, s)

    return over_time(step, np.zeros((*k[:, 0].shape, v.shape[3]), q.dtype), q, k, v, beta, log_decay)


def lru(u, nu, theta, b_real, b_imag, c_real, c_imag):
    pole = np.exp(-np.exp(nu) + 1j * theta)
    drive = (u @ b_real + 1j * (u @ b_imag)) * np.sqrt(1 - abs(pole) ** 2)
    hs = over_time(lambda h, row: (pole * h + row[0],) * 2, np.zeros_like(drive[:, 0]), drive)
    return hs.real @ c_real - hs.imag @ c_imag


# Loops: inside one another, until a condition holds, around a solve, or writing part of an array.


def kalman(f, h, q, r, ys):
    def step(state, y):
        mean, cov = state
        low = np.linalg.cholesky(h @ cov @ h.T + r @ r.T)
        w, z = solve_triangular(low, h @ cov, lower=True), solve_triangular(low, y - h @ mean, lower=True)
        cov = f @ (cov - w.T @ w) @ f.T + q @ q.T
        return (f @ (mean + z @ w), (cov + cov.T) / 2), z @ z / 2 + np.log(np.diag(low)).sum()

    return scan(step, (np.zeros(len(f), f.dtype), np.eye(len(f), dtype=f.dtype)), ys)[1].sum()


def soft_dtw(costs, far=1e30):
    def distance(cost):
        def cell(left, known):
            here, up, corner = known
            new = here - nn.logsumexp(-np.stack([left, up, corner]))
            return new, new

        def row(above, here):
            cells = scan(cell, far, (here, above[1:], above[:-1]))[1]
            return np.concatenate([np.full(1, far, cost.dtype), cells]), None

        return scan(row, np.full(cost.shape[1] + 1, far, cost.dtype).at[0].set(0), cost)[0][-1]

    return vmap(distance)(costs)


def smith_waterman(a, b):
    def row(above, letter):
        def cell(left, known):
            other, up, corner = known
            new = np.maximum(np.maximum(corner + np.where(letter == other, 2, -1), np.maximum(up, left) - 1), 0)
            return new.astype("int32"), new.astype("int32")

        cells = scan(cell, above[0], (b, above[1:], above[:-1]))[1]
        return above.at[1:].set(cells), cells.max()

    return scan(row, np.zeros(len(b) + 1, "int32"), a)[1].max()


def sinkhorn(x, y):
    cost = ((x[:, None] - y) ** 2).sum(axis=2)
    kernel, n = stop_gradient(np.exp(-cost / 0.05)), len(x)

    def step(state):
        v = 1 / (n * (state[0] @ kernel))
        u = 1 / (n * (kernel @ v))
        return u, v, abs(u / state[0] - 1).max()

    u, v, _ = while_loop(lambda state: state[2] > 1e-10, step, (np.ones(n, x.dtype), np.ones(n, x.dtype), 1.0))
    return (u[:, None] * kernel * v * cost).sum()


def substeps(p, starts, dt=0.001):
    def slope(u):
        x, y, z = u
        return np.stack([p[0] * (y - x), x * (p[1] - z) - y, x * y - p[2] * z])

    def runge_kutta(_, u):
        k1 = slope(u)
        k2 = slope(u + dt / 2 * k1)
        k3 = slope(u + dt / 2 * k2)
        return u + dt / 6 * (k1 + 2 * k2 + 2 * k3 + slope(u + dt * k3))

    def trajectory(start):
        return scan(lambda u, _: (fori_loop(0, 20, runge_kutta, u),) * 2, start, length=100)[1]

    return vmap(trajectory)(starts)


def decode(xs, w):
    """Attention over a cache that gains a row at each step."""
    steps = np.arange(len(xs))

    def step(state, row):
        (h, keys, values), (t, x) = state, row
        q, k, v = np.split((x + h) @ w, 3)
        keys, values = keys.at[t].set(k), values.at[t].set(v)
        h = np.tanh(nn.softmax(np.where(steps <= t, keys @ q / math.sqrt(len(q)), -math.inf)) @ values)
        return (h, keys, values), h

    return scan(step, (np.zeros_like(xs[0]), np.zeros_like(xs), np.zeros_like(xs)), (steps, xs))[1]


def biquads(sections, xs):
    def step(state, x):
        new = []
        for (b0, b1, b2, _, a1, a2), (z1, z2) in zip(sections, state, strict=True):
            y = b0 * x + z1
            new.append((b1 * x - a1 * y + z2, b2 * x - a2 * y))
            x = y
        return new, x

    return scan(step, [(0.0, 0.0)] * len(sections), xs)[1]


# Stencils


def heat(u):
    def step(_, u):
        return u.at[1:-1, 1:-1].set(0.2 * (u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]))

    return fori_loop(0, 60, step, u)


def wave(speed, source, wavelet):
    def step(state, amplitude):
        old, u = state
        p = np.pad(u, 1)
        laplacian = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * u
        new = 2 * u - old + speed**2 * laplacian + amplitude * source
        return (u, new), new[4]

    return (scan(step, (np.zeros_like(speed),) * 2, wavelet, checkpoint=20)[1] ** 2).sum()


# Transforms: forward mode, batching, gradients inside the job, and random numbers.


def sensitivities(p, start):
    def prey(p):
        def step(u, _):
            x, y = u
            return (x + 0.001 * (p[0] * x - p[1] * x * y), y + 0.001 * (p[2] * x * y - p[3] * y)), x

        return scan(step, tuple(start), length=100_000)[1]

    return jacfwd(prey)(p)


def bundle(cameras, points, which_camera, which_point):
    def project(camera, point):
        x, angle = point - camera[3:6], np.linalg.norm(camera[:3])
        axis = camera[:3] / angle
        x = x * np.cos(angle) + np.cross(axis, x) * np.sin(angle) + axis * (axis @ x) * (1 - np.cos(angle))
        flat = x[:2] / x[2]
        r2 = flat @ flat
        return flat * (1 + camera[9] * r2 + camera[10] * r2**2) * camera[6] + camera[7:9]

    return np.concatenate(vmap(jacrev(project, (0, 1)))(cameras[which_camera], points[which_point]), axis=2)


def clipped_gradients(first, second, xs, labels):
    """Each example's gradient is clipped before they are added, as in differentially private training."""

    def loss(weights, x, label):
        return -nn.log_softmax(np.tanh(x @ weights["first"]) @ weights["second"])[label]

    each = vmap(grad(loss), (None, 0, 0))({"first": first, "second": second}, xs, labels)
    norms = np.sqrt(sum((g**2).sum(axis=(1, 2)) for g in each.values()))
    return np.concatenate(
        [(each[name] / np.maximum(norms, 1)[:, None, None]).sum(axis=0).ravel() for name in sorted(each)]
    )


def asian_option(p, key, paths=20_000, steps=252):
    spot, volatility, rate = p

    def step(state, key):
        noise = random.normal(key, (paths,), p.dtype)
        price = state[0] * np.exp((rate - volatility**2 / 2) / steps + volatility * noise / math.sqrt(steps))
        return (price, state[1] + price), None

    total = scan(step, (np.full(paths, spot), np.zeros(paths, p.dtype)), random.split(key, steps))[0][1]
    return np.exp(-rate) * np.maximum(total / steps - 100, 0).mean()

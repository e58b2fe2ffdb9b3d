"""Random functions of elementwise operations, broadcasts and reductions, some as gradients."""

import numpy as np

import adjoin
import adjoin.numpy as anp

_SIZES = [1, 2, 3, 7, 7, 8, 16, 19, 37, 65]
_STEPS = [
    lambda a, b, axes: a + b,
    lambda a, b, axes: a * b,
    lambda a, b, axes: a / (b * b + 1),
    lambda a, b, axes: anp.exp(-a * a),
    lambda a, b, axes: anp.maximum(a, b),
    lambda a, b, axes: anp.where(a < 0.3, b, a * 0.5),
    lambda a, b, axes: a.mean(axes, keepdims=True),
    lambda a, b, axes: (a * b).sum(axes, keepdims=True),
    lambda a, b, axes: b - a.max(axes, keepdims=True),
]


def random_graph(seed):
    """A function, and its arrays."""
    rng = np.random.default_rng(seed)
    rank, dtype = rng.integers(1, 5), rng.choice(["float32", "float32", "float16"])
    shape = rng.choice(_SIZES, rank)
    while shape.prod() > 6000:
        shape[shape.argmax()] //= 2
    shapes = [shape, *(np.where(rng.random(rank) < 0.5, shape, 1) for _ in range(2))]
    arrays = [rng.standard_normal(one).astype(dtype) for one in shapes]
    steps = [
        (rng.choice(_STEPS), rng.integers(3 + at), tuple({*map(int, rng.integers(rank, size=rng.integers(1, 3)))}))
        for at in range(rng.integers(2, 6))
    ]

    def forward(x, y, z):
        values = [z, y, x]
        for step, other, axes in steps:
            values.append(step(values[-1], values[other], axes))
        return values[-1], values[-2]

    if rng.random() < 0.3:
        return adjoin.grad(lambda x, y, z: (forward(x, y, z)[0] ** 2).sum(), argnums=(0, 1)), arrays
    return forward, arrays

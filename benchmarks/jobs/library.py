"""The names that the jobs use, from Adjoin or from JAX as the variable SPELLING says. One text serves both."""

import os

if os.environ.get("SPELLING") == "adjoin":
    import adjoin.numpy as np
    from adjoin import fori_loop, grad, hessian, jacfwd, jacrev, nn, random, scan, stop_gradient, vjp, vmap, while_loop

    def solve_triangular(*args, **options):
        """Looked up at the call, so that the jobs without it do not depend on it."""
        return np.linalg.solve_triangular(*args, **options)

else:
    import jax
    import jax.numpy as np
    from jax import grad, hessian, jacfwd, jacrev, nn, random, vjp, vmap
    from jax.lax import fori_loop, stop_gradient, while_loop
    from jax.scipy.linalg import solve_triangular

    def scan(step, init, xs=None, length=None, reverse=False, checkpoint=None):
        if checkpoint is None:
            return jax.lax.scan(step, init, xs, length, reverse)
        period = jax.checkpoint(lambda carry, rows: jax.lax.scan(step, carry, rows, reverse=reverse))
        periods = jax.tree.map(lambda x: x.reshape(-1, checkpoint, *x.shape[1:]), xs)
        carry, ys = jax.lax.scan(period, init, periods, reverse=reverse)
        return carry, jax.tree.map(lambda y: y.reshape(-1, *y.shape[2:]), ys)


__all__ = [
    "fori_loop", "grad", "hessian", "jacfwd", "jacrev", "nn", "np", "random", "scan", "solve_triangular",
    "stop_gradient", "vjp", "vmap", "while_loop",
]  # fmt: skip

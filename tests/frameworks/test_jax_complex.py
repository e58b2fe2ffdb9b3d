"""Complex arrays of JAX's, whose own functions are the oracle; and `inplace=`, which its arrays cannot have."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import adjoin
from adjoin import te
from adjoin.errors import ArgumentError


def formula(xp, z, x, c):
    return xp.exp(z * x) / (z + c) + abs(z)


ours = adjoin.jit(lambda z, x, c: formula(te, z, x, c))
TRANSFORMS = {
    "call": lambda f, z, x: f(z, x),
    "jit of vjp": lambda f, z, x: jax.jit(lambda z, x: jax.vjp(f, z, x)[1](z * (1 - 2j)))(z, x),
    "jvp": lambda f, z, x: jax.jit(lambda z, x: jax.jvp(f, (z, x), (z * 1j, x)))(z, x),
    "vmap of grad": lambda f, z, x: jax.jit(jax.vmap(jax.grad(lambda z: f(z, x).imag.sum())))(jnp.stack([z, -z])),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_values_and_derivatives_are_jaxs(name, rng):
    z, x = jnp.asarray(rng.standard_normal(7) + 1j * rng.standard_normal(7)), jnp.linspace(0, 1, 7)
    got = TRANSFORMS[name](lambda z, x: ours(z, x, 4j), z, x)
    want = TRANSFORMS[name](lambda z, x: formula(jnp, z, x, 4j), z, x)
    for a, b in zip(*map(jax.tree.leaves, (got, want)), strict=True):
        assert a.dtype == b.dtype
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6)


def test_the_precision_follows_jax_enable_x64():
    widened = adjoin.jit(lambda z: z.astype("complex128") / 3)
    assert widened(jnp.ones(2, "complex64")).dtype == "complex64"
    with jax.enable_x64():
        assert widened(jnp.ones(2, "complex128")).tolist() == [1 / 3] * 2


def test_an_update_in_place_is_refused():
    @adjoin.jit(inplace="x")
    def step(x):
        x += 1

    for call in step, jax.jit(step):
        with pytest.raises(ArgumentError, match="'x' is updated in place, but it is JAX's"):
            call(jnp.zeros(3))

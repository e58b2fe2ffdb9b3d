import jax
import pytest


@pytest.fixture(autouse=True, scope="module")
def exact_and_quick_oracle():
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    with jax.enable_x64(True):
        yield
    jax.config.update("jax_disable_most_optimizations", before)

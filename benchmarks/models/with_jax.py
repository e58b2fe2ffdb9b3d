"""Each workload as a skilled JAX user writes it."""

import jax.numpy as jnp
from jax import lax, nn

from benchmarks.models.cases import EPSILON, GROUPS


def standardized(x, axis):
    return (x - x.mean(axis, keepdims=True)) * lax.rsqrt(x.var(axis, keepdims=True) + EPSILON)


def layer_norm(x, scale, offset):
    return standardized(x, -1) * scale + offset


def group_norm_nhwc(x, scale, offset):
    return nn.silu(standardized(x.reshape(*x.shape[:3], GROUPS, -1), (1, 2, 4)).reshape(x.shape) * scale + offset)


def rotary(x, cos, sin):
    even, odd, cos, sin = x[..., 0::2], x[..., 1::2], cos[:, None], sin[:, None]
    return jnp.stack([even * cos - odd * sin, even * sin + odd * cos], -1).reshape(x.shape)


def swiglu(x):
    gate, value = jnp.split(x, 2, 1)
    return nn.silu(gate) * value


def cumsum(x):
    return x.cumsum(-1)


def max_pool(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)])


def depthwise_nhwc(x, w):
    """XLA's grouped convolution is far slower on a CPU than these nine shifted products."""
    padded, (height, width) = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), x.shape[1:3]
    return sum(padded[:, i : i + height, j : j + width] * w[i, j, 0] for i in range(3) for j in range(3))


def embedding_bag(table, weights, ids):
    return (table[ids] * weights[..., None]).sum(1)


def causal_attention(q, k, v):
    return nn.dot_product_attention(q, k, v, is_causal=True)


def strided_conv(x, w):
    return lax.conv_general_dilated(x, w, (2, 2), [(1, 1), (1, 1)])

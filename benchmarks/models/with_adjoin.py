"""Each workload as an Adjoin user writes it, with no schedule."""

import math

from adjoin import te, topi
from benchmarks.models.cases import EPSILON, GROUPS


def standardized(x, axis):
    centred = x - topi.mean(x, axis, keepdims=True)
    return centred * topi.rsqrt(topi.mean(centred * centred, axis, keepdims=True) + EPSILON)


def silu(x):
    return x * topi.sigmoid(x)


def layer_norm(x, scale, offset):
    return standardized(x, -1) * scale + offset


def group_norm_nhwc(x, scale, offset):
    groups = topi.reshape(x, (*x.shape[:3], GROUPS, -1))
    return silu(topi.reshape(standardized(groups, (1, 2, 4)), x.shape) * scale + offset)


def rotary(x, cos, sin):
    even, odd, cos, sin = x[..., 0::2], x[..., 1::2], cos[:, None], sin[:, None]
    return topi.reshape(topi.stack([even * cos - odd * sin, even * sin + odd * cos], -1), x.shape)


def swiglu(x):
    gate, value = topi.split(x, 2, axis=1)
    return silu(gate) * value


def cumsum(x):
    return topi.cumsum(x, -1)


def max_pool(x):
    return topi.nn.pool2d(x, 3, 2, padding=1)


def depthwise_nhwc(x, w):
    return topi.nn.conv2d(x, w, padding=1, data_layout="NHWC", groups=x.shape[3])


def embedding_bag(table, weights, ids):
    k = te.reduce_axis((0, ids.shape[1]))
    return te.compute((ids.shape[0], table.shape[1]), lambda b, d: te.sum(weights[b, k] * table[ids[b, k], d], axis=k))


def causal_attention(q, k, v):
    scores = topi.einsum("bihd,bjhd->bhij", q, k) / math.sqrt(q.shape[3])
    masked = te.compute(scores.shape, lambda b, h, i, j: te.if_then_else(j <= i, scores[b, h, i, j], -math.inf))
    return topi.einsum("bhij,bjhd->bihd", topi.softmax(masked), v)


def strided_conv(x, w):
    return topi.nn.conv2d(x, w, strides=2, padding=1)

"""Each workload as a skilled PyTorch user writes it. In float64 these are also the right answers."""

import torch
from torch.nn import functional

from benchmarks.models.cases import EPSILON, GROUPS

CELLS = {}  # torch.compile takes each workload whole


def layer_norm(x, scale, offset):
    return functional.layer_norm(x, scale.shape, scale, offset, EPSILON)


def group_norm_nhwc(x, scale, offset):
    return functional.silu(functional.group_norm(x.movedim(3, 1), GROUPS, scale, offset, EPSILON)).movedim(1, 3)


def rotary(x, cos, sin):
    pairs = torch.view_as_complex(x.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * torch.complex(cos, sin)[:, None]).flatten(-2)


def swiglu(x):
    gate, value = x.chunk(2, 1)
    return functional.silu(gate) * value


def cumsum(x):
    return x.cumsum(-1)


def max_pool(x):
    return functional.max_pool2d(x, 3, 2, 1)


def depthwise_nhwc(x, w):
    return functional.conv2d(x.movedim(3, 1), w.permute(3, 2, 0, 1), padding=1, groups=x.shape[3]).movedim(1, 3)


def embedding_bag(table, weights, ids):
    return functional.embedding_bag(ids, table, mode="sum", per_sample_weights=weights)


def causal_attention(q, k, v):
    heads = (x.transpose(1, 2) for x in (q, k, v))
    return functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2)


def strided_conv(x, w):
    return functional.conv2d(x, w, stride=2, padding=1)

"""Activations as `jax.nn` has them, and layers as `torch.nn.functional` has them."""

from adjoin.language.functions import sigmoid, tanh
from adjoin.nn.activations import (
    celu,
    elu,
    gelu,
    glu,
    hard_sigmoid,
    hard_silu,
    hard_tanh,
    identity,
    leaky_relu,
    log1mexp,
    log_sigmoid,
    mish,
    relu,
    relu6,
    selu,
    silu,
    soft_sign,
    softplus,
    sparse_plus,
    sparse_sigmoid,
    squareplus,
)
from adjoin.nn.classes import cross_entropy, log_softmax, logmeanexp, one_hot, softmax
from adjoin.nn.convolution import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d
from adjoin.nn.layers import dropout, embedding, linear
from adjoin.nn.normalization import batch_norm, group_norm, instance_norm, layer_norm, normalize, rms_norm, standardize
from adjoin.nn.pooling import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
)
from adjoin.numpy.calls import publish
from adjoin.special.logspace import logsumexp

swish, hard_swish = silu, hard_silu

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "batch_norm", "celu", "conv1d", "conv2d", "conv3d",
    "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "cross_entropy", "dropout", "elu", "embedding", "gelu",
    "glu", "group_norm", "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh", "identity", "instance_norm",
    "layer_norm", "leaky_relu", "linear", "log1mexp", "log_sigmoid", "log_softmax", "logmeanexp", "logsumexp",
    "max_pool1d", "max_pool2d", "max_pool3d", "mish", "normalize", "one_hot", "relu", "relu6", "rms_norm", "selu",
    "sigmoid", "silu", "soft_sign", "softmax", "softplus", "sparse_plus", "sparse_sigmoid", "squareplus", "standardize",
    "swish", "tanh",
]  # fmt: skip

publish(globals())

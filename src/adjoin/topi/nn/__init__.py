"""Neural-network operators, under the names that TVM gives them."""

from adjoin.nn.activations import relu
from adjoin.topi.logspace import log_softmax, softmax
from adjoin.topi.nn.convolution import conv2d
from adjoin.topi.nn.layers import dense
from adjoin.topi.nn.padding import pad
from adjoin.topi.nn.pooling import pool2d
from adjoin.topi.nn.recurrent import lstm

__all__ = ["conv2d", "dense", "log_softmax", "lstm", "pad", "pool2d", "relu", "softmax"]

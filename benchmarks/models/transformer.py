"""The first call of a transformer's training step, as its equal layers grow in number.

python -m benchmarks.models.transformer [LAYERS ...]
"""

import argparse
import os
import tempfile
import time

import numpy

import adjoin
import adjoin.numpy as np
from adjoin import nn

BATCH, LENGTH, WIDTH, HEADS = 4, 64, 128, 4


def layer(x, p):
    qkv = nn.layer_norm(x, [WIDTH], p["scale"][0], p["shift"][0]) @ p["qkv"]
    q, k, v = (part.reshape(BATCH, LENGTH, HEADS, -1) for part in np.split(qkv, 3, axis=-1))
    scores = np.einsum("bihd,bjhd->bhij", q, k) / q.shape[-1] ** 0.5
    weights = nn.softmax(np.where(np.tri(LENGTH, dtype=bool), scores, -np.inf))
    x = x + np.einsum("bhij,bjhd->bihd", weights, v).reshape(x.shape) @ p["out"]
    return x + nn.gelu(nn.layer_norm(x, [WIDTH], p["scale"][1], p["shift"][1]) @ p["up"] + p["bias"]) @ p["down"]


def loss(layers, x):
    for p in layers:
        x = layer(x, p)
    return (x * x).mean()


def training_step(count):
    rng = numpy.random.default_rng(0)
    shapes = {"qkv": (WIDTH, 3 * WIDTH), "out": (WIDTH, WIDTH), "up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    shapes |= {"bias": (4 * WIDTH,), "scale": (2, WIDTH), "shift": (2, WIDTH)}
    layers = [
        {name: rng.standard_normal(shape, "float32") / 16 for name, shape in shapes.items()} for _ in range(count)
    ]
    return adjoin.jit(adjoin.value_and_grad(loss)), (layers, rng.standard_normal((BATCH, LENGTH, WIDTH), "float32"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("counts", nargs="*", type=int, default=[1, 3, 12, 48], metavar="LAYERS")
    adjoin.jit(lambda x: x + 1)(numpy.ones(1))  # loads the compiler
    for count in parser.parse_args().counts:
        step, args = training_step(count)
        start = time.perf_counter()
        step(*args)
        print(f"{count:3} layers{time.perf_counter() - start:8.2f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["ADJOIN_CACHE_DIR"]:
        main()

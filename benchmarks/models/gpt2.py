"""examples/gpt2.py at the size of distilgpt2, beside the same mathematics in eager PyTorch with float32 weights.

    python -m benchmarks.models.gpt2 [--dtypes float32 bfloat16] [--turns N] [--explain]

The token is the 257th. The bandwidth is the best at which either library adds up an array as large as the weights.
"""

import argparse
import functools
import os
import tempfile
import time
import timeit

import numpy as np
import torch

import adjoin
from benchmarks.models import gpt2_torch
from examples import gpt2

CONFIG = {"n_embd": 768, "n_head": 12, "n_layer": 6, "n_positions": 1024, "vocab_size": 50257}
CONFIG |= {"layer_norm_epsilon": 1e-5}
PROMPT = 256


def locked(array):
    array.flags.writeable = False
    return array


def calls(function, tokens, caches):
    """For the prompt, and for the token after it."""
    parts = (tokens[:PROMPT], PROMPT), (tokens[PROMPT:], PROMPT + 1)
    return [functools.partial(function, some, [cache[:end] for cache in caches]) for some, end in parts]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16", "float16"])
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--explain", action="store_true")
    args, rng = parser.parse_args(), np.random.default_rng(0)
    weights, tokens = gpt2_torch.random_weights(CONFIG, rng), rng.integers(0, CONFIG["vocab_size"], PROMPT + 1)
    theirs = gpt2_torch.gpt2({name: torch.tensor(array) for name, array in weights.items()}, CONFIG)
    rows = {"PyTorch": calls(theirs, torch.tensor(tokens), [*map(torch.tensor, gpt2.empty_caches(CONFIG))])}
    right, firsts = [call().numpy() for call in rows["PyTorch"]], {}
    size = sum(array.size for name, array in weights.items() if name != "wpe.weight")
    flat, total = np.ones(size, np.float32), adjoin.jit(lambda x: x.sum())
    rows["memory"] = [functools.partial(total, flat), torch.from_numpy(flat).sum]
    total(flat)
    for dtype in args.dtypes:
        ours = gpt2.gpt2({name: locked(array.astype(dtype, copy=False)) for name, array in weights.items()}, CONFIG)
        rows[dtype], firsts[dtype] = calls(ours, tokens, gpt2.empty_caches(CONFIG)), []
        for call, want in zip(rows[dtype], right, strict=True):
            start, got = time.perf_counter(), call()
            firsts[dtype].append(time.perf_counter() - start)
            assert np.linalg.norm(got - want) < (1e-4 if dtype == "float32" else 3e-2) * np.linalg.norm(want)
            if args.explain:
                print(ours.explain(*call.args))
    turns = [[[min(timeit.repeat(call, number=1, repeat=2)) for call in row] for row in rows.values()]
             for _ in range(args.turns)]  # fmt: skip
    times = dict(zip(rows, np.median(turns, axis=0), strict=True))
    bandwidth = flat.nbytes / min(times.pop("memory"))
    print(f"Bandwidth {bandwidth / 1e9:.1f} GB/s")
    print(f"{'':10}{'prompt, ms':>12}{'':7}{'token, ms':>12}{'':7}{'of bandwidth':>14}{'first calls, s':>16}")
    for name, own in times.items():
        cells = "".join(f"{a * 1e3:12.2f}{b / a:6.2f}x" for a, b in zip(own, times["PyTorch"], strict=True))
        share = size * np.dtype(name if name in firsts else "float32").itemsize / own[1] / bandwidth
        print(f"{name:10}{cells}{share:14.0%}" + "".join(f"{one:8.2f}" for one in firsts.get(name, ())))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["ADJOIN_CACHE_DIR"]:
        main()

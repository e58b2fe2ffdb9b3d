"""The example of GPT-2, on small random weights."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy
import tokenizers
import torch
from numpy.testing import assert_allclose

from benchmarks.models import gpt2_torch
from examples import gpt2

CONFIG = {"n_embd": 39, "n_head": 3, "n_layer": 3, "n_positions": 23, "vocab_size": 101, "layer_norm_epsilon": 1e-5}


def with_torch(weights):
    function = gpt2_torch.gpt2({name: torch.tensor(array).double() for name, array in weights.items()}, CONFIG)
    return lambda tokens: function(
        torch.tensor(tokens), [torch.tensor(cache[: len(tokens)]).double() for cache in gpt2.empty_caches(CONFIG)]
    )


def test_logits_from_the_cache_are_those_of_the_whole_text_in_pytorch():
    rng = np.random.default_rng(0)
    weights, tokens = gpt2_torch.random_weights(CONFIG, rng), rng.integers(0, 101, 23)
    ours, theirs, caches = gpt2.gpt2(weights, CONFIG), with_torch(weights), gpt2.empty_caches(CONFIG)
    for start, end in (0, 7), (7, 8), (8, 9), (9, 22), (22, 23):
        assert_allclose(ours(tokens[start:end], [cache[:end] for cache in caches]), theirs(tokens[:end]), atol=2e-5)


def test_it_streams_the_likeliest_text_from_a_folder(tmp_path, monkeypatch, capsys):
    weights = gpt2_torch.random_weights(CONFIG, np.random.default_rng(1))
    safetensors.numpy.save_file({f"transformer.{k}": v for k, v in weights.items()}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"bos_token_id": 0, "eos_token_id": -1}))
    letters = [chr(0x4E00 + number) for number in range(101)]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({letter: at for at, letter in enumerate(letters)}, []))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    tokens, theirs = [5, 70, 9], with_torch(weights)
    prompt = "".join(letters[token] for token in tokens)
    monkeypatch.setattr(sys, "argv", ["gpt2.py", prompt, "--model", str(tmp_path), "--temperature", "0"])
    runpy.run_path(gpt2.__file__, run_name="__main__")
    while len(tokens) <= CONFIG["n_positions"]:
        tokens.append(int(theirs(tokens).argmax()))
    assert capsys.readouterr().out == "".join(letters[token] for token in tokens) + "\n"
    assert len(Path(gpt2.__file__).read_text().splitlines()) < 100

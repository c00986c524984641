"""The examples and the benchmark of the array API. No test depends on a speed."""

import re
import sys

import pytest
import torch

from forked import Job, run_jobs
from ranks import ROOT, python


def jax_losses(ranks):
    launcher = ["-m", "ringlet", "run", "-n", ranks, sys.executable]
    output = python(*launcher, ROOT / "examples/train_jax.py", JAX_PLATFORMS="cpu").stdout
    return [float(loss) for loss in re.findall(r"loss (\S+)", output)]


def test_jax_learns_the_same_on_two_ranks_as_on_one():
    alone = jax_losses(1)
    assert alone[-1] < alone[0] / 10
    assert jax_losses(2) == pytest.approx(alone, rel=1e-3)


def test_the_split_model_writes_what_transformers_writes(tmp_path):
    transformers = pytest.importorskip("transformers")
    import tokenizers

    words = {f"w{number}": number for number in range(101)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=101, n_embd=32, n_layer=2, n_head=4)
    model = transformers.GPT2LMHeadModel(config).eval()
    tokens = [5, 77, 20]
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(std=0.5)  # the biases too, which start as zeros
        for _ in range(12):
            tokens.append(int(model(torch.tensor([tokens])).logits[0, -1].argmax()))
    assert min(tokens[3:]) < 51 <= max(tokens[3:]), "each rank's words must win some time"
    model.save_pretrained(tmp_path)

    arguments = ("--model", tmp_path, "--prompt", "w5 w77 w20", "--tokens", 12, "--rounds", 1)
    run_jobs(jobs=[Job(ROOT / "examples/decode_gpt2.py", arguments, output=tmp_path / "output")])
    output = (tmp_path / "output").read_text()
    for name in ("Ringlet", "Gloo"):
        assert f"{name}: {tokenizer.decode(tokens)!r}\n" in output
        assert re.search(rf"{name}: [\d.]+ tokens a second on 2 ranks", output)


def test_the_benchmark_checks_and_times_each_size(tmp_path):
    arguments = ("fake", "--sizes", 64, 65536, "--rounds", 1)
    run_jobs(jobs=[Job(ROOT / "bench/arrays.py", arguments, output=tmp_path / "output")])
    rows = re.findall(r"^\| (\d+)(?: \| [\d.]+){3} \|$", (tmp_path / "output").read_text(), re.M)
    assert rows == ["64", "65536"]

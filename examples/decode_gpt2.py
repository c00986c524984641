"""Generates text with a GPT-2 model that is split across the ranks, over Ringlet and over Gloo.

    ringlet run -n 2 python examples/decode_gpt2.py
    ringlet run -n 2 python examples/decode_gpt2.py --compile --model openai-community/gpt2

Each rank holds a share of the attention heads, of the hidden units and of the vocabulary, as in
Megatron-LM. So every token costs two small all-reduces for each layer, and one to choose it.
It needs PyTorch, huggingface_hub, safetensors and tokenizers.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

import ringlet

AllReduce = Callable[[Tensor], object]  # a sum, in place
Step = Callable[[Tensor, Tensor], Tensor]


def file_of(model: str, name: str) -> str:
    return os.path.join(model, name) if os.path.isdir(model) else str(hf_hub_download(model, name))


class Shard:
    """One rank's share of the model, and of its cache of keys and values."""

    def __init__(self, model: str, rank: int, ranks: int, length: int) -> None:
        config = json.loads(Path(file_of(model, "config.json")).read_text())
        if config["model_type"] != "gpt2":
            sys.exit(f"{model} is a {config['model_type']} model, but must be a gpt2")
        if config["n_head"] % ranks != 0:
            sys.exit(f"{ranks} ranks cannot share the model's {config['n_head']} heads equally")
        if length > config["n_positions"]:
            sys.exit(f"the text would have {length} tokens, of {config['n_positions']} at most")
        self.rank, self.ranks, self.layers = rank, ranks, config["n_layer"]
        self.epsilon = config["layer_norm_epsilon"]
        self.weights = {
            name.removeprefix("transformer."): self.share_of(name, whole.float()).clone()
            for name, whole in load_file(file_of(model, "model.safetensors")).items()
        }
        self.words = torch.arange(config["vocab_size"]).tensor_split(ranks)[rank]
        self.unembedding = self.weights["wte.weight"].tensor_split(ranks)[rank]
        shape = (config["n_head"] // ranks, length, config["n_embd"] // config["n_head"])
        self.caches = [(torch.zeros(shape), torch.zeros(shape)) for _ in range(self.layers)]

    def share_of(self, name: str, whole: Tensor) -> Tensor:
        """Columns of the layers that widen, and rows of those that narrow again."""
        if ".c_attn." in name:  # queries, keys and values lie side by side
            return whole.unflatten(-1, (3, self.ranks, -1))[..., self.rank, :].flatten(-2)
        if ".c_fc." in name:
            return whole.tensor_split(self.ranks, -1)[self.rank]
        if ".c_proj." in name:  # the bias must be in the sum only once
            is_bias = name.endswith("bias")
            return (
                whole * (self.rank == 0) if is_bias else whole.tensor_split(self.ranks)[self.rank]
            )
        return whole

    def linear(self, name: str, hidden: Tensor) -> Tensor:
        return torch.addmm(self.weights[f"{name}.bias"], hidden, self.weights[f"{name}.weight"])

    def norm(self, name: str, hidden: Tensor) -> Tensor:
        scale, shift = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return functional.layer_norm(hidden, scale.shape, scale, shift, self.epsilon)

    def attend(self, layer: int, hidden: Tensor, position: Tensor) -> Tensor:
        keys, values = self.caches[layer]
        heads, length, width = keys.shape
        query, key, value = self.linear(f"h.{layer}.attn.c_attn", hidden).view(3, heads, 1, width)
        keys.index_copy_(1, position, key)
        values.index_copy_(1, position, value)
        scores = (query @ keys.mT).masked_fill(torch.arange(length) > position, -torch.inf)
        mixed = (scores / width**0.5).softmax(-1) @ values
        return self.linear(f"h.{layer}.attn.c_proj", mixed.view(1, -1))

    def next_token(self, token: Tensor, position: Tensor, all_reduce: AllReduce) -> Tensor:
        hidden = self.weights["wte.weight"][token] + self.weights["wpe.weight"][position]
        for layer in range(self.layers):
            part = self.attend(layer, self.norm(f"h.{layer}.ln_1", hidden), position)
            all_reduce(part)
            hidden = hidden + part
            wide = self.linear(f"h.{layer}.mlp.c_fc", self.norm(f"h.{layer}.ln_2", hidden))
            part = self.linear(f"h.{layer}.mlp.c_proj", functional.gelu(wide, approximate="tanh"))
            all_reduce(part)
            hidden = hidden + part

        # Each rank offers its best word and that word's score, in its own row of zeros.
        score, index = (self.norm("ln_f", hidden) @ self.unembedding.T).max(-1)
        offers = torch.zeros(self.ranks, 2)
        offers[self.rank] = torch.cat([score, self.words[index].float()])
        all_reduce(offers)
        return offers[offers[:, 0].argmax(0, keepdim=True), 1].long()


def generate(step: Step, prompt: list[int], count: int) -> tuple[list[int], float]:
    """Gives the new tokens, and how many a second were made after the prompt."""
    for position, word in enumerate(prompt[:-1]):
        step(torch.tensor([word]), torch.tensor([position]))
    tokens, start = [prompt[-1]], time.perf_counter()
    for position in range(len(prompt) - 1, len(prompt) - 1 + count):
        tokens.append(int(step(torch.tensor(tokens[-1:]), torch.tensor([position]))))
    return tokens[1:], count / (time.perf_counter() - start)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="distilbert/distilgpt2", help="on the Hub, or a folder")
    parser.add_argument("--prompt", default="The lighthouse keeper opened the door, and")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    parser.add_argument("--rounds", type=int, default=5, help="in which the two take turns")
    parser.add_argument("--compile", action="store_true", help="use torch.compile for both")
    arguments = parser.parse_args()
    if min(arguments.tokens, arguments.rounds) < 1 or not arguments.prompt:
        parser.error("--tokens and --rounds must be 1 or more, and --prompt must not be empty")
    return arguments


def compare(arguments: argparse.Namespace, comm: ringlet.Communicator) -> None:
    tokenizer = Tokenizer.from_file(file_of(arguments.model, "tokenizer.json"))
    prompt = tokenizer.encode(arguments.prompt).ids
    shard = Shard(arguments.model, comm.rank, comm.size, len(prompt) + arguments.tokens)
    steps: dict[str, Step] = {
        "Ringlet": lambda token, position: shard.next_token(token, position, comm.all_reduce),
        "Gloo": lambda token, position: shard.next_token(token, position, dist.all_reduce),
    }
    if arguments.compile:
        steps = {name: torch.compile(step, fullgraph=True) for name, step in steps.items()}

    for step in steps.values():
        generate(step, prompt, 1)  # connects, and compiles
    rounds = [
        {name: generate(step, prompt, arguments.tokens) for name, step in steps.items()}
        for _ in range(arguments.rounds)
    ]
    for name in steps if comm.rank == 0 else ():
        speed = statistics.median(results[name][1] for results in rounds)
        print(f"{name}: {tokenizer.decode(prompt + rounds[-1][name][0])!r}")
        print(f"{name}: {speed:.1f} tokens a second on {comm.size} ranks")


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(1)
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    else:
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    with ringlet.Communicator.from_process_group() as comm, torch.no_grad():
        compare(arguments, comm)
    dist.destroy_process_group()
    # Gloo's threads abort the process if they drop a tensor while Python shuts down.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()

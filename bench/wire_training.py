#!/usr/bin/env python3
"""Trains a small transformer in each wire format, on two hosts with a link of 1 Gbit/s.

The text is the Python language reference, which comes with Python, and the tokens are its bytes.
Prints the final losses on held-out text as Markdown.
"""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from wire import run_job, shaped

from ringlet.torch import DistributedDataParallel

FORMATS = ["exact", "int8", "int4"]
WIDTH, LAYERS, CONTEXT, BATCH = 192, 2, 32, 8
HELD_OUT_ROWS = 512


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(torch.randn(CONTEXT, WIDTH))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0, batch_first=True, norm_first=True)
            for _ in range(LAYERS)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """The loss of predicting each byte from those before it."""
        hidden = self.tokens(rows[:, :-1]) + self.positions
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), rows[:, 1:].flatten())


def train(rows: torch.Tensor, wire: str, seed: int, steps: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    module = Transformer()
    model = DistributedDataParallel(module, wire_dtype=wire)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, steps, pct_start=0.1)
    held_out, seen = rows.split([HELD_OUT_ROWS, len(rows) - HELD_OUT_ROWS])
    curve, start = [], time.monotonic()
    for _ in range(steps):
        picks = torch.randint(len(seen), (dist.get_world_size(), BATCH))[dist.get_rank()]
        optimizer.zero_grad()
        loss = model(seen[picks])
        loss.backward()
        optimizer.step()
        schedule.step()
        curve.append((time.monotonic() - start, loss.item()))
    with torch.no_grad():
        return {"wire": wire, "curve": curve, "loss": float(module(held_out))}


def be_rank(arguments: argparse.Namespace) -> None:
    # Topics repeat each other's paragraphs, which would leak into the held-out text.
    paragraphs = dict.fromkeys(each for topic in topics.values() for each in topic.split("\n\n"))
    text = torch.tensor(list(" ".join(" ".join(paragraphs).split()).encode()))
    rows = text.unfold(0, CONTEXT + 1, CONTEXT + 1)
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
    dist.init_process_group("ringlet")
    seeds = range(arguments.seeds)
    print(json.dumps([train(rows, w, seed, arguments.steps) for seed in seeds for w in FORMATS]))
    dist.destroy_process_group()


def show(runs: list[dict[str, Any]]) -> None:
    print("| Format | Seconds | Loss, by seed | Mean over the exact run's |\n|---|--:|---|--:|")
    exact = statistics.mean(run["loss"] for run in runs if run["wire"] == "exact")
    for wire in FORMATS:
        own = [run for run in runs if run["wire"] == wire]
        seconds = statistics.median(run["curve"][-1][0] for run in own)
        losses = ", ".join(f"{run['loss']:.3f}" for run in own)
        change = statistics.mean(run["loss"] for run in own) / exact - 1
        print(f"| {wire} | {seconds:.1f} | {losses} | {change:+.2%} |")


def draw(runs: list[dict[str, Any]], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 3.4), layout="constrained")
    panel = figure.subplots()
    for wire in FORMATS:
        curves = torch.tensor([run["curve"] for run in runs if run["wire"] == wire])
        seconds, losses = curves.mean(0).unfold(0, 10, 10).mean(-1).T
        panel.plot(seconds, losses, label=wire)
    panel.set(xlabel="Seconds", ylabel="Training loss, nats a byte")
    panel.grid(alpha=0.3)
    panel.legend(frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "ringlet"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--plot", type=Path, help="where to draw the loss against wall time")
    arguments = parser.parse_args()
    if "RANK" in os.environ:
        be_rank(arguments)
        return
    with shaped(2, 1) as cluster:
        runs = json.loads(run_job(cluster, [sys.executable, *sys.argv]))
    show(runs)
    if arguments.plot:
        draw(runs, arguments.plot)


if __name__ == "__main__":
    main()

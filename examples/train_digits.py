"""Trains a classifier of handwritten digits with PyTorch's DistributedDataParallel.

    ringlet run -n 2 python examples/train_digits.py
    ringlet run -n 2 python examples/train_digits.py --backend gloo
    ringlet run -n 2 python examples/train_digits.py --device cuda
    ringlet run -n 2 python examples/train_digits.py --wrapper ringlet
    torchrun --nproc-per-node 2 examples/train_digits.py
    python examples/train_digits.py

The backend's name is the only change to a Gloo program. Only "--wrapper ringlet" imports Ringlet,
for its own DistributedDataParallel. Runs are seeded, so on two ranks both backends give the same
losses. On more ranks they add in different orders, and training magnifies that rounding.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.parallel import DistributedDataParallel

TRAINING_IMAGES = 1536  # of 1,797; the rest are the test set
BATCH = 64  # over all ranks


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--backend", choices=["ringlet", "gloo"], default="ringlet")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--wrapper", choices=["pytorch", "ringlet"], default="pytorch")
    parser.add_argument("--width", type=int, default=1024, help="1024 gives 8.7 MB of gradients")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        parser.error(f"--epochs is {arguments.epochs}, but must be 1 or more")
    if arguments.width < 1:
        parser.error(f"--width is {arguments.width}, but must be 1 or more")
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but PyTorch finds no GPU")
    return arguments


def load_shuffled_digits() -> tuple[torch.Tensor, torch.Tensor]:
    pixels, digits = load_digits(return_X_y=True)
    order = torch.randperm(len(digits))
    return torch.tensor(pixels / 8 - 1, dtype=torch.float32)[order], torch.tensor(digits)[order]


def make_model(width: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Linear(64, width), nn.ReLU()),
        *(nn.Linear(width, width), nn.ReLU()),
        *(nn.Linear(width, width), nn.ReLU()),
        nn.Linear(width, 10),
    )


def train_epoch(
    model: nn.Module, optimizer: torch.optim.Optimizer, images: torch.Tensor, labels: torch.Tensor
) -> float:
    """Returns the mean loss over all ranks."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    batches = torch.randperm(len(labels)).split(BATCH)
    total = torch.zeros((), device=images.device)
    for batch in batches:
        mine = batch[rank::ranks]
        # Weighted so that DDP's average is the batch's mean even when the shares are unequal.
        loss = nn.functional.cross_entropy(model(images[mine]), labels[mine], reduction="sum")
        loss = loss * ranks / len(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.detach()
    dist.all_reduce(total)
    return float(total / ranks / len(batches))


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(1)
    torch.manual_seed(arguments.seed)
    if "RANK" in os.environ:
        dist.init_process_group(arguments.backend)
    else:
        dist.init_process_group(arguments.backend, store=dist.HashStore(), rank=0, world_size=1)
    reports = dist.get_rank() == 0

    device = torch.device("cpu")
    if arguments.device == "cuda":
        device = torch.device("cuda", dist.get_rank() % torch.cuda.device_count())
        torch.cuda.set_device(device)

    images, labels = (tensor.to(device) for tensor in load_shuffled_digits())
    network = make_model(arguments.width).to(device)
    wrapper = DistributedDataParallel
    if arguments.wrapper == "ringlet":
        import ringlet.torch

        wrapper = ringlet.torch.DistributedDataParallel
    model = wrapper(network, gradient_as_bucket_view=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)

    dist.barrier()
    start = time.perf_counter()
    losses = []
    for epoch in range(1, arguments.epochs + 1):
        losses.append(
            train_epoch(model, optimizer, images[:TRAINING_IMAGES], labels[:TRAINING_IMAGES])
        )
        if reports:
            print(f"epoch {epoch}: loss {losses[-1]:.6f}", flush=True)
    seconds = time.perf_counter() - start

    if reports:
        with torch.no_grad():
            guesses = network(images[TRAINING_IMAGES:]).argmax(dim=1)
        accuracy = float((guesses == labels[TRAINING_IMAGES:]).float().mean())
        ranks = dist.get_world_size()
        print(f"test accuracy: {accuracy:.1%}")
        print(f"training time: {seconds:.2f} s over {arguments.backend}, world size {ranks}")
        if arguments.json:
            results = {
                "backend": arguments.backend,
                "device": arguments.device,
                "wrapper": arguments.wrapper,
                "ranks": ranks,
                "losses": losses,
                "accuracy": accuracy,
                "seconds": seconds,
            }
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    del model  # PyTorch's DDP can deadlock if it outlives a Gloo group
    dist.destroy_process_group()
    if arguments.backend == "gloo":
        # Gloo's threads abort the process if they drop a tensor while Python shuts down.
        sys.stdout.flush()
        os._exit(0)


if __name__ == "__main__":
    main()

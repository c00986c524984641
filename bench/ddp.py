#!/usr/bin/env python3
"""What Ringlet's DDP layer adds to a training step, beside PyTorch's DDP over Gloo.

Two ranks have one thread each. The wrappers take turns, in fresh processes. A run's steps follow
each other with no barrier, and its figure is their mean, so that no stall is left out. Prints the
median of the runs, and the peak of a rank's proportional memory, as Markdown.

Each is measured in two settings, since either may favour a wrapper. "plain" is how a program runs
by default. In "tuned", each rank is bound to a core, and the C library keeps freed memory, so that
page faults on new gradients hide nothing.
"""

import argparse
import ctypes
import itertools
import multiprocessing
import os
import re
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import contenders
import report
import torch
import torch.distributed as dist
from compare import run_count, some_of
from ddp_models import MODELS

import ringlet.torch

WARM_UPS = 3
SETTINGS = ["plain", "tuned"]
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from malloc.h
BARE, THEIRS = "no wrapper", "PyTorch's DDP over Gloo"
Wrapper = tuple[str, Callable[[torch.nn.Module], torch.nn.Module]]  # with its backend


def unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    return model


def wrappers(bucket_sizes: list[float]) -> dict[str, Wrapper]:
    ours, theirs = ringlet.torch.DistributedDataParallel, torch.nn.parallel.DistributedDataParallel
    return {
        BARE: ("ringlet", unwrapped),
        "Ringlet's DDP": ("ringlet", ours),
        **{
            f"Ringlet's DDP, {size:g} MiB buckets": ("ringlet", partial(ours, bucket_cap_mb=size))
            for size in bucket_sizes
        },
        "PyTorch's DDP over Ringlet": ("ringlet", theirs),
        THEIRS: ("gloo", theirs),
    }


def peak_mebibytes(during: Callable[[], object]) -> float:
    """Sampled, as the kernel's own peak counts a page that both ranks map twice."""
    # Free memory that the C library has kept would count too.
    ctypes.CDLL(None).malloc_trim(0)
    peak, done = 0, threading.Event()

    def sample() -> None:
        nonlocal peak
        while not done.wait(0.002):
            totals = Path("/proc/self/smaps_rollup").read_text()
            peak = max(peak, int(re.findall(r"Pss:\s+(\d+)", totals)[0]))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        during()
    finally:
        done.set()
        sampler.join()
    return peak / 1024


def train(rank: int, name: str, setting: str, wrapper: Wrapper, steps: int, folder: Path) -> None:
    if setting == "tuned":
        os.sched_setaffinity(0, {(min, max)[rank](os.sched_getaffinity(0))})
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, -1)  # never
    torch.set_num_threads(1)
    backend, wrap = wrapper
    dist.init_process_group(
        backend, store=dist.FileStore(f"{folder}/store"), rank=rank, world_size=2
    )
    network, batch = MODELS[name]()
    model = wrap(network)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def mean_step(count: int) -> float:
        dist.barrier()
        start = time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        return (time.perf_counter() - start) / count

    mean_step(WARM_UPS)
    figures = torch.tensor([1e3 * mean_step(steps), peak_mebibytes(lambda: mean_step(1))])
    dist.all_reduce(figures, dist.ReduceOp.MAX)
    if rank == 0:
        torch.save(figures, folder / "figures")
    dist.destroy_process_group()
    os._exit(0)  # PyTorch's DDP can deadlock as it drops a Gloo group


def measure(name: str, setting: str, wrapper: Wrapper, steps: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = name, setting, wrapper, steps, Path(folder)
        torch.multiprocessing.start_processes(train, arguments, 2, start_method="forkserver")
        return list(torch.load(f"{folder}/figures").tolist())


def compare(name: str, setting: str, arguments: argparse.Namespace) -> list[list[str]]:
    chosen = wrappers(arguments.bucket_mb)
    turns = [
        {title: measure(name, setting, each, arguments.steps) for title, each in chosen.items()}
        for _ in range(arguments.runs)
    ]
    step = {title: statistics.median(turn[title][0] for turn in turns) for title in chosen}
    added = {title: step[title] - step[BARE] for title in chosen}
    return [
        [
            f"{name}, {setting}, {title}",
            f"{step[title]:.0f}",
            f"{added[title]:.0f}",
            # Noise can exceed what Gloo adds.
            f"{added[title] / added[THEIRS]:.2f}" if added[THEIRS] > 0 else "",
            f"{statistics.median(turn[title][1] for turn in turns):.0f}",
        ]
        for title in chosen
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=some_of(list(MODELS)), default=list(MODELS))
    parser.add_argument("--settings", type=some_of(SETTINGS), default=SETTINGS)
    parser.add_argument("--runs", type=run_count, default=3, help="turns of each wrapper (3)")
    parser.add_argument("--steps", type=run_count, default=10, help="timed steps in a turn (10)")
    parser.add_argument(
        "--bucket-mb", type=float, nargs="+", default=[], help="more bucket sizes for Ringlet's DDP"
    )
    arguments = parser.parse_args()
    os.environ.update(contenders.LOOPBACK, OMP_NUM_THREADS="1")
    multiprocessing.set_forkserver_preload(["torch._dynamo", "ringlet.torch"])
    cases = itertools.product(arguments.models, arguments.settings)
    rows = [row for name, setting in cases for row in compare(name, setting, arguments)]
    print(report.table(["Model", "Step, ms", "Added, ms", "Share of Gloo's", "Peak, MiB"], rows))


if __name__ == "__main__":
    main()

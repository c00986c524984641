"""Times a step of ringlet.torch.Elastic with no fault, beside the DDP class's with accumulation.

ringlet run -n 2 --bind core python bench/elastic_steps.py
"""

import argparse
import contextlib
import statistics
import time
from collections.abc import Callable

import elastic_model
import torch.distributed as dist

from ringlet.torch import DistributedDataParallel, Elastic


def ddp_step(shards: int, tokens: int) -> Callable[[], object]:
    module, optimizer = elastic_model.make()
    model, own = DistributedDataParallel(module), shards // dist.get_world_size()

    def step() -> None:
        optimizer.zero_grad()
        for index in range(own):
            with model.no_sync() if index < own - 1 else contextlib.nullcontext():
                (elastic_model.loss_of(model, tokens) / own).backward()
        optimizer.step()

    return step


def elastic_step(shards: int, tokens: int, reproducible: bool) -> Callable[[], object]:
    model, optimizer = elastic_model.make()
    job = Elastic(model, optimizer, shards=shards, reproducible=reproducible)
    return lambda: job.step(lambda step, shard: elastic_model.loss_of(model, tokens))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=12)
    parser.add_argument("--tokens", type=int, default=64, help="in each shard")
    parser.add_argument("--rounds", type=int, default=9, help="in which the contenders take turns")
    arguments = parser.parse_args()
    dist.init_process_group("ringlet")
    if arguments.shards % dist.get_world_size() != 0:
        parser.error("DDP needs a number of shards that the ranks divide")
    work = arguments.shards, arguments.tokens
    contenders = {
        "DDP": ddp_step(*work),
        "Elastic": elastic_step(*work, reproducible=False),
        "reproducible": elastic_step(*work, reproducible=True),
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for round_ in range(-2, arguments.rounds):
        for name, step in contenders.items():
            dist.barrier()
            start = time.perf_counter()
            step()
            dist.barrier()
            if round_ >= 0:
                times[name].append(time.perf_counter() - start)
    if dist.get_rank() == 0:
        for name, own in times.items():
            ratios = sorted(each / ddp for each, ddp in zip(own, times["DDP"], strict=True))
            print(
                f"{name:13} {statistics.median(own) * 1000:6.0f} ms  "
                f"{statistics.median(ratios):.3f} of DDP's "
                f"(from {ratios[0]:.3f} to {ratios[-1]:.3f})"
            )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

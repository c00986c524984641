"""Trains a small transformer while ranks die and are replaced, and always gets the same weights.

    python examples/survive_a_rank.py
    ringlet run -n 3 --restarts 1 python examples/survive_a_rank.py --victim 0

Both print the same digest of the weights. In the second, rank 0 is killed in mid-step. The others
go on, and its replacement joins them once it has started.
"""

import argparse
import hashlib
import logging
import os
import signal
import time

import torch
import torch.distributed as dist
from torch import nn

from ringlet.torch import Elastic

SHARDS = 6
FATAL_STEP = 5
WORDS, WIDTH, LENGTH = 32, 32, 12


def make_model() -> nn.Module:
    layer = nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, dropout=0.1, batch_first=True)
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), layer, nn.Linear(WIDTH, WORDS))


def digest(model: nn.Module) -> str:
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    return hashlib.sha256(bytes(weights.view(torch.uint8).tolist())).hexdigest()[:16]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--victim", type=int, help=f"the rank that dies in step {FATAL_STEP}")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument(
        "--pause", type=float, default=0.2, help="seconds after each step that lacks a rank"
    )
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("ringlet").setLevel(logging.INFO)

    dist.init_process_group("ringlet")
    torch.set_num_threads(1)  # the bits depend on the number of threads
    torch.manual_seed(0)
    model = make_model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    job = Elastic(
        model,
        optimizer,
        shards=SHARDS,
        reproducible=True,
        before_update=lambda: nn.utils.clip_grad_norm_(model.parameters(), 1.0),
        scheduler=torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, arguments.steps),
    )
    is_victim = job.rank == arguments.victim and not job.is_newcomer
    full_size = job.size

    def loss_of(step: int, shard: int) -> torch.Tensor:
        if is_victim and step == FATAL_STEP:
            os.kill(os.getpid(), signal.SIGKILL)
        words = torch.randint(WORDS, (4, LENGTH))  # the job has seeded this by step and shard
        return nn.functional.cross_entropy(
            model(words).flatten(0, 1), (words.flatten() + 1) % WORDS
        )

    while job.steps_done < arguments.steps:
        loss = job.step(loss_of)
        if job.rank == 0 and job.steps_done % 10 == 0:
            print(f"step {job.steps_done}: loss {loss:.6f} on {job.size} ranks", flush=True)
        if job.size < full_size:
            time.sleep(arguments.pause)  # or this toy would end before a replacement has started

    if job.rank == 0:
        print(f"the weights' digest is {digest(model)}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

"""Each random program equals one process on the whole batch, or raises on every rank.

TEST_DDP_PROGRAMS sets how many run on each number of ranks, and TEST_DDP_SEED the first seed.
"""

import collections
import os
import warnings

import pytest
import torch
import torch.distributed as dist

from programs import REFUSALS, Program
from ranks import on_ranks, rank, size
from ringlet.torch import DistributedDataParallel

COUNT = int(os.environ.get("TEST_DDP_PROGRAMS", "40"))
FIRST = int(os.environ.get("TEST_DDP_SEED", "0"))
# A set of processes runs at most this many, to stay within a test's time limit.
BATCH = 50


def run(program):
    try:
        own = program.run_wrapped(DistributedDataParallel, rank()).tolist()
    except RuntimeError as error:
        if not any(REFUSALS[each] in str(error) for each in program.has & REFUSALS.keys()):
            raise
        own = None
    dist.all_gather_object(everyones := [None] * size(), own)
    assert everyones == [own] * size()
    if own is not None and program.seed % size() == rank():
        weights = torch.tensor(own, dtype=torch.float64)
        torch.testing.assert_close(weights, program.run_alone(size()), rtol=1e-9, atol=1e-9)
    return "raised" if own is None else "equalled"


def run_all(seeds):
    warnings.filterwarnings("ignore", "Using backward.. with create_graph")
    warnings.filterwarnings("ignore", "None of the inputs have requires_grad")
    warnings.filterwarnings("error", ".*replicas")
    outcomes = collections.Counter()
    for seed in seeds:
        program = Program(seed)
        try:
            outcomes[run(program)] += 1
        except Exception as error:
            raise AssertionError(f"{program} failed") from error
    if rank() == 0:
        print(f"\n{seeds} on {size()} ranks: {dict(outcomes)}", flush=True)


def batches(first):
    seeds = range(first, first + COUNT)
    return [seeds[start : start + BATCH] for start in range(0, COUNT, BATCH)]


@pytest.mark.parametrize("seeds", batches(FIRST), ids=str)
@on_ranks(2)
def test_programs_on_two_ranks(seeds):
    run_all(seeds)


@pytest.mark.parametrize("seeds", batches(FIRST + 1_000_000), ids=str)
@on_ranks(3)
def test_programs_on_three_ranks(seeds):
    run_all(seeds)

"""DistributedDataParallel over Ringlet against the same over Gloo."""

import json
import math
import os
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

from forked import Job, run_jobs
from ranks import on_ranks, rank, size
from values import expect_same, is_mappable

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_digits.py"


def train(group, hook=None, **options):
    torch.manual_seed(rank())  # DDP must broadcast rank 0's weights
    network = nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.Tanh(), nn.Linear(64, 8))
    if options.get("find_unused_parameters"):
        network.unused = nn.Parameter(torch.randn(3))
    model = nn.parallel.DistributedDataParallel(network, process_group=group, **options)
    if hook == "power_sgd":
        state = powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    elif hook == "fp16":
        model.register_comm_hook(group, default_hooks.fp16_compress_hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(8):
        optimizer.zero_grad()
        (model(torch.randn(10, 16)) - 1).square().mean().backward()
        optimizer.step()
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def check_against_gloo(tolerance, **options):
    gloo = dist.new_group(backend="gloo")
    weights = train(dist.group.WORLD, **options)
    torch.testing.assert_close(weights, train(gloo, **options), rtol=0, atol=tolerance)
    everyones = [torch.empty_like(weights) for _ in range(size())]
    dist.all_gather(everyones, weights, gloo)
    expect_same(everyones, [weights] * size())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"bucket_cap_mb": 0.001, "gradient_as_bucket_view": True},
        {"find_unused_parameters": True},
    ],
    ids=["default", "many-buckets", "unused"],
)
@on_ranks(3)
def test_ddp(options):
    check_against_gloo(1e-5, **options)


@pytest.mark.parametrize("hook", ["power_sgd", "fp16"])
@on_ranks(2)
def test_communication_hooks(hook):
    check_against_gloo(1e-4, hook=hook)


@on_ranks(2)
def test_ddp_with_mappable_buckets():
    os.environ["DDP_DISABLE_COMM_MEM"] = "0"
    check_against_gloo(1e-5)
    model = nn.parallel.DistributedDataParallel(nn.Linear(4, 4), gradient_as_bucket_view=True)
    model(torch.ones(4)).sum().backward()
    assert is_mappable(model.module.weight.grad)
    assert not is_mappable(model.module.weight)


def test_the_example_learns_the_same_as_over_gloo_and_runs_with_no_launcher(tmp_path):
    names = ("ringlet", "gloo", "alone")
    jobs = [Job(EXAMPLE, ("--epochs", 2, "--backend", backend)) for backend in names[:2]]
    jobs.append(Job(EXAMPLE, ("--epochs", 1), ranks=0))
    for job, name in zip(jobs, names, strict=True):
        job.arguments += ("--json", tmp_path / name)
    run_jobs(jobs=jobs)
    ours, gloo, alone = (json.loads((tmp_path / name).read_text()) for name in names)
    assert (ours["backend"], ours["ranks"]) == ("ringlet", 2)
    # A sum of two has no order, so both backends round alike.
    assert ours["losses"] == gloo["losses"]
    assert ours["accuracy"] > 0.6
    assert (alone["backend"], alone["ranks"]) == ("ringlet", 1)
    assert alone["losses"][0] < math.log(10)  # the loss of a uniform guess

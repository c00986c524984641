"""Ringlet's DistributedDataParallel on device tensors, where autograd has a thread for each GPU."""

import collections
import contextlib
import importlib.util
import json
import sys
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn

from gpus import REAL, gpu, on_gpus
from programs import MishapError, mishap
from ranks import rank
from ringlet.torch import DistributedDataParallel
from test_training import EXAMPLE


def run_example(example, results, *options):
    """In this process and its group. Gives the losses on rank 0."""
    command = [str(EXAMPLE), "--wrapper", "ringlet", "--json", str(results), *options]
    with (
        mock.patch.object(sys, "argv", command),
        mock.patch.multiple(
            dist, init_process_group=mock.DEFAULT, destroy_process_group=mock.DEFAULT
        ),
    ):
        example.main()
    return json.loads(results.read_text())["losses"] if rank() == 0 else None


@pytest.mark.skipif(not importlib.util.find_spec("sklearn"), reason="the data is scikit-learn's")
@on_gpus()
def test_the_example_has_the_cpus_losses_by_the_straight_line_kernels(tmp_path):
    sys.path.append(str(EXAMPLE.parent))
    example = importlib.import_module(EXAMPLE.stem)
    train_epoch, blocks = example.train_epoch, collections.Counter()

    def counted_epoch(*arguments):
        with contextlib.nullcontext() if REAL else gpu().counting_blocks(blocks):
            return train_epoch(*arguments)

    computing = gpu().computing()  # autograd counts the GPUs in its first pass
    options = ["--width", "128", "--epochs", "2"]
    expected = run_example(example, tmp_path / "cpu", *options)
    with computing, mock.patch.object(example, "train_epoch", counted_epoch):
        losses = run_example(example, tmp_path / "cuda", "--device", "cuda", *options)
    print(f"\nrank {rank()}: losses {losses}, on the CPU {expected}; blocks {dict(blocks)}")
    if rank() == 0:
        assert expected[1] < 0.8 * expected[0]
        # The stand-in computes on the host, and a sum of two has no order.
        assert losses == pytest.approx(expected, rel=0.02 if REAL else 0, abs=0)
    if not REAL:
        assert blocks["any"] == blocks["sum_float32"] == 0
        assert blocks["bulk_float32"] + blocks["packets_float32"] > 2 * 24  # steps


@on_gpus()
def test_inputs_move_and_a_caught_exception_leaves_the_group_usable():
    def step():
        network.zero_grad()
        model(torch.tensor([[2.0 + 2 * rank()]])).sum().backward()
        return [each.grad.item() for each in network.parameters()]

    network = nn.Sequential(*(nn.Linear(1, 1, bias=False) for _ in range(2)))
    for layer in network:
        nn.init.ones_(layer.weight)
    with gpu().computing():
        model = DistributedDataParallel(network.to(gpu().device), [gpu().device], bucket_cap_mb=0)
        assert step() == [3, 3]
        for layer in network:
            with layer.weight.register_hook(mishap), pytest.raises(MishapError):
                step()
            assert step() == [3, 3]

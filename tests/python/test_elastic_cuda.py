"""ringlet.torch.Elastic on device tensors."""

import os
import signal

import pytest
import torch

from gpus import gpu, on_gpus
from ranks import rank, size
from test_elastic import by_hand, small_job


@pytest.mark.parametrize("reproducible", [False, True])
@on_gpus(3, dying=[0])
def test_a_job_on_gpus_outlives_rank_0(reproducible):
    def fatal(step, shard):
        if (rank(), step) == (0, 1):
            os.kill(os.getpid(), signal.SIGKILL)
        return loss_of(step, shard)

    computing = gpu().computing()  # autograd counts the GPUs in its first pass
    weights, losses = by_hand(3)
    with computing:
        model, job, loss_of = small_job(device=gpu().device, reproducible=reproducible)
        assert [job.step(fatal) for _ in range(3)] == pytest.approx(losses, rel=1e-3)
        own = [each.detach().cpu() for each in model.parameters()]
    torch.testing.assert_close(own, weights, rtol=1e-3, atol=1e-4)
    assert job.size == size() - 1

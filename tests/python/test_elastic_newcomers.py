"""Newcomers find a running job through its folder, and `ringlet run --restarts` starts them."""

import os
import re
import signal
import sys
import time

import pytest
import torch
import torch.distributed as dist
from torch import nn

from forked import Job, run_jobs
from ranks import ROOT, announce, await_event, new_store, on_ranks, python, rank
from ringlet.torch import Elastic
from ringlet.torch._elastic.folder import JobFolder

EXAMPLE = ROOT / "examples/survive_a_rank.py"


def start(folder, own_rank=0, ranks=1, store="", width=300):
    """The weight is large enough to travel beside the pickle."""
    os.environ["RINGLET_JOB_DIR"] = str(folder / "job")
    if not dist.is_initialized():
        store = new_store(store) if store else dist.HashStore()
        dist.init_process_group("ringlet", store=store, rank=own_rank, world_size=ranks)
    torch.manual_seed(os.getpid())
    model, note = nn.Sequential(nn.Linear(width, 100), nn.BatchNorm1d(100)), nn.Linear(1, 1)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
    job = Elastic(model, optimizer, shards=3, scheduler=scheduler, extra_state={"note": note})
    return model, job, lambda step, shard: model(torch.randn(4, width)).sin().mean()


@on_ranks(4, join=False, dying=[0])
def test_newcomers_that_outnumber_the_members_join_after_rank_0_has_died(tmp_path):
    if rank() < 2:
        model, job, loss_of = start(tmp_path, rank(), 2, "founders")
        job.step(loss_of)
        if rank() == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        model[1].bias.requires_grad_(False)
        job.step(loss_of)
        announce("rank 0 has died")
    else:
        await_event("rank 0 has died")
        model, job, loss_of = start(tmp_path, rank() - 2, 2, "newcomers")
        assert job.steps_done >= 2
        with pytest.raises(RuntimeError, match=r"only `if not job\.is_newcomer`"):
            job.load_state_dict(job.state_dict())
    assert job.is_newcomer == (rank() >= 2)
    job.step(loss_of)
    while job.size < 3:
        time.sleep(0.01)
        job.step(loss_of)
    torch.save(job.state_dict(), tmp_path / str(rank()))
    announce(f"{rank()} has saved")
    await_event("1 has saved")
    own, members = (torch.load(tmp_path / str(each)) for each in (rank(), 1))
    assert own.pop("scheduler") == members.pop("scheduler")
    assert own["optimizer"].pop("param_groups") == members["optimizer"].pop("param_groups")
    torch.testing.assert_close(own, members, rtol=0, atol=0)
    assert not model[1].bias.requires_grad


@on_ranks(2, join=False)
def test_a_newcomer_is_told_if_it_differs_or_the_job_has_ended(tmp_path):
    if rank() == 0:
        _, job, _ = start(tmp_path)
        with pytest.raises(RuntimeError, match="a second Elastic needs another"):
            start(tmp_path)
        announce("started")
        await_event("refused")
        while not JobFolder(tmp_path / "job").waiting():
            time.sleep(0.01)
        job.close()
        return await_event("gave up")
    await_event("started")
    with pytest.raises(ValueError, match=r"0\.weight is .*300\] on cpu in the job .*7\] on cpu in"):
        start(tmp_path, width=7)
    announce("refused")
    with pytest.raises(RuntimeError, match="has ended, so there is nothing to join"):
        start(tmp_path)
    announce("gave up")
    assert os.listdir(tmp_path / "job") == ["job"]


def test_a_folder_that_others_may_write_is_refused(tmp_path):
    tmp_path.chmod(0o777)
    with pytest.raises(ValueError, match="which others may write"):
        JobFolder(tmp_path)


def test_the_request_of_a_dead_newcomer_is_dropped(tmp_path):
    folder = JobFolder(tmp_path / "job")
    (folder.path / "request-1").touch()
    assert (folder.waiting(), os.listdir(folder.path)) == ([], [])


def test_the_example_has_the_same_weights_alone_and_after_a_restart(tmp_path):
    run_jobs(jobs=[Job(EXAMPLE, ranks=0, output=tmp_path / "alone")])
    alone = (tmp_path / "alone").read_text()
    losses = [float(each) for each in re.findall(r"loss (\S+)", alone)]
    assert losses[-1] < losses[0] / 3

    launcher = ["-m", "ringlet", "run", "-n", "2", "--restarts", "1", sys.executable]
    result = python(*launcher, EXAMPLE, "--victim", "0", "--pause", "1.5")
    assert result.stdout.replace("on 2 ranks", "on 1 ranks") == alone
    assert re.search(r"rank 0 \(pid \d+\) was killed .*; replacing it", result.stderr)
    assert "lost ranks [0], and going on with 1" in result.stderr
    assert "making 2 ranks" in result.stderr

"""What a step of ringlet.torch.Elastic computes. The random faults are in tests/hosts."""

import copy
import itertools
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import numpy
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

from ranks import announce, await_event, join_group, new_store, on_ranks, rank
from ringlet.torch import DistributedDataParallel, Elastic
from ringlet.torch._elastic.gradients import deal, nodes_within


def bits(tensors):
    return [each.detach().cpu().reshape(-1).view(torch.uint8).tolist() for each in tensors]


def batch(step, shard):
    return torch.randn(5, 4, generator=torch.Generator().manual_seed(100 * step + shard))


def small_job(shards=5, device="cpu", **options):
    torch.manual_seed(rank())  # the job starts from rank 0's
    model = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, foreach=False)

    def loss_of(step, shard):
        return model(batch(step, shard).to(device)).square().mean()

    return model, Elastic(model, optimizer, shards=shards, **options), loss_of


def by_hand(steps, shards=5):
    """Plain PyTorch in float64, on the whole batch at once."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 1)).double()
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9), []
    for step in range(steps):
        optimizer.zero_grad()
        inputs = torch.cat([batch(step, shard) for shard in range(shards)])
        (loss := model(inputs.double()).square().mean()).backward()
        optimizer.step()
        losses.append(loss.item())
    return [each.detach().float() for each in model.parameters()], losses


def expect_weights(model, expected):
    torch.testing.assert_close([each.detach().cpu() for each in model.parameters()], expected)


def test_the_nodes_of_every_dealing_hold_each_shard_once():
    for shards in range(1, 40):
        for ranks in range(1, 12):
            owns = [deal(shards, each, ranks) for each in range(ranks)]
            assert max(map(len, owns)) - min(map(len, owns)) <= 1
            nodes = [node for own in owns for node in nodes_within(own, range(shards))]
            assert [shard for node in nodes for shard in node] == list(range(shards))


@on_ranks(3)
def test_a_step_averages_over_all_shards_however_they_are_dealt():
    for reproducible in (False, True):
        for shards in (2, 7):
            model, job, loss_of = small_job(shards, reproducible=reproducible)
            weights, losses = by_hand(3, shards)
            assert [job.step(loss_of) for _ in range(3)] == pytest.approx(losses, rel=1e-5)
            expect_weights(model, weights)
            assert (job.steps_done, job.rank, job.size) == (3, rank(), 3)


class Awkward(nn.Module):
    """Has all that could make a gradient depend on the dealing."""

    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(2, 4, 2), nn.BatchNorm2d(4)
        self.twice, self.narrow = nn.Linear(4, 4), nn.Linear(4, 4).bfloat16()
        self.seldom, self.never = nn.Linear(4, 4), nn.Linear(4, 4)
        self.register_buffer("calls", torch.zeros(()))
        self.to(memory_format=torch.channels_last)

    def forward(self, shard):
        self.calls = self.calls + 1 + shard
        x = torch.randn(3, 2, 2, 2) * random.random() + numpy.random.rand() + self.calls
        x = nn.functional.dropout(self.norm(self.first(x)).flatten(1))
        for _ in range(2):
            x = checkpoint(self.twice, x, use_reentrant=True)
        x = self.narrow(x.bfloat16()).float()
        if shard == 4:
            x = x + self.seldom(x) * -0.0
        return x.square().mean()


def awkward_run():
    torch.manual_seed(0)
    model = Awkward()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    def clip_and_add_noise():
        nn.utils.clip_grad_norm_(model.parameters(), 0.01)
        model.first.bias.grad += torch.randn(4)

    options = {"before_update": clip_and_add_noise, "scheduler": scheduler}
    job = Elastic(model, optimizer, shards=11, reproducible=True, **options)
    untouched = bits(model.never.parameters())
    losses = [job.step(lambda step, shard: model(shard)) for _ in range(3)]
    assert bits(model.never.parameters()) == untouched, "weight decay must pass it by"
    assert model.never.weight.grad is None
    assert (model.calls, model.norm.num_batches_tracked) == (3, 3), "those of shard 0"
    assert scheduler.get_last_lr() == [0.01 / 8]
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    return losses, bits(model.state_dict().values()), bits(gradients)


@pytest.mark.parametrize("ranks", [2, 3, 5])
def test_awkward_models_have_the_bits_of_one_rank(ranks):
    on_ranks(ranks)(compare_with_one_rank.__wrapped__)()


@on_ranks()
def compare_with_one_rank():
    together = awkward_run()
    dist.destroy_process_group()
    dist.init_process_group("ringlet", store=dist.HashStore(), rank=0, world_size=1)
    assert awkward_run() == together


@on_ranks(2)
def test_each_shard_has_its_own_random_numbers_and_the_programs_are_left_alone():
    def draw():
        return torch.rand(()).item(), random.random(), numpy.random.rand()

    def seed():
        torch.manual_seed(7), random.seed(7), numpy.random.seed(7)

    def drawing(step, shard):
        drawn.extend(draw())
        return loss_of(step, shard)

    (_, job, loss_of), drawn = small_job(4), []
    seed()
    job.step(drawing), job.step(drawing)
    after = draw()
    seed()
    assert draw() == after
    dist.all_gather_object(everyones := [None] * 2, drawn)
    assert len({round(each, 7) for own in everyones for each in own}) == 2 * 4 * 3


class UnpicklableError(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@on_ranks(3)
def test_an_exception_is_raised_on_every_rank_and_takes_no_step():
    def failing(error):
        def bad_batch(step, shard):
            if shard >= 2:
                raise error
            return loss_of(step, shard)

        return bad_batch

    model, job, loss_of = small_job()
    job.step(loss_of)
    with pytest.raises(KeyError, match="no such sample") as caught:
        job.step(failing(KeyError("no such sample")))
    assert "shard 2 of step 1 failed on rank 1 (host " in str(caught.value.__cause__)
    assert "in bad_batch" in str(caught.value.__cause__)
    with pytest.raises(RuntimeError, match="UnpicklableError: 1 and 2"):
        job.step(failing(UnpicklableError(1, 2)))
    with pytest.raises(dist.DistBackendError, match="of another group"):
        job.step(failing(dist.DistBackendError("of another group")))
    with pytest.raises(TypeError, match=r"one element, not \[5, 1\]"):
        job.step(lambda step, shard: model(batch(step, shard)))
    with pytest.raises(RuntimeError, match=r"cleared the gradient of 0\.weight"):
        job.step(lambda step, shard: model.zero_grad() or loss_of(step, shard))
    job.step(loss_of)
    expect_weights(model, by_hand(2)[0])


@pytest.mark.parametrize("victim", [0, 2])
@on_ranks(3, dying=[0, 2])
def test_a_step_that_loses_a_rank_is_taken_once(victim):
    def fatal(step, shard):
        if (rank(), step) == (victim, 1):
            os.kill(os.getpid(), signal.SIGKILL)
        return loss_of(step, shard)

    model, job, loss_of = small_job()
    weights, losses = by_hand(3)
    assert [job.step(fatal) for _ in range(3)] == pytest.approx(losses, rel=1e-5)
    expect_weights(model, weights)
    assert (job.rank, job.size) == (rank() - (rank() > victim), 2)


@on_ranks(3)
def test_a_rank_that_is_interrupted_leaves_and_the_majority_goes_on():
    def interrupted(step, shard):
        raise KeyboardInterrupt

    model, job, loss_of = small_job()
    if rank() == 1:
        with pytest.raises(KeyboardInterrupt):
            job.step(interrupted)
        with pytest.raises(RuntimeError, match="has left the job"):
            job.step(loss_of)
        return await_event("done")
    job.step(loss_of)
    announce("done")
    assert job.size == 2
    expect_weights(model, by_hand(1)[0])


@on_ranks(3, join=False, dying=[0, 1])
def test_a_rank_that_wakes_after_the_others_have_gone_on_and_ended_stops():
    """Their deaths would otherwise let it go on alone, and train a second model."""

    def sleepy(step, shard):
        if (rank(), step) == (2, 1):
            waker = f"until [ -e {events}/0 -a -e {events}/1 ]; do sleep 0.1; done; sleep 1"
            subprocess.Popen(["sh", "-c", f"{waker}; kill -CONT {os.getpid()}"])
            os.kill(os.getpid(), signal.SIGSTOP)
        if (rank(), step, job.size) == (0, 1, 3):
            await_stop(int(store.get("pid")))
            job._members._backend.abort()  # in place of a long timeout
        return loss_of(step, shard)

    os.environ["RINGLET_PEER_TIMEOUT"] = "4"
    join_group(store=(store := new_store()))
    events = Path(store.path).parent
    if rank() == 2:
        store.set("pid", str(os.getpid()))
    _, job, loss_of = small_job()
    job.step(sleepy)
    if rank() == 2:
        with pytest.raises(dist.DistBackendError, match=r"rank 2 .* stops"):
            job.step(sleepy)
        assert job.steps_done == 1
    else:
        job.step(sleepy)
        assert (job.steps_done, job.size) == (2, 2)
        announce(str(rank()))
        os._exit(0)


def await_stop(pid):
    while Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "T":
        time.sleep(0.01)


@on_ranks(2)
def test_a_failure_that_loses_no_rank_is_tried_again_but_not_for_ever():
    def aborting(times):
        def spoiled(step, shard):
            if shard == 0 and next(attempts) < times:
                job._members._backend.abort()
            return loss_of(step, shard)

        attempts = itertools.count()
        return spoiled

    model, job, loss_of = small_job()
    job.step(aborting(2))
    with pytest.raises(dist.DistBackendError, match=r"3 attempts have failed .* rank 0 .* aborted"):
        job.step(aborting(3))
    assert (job.size, job.state_dict()["steps_done"]) == (2, 1)
    expect_weights(model, by_hand(1)[0])


@on_ranks(2)
def test_a_job_resumes_from_its_state_at_another_size(tmp_path):
    def noisy(step, shard):
        return loss_of(step, shard) * torch.rand(())

    model, job, loss_of = small_job(reproducible=True)
    job.step(noisy)
    torch.save(job.state_dict(), path := tmp_path / str(rank()))
    job.step(noisy)
    expected = bits(model.parameters())
    dist.destroy_process_group()
    dist.init_process_group("ringlet", store=dist.HashStore(), rank=0, world_size=1)
    model, job, loss_of = small_job(reproducible=True)
    with pytest.raises(ValueError, match=r"the state has \['model'\]"):
        job.load_state_dict({"model": {}})
    job.load_state_dict(torch.load(path))
    job.step(noisy)
    assert (job.steps_done, bits(model.parameters())) == (2, expected)


@on_ranks(2)
def test_ranks_that_differ_are_told_how():
    with pytest.raises(ValueError, match="shards is 4 on rank 0, but 5 on rank 1"):
        small_job(4 + rank())
    model, job, loss_of = small_job()
    model[2].bias.data += rank()
    with pytest.raises(RuntimeError, match=r"2\.bias is not the same on ranks 0 and 1"):
        job.step(loss_of)
    model, job, loss_of = small_job()
    job.load_state_dict(copy.deepcopy(job.state_dict()) | {"steps_done": rank()})
    with pytest.raises(RuntimeError, match="rank 0 is at step 0, but rank 1 at step 1"):
        job.step(loss_of)
    model, job, loss_of = small_job()
    model[0].weight.requires_grad_(rank() == 0), model[0].bias.requires_grad_(rank() == 1)
    with pytest.raises(RuntimeError, match="ranks 0 and 1 differ in which parameters require"):
        job.step(loss_of)
    torch.set_num_threads(1 + rank())
    with pytest.raises(ValueError, match="number of threads is 1 on rank 0, but 2 on rank 1"):
        Elastic(model, torch.optim.SGD(model.parameters()), shards=2, reproducible=True)


@on_ranks(1)
def test_bad_arguments_are_named():
    model = nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters())
    good = {"model": model, "optimizer": optimizer, "shards": 2}
    plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
    for bad, words in [
        ({"shards": 0}, "shards is 0"),
        ({"shards": 2.0}, "shards is 2.0"),
        ({"reproducible": "no"}, "reproducible is 'no'"),
        ({"model": optimizer}, "must be a torch.nn.Module"),
        ({"model": DistributedDataParallel(nn.Linear(2, 2))}, "pass the module inside it"),
        ({"model": nn.Linear(2, 2)}, "a parameter that the model lacks"),
        ({"model": nn.LazyLinear(2)}, "weight is lazy"),
        ({"model": nn.Linear(2, 2, dtype=torch.complex64)}, "weight is torch.complex64"),
        ({"model": nn.ReLU()}, "no parameter that requires a gradient"),
        ({"optimizer": None}, "optimizer is None"),
        ({"optimizer": torch.optim.LBFGS(model.parameters())}, "needs a closure"),
        ({"scheduler": plateau}, "put it in extra_state"),
        ({"before_update": 1.0}, "before_update is 1.0"),
        ({"extra_state": {"seed": model}}, "the name 'seed'"),
        ({"extra_state": {"epoch": 3}}, "epoch is 3, which lacks state_dict"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            Elastic(**good | bad)
    table = nn.Embedding(3, 2, sparse=True)
    job = Elastic(table, torch.optim.SGD(table.parameters()), shards=1)
    with pytest.raises(RuntimeError, match="the gradient of weight is sparse"):
        job.step(lambda step, shard: table(torch.tensor(1)).sum())
    dist.destroy_process_group()
    with pytest.raises(RuntimeError, match=r'init_process_group\("ringlet"\) before'):
        Elastic(**good)

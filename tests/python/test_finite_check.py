"""RINGLET_CHECK=finite in the array API, the backend, the DDP class and an elastic job."""

import math
import os
import pickle
import re
from unittest import mock

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

import ringlet
import ringlet.torch
from communicators import connect
from ranks import await_all, on_ranks, rank
from ringlet import _backend_errors, _errors
from ringlet.torch import DistributedDataParallel
from ringlet.torch._elastic.members import Members, log
from test_elastic import by_hand, expect_weights, small_job
from test_replica_check import join_checking


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 30), nn.Tanh(), nn.Linear(30, 20), nn.Linear(20, 1))


def plant(parameter, element, value, culprit):
    def spoil(gradient):
        gradient = gradient.clone()
        gradient.view(-1)[element] = value if rank() == culprit else 0
        return gradient

    return parameter.register_hook(spoil)


def warnings_logged():
    return mock.patch.object(log, "warning")


def texts(logged):
    return [call.args[0] % call.args[1:] for call in logged.call_args_list]


def test_the_new_results_have_classes_in_both_apis():
    header = (ringlet.include_dir() / "ringlet/ringlet.h").read_text()
    for name, kind in (
        ("NOT_FINITE", ringlet.NotFiniteError),
        ("CORRUPTED", ringlet.CorruptedError),
    ):
        code = getattr(_errors, name)
        assert f"RINGLET_ERROR_{name} = {code}," in header
        assert type(_errors.make_error(code, "", [])) is kind
        error = pickle.loads(pickle.dumps(_backend_errors.make_error(code, "text", [1])))
        assert isinstance(error, kind)
        assert isinstance(error, dist.DistBackendError)
        assert (str(error), error.ranks) == ("text", [1])


@on_ranks(3, join=False)
def test_an_elastic_job_raises_on_every_rank_and_loses_none():
    join_checking("finite")
    for reproducible in (False, True):
        model, job, loss_of = small_job(reproducible=reproducible)

        def spoilt(step, shard, model=model, loss_of=loss_of):
            return loss_of(step, shard) + (model[2].weight[0, 1] * math.inf if shard == 4 else 0)

        pattern = r"shard 4 of step 0, on rank 2, has infinity at element 1 of .* 2\.weight"
        with pytest.raises(ringlet.NotFiniteError, match=pattern) as caught:
            job.step(spoilt)
        assert (caught.value.ranks, job.size, job.steps_done) == ([2], 3, 0)
        with ringlet.label(f"rank {rank()} is not compared"):
            job.step(loss_of)
        expect_weights(model, by_hand(1)[0])


@on_ranks(2, join=False)
def test_an_elastic_job_only_warns_if_asked_to():
    join_checking("finite:warn")
    model, job, loss_of = small_job()
    with warnings_logged() as logged, plant(model[0].bias, 2, math.nan, culprit=1):
        job.step(loss_of)
    expected = "shard 2 of step 0, on rank 1, has NaN at element 2 of the gradient of 0.bias"
    assert texts(logged) == [f"ringlet: {expected}"] * rank()
    assert job.steps_done == 1


@on_ranks(3)
def test_an_elastic_job_repeats_a_step_after_a_damaged_frame_but_not_for_ever():
    model, job, loss_of = small_job()
    all_reduce, faults = Members.all_reduce, [1]

    def damaged(members, tensor):
        if rank() == 1 and faults[0] > 0:
            faults[0] -= 1
            raise _backend_errors.make_error(_errors.CORRUPTED, "a frame was damaged", [0, 1])
        all_reduce(members, tensor)

    with mock.patch.object(Members, "all_reduce", damaged), warnings_logged() as logged:
        job.step(loss_of)
        assert job.size == 3
        assert ["damaged" in each for each in texts(logged)] == [True] * (rank() == 0)
        expect_weights(model, by_hand(1)[0])
        faults[0] = math.inf
        with pytest.raises(dist.DistBackendError, match=r"3 attempts .* no rank lost.* damaged"):
            job.step(loss_of)


@on_ranks(3, join=False)
def test_a_nan_is_an_error_of_its_own_class_that_names_the_rank():
    join_checking("finite")
    array = np.ones(100, np.float32)
    array[37] = math.nan if rank() == 1 else 1
    for call in (connect().all_reduce, dist.all_reduce):
        await_all(call.__module__)
        with pytest.raises(ringlet.NotFiniteError, match=r"rank 1 .* NaN at element 37") as caught:
            call(torch.tensor(array))
        assert list(caught.value.ranks) == [1]
    assert isinstance(caught.value, dist.DistBackendError)


@on_ranks(3, join=False)
def test_the_ddp_class_names_the_parameter():
    join_checking("finite")
    for culprit, name, element, options in (
        (2, "2.weight", 517, {}),
        (0, "3.bias", 0, {"bucket_cap_mb": 0}),
        (1, "0.weight", 119, {"bucket_cap_mb": 0.001, "wire_dtype": torch.bfloat16}),
    ):
        model = DistributedDataParallel(network(), process_group=dist.new_group(), **options)
        model(torch.ones(4)).backward()
        dist.barrier()
        plant(model.module.get_parameter(name), element, math.nan, culprit)
        pattern = f'rank {culprit} .* NaN at element {element} of "{name}"'
        with pytest.raises(ringlet.NotFiniteError, match=pattern) as caught:
            model(torch.ones(4)).backward()
        assert caught.value.ranks == [culprit]


@on_ranks(2, join=False)
def test_under_a_communication_hook_the_rank_with_the_nan_logs_the_parameter():
    join_checking("finite")
    model = DistributedDataParallel(network())
    model.register_comm_hook(None, allreduce_hook)
    plant(model.module[2].bias, 7, -math.inf, culprit=1)
    await_all("the hook is registered")
    with warnings_logged() as logged, pytest.raises(ringlet.NotFiniteError, match="rank 1"):
        model(torch.ones(4)).backward()
    expected = "-infinity at element 7 of the gradient of 2.bias"
    assert [each.endswith(expected) for each in texts(logged)] == [True] * rank()


@on_ranks(2, join=False)
def test_the_form_that_warns_leaves_an_overflow_to_the_loss_scaler(tmp_path):
    with open(tmp_path / f"log {rank()}", "w") as file:
        os.dup2(file.fileno(), 2)
    join_checking("finite:warn")
    model, scaler = DistributedDataParallel(network()), torch.amp.GradScaler("cpu", 1024)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step_changes_weights():
        before = [each.clone() for each in model.parameters()]
        optimizer.zero_grad()
        scaler.scale(model(torch.ones(4) + rank()).square().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        return not all(map(torch.equal, before, model.parameters()))

    assert step_changes_weights()
    with plant(model.module[2].weight, 44, math.inf, culprit=1):
        assert not step_changes_weights()
    assert step_changes_weights()
    assert scaler.get_scale() == 512
    assert all(each.isfinite().all() for each in model.parameters())
    dist.all_reduce(finds := torch.tensor(ringlet.torch.counters(model).non_finite_calls))
    assert finds in (1, 2), finds  # both ranks compute with the element if the plan is direct
    logs = "".join(each.read_text() for each in tmp_path.glob("log *"))
    assert re.search(r'rank 1 .* infinity at element 44 of "2\.weight"', logs)


def sum_sparse_with_a_nan():
    """Rank r has r + 2 rows, and rank 1 a NaN in the third of its own."""
    dense = torch.zeros(9, 4)
    dense[rank() : 2 * rank() + 2] = 1
    dense[3, 1] = math.nan if rank() == 1 else dense[3, 1]
    dist.all_reduce(sparse := dense.to_sparse(1))
    return sparse.to_dense()


@on_ranks(3, join=False)
def test_a_nan_in_a_sparse_tensor_is_traced():
    join_checking("finite")
    dist.all_reduce(torch.eye(3, dtype=torch.int64).to_sparse())
    dist.all_reduce(torch.zeros(3).to_sparse())
    pattern = r"sparse \[9, 4\].*: rank 1 .* has NaN at element 9 of"
    with pytest.raises(ringlet.NotFiniteError, match=pattern) as caught:
        sum_sparse_with_a_nan()
    assert caught.value.ranks == [1]


@on_ranks(3, join=False)
def test_a_sparse_sum_goes_on_if_the_check_only_warns():
    join_checking("finite:warn")
    total = sum_sparse_with_a_nan()
    assert total[:, 0].tolist() == [1, 2, 2, 2, 1, 1, 0, 0, 0]
    assert total.isnan().nonzero().tolist() == [[3, 1]]
    dist.all_reduce(finds := torch.tensor(ringlet.torch.counters().non_finite_calls))
    assert finds > 0

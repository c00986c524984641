"""CUDA tensors in a group that replaces NCCL."""

import multiprocessing
import os
import resource
import signal
import time

import pytest
import torch
import torch.distributed as dist

from gpus import REAL, gpu, on_gpus, up
from ranks import announce, join_as, rank
from test_cuda import hold_back_rank_1, mine, raises, total, warm_up
from values import data, expect_same, poison


def disagree(tensor, async_op=False):
    """The ranks' kernels find this out, and the host does not."""
    operator = [dist.ReduceOp.SUM, dist.ReduceOp.MAX][rank()]
    return dist.all_reduce(tensor, operator, async_op=async_op)


@on_gpus(join=False)
def test_messages_are_bytes_with_no_tags_and_the_watchdog_spoils_no_capture():
    join_as("nccl")
    if rank() == 0:
        dist.send(mine("sent", (4,)), 1, tag=1)
    else:
        dist.recv(received := up(poison((2,), torch.int64)), 0, tag=2)
        expect_same(received, data(("sent", 0), (4,)).view(torch.int64))

    warm_up()
    eager, captured = mine("eager"), mine("captured")

    def body():
        time.sleep(0.05)  # rank 0's watchdog is asking about the eager call meanwhile
        dist.all_reduce(captured, async_op=True).wait()
        announce("captured")

    hold_back_rank_1("captured")
    work = dist.all_reduce(eager, async_op=True)
    replay = gpu().capture(body)
    work.wait()
    replay()
    expect_same([eager, captured], [total("eager"), total("captured")])


@on_gpus(join=False)
def test_a_blocking_wait_raises_the_calls_own_failure():
    join_as("nccl", TORCH_NCCL_BLOCKING_WAIT="1")
    warm_up()
    time.sleep(0.2 * rank())
    with raises("all_reduce"):
        disagree(mine("in"), async_op=True).wait()


@pytest.mark.parametrize("how", ["eagerly", "in a graph"])
@on_gpus(1, join=False)
def test_a_failure_on_the_gpu_that_is_never_collected_ends_the_process(how, tmp_path):
    os.environ["WORLD_SIZE"] = "2"
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    context = multiprocessing.get_context("spawn" if REAL else "fork")
    processes = [context.Process(target=live, args=(each, how, tmp_path)) for each in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    said = (tmp_path / "0").read_text()
    assert processes[0].exitcode == -signal.SIGABRT, said
    assert "has not collected this failure" in said


def live(own_rank, how, folder):
    os.environ["RANK"] = str(own_rank)
    os.dup2(os.open(folder / str(own_rank), os.O_CREAT | os.O_WRONLY), 2)
    join_as("nccl")
    warm_up()
    tensor = mine("in")
    if how == "eagerly":
        hold_back_rank_1()  # its own call may see the failure, and so collect it
        disagree(tensor)
        announce("queued")
    else:
        gpu().capture(lambda: disagree(tensor))()
    time.sleep(60)

"""The counters and the slowest rank, in the array API and behind PyTorch's groups and models."""

import copy
import functools
import os
import re
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn

import ringlet
import ringlet.torch
from communicators import connect, on_bare_ranks, refused
from gpus import on_gpus, up
from ranks import BUILD, announce, await_all, await_event, join_group, new_store, on_ranks, rank
from test_elastic import small_job


def growth(read, action):
    before = read()
    action()
    after = read()
    return after.calls - before.calls, after.bytes - before.bytes


@on_bare_ranks(2)
def test_a_communicator_counts_its_calls_bytes_and_waits():
    comm = connect()
    assert growth(comm.counters, lambda: comm.all_reduce(np.ones(100, np.float32))) == (1, 400)
    assert growth(comm.counters, lambda: comm.all_gather(np.ones(3), np.ones(6))) == (1, 48)

    before = comm.counters()
    request = comm.barrier(async_op=True) if rank() == 0 else None
    if request:
        assert not request.test(0.3)
        announce("rank 0 has waited")
        request.wait()
        after = comm.counters()
        assert isinstance(after, ringlet.Counters)
        assert after.waits[0] == 0
        assert 0.1 < after.waits[1] - before.waits[1] <= after.waited_seconds + 1e-3
        assert after.waited_seconds <= after.seconds + 1e-3
    else:
        await_event("rank 0 has waited")
        comm.barrier()

    await_all("the calls are over")
    comm.abort()
    assert comm.counters().calls == before.calls + 1
    comm.close()
    for method in (comm.counters, comm.slowest):
        with refused("closed", ringlet.UsageError):
            method()


@on_ranks(3)
def test_both_apis_name_the_rank_that_is_always_late():
    comm = ringlet.Communicator.from_process_group()
    assert ringlet.Communicator.alone().slowest() is None
    for call, ask in (
        (comm.all_reduce, comm.slowest),
        (dist.all_reduce, ringlet.torch.slowest),
    ):
        found, agreed = None, torch.zeros(1)
        while not agreed:
            for _ in range(20):
                time.sleep(0.02 if rank() == 1 else 0)
                call(torch.ones(4))
            found = ask()
            call(agreed := torch.tensor([int(found is not None and found.rank == 1)]))
            agreed = agreed == 3
        assert (found.kind, found.rank, found.peer) == ("rank", 1, None)
        assert 0 < found.share <= 1
        assert found.text.startswith("slowest: rank 1")


@on_gpus()
def test_the_status_shows_a_kernels_short_wait(tmp_path):
    words = [BUILD / "src/cli/ringlet", "status", "--watch", "--interval", "30ms", str(os.getpid())]
    values, seen, path = up(torch.zeros(4)), torch.zeros(1), tmp_path / f"status {rank()}"
    dist.all_reduce(values)
    with path.open("w") as output, subprocess.Popen(words, stdout=output) as watcher:
        while not seen:
            # The watchdog would know of a wait of 0.25 s.
            time.sleep(0.2 if rank() == 1 else 0)
            dist.all_reduce(values)
            values.cpu()
            line = r"rank 0 .* a call on its GPU for [\d.]+ s, and waits for rank 1"
            seen += bool(re.search(line, path.read_text()))
            dist.all_reduce(seen)
        watcher.terminate()


@on_bare_ranks(2)
def test_other_threads_run_while_a_stopped_rank_is_asked():
    comm, store = connect(), new_store()
    store.set(f"pid {rank()}", str(os.getpid()))
    comm.barrier()
    if rank() == 0:
        peer, asker, turns = int(store.get("pid 1")), threading.Thread(target=comm.slowest), 0
        os.kill(peer, signal.SIGSTOP)
        tasks = Path(f"/proc/{peer}/task")
        while not all("(stopped)" in each.read_text() for each in tasks.glob("*/status")):
            time.sleep(0.001)
        asker.start()
        while asker.is_alive():
            turns += 1
            time.sleep(0.001)
        os.kill(peer, signal.SIGCONT)
        assert turns > 5
    comm.barrier()


@on_bare_ranks(2)
def test_the_counters_are_those_of_the_communicator_that_carries_the_calls():
    counters = ringlet.torch.counters
    join_group("gloo")
    with pytest.raises(ValueError, match="gloo, not Ringlet"):
        counters()
    with pytest.raises(TypeError, match="no process group"):
        counters("world")
    model = ringlet.torch.DistributedDataParallel(nn.Linear(256, 4, bias=False))
    calls, size = growth(lambda: counters(model), model(torch.ones(256)).sum().backward)
    assert calls == 2  # a bucket, and the end of the pass
    assert 4096 < size < 4096 + 64
    assert counters(copy.deepcopy(model)).calls == counters(model).calls
    dist.destroy_process_group()

    join_group(store=new_store("second"))
    part = dist.new_group([0, 1])
    assert growth(counters, lambda: dist.all_reduce(torch.ones(5))) == (1, 20)
    assert growth(counters, lambda: dist.all_reduce(torch.ones(5), group=part)) == (0, 0)
    stock = nn.parallel.DistributedDataParallel(nn.Linear(2, 2), process_group=part)
    for owner in (part, stock, part._get_backend(torch.device("cpu"))):
        read = functools.partial(counters, owner)
        assert growth(read, lambda: dist.all_reduce(torch.ones(5), group=part)) == (1, 20)
    _, job, loss_of = small_job()
    assert growth(lambda: counters(job), lambda: job.step(loss_of))[0] > 0
    assert growth(counters, lambda: job.step(loss_of)) == (0, 0)

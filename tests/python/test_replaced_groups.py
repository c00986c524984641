"""A group that replaces Gloo or NCCL keeps that backend's variables, habits and errors."""

import multiprocessing
import os
import resource
import signal
import time

import pytest
import torch
import torch.distributed as dist

from ranks import await_all, join_as, join_group, new_store, on_ranks, rank, replace_backends
from values import data, expect_same, poison


@on_ranks(2, join=False)
def test_each_backend_reads_its_own_interface():
    replace_backends()
    del os.environ["RINGLET_SOCKET_IFNAME"]
    for name, other in (("gloo", "nccl"), ("nccl", "gloo")):
        own = f"{name.upper()}_SOCKET_IFNAME"
        os.environ.update({own: "absent0", f"{other.upper()}_SOCKET_IFNAME": "lo"})
        with pytest.raises(dist.DistBackendError, match="absent0"):
            join_group(name, new_store(f"{name} fails"))
        dist.distributed_c10d._world.group_count = 0
        join_group(other, new_store(f"{other} works"))
        dist.destroy_process_group()


@on_ranks(1, join=False)
def test_nccls_file_and_log_apply(tmp_path):
    (tmp_path / "conf").write_text(f"NCCL_DEBUG=INFO\nNCCL_DEBUG_FILE={tmp_path}/log\n")
    join_as("nccl", NCCL_CONF_FILE=str(tmp_path / "conf"))
    assert "provided by Ringlet" in (tmp_path / "log").read_text()
    for name, value in {"NCCL_ALGO": "Rng", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "4"}.items():
        os.environ[name] = value
        with pytest.raises(dist.DistBackendError, match=name):
            dist.new_group()
        dist.new_group(backend="gloo")
        del os.environ[name]


@on_ranks(5, join=False)
def test_the_tree_gives_one_sum_at_every_position_and_length():
    join_as("nccl", NCCL_ALGO="allreduce:tree", RINGLET_ALGO="ring")
    own = [2.0**24, 1.0, -(2.0**24), 3.0, 0.7][rank()]

    def sums(group):
        tensors = [torch.full((length,), own) for length in (1, 33, 100_001)]
        for tensor in tensors:
            group.allreduce([tensor]).wait()
        return torch.cat(tensors).unique().tolist()

    (only,) = sums(dist.group.WORLD)
    assert abs(only - 4.7) < 2
    assert sums(dist.group.WORLD.split_group(list(range(5)))) == [only]
    assert len(sums(dist.new_group(backend="gloo"))) > 1  # the ring's order does show in these


@on_ranks(2, join=False)
def test_a_mismatch_under_nccl_raises_ringlets_error_and_the_process_lives():
    join_as("nccl")
    with pytest.raises(dist.DistBackendError, match=r"float32\[5\]"):
        dist.all_reduce(torch.ones(4 + rank()), async_op=True).wait()
    with pytest.raises(dist.DistBackendError, match=r"float32\[5\]"):
        dist.all_reduce(torch.ones(4))


@on_ranks(2, join=False)
def test_messages_follow_the_backend_that_was_asked_for():
    join_as("cpu:gloo,cuda:nccl")
    peer, nccl = 1 - rank(), dist.new_group(backend="nccl")
    for group, works in ((None, 2), (nccl, 1)):
        received = poison((3,))
        operations = [dist.P2POp(dist.isend, data(rank(), (3,)), peer, group, tag=2)]
        operations.append(dist.P2POp(dist.irecv, received, peer, group, tag=2))
        started = dist.batch_isend_irecv(operations)
        assert [work.wait() for work in started] == [True] * works
        assert group is nccl or started[1]._source_rank() == peer
        expect_same(received, data(peer, (3,)))

    for group, order in ((None, (1, 0)), (nccl, (0, 1))):
        sending = [dist.isend(data(tag, (4,)), peer, group, tag) for tag in (0, 1)]
        for tag, expected in zip((1, 0), order, strict=True):
            dist.recv(received := poison((4,)), peer, group, tag)
            expect_same(received, data(expected, (4,)))
        assert all(work.wait() for work in sending)

    sending = dist.isend(data(rank(), (4,)), peer, nccl)
    dist.recv(received := poison((2,), torch.int64), peer, nccl)
    sending.wait()
    expect_same(received, data(peer, (4,)).view(torch.int64))


@pytest.mark.parametrize(
    ("backend", "mode", "ending", "status"),
    [
        ("nccl", None, "sleep", -signal.SIGABRT),
        ("nccl", "1", "destroy", -signal.SIGABRT),
        ("nccl", "2", "destroy", 0),
        ("nccl", "0", "destroy", 0),
        ("gloo", "1", "destroy", 0),
    ],
)
@on_ranks(1, join=False)
def test_a_failure_that_is_never_collected(backend, mode, ending, status, tmp_path):
    def live(own_rank):
        os.environ["RANK"] = str(own_rank)
        os.dup2(os.open(tmp_path / str(own_rank), os.O_CREAT | os.O_WRONLY), 2)
        join_as(backend, **({"TORCH_NCCL_ASYNC_ERROR_HANDLING": mode} if mode else {}))
        await_all("joined")
        dist.all_reduce(torch.ones(4 + own_rank), async_op=True)
        time.sleep(60) if ending == "sleep" else dist.destroy_process_group()

    os.environ["WORLD_SIZE"] = "2"
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=live, args=(each,)) for each in range(2)]
    for process in processes:
        process.start()
    for each, process in enumerate(processes):
        process.join()
        said = (tmp_path / str(each)).read_text()
        assert process.exitcode == status, said
        assert ("has not collected this failure" in said) == (status != 0)

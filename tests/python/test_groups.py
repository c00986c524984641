"""What Gloo's groups have: splitting, options, timeouts, sequence numbers, the flight recorder."""

import contextlib
import copy
import json
import os
import pickle
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _dump_fr_trace

from ranks import announce, await_event, join_group, new_store, on_ranks, rank
from values import data, expect_same

CPU = torch.device("cpu")


def summed(group):
    group.allreduce([tensor := data(rank(), (5,))]).wait()
    return tensor


def total(ranks):
    return sum(data(each, (5,)) for each in ranks)


@on_ranks(4)
def test_split_group():
    world, half = dist.group.WORLD, [rank() % 2, rank() % 2 + 2]
    options = copy.deepcopy(world._get_backend(CPU).options)
    halves = world.split_group(half, timedelta(seconds=40), options, group_name="one name for both")
    assert (halves.rank(), halves.size()) == (rank() // 2, 2)
    expect_same(summed(halves), total(half))
    options = halves._get_backend(CPU).options
    assert (options._timeout.seconds, options.global_ranks_in_group) == (40, half)

    alone = halves.split_group([1], timedelta(seconds=50))
    assert (alone is None) == (rank() < 2)
    if alone:
        assert alone._get_backend(CPU).options.global_ranks_in_group == [rank()]
    assert options._timeout.seconds == 40
    with pytest.raises(dist.DistBackendError, match="no rank 7"):
        world.split_group([rank(), 7])
    expect_same(summed(world), total(range(4)))


@on_ranks(2)
def test_a_group_can_be_made_of_some_ranks_when_a_device_is_bound():
    dist.group.WORLD.bound_device_id = torch.device("cuda", 0)
    group = dist.new_group([1])
    if rank() == 1:
        expect_same(summed(group), total([1]))


@on_ranks(2)
def test_pytorchs_helper_changes_the_timeout():
    set_timeout = getattr(dist, "set_timeout", None) or dist.distributed_c10d._set_pg_timeout
    for group in (dist.new_group(backend="gloo"), dist.group.WORLD):
        set_timeout(timedelta(milliseconds=100), group)
        assert group._get_backend(CPU).options._timeout == timedelta(milliseconds=100)
    if rank() == 1:
        announce("ready")
        return await_event("timed out")
    await_event("ready")
    with pytest.raises(dist.DistBackendError, match=r"0\.1 s"):
        dist.barrier()
    announce("timed out")


@on_ranks(2)
def test_sequence_numbers_count_the_collectives_that_started():
    world, gloo = dist.group.WORLD, dist.new_group(backend="gloo")
    if hasattr(world, "_set_sequence_number_for_group"):  # the newest releases have none
        world._set_sequence_number_for_group()
    before = [group._get_sequence_number_for_group() for group in (world, gloo)]
    summed(world), summed(world), summed(gloo)
    dist.send(torch.ones(1), 1) if rank() == 0 else dist.recv(torch.ones(1), 0)
    with pytest.raises(dist.DistBackendError):
        dist.all_reduce(torch.ones(1), dist.ReduceOp.BAND)
    after = [group._get_sequence_number_for_group() for group in (world, gloo)]
    assert after == [before[0] + 2, before[1] + 1]


@on_ranks(2)
def test_an_exception_in_a_coalescing_block_starts_nothing_and_ends_the_block():
    for device in (None, CPU):
        dropped = [data(rank(), (5,)), data(rank(), (5,))]
        with pytest.raises(ZeroDivisionError), dist._coalescing_manager(device=device):
            dist.all_reduce(dropped[0])
            if device:
                dist.broadcast(dropped[1], 0)
            raise ZeroDivisionError
        dist.all_reduce(tensor := data(rank(), (5,)))
        expect_same([tensor, *dropped], [total(range(2)), data(rank(), (5,)), data(rank(), (5,))])


@on_ranks(2, join=False)
def test_the_flight_recorder():
    os.environ["TORCH_FR_BUFFER_SIZE"] = "3"
    join_group()
    gloo, c10d = dist.new_group(backend="gloo"), torch._C._distributed_c10d
    dist.barrier()
    dist.all_reduce(torch.ones(2, 3))
    summed(gloo)
    dist.send(torch.ones(4).int(), 1) if rank() == 0 else dist.recv(torch.ones(4).int(), 0)
    if rank() == 1:
        await_event("dumped")
    work = dist.group.WORLD._allgather_base(torch.ones(4), torch.ones(2))
    if rank() == 1:
        return work.wait()
    dump, as_json = pickle.loads(_dump_fr_trace()), json.loads(c10d._dump_fr_trace_json())
    active = pickle.loads(c10d._dump_fr_trace(includeStackTraces=False, onlyActive=True))["entries"]
    announce("dumped")

    first, theirs, *rest = dump["entries"]
    keys = ("profiling_name", "collective_seq_id", "state", "input_sizes", "output_dtypes")
    assert [[entry[key] for key in keys] for entry in (first, *rest)] == [
        ["ringlet:all_reduce", 2, "completed", [[2, 3]], ["Float"]],
        ["ringlet:send 0->1", 2, "completed", [[4]], ["Int"]],
        ["ringlet:all_gather", 3, "scheduled", [[2]], ["Float"]],
    ]
    assert theirs["profiling_name"] == "gloo:all_reduce"
    assert first.keys() == theirs.keys()
    assert "test_the_flight_recorder" in [frame["name"] for frame in first["frames"]]
    assert dump["pg_config"][first["process_group"][0]]["ranks"] == "[0, 1]"
    status = dump["pg_status"][str(first["pg_id"])]
    assert (status["last_enqueued_collective"], status["last_completed_collective"]) == (3, 2)
    assert [entry["output_sizes"] for entry in as_json["entries"]][-1] == [[4]]
    ours = [entry for entry in active if entry["pg_id"] == first["pg_id"]]
    assert [("frames" in entry, entry["collective_seq_id"]) for entry in ours] == [(False, 3)]


@pytest.mark.skipif(
    not hasattr(dist.distributed_c10d, "_FR_SELF_RECORDING_BACKENDS"),
    reason="this PyTorch has one flight recorder for all backends",
)
@on_ranks(2)
def test_a_dump_for_one_backend_has_each_of_its_calls_once():
    summed(dist.group.WORLD), summed(dist.new_group(backend="gloo"))
    for backend in ("ringlet", "gloo"):
        entries = pickle.loads(_dump_fr_trace(backend=backend))["entries"]
        assert [entry["profiling_name"] for entry in entries] == [f"{backend}:all_reduce"]


@on_ranks(1, join=False)
def test_a_malformed_address_is_named_at_once():
    os.environ["MASTER_PORT"] = "29500"
    for address in (" 127.0.0.1", "[::1]", "localhost:29500", "tcp://localhost", "'localhost'"):
        os.environ["MASTER_ADDR"] = address
        with pytest.raises(ValueError, match=r"MASTER_ADDR is .* must be a host name"):
            dist.init_process_group("ringlet", rank=1, world_size=2, timeout=timedelta(seconds=1))
    with pytest.raises(ValueError, match=r"the host in .* must be a host name"):
        dist.init_process_group("ringlet", "tcp://localhost :29500", timedelta(seconds=1), 2, 1)


@on_ranks(2, join=False, dying=[0])
def test_a_store_that_a_killed_job_left_is_named():
    store = new_store()
    if rank() == 0:
        store.set("any", "key")  # makes the file
        threading.Thread(target=join_group, daemon=True).start()
        while b"ringlet/group 0/id" not in Path(store.path).read_bytes():
            time.sleep(0.01)
        store.set("doomed", str(os.getpid()))
        os._exit(1)
    doomed = Path(f"/proc/{int(store.get('doomed'))}/fd")
    with contextlib.suppress(OSError):
        while any(doomed.iterdir()):
            time.sleep(0.01)
    with pytest.raises(dist.DistBackendError, match=r"earlier job .* delete the store"):
        join_group(seconds=1)

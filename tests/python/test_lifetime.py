"""Making and ending groups and processes."""

import os
import textwrap

import pytest
import torch
import torch.distributed as dist

from ranks import announce, await_event, join_group, new_store, on_ranks, python, rank
from values import data, expect_same, strided


def check_sum(members, group=None):
    tensor = data(rank(), (7,))
    dist.all_reduce(tensor, group=group)
    expect_same(tensor, sum(data(member, (7,)) for member in members))


@on_ranks(1)
def test_names():
    assert dist.get_backend() == "ringlet"
    assert dist.group.WORLD._get_backend(torch.device("cpu")).name() == "ringlet"


@on_ranks(3)
def test_subgroups():
    for members in ([0, 2], [1, 2], [1], [0, 1, 2]):
        group = dist.new_group(members)
        if rank() in members:
            check_sum(members, group)
            tensor = data(rank(), (7,))
            dist.broadcast(tensor, members[-1], group)
            expect_same(tensor, data(members[-1], (7,)))
            dist.destroy_process_group(group)
    check_sum(range(3))


@on_ranks(2, join=False)
def test_beside_gloo_and_for_the_cpu_alone():
    join_group("gloo")
    check_sum(range(2), dist.new_group(backend="cpu:ringlet"))
    check_sum(range(2))


@on_ranks(3, join=False)
def test_one_store_serves_many_groups_of_changing_size():
    store = new_store()
    for round_, ranks in enumerate([3, 3, 2, 1, 3, 3]):
        if rank() < ranks:
            dist.init_process_group("ringlet", store=store, rank=rank(), world_size=ranks)
            check_sum(range(ranks))
            dist.destroy_process_group()
            announce(f"round {round_}")
        else:
            await_event(f"round {round_}")


@on_ranks(2, join=False)
def test_groups_leave_no_threads_or_descriptors():
    def cycle():
        join_group(store=store)
        work = dist.all_reduce(torch.zeros(100_000), async_op=True)
        work.get_future().wait()
        dist.destroy_process_group()
        kept.append(work)

    def census():
        return len(os.listdir("/proc/self/task")) + len(os.listdir("/proc/self/fd"))

    store, kept = new_store(), []
    cycle()
    before = census()
    for _ in range(10):
        cycle()
    assert census() - before < 5  # a thread that has been joined lingers in /proc for a moment


@on_ranks(2)
def test_destroy_completes_collectives_and_refuses_later_calls():
    group = dist.group.WORLD
    tensor = strided(data(rank(), (5, 7)))
    dist.all_reduce(tensor, async_op=True)
    dist.destroy_process_group()
    expect_same(tensor, data(0, (5, 7)) + data(1, (5, 7)))
    with pytest.raises(dist.DistBackendError, match="has been destroyed"):
        group.allreduce([tensor])


@on_ranks(2)
def test_destroy_gives_up_on_an_unanswered_receive():
    if rank() == 1:
        await_event("destroyed")
        return
    work = dist.irecv(torch.zeros(1), 1)
    dist.destroy_process_group()
    announce("destroyed")
    with pytest.raises(dist.DistBackendError, match="destroyed before a message matched"):
        work.wait()


@on_ranks(2)
def test_aborting_all_groups_allows_a_new_start():
    announce(f"joined {rank()}")
    await_event(f"joined {1 - rank()}")
    dist.distributed_c10d._abort_process_group()
    join_group()
    check_sum(range(2))


def test_exit_without_destroy_is_quiet(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        textwrap.dedent("""
            import gc, os, sys, torch, torch.distributed as dist
            gc.freeze()  # or collecting PyTorch's objects takes most of each exit

            def run(rank):
                store = dist.FileStore(f"{sys.argv[1]}/{pending}", -1)
                dist.init_process_group("ringlet", store=store, rank=rank, world_size=2)
                assert os.waitpid(os.fork() or sys.exit(), 0)[1] == 0
                future = dist.all_reduce(torch.tensor([rank + 1]), async_op=True).get_future()
                os.write(1, b"%d" % future.then(lambda done: done.value()[0].item()).wait())
                if pending:
                    dist.irecv(torch.zeros(1), tag=9).get_future().then(id)
                sys.exit()

            for pending in (False, True):
                for pid in [os.fork() or run(rank) for rank in range(2)]:
                    assert os.waitpid(pid, 0)[1] == 0
        """)
    )
    result = python("-W", "ignore::DeprecationWarning", script, tmp_path)
    assert (result.stdout, result.stderr) == ("33" * 2, "")


def test_exit_in_any_order_is_quiet(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        textwrap.dedent("""
            import gc, os, sys, torch, torch.distributed as dist
            gc.freeze()  # or collecting PyTorch's objects takes most of each exit

            def run(rank, gate):
                store = dist.FileStore(f"{sys.argv[1]}/{order}", -1)
                dist.init_process_group("ringlet", store=store, rank=rank, world_size=3)
                dist.all_reduce(tensor := torch.tensor([rank + 1]))
                os.read(gate, 1)
                if rank in destroying:
                    dist.destroy_process_group()
                os.write(1, b"%d" % tensor.item())
                sys.exit()

            cases = {(0, 1, 2): [], (2, 1, 0): [], (0, 2, 1): [0, 1, 2], (1, 0, 2): [0]}
            for order, destroying in cases.items():
                gates, pids = [os.pipe() for _ in order], []
                for rank in range(3):
                    pids.append(os.fork() or run(rank, gates[rank][0]))
                for rank in order:
                    os.write(gates[rank][1], b"x")
                    assert os.waitpid(pids[rank], 0)[1] == 0
        """)
    )
    result = python("-W", "ignore::DeprecationWarning", script, tmp_path)
    assert (result.stdout, result.stderr) == ("666" * 4, "")

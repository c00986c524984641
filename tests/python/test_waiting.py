"""Receives that nobody waits for, dropped handles, and Ctrl-C."""

import os
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

from ranks import announce, await_event, on_ranks, rank
from values import data, expect_same, poison


def threads():
    return len(os.listdir("/proc/self/task"))


def interrupt_soon():
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()


@on_ranks(2)
def test_a_receive_is_timed_from_its_wait():
    dist.barrier()
    if rank() == 1:
        await_event("outlasted")
        dist.send(data("late", (3,)), 0)
        return await_event("timed out")
    dist.group.WORLD.set_timeout(timedelta(milliseconds=200))
    early = dist.irecv(message := poison((3,)), 1)
    (never,) = dist.batch_isend_irecv([dist.P2POp(dist.irecv, poison((3,)), 1, tag=1)])
    time.sleep(0.6)
    assert not early.is_completed()
    announce("outlasted")
    while not early.is_completed():
        time.sleep(0.01)
    expect_same(message, data("late", (3,)))
    with pytest.raises(dist.DistBackendError, match=r"(?i)timed? ?out"):
        never.wait()
    announce("timed out")


@on_ranks(3)
def test_a_receive_that_nobody_waits_for_fails_nobody_when_a_rank_leaves():
    dist.irecv(poison((3,)), (rank() + 1) % 3, tag=9)
    dist.barrier()
    if rank() == 2:
        dist.destroy_process_group()
        return announce("left")
    await_event("left")
    time.sleep(0.2)  # for a failure to spread
    sending = dist.isend(data(rank(), (3,)), 1 - rank())
    dist.recv(message := poison((3,)), 1 - rank())
    sending.wait()
    expect_same(message, data(1 - rank(), (3,)))


@on_ranks(2)
def test_dropped_handles_and_futures_cost_no_thread():
    shape, count = (20_000,), 100
    dist.all_reduce(torch.zeros(1), async_op=True).wait()
    if rank() == 1:
        await_event("counted")
        for index in range(count):
            dist.recv(message := poison(shape), 0)
            expect_same(message, data(index, shape))
            dist.send(data(index, (1,)), 0)
        return
    before, futures = threads(), []
    for index in range(count):
        dist.isend(data(index, shape), 1)
        futures.append(dist.irecv(poison((1,)), 1).get_future())
    assert threads() - before <= 2
    announce("counted")
    expect_same([future.wait()[0] for future in futures], [data(i, (1,)) for i in range(count)])


@on_ranks(2)
def test_ctrl_c_interrupts_a_wait_and_the_call_goes_on():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if rank() == 1:
        await_event("interrupted")
    work = dist.all_reduce(tensor := data(rank(), (3,)), async_op=True)
    if rank() == 0:
        with pytest.raises(KeyboardInterrupt):
            interrupt_soon()
            work.wait()
        announce("interrupted")
    work.wait()
    expect_same(tensor, data(0, (3,)) + data(1, (3,)))


@pytest.mark.parametrize("coalesced", [False, True])
@on_ranks(2)
def test_ctrl_c_ends_a_blocking_call_and_the_other_rank_hears_of_it(coalesced):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    dist.barrier()
    if rank() == 0:
        began = time.monotonic()
        with pytest.raises(KeyboardInterrupt):
            interrupt_soon()
            if not coalesced:
                dist.all_reduce(torch.zeros(3))
            with dist._coalescing_manager():
                dist.all_reduce(torch.zeros(3))
                dist.all_reduce(torch.zeros(4))
        assert time.monotonic() - began < 15  # the group's timeout is 30
        announce("interrupted")
    await_event("interrupted")
    with pytest.raises(dist.DistBackendError, match="rank 0"):
        dist.barrier()


@on_ranks(2)
def test_a_handler_of_the_programs_own_runs_after_a_blocking_call():
    def handler(*_):
        dist.all_reduce(later)

    first, later = data(("first", rank()), (3,)), data(("later", rank()), (3,))
    if rank() == 0:
        signal.signal(signal.SIGINT, handler)
        interrupt_soon()
        threading.Timer(0.5, announce, ["signalled"]).start()
        dist.all_reduce(first)
    else:
        await_event("signalled")
        dist.all_reduce(first)
        handler()
    expect_same(later, data(("later", 0), (3,)) + data(("later", 1), (3,)))

"""The array API: messages, requests, asyncio and groups."""

import asyncio
import gc
import threading
import weakref

import numpy as np
import pytest

import ringlet
from communicators import connect, expect, mine, on_bare_ranks, poisoned, refused, total, values
from ranks import announce, await_event, rank, size


@on_bare_ranks(2)
def test_messages_are_matched_by_tag_and_report_their_status():
    comm = connect()
    if rank() == 1:
        sends = [comm.send(values("a", tag, 5), 0, tag=tag, async_op=True) for tag in range(1, 5)]
        for request in sends:
            request.wait()
        with refused("only a receive", ringlet.UsageError):
            _ = sends[0].status
        return comm.barrier()
    out = poisoned(5)
    assert comm.recv(out, 1, tag=2).status == (1, 2, 5)
    expect(out, values("a", 2, 5))
    assert comm.recv(out, None, tag=None).status == (1, 1, 5)
    expect(out, values("a", 1, 5))
    status = comm.recv(out := poisoned(8), 1, tag=3, allow_short=True).status
    assert status == ringlet.Status(peer=1, tag=3, size=5)
    expect(out, np.concatenate([values("a", 3, 5), poisoned(3)]))
    with refused("rank 1 sent 5 elements, but array has 8", ringlet.MismatchError) as caught:
        comm.recv(poisoned(8), None, tag=4)
    assert caught.value.ranks == (0, 1)
    comm.barrier()


@on_bare_ranks(2)
def test_a_pending_call_holds_its_array_and_a_complete_one_lets_go():
    comm = connect()
    if rank() == 1:
        await_event("pending")
        comm.all_reduce(mine("a", 100_000))
        return comm.all_reduce(mine("b", 3))
    data = mine("a", 100_000)
    alive = weakref.ref(data)
    comm.all_reduce(data, async_op=True)
    request = comm.all_reduce(second := mine("b", 3), async_op=True)
    del data
    gc.collect()
    assert alive() is not None
    assert not request.test()
    assert not request.test(0.01)
    announce("pending")
    request.wait()
    expect(second, total("b", 3))
    comm.close()
    assert alive() is None


def test_dropped_requests_do_not_pile_up_behind_a_waiting_receive():
    with ringlet.Communicator.alone() as comm:
        waiting = comm.recv(np.zeros(1), 0, async_op=True)
        arrays = []
        for _ in range(300):
            comm.all_reduce(data := np.zeros(1), async_op=True)
            comm.barrier()
            arrays.append(weakref.ref(data))
        assert sum(each() is not None for each in arrays) < 50
        comm.send(np.ones(1), 0)
        waiting.wait()


@on_bare_ranks(2)
def test_the_loop_runs_while_requests_are_awaited():
    comm = connect()
    arrays = [mine(str(index), 50) for index in range(100)]

    async def main():
        if rank() == 1:
            await_event("the loop ran")
        requests = [comm.all_reduce(data, async_op=True) for data in arrays]
        if rank() == 0:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(requests[0], 0.01)  # which cancels only the wait
            asyncio.get_running_loop().call_later(0.01, announce, "the loop ran")
        await asyncio.gather(*requests)
        await comm.barrier()
        assert threading.active_count() == 1

    asyncio.run(main())
    for index, data in enumerate(arrays):
        expect(data, total(str(index), 50))


@on_bare_ranks(2)
def test_await_raises_the_calls_error():
    comm = connect()

    async def main():
        await comm.all_reduce(np.zeros(2 + rank()), async_op=True)

    with refused("differs", ringlet.MismatchError):
        asyncio.run(main())


@on_bare_ranks()
def test_a_group_swaps_large_messages_across_communicators():
    first, second, n = connect(), connect("second"), 3_000_000
    left, right = (rank() - 1) % size(), (rank() + 1) % size()
    with ringlet.group():
        first.send(mine("a", n), right)
        received = first.recv(out := poisoned(n), left)
        with ringlet.group():
            later = second.all_reduce(data := mine("b", 7), async_op=True)
        with refused("starts only when its group ends", ringlet.UsageError):
            later.wait()
    expect(out, values("a", left, n))
    assert received.status == (left, 0, n)
    later.wait()
    expect(data, total("b", 7))


def doubling(comm, data, **options):
    return comm.all_reduce(data, op="premul_sum", scale=2, **options)


def test_a_block_that_raises_starts_none_of_its_calls():
    comm, kept, dropped = ringlet.Communicator.alone(), np.ones(2), np.ones(2)
    with ringlet.group():
        doubling(comm, kept)
        with pytest.raises(KeyError), ringlet.group():
            request = doubling(comm, dropped, async_op=True)
            raise KeyError
    with pytest.raises(KeyError), ringlet.group():
        doubling(comm, dropped)
        raise KeyError
    with refused("no call of the group started"), ringlet.group():
        doubling(comm, dropped)
        comm.all_reduce(np.ones(2), op="bit_and")
    with refused("cancelled", ringlet.UsageError):
        request.wait()
    assert (kept.tolist(), dropped.tolist()) == ([2, 2], [1, 1])


def test_a_group_takes_no_call_of_a_task_or_a_thread_that_began_inside_it():
    comm = ringlet.Communicator.alone()

    def doubled():
        doubling(comm, data := np.ones(1))
        return data[0]

    async def task():
        return doubled()

    async def main():
        with ringlet.group():
            return doubled(), await asyncio.create_task(task()), await asyncio.to_thread(doubled)

    assert asyncio.run(main()) == (1, 2, 2)


def test_ranks_can_be_threads_because_the_gil_is_free():
    meeting, results = ringlet.create_id(), {}

    def be_rank(own):
        with ringlet.Communicator(meeting, own, 3, timeout=60) as comm:
            comm.all_reduce(data := np.array([own + 1]))
            comm.all_reduce(data, async_op=True).wait()
            with ringlet.group():
                comm.all_reduce(data)
            results[own] = data[0]

    threads = [threading.Thread(target=be_rank, args=(own,)) for own in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == dict.fromkeys(range(3), 54)

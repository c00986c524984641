"""The array API: errors, signals, and how a communicator ends."""

import copy
import os
import pickle
import signal
import socket
import threading

import numpy as np
import pytest

import ringlet
from communicators import connect, expect, mine, on_bare_ranks, refused, shared_id, total
from ranks import announce, await_all, await_event, python, rank


def signal_soon():
    """Raises KeyboardInterrupt, as Ctrl-C does."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.3)


def signal_inside_a_call(comm, handler):
    """Signals until one comes during a blocking call, which is when the communicator is refused."""

    def handle(*arguments):
        try:
            comm.host_index(0)
        except ringlet.UsageError:
            signal.setitimer(signal.ITIMER_REAL, 0)
            handler(*arguments)

    signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)


@on_bare_ranks(2)
def test_labels_that_differ_are_named_and_the_error_sticks():
    comm = connect()
    await_all("connected")
    with refused("(?s)encoder.*decoder", ringlet.MismatchError) as caught:
        comm.all_reduce(np.zeros(3), label=["encoder", "decoder"][rank()])
    assert caught.value.ranks == (0, 1)
    with pytest.raises(ringlet.MismatchError):
        comm.check()
    copied = pickle.loads(pickle.dumps(caught.value))
    assert (type(copied), copied.ranks) == (ringlet.MismatchError, (0, 1))


@on_bare_ranks(dying=[1])
def test_a_dead_rank_is_named_and_the_others_carry_on():
    comm = connect()
    await_all("connected")
    if rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(ringlet.PeerError) as caught:
        comm.all_reduce(np.zeros(3))
    assert caught.value.ranks == (1,)
    comm.shrink(caught.value.ranks).all_reduce(data := np.array([rank() + 1]))
    assert data[0] == 4


@on_bare_ranks(2)
def test_a_timeout_names_the_rank_that_is_late():
    comm = connect()
    await_all("connected")
    if rank() == 1:
        return await_event("timed out")
    with pytest.raises(TimeoutError) as caught:
        comm.barrier(timeout=0.2)
    announce("timed out")
    assert isinstance(caught.value, ringlet.TimeoutError)
    assert caught.value.ranks == (1,)


@pytest.mark.parametrize("how", ["call", "group", "handler", "thread"])
@on_bare_ranks(2)
def test_a_blocked_call_is_ended_by_ctrl_c_or_an_abort(how):
    comm = connect()
    await_all("connected")
    if rank() == 1:
        with pytest.raises(ringlet.AbortedError) as caught:
            comm.recv(np.zeros(1), 0)
        assert caught.value.ranks == (0,)
        return announce("told")
    expected = ringlet.AbortedError if how in ("handler", "thread") else KeyboardInterrupt
    with pytest.raises(expected):
        if how == "thread":
            threading.Timer(0.1, comm.abort, ["enough"]).start()
        elif how == "handler":
            signal_inside_a_call(comm, lambda *_: comm.abort("enough"))
        else:
            signal_inside_a_call(comm, signal.default_int_handler)
        if how == "group":
            with ringlet.group():
                comm.barrier()
        else:
            comm.barrier()
    await_event("told")


@on_bare_ranks(2)
def test_a_call_goes_on_after_ctrl_c_in_wait_and_after_a_handler_that_returns():
    comm = connect()
    if rank() == 1:
        for event in ("interrupted", "handled"):
            await_event(event)
            comm.all_reduce(mine(event, 4))
        return
    request = comm.all_reduce(data := mine("interrupted", 4), async_op=True)
    with pytest.raises(KeyboardInterrupt):
        signal_soon()
        request.wait()
    announce("interrupted")
    request.wait()
    expect(data, total("interrupted", 4))

    signal_inside_a_call(comm, lambda *_: announce("handled"))
    comm.all_reduce(data := mine("handled", 4))
    expect(data, total("handled", 4))


@on_bare_ranks(1)
def test_ctrl_c_ends_a_set_up():
    with pytest.raises(KeyboardInterrupt):
        signal_soon()
        ringlet.Communicator(shared_id(), 0, 2, timeout=1000)


@on_bare_ranks(2)
def test_ranks_meet_at_an_address():
    with socket.socket() as held:  # so that nothing else takes the port
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        connect().broadcast(port := np.array(held.getsockname()[1]))
        comm = ringlet.Communicator.at(f"127.0.0.1:{port}", rank(), 2, name="named", timeout=60)
    comm.all_reduce(data := mine("a", 3))
    expect(data, total("a", 3))


@on_bare_ranks(2)
def test_close_waits_for_pending_calls():
    with connect() as comm:
        if rank() == 1:
            await_event("pending")
        request = comm.all_reduce(data := mine("a", 9), async_op=True)
        announce("pending")
    assert request.test()
    expect(data, total("a", 9))
    comm.close()
    with refused("has been closed", ringlet.UsageError):
        comm.barrier()


def test_an_exception_in_with_does_not_wait_for_ever():
    with pytest.raises(KeyError), ringlet.Communicator.alone(timeout=1000) as comm:
        request = comm.recv(np.zeros(1), 0, async_op=True)
        raise KeyError
    with refused("closed with calls pending", ringlet.AbortedError):
        request.wait()


def test_a_communicator_is_neither_copied_nor_pickled():
    comm = ringlet.Communicator.alone()
    assert copy.deepcopy({"model": comm})["model"] is comm
    with refused("cannot be pickled", TypeError):
        pickle.dumps(comm)


def test_exit_is_clean_with_a_forked_child_a_blocked_thread_and_a_pending_call():
    code = """
import array, contextlib, os, sys, threading, warnings, ringlet
warnings.simplefilter("ignore", DeprecationWarning)
comm = ringlet.Communicator.alone(timeout=1000, settings={"RINGLET_LOG": "off"})
request = comm.recv(array.array("i", [0]), 0, async_op=True)
if os.fork() == 0:
    try:
        comm.barrier()
    except ringlet.UsageError as error:
        print(error)
    sys.exit()
assert os.wait()[1] == 0
def block():
    with contextlib.suppress(ringlet.Error):
        comm.recv(array.array("i", [0]), 0, tag=1)
threading.Thread(target=block, daemon=True).start()
"""
    result = python("-X", "dev", "-c", code)
    assert "a forked child cannot use its parent's communicator" in result.stdout
    assert result.stderr == ""

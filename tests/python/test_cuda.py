"""CUDA tensors: values, stream order, the allocator, graphs and failures.

To catch a call while it is pending, rank 1 holds back until rank 0 announces. Meanwhile rank 0 only
copies, since the first launch of one of PyTorch's kernels could wait for Ringlet's.
"""

import json
import sys
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import ReduceOp
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

from gpus import gpu, needs_a_real_gpu, on_gpus, up
from ranks import announce, await_event, python, rank, size
from ringlet._extension import load
from ringlet.torch import DistributedDataParallel
from test_training import EXAMPLE
from values import data, expect_same, poison

SHAPE = (5, 7)


def raises(pattern):
    return pytest.raises(dist.DistBackendError, match=pattern)


def mine(key, shape=SHAPE):
    return up(data((key, rank()), shape))


def everyones(key, shape=SHAPE):
    return [data((key, peer), shape) for peer in range(size())]


def total(key, shape=SHAPE):
    return sum(everyones(key, shape))


def up_strided(tensor):
    return up(poison((*tensor.shape, 2), tensor.dtype))[..., 1].copy_(tensor)


def warm_up(group=None):
    """A first use waits for the other ranks; later ones must not."""
    dist.all_reduce(mine("warm"), group=group)
    dist.barrier(group)


def hold_back_rank_1(event="queued"):
    if rank() == 1:
        await_event(event)


def check_collectives(async_op, place, shape):
    def call(function, *arguments, **options):
        work = function(*arguments, **options, async_op=async_op)
        assert (work is not None) == async_op
        if async_op:
            work.wait()

    def blank(blocks=None):
        return place(poison(shape if blocks is None else (blocks, *shape)))

    me, ranks, root = rank(), range(size()), size() - 1
    inputs = everyones("in", shape)
    blocks = everyones("blocks", (size(), *shape))

    call(dist.all_reduce, tensor := place(inputs[me]))
    expect_same(tensor, sum(inputs))
    call(dist.all_reduce, tensor := place(inputs[me]), ReduceOp.MAX)
    expect_same(tensor, torch.stack(inputs).amax(0))
    call(dist.reduce, tensor := place(inputs[me]), root)
    expect_same(tensor, sum(inputs) if me == root else inputs[me])
    call(dist.broadcast, tensor := place(inputs[me]), root)
    expect_same(tensor, inputs[root])

    call(dist.all_gather, tensors := [blank() for _ in ranks], place(inputs[me]))
    expect_same(tensors, inputs)
    call(dist.all_gather_into_tensor, tensor := blank(size()), place(inputs[me]))
    expect_same(tensor, torch.stack(inputs))
    tensors = [blank() for _ in ranks] if me == root else None
    call(dist.gather, place(inputs[me]), tensors, root)
    if me == root:
        expect_same(tensors, inputs)
    call(dist.scatter, tensor := blank(), list(map(place, inputs)) if me == root else None, root)
    expect_same(tensor, inputs[me])

    call(dist.reduce_scatter, tensor := blank(), list(map(place, blocks[me])))
    expect_same(tensor, sum(blocks)[me])
    call(dist.reduce_scatter_tensor, tensor := blank(), place(blocks[me]))
    expect_same(tensor, sum(blocks)[me])
    call(dist.all_to_all, tensors := [blank() for _ in ranks], list(map(place, blocks[me])))
    expect_same(tensors, [blocks[peer][me] for peer in ranks])
    call(dist.all_to_all_single, tensor := blank(size()), place(blocks[me]))
    expect_same(tensor, torch.stack([blocks[peer][me] for peer in ranks]))


@pytest.mark.parametrize("async_op", [False, True])
@on_gpus(3)
def test_every_collective(async_op):
    for place, shape in [(up, (0,)), (up, SHAPE), (up_strided, (2, 3)), (up, (70_001,))]:
        check_collectives(async_op, place, shape)


@on_gpus()
def test_types_and_uneven_blocks():
    for dtype in (torch.int64, torch.float64, torch.complex64, torch.float16, torch.bfloat16):
        inputs = [data(peer, SHAPE, torch.int32).remainder(100).to(dtype) for peer in range(2)]
        dist.all_reduce(tensor := up(inputs[rank()]))
        expect_same(tensor, inputs[0] + inputs[1])
    dist.all_reduce(tensor := mine("mean"), ReduceOp.AVG)
    expect_same(tensor, total("mean") / 2)
    uneven = [data(peer, (9 * peer,)) for peer in range(2)]
    dist.all_gather(tensors := [up(poison(block.shape)) for block in uneven], up(uneven[rank()]))
    expect_same(tensors, uneven)


@on_gpus()
def test_one_group_serves_both_kinds_of_tensor():
    tensors = [mine(0), data((1, rank()), SHAPE), mine(2), data((3, rank()), SHAPE)]
    for work in [dist.all_reduce(tensor, async_op=True) for tensor in tensors]:
        work.wait()
    expect_same(tensors, [total(key) for key in range(4)])


@on_gpus()
def test_the_current_device_is_left_alone():
    dist.all_reduce(tensor := mine("in"))
    dist.all_reduce(tensor, async_op=True).wait()
    dist.all_reduce(mine("dropped"), async_op=True)
    dist.barrier()
    expect_same(tensor, 2 * total("in"))
    dist.destroy_process_group()
    assert gpu().current_device() == 0
    assert gpu().has_context(0) == (gpu().device.index == 0)


@on_gpus()
def test_a_first_use_waits_without_the_gil():
    tensor, received, peer = mine("in"), up(poison(SHAPE)), 1 - rank()
    batch = [dist.P2POp(dist.isend, tensor, peer), dist.P2POp(dist.irecv, received, peer)]
    for event, call in {
        "batch": lambda: dist.batch_isend_irecv(batch)[0].wait(),
        "collective": lambda: dist.all_reduce(tensor),
    }.items():
        if rank() == 0:
            threading.Timer(0.2, announce, [event]).start()
        hold_back_rank_1(event)
        call()
    expect_same([received, tensor], [data(("in", peer), SHAPE), total("in")])


@pytest.mark.parametrize("how", ["in line", "work", "future", "callback"])
@on_gpus()
def test_the_stream_waits_and_the_host_does_not(how):
    warm_up()
    with gpu().new_stream():
        tensor, copy = mine("in"), up(poison(SHAPE))
        hold_back_rank_1()
        work = dist.all_reduce(tensor, async_op=how != "in line")
        if how == "work":
            work.wait()
        elif how == "future":
            assert work.get_future().done()
            work.get_future().wait()
        if how == "callback":
            work.get_future().then(lambda future: copy.copy_(future.value()[0])).wait()
        else:
            copy.copy_(tensor)
        if rank() == 0:
            assert work is None or not work.is_completed()
            time.sleep(0.1)  # for a copy that is not held back to go wrong
            announce("queued")
        expect_same(copy, total("in"))
        assert work is None or work.is_completed()


@on_gpus()
def test_an_asynchronous_call_follows_the_current_stream_but_does_not_hold_it():
    other = dist.new_group()
    warm_up()
    warm_up(other)
    first, second, bystander = mine("in"), up(poison(SHAPE)), mine("by")
    hold_back_rank_1()
    early = dist.all_reduce(first, group=other, async_op=True)
    expect_same(bystander, data(("by", rank()), SHAPE))
    early.wait()
    second.copy_(first)
    late = dist.all_reduce(second, async_op=True)
    announce("queued")
    late.wait()
    expect_same(second, 2 * total("in"))


@pytest.mark.parametrize("how", ["dropped", "kept", "waited for elsewhere"])
@on_gpus()
def test_the_allocator_does_not_reuse_a_pending_calls_memory(how):
    warm_up()
    dist.all_gather([mine(0), mine(1)], mine(2))
    outputs = [up(poison(SHAPE)) for _ in range(2)]
    hold_back_rank_1()
    work = dist.all_gather(outputs, mine("in"), async_op=True)  # the output has a flat copy
    if how == "waited for elsewhere":
        with gpu().new_stream():
            work.wait()
    if how != "kept":
        del work
    shapes = [SHAPE, (2, *SHAPE)] * 4
    newcomers = [up(poison(shape)) for shape in shapes]
    announce("queued")
    dist.barrier()
    expect_same(outputs, everyones("in"))
    expect_same(newcomers, [poison(shape) for shape in shapes])


@on_gpus()
def test_waiting_gives_the_memory_back_at_once():
    dist.all_gather_into_tensor(output := up(poison((10, 7))), warm := mine("warm"))
    tensor = mine("in")
    address = tensor.data_ptr()
    hold_back_rank_1()
    work = dist.all_gather_into_tensor(output, tensor, async_op=True)
    del tensor
    work.wait()
    assert torch.empty(SHAPE, device=warm.device).data_ptr() == address
    announce("queued")
    expect_same(output, torch.cat(everyones("in")))


@on_gpus(3)
def test_messages_and_coalesced_calls():
    shape = (600_001,)  # too large to be sent before it is received
    peers = [(rank() + 1) % size(), (rank() - 1) % size(), rank()]
    received = [up(poison(shape)) for _ in peers]
    operations = [dist.P2POp(dist.isend, mine(peer, shape), peer) for peer in peers]
    operations += [dist.P2POp(dist.irecv, *pair) for pair in zip(received, peers, strict=True)]
    (work,) = dist.batch_isend_irecv(operations)
    work.wait()
    expect_same(received, [data((rank(), peer), shape) for peer in peers])

    if rank() == 0:
        dist.send(up_strided(data("sent", SHAPE)), 1, tag=3)
    elif rank() == 1:
        tensor = up_strided(poison(SHAPE))
        assert dist.recv(tensor, 0, tag=3) == 0
        expect_same(tensor, data("sent", SHAPE))

    tensors = [mine(key) for key in range(3)]
    with dist._coalescing_manager(device=gpu().device, async_ops=True) as manager:
        dist.all_reduce(tensors[0])
        dist.broadcast(tensors[1], 2)
        dist.all_reduce(tensors[2])
    manager.wait()
    expect_same(tensors, [total(0), data((1, 2), SHAPE), total(2)])


@pytest.mark.parametrize("batched", [False, True])
@on_gpus(3)
def test_a_pending_receive_holds_up_no_send_and_no_collective(batched):
    """Around a ring, each rank posts its receive first, as the stages of a pipeline do."""
    shape = (3_000_001,)  # larger than the rings
    before, after = (rank() - 1) % 3, (rank() + 1) % 3

    def start(*operation):
        if batched:
            return dist.batch_isend_irecv([dist.P2POp(*operation)])[0]
        return operation[0](*operation[1:])

    warm_up()
    first_uses = [dist.P2POp(dist.isend, mine(0), after), dist.P2POp(dist.irecv, mine(1), before)]
    dist.batch_isend_irecv(first_uses)[0].wait()
    sent, received, summed = mine("sent", shape), up(poison(shape)), mine("summed")
    works = [start(dist.irecv, received, before)]
    dist.all_reduce(summed, async_op=True).wait(timedelta(seconds=30))
    works.append(start(dist.isend, sent, after))
    for work in works:
        work.wait()
    expect_same([received, summed], [data(("sent", before), shape), total("summed")])


@pytest.mark.parametrize("async_op", [False, True])
@on_gpus()
def test_a_graph_is_replayed_between_eager_calls(async_op):
    tensor, gathered = mine("unused"), up(poison((10, 7)))

    def body():
        works = [dist.all_reduce(tensor, async_op=async_op)]
        works.append(dist.all_gather_into_tensor(gathered, tensor, async_op=async_op))
        for work in filter(None, works):
            work.wait()

    replay = gpu().capture(body)
    for step in range(3):
        tensor.copy_(data((step, rank()), SHAPE))
        replay()
        dist.all_reduce(eager := mine(-step), async_op=True).wait()
        dist.barrier()
        expect_same([gathered, eager], [torch.cat([total(step)] * 2), total(-step)])


@on_gpus()
def test_each_replay_reads_a_factor_on_the_gpu_anew():
    tensor, factor = mine("unused"), up(torch.ones(1))
    replay = gpu().capture(lambda: dist.all_reduce(tensor, dist._make_nccl_premul_sum(factor)))
    for step in range(2):
        tensor.copy_(data((step, rank()), SHAPE))
        factor.copy_(torch.tensor([2.0 + step + rank()]))
        replay()
        first, second = everyones(step)
        expect_same(tensor, (2 + step) * first + (3 + step) * second)


@on_gpus()
def test_a_barrier_waits_for_earlier_collectives():
    slow = dist.new_group()
    warm_up()
    warm_up(slow)
    with gpu().new_stream():
        tensor, delay = mine("in"), mine("delay")
        if rank() == 0:
            dist.all_reduce(delay, group=slow)
        work = dist.all_reduce(tensor, async_op=True)
    if rank() == 0:
        announce("queued")
        dist.barrier()
    else:
        await_event("queued")
        time.sleep(0.3)
        assert not work.is_completed()
        dist.all_reduce(delay, group=slow)
        dist.barrier()
    assert work.is_completed()
    expect_same(tensor, total("in"))


@on_gpus()
def test_refused_calls_leave_the_group_usable():
    tensor, on_host = mine("in"), poison(SHAPE)
    mixed = [dist.P2POp(dist.isend, each, 1 - rank()) for each in (tensor, on_host)]
    refusals = {
        "must be on one device": lambda: dist.all_gather([on_host, on_host], tensor),
        "on one device, but got cuda": lambda: dist.batch_isend_irecv(mixed),
        "name the source": lambda: dist.recv(tensor),
        "float32": lambda: dist.all_reduce(tensor, ReduceOp.BAND, async_op=True),
    }
    for pattern, call in refusals.items():
        with raises(pattern):
            call()
    dist.all_reduce(tensor)
    expect_same(tensor, total("in"))


@on_gpus()
def test_a_wait_that_times_out_can_be_repeated():
    warm_up()
    tensor = mine("in")
    hold_back_rank_1()
    work = dist.all_reduce(tensor, async_op=True)
    if rank() == 0:
        with raises("timed out after 50 ms"):
            work.wait(timedelta(milliseconds=50))
        announce("queued")
    work.wait(timedelta(seconds=30))
    assert work.is_completed()
    expect_same(tensor, total("in"))


@on_gpus()
def test_a_failure_on_the_gpu_shows_in_the_next_wait_and_call():
    warm_up()
    if rank() == 1:
        await_event("failed")
        return
    dist.group.WORLD.set_timeout(timedelta(seconds=1))
    work = dist.all_reduce(tensor := mine("in"), async_op=True)
    work.wait()
    tensor.cpu()
    for call in (work.wait, lambda: dist.all_reduce(tensor), dist.barrier):
        with raises("all_reduce"):
            call()
    dist.destroy_process_group()
    with raises("all_reduce"):
        work.wait()
    announce("failed")


@on_gpus()
def test_destroying_the_group_waits_for_a_send():
    def exchange(key, delay):
        if rank() == 0:
            dist.send(up(data(key, (600_001,))), 1)
            return
        time.sleep(delay)
        dist.recv(tensor := up(poison((600_001,))), 0)
        expect_same(tensor, data(key, (600_001,)))

    exchange("first use", 0)
    exchange("late", 1.5)
    dist.destroy_process_group()


def train(group, hook, wrapper=nn.parallel.DistributedDataParallel):
    torch.manual_seed(rank())  # DDP must broadcast rank 0's weights
    network = nn.Sequential(nn.Linear(16, 64), nn.BatchNorm1d(64), nn.Tanh(), nn.Linear(64, 8))
    model = wrapper(network.to(gpu().device), process_group=group, bucket_cap_mb=0.001)
    if hook:
        model.register_comm_hook(group, hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(8):
        optimizer.zero_grad()
        (model(up(torch.randn(10, 16))) - 1).square().mean().backward()
        optimizer.step()
    return nn.utils.parameters_to_vector(model.parameters()).detach().cpu()


@needs_a_real_gpu
@on_gpus()
def test_ddp_learns_the_same_as_over_gloo():
    torch.cuda.set_device(gpu().device)
    gloo = dist.new_group(backend="gloo")
    for hook in (None, default_hooks.fp16_compress_hook):
        weights = train(dist.group.WORLD, hook)
        torch.testing.assert_close(weights, train(gloo, hook), rtol=0, atol=1e-4)
        dist.all_gather(copies := [poison(weights.shape) for _ in range(2)], weights, gloo)
        expect_same(copies, [weights, weights])


@needs_a_real_gpu
def test_the_example_learns(tmp_path):
    pytest.importorskip("sklearn", reason="the example's data comes with scikit-learn")
    launcher = ["-m", "ringlet", "run", "-n", "2", sys.executable]
    options = ["--device", "cuda", "--epochs", "2", "--json", tmp_path / "results"]
    python(*launcher, EXAMPLE, *options, MASTER_ADDR="127.0.0.1")
    assert json.loads((tmp_path / "results").read_text())["accuracy"] > 0.6


@on_gpus(4)
def test_ranks_that_set_no_device_gather_a_loss_of_no_dimensions():
    losses = [up(torch.tensor(-1.0)) for _ in range(4)] if rank() == 0 else None
    dist.gather(up(torch.tensor(rank() / 4)), losses)
    assert rank() != 0 or [float(loss.cpu()) for loss in losses] == [0, 0.25, 0.5, 0.75]


@on_gpus()
def test_the_reducer_averages_gradients_from_several_streams():
    torch.empty(1, device=gpu().device)  # a stream needs a context
    backend = dist.group.WORLD._get_backend(gpu().device)
    likes = [torch.empty(count, device="meta") for count in (3000, 5, 700)]
    reducer = load().make_reducer(backend, "model", list("abc"), likes, gpu().device, 4096, 0)
    for turn in range(2):
        for index, like in enumerate(likes):
            with gpu().new_stream():
                reducer.slots[index].copy_(data((rank(), turn, index), like.shape))
                reducer.mark(index, True)
        assert reducer.finish([]) == ([True] * 3, [])
        for index, like in enumerate(likes):
            total = sum(data((each, turn, index), like.shape) for each in range(2))
            expect_same(reducer.slots[index].cpu(), total / 2)


@needs_a_real_gpu
@on_gpus()
def test_ringlets_ddp_learns_the_same_as_pytorchs():
    torch.cuda.set_device(gpu().device)
    ours = train(dist.group.WORLD, None, DistributedDataParallel)
    torch.testing.assert_close(ours, train(dist.group.WORLD, None), rtol=0, atol=1e-5)

"""Autograd's version counters, tensors that share memory or have lost it, and lazy views."""

import pytest
import torch
import torch.distributed as dist

from ranks import announce, await_event, on_ranks, rank
from values import data, expect_same, poison, strided


def raises(pattern):
    return pytest.raises(dist.DistBackendError, match=pattern)


def total(key, shape):
    return data((key, 0), shape) + data((key, 1), shape)


def own_backend():
    return dist.group.WORLD._get_backend(torch.device("cpu"))


@on_ranks(2)
def test_every_output_and_no_input_gets_a_new_version():
    me, peer = rank(), 1 - rank()
    # Each takes two tensors of 4 elements and one of 8, and is followed by those that it writes.
    calls = [
        (lambda a, b, w: dist.all_reduce(a), "a"),
        (lambda a, b, w: dist.all_reduce(a, async_op=True).wait(), "a"),
        (lambda a, b, w: dist.group.WORLD.allreduce_coalesced([a, w]).wait(), "aw"),
        (lambda a, b, w: dist.broadcast(a, 0), "a" * me),
        (lambda a, b, w: dist.reduce(a, 1), "a" * me),
        (lambda a, b, w: dist.all_gather([a, b], w[:4]), "ab"),
        (lambda a, b, w: dist.gather(w[:4], [a, b] if me else None, 1), "ab" * me),
        (lambda a, b, w: dist.scatter(w[:4], [a, b] if me else None, 1), "w"),
        (lambda a, b, w: dist.group.WORLD._allgather_base(w, a).wait(), "w"),
        (lambda a, b, w: dist.group.WORLD._reduce_scatter_base(a, w).wait(), "a"),
        (lambda a, b, w: dist.reduce_scatter(w[:4], [a, b]), "w"),
        (lambda a, b, w: dist.all_to_all([a, b], [w[:4], w[4:]]), "ab"),
        (lambda a, b, w: dist.all_to_all_single(a, b), "a"),
        (lambda a, b, w: dist.recv(a, 0) if me else dist.send(a, 1), "a" * me),
        (
            lambda a, b, w: dist.batch_isend_irecv(
                [dist.P2POp(dist.isend, a, peer), dist.P2POp(dist.irecv, b, peer)]
            )[0].wait(),
            "b",
        ),
    ]
    for index, (call, written) in enumerate(calls):
        for arrange in (torch.clone, strided):
            tensors = {name: arrange(data(name, (8 if name == "w" else 4,))) for name in "abw"}
            before = {name: tensor._version for name, tensor in tensors.items()}
            call(*tensors.values())
            moved = [name for name in tensors if tensors[name]._version != before[name]]
            assert "".join(moved) == written, index
    version = (sparse := data(me, (4,)).to_sparse())._version
    dist.all_reduce(sparse)
    assert sparse._version > version


@on_ranks(2)
def test_backward_refuses_an_overwritten_tensor_but_not_one_of_a_refused_call():
    weight, saved = torch.ones(3, requires_grad=True), data(rank(), (3,))
    loss = (weight * saved).sum()
    with raises("float32"):
        dist.all_reduce(saved, dist.ReduceOp.BAND)
    loss.backward(retain_graph=True)
    expect_same(weight.grad, data(rank(), (3,)))
    dist.all_reduce(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@on_ranks(2)
def test_a_coalesced_all_reduce_sums_shared_memory_once():
    views = [
        lambda whole: [whole, whole],
        lambda whole: [whole[:8], whole[4:]],
        lambda whole: [whole[::2], whole],
        # Ranks need not agree on what is shared.
        lambda whole: [whole, whole if rank() else whole.clone()],
    ]
    for view in views:
        whole = data(("whole", rank()), (12,))
        dist.group.WORLD.allreduce_coalesced(view(whole)).wait()
        expect_same(whole, total("whole", (12,)))


@on_ranks(2)
def test_coalesced_calls_read_their_inputs_as_they_were():
    first, second = data(("first", rank()), (4,)), data(("second", rank()), (8,))
    last = poison((16,))
    dist.group.WORLD.allgather_into_tensor_coalesced([second, last], [first, second]).wait()
    expect_same(second, torch.cat([data(("first", each), (4,)) for each in range(2)]))
    expect_same(last, torch.cat([data(("second", each), (8,)) for each in range(2)]))

    first, second = data(("first", rank()), (8,)), data(("second", rank()), (4,))
    last = poison((2,))
    dist.group.WORLD.reduce_scatter_tensor_coalesced([second, last], [first, second]).wait()
    expect_same(second, total("first", (8,)).chunk(2)[rank()])
    expect_same(last, total("second", (4,)).chunk(2)[rank()])


@on_ranks(2)
def test_a_batch_may_swap_columns_but_not_receive_into_what_it_sends():
    def exchange(sent, received):
        operations = [dist.P2POp(dist.irecv, received, peer), dist.P2POp(dist.isend, sent, peer)]
        dist.batch_isend_irecv(operations)[0].wait()

    peer, grid = 1 - rank(), data(rank(), (4, 4))
    with raises("receives into memory that it also sends"):
        exchange(grid[:2], grid[1:3])
    exchange(grid[:, 1], grid[:, 0])
    expect_same(grid[:, 0], data(peer, (4, 4))[:, 1])


@on_ranks(2)
def test_a_block_passes_a_result_on_or_refuses_to():
    def chain(first, second):
        with dist._coalescing_manager(device=torch.device("cpu"), async_ops=True) as block:
            dist.broadcast(first, 0, async_op=True)
            dist.reduce(second, 1, async_op=True)
        block.wait()

    flat, grid = data(rank(), (4,)), data(rank(), (4, 4))
    chain(flat, flat)
    expect_same(flat, (1 + rank()) * data(0, (4,)))
    chain(grid[:, 0], grid[:, 1])
    expect_same(grid[:, 0], data(0, (4, 4))[:, 0])
    if rank() == 1:  # the root of a broadcast writes nothing
        for first, second in [(grid[:, 0], grid[:, 0]), (grid, grid[:, 1]), (grid[:, 1], grid)]:
            with raises("uses the output of an earlier one"):
                chain(first, second)


@on_ranks(2)
def test_freed_and_shrunk_storage_is_refused():
    good = torch.ones(500)
    for size in (0, 3000):
        whole = torch.ones(1000)
        views = [whole[500:], whole[::2]]
        whole.untyped_storage().resize_(size)
        for bad in views:
            for call in (
                lambda bad=bad: dist.all_reduce(bad),
                lambda bad=bad: dist.all_gather([good, bad], good),
                lambda bad=bad: dist.reduce_scatter(good, [good, bad]),
                lambda bad=bad: dist.group.WORLD.allreduce_coalesced([good, bad]),
                lambda bad=bad: dist.isend(bad, 1 - rank()),
            ):
                with raises(f"but has {size}: was its storage freed"):
                    call()
    dist.all_reduce(good)
    expect_same(good, torch.full((500,), 2.0))


@on_ranks(2)
def test_memory_that_is_freed_under_a_pending_call():
    shape = (10_000_000,)  # the allocator unmaps it
    ways = [lambda tensor: tensor.untyped_storage().resize_(0), lambda tensor: tensor.set_()]
    for turn, free in enumerate(ways):
        if rank() == 0:
            sent, received = torch.full(shape, 3.0), torch.empty(shape)
            sending, receiving = dist.isend(sent, 1), dist.irecv(received, 1)
            free(sent), free(received)
            announce(f"freed {turn}")
            sending.wait()
            with raises("freed or replaced while its call was pending"):
                receiving.wait()
        else:
            await_event(f"freed {turn}")
            dist.recv(tensor := torch.empty(shape), 0)
            assert tensor.min() == tensor.max() == 3
            dist.send(tensor, 0)


@on_ranks(2)
def test_lazy_views_are_written():
    negated = data(("z", rank()), (6,), torch.complex64).conj().imag
    expected = -sum(data(("z", each), (6,), torch.complex64) for each in range(2)).imag
    assert negated.is_neg()
    dist.all_reduce(negated)
    expect_same(negated, expected)

    conjugated = poison((6,), torch.complex64).conj()
    dist.group.WORLD._allgather_base(conjugated, data(rank(), (3,), torch.complex64)).wait()
    expect_same(conjugated, torch.cat([data(each, (3,), torch.complex64) for each in range(2)]))

    with raises("lazy tensor of zeros"):
        own_backend().allreduce([torch._efficientzerotensor(3)])

    # Another backend's group is still given the resolved values.
    gloo = dist.new_group(backend="gloo")
    gloo._allgather_base(gathered := poison((12,)), negated).wait()
    expect_same(gathered, torch.cat([expected, expected]))

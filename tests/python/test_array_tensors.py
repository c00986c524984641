"""The array API on PyTorch's tensors, on the host and on a GPU."""

import gc

import pytest
import torch

import ringlet
from communicators import connect, on_bare_ranks, refused
from gpus import REAL, gpu, on_gpus, up
from ranks import announce, await_event, rank, size
from values import expect_same, integers, poison

needs_streams = pytest.mark.skipif(
    not REAL and torch.version.cuda is not None and torch.__version__ < "2.13",
    reason="this PyTorch asks CUDA's runtime for its stream, and the stand-in has only the driver",
)


def of_rank(peer, key, dtype=torch.float32):
    return integers((key, peer), (5, 7), 0, 100).to(dtype)


def mine(key, dtype=torch.float32):
    return of_rank(rank(), key, dtype)


def total(key, dtype=torch.float32):
    return sum(of_rank(peer, key, dtype) for peer in range(size()))


@on_bare_ranks(2)
def test_tensors_of_each_type_are_reduced_where_they_lie():
    comm = connect()
    for dtype in (torch.bfloat16, torch.float16, torch.float64, torch.int32, torch.complex64):
        whole = torch.stack([mine("spare", dtype), mine("a", dtype)])
        comm.all_reduce(whole[1])
        expect_same(whole, torch.stack([mine("spare", dtype), total("a", dtype)]))
    comm.all_reduce(narrow := torch.tensor([1.0, 2.0 + rank()]).to(torch.float8_e4m3fn))
    assert narrow.tolist() == [2, 5]
    comm.all_reduce(mine("b").numpy(), out=(out := poison((5, 7))))
    expect_same(out, total("b"))
    with torch.inference_mode():
        comm.all_reduce(tensor := mine("c"))
    expect_same(tensor, total("c"))


def freed(offset):
    tensor = torch.ones(4)[offset:]
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda: torch.ones(2, 3).T, "is strided or transposed"),
        (lambda: torch.ones(1).expand(3), "is strided"),
        (lambda: torch.ones(3, requires_grad=True), "requires grad"),
        (lambda: torch.ones(3)._neg_view(), "(is a lazily negated view|cannot be shared)"),
        (lambda: torch.ones(3, dtype=torch.cfloat).conj(), "(is a lazily conj|cannot be shared)"),
        (lambda: torch.ones(3).to_sparse(), "cannot be shared"),
        (lambda: torch.ones(3, device="meta"), "cannot be shared"),
        (lambda: torch._efficientzerotensor(3), "(has no memory|cannot be shared)"),
        (lambda: freed(0), "(has no memory|cannot be shared)"),
        (lambda: freed(2), "(has no memory|cannot be shared)"),
    ],
)
def test_a_tensor_whose_memory_is_not_its_values_is_refused(make, fault):
    with refused(f"^array {fault}"):
        ringlet.Communicator.alone().all_reduce(make())


def test_autograd_learns_that_a_tensor_was_written():
    comm, weight = ringlet.Communicator.alone(), torch.nn.Parameter(torch.ones(3))
    loss = (weight * weight).sum()
    with torch.no_grad():
        comm.all_reduce(weight, out=torch.empty(3))
    loss.backward(retain_graph=True)
    with torch.no_grad():
        comm.all_reduce(weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_group_keeps_its_temporary_tensors():
    comm, out = ringlet.Communicator.alone(), torch.zeros(1 << 24)
    with ringlet.group():
        comm.all_reduce(torch.ones(1 << 24), out=out)  # so large that freeing it unmaps it
    assert out.all()


def test_a_pending_call_keeps_memory_that_its_tensor_has_given_up():
    with ringlet.Communicator.alone() as comm:
        tensor = torch.zeros(1 << 24)
        request = comm.recv(tensor, 0, async_op=True)
        tensor.data = torch.zeros(1)
        gc.collect()
        comm.send(torch.ones(1 << 24), 0)
        assert request.test(60)


class LikeCuPy:
    """A GPU array that has only DLPack and the CUDA array interface."""

    def __init__(self, tensor, **interface):
        self.tensor, self.consumer = tensor, None
        self.__cuda_array_interface__ = {"data": (tensor.data_ptr(), False)} | interface

    def __dlpack_device__(self):
        return 2, self.tensor.device.index

    def __dlpack__(self, stream=None):
        self.consumer = stream
        return torch.utils.dlpack.to_dlpack(self.tensor)


@needs_streams
@on_gpus(join=False)
def test_gpu_arrays():
    comm = connect()
    comm.all_reduce(tensor := up(mine("a")))
    expect_same(tensor.cpu(), total("a"))
    comm.all_gather(up(mine("b")), out := up(poison((2, 5, 7))), async_op=True).wait()
    expect_same(out.cpu(), torch.stack([of_rank(peer, "b") for peer in range(2)]))
    with ringlet.group():
        comm.send(up(mine("c")), 1 - rank())
        comm.recv(out := up(poison((5, 7))), 1 - rank())
    expect_same(out.cpu(), of_rank(1 - rank(), "c"))

    comm.all_reduce(other := LikeCuPy(up(mine("d")), stream=1))
    expect_same(other.tensor.cpu(), total("d"))
    assert other.consumer == 1
    with refused("array is on a GPU, and its library names no current stream"):
        comm.all_reduce(LikeCuPy(tensor))
    with refused("array is read-only"):
        comm.all_reduce(LikeCuPy(tensor, data=(tensor.data_ptr(), True)), stream=0)
    with refused(r"array is on GPU \d, but out is in host memory"):
        comm.all_reduce(tensor, out=mine("e"))
    with refused("a receive on a GPU must name its peer"):
        comm.recv(tensor, None)


@needs_streams
@on_gpus(join=False)
def test_a_gpu_call_is_queued_on_the_current_stream():
    comm = connect()
    comm.all_reduce(up(mine("warm")))
    tensor, bystander = up(mine("a")), up(mine("b"))
    bystander.cpu()
    with gpu().computing():
        pass  # from here on PyTorch knows its accelerator, and so names its streams
    if rank() == 1:
        await_event("the default stream is free")
    with gpu().new_stream():
        request = comm.all_reduce(tensor, async_op=True)
    if rank() == 0:
        expect_same(bystander.cpu(), mine("b"))
        assert not request.test()
        announce("the default stream is free")
    request.wait()
    expect_same(tensor.cpu(), total("a"))

"""Replicas never differ in silence, no argument is ignored, and errors name what is wrong."""

import dataclasses
import types
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

from ranks import on_ranks, rank
from ringlet.torch import DistributedDataParallel, _drift
from values import data


def chain(**options):
    """Two weights of 1, each in its own bucket. For an input x, each one's gradient is x."""
    network = nn.Sequential(*(nn.Linear(1, 1, bias=False) for _ in range(2)))
    for layer in network:
        nn.init.ones_(layer.weight)
    return network, DistributedDataParallel(network, **{"bucket_cap_mb": 0} | options)


def own_input():
    """The ranks' mean is 3."""
    return torch.tensor([[2.0 + 2 * rank()]], requires_grad=True)


def gradients(network):
    return [None if each.grad is None else each.grad.item() for each in network.parameters()]


def expect_usable(network, model):
    network.zero_grad()
    model(own_input()).sum().backward()
    assert gradients(network) == [3, 3]


@on_ranks(2)
def test_hooks_see_and_change_the_local_gradients():
    def on_tensor(network, hook):
        return network[0].weight.register_post_accumulate_grad_hook(hook)

    def on_node(network, hook):
        network.node = torch.autograd.graph.get_gradient_edge(network[0].weight).node
        return network.node.register_hook(hook)

    def on_module(network, hook):
        return network[0].register_full_backward_hook(hook)

    for register in (on_tensor, on_node, on_module):
        network, model = chain()
        seen = []

        def square_the_other(*_, network=network, seen=seen):
            seen.append(network[1].weight.grad.item())
            network[1].weight.grad.data.square_()

        with register(network, square_the_other):
            model(own_input()).sum().backward()
        assert (seen, gradients(network)) == ([2 + 2 * rank()], [3, 10])
        expect_usable(network, model)


@on_ranks(2)
def test_what_cannot_be_averaged_raises_on_every_rank_though_one_does_it():
    def write_in_flight(network, x):
        def double(_):
            network[1].weight.grad *= 2

        return x.register_hook(double)

    def write_unseen(network, x):
        def double(_):
            network[1].weight.grad.data.mul_(2)

        return x.register_hook(double)

    def step_in_hook(network, x):
        optimizer = torch.optim.SGD(network[0].parameters(), lr=0)
        return network[0].weight.register_post_accumulate_grad_hook(lambda _: optimizer.step())

    mistakes = {
        write_in_flight: r"the gradient of 1\.weight while it was being averaged",
        write_unseen: r"the gradient of 1\.weight while it was being averaged",
        step_in_hook: r"changed 0\.weight.* step the optimizer after",
    }
    for as_view in (True, False):
        network, model = chain(gradient_as_bucket_view=as_view)
        for mistake, message in mistakes.items():
            x = own_input()
            handle = mistake(network, x) if rank() == 1 else None
            with pytest.raises(RuntimeError, match=message):
                model(x).sum().backward()
            if handle:
                handle.remove()
            expect_usable(network, model)
        with pytest.raises(RuntimeError, match=r"1\.weight was made with create_graph=True"):
            model(own_input()).square().sum().backward(create_graph=rank() == 1)
        expect_usable(network, model)


@on_ranks(2)
def test_a_hook_never_reads_a_gradient_that_is_partly_averaged():
    def read_in_the_pass(**options):
        network, model = chain(**options)
        x, seen = own_input(), []
        x.register_hook(lambda _: seen.append(network[1].weight.grad.item()))
        network[0].weight.register_hook(lambda _: seen.append(network[1].weight.grad.item()))
        model(x).sum().backward()
        assert (seen, gradients(network)) == ([2 + 2 * rank()] * 2, [3, 3])
        assert type(network[1].weight.grad) is torch.Tensor

    read_in_the_pass(gradient_as_bucket_view=False)
    read_in_the_pass(bucket_cap_mb=1)  # which has not started by then
    with pytest.raises(RuntimeError, match=r"used the gradient of 1\.weight while"):
        read_in_the_pass()


@on_ranks(2)
def test_replicas_that_the_program_moves_apart_are_reported():
    def step_unseen(parameter):
        parameter.data -= parameter.grad
        parameter.grad.zero_()

    network, model = chain()
    network[0].weight.register_post_accumulate_grad_hook(step_unseen)
    with pytest.raises(RuntimeError, match=r"changed 0\.weight"):
        model(own_input()).sum().backward()

    network, model = chain()
    optimizer = torch.optim.SGD(network.parameters(), lr=rank())
    hook = network[0].weight.register_post_accumulate_grad_hook(lambda _: optimizer.step())
    with hook, model.no_sync():
        model(own_input()).sum().backward()
    with pytest.raises(RuntimeError, match=r"changed 0\.weight"):
        model(own_input()).sum().backward()

    warnings.simplefilter("error")
    _drift.PERIOD = 4
    network, model = chain()
    for _ in range(3):
        expect_usable(network, model)
    network[1].weight.data += rank() * 2**-23
    model(own_input()).sum().backward()
    with pytest.warns(RuntimeWarning, match=r"1\.weight is not the same on ranks 0 and 1"):
        model(own_input()).sum().backward()
    for _ in range(4):
        model(own_input()).sum().backward()

    model = DistributedDataParallel(nn.Embedding(2, 64, max_norm=0.1))
    with pytest.warns(RuntimeWarning, match=r"\(Embedding\) differ: weight"):
        model(torch.tensor([rank()])).sum().backward()

    network, model = chain()
    (gradient,) = torch.autograd.grad(model(own_input()).sum(), network[0].weight)
    network[0].weight.detach().sub_(gradient)
    with pytest.warns(RuntimeWarning, match=r"0\.weight was updated after torch\.autograd\.grad"):
        model(own_input())


@on_ranks(2)
def test_a_parameter_that_changes_after_wrapping_is_named():
    def swap(network):
        torch.utils.swap_tensors(network[1].weight, nn.Parameter(torch.ones(1, 1)))

    def resize(network):
        network[1].weight.data = torch.ones(2, 1)

    changes = {
        r"1\.weight has been replaced": lambda n: n.__setitem__(1, nn.Linear(1, 1, bias=False)),
        r"0\.weight has been replaced": lambda n: n.load_state_dict(n.state_dict(), assign=True),
        r"1\.weight has been replaced since": swap,
        r"2\.weight has been added": lambda n: n.append(nn.Linear(1, 1)),
        r"0\.weight is float64\[1, 1\] on cpu, but was float32\[1, 1\]": nn.Module.double,
        r"1\.weight is float32\[2, 1\]": resize,
    }
    for message, change in changes.items():
        network, model = chain()
        change(network)
        with pytest.raises(RuntimeError, match=message + ".*wrap it again"):
            model(own_input().to(network[0].weight.dtype))

    # The earlier wrapper is still there, and on one rank it expects a backward pass.
    network, earlier = chain()
    if rank() == 0:
        earlier(own_input())
    with torch.inference_mode():
        model = DistributedDataParallel(network)
    expect_usable(network, model)

    network, model = chain()
    network.half().float()
    expect_usable(network, model)
    network.zero_grad()
    doubled = {key: 2 * each for key, each in model.named_parameters()}
    torch.func.functional_call(model, doubled, own_input()).sum().backward()
    assert gradients(network) == [12, 12]


@dataclasses.dataclass(slots=True)
class Result:
    value: torch.Tensor


class Repeated(nn.Linear):
    def __init__(self):
        super().__init__(1, 1, bias=False)
        nn.init.ones_(self.weight)

    def forward(self, x, times, pack=lambda y: y):
        for _ in range(times):
            x = checkpoint(super().forward, x, use_reentrant=True)
        return pack(x)


@on_ranks(2)
def test_every_backward_pass_of_a_forward_pass_is_averaged():
    model = DistributedDataParallel(Repeated())
    packings = [
        (lambda y: y, lambda y: y),
        (lambda y: y[0], lambda y: y),
        (lambda y: Result(y * 1), lambda result: result.value),
        (lambda y: types.SimpleNamespace(all={"y": (y * 1)[0]}), lambda r: r.all["y"].mul_(1)),
    ]
    for pack, unpack in packings:  # rank 0 uses no parameter
        model.zero_grad()
        for result in [model(own_input(), 2 * rank(), pack) for _ in range(2)]:
            unpack(result).sum().backward()
        assert gradients(model) == [8]

    model.zero_grad()
    loss = model(own_input(), rank()).sum()  # rank 0 returns its input
    loss.backward(retain_graph=True)
    loss.backward()
    assert gradients(model) == [4]

    # Only the second output is returned, and the ranks have different numbers of checkpoints.
    model.zero_grad()
    hidden = []
    model(own_input(), 1 + rank(), hidden.append)
    model(own_input(), 1).sum().backward()
    hidden[0].sum().backward()
    assert gradients(model) == [3 + 5]

    model.zero_grad()
    model(own_input(), 1, hidden.append)
    with model.no_sync():
        model(own_input(), 1)
    hidden[1].sum().backward()
    assert gradients(model) == [3]

    model.zero_grad()
    output, weight = model(own_input(), 1, lambda y: (y, model.module.weight))
    output.sum().backward()
    (weight * own_input()).sum().backward()
    assert gradients(model) == [3 + 3]

    model.zero_grad()
    DistributedDataParallel(layer := Repeated())(own_input(), 1).sum().backward()
    assert gradients(layer) == [3]


@on_ranks(2)
def test_gradients_that_are_no_views_stay_the_programs():
    network, model = chain(gradient_as_bucket_view=False)
    flat = torch.zeros(2)
    network[0].weight.grad = flat[1:].view(1, 1)
    model(own_input()).sum().backward()
    kept = network[1].weight.grad
    network.zero_grad()
    model(5 * own_input()).sum().backward()
    assert (flat.tolist(), kept.item(), gradients(network)) == ([0, 3], 3, [15, 15])


@on_ranks(2)
def test_large_gradients_keep_their_values_whatever_their_form():
    class Product(nn.Module):
        def __init__(self, weight):
            super().__init__()
            self.weight = nn.Parameter(weight)

        def forward(self, x):
            return (self.weight.conj() * x).real.sum()

    for dtype, transposed in ((torch.float32, False), (torch.float32, True), (torch.cfloat, False)):
        weight = torch.ones(200, 200, dtype=dtype)
        model = DistributedDataParallel(Product(weight))
        if transposed:
            model.module.weight.data = weight.t()
        inputs = [data(each, weight.shape, dtype) for each in range(2)]
        model(inputs[rank()]).backward()
        torch.testing.assert_close(model.module.weight.grad, sum(inputs) / 2)

    product = Product(torch.ones(1, dtype=torch.bfloat16))
    product.weight.grad_dtype = torch.float32
    model = DistributedDataParallel(product)
    model(torch.tensor([1, 2**-12][rank()], dtype=torch.bfloat16)).backward()
    assert gradients(model) == [0.5 + 2**-13]


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.register_buffer("total", torch.tensor(float(rank())))

    def forward(self, x):
        self.total += 10 * rank()
        return super().forward(x)


@on_ranks(2)
def test_buffers_follow_the_arguments():
    expected = [
        ({}, 0),
        ({"forward_sync_buffers": False}, 10),
        ({"forward_sync_buffers": False, "broadcast_buffers": True}, 10),
        ({"forward_sync_buffers": True, "broadcast_buffers": False}, 0),
        ({"broadcast_buffers": False}, 11),
        ({"broadcast_buffers": 0}, 11),
    ]
    for options, total in expected:
        model = DistributedDataParallel(Counting(), **options)
        model(own_input()).sum().backward()
        assert model.module.total == total * rank(), options


@on_ranks(2)
def test_tensors_that_differ_between_ranks_are_named():
    network, model = chain()
    network.register_buffer("cache", torch.zeros((2, 3) if rank() else (3, 2)))
    message = r"cache is float32\[3, 2\] on rank 0, but float32\[2, 3\] on rank 1"
    with pytest.raises(RuntimeError, match=f"the buffer {message}.*_ddp_params_and_buffers"):
        model(own_input()).sum().backward()
    with pytest.raises(RuntimeError, match=message):
        DistributedDataParallel(network)
    network._ddp_params_and_buffers_to_ignore = ["cache"]
    expect_usable(network, model)

    for odd in (torch.ones(1).expand(3), torch.eye(2).to_sparse()):
        network.register_buffer("odd", odd)
        with pytest.raises(RuntimeError, match="odd is sparse, expanded or on the meta device"):
            DistributedDataParallel(network)

    layout = torch.channels_last if rank() else torch.contiguous_format
    with pytest.raises(RuntimeError, match=r"weight is .* but .* with the strides .* on rank 1"):
        DistributedDataParallel(nn.Conv2d(2, 2, 2).to(memory_format=layout))
    dist.barrier()

"""ringlet.torch.DistributedDataParallel against PyTorch's, and against one process."""

import contextlib
import copy
import gc

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

from models import Transformer, convolutional, image_loss, text_loss, train, weights
from ranks import await_all, join_group, on_ranks, rank, size
from ringlet.torch import DistributedDataParallel
from ringlet.torch._ddp import move
from values import expect_same, is_mappable

SMALL = {"bucket_cap_mb": 0.002}


def seeded(make, seed=0):
    torch.manual_seed(seed)
    return make()


def share():
    return slice(rank(), None, size())


def expect_alike_everywhere(tensor):
    dist.all_gather(copies := [torch.empty_like(tensor) for _ in range(size())], tensor)
    expect_same(copies, [tensor] * size())


def close(actual, expected, tolerance=1e-5):
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)


def hundred_steps():
    gloo = dist.new_group(backend="gloo")
    for make, loss in ((convolutional, image_loss), (Transformer, text_loss)):
        ours = DistributedDataParallel(seeded(make, rank()), **SMALL)
        theirs = nn.parallel.DistributedDataParallel(seeded(make, rank()), process_group=gloo)
        for model in (ours, theirs):
            train(model, loss, 100, share())
        expect_alike_everywhere(weights(ours))
        close(weights(ours), weights(theirs))
        assert (weights(ours) - weights(seeded(make))).abs().max() > 0.1
        with torch.no_grad():  # PyTorch's shares its buffers in this pass
            close(loss(ours.eval(), 0), loss(theirs.eval(), 0))
        close(ours.state_dict(), theirs.state_dict())
    train(whole := seeded(Transformer), text_loss, 100)
    close(weights(ours), weights(whole))


@on_ranks(2)
def test_a_hundred_steps_on_two_ranks():
    hundred_steps()


@on_ranks(3)
def test_a_hundred_steps_on_three_ranks():
    hundred_steps()


def check_gradients(network, loss, passes=1, tolerance=1e-6, **options):
    """`loss(model, rank, pass)`. The reference adds up all ranks' passes in this process."""
    reference = copy.deepcopy(network)
    model = DistributedDataParallel(network, **SMALL | options)
    for set_to_none in (True, True, False):
        for each in (model, reference):
            each.zero_grad(set_to_none)
        for turn in range(passes - 1):
            with model.no_sync():
                loss(model, rank(), turn).backward()
        loss(model, rank(), passes - 1).backward()
        for other in range(size()):
            for turn in range(passes):
                (loss(reference, other, turn) / size()).backward()
        for (name, ours), theirs in zip(
            network.named_parameters(), reference.parameters(), strict=True
        ):
            assert (ours.grad is None) == (theirs.grad is None), name
            if ours.grad is not None:
                close(ours.grad, theirs.grad, tolerance)
                expect_alike_everywhere(ours.grad)
    return network


def on_text(model, other, turn):
    return text_loss(model, 10 * other + turn)


class Experts(nn.Module):
    """Each call uses those that it names, each under a checkpoint of its own if `reentrant`."""

    def __init__(self, reentrant=False):
        super().__init__()
        self.reentrant = reentrant
        self.parts = nn.ModuleList(nn.Linear(30, 30) for _ in range(5))

    def forward(self, chosen):
        x = torch.linspace(-1, 1, 30, requires_grad=True) * (1 + chosen[0])
        for index in chosen:
            part = self.parts[index]
            x = (checkpoint(part, x, use_reentrant=True) if self.reentrant else part(x)).tanh()
        return {"loss": [x.square().mean()]}


@on_ranks(3)
def test_accumulation_frozen_parameters_and_checkpoints():
    check_gradients(seeded(Transformer), on_text, passes=3)
    for reentrant in (False, True):
        check_gradients(seeded(lambda way=reentrant: Transformer(reentrant=way)), on_text)
    frozen = seeded(Transformer)
    frozen.blocks[1].requires_grad_(False)
    model = DistributedDataParallel(check_gradients(frozen, on_text))
    frozen.blocks[1].up.bias.requires_grad_()
    await_all("wrapped")
    with pytest.raises(RuntimeError, match=r"blocks\.1\.up\.bias was frozen when"):
        text_loss(model, 0)


@on_ranks(3)
def test_parameters_that_ranks_use_differently():
    routes = [
        lambda other, turn: [other],  # and no rank uses the last two
        lambda other, turn: [turn, 4 - other],
        lambda other, turn: [4, other, 4, 4][: 2 + other],  # gradients in several parts
    ]
    for route in routes:
        for search in (False, True):
            for reentrant in (False, True):
                for wire, tolerance in ((None, 1e-6), (torch.bfloat16, 3e-3)):
                    check_gradients(
                        seeded(lambda way=reentrant: Experts(way)),
                        lambda model, other, turn, route=route: model(route(other, turn))["loss"][
                            0
                        ],
                        passes=2,
                        tolerance=tolerance,
                        find_unused_parameters=search,
                        wire_dtype=wire,
                    )


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        types = (torch.float32, torch.float64, torch.bfloat16, torch.complex64, torch.float32)
        self.parts = nn.ParameterList(torch.randn(300).to(each) for each in types)
        self.scalar, self.empty = nn.Parameter(torch.tensor(2.0)), nn.Parameter(torch.ones(0))

    def forward(self, factor):
        return sum((factor * part).real.sum().float() for part in self.parameters())


@on_ranks(2)
def test_types_layouts_and_autocast():
    check_gradients(seeded(Mixed), lambda model, other, _: model(other + 1), tolerance=0)
    network = seeded(convolutional).to(memory_format=torch.channels_last)
    check_gradients(network, lambda model, other, _: image_loss(model, other))
    weight = network[3].weight
    assert weight.grad.stride() == weight.stride() != weight.contiguous().stride()
    assert is_mappable(weight.grad)

    def in_bfloat16(model, other, turn):
        with torch.autocast("cpu", torch.bfloat16):
            return on_text(model, other, turn)

    check_gradients(seeded(Transformer), in_bfloat16)


@on_ranks(2)
def test_two_models_in_one_pass_and_a_gradient_penalty():
    networks = seeded(lambda: nn.Sequential(*(nn.Linear(40, 40) for _ in range(2))))
    reference = copy.deepcopy(networks)
    first, second = (DistributedDataParallel(each, **SMALL) for each in networks)

    def loss(first, second, other):
        x = torch.full((40,), other + 1.0, requires_grad=True)
        y = second(first(x).tanh()).square().mean()
        return y + torch.autograd.grad(y, x, create_graph=True)[0].square().sum()

    loss(first, second, rank()).backward()
    (sum(loss(*reference, other) for other in range(2)) / 2).backward()
    close([p.grad for p in networks.parameters()], [p.grad for p in reference.parameters()], 1e-6)


@on_ranks(2, join=False)
def test_it_works_in_a_gloo_group_and_its_hooks_go_with_it():
    join_group("gloo")
    network = check_gradients(seeded(Transformer), on_text)
    gc.collect()
    if rank() == 0:
        text_loss(network, 0).backward()
    dist.barrier()


@on_ranks(2)
def test_a_backward_pass_that_raises_on_all_ranks_is_forgotten():
    def refuse(_):
        raise ArithmeticError

    network = seeded(Transformer)
    reference = copy.deepcopy(network)
    model = DistributedDataParallel(network, **SMALL)
    with network.blocks[0].up.weight.register_hook(refuse), pytest.raises(ArithmeticError):
        text_loss(model, 0).backward()
    text_loss(model, 1)
    train(model, text_loss, 2, share())
    train(reference, text_loss, 2)
    close(weights(model), weights(reference))


@on_ranks(1)
def test_what_it_lacks_is_refused_by_name():
    model = DistributedDataParallel(nn.Linear(2, 2))
    DistributedDataParallel(nn.Linear(2, 2), device_mesh=False, mixed_precision=False)
    assert list(model.state_dict()) == ["module.weight", "module.bias"]
    lacks = {
        "sparse gradients, which 0 has": lambda: DistributedDataParallel(
            nn.Sequential(nn.Embedding(2, 2, sparse=True))
        ),
        "the argument device_mesh": lambda: DistributedDataParallel(model.module, device_mesh=1),
        "the argument mixed_precision": lambda: DistributedDataParallel(
            model.module, mixed_precision=1
        ),
        "the argument sync_buffers": lambda: DistributedDataParallel(
            model.module, sync_buffers=False
        ),
    }
    for what, action in lacks.items():
        with pytest.raises(NotImplementedError, match=f"{what}.*torch.nn.parallel.Distributed"):
            action()
    mistakes = {
        "device_ids names cuda:0, but the model is on cpu": lambda: DistributedDataParallel(
            model.module, [0]
        ),
        "no parameter": lambda: DistributedDataParallel(nn.ReLU()),
        "weight has no shape yet": lambda: DistributedDataParallel(nn.LazyLinear(2)),
    }
    for what, action in mistakes.items():
        with pytest.raises(ValueError, match=what):
            action()


def test_a_packed_sequence_moves_but_for_its_batch_sizes():
    packed = nn.utils.rnn.pack_sequence([torch.ones(2), torch.ones(3)], enforce_sorted=False)
    (moved,), keywords = move(((packed,), {"x": [torch.ones(1), 7]}), torch.device("meta"))
    assert isinstance(moved, nn.utils.rnn.PackedSequence)
    assert [part.device.type for part in moved] == ["meta", "cpu", "meta", "meta"]
    assert moved.batch_sizes.tolist() == [2, 2, 1]
    assert (keywords["x"][0].is_meta, keywords["x"][1]) == (True, 7)


@on_ranks(2)
def test_ranks_whose_models_differ_are_told_where():
    with pytest.raises(dist.DistBackendError, match=r"1\.weight is float32\[6\].*float32\[9\]"):
        DistributedDataParallel(nn.Sequential(nn.Linear(1, 2 + rank()), nn.Linear(2 + rank(), 3)))


@on_ranks(2)
def test_passes_that_are_not_one_forward_and_one_backward():
    def penalised(model, other, turn):
        """Rank 0 leaves parameters unused, and rank 1 none."""
        loss = model(range(1 + 4 * other))["loss"][0]
        first = next(model.parameters())
        return loss + torch.autograd.grad(loss, first, create_graph=True)[0].square().sum()

    check_gradients(seeded(lambda: Experts(False)), penalised, find_unused_parameters=True)

    def with_a_quiet_forward(model, other, turn):
        first = on_text(model, other, turn)
        with getattr(model, "no_sync", contextlib.nullcontext)():
            return first + on_text(model, other, turn + 1)

    check_gradients(seeded(Transformer), with_a_quiet_forward)

    def inside_a_checkpoint(model, other, turn):
        return checkpoint(lambda: model([other, 2])["loss"][0], use_reentrant=False)

    check_gradients(seeded(lambda: Experts(False)), inside_a_checkpoint)

    model = DistributedDataParallel(seeded(Transformer))
    for step in range(2):
        train(model, text_loss, 1, share())
        if rank() == 0:
            text_loss(model.module, step).backward()
    expect_alike_everywhere(weights(model))

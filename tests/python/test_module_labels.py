"""label_modules on a mixture of experts under FSDP, where each rank routes its own batch."""

import copy
import functools
import pickle

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

import ringlet
from ranks import on_ranks, rank
from ringlet.torch import label_modules
from test_labels import labels_in, mismatch

WIDTH = 4


class Expert(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(WIDTH, WIDTH), nn.Tanh())


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem = nn.Linear(WIDTH, WIDTH)
        self.experts = nn.ModuleList(Expert() for _ in range(3))

    def forward(self, inputs, chosen):
        hidden = self.stem(inputs)
        return [self.experts[index](hidden) for index in chosen]


def inputs_of(own_rank):
    return torch.randn(3, WIDTH, generator=torch.Generator().manual_seed(own_rank))


def fsdp2(model, **options):
    mesh = DeviceMesh.from_group(dist.new_group(), "cpu")
    for part in (*model.experts, model):
        fully_shard(part, mesh=mesh, **options)
    return model


def fsdp1(model, **options):
    policy, cpu = ModuleWrapPolicy([Expert]), torch.device("cpu")
    return FullyShardedDataParallel(
        model, dist.new_group(), auto_wrap_policy=policy, device_id=cpu, **options
    )


def labelled(model):
    label_modules(model)
    return model


def train_step(model, chosen):
    sum(model(inputs_of(rank()), chosen)).sum().backward()


def expect_two_experts(caught, call):
    assert labels_in(caught) == {"model.experts.0", "model.experts.1"}
    assert call in str(caught.value).splitlines()[0]


@pytest.mark.parametrize("shard", [fsdp2, fsdp1])
@on_ranks(2)
def test_ranks_that_gather_different_experts_get_an_error_in_place_of_a_blend(shard):
    # The control: the expert that runs has half of its parameters from each rank's choice.
    model, plain = shard(Mixture()), Mixture()
    train_step(model, [0, 1, 2])  # the first FSDP compares the ranks' orders in its first step only
    (blend,) = model(inputs_of(rank()), [rank()])
    for each in plain(inputs_of(rank()), [0, 1, 2]):
        assert not torch.allclose(blend, each, atol=0.01)

    for model in (labelled(shard(Mixture())), shard(labelled(Mixture()))):
        train_step(model, [0, 1, 2])
        dist.barrier()
        with mismatch() as caught:
            model(inputs_of(rank()), [rank()])
        expect_two_experts(caught, "all_gather")


@on_ranks(2)
def test_experts_that_are_wrapped_after_the_labelling_keep_their_names():
    for wrap in (checkpoint_wrapper, nn.Sequential):
        model = labelled(Mixture())
        model.experts = nn.ModuleList(map(wrap, model.experts))
        with mismatch() as caught:
            fsdp2(model)(inputs_of(rank()), [rank()])
        expect_two_experts(caught, "all_gather")


@pytest.mark.parametrize("shard", [fsdp2, fsdp1])
@on_ranks(2)
def test_ranks_whose_losses_use_different_experts_get_an_error_in_the_backward_pass(shard):
    kept = {"reshard_after_forward": False}
    if shard is fsdp1:
        kept = {"sharding_strategy": dist.fsdp.ShardingStrategy.SHARD_GRAD_OP}
    for options, call in (({}, "all_gather"), (kept, "reduce_scatter")):
        model = labelled(shard(Mixture(), **options))
        outputs = model(inputs_of(rank()), [0, 1])
        dist.barrier()
        with mismatch() as caught:
            outputs[rank()].sum().backward()
        expect_two_experts(caught, call)


@on_ranks(2)
def test_a_prefetch_has_the_label_of_the_module_that_it_fetches():
    # Rank 1 gathers the same experts in the same order, but each from inside the one before.
    model = labelled(fsdp2(Mixture()))
    if rank() == 1:
        model.experts[0].set_modules_to_forward_prefetch([model.experts[1]])
    train_step(model, [0, 1])

    model = labelled(fsdp2(Mixture()))
    model.experts[2].set_modules_to_forward_prefetch([model.experts[rank()]])
    with mismatch() as caught:
        model(inputs_of(rank()), [2, 0, 1])
    expect_two_experts(caught, "all_gather")


@on_ranks(2)
def test_a_correct_program_has_the_same_gradients_with_labels():
    def checkpointed():
        model = Mixture()
        model.experts[1] = checkpoint_wrapper(model.experts[1])
        return model

    def gradients(model):
        for chosen in ([0, 1, 2], [2, 0, 1], [1, 0, 2]):
            with ringlet.label("train"):
                train_step(model, chosen)
        grads = [each.grad for each in model.parameters()]
        return [each.to_local() if hasattr(each, "to_local") else each for each in grads]

    for shard in (fsdp2, functools.partial(fsdp1, forward_prefetch=False, use_orig_params=True)):
        expected = gradients(shard(checkpointed()))
        # The names are the same whether they are given before or after sharding.
        model = labelled(shard(checkpointed())) if rank() else shard(labelled(checkpointed()))
        torch.testing.assert_close(gradients(model), expected, rtol=0, atol=0)


class Talker(nn.Module):
    def forward(self, action):
        return action()


def interrupt():
    raise KeyboardInterrupt


@on_ranks(2)
def test_a_modules_own_collectives_have_its_name_and_its_messages_have_none():
    model = nn.ModuleDict({f"stage{index}": Talker() for index in range(2)})
    label_modules(model, "first name")
    label_modules(model, "net")
    own = model[f"stage{rank()}"]
    own(lambda: (dist.recv if rank() else dist.send)(torch.ones(1), 1 - rank()))
    with pytest.raises(KeyboardInterrupt):
        own(interrupt)
    for twin in (copy.deepcopy(own), pickle.loads(pickle.dumps(own))):
        twin(dist.barrier)
    with mismatch() as caught, ringlet.label("step"):
        own(dist.barrier)
    assert labels_in(caught) == {"step/net.stage0", "step/net.stage1"}
    with pytest.raises(TypeError, match="must be a torch"):
        label_modules([model])


@on_ranks(2)
def test_labels_change_nothing_in_what_the_compiler_gets():
    def graphs_of(label, build):
        torch.compiler.reset()
        sizes = []

        def backend(graph, _):
            sizes.append(sum(node.op.startswith("call") for node in graph.graph.nodes))
            return graph

        model = label(build(functools.partial(torch.compile, backend=backend, fullgraph=True)))
        train_step(model, [0, 1, 2])
        return model, sizes

    def by_expert(compile_):
        model = Mixture()
        model.experts = nn.ModuleList(map(compile_, model.experts))
        return fsdp2(model)

    for label, build in (
        (lambda model: label_modules(model._orig_mod) or model, lambda each: each(Mixture())),
        (labelled, lambda each: each(Mixture())),
        (labelled, by_expert),
    ):
        _, expected = graphs_of(lambda model: model, build)
        model, sizes = graphs_of(label, build)
        assert sizes == expected
    with mismatch() as caught:
        model(inputs_of(rank()), [rank()])
    expect_two_experts(caught, "all_gather")

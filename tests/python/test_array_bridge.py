"""A communicator from a torch.distributed group, and its all-reduce under torch.compile."""

import os

import pytest
import torch
import torch.distributed as dist
from torch._dynamo.backends.common import aot_autograd

import ringlet
from communicators import connect, on_bare_ranks, refused
from ranks import join_group, python, rank


@pytest.mark.parametrize("backend", ["ringlet", "gloo"])
@on_bare_ranks()
def test_a_communicator_has_the_ranks_of_its_group(backend):
    join_group(backend)
    whole, group = ringlet.Communicator.from_process_group(), dist.new_group([1, 2])
    if rank() == 0:
        with refused("not in"):
            ringlet.Communicator.from_process_group(group)
    else:
        part = ringlet.Communicator.from_process_group(group)
        part.all_gather(torch.tensor([rank()]), members := torch.zeros(2, dtype=torch.long))
        assert (part.rank, members.tolist()) == (rank() - 1, [1, 2])

    with refused("RINGLET_ALGO", ringlet.PeerError if rank() else ringlet.ArgumentError):
        ringlet.Communicator.from_process_group(settings={"RINGLET_ALGO": "best"})
    whole.barrier()
    dist.destroy_process_group()
    whole.all_reduce(tensor := torch.tensor([rank() + 1]))
    assert tensor == 6


def layer(comm, inputs):
    hidden = inputs * (comm.rank + 1)
    comm.all_reduce(hidden, label="first")
    comm.all_reduce(inputs + 1, label="unused")  # a rank that dropped it would disagree
    most = torch.empty_like(hidden)
    comm.all_reduce(hidden + comm.rank, op="max", out=most, label="last")
    return most - hidden / 3


@on_bare_ranks(2)
def test_the_compiler_keeps_every_all_reduce_in_order_in_one_graph():
    comm, labels = connect(), []

    def note_labels(graph, _):
        operator = torch.ops.ringlet.all_reduce.default
        labels.extend(node.args[-2] for node in graph.graph.nodes if operator in node.args)
        return graph

    compiled = torch.compile(layer, backend=aot_autograd(fw_compiler=note_labels), fullgraph=True)
    for step in range(2):
        inputs = torch.arange(6.0).view(2, 3) + step
        result = (layer if rank() else compiled)(comm, inputs)
        assert torch.equal(result, 2 * inputs + 1)
    assert labels == ([] if rank() else ["first", "unused", "last"])


@on_bare_ranks(2, seconds=400)
def test_the_default_compiler_runs_it():
    comm, inputs = connect(timeout=400), torch.arange(6.0).view(2, 3)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"

    def two_sums(tensor):
        comm.all_reduce(tensor, label="first")
        comm.all_reduce(tensor, label="second")

    (two_sums if rank() else torch.compile(two_sums, fullgraph=True))(tensor := inputs + rank())
    assert torch.equal(tensor, 4 * inputs + 2)


@on_bare_ranks(1)
def test_what_a_graph_cannot_hold_is_left_to_python():
    comm = connect()

    @torch.compile(backend="aot_eager")
    def tripled(tensor, **options):
        comm.all_reduce(tensor, op="premul_sum", scale=3, **options).wait()
        return tensor + 1

    @torch.compile(backend="aot_eager")
    def gathered(tensor):
        comm.all_gather(tensor + 1, out := torch.zeros(2))
        comm.check()
        return out + 1

    assert tripled(torch.ones(2), async_op=True).tolist() == [4, 4]
    assert gathered(torch.ones(2)).tolist() == [3, 3]
    with refused("requires grad"):
        tripled(torch.ones(2, requires_grad=True))
    with refused("cannot be in a group", ringlet.UsageError), ringlet.group():
        tripled(torch.ones(2))


def test_pytorch_may_be_imported_after_the_communicator_is_made():
    python(
        "-c",
        """
import ringlet
comm = ringlet.Communicator.alone()
import torch
def doubled(tensor):
    comm.all_reduce(tensor, op="premul_sum", scale=2)
torch.compile(doubled, backend="eager", fullgraph=True)(tensor := torch.ones(1))
assert tensor == 2
""",
    )

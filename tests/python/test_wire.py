"""Wire formats under both DDP classes. tests/wire holds the formats to their bounds."""

import pytest
import torch
import torch.distributed as dist
from torch import nn

from gpus import gpu, on_gpus
from ranks import join_group, on_ranks, rank, size
from ringlet.torch import DistributedDataParallel
from ringlet.torch.hooks import WireState, wire_hook

KINDS = ["class", "hook"]


class Given(nn.Module):
    """Its gradients are its inputs."""

    def __init__(self):
        super().__init__()
        self.first = nn.Parameter(torch.zeros(3, 5, 4, 7).to(memory_format=torch.channels_last))
        self.second = nn.Parameter(torch.zeros(1001))

    def forward(self, first, second):
        return (self.second * second).sum() + (self.first * first).sum()


class Wrapped:
    def __init__(self, kind, wire="int4", device="cpu"):
        module, self.device = Given().to(device), device
        if kind == "class":
            self.model = DistributedDataParallel(module, wire_dtype=wire, bucket_cap_mb=0.001)
            self.save, self.load = (
                self.model.residual_state_dict,
                self.model.load_residual_state_dict,
            )
        else:
            self.model = nn.parallel.DistributedDataParallel(module, bucket_cap_mb=0.001)
            state = WireState(self.model, wire)
            self.model.register_comm_hook(state, wire_hook)
            self.save, self.load = state.state_dict, state.load_state_dict

    def average(self, values):
        self.model.zero_grad()
        first, second = values.to(self.device).split([420, 1001])
        self.model(first.view(3, 5, 4, 7), second).backward()
        return torch.cat([each.grad.cpu().flatten() for each in self.model.parameters()])


def gradient(step, of=None):
    seed = 10 * step + (rank() if of is None else of)
    return torch.randn(1421, generator=torch.Generator().manual_seed(seed))


def exact(step):
    return sum(gradient(step, each) for each in range(size())) / size()


def check_feedback(wrapped):
    total = wrapped.average(gradient(0))
    assert 0.01 < (total - exact(0)).abs().max() < 0.6
    everyones = [torch.empty_like(total) for _ in range(size())]
    dist.all_gather(everyones, total)
    assert all(torch.equal(total, each) for each in everyones)
    for _ in range(8):
        total += wrapped.average(torch.zeros(1421))
    assert (total - exact(0)).abs().max() < 1e-5


def check_overflow(wrapped):
    wrapped.average(gradient(0))
    huge = gradient(1) * 1e30
    places = [7, 419, 1420]  # a gradient's last elements share their scale with its padding
    huge[places] = torch.inf if rank() == 1 else 0
    assert not wrapped.average(huge)[places].isfinite().any()
    assert (wrapped.average(gradient(2)) - exact(2)).abs().max() < 0.6


@pytest.mark.parametrize("kind", KINDS)
@on_ranks()
def test_what_was_rounded_away_comes_in_later_steps_but_not_after_an_overflow(kind):
    check_feedback(Wrapped(kind))
    check_overflow(Wrapped(kind))


@on_ranks(2, join=False)
def test_the_hook_works_in_a_gloo_group():
    join_group("gloo")
    check_feedback(Wrapped("hook", torch.int4))


@on_gpus()
def test_feedback_on_a_gpu():
    with gpu().computing():
        check_overflow(Wrapped("class", device="cuda"))


@pytest.mark.parametrize("kind", KINDS)
@on_ranks(2)
def test_a_checkpoint_keeps_the_residuals(kind, tmp_path):
    wrapped, restored = Wrapped(kind), Wrapped(kind)
    for step in range(2):  # PyTorch's class has other buckets in its first step
        wrapped.average(gradient(step))
        restored.average(gradient(step + 5))
    torch.save(wrapped.save(), path := tmp_path / str(rank()))
    saved = torch.load(path)
    assert {name: each.shape for name, each in saved.items()} == {
        name: each.shape for name, each in wrapped.model.module.named_parameters()
    }
    restored.load(saved)
    assert torch.equal(restored.average(gradient(2)), wrapped.average(gradient(2)))
    with pytest.raises(ValueError, match=r"residual for second has the shape \[3\]"):
        restored.load({"second": torch.zeros(3)})
    with pytest.raises(ValueError, match="residual for third"):
        restored.load({"third": torch.zeros(3)})


@on_ranks(2)
def test_each_name_of_a_format():
    names = ["exact", torch.float32, "bf16", "fp8", torch.float8_e4m3fn, "INT8", torch.int8]
    bounds = [(0, 1e-6)] * 2 + [(1e-3, 0.02)] + [(0.03, 0.3)] * 2 + [(3e-3, 0.03)] * 2
    for wire, (least, most) in zip(names, bounds, strict=True):
        assert least <= (Wrapped("class", wire).average(gradient(0)) - exact(0)).abs().max() < most
    with pytest.raises(ValueError, match=r"wire_dtype is 'int2', but must be one of .*'int4'"):
        Wrapped("class", "int2")
    with pytest.raises(RuntimeError, match="would replace wire_dtype"):
        Wrapped("class").model.register_comm_hook(None, wire_hook)

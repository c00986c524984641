"""One rank of `wire.py --peers`: averages a 25 MiB gradient of normal values in several ways."""

import importlib
import importlib.util
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

from ringlet.torch.hooks import WireState, wire_hook

SIDE = 2560
WARMUPS = 3  # PowerSGD starts at the third step
STEPS = 5

Average = Callable[[], torch.Tensor]


def gradient_of(rank: int) -> torch.Tensor:
    return torch.randn(SIDE, SIDE, generator=torch.Generator().manual_seed(rank))


class Identity(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(SIDE, SIDE))

    def forward(self) -> torch.Tensor:
        return self.weight.view_as(self.weight)


def under_ddp(own: torch.Tensor, group: Any, state_for: Callable[[Any], Any], hook: Any) -> Average:
    module = Identity()
    model = torch.nn.parallel.DistributedDataParallel(
        module, process_group=group, gradient_as_bucket_view=True, init_sync=False
    )
    model.register_comm_hook(state_for(model), hook)

    def average() -> torch.Tensor:
        model.zero_grad()
        model().backward(own)
        assert module.weight.grad is not None
        return module.weight.grad

    return average


def by_pccl(own: torch.Tensor) -> Iterator[tuple[str, Average]]:
    pccl = importlib.import_module("pccl")
    if dist.get_rank() == 0:
        master = pccl.MasterNode("0.0.0.0:48148")
        master.run()
    dist.barrier()
    comm = pccl.Communicator(f"{os.environ['MASTER_ADDR']}:48148")
    comm.connect()
    while comm.get_attribute(pccl.Attribute.GLOBAL_WORLD_SIZE) < dist.get_world_size():
        comm.update_topology()
    result = torch.empty_like(own)

    def average() -> torch.Tensor:
        comm.all_reduce(
            own, result, op=pccl.ReduceOp.AVG, quantization_options=pccl.QuantizationOptions()
        )
        return result

    yield "PCCL, 8 bits, without DDP", average
    dist.barrier()
    os._exit(0)  # its destructors wait for peers that have gone


def contenders(own: torch.Tensor) -> Iterator[tuple[str, Average]]:
    def power_sgd(_: Any) -> Any:
        return powerSGD_hook.PowerSGDState(None, matrix_approximation_rank=4, start_powerSGD_iter=2)

    yield "Gloo", under_ddp(own, None, lambda _: None, default_hooks.allreduce_hook)
    yield "Gloo, fp16 hook", under_ddp(own, None, lambda _: None, default_hooks.fp16_compress_hook)
    yield "Gloo, PowerSGD of rank 4", under_ddp(own, None, power_sgd, powerSGD_hook.powerSGD_hook)
    group = dist.new_group(backend="ringlet")
    yield "Ringlet, int8 hook", under_ddp(own, group, lambda m: WireState(m, "int8"), wire_hook)
    yield "Ringlet, int4 hook", under_ddp(own, group, lambda m: WireState(m, "int4"), wire_hook)
    if importlib.util.find_spec("pccl"):
        yield from by_pccl(own)


def main() -> None:
    dist.init_process_group("gloo")
    size = dist.get_world_size()
    exact = torch.stack([gradient_of(rank) for rank in range(size)]).mean(0)
    for name, average in contenders(gradient_of(dist.get_rank())):
        times = []
        for _ in range(WARMUPS + STEPS):
            dist.barrier()
            start = time.monotonic()
            result = average()
            dist.barrier()
            times.append(time.monotonic() - start)
        error = (result - exact).norm() / exact.norm()
        print(
            f"| {name} | {statistics.median(times[WARMUPS:]) * 1e3:.0f} | {error:.1e} |", flush=True
        )
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

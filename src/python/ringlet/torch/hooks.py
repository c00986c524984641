"""A communication hook that gives PyTorch's own DDP Ringlet's wire formats, with error feedback.

::

    model = torch.nn.parallel.DistributedDataParallel(module)
    model.register_comm_hook(WireState(model, "int8"), wire_hook)

The process group may have any backend.
"""

from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist

from ringlet._extension import load
from ringlet.torch._groups import carrier_for
from ringlet.torch._wire import BF16, drop_if_overflowed, load_residuals, wire_format

__all__ = ["WireState", "wire_hook"]

# In a format with scales, one value that is not finite makes all of its group NaN.
_GROUP = 32


class WireState:
    """This rank's rounding errors. Making one is collective, on the model's process group."""

    def __init__(self, model: Any, wire: str | torch.dtype = "int8") -> None:
        self._wire = wire_format(wire, "wire")
        if not isinstance(model, torch.nn.parallel.DistributedDataParallel):
            raise TypeError(f"model is a {type(model).__name__}; pass the DDP wrapper around it")
        self._parameters = dict(model.module.named_parameters())
        self._names = {id(parameter): name for name, parameter in self._parameters.items()}
        self._backend = carrier_for(model.process_group, model.device).backend
        # By name. Once a bucket has a parameter, its residual is a view of the bucket's.
        self._residuals: dict[str, torch.Tensor] = {}
        self._buckets: dict[int, tuple[list[str], torch.Tensor]] = {}
        self._sums: list[torch.Tensor] = []  # one for each bucket of the latest step

    def state_dict(self) -> dict[str, torch.Tensor]:
        """Copies, by the parameters' names. Each rank has its own."""
        self._end_step()
        return {name: residual.clone() for name, residual in self._residuals.items()}

    def load_state_dict(self, state: Mapping[str, torch.Tensor]) -> None:
        fresh = {name: _zeros_like(each) for name, each in self._parameters.items()}
        load_residuals(fresh, state)
        self._residuals = {name: fresh[name] for name in state}
        self._buckets.clear()
        self._sums.clear()

    def _end_step(self) -> None:
        if self._sums:
            drop_if_overflowed((residual for _, residual in self._buckets.values()), self._sums)
            self._sums.clear()

    def _residual_of(self, bucket: Any) -> torch.Tensor:
        """PyTorch's DDP deals the parameters out to its buckets anew after the first step."""
        names = [self._names[id(each)] for each in bucket.parameters()]
        known, residual = self._buckets.get(bucket.index(), (None, None))
        if names == known:
            return residual
        buffer = bucket.buffer()
        residual = torch.zeros(buffer.numel(), dtype=torch.float32, device=buffer.device)
        parts = residual.split([self._parameters[name].numel() for name in names])
        for name, part in zip(names, parts, strict=True):
            layout = torch.empty_like(self._parameters[name], device="meta")
            view = part.as_strided(layout.shape, layout.stride())
            self._residuals[name] = view.copy_(self._residuals.get(name, view))
        self._buckets[bucket.index()] = names, residual
        return residual


def _zeros_like(parameter: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(parameter, dtype=torch.float32, requires_grad=False)


def wire_hook(state: WireState, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """Averages the bucket in the state's format."""
    if bucket.index() == 0:
        state._end_step()
    buffer = bucket.buffer()
    if buffer.is_sparse:
        raise TypeError("wire_hook cannot send a sparse gradient; use sparse=False")
    work = load().average_narrow(state._backend, buffer, state._wire, state._residual_of(bucket))
    stride = _GROUP if state._wire > BF16 and buffer.dtype != torch.float64 else 1

    def note(_: object) -> torch.Tensor:
        state._sums.append(buffer[::stride].sum(dtype=torch.float32))
        return buffer

    # A callback runs after a failure too, and must pass the error on.
    return work.get_future().then(lambda future: note(future.value()))

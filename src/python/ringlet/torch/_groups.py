"""The Ringlet group that carries a wrapped model, whatever backend the program has set up."""

import dataclasses
import weakref
from typing import Any

import torch
import torch.distributed as dist

from ringlet._extension import load
from ringlet._names import NAME
from ringlet._registration import create_backend


@dataclasses.dataclass
class Carrier:
    """All models of a process group share it, so that ranks in different models get an error."""

    backend: Any
    models: int = 0

    def broadcast(self, tensors: list[torch.Tensor]) -> None:
        """From rank 0. It writes past autograd, which may hold them for a later backward pass."""
        if not tensors:
            return
        group = dist.ProcessGroup(self.backend.rank(), self.backend.size())
        for device in ("cpu", "cuda"):
            group._register_backend(torch.device(device), group.BackendType.CUSTOM, self.backend)
        dist._broadcast_coalesced(group, [tensor.data for tensor in tensors], 8 << 20, 0)

    def abort(self, reason: str) -> None:
        load().abort(self.backend, reason)


_carriers: weakref.WeakKeyDictionary[Any, dict[str, Carrier]] = weakref.WeakKeyDictionary()


def carrier_for(group: Any, device: torch.device) -> Carrier:
    """Collective, the first time."""
    known = _carriers.setdefault(group, {})
    if device.type not in known:
        served = torch.device(device.type) in group._device_types
        backend = group._get_backend(device) if served else None
        if backend is None or not load().is_own(backend):
            store = dist.PrefixStore(f"ringlet-ddp-{device.type}", group.get_group_store())
            options = getattr(backend, "options", None)
            timeout = getattr(options, "_timeout", dist.default_pg_timeout)
            name = group.group_name
            backend = create_backend(store, group.rank(), group.size(), name, timeout, NAME)
        known[device.type] = Carrier(backend)
    return known[device.type]

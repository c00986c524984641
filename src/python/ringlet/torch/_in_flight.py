"""Notices code that uses a gradient while it is being averaged.

Version counters would miss reads, and writes through ``.data``.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree

_METADATA = {
    *(getattr(torch.Tensor, name).__get__ for name in ("shape", "dtype", "device", "is_sparse")),
    *(torch.Tensor.size, torch.Tensor.numel, torch.Tensor.dim),
}


class InFlight(torch.Tensor):  # type: ignore[misc]
    """A parameter's ``grad`` for the time being. Any use of it calls `fetch` for the real one."""

    fetch: Callable[[], torch.Tensor]

    @classmethod
    def __torch_function__(cls, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func not in _METADATA:
            args, kwargs = _pytree.tree_map_only(cls, lambda each: each.fetch(), (args, kwargs))
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))


def in_flight(gradient: torch.Tensor, fetch: Callable[[], torch.Tensor]) -> InFlight:
    proxy: InFlight = torch.Tensor._make_subclass(InFlight, gradient)
    proxy.fetch = fetch
    return proxy

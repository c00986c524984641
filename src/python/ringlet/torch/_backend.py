"""The backend's public constructor."""

from datetime import timedelta
from typing import Any

import torch.distributed as dist

from ringlet import _registration
from ringlet._names import NAME


def create_backend(
    store: dist.Store, rank: int, size: int, timeout: timedelta = dist.default_pg_timeout
) -> Any:
    """Makes a c10d backend outside ``init_process_group``, as ``ProcessGroupGloo(...)`` does.

    It returns once all ``size`` ranks have called it with the same store, and serves CPU and CUDA
    tensors.
    """
    if not isinstance(store, dist.Store):
        raise TypeError(f"store is {store!r}, but must be a torch.distributed.Store")
    if not isinstance(timeout, timedelta) or timeout <= timedelta(0):
        raise ValueError(f"timeout is {timeout!r}, but must be a timedelta above 0")
    return _registration.create_backend(store, rank, size, NAME, timeout, NAME)

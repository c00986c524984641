"""Lets Ringlet's groups past the check for Gloo in some releases' ``monitored_barrier``."""

from datetime import timedelta
from typing import Any

from ringlet._names import NAME


def monitored_barrier(original: Any, arguments: dict[str, Any]) -> Any:
    import torch
    import torch.distributed as dist

    group, cpu = arguments.get("group") or dist.group.WORLD, torch.device("cpu")
    on_cpu = isinstance(group, dist.ProcessGroup) and cpu in group._device_types
    if not on_cpu or group._get_backend(cpu).name() != NAME:
        return original(**arguments)
    timeout = arguments.get("timeout")
    if timeout is None:
        timeout = timedelta(milliseconds=-1)  # PyTorch's mark for the group's own
    elif not isinstance(timeout, timedelta):
        timeout = timedelta(seconds=timeout)
    return group.monitored_barrier(timeout, wait_all_ranks=True)

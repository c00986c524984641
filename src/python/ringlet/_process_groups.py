"""Parts of ``torch.distributed`` that know only PyTorch's own backends, extended to Ringlet's.

Each function wraps one of PyTorch's, and leaves other backends' groups to it.
"""

import contextlib
from collections.abc import Iterator
from datetime import timedelta
from typing import Any


def backends_of(group: Any) -> dict[str, Any]:
    """By type of device, and without the wrapper that TORCH_DISTRIBUTED_DEBUG=DETAIL adds."""
    import torch.distributed as dist

    group = group or dist.group.WORLD
    if not isinstance(group, dist.ProcessGroup):
        return {}
    backends = {device.type: group._get_backend(device) for device in group._device_types}
    return {device: getattr(each, "wrapped_pg", each) for device, each in backends.items()}


def own_backend(group: Any) -> Any:
    """The group's Ringlet backend, or None."""
    return next(filter(is_own, backends_of(group).values()), None)


def is_own(backend: Any) -> bool:
    return type(backend).__module__ == "ringlet_backend"


def monitored_barrier(original: Any, arguments: dict[str, Any]) -> Any:
    """Some releases allow it only for Gloo."""
    backend: Any = backends_of(arguments.get("group")).get("cpu")
    if not is_own(backend):
        return original(**arguments)
    timeout = arguments.get("timeout")
    if timeout is None:
        timeout = timedelta(milliseconds=-1)  # PyTorch's mark for the group's own
    elif not isinstance(timeout, timedelta):
        timeout = timedelta(seconds=timeout)
    return backend.monitored_barrier(timeout, wait_all_ranks=True)


def set_timeout(original: Any, arguments: dict[str, Any]) -> None:
    backends = backends_of(arguments.get("group")).values()
    for backend in filter(is_own, backends):
        backend.set_timeout(arguments["timeout"])
    if not (backends and all(map(is_own, backends))):
        original(**arguments)


def split_source(original: Any, arguments: dict[str, Any]) -> Any:
    """``new_group`` would take a backend that can split for NCCL's, and call what only that has."""
    source = original(**arguments)
    return None if is_own(source) else source


@contextlib.contextmanager
def coalescing_manager(original: Any, arguments: dict[str, Any]) -> Iterator[Any]:
    """PyTorch leaves a block open after an exception, and so drops the group's later calls."""
    import torch.distributed as dist

    try:
        with original(**arguments) as manager:
            yield manager
    except BaseException:
        group = arguments.get("group") or dist.group.WORLD
        if backend := own_backend(group):
            dist.distributed_c10d._world.pg_coalesce_state.pop(group, None)
            backend._cancel_coalescing()
        raise


def allow_sequence_numbers() -> None:
    """ProcessGroup asks only the types of backend that it lists."""
    from torch.distributed import ProcessGroup

    def forward(name: str) -> None:
        original = getattr(ProcessGroup, name)

        def method(group: Any) -> Any:
            backend = own_backend(group)
            return getattr(backend, name)() if backend else original(group)

        setattr(ProcessGroup, name, method)

    for name in ("_get_sequence_number_for_group", "_set_sequence_number_for_group"):
        if hasattr(ProcessGroup, name):
            forward(name)

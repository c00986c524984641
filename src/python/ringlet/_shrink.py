"""Mends the last step of ``torch.distributed.shrink_group``, for Ringlet's groups alone.

That step builds a process group around the backend that ``shrink`` returned. It is written for
NCCL, and a backend has no say in it:

- It registers the backend for one device only, and as Gloo or NCCL.
- It takes the excluded ranks, which are the group's, for global ones. And it leaves the old global
  ranks in a new default group, which has renumbered them.
- It connects to the store again, whose server may have died with rank 0.
"""

import functools
from types import SimpleNamespace
from typing import Any

from torch.distributed import distributed_c10d

from ringlet._names import NAME

_c10d: Any = distributed_c10d


def mend_shrink_group() -> None:
    if original := getattr(_c10d, "_finalize_shrunk_group", None):
        _c10d._finalize_shrunk_group = functools.partial(_finalize, original)


def _finalize(
    original: Any, details: dict[str, Any], excluded: set[int], backend: Any, *rest: Any
) -> Any:
    """Newer releases also pass the flags."""
    if backend.name() != NAME:
        return original(details, excluded, backend, *rest)

    world, old = _c10d._world, details["process_group"]
    devices = old._device_types
    members = [rank for rank, place in world.pg_group_ranks[old].items() if place not in excluded]
    if details["is_default_group"]:
        members = list(range(len(members)))
    backend_name, store = world.pg_map[old]
    world.pg_map[old] = (backend_name, SimpleNamespace(clone=lambda: store))

    new = original(details, excluded, backend, *rest)

    world.pg_map[new] = (backend_name, store)
    world.pg_group_ranks[new] = {rank: place for place, rank in enumerate(members)}
    custom = _c10d.ProcessGroup.BackendType.CUSTOM
    for device in devices:
        new._register_backend(device, custom, backend)
    new._set_default_backend(custom)
    return new

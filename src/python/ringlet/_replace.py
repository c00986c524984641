"""RINGLET_REPLACE: a program that asks for Gloo or NCCL gets Ringlet.

``get_backend()`` still gives the name that was asked for, since programs choose their devices by
it. The backend's ``name()`` says "ringlet".
"""

import contextvars
from typing import Any

from ringlet._names import NAME, backends_by_device, family_of, replaced_names

# What the program called the backend that is being made, on the CPU and on a GPU.
aliases = contextvars.ContextVar("aliases", default=(NAME, NAME))


def make_group(original: Any, arguments: dict[str, Any]) -> Any:
    from torch.distributed import distributed_c10d

    asked, replaced = arguments["backend"], replaced_names()
    wanted = backends_by_device(asked)
    given = {
        device: NAME if family_of(name) in replaced else name for device, name in wanted.items()
    }
    if given == wanted:
        return original(**arguments)

    pairs = ",".join(f"{device}:{name}" for device, name in given.items())
    arguments["backend"] = NAME if set(given.values()) == {NAME} else pairs
    served = {device: family_of(name) for device, name in wanted.items() if given[device] == NAME}
    first = next(iter(served.values()))
    token = aliases.set((served.get("cpu", first), served.get("cuda", first)))
    try:
        group, store = original(**arguments)
    finally:
        aliases.reset(token)
    if store is not None:
        world = distributed_c10d._world
        world.pg_map[group] = (asked, store)
        world.pg_backend_config[group] = ",".join(map(":".join, wanted.items()))
    return group, store


def batch_isend_irecv(original: Any, arguments: dict[str, Any]) -> Any:
    """Gloo gives a Work for each message, and programs pair them with their tensors."""
    from torch.distributed import distributed_c10d

    operations = arguments["p2p_op_list"]
    distributed_c10d._check_p2p_op_list(operations)
    first = operations[0]
    asked = backends_by_device(distributed_c10d.get_backend_config(first.group))
    if not (first.tensor.is_cpu and asked.get("cpu") == "gloo"):
        return original(operations)
    return [_start(operation) for operation in operations]


def _start(operation: Any) -> Any:
    from torch.distributed import isend

    peer = {"group_dst" if operation.op is isend else "group_src": operation.group_peer}
    return operation.op(operation.tensor, group=operation.group, tag=operation.tag, **peer)


def supply_nccl_version(number: int) -> None:
    """PyTorch asks for it to log any error of a group named "nccl", even if it has no NCCL."""
    import torch
    import torch.cuda.nccl

    if "nccl" in replaced_names() and not hasattr(torch._C, "_nccl_version"):
        torch.cuda.nccl.version = lambda: (number // 10000, number // 100 % 100, number % 100)

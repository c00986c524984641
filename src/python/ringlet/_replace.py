"""RINGLET_REPLACE: a program that asks for Gloo or NCCL gets Ringlet.

``get_backend()`` still gives the name that was asked for, since programs choose their devices by
it. The backend's ``name()`` says "ringlet".
"""

import contextvars
from typing import Any

from ringlet._names import NAME, backends_by_device, replaced_names

# What the program called the backend that is being made.
alias = contextvars.ContextVar("alias", default=NAME)


def make_group(original: Any, arguments: dict[str, Any]) -> Any:
    from torch.distributed import distributed_c10d

    asked, replaced = arguments["backend"], replaced_names()
    wanted = backends_by_device(asked)
    given = {device: NAME if name in replaced else name for device, name in wanted.items()}
    if given == wanted:
        return original(**arguments)

    pairs = ",".join(f"{device}:{name}" for device, name in given.items())
    arguments["backend"] = NAME if set(given.values()) == {NAME} else pairs
    token = alias.set(next(name for name in wanted.values() if name in replaced))
    try:
        group, store = original(**arguments)
    finally:
        alias.reset(token)
    if store is not None:
        world = distributed_c10d._world
        world.pg_map[group] = (asked, store)
        world.pg_backend_config[group] = ",".join(map(":".join, wanted.items()))
    return group, store

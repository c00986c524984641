"""Tells torch.distributed the backend's name.

This runs inside every ``import torch``, so it loads nothing and lets no exception out. The work
waits until a process group asks for the backend.
"""

import functools
import importlib.util
import inspect
import os
import sys
import warnings
from typing import Any

from ringlet import _monitored, _rendezvous, _replace
from ringlet._names import NAME


def register() -> None:
    """The target of both of PyTorch's entry points.

    Every supported release calls "torch.backends" at the end of ``import torch``. The newest also
    look in "torch.distributed.backends" for a name that they do not know.
    """
    try:
        import torch.distributed as dist

        if dist.is_available() and not hasattr(dist.Backend, NAME.upper()):
            dist.Backend.register_backend(NAME, _create, extended_api=True, devices=["cpu", "cuda"])
            _wrap_pytorch(dist)
    except Exception as error:
        warnings.warn(f"Ringlet cannot register its PyTorch backend: {error!r}", stacklevel=2)


def register_on_import() -> None:
    """Registers now, unless PyTorch is absent or will call the entry point by itself."""
    autoload = os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD", "1") == "1"
    if sys.modules.get("torch") or (not autoload and importlib.util.find_spec("torch")):
        register()


def _wrap_pytorch(dist: Any) -> None:
    """Each wrapper passes other backends' groups straight through."""
    wrappers = {
        "init_process_group": _rendezvous.init_process_group,
        "monitored_barrier": _monitored.monitored_barrier,
    }
    if os.environ.get("RINGLET_REPLACE", "").strip():
        wrappers["_new_process_group_helper"] = _replace.make_group
    for name, wrapper in wrappers.items():
        wrapped = _wrapped(getattr(dist.distributed_c10d, name), wrapper)
        for module in (dist, dist.distributed_c10d):
            if hasattr(module, name):
                setattr(module, name, wrapped)


def _wrapped(original: Any, wrapper: Any) -> Any:
    """The wrapper gets the original, and the arguments that were given, by name."""

    @functools.wraps(original)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            given = inspect.signature(original).bind(*arguments, **keywords).arguments
        except TypeError:
            return original(*arguments, **keywords)  # for its own message
        return wrapper(original, dict(given))

    return call


def create_backend(store: Any, rank: int, size: int, name: str, timeout: Any, alias: str) -> Any:
    from ringlet._extension import load

    milliseconds = max(1, round(timeout.total_seconds() * 1000))
    return load().create(store, rank, size, name, milliseconds, alias)


def _create(group: Any, _options: object) -> Any:
    from ringlet._shrink import mend_shrink_group

    mend_shrink_group()
    alias = _replace.alias.get()
    return create_backend(
        group.store, group.group_rank, group.group_size, group.group_id, group.timeout, alias
    )

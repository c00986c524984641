"""RINGLET_REPLACE, for a program that constructs a backend itself, as torchft does.

``torch.distributed.ProcessGroupGloo`` then gives Ringlet's backend. ``ProcessGroupNCCL`` stays
NCCL's, since its callers go on to use what only that class has, and so it warns.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from ringlet._names import replaced_names


def intercept(dist: Any, create_backend: Callable[..., Any]) -> None:
    for name, attribute, construct in (
        ("gloo", "ProcessGroupGloo", functools.partial(_construct_gloo, create_backend)),
        ("nccl", "ProcessGroupNCCL", _construct_nccl),
    ):
        # PyTorch's own code keeps the original, in distributed_c10d.
        if original := getattr(dist.distributed_c10d, attribute, None):
            setattr(dist, attribute, _stand_in(original, name, construct))


def _stand_in(original: Any, name: str, construct: Callable[..., Any]) -> Any:
    """A subclass that serves as the original does in ``isinstance``, and as a base."""
    base: Any = type(original)

    class Meta(base):  # type: ignore[misc]
        def __call__(cls, *arguments: Any, **keywords: Any) -> Any:
            if cls is not stand_in:
                return super().__call__(*arguments, **keywords)
            if name in replaced_names():
                return construct(original, *arguments, **keywords)
            return original(*arguments, **keywords)

        def __instancecheck__(cls, instance: object) -> bool:
            return type.__instancecheck__(original if cls is stand_in else cls, instance)

    stand_in = Meta(original.__name__, (original,), {"__module__": original.__module__})
    return stand_in


def _construct_gloo(
    create_backend: Callable[..., Any],
    _original: Any,
    store: Any,
    rank: int,
    size: int,
    timeout: Any = None,
    options: Any = None,
) -> Any:
    """Gloo takes a timeout or its options in fourth place. Its devices and threads are its own."""
    from torch.distributed import default_pg_timeout

    given = options or timeout or default_pg_timeout
    return create_backend(store, rank, size, "gloo", getattr(given, "_timeout", given), "gloo")


def _construct_nccl(original: Any, *arguments: Any, **keywords: Any) -> Any:
    warnings.warn(
        "RINGLET_REPLACE does not replace a ProcessGroupNCCL that a program constructs itself. Use "
        "ringlet.torch.create_backend or, with torchft, ringlet.torch.torchft.ProcessGroupRinglet; "
        "or start the program by `ringlet run --replace nccl`, which replaces NCCL's library",
        stacklevel=3,
    )
    return original(*arguments, **keywords)

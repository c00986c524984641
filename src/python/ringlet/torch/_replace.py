"""Has libraries that wrap models themselves, such as Accelerate, use Ringlet's class."""

import inspect
from typing import Any

import torch
from torch.nn.parallel.distributed import DistributedDataParallel as PyTorchDDP

from ringlet.torch import _ddp


class _AnyDDP(type(PyTorchDDP)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        """Libraries use the same name to recognise a wrapped model, whichever class wrapped it."""
        if cls is DistributedDataParallel:
            return isinstance(instance, PyTorchDDP)
        return bool(super().__instancecheck__(instance))


class DistributedDataParallel(_ddp.DistributedDataParallel, metaclass=_AnyDDP):
    """Has PyTorch's defaults, since callers leave out an argument whose default they want."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        given = inspect.signature(super().__init__).bind(*arguments, **keywords).arguments
        if "gradient_as_bucket_view" not in given:
            keywords["gradient_as_bucket_view"] = False
        super().__init__(*arguments, **keywords)


def replace_ddp() -> None:
    """Makes ``torch.nn.parallel.DistributedDataParallel`` name Ringlet's class from now on.

    PyTorch's own stays at ``torch.nn.parallel.distributed.DistributedDataParallel``.
    """
    torch.nn.parallel.DistributedDataParallel = DistributedDataParallel

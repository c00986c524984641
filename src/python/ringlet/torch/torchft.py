"""A process group for torchft: ``Manager(pg=ProcessGroupRinglet(), ...)``."""

from typing import Any

import torch
import torch.distributed as dist
from torchft.process_group import (  # type: ignore[import-not-found, import-untyped, unused-ignore]
    ProcessGroupWrapper,
)

from ringlet._extension import load
from ringlet.torch._backend import create_backend

__all__ = ["ProcessGroupRinglet"]


class ProcessGroupRinglet(ProcessGroupWrapper):  # type: ignore[misc]
    """Takes the place of torchft's ProcessGroupGloo or ProcessGroupNCCL, with their ``timeout``."""

    def _create_pg(self, store: dist.Store, rank: int, world_size: int) -> dist.ProcessGroup:
        backend = create_backend(store, rank, world_size, self._timeout)
        group = dist.ProcessGroup(store, rank, world_size)
        custom = dist.ProcessGroup.BackendType.CUSTOM
        group._set_default_backend(custom)
        for device in ("cpu", "cuda"):
            group._register_backend(torch.device(device), custom, backend)
        return group

    def errored(self) -> Exception | None:
        """torchft asks before it commits a step. A call on a GPU shows its failure only here."""
        group: Any = self._pg
        try:
            if group is not None:
                load().elastic.require_health(group._get_backend(torch.device("cpu")))
        except dist.DistBackendError as error:
            return error  # type: ignore[no-any-return]
        return None

    def getBackendName(self) -> str:
        return "torchft-ringlet"

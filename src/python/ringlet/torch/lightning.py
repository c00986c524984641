"""A Lightning strategy: ``Trainer(strategy=RingletStrategy())``."""

from lightning.pytorch.overrides.distributed import _register_ddp_comm_hook
from lightning.pytorch.strategies import DDPStrategy
from torch import nn

from ringlet._names import NAME
from ringlet.torch._ddp import DistributedDataParallel

__all__ = ["RingletStrategy"]


class RingletStrategy(DDPStrategy):  # type: ignore[misc]
    """Takes DDPStrategy's arguments, and those of Ringlet's DistributedDataParallel."""

    def _get_process_group_backend(self) -> str:
        return str(self._process_group_backend or NAME)

    def _setup_model(self, model: nn.Module) -> DistributedDataParallel:
        return DistributedDataParallel(model, self.determine_ddp_device_ids(), **self._ddp_kwargs)

    def _register_ddp_hooks(self) -> None:
        """DDPStrategy ignores ddp_comm_hook on the CPU."""
        hook = self._ddp_comm_state, self._ddp_comm_hook, self._ddp_comm_wrapper
        _register_ddp_comm_hook(self.model, *hook)

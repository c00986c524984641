"""What Ringlet offers PyTorch programs beyond the torch.distributed backend."""

from ringlet.torch._ddp import DistributedDataParallel
from ringlet.torch._memory import empty
from ringlet.torch._replace import replace_ddp
from ringlet.torch._spawn import RankFailedError, spawn

__all__ = ["DistributedDataParallel", "RankFailedError", "empty", "replace_ddp", "spawn"]

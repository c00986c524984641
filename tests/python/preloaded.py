"""What the server that forks the ranks loads besides PyTorch, so that no rank has to."""

import gc

import torch.distributed.checkpoint
import torch.distributed.fsdp
import torch.distributed.optim
import torch.testing  # noqa: F401

from ringlet._extension import load

load()
gc.freeze()  # or a rank's first full collection would copy most of the server's pages

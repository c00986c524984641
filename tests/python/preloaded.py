"""What the server that forks the ranks imports, so that no rank has to."""

import gc

import pytest  # noqa: F401
import torch._dynamo
import torch.distributed.checkpoint
import torch.distributed.fsdp
import torch.distributed.optim
import torch.testing  # noqa: F401

from ringlet._extension import load

load()
gc.freeze()  # or a rank's first full collection would copy most of the server's pages

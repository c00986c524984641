"""The rule for a model's buffers: each shard starts from the step's, and shard 0's are kept.

It covers the dense buffers of the model's state_dict. Others count as caches, and are left alone.
"""

import torch
from torch import nn


class Buffers:
    """A copy of the buffers as they are at the start of a step."""

    def __init__(self, model: nn.Module) -> None:
        self._places = {
            f"{prefix}.{name}".lstrip("."): (module, name, buffer)
            for prefix, module in model.named_modules()
            for name, buffer in module._buffers.items()
            if buffer is not None
            and buffer.layout == torch.strided
            and name not in module._non_persistent_buffers_set
        }
        self._initial = {key: place[2].detach().clone() for key, place in self._places.items()}

    def changes(self) -> dict[str, torch.Tensor]:
        """By value, because BatchNorm's kernels do not count their writes in a version."""
        changed = {}
        for key, (module, name, _) in self._places.items():
            now, initial = module._buffers.get(name), self._initial[key]
            if now is None or (now.shape, now.dtype) != (initial.shape, initial.dtype):
                raise RuntimeError(
                    f"the buffer {key} changed its shape or type during a step; if it is a cache, "
                    "register it with persistent=False"
                )
            if not torch.equal(now, initial):
                changed[key] = now.detach().clone()
        return changed

    def reset(self) -> None:
        self.load(self._initial)

    def load(self, values: dict[str, torch.Tensor]) -> None:
        for key, value in values.items():
            module, name, buffer = self._places[key]
            module._buffers[name] = buffer  # a forward pass may have assigned another tensor
            buffer.data.copy_(value)

"""What a rank that has run out of inputs does in ``torch.distributed.algorithms.Join``."""

from typing import Any

import torch
from torch.distributed.algorithms.join import JoinHook

from ringlet.torch._model import replicated


class ShadowHook(JoinHook):  # type: ignore[misc]
    """Join counts the backward passes that are averaged, since forward passes make no calls."""

    def __init__(self, wrapper: Any, divide_by_initial_world_size: bool) -> None:
        self._wrapper = wrapper
        self._kept: list[torch.Tensor | None] | None = None
        wrapper.reducer.rounds().divides_by_all = divide_by_initial_world_size

    def main_hook(self) -> None:
        rounds = self._wrapper.reducer.rounds()
        with torch.no_grad():
            if self._kept is None:
                self._kept = rounds.gradients.set_aside()
            rounds.shadow(self._wrapper._followers())

    def post_hook(self, is_last_joiner: bool) -> None:
        """Every rank gets the model of one that trained to the end."""
        rounds, module = self._wrapper.reducer.rounds(), self._wrapper.module
        if self._kept is not None:
            rounds.gradients.clear()
            rounds.gradients.put_back(self._kept)
            self._kept = None
        root = rounds.carrier.gather(is_last_joiner).index(True)
        tensors = replicated(module, module.named_parameters()) | self._wrapper._followers()
        rounds.carrier.broadcast(tensors, root)

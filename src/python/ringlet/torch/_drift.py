"""Compares the replicas now and then, for what a program does to them outside the wrapper."""

import warnings

import torch

from ringlet.torch._groups import Carrier

# The replicas are compared in the first two rounds, and then once in this many.
PERIOD = 100
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32}


def checksum(tensor: torch.Tensor) -> int:
    """The sum of its bits as integers, which has no rounding and equals itself for NaNs too."""
    if tensor.is_cuda and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return 0
    kind = _INTEGERS.get(tensor.element_size(), torch.int64)
    flat = tensor.detach().resolve_conj().resolve_neg().contiguous().view(-1)
    return int(flat.as_strided(flat.shape, (1,)).view(kind).sum(dtype=kind))


class DriftCheck:
    def __init__(self, carrier: Carrier, model: str, named: dict[str, torch.Tensor]) -> None:
        self._carrier, self._model, self._named = carrier, model, named
        self._is_on = carrier.size > 1
        self.rounds = 0

    def is_due(self) -> bool:
        return self._is_on and (self.rounds < 2 or self.rounds % PERIOD == 0)

    def checksums(self) -> list[int]:
        """Empty unless a check is due."""
        return [checksum(each) for each in self._named.values()] if self.is_due() else []

    def compare(self, checksums: list[int]) -> None:
        """Collective. It only warns, and once, because methods like local SGD drift on purpose."""
        first, *others = self._carrier.gather(checksums)
        for rank, other in enumerate(others, 1):
            for name, own, theirs in zip(self._named, first, other, strict=False):
                if own != theirs:
                    self._is_on = False
                    message = (
                        f"the replicas of {self._model} differ: {name} is not the same on ranks 0 "
                        f"and {rank}. They had the same gradients, so look for what else changes "
                        "it: the forward pass, a load on one rank, or optimizers that differ"
                    )
                    return warnings.warn(message, RuntimeWarning, stacklevel=1)

"""A reducer that hands each bucket to a communication hook, as PyTorch's DDP does."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

FIRST_BUCKET_BYTES = 1 << 20


@dataclasses.dataclass
class Bucket:
    """Has the methods of ``torch.distributed.GradBucket``, which Python cannot construct."""

    _index: int
    _is_last: bool
    _buffer: torch.Tensor
    _parameters: list[torch.Tensor]

    def index(self) -> int:
        return self._index

    def is_last(self) -> bool:
        return self._is_last

    def buffer(self) -> torch.Tensor:
        return self._buffer

    def set_buffer(self, buffer: torch.Tensor) -> None:
        self._buffer = buffer

    def parameters(self) -> list[torch.Tensor]:
        return self._parameters

    def gradients(self) -> list[torch.Tensor]:
        flats = self._buffer.split([each.numel() for each in self._parameters])
        layouts = (torch.empty_like(each, device="meta") for each in self._parameters)
        return [f.as_strided(p.shape, p.stride()) for f, p in zip(flats, layouts, strict=True)]


def _fill_buckets(likes: list[torch.Tensor], bucket_bytes: int) -> list[list[int]]:
    full: list[list[int]] = []
    filling: dict[torch.dtype, tuple[list[int], int]] = {}
    for index, like in enumerate(likes):
        members, size = filling.pop(like.dtype, ([], 0))
        members.append(index)
        if size + like.nbytes >= (bucket_bytes if full else min(bucket_bytes, FIRST_BUCKET_BYTES)):
            full.append(members)
        else:
            filling[like.dtype] = members, size + like.nbytes
    return sorted([*full, *(members for members, _ in filling.values())], key=max)


class HookReducer:
    """Has the members of the backend's Reducer. `bare` is one with no gradients, for the notes."""

    def __init__(
        self,
        bare: Any,
        hook: Callable[[Bucket], Any],
        named: dict[str, torch.Tensor],
        likes: list[torch.Tensor],
        bucket_bytes: int,
    ) -> None:
        self._bare, self._hook = bare, hook
        self.is_in_hook = False
        self._names, self._parameters = list(named), list(named.values())
        self._members = _fill_buckets(likes, bucket_bytes)
        self._bucket_of = {i: b for b, members in enumerate(self._members) for i in members}
        self._buffers: list[torch.Tensor] = []
        slots: dict[int, torch.Tensor] = {}
        for members in self._members:
            counts = [likes[index].numel() for index in members]
            like = {"dtype": likes[members[0]].dtype, "device": self._parameters[0].device}
            self._buffers.append(torch.zeros(sum(counts), **like))
            # Each slot has a version counter of its own, which shows a user's write to it.
            flats = (flat.data for flat in self._buffers[-1].split(counts))
            slots.update(zip(members, flats, strict=True))
        self.slots = [slots[index] for index in range(len(likes))]
        self.residuals: dict[int, torch.Tensor] = {}
        self.reset()

    def reset(self) -> None:
        self._present = [0] * len(self.slots)
        self._missing = [len(members) for members in self._members]
        self._started = 0
        self._pending: list[tuple[torch.Tensor, Any]] = []
        # After an error no more hooks run. A refusal is one rank's, so it must not stop them.
        self._error: Exception | None = None
        self._refusal: Exception | None = None

    def mark(self, index: int, present: bool) -> None:
        self._present[index] = int(present)
        self._missing[self._bucket_of[index]] -= 1
        while self._started < len(self._missing) and self._missing[self._started] == 0:
            self._started += 1
            self._start(self._started - 1)

    def _start(self, number: int) -> None:
        buffer = self._buffers[number]
        # On the CPU a future's callbacks run on another thread. If they made calls while the next
        # bucket's hook did, the ranks' orders would differ.
        if buffer.is_cpu:
            self.wait()
        if self._error is None:
            parameters = [self._parameters[index] for index in self._members[number]]
            bucket = Bucket(number, number == len(self._buffers) - 1, buffer, parameters)
            self.is_in_hook = True
            try:
                self._pending.append((buffer, self._hook(bucket)))
            except Exception as error:
                self._error = error
            finally:
                self.is_in_hook = False

    def wait(self) -> Exception | None:
        """Puts the hooks' results in the slots. Gives this round's first error."""
        while self._pending:
            buffer, future = self._pending.pop(0)
            try:
                result = future.wait()
                result = result[0] if isinstance(result, list) else result
                buffer.data.copy_(result.view(buffer.shape))
            except Exception as error:
                self._error = self._error or error
        return self._error or self._refusal

    def reopen(self, index: int) -> bool:
        bucket = self._bucket_of[index]
        self._missing[bucket] += 1
        if bucket < self._started:
            self._refusal = self.wait() or RuntimeError(
                f"more gradient came for {self._names[index]} after the communication hook had "
                "its bucket, as reentrant checkpoints share it; pass static_graph=True"
            )
        return bucket < self._started

    def finish(self, notes: list[int]) -> tuple[list[bool], list[int]]:
        self.wait()
        present = self._present
        self.reset()
        _, merged = self._bare.finish(present + notes)
        return [bool(each) for each in merged[: len(present)]], merged[len(present) :]

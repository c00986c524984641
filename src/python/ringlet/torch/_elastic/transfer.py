"""Sends a value that holds tensors, such as a state_dict, from one member to others.

Large tensors travel beside the pickle, one at a time and through host memory. A tensor keeps its
strides, since the bits that an operator gives may depend on them.
"""

import io
import pickle
from typing import Any

import torch

from ringlet.torch._elastic.members import Members

_LARGEST_INLINE_BYTES = 64 << 10


def dense_strides(tensor: torch.Tensor) -> tuple[int, ...]:
    """Its own, unless its elements overlap or have gaps between them."""
    return tuple(torch.empty_like(tensor, device="meta").stride())


def broadcast(members: Members, value: object, root: int, wanted: bool, gpu: Any) -> Any:
    """Gives the root's value if it is `wanted`. What was on the root's GPU goes to `gpu`."""
    packer = _Packer(value) if members.rank == root else None
    summary = packer and (packer.pickled, [each.nbytes for each in packer.large])
    pickled, sizes = members.gather(summary)[root]
    received = []
    for index, size in enumerate(sizes):
        data = torch.empty(size, dtype=torch.uint8, device="cpu")
        if packer:
            _copy_into(data, packer.large[index])
        members.broadcast(data, root)
        if wanted:
            received.append(data)
    return _Unpacker(pickled, received, gpu).load() if wanted else None


def _copy_into(data: torch.Tensor, tensor: torch.Tensor) -> None:
    data.view(tensor.dtype).as_strided(tensor.shape, dense_strides(tensor)).copy_(tensor.detach())


class _Packer(pickle.Pickler):
    def __init__(self, value: object) -> None:
        file = io.BytesIO()
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.large: list[torch.Tensor] = []
        self.dump(value)
        self.pickled = file.getvalue()

    def persistent_id(self, value: Any) -> Any:
        is_plain = type(value) is torch.Tensor and value.layout == torch.strided
        if not is_plain or value.is_quantized or value.numel() == 0:
            return None
        place: int | bytearray
        if value.nbytes > _LARGEST_INLINE_BYTES:
            place = len(self.large)
            self.large.append(value)
        else:
            place = bytearray(value.nbytes)
            _copy_into(torch.frombuffer(place, dtype=torch.uint8), value)
        return place, value.dtype, tuple(value.shape), dense_strides(value), value.is_cuda


class _Unpacker(pickle.Unpickler):
    def __init__(self, pickled: bytes, large: list[torch.Tensor], gpu: Any) -> None:
        super().__init__(io.BytesIO(pickled))
        self._large, self._gpu = large, gpu

    def persistent_load(self, form: Any) -> torch.Tensor:
        place, dtype, shape, strides, is_cuda = form
        if isinstance(place, int):
            data = self._large[place]
        else:
            data = torch.frombuffer(place, dtype=torch.uint8).clone()
        tensor = data.view(dtype).as_strided(shape, strides).detach()
        return tensor.to(self._gpu) if is_cuda and self._gpu else tensor

"""The types in the array API's signatures."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, SupportsIndex, TypeAlias

# Anything with the buffer protocol or DLPack. Libraries' annotations show those too unevenly.
Array: TypeAlias = Any
# A cudaStream_t as a number, or a stream of PyTorch, CuPy or cuda.core.
Stream: TypeAlias = Any
Counts: TypeAlias = Sequence[SupportsIndex] | Any  # or an array of integers
Settings: TypeAlias = Mapping[str, str | int | float]
Op: TypeAlias = Literal[
    "sum", "product", "min", "max", "average", "premul_sum", "bit_and", "bit_or", "bit_xor"
]
Wire: TypeAlias = Literal["exact", "bf16", "fp8", "int8", "int4"]


class Status(NamedTuple):
    """What a receive got."""

    peer: int
    tag: int
    size: int
    """How many elements."""

"""Arrays that ranks on one host read and write directly, with no staging."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from ringlet import _native
from ringlet._errors import ArgumentError


def allocate(size: int) -> memoryview:
    """That many bytes of zeroed, mappable host memory, for any library to wrap.

    Each call maps whole pages, so this suits large buffers that live long. The memory is freed with
    its last view.
    """
    return _native.allocate(size)


def empty(shape: int | Sequence[int], dtype: Any = float) -> Any:
    """Like ``numpy.empty``, in memory from ``allocate``. Views keep the benefit; copies do not."""
    import numpy

    lengths = [operator.index(length) for length in numpy.atleast_1d(shape)]
    element = numpy.dtype(dtype)
    if min(lengths, default=0) < 0:
        raise ArgumentError(f"shape is {shape!r}, but no length may be negative")
    if element.hasobject:
        raise ArgumentError(f"dtype is {element}, but mappable memory cannot hold Python objects")
    return numpy.ndarray(lengths, element, allocate(math.prod(lengths) * element.itemsize))

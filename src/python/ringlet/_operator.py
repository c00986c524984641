"""``Communicator.all_reduce`` as an operator of PyTorch's, which torch.compile puts in its graph.

The operator is out of place, and has an ordered effect, so that the compiler neither drops it nor
moves it past another: every rank must make the same calls in the same order.
"""

import itertools
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ringlet import _native
from ringlet._errors import UsageError

# A graph holds only constants, so it names its communicator by a key.
_communicators: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_numbers = itertools.count()
_defining = threading.Lock()  # ranks may be threads
_library: Any = None  # the operator lasts as long as this does
_torch: Any = None

# Once the operator is defined this is PyTorch's function, which is true only as it is traced.
is_tracing: Callable[[], bool] = bool


def enrol(communicator: Any) -> str:
    """Gives the communicator's key."""
    define()
    key = str(next(_numbers))
    _communicators[key] = communicator
    return key


def define() -> None:
    """Does nothing until the program has imported PyTorch, which may be after it has enrolled."""
    global _library, _torch, is_tracing
    torch: Any = sys.modules.get("torch")
    with _defining:
        if _library is not None or not hasattr(getattr(torch, "library", None), "EffectType"):
            return
        library = torch.library.Library("ringlet", "FRAGMENT")
        library.define(
            "all_reduce(Tensor array, str communicator, str op, float? scale, str? wire, "
            "str? label, float? timeout) -> Tensor"
        )
        library.impl("all_reduce", _all_reduce, "CompositeExplicitAutograd")
        torch.library.register_fake("ringlet::all_reduce", _like, lib=library)
        library._register_effectful_op("ringlet::all_reduce", torch.library.EffectType.ORDERED)
        _library, _torch, is_tracing = library, torch, torch.compiler.is_dynamo_compiling


def _like(array: Any, *_: object) -> Any:
    return array.new_empty(array.shape)


def _all_reduce(
    array: Any,
    key: str,
    op: str,
    scale: float | None,
    wire: str | None,
    label: str | None,
    timeout: float | None,
) -> Any:
    if _native.current_group() is not None:
        raise UsageError("a compiled all_reduce cannot be in a group: its graph needs the result")
    if (communicator := _communicators.get(key)) is None:
        raise UsageError("the communicator of this compiled all_reduce is gone")
    array = array.contiguous()
    out = _torch.empty_like(array, memory_format=_torch.contiguous_format)
    _native.all_reduce(
        communicator._handle, array, out, op, scale, wire, False, label, timeout, None
    )
    return out


def trace(array: Any, out: Any, *arguments: Any) -> bool:
    """The arguments are the operator's others. False leaves the call, or its refusal, to Python."""
    target = array if out is None else out
    if not isinstance(array, _torch.Tensor) or not isinstance(target, _torch.Tensor):
        return False
    if _torch.is_grad_enabled() and (array.requires_grad or target.requires_grad):
        return False
    if (array.dtype, array.device, array.numel()) != (target.dtype, target.device, target.numel()):
        return False
    target.copy_(_torch.ops.ringlet.all_reduce(array.detach(), *arguments).view(target.shape))
    return True

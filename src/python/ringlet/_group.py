"""Groups of calls that start together."""

import contextlib
import sys
import threading
from collections.abc import Iterator

from ringlet import _native


def _caller() -> tuple[int, object]:
    """This thread, and its asyncio task if it has one."""
    task = None
    if asyncio := sys.modules.get("asyncio"):
        with contextlib.suppress(RuntimeError):
            task = asyncio.current_task()
    return threading.get_ident(), task


@contextlib.contextmanager
def _cancelling(calls: _native.Group) -> Iterator[None]:
    """Cancels the calls of a block that raises."""
    earlier = calls.size
    try:
        yield
    except BaseException:
        calls.keep(earlier)
        raise


@contextlib.contextmanager
def group() -> Iterator[None]:
    """The calls in the block, on any communicators, start together at its end.

    The end blocks for those without ``async_op``. If the block raises, none starts. A group inside
    another is part of it. Other threads' and other asyncio tasks' calls are not taken in.
    """
    if (outer := _native.current_group()) is not None:
        with _cancelling(outer):
            yield
        return
    calls, opener = _native.Group(), _caller()
    calls.takes_caller = lambda: _caller() == opener
    token = _native.open_group.set(calls)
    try:
        with _cancelling(calls):
            yield
    finally:
        calls.takes_caller = lambda: False  # a context that was copied in the block still has it
        _native.open_group.reset(token)
    calls.end()

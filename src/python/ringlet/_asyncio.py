"""Awaits requests with no thread: each event loop polls the descriptor of one completion queue."""

import asyncio
import itertools

from ringlet import _native


class _Completions:
    """It lasts while any task of its loop awaits a request."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.queue = _native.Queue()
        self.waiting: dict[int, asyncio.Future[None]] = {}
        loop.add_reader(self.queue.descriptor, self._wake)

    def _wake(self) -> None:
        for key in self.queue.take():
            future = self.waiting.get(key)
            if future is not None and not future.done():
                future.set_result(None)


_by_loop: dict[asyncio.AbstractEventLoop, _Completions] = {}
_keys = itertools.count(1)


async def completion(request: _native.Request) -> None:
    """If the task is cancelled the call goes on, and can be awaited again."""
    if request.test():
        return
    loop, key = asyncio.get_running_loop(), next(_keys)
    completions = _by_loop.get(loop) or _by_loop.setdefault(loop, _Completions(loop))
    completions.waiting[key] = loop.create_future()
    try:
        if completions.queue.add(request, key):
            await completions.waiting[key]
    finally:
        del completions.waiting[key]
        if not completions.waiting:
            del _by_loop[loop]
            loop.remove_reader(completions.queue.descriptor)
    request.wait()  # it is complete, so this only raises its error

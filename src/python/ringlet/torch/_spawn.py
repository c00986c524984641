"""Runs a function on the ranks of one machine, and reports the first failure without its echoes."""

import dataclasses
import inspect
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import socket
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from ringlet._extension import load
from ringlet._names import NAME
from ringlet._registration import register

# After an echo, how long the rank at fault has to tell its own story.
_GRACE_SECONDS = 5
_MOST_RANKS = 1024


class RankFailedError(RuntimeError):
    def __init__(self, message: str, rank: int = -1) -> None:
        super().__init__(message)
        self.rank = rank


@dataclasses.dataclass
class _Failure:
    rank: int
    text: str
    is_echo: bool = False  # Ringlet raised it, and so it may only be news of another rank's
    when: float = dataclasses.field(default_factory=time.monotonic)


def spawn(
    function: Callable[..., Any],
    nprocs: int = 1,
    args: Sequence[object] = (),
    *,
    start_method: str = "spawn",
) -> list[Any]:
    """Calls ``function(rank, *args)`` in ``nprocs`` processes, and gives the results by rank.

    Each runs in a Ringlet process group, with GPU ``rank`` (modulo their number) as its current
    device if there are GPUs. A failure ends all ranks, and raises ``RankFailedError``.
    """
    _check(function, nprocs, args)
    load()  # compiles once, outside any rank's timeout
    context: Any = multiprocessing.get_context(start_method)
    processes, pipes = [], {}
    with socket.create_server(("127.0.0.1", 0), backlog=nprocs) as listener:
        port = listener.getsockname()[1]
        try:
            for rank in range(nprocs):
                receiver, sender = context.Pipe(duplex=False)
                job = (function, tuple(args), rank, nprocs, port, sender)
                process = context.Process(target=_be_rank, args=job)
                process.start()
                sender.close()
                processes.append(process)
                pipes[receiver] = rank
            # Here, so that it outlives any rank; and now, so that no fork copies its thread.
            store = _serve_store(listener) if nprocs > 1 else None
            results = _collect(pipes, processes)
            del store
            for process in processes:
                process.join()
            return results
        finally:
            for process in processes:
                process.kill()
                process.join()


def _check(function: Callable[..., Any], nprocs: object, args: object) -> None:
    if not isinstance(nprocs, int) or not 1 <= nprocs <= _MOST_RANKS:
        raise ValueError(
            f"nprocs is {nprocs!r}, but must be from 1 to {_MOST_RANKS}; the order is "
            "spawn(function, nprocs, args)"
        )
    if not isinstance(args, tuple | list):
        shown = repr(args) if isinstance(args, int | float | str) else "x"
        raise TypeError(
            f"args is of type {type(args).__name__}, but must be a tuple. ({shown}) is no tuple: "
            f"write args=({shown},) with the comma"
        )
    try:
        inspect.signature(function).bind(0, *args)
    except TypeError as error:
        name = getattr(function, "__name__", repr(function))
        raise TypeError(f"{name} cannot take the rank and {len(args)} more: {error}") from None


def _serve_store(listener: socket.socket) -> Any:
    host, port = listener.getsockname()
    descriptor = os.dup(listener.fileno())  # the store closes it
    return dist.TCPStore(
        host, port, is_master=True, wait_for_workers=False, master_listen_fd=descriptor
    )


def _collect(pipes: dict[Any, int], processes: list[Any]) -> list[Any]:
    results: list[Any] = [None] * len(processes)
    failures: list[_Failure] = []
    while pipes and all(failure.is_echo for failure in failures):
        left = failures[0].when + _GRACE_SECONDS - time.monotonic() if failures else 1
        if left <= 0:
            break
        multiprocessing.connection.wait(list(pipes), left)
        for pipe, rank in list(pipes.items()):
            # A rank's own children may keep its pipe open.
            ended = not processes[rank].is_alive()
            if ended or pipe.poll():
                del pipes[pipe]
                results[rank] = _read(pipe, rank, processes[rank])
                failures += [results[rank]] if isinstance(results[rank], _Failure) else []
    if failures:
        first = min(failures, key=lambda failure: (failure.is_echo, failure.when))
        raise RankFailedError(f"rank {first.rank} {first.text}", first.rank)
    return results


def _read(pipe: Any, rank: int, process: Any) -> Any:
    try:
        if pipe.poll():
            return pickle.loads(pipe.recv_bytes())
    except (EOFError, OSError):
        pass
    process.join()
    code = process.exitcode
    how = (
        f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
    )
    return _Failure(rank, how)


def _be_rank(function: Any, args: Any, rank: int, size: int, port: int, parent: Any) -> None:
    torch.multiprocessing._prctl_pr_set_pdeathsig(signal.SIGKILL)
    try:
        _join(rank, size, port)
        try:
            result = function(rank, *args)
        except SystemExit as exit_:
            if exit_.code not in (None, 0):
                raise
            result = None
        if dist.is_initialized():
            dist.destroy_process_group()
        # By value: multiprocessing would share a tensor's memory, which goes with this process.
        parent.send_bytes(pickle.dumps(result))
    except BaseException as error:
        text = f"failed:\n\n{traceback.format_exc()}"
        parent.send_bytes(pickle.dumps(_Failure(rank, text, _is_echo(error))))


def _is_echo(error: BaseException) -> bool:
    # PyTorch's own DDP passes on only the text.
    return bool(getattr(error, "ranks", "Ringlet: " in str(error)))


def _join(rank: int, size: int, port: int) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), MASTER_ADDR="127.0.0.1")
    os.environ.update(WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size), MASTER_PORT=str(port))
    os.environ.setdefault("RINGLET_SOCKET_IFNAME", "lo")
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // size))
    if torch.cuda.is_available():
        torch.cuda.set_device(rank % torch.cuda.device_count())
    register()
    store = dist.TCPStore("127.0.0.1", port) if size > 1 else dist.HashStore()
    dist.init_process_group(NAME, store=store, rank=rank, world_size=size)

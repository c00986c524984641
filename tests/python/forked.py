"""Runs whole scripts as a launcher would, but in forks, so that their imports are done once."""

import ast
import ctypes
import dataclasses
import multiprocessing
import multiprocessing.connection
import os
import runpy
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path

import torch.distributed as dist

from ranks import on_ranks, replace_backends

PR_SET_PDEATHSIG = 1


def as_main(script):
    return runpy.run_path(str(script), run_name="__main__")


@dataclasses.dataclass
class Job:
    script: Path
    arguments: tuple = ()
    replace: str = ""  # RINGLET_REPLACE
    ranks: int = 2  # 0: one process, with no launcher
    run: Callable = as_main
    output: Path | None = None  # takes what the ranks print


@on_ranks(1, join=False, seconds=400)  # frameworks are slow to import
def run_jobs(jobs):
    """One after another. Each of a job's ranks must exit with 0."""
    del os.environ["RANK"], os.environ["WORLD_SIZE"]
    if any(job.replace for job in jobs):
        replace_backends()
    for job in jobs:
        os.environ["RINGLET_REPLACE"] = job.replace
        tree = ast.parse(job.script.read_text())
        tree.body = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        exec(compile(tree, job.script, "exec"), {})
        with socket.socket() as held:  # so that only PyTorch's store can take the port
            held.bind(("", 0))
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            _launch(job, held.getsockname()[1])


def _launch(job, port):
    fork, waiting = multiprocessing.get_context("fork"), {}
    for rank in range(max(job.ranks, 1)):
        process = fork.Process(target=_rank_main, args=(job, rank, port))
        process.start()
        waiting[process.sentinel] = process
    while waiting:
        ended = waiting.pop(multiprocessing.connection.wait(waiting)[0])
        ended.join()
        assert ended.exitcode == 0, job


def _keep_destroyed_groups():
    """PyTorch's DDP can deadlock if it drops the last reference to a Gloo group: it joins, with the
    GIL held, a thread that needs the GIL to free a tensor."""
    destroy, kept = dist.destroy_process_group, []

    def keep_and_destroy(group=None):
        kept.extend(dist.distributed_c10d._world.pg_map)
        destroy(group)

    dist.destroy_process_group = keep_and_destroy


def _rank_main(job, rank, port):
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    _keep_destroyed_groups()
    if job.ranks:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
        for prefix in ("", "LOCAL_"):
            os.environ.update({f"{prefix}RANK": str(rank), f"{prefix}WORLD_SIZE": str(job.ranks)})
    if job.output:
        os.dup2(os.open(job.output, os.O_CREAT | os.O_WRONLY | os.O_APPEND), 1)
    multiprocessing.set_start_method("fork", force=True)  # for a script that starts its own ranks
    sys.argv = [str(each) for each in (job.script, *job.arguments)]
    job.run(job.script)

"""run_recipes.py PROGRAM...: runs each on two ranks, which save PROGRAM.RANK.

That file holds the backend's name, whether an optimizer changed a weight, and the weights of the
program's `model`. The ranks are forks, so that the frameworks are imported once.
"""

import multiprocessing
import multiprocessing.connection
import os
import socket
import sys
from pathlib import Path

import torch
import torch._dynamo
import torch.distributed as dist
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)


def local(tensor):
    """This rank's share, under DeepSpeed's stage 3 and as a DTensor."""
    tensor = getattr(tensor, "ds_tensor", tensor).detach()
    return (tensor.to_local() if hasattr(tensor, "to_local") else tensor).flatten().clone()


def run_rank(program, rank, port):
    os.chdir(program.parent)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    first_weights, names = [], {}

    def look(optimizer, *_):
        first_weights.append(local(optimizer.param_groups[0]["params"][0]))

    register_optimizer_step_pre_hook(look)
    register_optimizer_step_post_hook(look)
    exec(compile(program.read_text(), program, "exec"), names)
    backend = dist.group.WORLD._get_backend(torch.device("cpu")).name()
    changed = not torch.equal(first_weights[0], first_weights[-1])
    weights = torch.cat([local(each) for each in names["model"].parameters()])
    torch.save((backend, changed, weights), f"{program}.{rank}")
    dist.barrier()
    dist.destroy_process_group()


def run(program):
    lines = program.read_text().splitlines()
    exec("\n".join(line for line in lines if line.startswith(("import ", "from "))), {})
    if deepspeed := sys.modules.get("deepspeed"):
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # spares a minute's compile
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run_rank, args=(program, r, port), daemon=True) for r in range(2)]
    for process in ranks:
        process.start()
    waiting = {process.sentinel: process for process in ranks}
    while waiting:
        ended = waiting.pop(multiprocessing.connection.wait(waiting)[0])
        ended.join()
        assert ended.exitcode == 0, program


if __name__ == "__main__":
    for path in sys.argv[1:]:
        run(Path(path))

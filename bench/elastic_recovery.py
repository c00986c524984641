"""Kills one of three ranks at a random moment, and times how long training stands still.

    python bench/elastic_recovery.py elastic torchrun torchft

Training has resumed when a rank starts the first micro-batch of a step that is then taken without
the victim. torchrun's ranks load a checkpoint that is in the page cache, and its lost steps are not
counted. The torchft contenders need that package. All traffic stays on loopback.
"""

import argparse
import contextlib
import importlib
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import elastic_model
import torch
import torch.distributed as dist

from ringlet.torch import Elastic

RANKS, SHARDS, TOKENS = 3, 6, 64
CONTENDERS = ("elastic", "torchrun", "torchft", "torchft-ringlet")
SECONDS = 90

# Takes a step, and calls its argument for each micro-batch's loss. Gives the number of ranks that
# the step had, or 0 if it was not taken.
Stepper = Callable[[Callable[[torch.nn.Module], torch.Tensor]], int]


def join(backend: str, folder: Path) -> None:
    name = "store" + os.environ.get("TORCHELASTIC_RESTART_COUNT", "")
    store = dist.FileStore(str(folder / name), -1)
    dist.init_process_group(backend, store=store, rank=int(os.environ["RANK"]), world_size=RANKS)


def with_elastic(folder: Path, note_attempt: Callable[[], None]) -> Stepper:
    join("ringlet", folder)
    model, optimizer = elastic_model.make()
    job = Elastic(model, optimizer, shards=SHARDS, reproducible=True)

    def step(loss_of: Callable[[torch.nn.Module], torch.Tensor]) -> int:
        sizes = [job.size]

        def noted(step: int, shard: int) -> torch.Tensor:
            if job.size != sizes[-1]:
                sizes.append(job.size)
                note_attempt()
            return loss_of(model)

        job.step(noted)
        return sizes[-1]

    return step


def with_torchrun(folder: Path) -> Stepper:
    join("gloo", folder)
    module, optimizer = elastic_model.make()
    checkpoint = folder / "checkpoint"
    if checkpoint.exists():
        for part, state in zip((module, optimizer), torch.load(checkpoint), strict=True):
            part.load_state_dict(state)
    model = torch.nn.parallel.DistributedDataParallel(module)

    def step(loss_of: Callable[[torch.nn.Module], torch.Tensor]) -> int:
        optimizer.zero_grad()
        for index in range(own := SHARDS // RANKS):
            with model.no_sync() if index < own - 1 else contextlib.nullcontext():
                (loss_of(model) / own).backward()
        optimizer.step()
        if dist.get_rank() == 0 and not checkpoint.exists():
            torch.save((module.state_dict(), optimizer.state_dict()), checkpoint)
        return RANKS

    return step


def with_torchft(contender: str) -> Stepper:
    torchft = importlib.import_module("torchft")
    group = torchft.ProcessGroupGloo
    if contender == "torchft-ringlet":
        group = importlib.import_module("ringlet.torch.torchft").ProcessGroupRinglet
    module, optimizer = elastic_model.make()
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    manager = torchft.Manager(
        group(timedelta(seconds=60)),
        module.load_state_dict,
        module.state_dict,
        min_replica_size=RANKS - 1,
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        hostname="localhost",
        replica_id=os.environ["RANK"],
        init_sync=False,
    )

    def step(loss_of: Callable[[torch.nn.Module], torch.Tensor], _kept: Any = store) -> int:
        optimizer.zero_grad()
        manager.start_quorum()
        manager.wait_quorum()  # or a step would seem to start while it waits for the lighthouse
        for _ in range(own := SHARDS // RANKS):
            (loss_of(module) / own).backward()
        # The DDP class of torchft 0.2.0 fails an assertion when a replica dies.
        for work in [manager.allreduce(each.grad) for each in module.parameters()]:
            work.wait()
        if not manager.should_commit():
            return 0
        optimizer.step()
        return int(manager.num_participants())

    return step


def be_rank(contender: str, folder: Path) -> None:
    """Adds a line to the folder's log for each step that is taken."""
    starts: list[float] = []

    def loss_of(model: torch.nn.Module) -> torch.Tensor:
        starts.append(time.monotonic())
        return elastic_model.loss_of(model, TOKENS)

    if contender == "elastic":
        step = with_elastic(folder, starts.clear)
    elif contender == "torchrun":
        step = with_torchrun(folder)
    else:
        step = with_torchft(contender)
    log = os.open(folder / "log", os.O_WRONLY | os.O_APPEND)
    while True:
        starts.clear()
        if size := step(loss_of):
            record = {"pid": os.getpid(), "size": size, "start": starts[0], "end": time.monotonic()}
            os.write(log, json.dumps(record).encode() + b"\n")


@contextlib.contextmanager
def running(contender: str, folder: Path, heartbeat: float) -> Iterator[None]:
    variables = {"GLOO_SOCKET_IFNAME": "lo", "RINGLET_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    variables |= {"TORCHFT_USE_OTEL": "false"}
    script = [__file__, contender, "--rank-in", str(folder)]
    commands = [[sys.executable, *script]] * RANKS
    with contextlib.ExitStack() as stack:
        if contender == "torchrun":
            options = (
                f"--standalone --local-addr 127.0.0.1 --nproc-per-node {RANKS} --max-restarts 1"
            )
            commands = [[sys.executable, "-m", "torch.distributed.run", *options.split(), *script]]
        elif contender != "elastic":
            lighthouse = importlib.import_module("torchft.coordination").LighthouseServer(
                "127.0.0.1:0", RANKS - 1, 60_000, heartbeat_timeout_ms=round(heartbeat * 1000)
            )
            stack.callback(lighthouse.shutdown)
            port = lighthouse.address().rpartition(":")[2]
            variables["TORCHFT_LIGHTHOUSE"] = f"http://127.0.0.1:{port}"
        output = stack.enter_context((folder / "output").open("w"))
        for rank, command in enumerate(commands):
            environment = os.environ | variables | {"RANK": str(rank)}
            process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
            stack.enter_context(process)
            stack.callback(process.terminate)
        yield


def await_steps(folder: Path, count: int, wanted: Callable[[Any], bool]) -> list[Any]:
    deadline = time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        lines = (folder / "log").read_text().splitlines()
        if len(steps := list(filter(wanted, map(json.loads, lines)))) >= count:
            return steps
        time.sleep(0.02)
    sys.exit(f"no step within {SECONDS} s:\n{(folder / 'output').read_text()[-3000:]}")


def measure(contender: str, heartbeat: float) -> tuple[float, float]:
    """Seconds from the kill until training has resumed, and until that step has been taken."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("log").touch()
        with running(contender, folder, heartbeat):
            before = await_steps(folder, 2 * RANKS, lambda step: step["size"] == RANKS)
            pids = sorted({step["pid"] for step in before})
            time.sleep(random.uniform(0, before[-1]["end"] - before[-1]["start"]))
            killed = time.monotonic()
            os.kill(random.choice(pids), signal.SIGKILL)

            def lacks_the_victim(step: Any) -> bool:
                is_new = step["size"] < RANKS or step["pid"] not in pids
                return bool(is_new and step["start"] > killed)

            after = await_steps(folder, RANKS - 1, lacks_the_victim)
    start, end = (max(step[key] for step in after) for key in ("start", "end"))
    return start - killed, end - killed


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("contenders", nargs="+", choices=CONTENDERS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--heartbeat", type=float, default=5, help="torchft's timeout in seconds (its default)"
    )
    parser.add_argument("--rank-in", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.rank_in:
        torch.multiprocessing._prctl_pr_set_pdeathsig(signal.SIGKILL)
        return be_rank(arguments.contenders[0], arguments.rank_in)
    for contender in arguments.contenders:
        results = [measure(contender, arguments.heartbeat) for _ in range(arguments.rounds)]
        resumed, taken = zip(*results, strict=True)
        print(
            f"{contender:16} resumes after {statistics.median(resumed):.2f} s (from "
            f"{min(resumed):.2f} to {max(resumed):.2f}), and has taken that step after "
            f"{statistics.median(taken):.2f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()

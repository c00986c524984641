"""Times an all-reduce from Python, over Ringlet and over a rival in the same processes.

    ringlet run -n 2 --bind core python bench/arrays.py deepspeed
    mpirun -n 2 --bind-to core python bench/arrays.py mpi4py
    ringlet run -n 2 --bind core python bench/arrays.py fake

deepspeed  comm.all_reduce on bfloat16 tensors, against DeepSpeed's shared-memory all-reduce
mpi4py     comm.all_reduce on float32 NumPy arrays, against Allreduce in place
fake       dist.all_reduce over Ringlet, against PyTorch's backend that does nothing

The two take turns, and each result is checked. Calls of 64 KiB and more are timed one by one, on
data that has just been written. Smaller ones are timed in batches. A sample is the slowest rank's
time, and a figure is the median of the rounds' medians.
"""

import argparse
import dataclasses
import functools
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ringlet

SIZES = [64, 512, 8 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20, 25 << 20]
ONE_BY_ONE_FROM_BYTES = 64 << 10
BATCH_CALLS = 30  # each multiplies the values by the number of ranks, and none may overflow
MOST_SAMPLES = 100
BYTES_IN_A_ROUND = 64 << 20

# Makes that many calls on an array. The loop is inside, so that no wrapper is timed with a call.
Loop = Callable[[Any, range], None]


@dataclasses.dataclass
class Contest:
    comm: ringlet.Communicator
    own: Loop
    rival: Loop
    element_bytes: int
    array_of: Callable[[Any], Any]  # from NumPy's float32
    rival_reduces: bool = True


def loop_of(comm: ringlet.Communicator) -> Loop:
    def loop(array: Any, calls: range) -> None:
        for _ in calls:
            comm.all_reduce(array)

    return loop


def bfloat16_tensor(values: Any) -> Any:
    import torch

    torch.set_num_threads(1)
    return torch.from_numpy(values).bfloat16()


def against_deepspeed() -> Contest:
    if platform.machine() == "x86_64" and "avx512bw" not in Path("/proc/cpuinfo").read_text():
        sys.exit("DeepSpeed's all-reduce needs AVX-512, which this processor lacks")
    comm = ringlet.Communicator.from_environment()
    os.environ.update(DS_ACCELERATOR="cpu", LOCAL_SIZE=str(comm.size))
    import torch
    from deepspeed.ops.op_builder.cpu import ShareMemCommBuilder

    ShareMemCommBuilder().load().initialize(comm.size, comm.rank)
    operator = torch.ops.deepspeed.inference_all_reduce_

    def rival(tensor: Any, calls: range) -> None:
        for _ in calls:
            operator(tensor)

    return Contest(comm, loop_of(comm), rival, 2, bfloat16_tensor)


def against_mpi4py() -> Contest:
    from mpi4py import MPI

    world, in_place = MPI.COMM_WORLD, MPI.IN_PLACE
    meeting = world.bcast(ringlet.create_id() if world.rank == 0 else None)
    comm = ringlet.Communicator(meeting, world.rank, world.size)

    def rival(array: Any, calls: range) -> None:
        for _ in calls:
            world.Allreduce(in_place, array)

    return Contest(comm, loop_of(comm), rival, 4, np.copy)


def against_fake() -> Contest:
    import torch.distributed as dist
    import torch.testing._internal.distributed.fake_pg  # noqa: F401

    def loop(group: Any, tensor: Any, calls: range) -> None:
        for _ in calls:
            dist.all_reduce(tensor, group=group)

    dist.init_process_group("ringlet")
    own, rival = (functools.partial(loop, dist.new_group(backend=b)) for b in ("ringlet", "fake"))
    comm = ringlet.Communicator.from_process_group()
    return Contest(comm, own, rival, 2, bfloat16_tensor, rival_reduces=False)


CONTESTS = {"deepspeed": against_deepspeed, "mpi4py": against_mpi4py, "fake": against_fake}


def measure(contest: Contest, size: int, rounds: int) -> list[float]:
    """Ringlet's and the rival's microseconds for a call."""
    comm, count = contest.comm, size // contest.element_bytes
    everyones = [
        np.resize(np.arange(rank, rank + 13, dtype="f"), count) for rank in range(comm.size)
    ]
    fresh, expected = contest.array_of(everyones[comm.rank]), contest.array_of(sum(everyones))
    array = contest.array_of(everyones[comm.rank])
    calls = range(BATCH_CALLS if size < ONE_BY_ONE_FROM_BYTES else 1)
    samples = min(MOST_SAMPLES, max(3, BYTES_IN_A_ROUND // size))

    def time_of(loop: Loop, calls: range) -> float:
        array[:] = fresh
        comm.barrier()
        start = time.perf_counter()
        loop(array, calls)
        return (time.perf_counter() - start) / len(calls) * 1e6

    loops = {"Ringlet": contest.own, "the rival": contest.rival}
    for name, loop in loops.items():
        time_of(loop, range(1))
        if (loop is contest.own or contest.rival_reduces) and not (array == expected).all():
            sys.exit(f"rank {comm.rank}: the sum of {size} bytes over {name} is wrong")
    times = np.array(
        [
            [[time_of(loop, calls) for _ in range(samples)] for loop in loops.values()]
            for _ in range(rounds)
        ]
    )
    comm.all_reduce(times, op="max")
    return [float(median) for median in np.median(np.median(times, axis=2), axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rival", choices=CONTESTS)
    parser.add_argument("--sizes", type=int, nargs="+", default=SIZES, metavar="BYTES")
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    if min(arguments.sizes) < 4 or arguments.rounds < 1:
        parser.error("each size must be 4 bytes or more, and --rounds 1 or more")

    contest = CONTESTS[arguments.rival]()
    rows = [(size, *measure(contest, size, arguments.rounds)) for size in arguments.sizes]
    if contest.comm.rank != 0:
        return
    print(f"| Bytes | Ringlet, us | {arguments.rival}, us | Times as fast |\n|--:|--:|--:|--:|")
    for size, own, rival in rows:
        print(f"| {size} | {own:.2f} | {rival:.2f} | {rival / own:.2f} |")
    ratios = [rival / own for _, own, rival in rows]
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()

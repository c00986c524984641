#!/usr/bin/env python3
"""Times a 25 MiB float32 all-reduce in each wire format, over links that tc shapes.

The hosts are network namespaces, with one rank each. Prints Markdown. With --peers it also times
PyTorch's DDP under several communication hooks, and PCCL if that can be imported.
"""

import argparse
import os
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shaped_hosts import Cluster, NoNamespacesError, Process

BENCH = Path(__file__).resolve().parent
FORMATS = ["exact", "bf16", "fp8", "int8", "int4"]
SECONDS_PER_RUN = 900


@contextmanager
def shaped(hosts: int, gigabits: float) -> Iterator[Cluster]:
    """A rate of 0 leaves the links as fast as the processors."""
    with Cluster() as cluster:
        for host in cluster.add_hosts(hosts):
            if gigabits > 0:
                burst = int(128 * max(gigabits, 1))  # a millisecond's worth, or the rate is missed
                host.shape("eth0", f"rate {gigabits}gbit burst {burst}kb latency 50ms")
        yield cluster


def run_job(cluster: Cluster, words: list[str]) -> str:
    """One rank on each host. Gives what rank 0 printed."""
    shared = {name: value for name, value in os.environ.items() if "SOCKET_IFNAME" not in name}
    shared |= {"WORLD_SIZE": str(len(cluster.hosts)), "OMP_NUM_THREADS": "1"}
    shared |= {"MASTER_ADDR": "10.0.0.1", "MASTER_PORT": "7000", "GLOO_SOCKET_IFNAME": "eth0"}
    job = [Process(host, words, shared | {"RANK": str(i)}) for i, host in enumerate(cluster.hosts)]
    done = cluster.run(job, SECONDS_PER_RUN)
    if any(one.returncode for one in done):
        sys.exit("".join(one.stderr for one in done))
    return done[0].stdout


def time_format(cluster: Cluster, build: Path, wire: str) -> float:
    """In milliseconds: the mean of a call out of place and one in place."""
    words = [str(build / "src/cli/ringlet"), "perf", "all_reduce", "--wire", wire]
    output = run_job(cluster, [*words, "-b", "25M", "-e", "25M", "-c", "0", "-w", "1", "-n", "2"])
    (row,) = (line.split() for line in output.splitlines() if line and line[0] != "#")
    return (float(row[5]) + float(row[9])) / 2e3


def compare_formats(arguments: argparse.Namespace) -> None:
    print("| Hosts | Gbit/s | exact, ms |", " | ".join(FORMATS[1:]), "|")
    print("|--:" * (2 + len(FORMATS)) + "|")
    for hosts in arguments.hosts:
        for rate in arguments.rates:
            runs: dict[str, list[float]] = {wire: [] for wire in FORMATS}
            with shaped(hosts, rate) as cluster:
                for wire in FORMATS * arguments.runs:
                    runs[wire].append(time_format(cluster, arguments.build.resolve(), wire))
            exact, *others = (statistics.median(runs[wire]) for wire in FORMATS)
            gains = " | ".join(f"{exact / each:.2f}" for each in others)
            print(f"| {hosts} | {rate or 'unshaped'} | {exact:.1f} | {gains} |", flush=True)


def compare_peers(arguments: argparse.Namespace) -> None:
    for hosts in arguments.hosts:
        for rate in arguments.rates:
            print(f"\n| {hosts} hosts, {rate} Gbit/s | ms | Relative error |\n|---|--:|--:|")
            with shaped(hosts, rate) as cluster:
                output = run_job(cluster, [sys.executable, str(BENCH / "wire_peers.py")])
            print(*(line for line in output.splitlines() if line.startswith("| ")), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--build", type=Path, default=BENCH.parent / "build/release")
    add("--hosts", nargs="+", type=int, default=[2, 4])
    add("--rates", nargs="+", type=float, default=[1, 10], help="in Gbit/s; 0 is unshaped")
    add("--runs", type=int, default=3, help="runs to take the median of (3)")
    add("--peers", action="store_true")
    arguments = parser.parse_args()
    (compare_peers if arguments.peers else compare_formats)(arguments)


if __name__ == "__main__":
    try:
        main()
    except NoNamespacesError as error:
        sys.exit(f"wire.py: cannot make network namespaces: {error}")

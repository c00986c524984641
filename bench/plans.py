#!/usr/bin/env python3
"""Compares the planner's all-reduce with each forced algorithm, over links that tc shapes.

The hosts are network namespaces. Prints, as Markdown, the default plan's time over the best
algorithm's at each size. The aim is at most 1.1.
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

from shaped_hosts import Cluster, Host, NoNamespacesError, Process

ALGORITHMS = ["direct", "halving", "ring", "tree", "hierarchical_ring", "hierarchical_tree"]
# By rate: sizes in KiB, each with enough timed calls to outlast the shaper's burst.
SIZES = {"100mbit": {64: 2, 256: 2, 1024: 2}, "1gbit": {64: 60, 512: 6, 4096: 6}}
# A smaller bucket would keep a link from reaching its rate.
BURSTS = {"100mbit": "32kb", "1gbit": "128kb"}
SECONDS_PER_RUN = 300


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--build", type=Path, default=Path(__file__).parents[1] / "build/release")
    add("--rates", nargs="+", choices=SIZES, default=list(SIZES))
    add("--hosts", nargs="+", type=int, default=[2, 4])
    add("--each", nargs="+", type=int, default=[1, 2, 3, 4], help="ranks on a host")
    add("--kib", nargs="+", type=int, help="only these of the sizes")
    add("--runs", type=int, default=1, help="runs to take the median of (1)")
    return parser.parse_args()


def run_once(cluster: Cluster, homes: list[Host], words: list[str], name: str) -> float:
    """In microseconds: the mean of a call out of place and one in place."""
    shared = {"PATH": os.environ["PATH"], "RINGLET_ROOT": "10.0.0.1:7000", "RINGLET_ALGO": name}
    shared["WORLD_SIZE"] = str(len(homes))
    job = [Process(host, words, shared | {"RANK": str(rank)}) for rank, host in enumerate(homes)]
    done = cluster.run(job, SECONDS_PER_RUN)
    if any(one.returncode for one in done):
        sys.exit("".join(one.stderr for one in done))
    (row,) = (line.split() for line in done[0].stdout.splitlines() if line and line[0] != "#")
    return (float(row[5]) + float(row[9])) / 2


def sizes_of(arguments: argparse.Namespace, rate: str) -> list[int]:
    return [kib for kib in SIZES[rate] if kib in (arguments.kib or SIZES[rate])]


def compare(arguments: argparse.Namespace, rate: str, count: int, each: int) -> list[str]:
    names = ["auto", *(name for name in ALGORITHMS if each > 1 or "hierarchical" not in name)]
    command = [str(arguments.build.resolve() / "src/cli/ringlet"), "perf", "all_reduce", "-c", "0"]
    cells = []
    with Cluster() as cluster:
        hosts = cluster.add_hosts(count)
        for host in hosts:
            host.shape("eth0", f"rate {rate} burst {BURSTS[rate]} latency 50ms")
        homes = [host for host in hosts for _ in range(each)]
        for kib in sizes_of(arguments, rate):
            words = [*command, "-b", f"{kib}K", "-e", f"{kib}K", "-w", "1", f"-n{SIZES[rate][kib]}"]
            runs: dict[str, list[float]] = {name: [] for name in names}
            for name in names * arguments.runs:
                runs[name].append(run_once(cluster, homes, words, name))
            times = {name: statistics.median(each) for name, each in runs.items()}
            best = min(names[1:], key=times.__getitem__)
            cells.append(f"{times['auto'] / times[best]:.2f} ({best})")
    return cells


def main() -> None:
    arguments = parse_arguments()
    for rate in arguments.rates:
        sizes = sizes_of(arguments, rate)
        print(f"\n| {rate}: hosts x ranks |", *(f"{kib} KiB |" for kib in sizes))
        print("|---" * (1 + len(sizes)) + "|")
        for count in arguments.hosts:
            for each in arguments.each:
                cells = compare(arguments, rate, count, each)
                print(f"| {count} x {each} |", *(f"{cell} |" for cell in cells), flush=True)


if __name__ == "__main__":
    try:
        main()
    except NoNamespacesError as error:
        sys.exit(f"plans.py: cannot make network namespaces: {error}")

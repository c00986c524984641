"""Builds, tests and measures Ringlet on this machine's GPUs, with no network, and prints one table.

Run it with a Python that has PyTorch ($PYTHON, or python3). The exit status is 1 if a check failed
or ran out of time. One that cannot run here, and a missed speed target, are only marked.
"""

import argparse
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gpu_build
import gpu_bundle
from bounded import FAILED, NOT_RUN, Runner
from gpu_build import BUILD, ROOT, Gpus
from gpu_stages import Check

SPARE_SECONDS = 10  # for ending what has run out of time
STAND_IN = "tests/stand_in/libcuda.so.1"
# Every stage needs the module. Ninja builds the libraries that a program links along with it.
MODULE = "src/api/libringlet-cuda.so"
TESTS = ("tests/gpu_test",)
COMMAND = ("src/cli/ringlet",)
NCCL = (*COMMAND, "src/nccl/libnccl.so.2", "src/nccl/libringlet-redirect.so")
PACKAGE = (*COMMAND, "examples/train_network")  # the example links the reducer's library


@dataclass(frozen=True)
class Stage:
    name: str
    run: Callable[[Check], None]
    targets: tuple[str, ...]
    share: float  # of the whole time, which earlier stages must leave to it


# The riskiest come last: the benchmark fills the GPU with spinning ranks, and a sanitizer may hang.
STAGES = [
    Stage("smoke", Check.smoke, TESTS, 0.02),
    Stage("topo", Check.topology, COMMAND, 0.01),
    Stage("perf", Check.perf, COMMAND, 0.03),
    Stage("tests", Check.tests, TESTS, 0.18),
    Stage("nccl", Check.replacement, NCCL, 0.02),
    Stage("backend", Check.pytorch_backend, PACKAGE, 0.02),
    Stage("ddp", Check.training, PACKAGE, 0.05),
    Stage("pytest", Check.python_tests, PACKAGE, 0.14),
    Stage("benchmark", Check.benchmark, ("bench/gpu_bench",), 0.1),
    Stage("memcheck", lambda check: check.sanitize("memcheck"), TESTS, 0.03),
    Stage("racecheck", lambda check: check.sanitize("racecheck"), TESTS, 0.04),
]


def stages_named(text: str) -> list[Stage]:
    names, known = text.split(","), [stage.name for stage in STAGES]
    if unknown := [name for name in names if name not in known]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is none of {', '.join(known)}")
    return [stage for stage in STAGES if stage.name in names]


def targets_of(stages: list[Stage]) -> set[str]:
    return {MODULE, *(target for stage in stages for target in stage.targets)}


def run_stages(check: Check, stages: list[Stage], built: set[str], end: float) -> None:
    runner = check.runner
    seconds = (end - time.monotonic()) / sum(stage.share for stage in stages)
    for index, stage in enumerate(stages):
        later = stages[index + 1 :]
        # A hang in a short stage must not take the slack of the long ones.
        runner.deadline = min(
            end - seconds * sum(other.share for other in later) * 0.75,
            time.monotonic() + 3 * stage.share * seconds + 20,
        )
        print(f"==> {stage.name}, with {end - time.monotonic():.0f} s left in all", flush=True)
        first_row = len(runner.rows)
        if missing := targets_of([stage]) - built:
            runner.note(stage.name, f"it needs {', '.join(sorted(missing))}", NOT_RUN)
            continue
        try:
            stage.run(check)
        except (OSError, ValueError, KeyError, SyntaxError, subprocess.SubprocessError) as error:
            runner.note(stage.name, repr(error), FAILED)
        if stage.name == "smoke" and later and runner.has_failed(first_row):
            return runner.note("All else", "the smoke test failed", NOT_RUN)


def check_all(check: Check, stages: list[Stage], end: float) -> None:
    runner = check.runner
    runner.deadline = end - (end - time.monotonic()) * sum(stage.share for stage in stages)
    targets = targets_of(stages) | (set() if check.gpus.real else {STAND_IN})
    built = gpu_build.build(runner, targets, check.gpus.chips, check.jobs)
    if any(stage.targets == PACKAGE for stage in stages) and built >= set(PACKAGE):
        runner.deadline = end
        check.stage_package()
    run_stages(check, stages, built, end)


def pack(archive: Path, prebuilt: bool, jobs: int, log: Path) -> int:
    targets = targets_of(STAGES) | {STAND_IN} if prebuilt else set()
    if prebuilt:
        runner = Runner(ROOT, dict(os.environ), log, deadline=math.inf)
        if gpu_build.build(runner, targets, gpu_build.EVERY_CHIP, jobs) != targets:
            return 1
    gpu_bundle.pack(archive, [BUILD / target for target in sorted(targets)])
    return 0


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    add = parser.add_argument
    archive = ROOT / "build/ringlet-gpu-check.tar.gz"
    names = ", ".join(stage.name for stage in STAGES)
    add("--only", type=stages_named, default=STAGES, metavar="STAGE,...", help=f"some of {names}")
    add("--bundle", nargs="?", const=archive, type=Path, metavar="FILE", help=gpu_bundle.HELP)
    add("--prebuilt", action="store_true", help="with --bundle: build here, and pack the binaries")
    add("--stand-in", action="store_true", help="rehearse on the tests' stand-in for one GPU")
    add("--minutes", type=float, default=8, help="end within this time (8)")
    add("--log", type=Path, default=ROOT / "build/gpu-check.log", help="for all the output")
    arguments = parser.parse_args()
    if not 1 <= arguments.minutes <= 600:
        parser.error(f"--minutes is {arguments.minutes:g}, but must be from 1 to 600")
    if arguments.prebuilt and not arguments.bundle:
        parser.error("--prebuilt goes with --bundle")
    if arguments.bundle and arguments.only is not STAGES:
        parser.error("a bundle holds every stage; give --only when you run it")
    return arguments


def main() -> int:
    start = time.monotonic()
    arguments = read_arguments()
    jobs = int(os.environ.get("JOBS") or len(os.sched_getaffinity(0)))
    arguments.log.parent.mkdir(parents=True, exist_ok=True)
    arguments.log.write_text("")
    if arguments.bundle:
        return pack(arguments.bundle, arguments.prebuilt, jobs, arguments.log)

    gpu_bundle.require_fit()
    stand_in = Gpus(1, {90}, BUILD / STAND_IN, real=False)
    gpus = stand_in if arguments.stand_in else gpu_build.find_gpus()
    check = Check(gpus, jobs, arguments.log)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        check_all(check, arguments.only, start + 60 * arguments.minutes - SPARE_SECONDS)
    finally:
        check.runner.stop()

    where = f"{gpus.count} real GPU(s)" if gpus.real else "the stand-in, which is NOT A GPU"
    summary = f"\nOn {where}, in {time.monotonic() - start:.0f} s:\n\n{check.runner.table()}"
    check.runner.write(summary)
    print(f"\nAll the output is in {arguments.log}.{summary}")
    return int(check.runner.has_failed())


if __name__ == "__main__":
    sys.exit(main())

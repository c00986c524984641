"""The stages of scripts/gpu-check. Each runs some programs, and adds rows to the table."""

import importlib.util
import json
import os
import re
import sys
import time
from collections import Counter
from pathlib import Path

import gpu_bundle
import nccl_program
from bounded import FAILED, NOT_RUN, OK, Command, Outcome, Runner
from count_tests import count_junit
from gpu_build import BUILD, ROOT, Gpus, select_driver, toolkit_program

RINGLET = BUILD / "src/cli/ringlet"
GPU_TEST = BUILD / "tests/gpu_test"
PYTHON = sys.executable
SMOKE_SECONDS = 20
# What the log says, at info, when data must pass through host memory or an extra copy.
STAGING = re.compile(
    r"GPU reaches rank \d+'s over (?!cuda_).*|cannot map each other's registered memory.*"
)


def has_module(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


class Check:
    def __init__(self, gpus: Gpus, jobs: int, log: Path) -> None:
        self.gpus, self.jobs = gpus, jobs
        self.backend: Command | None = None
        variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("RINGLET_", "STAND_IN_", "RANK", "WORLD_SIZE", "LOCAL_"))
        }
        variables |= {
            "RINGLET_SOCKET_IFNAME": "lo",
            "GLOO_SOCKET_IFNAME": "lo",
            "RINGLET_CACHE_DIR": str(BUILD / "backend"),
            "TEST_BUILD_DIR": str(BUILD),
            "TEST_FEW_PROCESSES": "1",
            "TEST_TIMEOUT": "10",
            "RINGLET_TIMEOUT": "10",
            "RINGLET_LOG": "info",
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        # Should a program find the stand-in in place of the real driver, it then fails.
        variables["STAND_IN_GPUS"] = "0" if gpus.real else str(gpus.count)
        libraries, packages = gpu_bundle.search_paths(has_module("sklearn"))
        for name, first in {
            "LD_LIBRARY_PATH": [select_driver(gpus), *libraries],
            "PYTHONPATH": [BUILD / "package", *packages],
        }.items():
            variables[name] = ":".join(filter(None, [*map(str, first), variables.get(name)]))
        self.runner = Runner(ROOT, variables | gpu_bundle.variables(), log)

    def judge_direct(self, check: str, outcome: Outcome, result: str) -> None:
        """Right results that were staged fail too, since they hide a route that does not work."""
        if outcome.ok and (staging := STAGING.search(outcome.output)):
            return self.runner.note(check, f"it staged: {staging[0]}", FAILED)
        self.runner.judge(check, outcome, result)

    def smoke(self) -> None:
        command = self.runner.start(GPU_TEST, "--test-suite=smoke", "--abort-after=1", "--duration")
        outcome = self.runner.finish(command, time.monotonic() + SMOKE_SECONDS)
        if outcome.ok and not re.search(r"test cases: +[1-9]", outcome.output):
            return self.runner.note("Smoke test", "no case ran", FAILED)
        self.judge_direct("Smoke test", outcome, "threads, graphs and processes sum right")

    def stage_package(self) -> None:
        outcome = self.runner.run("scripts/stage-package", BUILD, BUILD / "package")
        if not outcome.ok:
            self.runner.note("Python package", outcome.failure, FAILED)
        elif self.jobs >= 4 and has_module("torch"):
            self.backend = self.compile_backend()  # beside the stages that need few cores

    def compile_backend(self) -> Command:
        return self.runner.start(PYTHON, "-c", "from ringlet._extension import load; load()")

    def topology(self) -> None:
        print(self.runner.run(RINGLET, "topo").output, end="", flush=True)
        outcome = self.runner.run(RINGLET, "topo", "--json", RINGLET_LOG="off")
        parts = json.loads(outcome.output)["parts"] if outcome.ok else []
        found = sum(part["kind"] == "gpu" for part in parts)
        if outcome.ok and self.gpus.real and found < self.gpus.count:
            self.runner.note("ringlet topo", f"{found} of {self.gpus.count} GPUs", FAILED)
        else:
            self.runner.judge("ringlet topo", outcome, f"{found} GPUs")

    def perf(self) -> None:
        ranks = max(2, self.gpus.count)
        largest = "16M" if self.gpus.real else "256K"
        sizes = ["-b", "8", "-e", largest, "-f", "8", "-n", "3", "-w", "1"]
        for memory in ("ordinary", "mappable"):
            words = ["all_reduce", "--device", "cuda", "--ranks", str(ranks), "--memory", memory]
            outcome = self.runner.run(RINGLET, "perf", *words, *sizes)
            self.judge_direct(f"ringlet perf, {memory}", outcome, f"right on {ranks} processes")

    def cases(self, *filters: str) -> list[str]:
        listing = self.runner.run(GPU_TEST, "--list-test-cases", *filters).output
        return [line for line in listing.splitlines() if not line.startswith(("[doctest]", "==="))]

    def tests(self) -> None:
        """Each case has a process, so that a hang or a poisoned context costs only that one."""
        runner = self.runner
        unfit = {"stand-in": "the stand-in"} if self.gpus.real else {}
        unfit |= {"two GPUs": "2 GPUs"} if self.gpus.count < 2 else {}
        cases = self.cases(*([f"--test-suite-exclude={','.join(unfit)}"] if unfit else []))
        passed = failed = 0
        for case in cases:
            if (left := runner.deadline - time.monotonic()) <= 0:
                break
            command = runner.start(GPU_TEST, "--test-case=" + case.replace(",", "?"))
            outcome = runner.finish(command, time.monotonic() + max(left / 2, 10))
            if outcome.ok and re.search(r"test cases: +1 \| +1 passed", outcome.output):
                passed += 1
            else:
                failed += 1
                runner.note(f"gpu_test: {case}", outcome.failure, FAILED)
        unreached = len(cases) - passed - failed
        result = f"{passed} of {len(cases)} passed" + f", no time for {unreached}" * (unreached > 0)
        runner.note("gpu_test", result, OK if 0 < passed == len(cases) else FAILED)
        for suite, need in unfit.items():
            runner.note(f'gpu_test, suite "{suite}"', f"it needs {need}", NOT_RUN)

    def sanitize(self, tool: str) -> None:
        name = f"compute-sanitizer {tool}"
        program = toolkit_program("compute-sanitizer")
        if not program or not self.gpus.real:
            reason = "it is not installed" if self.gpus.real else "it needs a real GPU"
            return self.runner.note(name, reason, NOT_RUN)
        # Ringlet tries some calls to learn whether they work.
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        outcome = self.runner.run(program, *options, GPU_TEST, "--test-suite=one kernel at a time")
        if "Device not supported" in outcome.output:
            self.runner.note(name, "it does not support this device", NOT_RUN)
        elif outcome.ok and not re.search(r"test cases: +[1-9]", outcome.output):
            self.runner.note(name, "no case ran", FAILED)
        else:
            self.runner.judge(name, outcome, "no errors")

    def replacement(self) -> None:
        name, program = "A program linked with NCCL, on Ringlet", BUILD / "nccl_program"
        if not nccl_program.build(program):
            return self.runner.note(name, "it needs NVIDIA's nccl.h and library", NOT_RUN)
        words = ["run", "--replace", "nccl", str(program), "cuda"]
        outcome = self.runner.run(RINGLET, *words)
        self.judge_direct(name, outcome, "every call is right")

    def benchmark(self) -> None:
        nccl = nccl_program.find_nccl() if self.gpus.real else None
        words = ["--nccl", str(nccl[1])] if nccl else []

        def note_row(line: str) -> None:
            row = re.fullmatch(r"\| (.*) \| (.*) \| (.*) \|", line)
            if row and row[3] != "Verdict":
                has_figure = self.gpus.real or row[3] == NOT_RUN
                self.runner.note(
                    row[1], row[2] if has_figure else "no figure without a GPU", row[3]
                )

        command = self.runner.start(BUILD / "bench/gpu_bench", *words)
        outcome = self.runner.finish(command, on_line=note_row)
        self.judge_direct("gpu_bench", outcome, "every sum is right")

    def pytorch_backend(self) -> None:
        if not has_module("torch"):
            return self.runner.note("PyTorch backend", f"{PYTHON} has no PyTorch", NOT_RUN)
        outcome = self.runner.finish(self.backend or self.compile_backend())
        self.runner.judge("PyTorch backend", outcome, "compiled and loaded")

    def lacks_pytorch(self, check: str) -> bool:
        if not has_module("torch"):
            self.runner.note(check, "it needs PyTorch", NOT_RUN)
        return not has_module("torch")

    def training(self) -> None:
        runner, results = self.runner, BUILD / "training.json"
        if self.lacks_pytorch("DDP on cuda"):
            return
        if not self.gpus.real:
            runner.note("DDP on cuda", "PyTorch's kernels need a real GPU", NOT_RUN)
        device = "cuda" if self.gpus.real else "cpu"
        example = ["examples/train_digits.py", "--device", device, "--epochs", "2"]
        ranks = str(max(2, self.gpus.count))
        outcome = runner.run(RINGLET, "run", "-n", ranks, PYTHON, *example, "--json", results)
        if not outcome.ok or STAGING.search(outcome.output):
            return self.judge_direct(f"DDP on {device}", outcome, "")
        run = json.loads(results.read_text())
        first, last = run["losses"]
        result = f"{ranks} ranks, loss {first:.3f} to {last:.3f}, accuracy {run['accuracy']:.0%}"
        runner.note(
            f"DDP on {device}", result, OK if last < first and run["accuracy"] > 0.8 else FAILED
        )

    def python_tests(self) -> None:
        """Most of their time goes to starting PyTorch, so several run at once."""
        runner, name = self.runner, "tests/python/test_cuda.py"
        if self.lacks_pytorch(name):
            return
        pytest = [PYTHON, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        listing = runner.run(*pytest, "--collect-only", name)
        tests = [line for line in listing.output.splitlines() if line.startswith(f"{name}::")]
        if not listing.ok or not tests:
            return runner.note(name, f"no tests listed, {listing.failure}", FAILED)
        width = max(1, min(self.jobs // 4, 4, len(tests)))
        logs = [BUILD / f"pytest-{index}.xml" for index in range(width)]
        commands = []
        # On the stand-in these tests want a GPU for each rank.
        variables = {} if self.gpus.real else {"STAND_IN_GPUS": "4"}
        for index, log in enumerate(logs):
            log.unlink(missing_ok=True)
            options = ["-vv", f"--junitxml={log}", *tests[index::width]]
            commands.append(runner.start(*pytest, *options, **variables))
        failures = {each.failure for each in map(runner.finish, commands) if not each.ok}
        counts = sum((count_junit(log.read_text()) for log in logs if log.exists()), Counter[str]())
        result = ", ".join([f"{counts['passed']} of {len(tests)} passed", *sorted(failures)])
        runner.note(name, result, OK if counts["passed"] and not failures else FAILED)
        if counts["skipped"]:
            runner.note(name, f"{counts['skipped']} skipped; the log says why", NOT_RUN)

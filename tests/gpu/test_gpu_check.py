"""scripts/gpu-check's own logic, with small scripts in place of the programs that it runs."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "scripts/lib"))
import gpu_build
import gpu_check
import gpu_stages
from bounded import FAILED, NOT_RUN, OK

PASSED = "echo '[doctest] test cases: 4 | 4 passed'"
TOPO = """echo '{"parts": []}'"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_stages, "BUILD", tmp_path)
    monkeypatch.setattr(gpu_stages, "GPU_TEST", tmp_path / "gpu_test")
    monkeypatch.setattr(gpu_stages, "RINGLET", tmp_path / "ringlet")
    gpus = gpu_build.Gpus(1, {90}, tmp_path / "libcuda.so.1", real=False)
    return gpu_stages.Check(gpus, 1, tmp_path / "log")


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def verdicts(check, names, lacking=()):
    stages = gpu_check.stages_named(names)
    built = gpu_check.targets_of(stages) - set(lacking)
    gpu_check.run_stages(check, stages, built, time.monotonic() + 120)
    return [(name, verdict) for name, _, verdict in check.runner.rows]


def test_an_unknown_stage_is_refused():
    words = [gpu_build.ROOT / "scripts/gpu-check", "--only", "smoke,prf"]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "'prf' is none of smoke, topo, perf" in done.stderr


def test_smoke_runs_first_with_a_short_timeout_and_a_full_log(check, tmp_path):
    script(tmp_path / "gpu_test", f'[ "$RINGLET_TIMEOUT $RINGLET_LOG" = "10 info" ] && {PASSED}')
    script(tmp_path / "ringlet", TOPO)
    assert verdicts(check, "topo,smoke") == [("Smoke test", OK), ("ringlet topo", OK)]


@pytest.mark.parametrize(
    "text",
    [
        "exit 1",
        "echo '[doctest] test cases: 0 | 0 passed'",
        f"""echo "ringlet info: rank 0's GPU reaches rank 1's over shm, after ..."; {PASSED}""",
        f"""echo "ranks 0 and 1 cannot map each other's registered memory: no"; {PASSED}""",
    ],
)
def test_a_failed_or_staged_smoke_test_stops_the_rest(check, tmp_path, text):
    script(tmp_path / "gpu_test", text)
    assert verdicts(check, "smoke,topo") == [("Smoke test", FAILED), ("All else", NOT_RUN)]


def test_a_target_that_is_missing_costs_only_its_stages(check, tmp_path):
    script(tmp_path / "ringlet", TOPO)
    rows = verdicts(check, "topo,benchmark,tests", ["tests/gpu_test", "bench/gpu_bench"])
    assert rows == [("ringlet topo", OK), ("tests", NOT_RUN), ("benchmark", NOT_RUN)]


def test_a_target_that_does_not_compile_stops_no_other(check, tmp_path, monkeypatch):
    rules = "rule make\n  command = touch $out\nrule break\n  command = false $out\n"
    (tmp_path / "build.ninja").write_text(rules + "build bad: break\nbuild good: make\n")
    (tmp_path / "bad").touch()  # as an earlier build would have left it
    monkeypatch.setattr(gpu_build, "BUILD", tmp_path)
    monkeypatch.setattr(gpu_build, "architectures", lambda _: "90")
    monkeypatch.setenv("MESON", "true")
    check.runner.deadline = time.monotonic() + 60
    assert gpu_build.build(check.runner, ["bad", "good"], {90}, 1) == {"good"}
    assert check.runner.rows == [("Build", "exit status 1, without bad", FAILED)]


def test_a_figure_is_in_the_log_while_the_benchmark_still_runs(check, tmp_path):
    rows = "| What | Result | Verdict |\\n|---|---|---|\\n| first | 3 us | met |\\n"
    wait = f"until grep -q '^met: first' {os.fspath(tmp_path / 'log')}; do sleep 0.05; done"
    script(tmp_path / "bench/gpu_bench", f"printf '{rows}'; {wait}")
    assert verdicts(check, "benchmark") == [("first", "met"), ("gpu_bench", OK)]

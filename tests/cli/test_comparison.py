"""bench/compare.py: what it runs, and how it judges. No measured time matters."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from command import BUILD, ROOT

BENCH = ROOT / "bench"


def test_each_collective_is_run_and_checked(tmp_path: Path) -> None:
    words = ["--build", BUILD, "--only", "ringlet", "--ranks", "3", "--sizes", "8", "--runs", "1"]
    subprocess.run(
        [sys.executable, BENCH / "compare.py", *words, "--json", tmp_path / "times"], check=True
    )
    cases = json.loads((tmp_path / "times").read_text())["cases"]
    assert len({case["collective"] for case in cases}) == 7
    assert {(case["ranks"], len(case["runs"]["ringlet"]["8"])) for case in cases} == {(3, 1)}


def test_another_build_runs_beside_this_one() -> None:
    words = ["--build", BUILD, "--baseline", BUILD, "--only", "ringlet,baseline", "--ranks", "2"]
    words += ["--collectives", "gather", "--sizes", "8", "--runs", "1"]
    text = subprocess.check_output([sys.executable, BENCH / "compare.py", *words], text=True)
    assert "| gather, 2 ranks" in text.partition("Times as fast as the baseline build")[2]


def test_a_target_is_judged_against_the_best_peer_at_each_size(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    monkeypatch.syspath_prepend(BENCH)
    import report

    times = {
        name: dict.fromkeys(report.SIZES, time)
        for name, time in {"ringlet": 1.0, "openmpi": 4.0, "openmpi-ucx": 8.0}.items()
    }
    times["openmpi-ucx"][8] = 0.5
    mean, worst = report.judge({report.Case("gather", 4): times})
    assert (mean.measured, worst.measured) == pytest.approx((2**1.5, 0.5))
    assert mean.result.startswith("met")
    assert worst.result == "missed (without openmpi-unbound, mpich, mpich-ucx, impi)"

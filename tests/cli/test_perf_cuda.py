"""`ringlet perf --device cuda`, on the stand-in for the CUDA driver."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from command import BUILD, RINGLET, Finished, assert_refused, output_of, ringlet
from test_perf import COLLECTIVES, QUICK, TYPES_AND_OPERATORS, checked_rows, rows_of

TARGETS = json.loads((BUILD / "meson-info/intro-targets.json").read_text())
STAND_IN = str(BUILD / "tests/stand_in")

needs_cuda = pytest.mark.skipif(
    not any(target["name"] == "ringlet-cuda" for target in TARGETS),
    reason="the build has no CUDA module, which needs nvcc",
)


def perf(*words: str, **variables: str) -> Finished:
    return ringlet(
        "perf", *words, "--device", "cuda", *QUICK, LD_LIBRARY_PATH=STAND_IN, **variables
    )


def gpus_of(done: Finished) -> list[str]:
    return re.findall(r"^#  Rank .* device +(\d+) \[Stand-in", done.stdout, re.MULTILINE)


@needs_cuda
@pytest.mark.parametrize("memory", ["ordinary", "mappable"])
@pytest.mark.parametrize("collective", COLLECTIVES)
def test_every_collective_is_right(collective: str, memory: str) -> None:
    done = perf(collective, "--ranks", "3", "-b", "0", "-e", "64K", "-f", "256", "--memory", memory)
    assert len(checked_rows(done)) == 4
    assert f"{memory} GPU memory\n# nThread 1 nGpus 1 " in done.stdout


@needs_cuda
def test_every_type_and_operator_is_right() -> None:
    done = perf("all_reduce", "-d", "all", "-o", "all", "-b", "1000", "-e", "1000")
    assert len(checked_rows(done)) == TYPES_AND_OPERATORS


@needs_cuda
def test_split_groups_run_unaligned_and_report_the_gpus_memory() -> None:
    words = ["--ranks", "4", "-b", "1M", "-e", "1M", "-u", "1", "-M", "1", "-R", "1"]
    done = perf("all_reduce", *words, NCCL_TESTS_SPLIT="DIV 2")
    assert checked_rows(done)
    assert re.search(r"^# GPU memory in use, the most of any GPU: [\d.]+ MiB$", done.stdout, re.M)


@needs_cuda
def test_ranks_take_the_gpus_in_turn() -> None:
    done = perf("all_reduce", "--ranks", "3", "-e", "8", STAND_IN_GPUS="2")
    assert checked_rows(done)
    assert gpus_of(done) == ["0", "1", "0"]


@needs_cuda
@pytest.mark.parametrize(
    ("change", "gpus"), [("LOCAL_RANK=3", ["3", "3"]), ("--unset=LOCAL_RANK", ["0", "1"])]
)
def test_under_a_launcher_the_local_rank_chooses(change: str, gpus: list[str]) -> None:
    words = ["env", change, RINGLET, "perf", "all_reduce", "--device", "cuda", "-e", "8", *QUICK]
    done = ringlet("run", "-n", "2", *words, LD_LIBRARY_PATH=STAND_IN)
    assert checked_rows(done)
    assert gpus_of(done) == gpus


@needs_cuda
def test_an_output_that_the_gpu_did_not_write_is_caught(tmp_path: Path) -> None:
    library = str(tmp_path / "idle.so")
    source = "int ringlet_all_reduce(void) { return 0; }"
    words = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(words, input=source, text=True, check=True)
    done = perf("all_reduce", "-b", "4K", "-e", "4K", LD_PRELOAD=library)
    (row,) = rows_of(done.stdout)
    assert (done.returncode, row[8]) == (1, "2048")
    assert int(row[12]) > 0


@needs_cuda
def test_no_gpu_gets_one_message() -> None:
    assert_refused(perf("all_reduce", STAND_IN_GPUS="0"), "finds no GPU", status=1)


def test_only_a_run_on_gpus_needs_the_driver(tmp_path: Path) -> None:
    (tmp_path / "libcuda.so.1").touch()  # hides a real one
    words = ["perf", "all_reduce", "-e", "8", *QUICK]
    done = ringlet(*words, "--device", "cuda", LD_LIBRARY_PATH=str(tmp_path))
    assert_refused(done, "cannot load NVIDIA's CUDA driver", status=1)
    assert "ordinary memory" in output_of(ringlet(*words, LD_LIBRARY_PATH=str(tmp_path)))


def test_bad_devices_get_one_message() -> None:
    assert_refused(ringlet("perf", "all_reduce", "--device", "tpu"), "none of cpu, cuda")
    assert_refused(perf("barrier"), "a barrier is always on the host")


@needs_cuda
@pytest.mark.parametrize("flags", ["--ranks 2 -G 2 -m 2", "--ranks 1 -g 2", "--ranks 1 -t 2 -G 1"])
def test_graphs_and_several_gpus_in_a_process(flags: str) -> None:
    done = perf("all_reduce", "-b", "4K", "-e", "4K", *flags.split())
    assert len(checked_rows(done)) == 1
    assert gpus_of(done) == ["0", "1"]

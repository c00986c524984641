"""bench/gpu on the stand-in: its rows, its count of bytes and its check. No time matters."""

import json
import subprocess

import pytest
from built import BUILD, ROOT, on_stand_in

BENCH = "bench/gpu_bench"
OPTIONS = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())

pytestmark = pytest.mark.skipif(
    not any(option["name"] == "benchmarks" and option["value"] for option in OPTIONS),
    reason="the build has no benchmarks; configure it with -Dbenchmarks=true",
)


def rows_of(done: subprocess.CompletedProcess[str]) -> list[list[str]]:
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    lines = [line for line in done.stdout.splitlines() if line.startswith("| ")]
    return [line.strip("| ").split(" | ") for line in lines[1:]]


@pytest.fixture(scope="module")
def nccl(tmp_path_factory: pytest.TempPathFactory) -> str:
    library = str(tmp_path_factory.mktemp("nccl") / "libnccl.so.2")
    flags = ["-shared", "-fPIC", "-pthread", f"-I{ROOT}/include"]
    subprocess.run(["cc", *flags, ROOT / "tests/gpu/mock_nccl.c", "-o", library], check=True)
    return library


# Buffers that all ranks read and write. One-shot at 2 ranks: each sends its input (2, or 0 if it
# lends it), and sums two inputs into its output (3). Direct at n ranks, in parts: each sends n - 1
# (2 each, or 0), sums n into its output and the peers' slots (2n, or n + 1), and copies n - 1 to
# its output (2 each).
@pytest.mark.parametrize(
    ("algorithm", "moved"),
    [("one_shot", {2: (10, 6)}), ("direct", {2: (8, 5), 8: (44, 23)})],
)
def test_bytes_follow_the_schedule_and_no_time_is_judged(
    algorithm: str, moved: dict[int, tuple[int, int]]
) -> None:
    done = on_stand_in(BENCH, STAND_IN_GPUS="1", RINGLET_ALGO=algorithm)
    rows = rows_of(done)
    assert "the times mean nothing" in done.stdout
    assert len({what for what, _, _ in rows}) == len(rows)
    assert ["Beside NCCL", "it needs 2 GPUs", "not run"] in rows
    assert {verdict for _, _, verdict in rows} == {"not judged", "no target", "not run"}
    targets = [(what[0], what.split(": ")[1]) for what, _, verdict in rows if "judged" in verdict]
    copy = "90% of a copy's bytes a second"
    assert targets[:5] == [("2", "4 us"), *4 * [("2", copy)]]
    assert targets[5:] == [("8", "5 us"), ("8", "12 us"), *2 * [("8", copy)]]
    for ranks, buffers in moved.items():
        own = [row for row in rows if row[0].startswith(f"{ranks} ranks")]
        for kind in ("an empty kernel", "with no graph", "messages of 1 KiB"):
            assert sum(what.endswith(kind) for what, _, _ in own) == 1
        for what, result, _ in own:
            assert copy not in what or f"moves {buffers['registered' in what]} buffers" in result


def test_with_several_gpus_nccl_runs_beside_ringlet(nccl: str) -> None:
    rows = rows_of(on_stand_in(BENCH, "--nccl", nccl, STAND_IN_GPUS="3"))
    beside = [what.split(" of ")[0] for what, result, _ in rows if ", NCCL 2.9.1 " in result]
    assert beside == [
        f"{ranks} ranks on {ranks} GPUs, default blocks, {call}"
        for ranks in (2, 3)
        for call in 3 * ["all_reduce"] + 2 * ["messages"]
    ]


def test_an_output_that_was_not_written_is_a_failure(nccl: str) -> None:
    done = on_stand_in(BENCH, "--nccl", nccl, MOCK_NCCL_IDLE="1")
    assert done.returncode == 1
    assert "NCCL 2.9.1 gave rank 0 a wrong result, first in element 0" in done.stderr

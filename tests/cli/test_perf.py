"""`ringlet perf`: its table, its checker and its refusals. No test depends on a speed."""

import json
import os
import pty
import re
import socket
import subprocess
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from command import RINGLET, ROOT, Finished, assert_refused, environment, output_of, ringlet

QUICK = ["-n", "1", "-w", "0"]
TYPES = 15
TYPES_AND_OPERATORS = 8 * 9 + 7 + 6 * 6  # integers, bool, floats

# For 3 ranks: the factor of the bus bandwidth, and whether the size is that of all ranks' blocks.
EVEN = {
    "all_reduce": (4 / 3, False),
    "reduce": (1, False),
    "broadcast": (1, False),
    "sendrecv": (1, False),
}
BLOCKS = ["gather", "scatter", "all_gather", "reduce_scatter", "all_to_all"]
COLLECTIVES = EVEN | {name + form: (2 / 3, True) for name in BLOCKS for form in ("", "v")}
ROOTED = ("reduce", "broadcast", "gather", "gatherv", "scatter", "scatterv")


def rows_of(text: str) -> list[list[str]]:
    rows = [line.split() for line in text.splitlines() if not line.startswith("#")]
    assert rows
    assert all(len(row) == 13 for row in rows), text
    return rows


def checked_rows(done: Finished) -> list[list[str]]:
    rows = rows_of(output_of(done))
    assert {row[column] for row in rows for column in (8, 12)} == {"0"}
    assert "# Out of bounds values : 0 OK\n" in done.stdout
    return rows


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_every_type_operator_and_root_is_right(collective: str) -> None:
    every = ["-d", "all", "-o", "all", "-r", "all", "-b", "1000", "-e", "1000"]
    rows = checked_rows(ringlet("perf", collective, "--ranks", "3", *every, *QUICK))
    kinds = TYPES_AND_OPERATORS if "reduce" in collective else TYPES
    assert len({tuple(row[2:5]) for row in rows}) == kinds * (3 if collective in ROOTED else 1)


@pytest.mark.parametrize("ranks", ["1", "2", "4", "11"])
@pytest.mark.parametrize("algorithm", ["auto", "ring"])
def test_the_reference_holds_in_any_order_of_reduction(ranks: str, algorithm: str) -> None:
    words = ["all_reduce", "--ranks", ranks, "-d", "all", "-o", "all", "-b", "4K", "-e", "4K"]
    rows = checked_rows(ringlet("perf", *words, *QUICK, RINGLET_ALGO=algorithm))
    assert len(rows) == TYPES_AND_OPERATORS


@pytest.mark.parametrize("memory", ["ordinary", "mappable"])
@pytest.mark.parametrize("collective", COLLECTIVES)
def test_sizes_and_bandwidths_follow_nccl_tests(collective: str, memory: str) -> None:
    sizes = ["-b", "0", "-e", "1M", "-f", "32", "--memory", memory]
    done = ringlet("perf", collective, "--ranks", "3", *sizes, *QUICK)
    rows = checked_rows(done)
    factor, has_blocks = COLLECTIVES[collective]
    unit = 12 if has_blocks else 4
    counts = [size // unit for size in (0, 1, 32, 1024, 32768, 1 << 20)]
    assert [row[:2] for row in rows] == [[str(count * unit), str(count)] for count in counts]
    for time, algbw, busbw in (map(float, rows[-1][first : first + 3]) for first in (5, 9)):
        assert algbw == pytest.approx(counts[-1] * unit / time / 1e3, rel=0.01, abs=0.011)
        assert busbw == pytest.approx(algbw * factor, abs=0.015)
    average = re.search(r"^# Avg bus bandwidth    : (\S+)$", done.stdout, re.MULTILINE)
    assert average
    mean = sum(float(row[7]) + float(row[11]) for row in rows) / (2 * len(rows))
    assert float(average[1]) == pytest.approx(mean, abs=0.01)


@pytest.mark.parametrize("collective", ["all_reduce", "reduce_scatterv", "all_to_allv"])
def test_blocks_that_hold_several_periods_of_the_pattern(collective: str) -> None:
    words = [collective, "--ranks", "3", "-d", "half", "-b", "6M", "-e", "6M"]
    assert len(checked_rows(ringlet("perf", *words, *QUICK))) == 1


def test_a_barrier_has_one_row() -> None:
    (row,) = rows_of(output_of(ringlet("perf", "barrier", *QUICK)))
    assert row[:5] == ["0", "0", "none", "none", "-1"]
    assert float(row[5]) > 0


def test_under_a_launcher_there_is_one_table() -> None:
    words = ["AllReduce", "-b", "1 KiB", "-e", "2.5k", "-i", "512B", "-d", "bf16", "-o", "average"]
    done = ringlet("run", "-n", "3", RINGLET, "perf", *words, "-c", "2", *QUICK)
    assert [row[0] for row in checked_rows(done)] == ["1024", "1536", "2048", "2560"]
    assert done.stdout.count("#  Rank") == 3
    assert done.stdout.count("#wrong") == 2


@pytest.mark.parametrize(
    ("words", "ranks", "processes"),
    [("-g 3", 3, 1), ("-t 2 -g 1 -R 1 -m 3 -a 3 -p 1", 2, 1), ("--ranks 2 -t 2 -a 0 -z 1", 4, 2)],
)
def test_a_process_holds_several_ranks(words: str, ranks: int, processes: int) -> None:
    done = ringlet("perf", "all_gather", "-b", "12K", "-e", "12K", *words.split(), *QUICK)
    assert [row[:2] for row in checked_rows(done)] == [["12288", str(3072 // ranks)]]
    pids = re.findall(r"Pid +(\d+)", done.stdout)
    assert (len(pids), len(set(pids))) == (ranks, processes)
    assert ("mappable" in done.stdout) == ("-R" in words)


@pytest.mark.parametrize("name", ["all_reduce", "alltoall", "reduce_scatter", "sendrecv"])
def test_it_goes_by_nccl_tests_names(name: str) -> None:
    words = [Path(RINGLET).with_name(f"{name}_perf"), "-b", "8", "-e", "64", "-f", "8", "-g", "2"]
    done = subprocess.run(words, env=environment(), capture_output=True, text=True, check=False)
    assert [row[0] for row in checked_rows(done)] == ["8", "64"]
    assert done.stdout.split()[2].replace("_", "") == name.replace("_", "") + ","
    assert done.stderr == ""


def test_percentiles_algorithm_and_transport_are_shown_and_written(tmp_path: Path) -> None:
    path = tmp_path / "results.json"
    path.write_text("earlier")
    words = ["all_reduce", "-b", "1K", "-e", "2K", "-J", str(path)]
    done = ringlet("perf", *words, RINGLET_ALGO="ring", RINGLET_TRANSPORTS="tcp")
    details = [line.split() for line in done.stdout.splitlines() if line.endswith(" tcp")]
    results = json.loads(path.with_suffix(".json.0").read_text())["results"]
    assert path.read_text() == "earlier"
    for row, detail, result in zip(checked_rows(done), details, results, strict=True):
        timing = result["in_place"]
        assert (result["size"], timing["nwrong"]) == (int(row[0]), 0)
        assert detail[-2:] == [timing["algorithm"], result["transport"]] == ["ring", "tcp"]
        assert 0 < timing["p50_us"] <= timing["p99_us"]
        shown = [float(word) for word in (row[9], *detail[7:9])]
        assert shown == pytest.approx([timing[key] for key in ("time", "p50_us", "p99_us")], 0.01)


def test_progress_shows_on_a_terminal_and_is_wiped() -> None:
    screen, terminal = pty.openpty()
    words = [RINGLET, "perf", "broadcast", "-e", "16", *QUICK]
    subprocess.run(words, env=environment(), stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert os.read(screen, 1000) == b"[1/2] 8 B\r\033[K[2/2] 16 B\r\033[K"
    os.close(screen)
    os.close(terminal)


def test_cycles_repeat_the_sweep() -> None:
    rows = checked_rows(ringlet("perf", "all_reduce", "-e", "16", "-N", "3", *QUICK))
    assert [row[0] for row in rows] == ["8", "16"] * 3


def test_timestamps_end_each_row() -> None:
    start = datetime.now(timezone.utc).replace(microsecond=0)
    text = output_of(ringlet("perf", "all_reduce", "-e", "16", "-S", "1", *QUICK, TZ="UTC"))
    assert re.search(r"#wrong +timestamp$", text, re.M)
    stamps = [line[-19:] for line in text.splitlines() if not line.startswith("#")]
    times = [datetime.fromisoformat(f"{stamp}+00:00") for stamp in stamps]
    # The C library's clock is coarser than Python's, and may still be in the second before.
    assert start - timedelta(seconds=1) <= times[0] <= times[1] <= datetime.now(timezone.utc)


def test_the_timeout_replaces_the_setting() -> None:
    """Rank 1 never comes, so only the timeout can end it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        root = f"127.0.0.1:{probe.getsockname()[1]}"
    job = {"RANK": "0", "WORLD_SIZE": "2", "RINGLET_ROOT": root, "RINGLET_TIMEOUT": "1000"}
    done = ringlet("perf", "all_reduce", "-T", "1", **job)
    assert done.returncode == 1
    assert "rank 1" in done.stderr


def test_cpu_time_and_memory_are_shown_and_written(tmp_path: Path) -> None:
    words = ["-b", "4M", "-e", "4M", "-C", "1", "-M", "1", "-J", str(tmp_path / "json")]
    done = ringlet("perf", "all_reduce", *words, *QUICK)
    (row,) = checked_rows(done)
    results = json.loads((tmp_path / "json").read_text())
    timing, memory = results["results"][0]["in_place"], results["memory"]
    assert done.stdout.count("cputime") == 2
    assert float(row[9]) == pytest.approx(timing["cpu_time"], 0.01)
    assert timing["cpu_time"] <= timing["time"]
    assert "after set-up, 12 MiB in buffers" in done.stdout
    assert memory["peak"] > memory["buffers"] == 12 << 20
    assert memory["peak"] > memory["after_set_up"] > 0


@pytest.mark.parametrize("collective", ["all_reduce", "all_gather", "reduce_scatterv", "sendrecv"])
def test_unaligned_buffers_are_right(collective: str) -> None:
    words = ["-u", "3", "-d", "all", "-b", "64K", "-e", "64K", "-x", "0", "-D", "0"]
    done = ringlet("perf", collective, *words, *QUICK)
    assert len(checked_rows(done)) == TYPES
    assert "# Buffers start 3 elements past an aligned address" in done.stdout


def test_a_sweep_that_memory_cannot_hold_is_shortened() -> None:
    done = ringlet("perf", "all_reduce", "-b", "8", "-e", "512T", "-i", "256T", *QUICK)
    assert [row[0] for row in checked_rows(done)] == ["8"]
    assert "# Reducing maxBytes to 8 (8 B): memory cannot hold a size of 256 TiB\n" in done.stdout


@pytest.mark.parametrize(
    ("words", "name", "value", "groups"),
    [
        ("--ranks 4", "NCCL_TESTS_SPLIT", "MOD 2", [0, 1, 0, 1]),
        ("--ranks 4", "NCCL_TESTS_SPLIT", "/0b11", [0, 0, 0, 1]),
        ("--ranks 4", "NCCL_TESTS_SPLIT", "or 0x1", [1, 1, 3, 3]),
        ("--ranks 3", "NCCL_TESTS_SPLIT_MASK", "0x1", [0, 1, 0]),
        ("--ranks 2 -g 2", "NCCL_TESTS_SPLIT", "&1", [0, 0, 1, 1]),
    ],
)
def test_the_ranks_are_split_as_in_nccl_tests(
    words: str, name: str, value: str, groups: list[int]
) -> None:
    sizes = ["-b", "12K", "-e", "12K", "-r", "all"]
    done = ringlet("perf", "gather", *words.split(), *sizes, *QUICK, **{name: value})
    assert [int(group) for group in re.findall(r"Group +(\d+) Pid", done.stdout)] == groups
    assert f'# {name}="{value}" makes 2 groups;' in done.stdout
    block, roots = 3072 // groups.count(groups[0]), min(map(groups.count, groups))
    expected = [(str(block), str(root)) for root in range(roots)]
    assert [(row[1], row[4]) for row in checked_rows(done)] == expected


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("NCCL_TESTS_SPLIT", "XOR 1", "must be AND, OR, MOD or DIV"),
        ("NCCL_TESTS_SPLIT", "MOD two", "must be AND, OR, MOD or DIV"),
        ("NCCL_TESTS_SPLIT", "MOD 0", "divides by 0"),
        ("NCCL_TESTS_SPLIT_MASK", "-1", "must be a number"),
        ("NCCL_TESTS_SPLIT_MASK", "1", "the last rank of the smallest group is 0"),
    ],
)
def test_a_bad_split_is_refused(name: str, value: str, cause: str) -> None:
    assert_refused(ringlet("perf", "broadcast", "-r", "1", **{name: value}), cause)


def test_unchecked_results_are_not_called_right() -> None:
    (row,) = rows_of(output_of(ringlet("perf", "all_reduce", "-e", "8", "-c", "0", *QUICK)))
    assert row[8] == row[12] == "N/A"


@pytest.fixture(scope="module")
def faulty(tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    library = str(tmp_path_factory.mktemp("faulty") / "faulty.so")
    source = str(ROOT / "tests/cli/faulty_library.c")
    flags = ["-shared", "-fPIC", f"-I{ROOT}/include"]
    subprocess.run(["cc", *flags, source, "-o", library, "-ldl"], check=True)
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": library, "ASAN_OPTIONS": sanitizer}


def wrong_counts(ranks: str, fault: str, faulty: dict[str, str]) -> list[tuple[int, int]]:
    words = ["all_reduce", "--ranks", ranks, "-d", "all", "-o", "all", "-b", "4K", "-e", "4K"]
    done = ringlet("perf", *words, *QUICK, FAULT=fault, **faulty)
    counts = [(int(row[8]), int(row[12])) for row in rows_of(done.stdout)]
    assert len(counts) == TYPES_AND_OPERATORS
    assert done.returncode == 1
    assert f"# Out of bounds values : {sum(map(sum, counts))} FAILED" in done.stdout
    return counts


def test_one_wrong_bit_on_one_rank_is_caught(faulty: dict[str, str]) -> None:
    assert set(wrong_counts("2", "flip", faulty)) == {(1, 1)}


def test_endless_cycles_stop_at_a_wrong_result(faulty: dict[str, str]) -> None:
    words = ["all_reduce", "-b", "4K", "-e", "4K", "-N", "0", *QUICK]
    done = ringlet("perf", *words, FAULT="flip", **faulty)
    assert (done.returncode, len(rows_of(done.stdout))) == (1, 1)


def test_a_wrong_result_in_another_group_is_caught(faulty: dict[str, str]) -> None:
    words = ["all_reduce", "--ranks", "4", "-b", "4K", "-e", "4K", *QUICK]
    done = ringlet("perf", *words, FAULT="flip", NCCL_TESTS_SPLIT="MOD 2", **faulty)
    assert done.returncode == 1
    assert "# Out of bounds values : 4 FAILED" in done.stdout


@pytest.mark.parametrize("fault", ["unwritten", "unreduced", "shifted"])
def test_a_wrong_result_is_caught_for_every_type(fault: str, faulty: dict[str, str]) -> None:
    assert min(map(min, wrong_counts("3", fault, faulty))) > 0


@pytest.mark.parametrize("collective", ["all_reduce", "reduce_scatter", "reduce_scatterv"])
@pytest.mark.parametrize(
    ("wire", "narrowed", "error"),
    [("bf16", 2, 2e-3), ("fp8", 6, 3e-2), ("INT8", 6, 4e-3), ("int4", 6, 7e-2)],
)
def test_a_wire_format_is_held_to_its_bound_and_its_error_is_shown(
    collective: str, wire: str, narrowed: int, error: float, tmp_path: Path
) -> None:
    path = tmp_path / "out.json"
    words = ["--ranks", "3", "-d", "all", "-o", "all", "-b", "5000", "-e", "5000", "-J", str(path)]
    done = ringlet("perf", collective, "--wire", wire, *words, *QUICK)
    assert len(checked_rows(done)) == TYPES_AND_OPERATORS
    shown = re.findall(rf"^# +\d+ +(\w+) +(\w+) +{wire.lower()} +(\S+) +(\S+)$", done.stdout, re.M)
    assert len(shown) == narrowed
    assert all(0 < float(share) <= 1 for *_, share in shown)
    (row,) = (
        row
        for row in json.loads(path.read_text())["results"]
        if (row["type"], row["redop"]) == ("float", "sum")
    )
    assert row["in_place"]["wire"] == wire.lower()
    assert error / 2 < row["in_place"]["relative_error"] < error * 2


@pytest.mark.parametrize("fault", ["unwritten", "unreduced", "shifted"])
def test_a_wrong_result_is_caught_in_the_narrowest_format(
    fault: str, faulty: dict[str, str]
) -> None:
    words = ["all_reduce", "--wire", "int4", "-b", "4K", "-e", "4K"]
    done = ringlet("perf", *words, *QUICK, FAULT=fault, **faulty)
    (row,) = rows_of(done.stdout)
    assert done.returncode == 1
    assert min(int(row[8]), int(row[12])) > 100


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("all_redcue", "did you mean all_reduce?"),
        ("all_reduce --ranks 0", '--ranks is "0"'),
        ("all_reduce -b lots", '-b is "lots"'),
        ("all_reduce -b -8", '-b is "-8"'),
        ("all_reduce -b 2M -e 1M", "more than -e"),
        ("all_reduce -b 512T", "does not fit in memory"),
        ("all_reduce -x 1", "-x sets NCCL's CTA policy"),
        ("all_reduce -D 2", "-D chooses a kernel on NCCL's device API"),
        ("all_reduce -V 16", "-V sizes a kernel"),
        ("all_reduce -N 0 -J never", "which -N 0 never reaches"),
        ("all_reduce -T soon", '-T is "soon"'),
        ("all_reduce -G 3", "needs --device cuda"),
        ("all_reduce -a 4", '-a is "4"'),
        ("all_reduce -t 200 -g 2", '-g is "2"'),
        ("all_reduce -i 0", "-i is 0"),
        ("all_reduce -i 1K -f 2", "give one of them"),
        ("all_reduce -f 0", '-f is "0"'),
        ("all_reduce -n 0", '-n is "0"'),
        ("all_reduce -d flaot", "did you mean float?"),
        ("all_reduce -d half -o xor", "the type half does not have"),
        ("all_reduce --memory pinned", "none of ordinary, mappable"),
        ("all_reduce --wire int2", "none of exact, bf16"),
        ("all_gather --wire int8", "serves only all_reduce and reduce_scatter"),
        ("all_reduce --wire bf16 -d half", "on a wider -d"),
        ("broadcast --ranks 2 -r 2", "the last rank is 1"),
    ],
)
def test_bad_arguments_get_one_message(words: str, cause: str) -> None:
    assert_refused(ringlet("perf", *words.split()), cause)

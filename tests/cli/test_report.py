"""`ringlet report`: what it finds in traces. The tests read the JSON that is in the page."""

import gzip
import itertools
import json
import os
import random
import re
import sys
from collections.abc import Callable
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

import pytest
from command import BUILD, assert_refused, output_of, ringlet
from simulated_job import HEADER, MS, Clock, SimulatedJob

HERE = Path(__file__).parent
# From version 0.1.0: ringlet run -n 4 python3 traced_job.py libringlet.so 16 gradients
RELEASED = HERE / "trace-0.1.0.json"
RELEASED_CALLS = RELEASED.read_text().count('"ph":"b"')

Json = dict[str, Any]

CLOCKS: dict[str, Clock] = {
    "right": lambda _host, time: time,
    "a little off": lambda host, time: time + [0, 3, -2, 1][host] * MS,
    "hours off": lambda host, time: time + [0, 7200, -3600, 5][host] * 1000 * MS,
    "drifting": lambda host, time: time * (1 + [0, 1e-4, -1e-4, 5e-5][host]) + host * 50 * MS,
}


class Page(HTMLParser):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.tags: list[str] = []
        self.scripts: list[str] = []
        self.feed(path.read_text())

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tags.append(tag)
        assert all(value == "data:," for name, value in attrs if name in ("src", "href"))

    def handle_data(self, data: str) -> None:
        if self.cdata_elem == "script":
            self.scripts.append(data)


def report(folder: Path, *traces: Path) -> Json:
    page = folder / "report.html"
    done = ringlet("report", *map(str, traces), "-o", str(page))
    assert done.returncode == 0, done.stderr
    found: Json = json.loads(Page(page).scripts[0])
    assert done.stderr.splitlines() == [f"ringlet: {warning}" for warning in found["warnings"]]
    return found | {"printed": done.stdout}


def report_of_text(folder: Path, text: str) -> Json:
    (folder / "trace.json").write_text(text)
    return report(folder, folder / "trace.json")


def job_of(folder: Path, job: SimulatedJob) -> Json:
    (found,) = report(folder, *job.write(folder))["jobs"]
    return found


def count_calls(found: Json) -> int:
    communicators = [one for job in found["jobs"] for one in job["communicators"]]
    return sum(len(rank["calls"]["start"]) for one in communicators for rank in one["ranks"])


def column(communicator: Json, name: str) -> list[Any]:
    return [rank[name] for rank in communicator["ranks"]]


def slow_ranks(communicator: Json) -> list[int]:
    return [rank["rank"] for rank in communicator["ranks"] if rank["slow"]]


def train(job: SimulatedJob, work: Callable[[int], float], steps: int = 41, **how: Any) -> None:
    for _ in range(steps):
        job.work(work)
        job.collective(**how)


def late(slow: int) -> Callable[[int], float]:
    return lambda rank: (11 if rank == slow else 10) * MS


def run_traced_job(path: Path, label: str) -> None:
    program = [sys.executable, str(HERE / "traced_job.py"), str(BUILD / "src/api/libringlet.so")]
    done = ringlet("run", "-n", "4", *program, "3", label, RINGLET_TRACE=str(path))
    assert done.returncode == 0, done.stderr


def test_two_real_jobs_in_one_file_with_a_label_that_looks_like_markup(tmp_path: Path) -> None:
    label = '</script><img src=x>"\\<!--\n&amp; \u2028 é REPORT_JSON '
    path = tmp_path / "trace.json"
    run_traced_job(path, "plain")
    run_traced_job(path, label + os.fsdecode(b"\xff"))
    events = json.loads(path.read_text().rstrip(",\n") + "]")
    found = report(tmp_path, path)
    assert count_calls(found) == sum(event["ph"] == "b" for event in events)
    assert label + "\ufffd" in [call.get("label") for call in found["descriptions"]]
    tags = Page(tmp_path / "report.html").tags
    assert (tags.count("script"), tags.count("img")) == (2, 0)
    assert len(found["jobs"]) == 2
    for job in found["jobs"]:
        world, *pairs = job["communicators"]
        assert [(pair["size"], len(pair["ranks"])) for pair in pairs] == [(2, 2), (2, 2)]
        assert (world["size"], world["hosts"], world["links"], job["notes"]) == (4, 1, [], [])
        rows = {row["collective"]: (row["bytes"], row["calls"]) for row in world["sizes"]}
        assert rows["all_reduce"] == ([4096, 4096], 3)
        assert rows["send"] == rows["recv"] == ([16, 16], 12)
        assert "all_gatherv" not in rows  # the split's own
        assert [(row["bytes"], row["calls"]) for row in pairs[0]["sizes"]] == [([8192, 8192], 3)]
        assert any(column(world, "waits"))
        assert {finding["kind"] for finding in job["findings"]} == {"failure"}
        assert "differs" in job["findings"][0]["text"]
        assert len(job["clocks"]) == 1


def test_a_released_trace_opens_whole_and_says_what_it_lacks(tmp_path: Path) -> None:
    found = report(tmp_path, RELEASED)
    assert (count_calls(found), found["warnings"]) == (RELEASED_CALLS, [])
    (job,) = found["jobs"]
    world, *pairs = job["communicators"]
    assert [column(pair, "rank") for pair in pairs] == [[0, 1], [0, 1]]
    assert slow_ranks(world) == [2]
    assert (world["hosts"], world["size"], world["links"]) == (None, None, [])
    assert "lacks hosts, link speeds" in found["printed"]
    assert (world["sizes"][0]["collective"], world["sizes"][0]["bytes"]) == (
        "all_reduce",
        [4096] * 2,
    )
    gathers = pairs[0]["sizes"][0]
    assert (gathers["bytes"], gathers["per_rank"], gathers["speed"]) == ([4096] * 2, True, None)


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("clock", CLOCKS)
def test_a_slow_rank_is_named_whatever_the_clocks(tmp_path: Path, clock: str, is_old: bool) -> None:
    job = SimulatedJob(8, 4, CLOCKS[clock], is_old=is_old)
    train(job, late(5))
    found = job_of(tmp_path, job)
    (world,) = found["communicators"]
    assert slow_ranks(world) == [5]
    assert column(world, "last") == [0, 0, 0, 0, 0, 40, 0, 0]
    assert world["ranks"][5]["own"] == pytest.approx(0.040, rel=0.03)
    assert found["findings"][0]["text"].startswith("rank 5 ")
    for host, shown in enumerate(found["clocks"]):
        middle = 250 * MS
        assert shown["offset"] * 1e9 == pytest.approx(middle - job.clock(host, middle), abs=30_000)


def test_no_call_ends_before_it_has_begun_everywhere(tmp_path: Path) -> None:
    """Over an hour the clocks drift by 0.36 s, and half-way one is set forward."""
    chance = random.Random(1)

    def clock(host: int, time: int) -> float:
        return CLOCKS["drifting"](host, time) + (host == 2 and time > 1_800_000 * MS) * 900 * MS

    job = SimulatedJob(4, 4, clock)
    for _ in range(200):
        job.work(lambda _rank: 18_000 * MS + chance.uniform(0, 2 * MS))
        job.collective(lambda _rank: chance.uniform(0.01, 0.2) * MS)
    (world,) = job_of(tmp_path, job)["communicators"]
    tracks = column(world, "calls")
    starts = [list(itertools.accumulate(calls["start"])) for calls in tracks]
    for call in range(200):
        begun = [start[call] for start in starts]
        ended = [begin + calls["length"][call] for begin, calls in zip(begun, tracks, strict=True)]
        assert max(begun) <= min(ended)
    assert slow_ranks(world) == []


def test_processes_that_share_a_file_but_no_clock_are_aligned(tmp_path: Path) -> None:
    job = SimulatedJob(4, 4, CLOCKS["hours off"], is_old=True)
    train(job, late(0))
    (found,) = report_of_text(tmp_path, job.text())["jobs"]
    assert [round(clock["offset"]) for clock in found["clocks"]] == [0, -7200, 3600, -5]
    assert column(found["communicators"][0], "last") == [40, 0, 0, 0]


def test_clocks_that_nothing_aligns_are_not_compared(tmp_path: Path) -> None:
    job = SimulatedJob(4, 4, CLOCKS["a little off"])
    train(job, late(0), name="broadcast")
    found = job_of(tmp_path, job)
    assert (found["findings"], found["communicators"][0]["compared"]) == ([], 0)
    assert "could not be aligned" in found["notes"][0]


@pytest.mark.parametrize("hosts", [1, 4])
def test_the_rank_behind_a_slow_link_is_not_blamed(tmp_path: Path, hosts: int) -> None:
    job = SimulatedJob(4, hosts, CLOCKS["hours off"])
    job.collective(lambda _rank: 10_000, kind="internal")
    train(job, lambda _rank: 10 * MS, takes=lambda rank: (5 if rank == 3 else 1) * MS)
    found = job_of(tmp_path, job)
    behind = found["communicators"][0]["ranks"][3]
    assert found["findings"] == []
    assert behind["last"] >= 40
    assert (behind["own"], behind["passed_on"]) == pytest.approx((0, 0.16), abs=0.005)


def test_a_rank_that_waited_in_another_communicator_is_not_blamed(tmp_path: Path) -> None:
    job = SimulatedJob(6)
    pair, others = job.add_communicator([0, 1], "pair"), job.add_communicator([0, 2, 3], "others")
    for _ in range(30):
        job.work(lambda rank: (15 if rank == 1 else 10) * MS)
        job.collective(communicator=pair)
        job.collective(communicator=others)
        job.collective()
    found = {one["title"]: one for one in job_of(tmp_path, job)["communicators"]}
    assert slow_ranks(found['communicator "pair"']) == [1]
    assert slow_ranks(found['communicator "others"']) == []
    assert column(found['communicator "others"'], "last") == [29, 0, 0]
    assert set(slow_ranks(found['communicator "world"'])) <= {1}


def test_one_long_absence_is_listed_but_is_no_slowness(tmp_path: Path) -> None:
    job = SimulatedJob()
    train(job, lambda _rank: 10 * MS)
    train(job, lambda rank: (5000 if rank == 0 else 10) * MS, steps=1)
    (world,) = job_of(tmp_path, job)["communicators"]
    assert slow_ranks(world) == []
    longest = world["delays"][0]
    assert (longest["rank"], longest["number"]) == (0, 42)
    assert longest["own"] == pytest.approx(4.99, abs=1e-4)


def test_noisy_jobs_name_their_slow_rank_and_no_other(tmp_path: Path) -> None:
    """Each step's work varies by 3%, and one in twenty is delayed. Every other job is healthy."""
    rounds = int(os.environ.get("TEST_REPORT_ROUNDS", "6"))
    for seed in range(rounds):
        chance = random.Random(seed)
        slow = [chance.randrange(8)] * (seed % 2)
        job = SimulatedJob(8, 4, CLOCKS["drifting"])
        for _ in range(100):
            times = [chance.gauss(10, 0.3) + (chance.random() < 0.05) * 2 for _ in range(8)]
            job.work([(time + (rank in slow)) * MS for rank, time in enumerate(times)].__getitem__)
            job.collective([chance.uniform(1, 1.3) * MS for _ in range(8)].__getitem__)
        assert slow_ranks(job_of(tmp_path, job)["communicators"][0]) == slow, seed


def test_time_by_collective_and_size(tmp_path: Path) -> None:
    job = SimulatedJob()
    train(job, late(0), steps=10, elements=1 << 18, takes=lambda _rank: 4 * MS)
    train(job, lambda _rank: MS, steps=2, name="broadcast", elements=600)
    train(job, lambda _rank: MS, steps=3, name="broadcast", elements=1024)
    large, small = job_of(tmp_path, job)["communicators"][0]["sizes"]
    assert (large["bytes"], large["calls"]) == ([1 << 20, 1 << 20], 10)
    figures = [large[name] for name in ("time", "wait", "median", "speed")]
    assert figures == pytest.approx([0.0475, 0.0075, 0.005, (1 << 20) / 0.004], rel=1e-3)
    assert (small["collective"], small["bytes"], small["calls"]) == ("broadcast", [2400, 4096], 5)


def test_calls_on_a_gpu_count_and_their_first_use_does_not(tmp_path: Path) -> None:
    job = SimulatedJob(4, 2, CLOCKS["hours off"])
    job.collective(lambda _rank: 500 * MS, kind="first_use")
    job.collective(lambda _rank: 0, kind="launch")
    train(job, late(1), kind="gpu")
    (world,) = job_of(tmp_path, job)["communicators"]
    (row,) = world["sizes"]
    assert (row["on_gpu"], row["calls"], slow_ranks(world)) == (True, 41, [1])
    assert row["longest"] == pytest.approx(0.002, rel=1e-3)


def test_a_wait_that_the_hosts_and_the_gpus_both_see_counts_once(tmp_path: Path) -> None:
    def figures(*kinds: str) -> list[Any]:
        job = SimulatedJob()
        for _ in range(41):
            job.work(late(1))
            arrivals = job.now
            for kind in kinds:
                job.now = list(arrivals)
                job.collective(kind=kind)
        (world,) = job_of(tmp_path, job)["communicators"]
        assert slow_ranks(world) == [1]
        return [column(world, name) for name in ("own", "outside")]

    assert figures("host", "gpu") == figures("host") == figures("gpu")


def test_a_short_phase_on_the_hosts_does_not_speak_for_a_long_job_on_gpus(tmp_path: Path) -> None:
    job = SimulatedJob()
    train(job, lambda rank: (10 if rank == 0 else 1) * MS, steps=20)
    train(job, lambda _rank: 1000 * MS, kind="gpu")
    (world,) = job_of(tmp_path, job)["communicators"]
    assert slow_ranks(world) == []
    assert column(world, "outside") == pytest.approx([40] * 4)


def test_a_slow_link_is_named_with_its_speed(tmp_path: Path) -> None:
    job = SimulatedJob(8, 4)
    for step in range(1, 11):
        train(job, lambda _rank: 100 * MS, steps=1)
        for rank in (0, 2, 4, 6):
            seconds = step * (0.08 if rank == 4 else 0.02)
            job.counters(rank, [[(rank - 2) % 8, step * 2_000_000, seconds]])
    found = job_of(tmp_path, job)
    slowest, *others = found["communicators"][0]["links"]
    assert (slowest["from"], slowest["to"]) == ("node1 (ranks 2-3)", "node2 (ranks 4-5)")
    assert [link["speed"] for link in (slowest, *others)] == pytest.approx([25e6, 1e8, 1e8, 1e8])
    assert [finding["kind"] for finding in found["findings"]] == ["slow_link"]


def test_links_that_share_the_nic_of_a_gathers_root_are_not_slow(tmp_path: Path) -> None:
    """Beside a ring, the other hosts send to host 0 all at once."""
    job = SimulatedJob(6, 6)
    for step, rank in itertools.product(range(1, 11), range(6)):
        job.collective()
        gathered = [[sender, step * 500_000, step * 0.02] for sender in range(1, 5) if rank == 0]
        job.counters(rank, [[(rank - 1) % 6, step * 2_000_000, step * 0.02], *gathered])
    found = job_of(tmp_path, job)
    speeds = [link["speed"] for link in found["communicators"][0]["links"] if link["compared"]]
    assert speeds == pytest.approx([25e6] * 4 + [1e8] * 6)
    assert found["findings"] == []


def test_one_light_and_quick_link_makes_no_ring_look_slow(tmp_path: Path) -> None:
    job = SimulatedJob(4, 4)
    for step, rank in itertools.product(range(1, 11), range(4)):
        job.collective()
        light = [[0, step * 100_000, step * 0.00025]] * (rank == 2)
        job.counters(rank, [[(rank - 1) % 4, step * 2_000_000, step * 0.02], *light])
    found = job_of(tmp_path, job)
    speeds = [link["speed"] for link in found["communicators"][0]["links"] if link["compared"]]
    assert speeds == pytest.approx([1e8] * 4 + [4e8])
    assert found["findings"] == []


def test_links_that_only_set_up_used_make_no_other_look_slow(tmp_path: Path) -> None:
    job = SimulatedJob(4, 4)
    for step, rank in itertools.product(range(1, 11), range(4)):
        job.collective()
        idle = [[(rank + distance) % 4, 600_000, 0.002] for distance in (1, 2)]
        job.counters(rank, [[(rank - 1) % 4, step * 2_000_000, step * 0.02], *idle])
    found = job_of(tmp_path, job)
    links = found["communicators"][0]["links"]
    assert [link["compared"] for link in links] == [True] * 4 + [False] * 8
    assert found["findings"] == []


def test_missing_ranks_are_said(tmp_path: Path) -> None:
    job = SimulatedJob(8, 4)
    train(job, late(7))
    found = report(tmp_path, *job.write(tmp_path)[:3])
    assert found["jobs"][0]["findings"] == []
    assert "no trace of ranks 6-7" in found["printed"]


@pytest.mark.parametrize("is_old", [False, True])
def test_jobs_with_the_same_pids_stay_apart(tmp_path: Path, is_old: bool) -> None:
    first = SimulatedJob(2, is_old=is_old)
    second = SimulatedJob(4, 1, lambda _host, time: time + 9000 * MS, "b", is_old)
    train(first, late(1))
    train(second, late(3))
    jobs = report_of_text(tmp_path, first.text() + second.text().removeprefix(HEADER))["jobs"]
    assert [slow_ranks(job["communicators"][0]) for job in jobs] == [[1], [3]]


def test_old_communicators_that_cannot_be_told_apart_are_not_guessed(tmp_path: Path) -> None:
    job = SimulatedJob(is_old=True)
    pairs = [job.add_communicator([0, 1]), job.add_communicator([2, 3])]
    for _, pair in itertools.product(range(20), pairs):
        train(job, late(1), steps=1, communicator=pair)
    # As after a split, each is the second communicator of its processes.
    text = re.sub(
        r'(?<=id":)\d+',
        lambda pid: str(min(int(pid[0]), int(pid[0]) % 4096 + (1 << 22))),
        job.text(),
    )
    found = report_of_text(tmp_path, text)
    assert count_calls(found) == 80
    assert all(job["findings"] == [] for job in found["jobs"])
    assert "does not say which ranks belong together" in found["printed"]


def as_list(text: str) -> list[Json]:
    events: list[Json] = json.loads(text.rstrip(",\n") + "]")
    return events


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text + "{}]",
        lambda text: text.rstrip(",\n") + "\n]\n",
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n"),
        lambda text: json.dumps(as_list(text), indent=2, sort_keys=True),
        lambda text: json.dumps({"traceEvents": as_list(text), "displayTimeUnit": "ns"}),
    ],
)
def test_a_closed_or_rewritten_list_reads_alike(
    tmp_path: Path, rewrite: Callable[[str], str]
) -> None:
    text = RELEASED.read_text()
    found, expected = report_of_text(tmp_path, rewrite(text)), report_of_text(tmp_path, text)
    assert (count_calls(found), found["warnings"]) == (RELEASED_CALLS, [])
    assert (found["printed"], found["descriptions"]) == (
        expected["printed"],
        expected["descriptions"],
    )


@pytest.mark.parametrize("cut", [3, 40, 110, 150, 400])
def test_a_cut_costs_one_call_even_if_a_later_job_follows(tmp_path: Path, cut: int) -> None:
    text = RELEASED.read_text()
    found = report_of_text(tmp_path, text[:-cut])
    assert count_calls(found) == RELEASED_CALLS - 1
    assert "cut short" in found["warnings"][0]
    later = SimulatedJob()
    train(later, late(0), steps=2)
    found = report_of_text(tmp_path, text[:-cut] + later.text().removeprefix(HEADER))
    assert count_calls(found) == RELEASED_CALLS - 1 + 8
    assert "left out 1 line that cannot be read" in found["warnings"][0]


def test_a_cut_inside_a_list_loses_no_later_call(tmp_path: Path) -> None:
    later = SimulatedJob()
    train(later, late(0), steps=2)
    cut = '{"name":"ringlet_counters","ph":"M","args":{"waits":[[1,'
    found = report_of_text(tmp_path, RELEASED.read_text() + cut + later.text().removeprefix(HEADER))
    assert count_calls(found) == RELEASED_CALLS + 8


def test_a_trace_longer_than_the_readers_buffer_is_read_whole(tmp_path: Path) -> None:
    job = SimulatedJob()
    train(job, late(0), steps=3500)
    assert len(job.text()) > 4 << 20
    found = report_of_text(tmp_path, job.text())
    assert (count_calls(found), found["warnings"]) == (14000, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"loss 0.31\n", "no JSON list"),
        (b'{"a": [1]}', "no JSON list"),
        (b'[{"name":"aten::mm","ph":"X"}]', "its first event is not"),
        (b"[" * 100_000, "its first event is not"),
        (gzip.compress(HEADER.encode(), mtime=0), "compressed"),
        (HEADER.encode("utf-16"), "UTF-16"),
        (HEADER.encode(), "there is no call"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_file_is_refused(tmp_path: Path, content: bytes, cause: str) -> None:
    path, page = tmp_path / "other", tmp_path / "report.html"
    path.write_bytes(content)
    assert_refused(ringlet("report", str(path), "-o", str(page)), cause)
    assert not page.exists()


def test_bad_arguments_are_refused(tmp_path: Path) -> None:
    page = ["-o", str(tmp_path / "report.html")]
    assert_refused(ringlet("report", *page), "trace is required")
    assert_refused(ringlet("report", str(tmp_path / "absent"), *page), "No such file")
    assert_refused(ringlet("report", str(tmp_path), *page), "Is a directory")
    nowhere = str(tmp_path / "absent/report.html")
    assert_refused(ringlet("report", str(RELEASED), "-o", nowhere), "cannot write", status=1)


def test_a_trace_counts_once(tmp_path: Path) -> None:
    job = SimulatedJob()
    train(job, late(0), steps=2)
    (path,) = job.write(tmp_path)
    assert count_calls(report(tmp_path, path, path)) == 8
    copy = tmp_path / "copy.json"
    copy.write_text(job.text())
    done = ringlet("report", str(path), str(copy), "-o", str(tmp_path / "report.html"))
    assert_refused(done, "give each trace once")


def test_only_a_report_is_overwritten(tmp_path: Path) -> None:
    trace, link, other = tmp_path / "trace.json", tmp_path / "link.html", tmp_path / "index.html"
    trace.write_text(RELEASED.read_text())
    link.symlink_to(trace)
    other.write_text("<!doctype html>")
    for path, cause in [
        (link, "one of the traces"),
        (other, "not a report"),
        (tmp_path, "not a file"),
    ]:
        assert_refused(ringlet("report", str(trace), "-o", str(path)), cause)
    assert (trace.read_text(), other.read_text()) == (RELEASED.read_text(), "<!doctype html>")
    for _ in range(2):
        printed = output_of(ringlet("report", str(trace), "-o", str(tmp_path / "report.html")))
        assert printed.endswith(f"report.html: {RELEASED_CALLS} calls of 1 job\n")

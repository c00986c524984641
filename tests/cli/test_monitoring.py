"""`ringlet status` on a job with a late rank, the warning about it, and RINGLET_METRICS."""

import contextlib
import fcntl
import json
import os
import re
import subprocess
import time

import pytest
from command import BUILD, RINGLET, environment, output_of, ringlet
from prometheus_client.parser import text_string_to_metric_families


@contextlib.contextmanager
def late_job(log, **variables):
    """Rank 1 of 3 takes four times as long. Gives the launcher."""
    steps = [str(BUILD / "tests/hosts/steps"), "0", "0.02", "4096", "1", "4", "1000", "1000"]
    with log.open("w") as errors:
        words = [RINGLET, "run", "-n", "3", *steps]
        launcher = subprocess.Popen(words, env=environment(**variables), stderr=errors)
    try:
        yield launcher
    finally:
        launcher.terminate()
        launcher.wait()


def eventually(find):
    deadline = time.monotonic() + 90
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.2)
    return found


def samples(path):
    families = text_string_to_metric_families(path.read_text())
    return [sample for family in families for sample in family.samples]


def test_a_late_rank_shows_in_the_status_the_metrics_and_the_log(tmp_path):
    log, metrics = tmp_path / "log", tmp_path / "job.prom"
    with late_job(log, RINGLET_METRICS=str(metrics)) as launcher:
        pid = str(launcher.pid)
        line = r"^slowest: rank 1 \(host .+, pid \d+\) has cost the others [\d.]+ s of the last"
        text = eventually(lambda: re.search(line, ringlet("status", pid).stdout, re.M)).string
        assert text.count("communicator of 3 ranks") == 1
        short_wait = r"has been in call #\d+, .* for 0\.0\d\d s, and waits for rank 1"
        eventually(lambda: re.search(short_wait, ringlet("status", pid).stdout))

        words = [RINGLET, "status", "--json", "--watch", "--interval", "100ms", pid]
        watcher = subprocess.Popen(words, stdout=subprocess.PIPE, text=True)
        first, second = (json.loads(watcher.stdout.readline()) for _ in range(2))
        (communicator,) = second["communicators"]
        assert [rank["rank"] for rank in communicator["ranks"]] == [0, 1, 2]
        assert max(communicator["ranks"], key=lambda rank: rank["holds_others_up"])["rank"] == 1
        assert communicator["ranks"][0]["calls"] >= first["communicators"][0]["ranks"][0]["calls"]
        with open(os.devnull, "w") as nowhere:
            reader = subprocess.Popen(["cat"], stdin=watcher.stdout, stdout=nowhere)

        eventually(lambda: "slowest: rank 1 " in log.read_text())
        name = "ringlet_call_seconds_total"
        in_calls = {one.labels["rank"]: one.value for one in samples(metrics) if one.name == name}
        assert len(in_calls) == 3
        assert min(in_calls, key=in_calls.get) == "1"
    assert watcher.wait(60) == 0
    reader.wait()
    watcher.stdout.close()
    assert log.read_text().count("slowest:") == 1


def test_a_watch_outlasts_a_restart_of_the_ranks():
    steps = f"{BUILD}/tests/hosts/steps 0 0.02 4096 -1 1 1000 1000"
    script = 'for _ in 1 2; do read _; "$0" run -n 2 $1 & read _; kill $!; wait; echo; done'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(
        ["sh", "-c", script, RINGLET, steps], env=environment(), **pipes
    ) as shell:
        shell.stdin.write("start\n")
        eventually(lambda: "communicator of" in ringlet("status", str(shell.pid)).stdout)
        words = [RINGLET, "status", "--json", "--watch", "--interval", "50ms", str(shell.pid)]
        with subprocess.Popen(
            ["timeout", "90", *words], stdout=subprocess.PIPE, text=True
        ) as watcher:
            seen = (json.loads(line)["communicators"][0]["id"] for line in watcher.stdout)
            first = next(seen)
            shell.stdin.write("stop\n")
            shell.stdout.readline()
            time.sleep(0.3)
            shell.stdin.write("start\n")
            has_seen_second = any(each != first for each in seen)
            shell.stdin.write("stop\n")
            list(seen)
        assert (has_seen_second, watcher.returncode) == (True, 0)


def test_metrics_keep_a_finished_job_until_the_next_one(tmp_path):
    path = tmp_path / 'a "file".prom'
    jobs = []
    for ranks in ("3", "2"):
        words = ["perf", "all_reduce", "--ranks", ranks, "-b", "8", "-e", "8"]
        output_of(ringlet(*words, RINGLET_METRICS=str(path)))
        calls = [one for one in samples(path) if one.name == "ringlet_calls_total"]
        assert sorted(one.labels["rank"] for one in calls) == list("012"[: int(ranks)])
        assert len({one.value for one in calls}) == 1
        assert calls[0].value > 0
        jobs.append({one.labels["id"] for one in calls})
    assert jobs[0].isdisjoint(jobs[1])
    assert list(tmp_path.iterdir()) == [path]


def test_a_locked_folder_costs_the_metrics_and_not_the_job(tmp_path):
    folder = os.open(tmp_path, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)
    done = ringlet("perf", "barrier", RINGLET_METRICS=str(tmp_path / "job.prom"))
    os.close(folder)
    assert done.returncode == 0
    assert "another process keeps its folder locked" in done.stderr


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("notes", "neither a new file nor"),
        ("absent/file", "No such file"),
        (".", "no regular file"),
    ],
)
def test_metrics_replace_no_other_file(tmp_path, name, cause):
    (tmp_path / "notes").write_text("mine\n")
    done = ringlet("perf", "barrier", RINGLET_METRICS=str(tmp_path / name))
    assert done.returncode != 0
    assert "RINGLET_METRICS is" in done.stderr
    assert cause in done.stderr
    assert (tmp_path / "notes").read_text() == "mine\n"

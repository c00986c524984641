"""`ringlet run --restarts`, with a stand-in for an elastic job that needs no PyTorch."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from command import Finished, assert_refused, ringlet

# Rank 1 and its replacements die as often as the first argument says; the second is the number of
# restarts. Rank 0 lives until the last of them has been reaped.
MEMBER = """
import fcntl, os, pathlib, signal, sys, time
folder, deaths = pathlib.Path(os.environ["RINGLET_JOB_DIR"]), int(sys.argv[1])
def wait(condition):
    while not condition():
        time.sleep(0.01)
job = open(folder / "job", "a+")
fcntl.lockf(job, fcntl.LOCK_SH)
names = "RANK", "WORLD_SIZE", "LOCAL_RANK"
facts = [*(os.environ[name] for name in names), "MASTER_PORT" in os.environ, folder]
os.write(1, " ".join(map(str, facts)).encode() + b"\\n")
if os.environ["LOCAL_RANK"] == "0":
    (folder / "ready").touch()
    wait(lambda: list(folder.glob("last-*")))
    wait(lambda: not os.path.exists("/proc/" + next(folder.glob("last-*")).name[5:]))
    time.sleep(1.5)  # a launcher that ends the other ranks does so after a second
    os.write(1, b"survived\\n")
else:
    wait((folder / "ready").exists)
    life = len(list(folder.glob("life-*")))
    (folder / f"life-{life}").touch()
    if life == int(sys.argv[2]):
        (folder / f"last-{os.getpid()}").touch()
    if life < deaths:
        os.kill(os.getpid(), signal.SIGKILL)
"""


def member(deaths: int, restarts: int) -> list[str]:
    return ["--restarts", str(restarts), sys.executable, "-c", MEMBER, str(deaths), str(restarts)]


def places(done: Finished) -> list[str]:
    return sorted(line.split(" /")[0] for line in done.stdout.splitlines())


def test_a_dead_rank_is_replaced_by_a_newcomer_and_the_others_go_on() -> None:
    done = ringlet("run", "-n", "2", *member(deaths=2, restarts=2))
    assert done.returncode == 0, done.stderr
    assert places(done) == ["0 1 1 False", "0 1 1 False", "0 2 0 True", "1 2 1 True", "survived"]
    assert re.findall(r"rank 1 .* signal 9 .*; replacing it \((.*)\)", done.stderr) == [
        "restart 1 of 2",
        "restart 2 of 2",
    ]
    (folder,) = set(re.findall(r" (/.*)", done.stdout))
    assert not Path(folder).exists()


def test_with_no_restart_left_the_others_go_on_and_the_status_shows_the_loss() -> None:
    done = ringlet("run", "-n", "2", *member(deaths=1, restarts=0))
    assert (done.returncode, places(done)) == (137, ["0 2 0 True", "1 2 1 True", "survived"])
    assert "no restart is left" in done.stderr


def test_a_program_that_is_not_elastic_is_never_restarted_alone() -> None:
    script = 'echo $RANK; [ "$RANK" = 0 ] && exec sleep 100; exit 3'
    done = ringlet("run", "-n", "2", "--restarts", "5", "sh", "-c", script)
    assert (done.returncode, done.stdout.count("1")) == (3, 1)
    assert "before an elastic job had started; ending the other ranks" in done.stderr


def test_the_last_member_is_not_replaced() -> None:
    script = 'touch "$RINGLET_JOB_DIR/job"; echo once; exit 3'
    done = ringlet("run", "-n", "1", "--restarts", "5", "sh", "-c", script)
    assert (done.returncode, done.stdout) == (3, "once\n")
    assert "the job has no member left" in done.stderr


def test_under_srun_each_task_replaces_its_own_rank(tmp_path: Path) -> None:
    step = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1"}
    step |= {"SLURM_JOB_ID": str(os.getpid()), "SLURM_STEP_ID": "7"}

    def run(rank: int) -> Finished:
        variables = step | {"SLURM_PROCID": str(rank), "RINGLET_JOB_DIR": str(tmp_path)}
        return ringlet("run", *member(deaths=1, restarts=1), **variables)

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(run, range(2))
    assert (first.returncode, places(first)) == (0, ["0 2 0 True", "survived"])
    assert (second.returncode, places(second)) == (0, ["0 1 1 False", "1 2 1 True"])
    assert re.search(r"rank 1 .*; replacing it", second.stderr)
    assert (tmp_path / "job").exists()
    done = ringlet("run", "--restarts", "1", "true", SLURM_PROCID="0", **step)
    assert_refused(done, "needs RINGLET_JOB_DIR")


@pytest.mark.parametrize("value", ["-1", "many", ""])
def test_a_bad_number_of_restarts_is_refused(value: str) -> None:
    assert_refused(ringlet("run", "-n", "1", "--restarts", value, "true"), "--restarts")

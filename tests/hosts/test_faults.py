"""Hosts that drop off the network or have little shared memory, and what a job leaves on them."""

import base64
import contextlib
import hmac
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest
from jobs import BUILD, SECONDS, all_reduce, assert_right, perf, ranks, succeed
from shaped_hosts import Cluster, Host, Process

ENDLESS = ["perf", "all_reduce", "-b", "1M", "-e", "1M", "-w", "0", "-n", "10000000"]


@contextlib.contextmanager
def endless_job(
    homes: Sequence[Host], logs: Path, **variables: str
) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Gives the ranks once each has a link. Rank r writes to the file r in `logs`."""
    with contextlib.ExitStack() as stack:
        children = []
        for rank, process in enumerate(ranks(homes, ENDLESS, RINGLET_LOG="info", **variables)):
            log = stack.enter_context((logs / str(rank)).open("w"))
            words = [*process.host.enter, *process.words]
            child = subprocess.Popen(words, env=process.variables, stdout=log, stderr=log)
            children.append(stack.enter_context(child))
            stack.callback(child.kill)
        for rank, child in enumerate(children):
            while "is linked to" not in (text := (logs / str(rank)).read_text()):
                assert child.poll() is None, text
                time.sleep(0.05)
        yield children


@pytest.mark.parametrize("lost", [0, 2])
def test_a_host_that_drops_off_silently_is_named(
    cluster: Cluster, tmp_path: Path, lost: int
) -> None:
    hosts = cluster.add_hosts(3)
    with endless_job(hosts, tmp_path, RINGLET_PEER_TIMEOUT="2") as children:
        time.sleep(0.5)
        cluster.switch.shell(f"ip link set {hosts[lost].port('eth0')} nomaster")
        assert [child.wait(SECONDS) for child in children] == [1, 1, 1]
    for rank in {0, 1, 2} - {lost}:
        text = (tmp_path / str(rank)).read_text()
        name = f"rank {lost} (host node{lost}, pid {children[lost].pid})"
        assert name in text.splitlines()[-1], text
        assert "timed out on rank" not in text


def test_a_lost_host_lists_all_its_ranks(cluster: Cluster, tmp_path: Path) -> None:
    hosts = cluster.add_hosts(2)
    homes = [hosts[0], hosts[1], hosts[0], hosts[1], hosts[1]]
    with endless_job(homes, tmp_path, RINGLET_PEER_TIMEOUT="2") as children:
        time.sleep(0.5)
        cluster.switch.shell(f"ip link set {hosts[1].port('eth0')} nomaster")
        assert [child.wait(SECONDS) for child in children] == [1] * 5
    for rank in (0, 2):
        assert "ranks 1, 3-4 are on that host" in (tmp_path / str(rank)).read_text()


# Rank 0 takes away its route to the other host, and only then needs its first link.
FIRST_LINK = """
import ctypes, os, subprocess, sys
library, comm = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
library.ringlet_last_error.restype = ctypes.c_char_p
assert library.ringlet_comm_init_env(None, ctypes.byref(comm)) == 0
if os.environ["RANK"] != "0":
    os.system("while [ ! -e done ]; do sleep 0.05; done")
    sys.exit()
try:
    subprocess.run(["ip", "route", "add", "unreachable", "10.0.0.2"], check=True)
    assert library.ringlet_barrier(comm, None, None) != 0
    ranks = ctypes.POINTER(ctypes.c_int)()
    count = library.ringlet_last_error_ranks(ctypes.byref(ranks))
    print(ranks[:count], library.ringlet_last_error().decode())
finally:
    open("done", "w").close()
"""


def test_a_host_that_cannot_be_dialed_lists_all_its_ranks(cluster: Cluster, tmp_path: Path) -> None:
    near, far = cluster.add_hosts(2)
    library = str(BUILD / "src/api/libringlet.so.0")
    words = ["env", "-C", str(tmp_path), sys.executable, "-c", FIRST_LINK, library]
    job = ranks([near, far, far], [], RINGLET_PEER_TIMEOUT="2", RINGLET_MEASURE="0")
    processes = [Process(one.host, words, one.variables) for one in job]
    assert succeed(cluster, processes)[0].stdout.startswith("[1, 2] ")


def test_a_small_dev_shm(cluster: Cluster) -> None:
    (host,) = cluster.add_hosts(1)
    host.shell("mount -t tmpfs -o size=1M tmpfs /dev/shm")
    done = succeed(cluster, ranks([host] * 3, perf("all_reduce", "4M"), RINGLET_LOG="info"))
    assert_right(done[0].stdout, 3)
    for one in done:
        assert "over shm" in one.stderr
        assert "over tcp" not in one.stderr


def test_killed_ranks_leave_nothing_behind(cluster: Cluster, tmp_path: Path) -> None:
    (host,) = cluster.add_hosts(1)
    host.shell("mount -t tmpfs tmpfs /dev/shm")
    home = tmp_path / "home"
    home.mkdir()
    folders = dict.fromkeys(("HOME", "TMPDIR", "XDG_RUNTIME_DIR"), str(home))

    def listeners() -> list[str]:
        """Both tables are of the host's own network namespace."""
        local = host.shell("cat /proc/net/unix").splitlines()[1:]
        tcp = host.shell("cat /proc/net/tcp*").splitlines()
        return local + [line for line in tcp if line.split()[3] == "0A"]

    with endless_job([host] * 3, tmp_path, **folders) as children:
        assert listeners()
        for child in children:
            maps = Path(f"/proc/{child.pid}/maps").read_text().splitlines()
            shared = [line for line in maps if line.split()[1] == "rw-s"]
            assert shared
            assert all("/memfd:" in line for line in shared), shared
        for child in children:
            child.kill()
    # The kernel frees a socket that was on its way between two ranks a moment later.
    deadline = time.monotonic() + 10
    while listeners() and time.monotonic() < deadline:
        time.sleep(0.05)
    assert listeners() == []
    assert host.shell("ls -A /dev/shm") == ""
    assert list(home.iterdir()) == []
    all_reduce(cluster, [host] * 3)  # on the same port


def test_the_secret_is_in_no_log_or_trace(cluster: Cluster, tmp_path: Path) -> None:
    secret = "correct-horse-battery"
    settings = {"RINGLET_LOG": "debug", "RINGLET_TRACE": str(tmp_path / "trace.json")}
    done = all_reduce(cluster, cluster.add_hosts(2) * 2, RINGLET_SECRET=secret, **settings)
    traces = [path.read_text() for path in tmp_path.iterdir()]
    assert traces
    assert all("is linked to" in one.stderr for one in done)
    shown = "".join([*traces, *(one.stdout + one.stderr for one in done)]).lower()
    assert secret not in shown
    for key in (secret.encode(), hmac.digest(bytes(32), secret.encode(), "sha256")):
        assert key[:9].hex() not in shown
        assert base64.b64encode(key[:9]).decode().lower() not in shown

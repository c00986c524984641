"""RINGLET_ENCRYPT, as someone on the network sees it."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from jobs import BUILD, SECONDS, environment, perf, ranks
from shaped_hosts import Cluster, Host, Process
from traffic import CAN_ENCRYPT, ENCRYPTED, filter_at_switch, needs_nft, traffic

pytestmark = pytest.mark.skipif(not CAN_ENCRYPT, reason="this build has no OpenSSL")

CAPTURE = """
import socket, sys
tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
tap.bind(("eth0", 0))
print(flush=True)
with open(sys.argv[1], "wb", buffering=0) as file:
    while True:
        file.write(tap.recv(1 << 17))
"""


@contextlib.contextmanager
def capture(host: Host, file: Path) -> Iterator[None]:
    words = [*host.enter, sys.executable, "-c", CAPTURE, str(file)]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as tap:
        assert tap.stdout is not None
        tap.stdout.readline()
        try:
            yield
        finally:
            tap.kill()


@pytest.mark.parametrize("encrypted", [False, True])
def test_a_capture_shows_data_and_control_only_without_it(
    cluster: Cluster, tmp_path: Path, encrypted: bool
) -> None:
    hosts = cluster.add_hosts(2)
    settings = (ENCRYPTED if encrypted else {}) | {
        "RINGLET_TCP_SOCKETS": "2",
        "RINGLET_MEASURE": "0",
    }
    with capture(hosts[1], tmp_path / "packets"), traffic([*hosts, hosts[0]], **settings) as job:
        job.await_calls(40)
        hosts[0].shell("ss -tnK state established")
        job.await_calls(40)
        job.finish()
    packets = (tmp_path / "packets").read_bytes()
    assert len(packets) > 100_000
    shown = [text in packets for text in (b"a text in the clear", b"node1", b"RINGLET_ALGO")]
    assert shown == [not encrypted] * 3


@needs_nft
@pytest.mark.parametrize("offset", [32, 40, 700])
def test_an_altered_byte_is_an_error_that_blames_no_rank(cluster: Cluster, offset: int) -> None:
    """A veth leaves the checksum to nobody, so TCP delivers the packet."""
    with traffic(cluster.add_hosts(2), **ENCRYPTED) as job:
        job.await_calls(200)
        filter_at_switch(
            cluster, f"ip length 1000-2000 ip protocol tcp @th,{8 * offset},8 set 0x5a"
        )
        codes, logs = job.wait()
    assert codes == [1, 1], logs
    for log in logs:
        assert log.startswith("0 ranks at fault: the network failed between rank ")
        assert "data was altered on its way" in log


@pytest.mark.parametrize("odd", [0, 2])
def test_ranks_that_differ_are_told(cluster: Cluster, odd: int) -> None:
    processes = ranks(cluster.add_hosts(3), perf("all_reduce", "8"), **ENCRYPTED)
    processes[odd].variables = {**processes[odd].variables, "RINGLET_ENCRYPT": "0"}
    for done in cluster.run(processes, SECONDS):
        assert done.returncode == 1
        assert f"RINGLET_ENCRYPT=0 on rank {odd}" in done.stderr


def test_it_is_refused_without_a_secret(cluster: Cluster) -> None:
    processes = ranks(cluster.add_hosts(2), perf("all_reduce", "8"), RINGLET_ENCRYPT="1")
    for done in cluster.run(processes, SECONDS):
        assert done.returncode == 2
        assert "RINGLET_SECRET is not" in done.stderr


# Rank 0 makes an id, and passes it on in a file.
BY_ID = """
import ctypes, os, sys, time
library, comm = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
library.ringlet_last_error.restype = ctypes.c_char_p
rank, path, key = int(sys.argv[2]), sys.argv[3], ctypes.create_string_buffer(128)
if rank == 0:
    assert library.ringlet_id_create(None, key) == 0
    with open(path + ".new", "wb") as file:
        file.write(key.raw)
    os.rename(path + ".new", path)
while not os.path.exists(path):
    time.sleep(0.01)
failed = library.ringlet_comm_init(open(path, "rb").read(), rank, 2, None, ctypes.byref(comm))
failed = failed or library.ringlet_barrier(comm, None, None)
print(library.ringlet_last_error().decode() if failed else "joined")
"""


@pytest.mark.parametrize(
    ("makers", "others", "outcome"),
    [
        ("", "", "joined"),
        ("secret", "secret", "joined"),
        ("secret", "guess", "another RINGLET_SECRET"),
        ("secret", "", "this rank has no secret"),
        ("", "secret", "the secret would protect nothing"),
    ],
)
def test_an_id_is_of_no_use_without_the_secret(
    cluster: Cluster, tmp_path: Path, makers: str, others: str, outcome: str
) -> None:
    library = str(BUILD / "src/api/libringlet.so.0")
    patience = "60" if "secret" in outcome.split()[1:2] or outcome == "joined" else "3"
    processes = [
        Process(
            host,
            [sys.executable, "-c", BY_ID, library, str(rank), str(tmp_path / "id")],
            environment(RINGLET_ENCRYPT="1", RINGLET_SECRET=secret, RINGLET_TIMEOUT=patience),
        )
        for rank, (host, secret) in enumerate(
            zip(cluster.add_hosts(2), (makers, others), strict=True)
        )
    ]
    assert outcome in cluster.run(processes, SECONDS)[1].stdout

"""RINGLET_WIRE between hosts: what it sends, what it says, and which programs it reaches."""

import re
import sys

import pytest
from jobs import BUILD, MIB, assert_right, environment, perf, ranks, succeed
from shaped_hosts import Cluster, Process

SIZE = 3 * MIB
CALLS = 6
# Bytes for 32 elements, which take 128 as float32.
GROUP_BYTES = {"bf16": 64, "fp8": 34, "int8": 34, "int4": 18}

NCCL = """
import array, ctypes, os, sys
nccl = ctypes.CDLL(sys.argv[1])
class Id(ctypes.Structure): _fields_ = [("bytes", ctypes.c_char * 128)]
id, comm = Id(), ctypes.c_void_p()
assert nccl.ncclGetUniqueId(ctypes.byref(id)) == 0
assert nccl.ncclCommInitRank(ctypes.byref(comm), 2, id, int(os.environ["RANK"])) == 0
values = array.array("f", [1, 0.3] * 50_000)
address = ctypes.c_void_p(values.buffer_info()[0])
assert nccl.ncclAllReduce(address, address, ctypes.c_size_t(len(values)), 7, 0, comm, None) == 0
assert nccl.ncclCommDestroy(comm) == 0
print(values[-1])
"""

PYTORCH = """
import torch, torch.distributed as dist
dist.init_process_group("ringlet")
dist.all_reduce(values := torch.tensor([1, 0.3] * 50_000))
dist.destroy_process_group()
print(float(values[-1]))
"""


def wires_in(output: str) -> dict[int, str]:
    """By size, for the rows that were not exact."""
    rows = re.findall(r"^# +(\d+) +\w+ +\w+ +(bf16|fp8|int8|int4) ", output, re.MULTILINE)
    return {int(size): wire for size, wire in rows}


@pytest.mark.parametrize("wire", GROUP_BYTES)
def test_each_host_sends_only_the_formats_bytes(cluster: Cluster, wire: str) -> None:
    hosts = cluster.add_hosts(3)
    homes = [hosts[index] for index in (0, 2, 1, 0, 2, 0, 1)]
    job = ranks(homes, perf("all_reduce", str(SIZE)), RINGLET_WIRE=wire, RINGLET_MEASURE="0")
    assert_right(succeed(cluster, job)[0].stdout, len(homes))
    planned = 4 / 3 * GROUP_BYTES[wire] / 128 * SIZE * CALLS
    assert all(planned <= host.traffic("eth0")[0] <= planned * 1.1 for host in hosts)


@pytest.mark.parametrize("collective", ["all_reduce", "reduce_scatter", "reduce_scatterv"])
def test_it_applies_from_64_kib_and_says_so_once(cluster: Cluster, collective: str) -> None:
    hosts = cluster.add_hosts(2)
    words = perf(collective, "32K", "128K", "-d", "bf16", "-o", "avg")
    done = succeed(cluster, ranks([hosts[i] for i in (0, 1, 0, 0)], words, RINGLET_WIRE="int8"))
    assert_right(done[0].stdout, 4)
    assert wires_in(done[0].stdout) == {65536: "int8", 131072: "int8"}
    assert "".join(one.stderr for one in done).count("RINGLET_WIRE is int8") == 1


def test_a_call_can_insist_on_exact(cluster: Cluster) -> None:
    words = perf("all_reduce", "1M", "", "--wire", "exact")
    done = succeed(cluster, ranks(cluster.add_hosts(2), words, RINGLET_WIRE="int4"))
    assert_right(done[0].stdout, 2)
    assert (wires_in(done[0].stdout), done[0].stderr) == ({}, "")


@pytest.mark.skipif(not (BUILD / "src/api/libringlet-cuda.so").exists(), reason="needs nvcc")
def test_gpus_on_two_hosts(cluster: Cluster) -> None:
    hosts = cluster.add_hosts(2)
    words = perf("all_reduce", "66000", "", "--device", "cuda")
    variables = {"RINGLET_WIRE": "fp8", "LD_LIBRARY_PATH": str(BUILD / "tests/stand_in")}
    done = succeed(cluster, ranks([hosts[i] for i in (0, 1, 0)], words, **variables))
    assert_right(done[0].stdout, 3)
    assert wires_in(done[0].stdout) == {66000: "fp8"}


@pytest.mark.parametrize("program", [NCCL, PYTORCH], ids=["libnccl", "pytorch"])
def test_an_unchanged_program_gets_it(cluster: Cluster, program: str) -> None:
    words = [sys.executable, "-c", program, str(BUILD / "src/nccl/libnccl.so.2")]
    shared = {"WORLD_SIZE": "2", "RINGLET_WIRE": "int4", "NCCL_COMM_ID": "10.0.0.1:7000"}
    shared |= {"MASTER_ADDR": "node0", "MASTER_PORT": "7002"}
    job = [
        Process(host, words, environment(RANK=str(rank), **shared))
        for rank, host in enumerate(cluster.add_hosts(2))
    ]
    (result,) = {float(one.stdout) for one in succeed(cluster, job)}
    assert result == pytest.approx(4 / 7, rel=0.02)  # the nearest that 4 bits have to 0.6

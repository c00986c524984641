"""libnccl.so.2 from outside: its names, its variables, and `ringlet run --replace`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from command import BUILD, ROOT, Finished, ringlet

sys.path.insert(0, str(ROOT / "scripts/lib"))
import nccl_program

LIBRARY = BUILD / "src/nccl/libnccl.so.2"
STAND_IN = BUILD / "tests/stand_in/libcuda.so.1"

# Two ranks that know each other only through NCCL_COMM_ID, and ask for NCCL by a path.
RANK = """
import ctypes, os, sys
nccl = ctypes.CDLL("/no/such/folder/libnccl.so.2")
nccl.ncclGetLastError.restype = ctypes.c_char_p
def ok(result):
    if result: sys.exit(f"result {result}: {nccl.ncclGetLastError(None).decode()}")
class Id(ctypes.Structure): _fields_ = [("bytes", ctypes.c_char * 128)]
os.environ["NCCL_COMM_ID"] = "127.0.0.1:" + os.environ["MASTER_PORT"]
os.environ.pop("RINGLET_SOCKET_IFNAME")
id, comm, rank = Id(), ctypes.c_void_p(), int(os.environ["RANK"])
ok(nccl.ncclGetUniqueId(ctypes.byref(id)))
ok(nccl.ncclCommInitRank(ctypes.byref(comm), 2, id, rank))
values = (ctypes.c_int * 2)(rank + 1, 5)
ok(nccl.ncclAllReduce(values, values, ctypes.c_size_t(2), 2, 0, comm, None))
assert list(values) == [3, 10]
ok(nccl.ncclCommDestroy(comm))
"""

# Each rank's buffer holds one number, and the order in which those are added shows in the sum.
SUMS = """
import array
sums, own = set(), [2.0**24, 1, -(2.0**24), 3, 0.7][rank]
for length in (1, 33, 1000, 300_001):
    values = array.array("f", [own]) * length
    address = ctypes.c_void_p(values.buffer_info()[0])
    ok(nccl.ncclAllReduce(address, address, ctypes.c_size_t(length), 7, 0, comm, None))
    sums |= set(values)
ok(nccl.ncclCommDestroy(comm))
assert len(sums) == 1 and abs(min(sums) - 4.7) < 2, sums
"""


def two_ranks(**variables: str) -> Finished:
    return ringlet("run", "-n", "2", "--replace", "nccl", sys.executable, "-c", RANK, **variables)


def exports(library: Path) -> set[str]:
    table = subprocess.check_output(["nm", "--dynamic", "--defined-only", library], text=True)
    return {line.split()[-1] for line in table.splitlines()}


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> str:
    path = tmp_path_factory.mktemp("nccl") / "program"
    if not nccl_program.build(path):
        pytest.skip("needs CUDA's headers, and NVIDIA's nccl.h and libnccl.so.2")
    return str(path)


@pytest.mark.parametrize("memory", ["host", "cuda"])
def test_a_program_linked_with_nvidias_library_runs_unrebuilt(program: str, memory: str) -> None:
    if memory == "cuda" and not STAND_IN.exists():
        pytest.skip("needs the stand-in for the CUDA driver")
    on_gpus = {"LD_LIBRARY_PATH": str(STAND_IN.parent), "RINGLET_GPU_BLOCKS": "2"}
    variables = on_gpus if memory == "cuda" else {}
    done = ringlet("run", "--replace", "nccl", program, memory, **variables)
    assert (done.returncode, done.stdout) == (0, f"passed on {LIBRARY}\n"), done.stderr


def test_it_exports_each_of_nccls_names_and_its_twin_and_nothing_else() -> None:
    names = (ROOT / "tests/nccl/symbols.txt").read_text().split()
    assert exports(LIBRARY) == {prefix + name for name in names for prefix in ("", "p")}


def test_it_has_every_name_of_the_nccl_that_is_installed() -> None:
    found = nccl_program.find_nccl() or pytest.skip("needs NVIDIA's libnccl.so.2")
    declared = set(re.findall(r"\b(p?nccl\w+)\(", (found[0] / "nccl.h").read_text()))
    theirs = declared & exports(found[1])
    assert "ncclAllReduce" in theirs
    assert theirs <= exports(LIBRARY)


def test_what_it_lacks_is_refused_and_documented() -> None:
    source = (ROOT / "src/nccl/absent.cpp").read_text()
    names = [*re.findall(r"^NCCL_ABSENT\((\w+)", source, re.MULTILINE), "ncclGroupSimulateEnd"]
    code = f"import ctypes; print({{ctypes.CDLL({str(LIBRARY)!r})[name]() for name in {names}}})"
    done = ringlet("run", "-n", "1", sys.executable, "-c", code)
    assert done.stdout == "{5}\n"
    assert "ncclPutSignal: Ringlet lacks NCCL's one-sided API" in done.stderr
    patterns = re.findall(r"`(nccl[\w*]+)`", (ROOT / "docs/nccl.md").read_text())
    assert [name for name in names if not any(map(Path(name).match, patterns))] == []


@pytest.mark.parametrize(
    ("variables", "logged"),
    [
        ({}, "over shm"),
        (
            {"NCCL_SHM_DISABLE": "1", "NCCL_IB_DISABLE": " true", "NCCL_P2P_DISABLE": "1"},
            "over tcp",
        ),
        ({"NCCL_SHM_DISABLE": "1", "RINGLET_TRANSPORTS": "shm"}, "over shm"),
        ({"NCCL_ALGO": "Ring"}, "will use ring"),
        ({"NCCL_ALGO": "nvls;allreduce:Ring"}, "will use ring"),
        ({"NCCL_ALGO": "^Ring,NVLS,CollnetDirect,CollNet,PAT"}, "tree"),
        ({"NCCL_IB_GID_INDEX": "-1"}, "over shm"),
        ({"NCCL_SOCKET_IFNAME": "=lo", "NCCL_IB_HCA": "^mlx5_0:1"}, "NCCL version 2.32.3"),
    ],
)
def test_nccls_variables_are_honoured(variables: dict[str, str], logged: str) -> None:
    done = two_ranks(NCCL_DEBUG="trace", **variables)
    assert done.returncode == 0, done.stderr
    assert logged in done.stdout


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("NCCL_ALGO", "Rng", 'NCCL_ALGO names "rng"'),
        ("NCCL_IB_DISABLE", "maybe", 'NCCL_IB_DISABLE is "maybe"'),
        ("NCCL_IB_GID_INDEX", "300", 'IB_GID_INDEX is "300"'),
        ("NCCL_SOCKET_IFNAME", "nosuch", "nosuch"),
    ],
)
def test_a_bad_variable_is_named(name: str, value: str, message: str) -> None:
    done = two_ranks(**{name: value})
    assert done.returncode == 1
    assert message in done.stderr


@pytest.mark.parametrize("algorithms", ["allreduce:tree", "ring; AllReduce:Tree", "Tree"])
def test_the_tree_gives_one_sum_at_every_position_and_length(algorithms: str) -> None:
    code = RANK.replace("comm), 2, id", "comm), 5, id").partition("values =")[0] + SUMS
    done = ringlet(
        "run", "-n", "5", "--replace", "nccl", sys.executable, "-c", code, NCCL_ALGO=algorithms
    )
    assert done.returncode == 0, done.stderr


def test_variables_come_from_the_environment_and_then_from_a_file(tmp_path: Path) -> None:
    (tmp_path / ".nccl.conf").write_text("#NCCL_DEBUG=none\nNCCL_DEBUG = trace\r\nNCCL_ALGO=Rng\n")
    (tmp_path / "chosen").write_text("NCCL_DEBUG=trace\nNCCL_SHM_DISABLE=1")
    home = {"HOME": str(tmp_path)}
    assert 'NCCL_ALGO names "rng"' in two_ranks(**home).stderr
    assert "will use ring" in two_ranks(**home, NCCL_ALGO="ring").stdout
    assert "over tcp" in two_ranks(**home, NCCL_CONF_FILE=str(tmp_path / "chosen")).stdout
    done = two_ranks(**home, NCCL_CONF_FILE="absent")
    assert (done.returncode, "cannot read NCCL_CONF_FILE, absent" in done.stderr) == (0, True)


def test_the_log_goes_to_a_file_for_each_process(tmp_path: Path) -> None:
    done = two_ranks(NCCL_DEBUG="INFO", NCCL_DEBUG_FILE=f"{tmp_path}/%h.%p.100%%")
    assert (done.returncode, done.stdout) == (0, "")
    logs = [path.read_text() for path in tmp_path.glob("*.[0-9]*.100%")]
    assert ["NCCL INFO rank" in log for log in logs] == [True, True]


def test_replacing_is_one_setting_and_can_be_switched_back() -> None:
    show = ["sh", "-c", 'echo "$RINGLET_REPLACE|$LD_AUDIT"']
    both = ringlet("run", "--replace", "Gloo, NCCL", *show).stdout
    assert both == f"gloo,nccl|{LIBRARY.with_name('libringlet-redirect.so')}\n"
    assert ringlet("run", "--replace=gloo", *show).stdout == "gloo|\n"
    undone = [str(BUILD / "src/cli/ringlet"), "run", "--replace", "none", *show]
    assert ringlet("run", "--replace", "nccl", *undone).stdout == "|\n"
    refused = ringlet("run", "--replace", "ncl", *show)
    assert (refused.returncode, "did you mean nccl?" in refused.stderr) == (2, True)

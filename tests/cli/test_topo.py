"""`ringlet topo`, and the command line as a whole."""

import json
import os
import re
import socket
from pathlib import Path

import pytest
from command import RINGLET, ROOT, assert_refused, output_of, ringlet

SETS = b'cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"'
MACHINE = b"""<topology version="2.0">
<object type="Machine" SETS allowed_cpuset="0x1" allowed_nodeset="0x1">
 <info name="DMIProductName" value="MODEL"/>
 <object type="NUMANode" os_index="0" SETS local_memory="1073741824"/>
 <object type="PU" os_index="0" SETS/>
 <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[00-00]">
  <object type="PCIDev" pci_busid="0000:00:03.0" pci_type="0200 [8086:10c9] [0000:0000] 00"
          pci_link_speed="4">
   <object type="OSDev" name="007" osdev_type="2"/>
  </object>
 </object>
</object>
</topology>
""".replace(b"SETS", SETS)


def machine_file(folder: Path, model: bytes) -> str:
    path = folder / "machine.xml"
    path.write_bytes(MACHINE.replace(b"MODEL", model))
    return str(path)


def test_version() -> None:
    assert re.fullmatch(r"ringlet \d+\.\d+\.\d+\n", output_of(ringlet("--version")))


def test_bad_command_lines_are_refused() -> None:
    assert_refused(ringlet("pref"), "did you mean perf?")
    assert_refused(ringlet("topo", "--jsn"), "--jsn")
    assert_refused(ringlet("topo", "--file", "absent.xml"), '"absent.xml": No such file')
    assert ringlet().returncode == 2


def test_this_machine_has_our_processors() -> None:
    machine = json.loads(output_of(ringlet("topo", "--json")))
    cores = [part for part in machine["parts"] if part["kind"] == "core"]
    assert {number for core in cores for number in core["processors"]} >= os.sched_getaffinity(0)
    assert "hosts" not in machine


def test_a_file_is_shown_as_a_tree(tmp_path: Path) -> None:
    assert output_of(
        ringlet("topo", "--file", machine_file(tmp_path, b"A&#10;B"))
    ).splitlines() == [
        "0 packages, 1 NUMA node, 1 core, 1 processor, 0 GPUs, 1 NIC",
        "",
        "machine: A?B",
        "  NUMA node 0: 1 GiB",
        "  core 0: processor 0",
        "  PCIe host bridge 0",
        "    NIC 0: 0000:00:03.0, 007, 4 GB/s",
    ]


def test_text_from_a_file_stays_text_in_json(tmp_path: Path) -> None:
    path = machine_file(tmp_path, "&quot;, \\n &lt;é&#10;}".encode())
    parts = json.loads(output_of(ringlet("topo", "--json", "--file", path)))["parts"]
    assert parts[0]["model"] == '", \\n <é\n}'
    assert parts[-1]["names"] == ["007"]
    assert parts[-1]["link_bytes_per_second"] == 4e9
    assert parts[parts[-1]["parent"]]["kind"] == "host_bridge"


def test_in_a_job_rank_0_prints_who_shares_a_host() -> None:
    text = output_of(ringlet("run", "-n", "3", RINGLET, "topo"))
    assert len(re.findall(r"^machine", text, re.MULTILINE)) == 1
    assert text.endswith("ranks 0-2\n")
    machine = json.loads(output_of(ringlet("run", "-n", "2", RINGLET, "topo", "--json")))
    assert machine["hosts"] == [{"name": socket.gethostname(), "ranks": [0, 1]}]


@pytest.mark.parametrize(
    "sample", sorted((ROOT / "tests/fuzz/regressions").glob("hwloc-*")), ids=lambda path: path.name
)
def test_a_file_that_can_crash_hwloc_gets_an_answer(sample: Path, tmp_path: Path) -> None:
    path = tmp_path / "machine.xml"
    path.write_bytes(sample.read_bytes()[1:])  # the first byte chooses the fuzzer's driver
    done = ringlet("topo", "--file", str(path))
    if sample.name.endswith(("odd-attribute-hides-a-set", "unknown-bridge-type")):
        assert "1 NUMA node, 1 core" in output_of(done)
    else:
        assert_refused(done, "damaged")

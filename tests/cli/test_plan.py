"""`ringlet plan`, on machines that the tests describe."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pytest
from command import assert_refused, output_of, ringlet


def sets(mask: int) -> str:
    names = ("cpuset", "complete_cpuset", "nodeset", "complete_nodeset")
    return " ".join(f'{name}="{mask:#x}"' for name in names)


def device(bus: int, number: int, pci_class: str, speed: int, name: str) -> str:
    return f"""<object type="PCIDev" pci_busid="0000:{bus:02x}:{number:02x}.0"
      pci_type="{pci_class} [10de:0001] [0000:0000] 00" pci_link_speed="{speed}">
      <object type="OSDev" name="{name}" osdev_type="{2 if pci_class < "03" else 1}"/></object>"""


def server(folder: Path, name: str = "fast0") -> str:
    """Two sockets with two GPUs each. The first has a slow NIC, and the second a fast one."""
    packages = ""
    for index, (speed, nic) in enumerate([(1, "slow0"), (16, name)]):
        own, bus = sets(1 << index), 16 * index
        packages += f"""<object type="Package" os_index="{index}" {own}>
          <object type="NUMANode" os_index="{index}" {own}/>
          <object type="PU" os_index="{index}" {own}/>
          <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[{bus:02x}-{bus:02x}]">
          {device(bus, 1, "0302", 16, "card")}{device(bus, 2, "0302", 16, "card")}
          {device(bus, 3, "0200", speed, nic)}</object></object>"""
    path = folder / "server.xml"
    path.write_text(f"""<topology version="2.0">
      <object type="Machine" {sets(3)} allowed_cpuset="0x3" allowed_nodeset="0x3">
      <info name="DMIProductName" value="{name}"/>{packages}</object></topology>""")
    return str(path)


def plan(*words: str, **variables: str) -> Any:
    return json.loads(output_of(ringlet("plan", "--json", *words, **variables)))


def test_this_machine_has_a_rank_for_each_core() -> None:
    result = plan("--device", "cpu")
    assert 1 <= result["ranks"] <= len(os.sched_getaffinity(0))
    assert sorted(result["rings"][0]["ranks"]) == list(range(result["ranks"]))
    assert [row["bytes"] for row in result["choices"]] == [2**power for power in range(3, 31)]


def test_the_ring_starts_at_the_fast_nic_and_crosses_sockets_twice(tmp_path: Path) -> None:
    order = plan("--file", server(tmp_path), "--hosts", "2")["host_order"]
    assert [stop["package"] for stop in order] == [1, 1, 0, 0]
    assert [stop["link_to_next"] for stop in order] == ["PCIe", "across packages"] * 2
    assert [stop["nic"]["names"] for stop in order] == [["fast0"]] * 4


def test_a_vendors_file_corrects_the_tree(tmp_path: Path) -> None:
    vendor = tmp_path / "vendor.xml"
    vendor.write_text("""<system version="1"><cpu numaid="0" affinity="1">
      <pci busid="ffff:ff:01.0"><pci busid="0000:00:02.0" class="0x030200"/>
      <pci busid="0000:10:03.0" class="0x020000"/></pci></cpu></system>""")
    order = plan("--file", server(tmp_path), "--nccl-topo-file", str(vendor))["host_order"]
    assert (len(order), order[0]["gpu"]["bus_id"]) == (4, "0000:00:02.0")
    assert plan("--file", str(vendor), "--hosts", "3")["ranks"] == 3


@pytest.mark.parametrize("rank", [0, 6, 19])
def test_rings_and_trees_are_those_of_the_schedules(tmp_path: Path, rank: int) -> None:
    result = plan("--file", server(tmp_path), "--hosts", "5", "--rank", str(rank))
    peers = {row["algorithm"]: set(row["peers"]) for row in result["planning"]["schedules"]}
    shown: dict[str, set[int]] = {}
    for kind in ("ring", "tree"):
        for route in result[kind + "s"]:
            ranks = route.get("ranks", [])
            edges = route.get("edges") or list(zip(ranks, ranks[1:] + ranks[:1], strict=True))
            flat = route["rail"] is None
            assert len(edges) == (20 if flat else 5) - (kind == "tree")
            ends = {end for edge in edges if rank in edge for end in edge}
            shown.setdefault(kind if flat else "hierarchical_" + kind, set()).update(ends - {rank})
    local = {other for other in range(20) if other // 4 == rank // 4} - {rank}
    assert len(shown) == 4
    for name, neighbours in shown.items():
        assert peers[name] == neighbours | (local if name.startswith("hier") else set())


def test_the_time_follows_the_link_and_the_choice_follows_the_settings(tmp_path: Path) -> None:
    words = ("--file", server(tmp_path), "--hosts", "2", "--link-speed", "1Gbit", "-b", "1G")
    # On two hosts, the best plan sends the buffer once each way.
    assert plan(*words)["choices"][0]["seconds"] == pytest.approx(2**30 / 125e6, rel=0.01)
    assert plan(*words, RINGLET_ALGO="tree")["choices"][0]["algorithm"] == "tree"


def test_a_wire_format_shortens_the_large_calls_between_hosts(tmp_path: Path) -> None:
    words = ("--file", server(tmp_path), "--hosts", "2", "--link-speed", "1Gbit", "-b", "32K")
    choices = plan(*words, RINGLET_WIRE="int8")["choices"]
    assert [each["wire"] for each in choices[:2]] == ["exact", "int8"]
    assert choices[-1]["algorithm"] == "narrow_direct"
    assert choices[-1]["seconds"] == pytest.approx(2**30 * 34 / 128 / 125e6, rel=0.05)
    assert {each["wire"] for each in plan(*words, "--wire", "int4")["choices"]} == {"int4"}
    assert "narrow_direct (float32 as fp8)" in output_of(ringlet("plan", *words, "--wire", "fp8"))


def test_gpus_on_a_switch_serve_all_peers_at_once_only_where_a_kernel_does(tmp_path: Path) -> None:
    gpu = '<gpu sm="90"><nvlink target="0000:c7:00.0" count="18" tclass="0x068000"/></gpu>'
    gpus = "".join(f'<pci busid="0000:0{bus}:00.0">{gpu}</pci>' for bus in range(1, 9))
    (tmp_path / "host.xml").write_text(f'<system version="1"><cpu numaid="0">{gpus}</cpu></system>')
    words = ("--file", str(tmp_path / "host.xml"))
    chosen = [row["algorithm"] for row in plan(*words)["choices"]]
    assert chosen == 14 * ["one_shot"] + 14 * ["direct"]  # from 128 KiB
    # Both have two phases, but the walker runs a reduce, one peer after another.
    summing, rooted = (
        plan(name, *words, "-e", "8", RINGLET_ALGO="direct")["choices"][0]["seconds"]
        for name in ("all_reduce", "reduce")
    )
    assert rooted > 3 * summing


@pytest.mark.parametrize(
    "speed", ["100Gbit", "100 Gb/s", "100gbps", "100G", "100GbE", "12.5GB/s", "12500 MByte/s"]
)
def test_link_speeds(tmp_path: Path, speed: str) -> None:
    result = plan("--file", server(tmp_path), "--hosts", "2", "--link-speed", speed)
    assert result["between_hosts"]["bytes_per_second"] == 12.5e9


def test_text_shows_each_part(tmp_path: Path) -> None:
    text = output_of(ringlet("plan", "--file", server(tmp_path), "--hosts", "2", "-e", "8"))
    assert text.startswith("8 GPU ranks on 2 hosts (fast0)\n")
    assert "\n  ring: 2-3 0-1 6-7 4-5\n  rail 0 ring: 2 6\n" in text
    assert "\n  rail 0 tree 0: 6(2)\n" in text
    assert "NIC 1 (0000:10:03.0, fast0)" in text


def test_text_from_a_file_stays_text(tmp_path: Path) -> None:
    name = '"] a -> b [label="\\N &lt; <b>\\'
    path = server(tmp_path, name.replace("&", "&amp;").replace('"', "&quot;").replace("<", "&lt;"))
    assert plan("--file", path)["model"] == name
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    source = output_of(ringlet("plan", "--file", path, "--hosts", "2", "--format", "dot"))
    drawn = subprocess.run(["dot", "-Tsvg"], input=source.encode(), capture_output=True, check=True)
    labels = [text.text for text in ElementTree.fromstring(drawn.stdout).findall(".//{*}text")]
    assert f"8 GPU ranks on 2 hosts ({name})" in labels
    assert f"NIC 1 (0000:10:03.0, {name})" in labels


def test_the_largest_job_is_planned(tmp_path: Path) -> None:
    result = plan("--file", server(tmp_path), "--hosts", "4096", "--rank", "16383")
    assert sorted(result["rings"][0]["ranks"]) == list(range(16384))
    steps = {row["algorithm"]: row["steps"] for row in result["planning"]["schedules"]}
    assert steps["ring"] == 2 * 16384 - 1


def test_bad_requests_are_refused(tmp_path: Path) -> None:
    path = server(tmp_path)
    for words, cause in [
        (("--hosts", "16385"), "from 1 to 16384"),
        (("--hosts", "4097", "--file", path), "16388 ranks, but a job may have at most 16384"),
        (("--hosts", "16384", "--ranks-per-host", "2", "--file", "absent"), "at most 16384"),
        (("--link-speed", "100"), "with its unit"),
        (("--link-speed", "12,5GB/s"), "with its unit"),
        (("--link-speed", "0Gbit"), "with its unit"),
        (("--file", path, "--rank", "4"), "from 0 to 3"),
        (("--file", path, "--nccl-topo-file", path), "not NCCL's <system>"),
        (("-b", "2G"), "above -e"),
        (("all_reduse",), "did you mean all_reduce?"),
    ]:
        assert_refused(ringlet("plan", *words), cause)

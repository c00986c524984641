"""The sm_90 machine code of the kernels has what their source asks for, and nothing slower."""

import json
import subprocess
from pathlib import Path

import pytest
from built import BUILD
from sass import Instruction, body, count, disassemble, most_in_flight, search_path

OPTIONS = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
TYPES = ["float32", "float16", "bfloat16"]
KERNELS = [f"ringlet_{kind}_{name}" for kind in ("packets", "bulk", "sum") for name in TYPES]

BARRIER = r"BAR\."
SYSTEM_FENCE = r"MEMBAR\.\w+\.SYS"
LOCAL_MEMORY = r"(LDL|STL)\b"
WIDE_LOAD = r"LDG?\.E\.128$"
PACKET_LOAD = r"LDG?\.E\.128\.STRONG\.SYS"
PACKET_STORE = r"STG?\.E\.128\.STRONG\.SYS"

pytestmark = pytest.mark.skipif(
    not any(each["name"] == "gpu_architectures" and "90" in each["value"] for each in OPTIONS),
    reason="the build has no code for sm_90",
)
Code = dict[str, list[Instruction]]


@pytest.fixture(scope="module")
def code() -> Code:
    found = disassemble(BUILD / "kernels/cuda/kernels.fatbin", "sm_90", KERNELS)
    assert sorted(found) == sorted(KERNELS)
    return found


def test_no_kernel_uses_local_memory(code: Code) -> None:
    assert {name: count(code[name], LOCAL_MEMORY) for name in code} == dict.fromkeys(KERNELS, 0)


@pytest.mark.parametrize("name", TYPES)
def test_a_packet_kernel_has_two_barriers_and_whole_packets(code: Code, name: str) -> None:
    kernel = body(code[f"ringlet_packets_{name}"])
    assert count(kernel, BARRIER) == 2
    # This one releases the report of a mismatch.
    assert count(kernel, SYSTEM_FENCE) == 1
    assert count(kernel, PACKET_STORE) > 0
    # All of a header is polled at once.
    assert most_in_flight(kernel, PACKET_LOAD) >= 6


@pytest.mark.parametrize("name", TYPES)
def test_a_bulk_kernel_has_one_barrier_and_loads_all_inputs_together(code: Code, name: str) -> None:
    kernel = body(code[f"ringlet_bulk_{name}"])
    assert count(kernel, BARRIER) == 1
    assert most_in_flight(kernel, WIDE_LOAD, until=r"(?!ST)") >= 8
    assert most_in_flight(kernel, WIDE_LOAD, until="ST") >= 8


POOR_KERNEL = """
extern "C" __global__ void poor(uint4** links, int* order, int* out) {
  int local[64] = {};
  for (int i = 0; i < 3; ++i) {
    local[order[i]] = links[i][local[order[i + 3]]].x + links[i + 1][i].w;
    __threadfence_system();
    __syncthreads();
  }
  uint4 next = *links[0];
  for (int i = 0; i < 8; ++i) links[1][i] = next = links[2][next.x];
  *out = local[*order];
}
"""


def test_the_checks_find_barriers_fences_a_stack_and_loads_that_wait(tmp_path: Path) -> None:
    (tmp_path / "poor.cu").write_text(POOR_KERNEL)
    words = ["env", f"PATH={search_path()}", "nvcc", "-arch=sm_90", "--cubin", "poor.cu"]
    subprocess.run(words, cwd=tmp_path, check=True)
    kernel = body(disassemble(tmp_path / "poor.cubin", "sm_90", ["poor"])["poor"])
    assert (count(kernel, BARRIER), count(kernel, SYSTEM_FENCE)) == (3, 3)
    assert count(kernel, LOCAL_MEMORY) > 0
    assert count(kernel, WIDE_LOAD) >= 8
    assert most_in_flight(kernel, WIDE_LOAD) == 1

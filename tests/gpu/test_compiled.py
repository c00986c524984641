"""What nvcc made of the kernels, read from the files that the build kept."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from built import BUILD
from ptx import loops, spilled_bytes

KEPT = BUILD / "kernels/cuda/kernels.kept"
TYPES = ["float32", "float16", "bfloat16"]
SUM_KERNELS = [f"ringlet_{kind}_{name}" for kind in ("sum", "bulk") for name in TYPES]
KERNELS = [*SUM_KERNELS, *(f"ringlet_packets_{name}" for name in TYPES), "ringlet_any"]

POOR_KERNELS = """
// Its wide copy must not pass for a wide sum.
extern "C" __global__ void scalar(const float* a, const float* b, float* sum, uint4* copy, int n) {
  for (int turn = 0; turn < n; ++turn) {
#pragma unroll 4
    for (int i = threadIdx.x; i < n; i += blockDim.x) copy[i] = copy[i + n];
#pragma unroll 4
    for (int i = threadIdx.x; i < n; i += blockDim.x) sum[i] = a[i] + b[i];
  }
}
// It needs twice the registers that its bounds allow.
extern "C" __global__ void __launch_bounds__(1024) spilling(volatile float* data) {
  float held[128];
#pragma unroll
  for (int i = 0; i < 128; ++i) held[i] = data[i];
#pragma unroll
  for (int i = 0; i < 128; ++i) data[i] = held[127 - i];
}
"""


@pytest.fixture(scope="module")
def ptx_by_chip() -> dict[str, str]:
    texts = [path.read_text() for path in KEPT.glob("*.ptx")]
    assert texts, f"the build left no PTX in {KEPT}"
    return {re.findall(r"^\.target (\w+)", text, re.MULTILINE)[0]: text for text in texts}


@pytest.mark.parametrize("kernel", KERNELS)
def test_no_register_spills_on_any_chip(kernel: str, ptx_by_chip: dict[str, str]) -> None:
    spills = spilled_bytes((KEPT / "log").read_text())
    by_chip = {chip: size for (name, chip), size in spills.items() if name == kernel}
    assert by_chip == dict.fromkeys(ptx_by_chip, 0)


@pytest.mark.parametrize("kernel", SUM_KERNELS)
def test_sums_and_copies_move_16_bytes_at_a_time(kernel: str, ptx_by_chip: dict[str, str]) -> None:
    for chip, ptx in ptx_by_chip.items():
        wide = [loop for loop in loops(ptx, kernel) if loop.is_wide()]
        assert any(loop.adds_floats() for loop in wide), f"no wide sum for {chip}"
        assert any(not loop.adds_floats() for loop in wide), f"no wide copy for {chip}"


def test_the_checks_find_a_scalar_sum_and_a_spill(tmp_path: Path) -> None:
    (tmp_path / "poor.cu").write_text(POOR_KERNELS)
    nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    words = [nvcc, "-arch=sm_80", "--cubin", "--keep", "--resource-usage", "poor.cu"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True)
    found = loops((tmp_path / "poor.ptx").read_text(), "scalar")
    assert {loop.is_wide() for loop in found if loop.adds_floats()} == {False}
    assert any(loop.is_wide() for loop in found)
    spills = spilled_bytes(done.stdout + done.stderr)
    assert spills["scalar", "sm_80"] == 0
    assert spills["spilling", "sm_80"] > 0


def test_the_module_is_under_20_megabytes() -> None:
    assert (BUILD / "src/api/libringlet-cuda.so").stat().st_size < 20e6

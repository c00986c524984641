"""Finds the GPUs, and builds what scripts/gpu-check runs on them."""

import ctypes
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import gpu_bundle
from bounded import FAILED, OK, Runner

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/gpu-check"
COMPUTE_CAPABILITY = (75, 76)  # the driver's attributes for its two digits
EVERY_CHIP = {80, 90, 100, 120}


@dataclass(frozen=True)
class Gpus:
    count: int
    chips: set[int]
    driver: Path
    real: bool = True


def find_gpus() -> Gpus:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"gpu-check: cannot load NVIDIA's driver ({error}); --stand-in needs none")
    if hasattr(driver, "stand_in_present"):
        sys.exit("gpu-check: LD_LIBRARY_PATH selects the stand-in; to use that, give --stand-in")

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        if result := driver.cuInit(0) or driver[function](ctypes.byref(answer), *arguments):
            sys.exit(f"gpu-check: the driver finds no GPU (error {result}); --stand-in needs none")
        return answer.value

    devices = [ask("cuDeviceGet", ordinal) for ordinal in range(ask("cuDeviceGetCount"))]
    digits = [
        [ask("cuDeviceGetAttribute", at, each) for at in COMPUTE_CAPABILITY] for each in devices
    ]
    path = re.findall(r"/.*/libcuda\.so.*", Path("/proc/self/maps").read_text())[0]
    return Gpus(len(devices), {10 * major + minor for major, minor in digits}, Path(path))


def toolkit_program(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path="/usr/local/cuda/bin")


def architectures(chips: set[int]) -> str:
    """A chip that is newer than nvcc runs the PTX of an older one."""
    nvcc = toolkit_program("nvcc") or sys.exit("gpu-check: there is no nvcc")
    codes = subprocess.check_output([nvcc, "--list-gpu-code"], text=True)
    known = sorted(map(int, re.findall(r"sm_(\d+)\b", codes)))
    chosen = {max((old for old in known if old <= chip), default=chip) for chip in chips}
    return ",".join(map(str, sorted(chosen)))


def build(runner: Runner, targets: Iterable[str], chips: set[int], jobs: int) -> set[str]:
    """Gives the targets that are up to date. One that does not compile stops no other."""
    wanted = sorted(set(targets))
    if gpu_bundle.is_prebuilt():
        runner.note("Build", "the bundle's binaries", OK)
        return {target for target in wanted if (BUILD / target).exists()}
    names = architectures(chips)
    options = ["-Dcuda=enabled", "-Dbenchmarks=true", f"-Dgpu_architectures={names}"]
    again = ["--reconfigure"] if (BUILD / "build.ninja").exists() else []
    outcome = runner.run(*gpu_bundle.meson_setup(), BUILD, *again, *options)
    if outcome.ok:
        outcome = runner.run("ninja", "-C", BUILD, f"-j{jobs}", "-k0", *wanted)
        if not outcome.ok:
            built = set(filter(is_up_to_date, wanted))
            missing = ", ".join(target for target in wanted if target not in built)
            runner.note("Build", f"{outcome.failure}, without {missing}", FAILED)
            return built
    return set(wanted) if runner.judge("Build", outcome, f"for sm_{names}") else set()


def is_up_to_date(target: str) -> bool:
    """That its file exists proves nothing: an earlier build may have left it."""
    words = ["ninja", "-C", str(BUILD), "-n", target]
    return "no work to do" in subprocess.run(words, capture_output=True, text=True).stdout


def select_driver(gpus: Gpus) -> Path:
    """A folder with the driver alone: other libraries in its own would shadow run paths."""
    if not gpus.real:
        return gpus.driver.parent
    link = BUILD / "driver/libcuda.so.1"
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(gpus.driver)
    return link.parent

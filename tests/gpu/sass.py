"""Reads a kernel's machine code, as NVIDIA's cuobjdump and nvdisasm print it."""

import importlib.util
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

INSTRUCTION = re.compile(
    r"^\s+/\*([0-9a-f]{4,})\*/\s+(?:@\S+\s+)?([\w.]+)\s*(.*?)\s*;", re.MULTILINE
)


@dataclass(frozen=True)
class Instruction:
    address: int
    opcode: str
    operands: str

    def is_a(self, pattern: str) -> bool:
        return re.match(pattern, self.opcode) is not None

    def registers(self) -> set[int]:
        return {int(number) for number in re.findall(r"\bR(\d+)", self.operands)}


def search_path() -> str:
    """PyPI's nvidia-cuda-cuobjdump and nvidia-cuda-nvdisasm come first, then a toolkit's."""
    spec = importlib.util.find_spec("nvidia")
    roots = spec.submodule_search_locations if spec else None
    folders = [str(folder) for root in roots or [] for folder in Path(root).glob("cu*/bin")]
    return ":".join([*folders, os.environ["PATH"], "/usr/local/cuda/bin"])


def disassemble(binary: Path, chip: str, kernels: list[str]) -> dict[str, list[Instruction]]:
    path = search_path()
    for tool in ("cuobjdump", "nvdisasm"):
        assert shutil.which(tool, path=path), f"there is no {tool}: pip install nvidia-cuda-{tool}"
    words = ["cuobjdump", "-sass", "-arch", chip, "-fun", ",".join(kernels), str(binary)]
    text = subprocess.check_output(words, env=os.environ | {"PATH": path}, text=True)
    return {
        part.split()[0]: [
            Instruction(int(address, 16), opcode, operands)
            for address, opcode, operands in INSTRUCTION.findall(part)
        ]
        for part in text.split("Function : ")[1:]
    }


def body(code: list[Instruction]) -> list[Instruction]:
    """Without the functions that it calls, which follow it. Those handle faults and odd bytes."""
    called = [int(each.operands.split()[-1], 16) for each in code if each.is_a(r"CALL\.REL")]
    end = min(called, default=code[-1].address + 1)
    return [each for each in code if each.address < end]


def count(code: list[Instruction], pattern: str) -> int:
    return sum(each.is_a(pattern) for each in code)


def most_in_flight(code: list[Instruction], pattern: str, until: str = "") -> int:
    """The most of these 16-byte loads that are issued in a row before any of their data is used.

    With `until`, only rows count whose data is first used by such an instruction.
    """
    most = loads = 0
    awaited: set[int] = set()
    for each in code:
        if each.registers() & awaited or each.is_a(r"BAR|EXIT"):
            most = max(most, loads * each.is_a(until))
            loads, awaited = 0, set()
        if each.is_a(pattern):
            first = int(each.operands.split(",")[0][1:])
            loads, awaited = loads + 1, awaited | set(range(first, first + 4))
    return most

"""Compiles the backend against the running PyTorch, whose C++ ABI changes with every release."""

import dataclasses
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from ringlet._files import BACKEND_SOURCES, include_dir, libraries

OLDEST_PYTORCH = (2, 11)
_PYTORCH_LIBRARIES = ("libc10.so", "libtorch_cpu.so", "libtorch_python.so")
# The backend only passes pointers along, so more optimisation would buy nothing but compile time.
_FLAGS = ("-std=c++20", "-O1", "-DNDEBUG", "-fPIC", "-fvisibility=hidden", "-w")


@dataclasses.dataclass(frozen=True)
class Recipe:
    pytorch_version: str
    flags: tuple[str, ...]
    include_dirs: tuple[Path, ...]
    pytorch_libraries: tuple[Path, ...]
    sources: Path = BACKEND_SOURCES

    @classmethod
    def for_running_pytorch(cls) -> "Recipe":
        import torch

        version = str(torch.__version__)
        if tuple(int(part) for part in re.findall(r"\d+", version)[:2]) < OLDEST_PYTORCH:
            oldest = ".".join(map(str, OLDEST_PYTORCH))
            raise RuntimeError(f"Ringlet needs PyTorch {oldest} or newer, but this is {version}")
        loaded = _loaded_libraries()
        # A wheel has torch/lib and torch/include. Conda and Linux distributions use their prefix.
        folders = (
            Path(torch.__file__).parent / "include",
            loaded[0].parent.parent / "include",
            Path(sysconfig.get_path("include", "posix_prefix")),
        )
        abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
        return cls(version, (*_FLAGS, abi), tuple(dict.fromkeys(folders)), loaded)

    def file_name(self) -> str:
        """Differs whenever the built file would, but not with where anything is installed."""
        digest = hashlib.sha256(repr(self.flags).encode())
        for library in self.pytorch_libraries:
            # Builds of one version differ in the ELF headers and build id at the start.
            with library.open("rb") as file:
                digest.update(file.read(65536))
        for path in [*sorted(include_dir().rglob("*.h*")), *sorted(self.sources.rglob("*.[ch]*"))]:
            digest.update(path.name.encode() + path.read_bytes())
        version = re.sub(r"[^\w.+]", "_", self.pytorch_version)
        suffix = sysconfig.get_config_var("EXT_SUFFIX")
        return f"backend-torch{version}-{digest.hexdigest()[:16]}{suffix}"

    def build(self, target: Path) -> None:
        compiler = _find_compiler()
        self._require_header("Python.h", "Python's headers (python3-dev on Debian and Ubuntu)")
        self._require_header("torch/csrc/distributed/c10d/Backend.hpp", "PyTorch's C++ headers")
        self._require_header("pybind11/pybind11.h", "the pybind11 that PyTorch was built with")
        print(
            f"ringlet: compiling the backend for PyTorch {self.pytorch_version} into "
            f"{target.parent.parent}. This happens once, and takes about half a minute.",
            file=sys.stderr,
            flush=True,
        )
        # Compiling and linking are apart, and the object's name is fixed, for ccache's sake.
        includes = [f"-I{folder}" for folder in (include_dir(), *self.include_dirs)]
        compile_ = [
            *self.flags,
            *includes,
            "-c",
            str(self.sources / "module.cpp"),
            "-o",
            "module.o",
        ]
        try:
            _run([*compiler, f"-I{self.sources / 'slim'}", *compile_], target.parent)
        except RuntimeError:
            _run([*compiler, *compile_], target.parent)
        linked = [str(path) for path in (*libraries(), *self.pytorch_libraries)]
        _run(
            [*compiler, "-shared", "-pthread", "module.o", *linked, "-ldl", "-o", target.name],
            target.parent,
        )

    def _require_header(self, header: str, package: str) -> None:
        folders = (*self.include_dirs, Path("/usr/include"))
        if not any((folder / header).is_file() for folder in folders):
            raise RuntimeError(
                f"Ringlet needs {header} to compile its PyTorch backend, and it is not in "
                f"{', '.join(map(str, folders))}. Install {package}."
            )


def try_compiler() -> str:
    """Gives the compiler's command, if it takes C++20 and finds Python's headers."""
    compiler, headers = _find_compiler(), sysconfig.get_path("include", "posix_prefix")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "trial.cpp").write_text(
            "#include <Python.h>\n#include <concepts>\nstatic_assert(std::integral<Py_ssize_t>);\n"
        )
        _run([*compiler, *_FLAGS, f"-I{headers}", "-fsyntax-only", "trial.cpp"], Path(folder))
    return shlex.join(compiler)


def _loaded_libraries() -> tuple[Path, ...]:
    """Asks the loader, because packagers put PyTorch's libraries in different places."""
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    paths = {Path(line.split(maxsplit=5)[-1]) for line in lines if "/lib" in line}
    found = []
    for name in _PYTORCH_LIBRARIES:
        matches = sorted(path for path in paths if path.name.startswith(name) and path.is_file())
        if not matches:
            raise RuntimeError(f"Ringlet cannot find the {name} that this PyTorch has loaded")
        found.append(matches[0])
    return tuple(found)


def _find_compiler() -> list[str]:
    if chosen := os.environ.get("CXX", "").strip():
        # Either a path, which may hold spaces, or a command such as "ccache g++".
        command = [chosen] if shutil.which(chosen) else shlex.split(chosen)
        if program := shutil.which(command[0]):
            return [os.path.abspath(program), *command[1:]]
        raise RuntimeError(f"Ringlet cannot compile its PyTorch backend: CXX={chosen} is not found")
    for name in ("c++", "g++", "clang++"):
        if program := shutil.which(name):
            return [os.path.abspath(program)]
    raise RuntimeError(
        "Ringlet needs a C++20 compiler, once, to build its PyTorch backend, and found none on "
        "PATH. Install one (g++ on Debian and Ubuntu), or set CXX."
    )


def _run(command: list[str], folder: Path) -> None:
    result = subprocess.run(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode != 0:
        first_lines = "\n".join(result.stdout.splitlines()[:40])
        raise RuntimeError(
            f"Ringlet cannot compile its PyTorch backend. This ended with status "
            f"{result.returncode}:\n{shlex.join(command)}\n{first_lines}"
        )

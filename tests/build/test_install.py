"""What `meson install` leaves in a prefix, used after the sources and the build are gone."""

import glob
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from building import CONSUMER, CONSUMER_OUTPUT, MAIN_BUILD, MESON, ROOT, build, copy_sources, run


def main_options() -> list[str]:
    """So that the caches have every file, and there is a CUDA module if there is one to test."""
    options = json.loads((MAIN_BUILD / "meson-info/intro-buildoptions.json").read_text())
    values = {option["name"]: option["value"] for option in options}
    return [
        f"-Dwerror={json.dumps(values['werror'])}",
        f"-Dcuda={values['cuda']}",
        f"-Dgpu_architectures={','.join(values['gpu_architectures'])}",
    ]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    source = tmp_path_factory.mktemp("source") / "ringlet"
    prefix = tmp_path_factory.mktemp("prefix")
    copy_sources(source)
    options = ["--libdir=lib", "-Dtests=disabled", "-Dexamples=disabled"]
    folder = build(source, f"--prefix={prefix}", *options, *main_options())
    run(MESON, "install", "-C", folder, "--no-rebuild", "--skip-subprojects")
    shutil.rmtree(source)
    return prefix


def pkg_config(prefix: Path, *options: str) -> list[str]:
    return run("pkg-config", *options, "ringlet", PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig").split()


def check_example(prefix: Path, program: Path, **variables: str) -> None:
    lines = run(prefix / "bin/ringlet", "run", "-n", "2", program, **variables).splitlines()
    assert sorted(lines) == [f"rank {rank} of 2: 0.5 1.5 2.5 ..." for rank in range(2)]


def test_pkg_config_asks_for_no_other_development_files(prefix: Path) -> None:
    assert pkg_config(prefix, "--print-requires", "--print-requires-private") == []


def test_a_meson_project_finds_it(prefix: Path, tmp_path: Path) -> None:
    source = shutil.copytree(CONSUMER, tmp_path / "consumer")
    folder = build(source, PKG_CONFIG_PATH=f"{prefix}/lib/pkgconfig")
    assert run(folder / "consumer") == CONSUMER_OUTPUT


def test_a_cmake_project_builds_and_runs_the_examples(prefix: Path, tmp_path: Path) -> None:
    moved = shutil.copytree(prefix, tmp_path / "moved prefix", symlinks=True)
    options = [f"-DCMAKE_PREFIX_PATH={moved}", f"-DEXAMPLES={ROOT}/examples", "-GNinja"]
    run("cmake", "-S", CONSUMER, "-B", tmp_path / "build", *options)
    run("cmake", "--build", tmp_path / "build")
    assert f"=> {moved}/lib/libringlet.so.0" in run("ldd", tmp_path / "build/all_reduce")
    check_example(prefix, tmp_path / "build/all_reduce")
    assert run(tmp_path / "build/train_network").startswith("step 0: loss")


def test_one_line_with_pkg_config_builds_the_example(prefix: Path, tmp_path: Path) -> None:
    flags = pkg_config(prefix, "--cflags", "--libs")
    run("cc", ROOT / "examples/all_reduce.c", "-o", tmp_path / "example", *flags)
    check_example(prefix, tmp_path / "example", LD_LIBRARY_PATH=f"{prefix}/lib")


def test_the_replacement_for_nccl_is_apart_and_loads(prefix: Path) -> None:
    assert {path.parent for path in prefix.rglob("libnccl*")} == {prefix / "lib/ringlet/nccl"}
    code = "import ctypes; ctypes.CDLL('libnccl.so.2'); print(open('/proc/self/maps').read())"
    maps = run(prefix / "bin/ringlet", "run", "--replace", "nccl", sys.executable, "-c", code)
    assert f"{prefix}/lib/ringlet/nccl/libnccl.so.2" in maps
    assert f"{prefix}/lib/libringlet.so.0" in maps


def test_the_reducers_library_exports_only_its_class(prefix: Path) -> None:
    table = run("nm", "--dynamic", "--defined-only", "--demangle", prefix / "lib/libringlet-ddp.so")
    names = {line.split(maxsplit=2)[2] for line in table.splitlines() if " A " not in line}
    assert {name.partition("(")[0].rpartition("::")[0] for name in names} == {"ringlet::Reducer"}


@pytest.mark.parametrize(
    "header", sorted(glob.glob("**/*.h*", root_dir=ROOT / "include/ringlet", recursive=True))
)
def test_each_header_compiles_alone(prefix: Path, header: str) -> None:
    path = prefix / "include/ringlet" / header
    assert path.read_text() == (ROOT / "include/ringlet" / header).read_text()
    strict = ["-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-I{prefix}/include"]
    run("c++", "-std=c++20", *strict, "-include", path, "-xc++", os.devnull)
    if path.suffix == ".h":
        run("cc", "-std=c99", *strict, "-include", path, "-xc", os.devnull)


def test_the_command_finds_its_library_and_runs(prefix: Path) -> None:
    command = prefix / "bin/ringlet"
    assert f"libringlet.so.0 => {prefix}/" in run("ldd", command)
    assert run(command, "--version").split()[-1:] == pkg_config(prefix, "--modversion")
    table = run(command, "perf", "all_reduce", "--ranks", "2", "-e", "1K", "-n", "1", "-w", "0")
    assert "# Out of bounds values : 0 OK\n" in table


def test_the_cuda_module_is_installed_beside_the_library_and_loads(prefix: Path) -> None:
    if '"ringlet-cuda"' not in (MAIN_BUILD / "meson-info/intro-targets.json").read_text():
        pytest.skip("the build has no CUDA module, which needs nvcc")
    module = prefix / "lib/ringlet/libringlet-cuda.so"
    assert list(prefix.rglob("*cuda*.so*")) == [module]  # and so the stand-in is not there
    words = ["perf", "all_reduce", "--device", "cuda", "-e", "1K", "-n", "1", "-w", "0"]
    table = run(prefix / "bin/ringlet", *words, LD_LIBRARY_PATH=f"{MAIN_BUILD}/tests/stand_in")
    assert "# Out of bounds values : 0 OK\n" in table


def test_the_library_exports_the_functions_of_its_headers_and_nothing_else(prefix: Path) -> None:
    table = run("nm", "--dynamic", "--defined-only", prefix / "lib/libringlet.so")
    symbols = [line.split() for line in table.splitlines()]
    # An absolute symbol (A) is the name of a version node.
    exported = {name.partition("@")[0] for _, kind, name in symbols if kind != "A"}
    header = "".join(path.read_text() for path in (prefix / "include/ringlet").glob("*.h"))
    declared = re.findall(r"^RINGLET_API\s[^(]*\b(ringlet_\w+)\(", header, re.MULTILINE)
    assert "ringlet_all_reduce" in declared
    assert exported == set(declared)

"""Ringlet as another project's Meson subproject, and without CUDA."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from building import CONSUMER, CONSUMER_OUTPUT, MESON, ROOT, build, copy_sources, run


def oldest_meson() -> str:
    """The distribution's, if the project takes it. Every other build uses a new one."""
    found = shutil.which("meson")
    return found if found and not run(found, "--version").startswith("0.") else MESON


@pytest.fixture(scope="module")
def parent(tmp_path_factory: pytest.TempPathFactory) -> Path:
    source = tmp_path_factory.mktemp("subproject") / "consumer"
    shutil.copytree(CONSUMER, source)
    copy_sources(source / "subprojects/ringlet")
    # Its flags differ from the main build's, so it is compiled anew: merged, to be quick.
    merging = [sys.executable, "-S", str(ROOT / "scripts/lib/unity.py")]
    compiler = shlex.join([*merging, shutil.which("ccache") or "env", "c++"])
    options = ["--buildtype=plain", "--force-fallback-for=ringlet", "-Dringlet:cuda=disabled"]
    options += ["-Dunity=on", "-Dunity_size=1000"]
    return build(source, *options, meson=oldest_meson(), CXX=compiler)


def test_a_c_project_builds_and_calls_it(parent: Path) -> None:
    assert run(parent / "consumer") == CONSUMER_OUTPUT
    assert f"=> {parent}/subprojects/ringlet/" in run("ldd", parent / "consumer")


def test_without_cuda_it_has_no_module_and_says_so(parent: Path) -> None:
    assert list(parent.rglob("libringlet-cuda*")) == []
    assert re.search(
        r"CUDA\W+no \(it needs nvcc", (parent / "meson-logs/meson-log.txt").read_text()
    )


def test_it_adds_no_programs_or_tests_to_its_parent(parent: Path) -> None:
    targets = json.loads(run(oldest_meson(), "introspect", "--targets", parent))
    assert [target["name"] for target in targets if target["type"] == "executable"] == ["consumer"]
    assert json.loads(run(oldest_meson(), "introspect", "--tests", parent)) == []

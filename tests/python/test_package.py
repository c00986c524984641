"""What the installed package holds, and how PyTorch finds it."""

import ast
import ctypes
import graphlib
import importlib.metadata
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch.distributed as dist

import ringlet
from ranks import BUILD, ROOT, python
from ringlet import _registration

USE_THE_BACKEND = """
import torch.distributed as dist
dist.init_process_group("ringlet", store=dist.HashStore(), rank=0, world_size=1)
print(dist.get_backend())
"""


def test_library_header_and_metadata_agree_on_the_version():
    major, minor, patch = map(int, importlib.metadata.version("ringlet").split("."))
    library = ctypes.CDLL(str(ringlet.library_path()))
    assert library.ringlet_version() == major * 10000 + minor * 100 + patch
    header = (ringlet.include_dir() / "ringlet/ringlet.h").read_text()
    assert f"#define RINGLET_VERSION_MINOR {minor}\n" in header
    assert ringlet.__version__ == f"{major}.{minor}.{patch}"


def test_the_command_starts_ranks():
    command = Path(sysconfig.get_path("scripts")) / "ringlet"
    output = subprocess.check_output([command, "run", "-n", "2", "printenv", "RANK"], text=True)
    assert sorted(output.split()) == ["0", "1"]


def test_the_package_has_the_modules_that_the_build_has():
    if not (BUILD / "src/api/libringlet.so.0").exists():
        pytest.skip(f"needs a build in {BUILD} to compare with")
    folder = ringlet.library_path().parent
    carried = [*folder.glob("ringlet/libringlet-*.so"), *folder.glob("libringlet-*.so")]
    built = (BUILD / "src/api").glob("libringlet-*.so")
    assert {path.name for path in carried} >= {path.name for path in built}


def test_a_staged_package_works_with_no_import(tmp_path):
    if not (BUILD / "src/cli/ringlet").exists():
        pytest.skip(f"needs a build in {BUILD} to stage")
    for _ in range(2):
        subprocess.check_call([ROOT / "scripts/stage-package", BUILD, tmp_path])
    code = USE_THE_BACKEND + "import sys; print(sys.modules['ringlet'].__file__)"
    launcher = ["-m", "ringlet", "run", "-n", "1", sys.executable]
    result = python(*launcher, "-c", code, PYTHONPATH=str(tmp_path))
    assert result.stdout.split() == ["ringlet", str(tmp_path / "ringlet/__init__.py")]


@pytest.mark.parametrize("autoload", ["0", "1"])
def test_import_without_pytorch(autoload):
    code = "import sys; sys.modules['torch'] = None; import ringlet; print(ringlet.__version__)"
    result = python("-c", code, TORCH_DEVICE_BACKEND_AUTOLOAD=autoload)
    assert (result.stdout.strip(), result.stderr) == (ringlet.__version__, "")


@pytest.mark.parametrize(
    ("imports", "autoload"),
    [
        ("import sys, torch; assert 'ringlet._extension' not in sys.modules", "1"),
        ("import sys, ringlet; assert 'torch' not in sys.modules", "1"),
        ("import ringlet", "0"),
        ("import torch, ringlet", "0"),
    ],
    ids=["no-import", "ringlet-first", "ringlet-first-no-autoload", "torch-first-no-autoload"],
)
def test_pytorch_finds_the_backend(imports, autoload):
    result = python("-c", imports + USE_THE_BACKEND, TORCH_DEVICE_BACKEND_AUTOLOAD=autoload)
    assert result.stdout == "ringlet\n"


def test_a_failure_to_register_does_not_break_importing_pytorch(monkeypatch):
    monkeypatch.delattr(dist.Backend, "RINGLET")
    monkeypatch.delattr(dist.Backend, "register_backend")
    with pytest.warns(UserWarning, match="cannot register"):
        _registration.register()


def test_the_modules_import_each_other_in_no_circle():
    """Imports inside functions count too."""
    top = ROOT / "src/python"
    trees = {
        ".".join(path.relative_to(top).with_suffix("").parts): ast.parse(path.read_text())
        for path in (top / "ringlet").rglob("*.py")
    }

    def imported(node):
        if isinstance(node, ast.ImportFrom):
            return [node.module, *(f"{node.module}.{name.name}" for name in node.names)]
        return [name.name for name in node.names] if isinstance(node, ast.Import) else []

    graph = {
        module: {name for node in ast.walk(tree) for name in imported(node)} & trees.keys()
        for module, tree in trees.items()
    }
    assert "ringlet._replace" in graph["ringlet._registration"]
    graphlib.TopologicalSorter(graph).prepare()

"""Builds copies of the source tree with the Meson in $MESON."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MAIN_BUILD = ROOT / os.environ.get("TEST_BUILD_DIR", "build/release")
CONSUMER = Path(__file__).with_name("consumer")
CONSUMER_OUTPUT = "3 6 15\n"
MESON = (
    os.environ.get("MESON") or shutil.which("meson", path=Path(sys.executable).parent) or "meson"
)
SECONDS = 2400


def run(*words: str | Path, **variables: str) -> str:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("RINGLET_", "RANK", "WORLD_SIZE", "DESTDIR"))
    }
    done = subprocess.run(
        words,
        env=inherited | {"RINGLET_SOCKET_IFNAME": "lo"} | variables,
        capture_output=True,
        text=True,
        timeout=SECONDS,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_sources(destination: Path) -> None:
    """A copy has the same relative paths in every run, so ccache knows its files."""

    def ignored(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(folder) == ROOT and name.startswith((".", "build"))]

    shutil.copytree(ROOT, destination, ignore=ignored)


def build(source: Path, *options: str, meson: str = MESON, **variables: str) -> Path:
    folder = source / "build/release"
    jobs = ["-j", os.environ["JOBS"]] if os.environ.get("JOBS") else []
    run(meson, "setup", folder, source, *options, **variables)
    run("ninja", "-C", folder, *jobs, CCACHE_BASEDIR=str(source))
    return folder

"""Copies a built file for the wheel: relocate.py PATCHELF INPUT OUTPUT SEARCH_PATH [OPTION...].

The copy finds Ringlet through SEARCH_PATH. Of the build's own search path it keeps the absolute
folders, where the build found libraries outside the system's, as in a Conda environment. The
options are patchelf's.
"""

import subprocess
import sys


def main(patchelf: str, built: str, copy: str, search_path: str, *options: str) -> None:
    folders = subprocess.check_output([patchelf, "--print-rpath", built], text=True).strip()
    kept = [folder for folder in folders.split(":") if folder.startswith("/")]
    subprocess.check_call(
        [patchelf, *options, "--set-rpath", ":".join([search_path, *kept]), "--output", copy, built]
    )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""A folder of built files, each made once however many processes ask for it at the same time."""

import contextlib
import fcntl
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path


def provide(name: str, build: Callable[[Path], None]) -> Path:
    """The cached file of this name. ``build`` writes it to a path in a folder of its own."""
    target = _preferred_folder() / name
    if os.path.isfile(target):
        return target  # A read-only cache, as in a container image, is enough.
    target = _writable_folder(target.parent) / name
    with _locked(target.with_name(name + ".lock")):
        if not target.is_file():
            _build_and_publish(target, build)
    return target


def folder() -> Path:
    """Where a new file would go. Raises if none can be written."""
    return _writable_folder(_preferred_folder())


def _preferred_folder() -> Path:
    if chosen := os.environ.get("RINGLET_CACHE_DIR", "").strip():
        return Path(os.path.expanduser(chosen)).absolute()
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache")) / "ringlet"


def _writable_folder(preferred: Path) -> Path:
    try:
        if not preferred.is_absolute():
            raise OSError(0, "this user has no home folder")
        preferred.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=preferred).close()
        return preferred
    except OSError as error:
        problem = f"cannot write to its cache {preferred}: {error.strerror}"
    advice = "Set RINGLET_CACHE_DIR to a folder that you can write to."
    fallback = None if os.environ.get("RINGLET_CACHE_DIR", "").strip() else _private_folder()
    if fallback is None:
        raise RuntimeError(f"Ringlet {problem}. {advice}")
    print(f"ringlet: {problem}; using {fallback}. {advice}", file=sys.stderr)
    return fallback


def _private_folder() -> Path | None:
    """A temporary folder that no other user can write to, since code is loaded from it."""
    try:
        path = Path(tempfile.gettempdir()) / f"ringlet-{os.getuid()}"
        path.mkdir(mode=0o700, exist_ok=True)
        status = path.lstat()
    except OSError:
        return None
    private = status.st_uid == os.getuid() and not status.st_mode & 0o022
    return path if private and stat.S_ISDIR(status.st_mode) else None


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The kernel frees the lock when its holder dies, so a killed builder blocks nobody."""
    with path.open("a") as file:
        # Where the file system has no locks every process builds, which is slow but still right.
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
            for abandoned in path.parent.glob(f"{path.stem}.build-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
        yield


def _build_and_publish(target: Path, build: Callable[[Path], None]) -> None:
    # A fresh folder each time, because a killed builder's compiler may still be writing to its own.
    with tempfile.TemporaryDirectory(prefix=f"{target.name}.build-", dir=target.parent) as fresh:
        built = Path(fresh) / target.name
        build(built)
        with built.open("rb") as file:
            os.fsync(file.fileno())
        built.replace(target)

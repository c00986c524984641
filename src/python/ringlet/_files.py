"""Where the package keeps the files that are not Python."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent

BACKEND_SOURCES = _PACKAGE / "backend"
COMPILED_BACKENDS = _PACKAGE / "compiled"  # scripts/build-wheel fills it
COMMAND = _PACKAGE / "bin" / "ringlet"


def include_dir() -> Path:
    """The folder that holds ``ringlet/ringlet.h``."""
    return _PACKAGE / "include"


def library_path() -> Path:
    """The shared library behind the C API."""
    # Resolved for a staged package, whose library finds others from where it really is.
    return (_PACKAGE / "lib" / "libringlet.so.0").resolve()


def libraries() -> list[Path]:
    """Those that the backend links, each after those that it needs."""
    return [library_path(), (_PACKAGE / "lib" / "libringlet-ddp.so.0").resolve()]

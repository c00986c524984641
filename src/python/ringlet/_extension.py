"""Loads the compiled backend, building it first if neither the wheel nor the cache has it."""

import atexit
import ctypes
import importlib.util
import threading
from pathlib import Path
from types import ModuleType

from ringlet import _build, _cache
from ringlet._files import COMPILED_BACKENDS, libraries

_lock = threading.Lock()
_module: ModuleType | None = None


def load() -> ModuleType:
    global _module
    with _lock:
        if _module is None:
            _module = _build_and_import()
            atexit.register(_module.close_all)
        return _module


def provide(recipe: _build.Recipe) -> Path:
    """The compiled backend. Its name says which build of PyTorch and which sources it is for."""
    name = recipe.file_name()
    if (COMPILED_BACKENDS / name).is_file():
        return COMPILED_BACKENDS / name
    try:
        return _cache.provide(name, recipe.build)
    except RuntimeError as error:
        others = sorted(path.name.split("-")[1] for path in COMPILED_BACKENDS.glob("backend-*"))
        if not others:
            raise
        raise RuntimeError(
            f"{error}\nThis wheel has the backend compiled already, but only for other builds of "
            f"PyTorch: {', '.join(other.removeprefix('torch') for other in others)}."
        ) from None


def _build_and_import() -> ModuleType:
    recipe = _build.Recipe.for_running_pytorch()
    # The backend names its libraries by SONAME alone and finds them already loaded, so one cached
    # copy serves environments in any folder.
    try:
        for library in libraries():
            ctypes.CDLL(str(library))
    except OSError as error:
        raise RuntimeError(f"Ringlet cannot load its library: {error}") from None
    path = provide(recipe)
    try:
        return _import(path)
    except ImportError as error:
        raise RuntimeError(
            f"Ringlet cannot load its PyTorch backend: {error}. Delete {path} to have it compiled "
            "again; CXX chooses the compiler."
        ) from None


def _import(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("ringlet_backend", path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not an extension module")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

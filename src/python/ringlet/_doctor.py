"""The checks of ``ringlet doctor`` that need Python, laid out as the native program's are."""

import array
import importlib.util
import sys
from collections.abc import Callable

from ringlet import _build, _cache, _extension, _registration
from ringlet._files import COMPILED_BACKENDS
from ringlet._names import NAME

_ONLY_TO_COMPILE = "Only a PyTorch whose backend is neither in the wheel nor in the cache needs it."


def run() -> None:
    _check("arrays", _try_arrays, "Install the package again, with this Python's pip.")
    _check("compiler", _build.try_compiler, _ONLY_TO_COMPILE)
    _check("cache", lambda: str(_cache.folder()), _ONLY_TO_COMPILE)
    if importlib.util.find_spec("torch") is None:
        _report("pytorch", f"is not installed for {sys.executable}", "The array API needs none.")
    else:
        _check("pytorch", _try_pytorch, f'init_process_group("{NAME}") would fail in the same way.')


def _report(name: str, *findings: str) -> None:
    lines = "\n".join(findings).splitlines()
    print(f"{name:<9}" + f"\n{'':<9}".join(lines), flush=True)


def _check(name: str, trial: Callable[[], str], advice: str) -> None:
    try:
        finding = trial()
    except Exception as error:
        _report(name, f"does not work: {error}", advice)
    else:
        _report(name, f"works: {finding}")


def _try_arrays() -> str:
    from ringlet._communicator import Communicator

    out = array.array("i", [0, 0])
    with Communicator.alone() as communicator:
        communicator.all_reduce(array.array("i", [1, 2]), op="premul_sum", scale=3, out=out)
    if list(out) != [3, 6]:
        raise RuntimeError("a sum came out wrong")
    return f"Python {sys.version.split()[0]}, {sys.executable}"


def _try_pytorch() -> str:
    import torch
    import torch.distributed as dist

    if not dist.is_available():
        raise RuntimeError(f"PyTorch {torch.__version__} was built without torch.distributed")
    _registration.register()
    path = _extension.provide(_build.Recipe.for_running_pytorch())
    dist.init_process_group(NAME, store=dist.HashStore(), rank=0, world_size=1)
    dist.all_reduce(torch.arange(4))
    dist.destroy_process_group()
    place = "in the wheel" if path.parent == COMPILED_BACKENDS else f"in {path.parent}"
    return f"PyTorch {torch.__version__}, with the backend {place}"

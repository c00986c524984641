"""Runs a test's body on ranks that each have a GPU: a real one, or else the stand-in's."""

import contextlib
import ctypes
import dataclasses
import functools
import os
import shutil
import tempfile
from pathlib import Path

import pytest
import torch
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ranks import BUILD, on_ranks, rank
from ringlet import _build, _cache

STAND_IN = BUILD / "tests/stand_in/libcuda.so.1"
REAL = torch.cuda.is_available()
KERNELS = ["any", "sum_float32", "packets_float32", "bulk_float32"]  # the first two are the walker

if not REAL and "RANK" in os.environ:
    # A rank imports this before it joins a group, which is when Ringlet looks for the driver.
    ctypes.CDLL(str(STAND_IN), ctypes.RTLD_GLOBAL)

needs_a_real_gpu = pytest.mark.skipif(not REAL, reason="needs a GPU for PyTorch's own kernels")


class RealGpu:
    def __init__(self):
        self.device = torch.device("cuda", rank() % torch.cuda.device_count())

    def current_device(self):
        return torch.cuda.current_device()

    def has_context(self, index):
        return torch._C._cuda_hasPrimaryContext(index)

    def new_stream(self):
        return torch.cuda.stream(torch.cuda.Stream(self.device))

    def capture(self, body):
        """Gives a function that replays `body` on the current stream."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(self.device), torch.cuda.graph(graph):
            body()
        return graph.replay

    def computing(self):
        """Inside it, this GPU is current and can run a model."""
        return torch.cuda.device(self.device)


class ComputeOnHost(TorchDispatchMode):
    """Does a device tensor's arithmetic on a copy, which it moves in the current stream."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        leaves = _pytree.tree_leaves((args, kwargs))
        tensors = [each for each in leaves if isinstance(each, torch.Tensor) and each.is_cuda]
        device = kwargs.get("device") or (tensors[0].device if tensors else torch.device("cpu"))
        is_cuda = bool(tensors) or device.type == "cuda"
        if not is_cuda or func.is_view or func.namespace != "aten" or "empty" in func.__name__:
            return func(*args, **kwargs)

        copies = {id(each): self._copy(each, "cpu") for each in tensors}
        args, kwargs = _pytree.tree_map(lambda each: copies.get(id(each), each), (args, kwargs))
        results = func(*args, **kwargs | ({"device": "cpu"} if "device" in kwargs else {}))
        originals = {id(copies[id(each)]): each for each in tensors}
        for place, argument in enumerate(func._schema.arguments):
            if argument.alias_info and argument.alias_info.is_write:
                written = args[place] if place < len(args) else kwargs.get(argument.name)
                for copy in _pytree.tree_leaves(written):
                    if id(copy) in originals:
                        originals[id(copy)].copy_(copy)

        def place_result(result):
            if id(result) in originals:
                return originals[id(result)]
            return result if func is torch.ops.aten.copy_.default else self._copy(result, device)

        return _pytree.tree_map_only(torch.Tensor, place_result, results)

    @staticmethod
    def _copy(tensor, device):
        """With the same strides, so that one call of the driver moves it."""
        span = 1 + sum(
            (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        flat = tensor.as_strided((span if tensor.numel() else 0,), (1,))
        moved = torch.empty(flat.shape, dtype=flat.dtype, device=device).copy_(flat)
        return moved.as_strided(tensor.shape, tensor.stride()).detach()


class StandInGpu:
    """The same, over stand_in_device.cpp."""

    def __init__(self):
        self.device = torch.device("cuda", rank())
        self._driver = ctypes.CDLL(str(STAND_IN))
        self._library = ctypes.CDLL(str(_stand_in_device()))
        self._library.exchange_stream.restype = ctypes.c_void_p
        self._stream = ctypes.c_void_p()
        torch.cuda._lazy_init = lambda: None
        torch.cuda.get_device_capability = lambda device: (9, 0)

    def current_device(self):
        return self._library.current_device()

    def has_context(self, index):
        flags, active = ctypes.c_uint(), ctypes.c_int()
        self._call("cuDevicePrimaryCtxGetState", index, ctypes.byref(flags), ctypes.byref(active))
        return bool(active.value)

    @contextlib.contextmanager
    def new_stream(self):
        former, self._stream = self._stream, self._make("cuStreamCreate", 1)
        self._library.exchange_stream(self.device.index, self._stream)
        yield
        self._stream = former
        self._library.exchange_stream(self.device.index, former)

    def capture(self, body):
        graph = ctypes.c_void_p()
        with self.new_stream():
            self._call("cuStreamBeginCapture_v2", self._stream, 0)  # the strictest mode
            body()
            self._call("cuStreamEndCapture", self._stream, ctypes.byref(graph))
        executable = self._make("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0))
        return lambda: self._call("cuGraphLaunch", executable, self._stream)

    def computing(self):
        self._library.become_accelerator(self.device.index)
        torch.cuda.is_available = lambda: True
        torch.cuda.device_count = lambda: 4
        torch.cuda.set_device = lambda device: None
        torch.cuda.is_current_stream_capturing = lambda: False
        return ComputeOnHost()

    @contextlib.contextmanager
    def counting_blocks(self, blocks):
        """Adds to the Counter `blocks` how many each of Ringlet's kernels runs, by its name."""
        self._driver.stand_in_count(1)
        yield
        for kernel in KERNELS:
            counts = (ctypes.c_uint * 16)()  # a StandInCounts, which starts with the blocks
            self._driver.stand_in_counts(f"ringlet_{kernel}".encode(), counts)
            blocks[kernel] += counts[0]
        self._driver.stand_in_count(0)

    def _call(self, name, *arguments):
        assert getattr(self._driver, name)(*arguments) == 0, name

    def _make(self, name, *arguments):
        handle = ctypes.c_void_p()
        self._call(name, ctypes.byref(handle), *arguments)
        return handle


def _stand_in_device():
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(Path(__file__).with_name("stand_in_device.cpp"), Path(folder, "module.cpp"))
        recipe = dataclasses.replace(_build.Recipe.for_running_pytorch(), sources=Path(folder))
        return _cache.provide("stand-in-" + recipe.file_name(), recipe.build)


@functools.cache
def gpu():
    return RealGpu() if REAL else StandInGpu()


def up(tensor):
    """A copy on this rank's GPU."""
    return tensor.to(gpu().device)


def on_gpus(size=2, **options):
    # Importing parts of PyTorch may start CUDA, which a forked child cannot use.
    run = on_ranks(size, fork=not REAL, **options)

    def decorate(body):
        on_each_rank = run(body)

        @functools.wraps(body)
        def test(**arguments):
            if not REAL:
                if not STAND_IN.exists():
                    pytest.skip(f"needs a GPU, or the stand-in for one at {STAND_IN}")
                _stand_in_device()  # compiles before the ranks' time limit starts
            on_each_rank(**arguments)

        return test

    return decorate

"""Seeds the global random generators by step and shard, so that no draw depends on the dealing."""

import contextlib
import hashlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch


def _generators() -> list[Any]:
    """CUDA's are there only once the program has started it."""
    return [torch.default_generator, *torch.cuda.default_generators]


def _numpy() -> Any:
    numpy = sys.modules.get("numpy")
    return numpy and numpy.random


def seed_all(seed: int, position: int) -> None:
    """Some generators keep only 32 bits, so a job's seeds are consecutive and never collide.

    Each library gets its own range, since they would otherwise all draw the same numbers.
    """
    digest = hashlib.sha256(str(seed).encode()).digest()
    for_torch, for_python, for_numpy = (
        int.from_bytes(digest[start : start + 7], "little") + position for start in (0, 8, 16)
    )
    for generator in _generators():
        generator.manual_seed(for_torch)
    random.seed(for_python)
    if numpy := _numpy():
        numpy.seed(for_numpy % 2**32)


@contextlib.contextmanager
def generators_preserved() -> Iterator[None]:
    """Outside the block, the program draws as if there had been no block."""
    states = [(generator.set_state, generator.get_state()) for generator in _generators()]
    states.append((random.setstate, random.getstate()))
    if numpy := _numpy():
        states.append((numpy.set_state, numpy.get_state(legacy=False)))
    try:
        yield
    finally:
        for restore, state in states:
            restore(state)

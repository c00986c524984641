"""For tests of the array API: a communicator of the test's ranks, and NumPy data."""

import zlib

import numpy as np
import pytest

import ringlet
from ranks import new_store, on_ranks, rank, size


def on_bare_ranks(size=3, **options):
    """With no process group."""
    return on_ranks(size, join=False, **options)


def shared_id(name="id"):
    store = new_store()
    if rank() == 0:
        store.set(name, ringlet.create_id())
    return store.get(name)


def connect(name="id", **options):
    return ringlet.Communicator(shared_id(name), rank(), size(), **{"timeout": 60} | options)


def values(key, peer, count, dtype=np.float32):
    """Small whole numbers, so that any order of adding gives the same sum."""
    generator = np.random.default_rng([zlib.crc32(key.encode()), peer])
    return generator.integers(1, 30, count).astype(dtype)


def mine(key, count, dtype=np.float32):
    return values(key, rank(), count, dtype)


def everyones(key, count, dtype=np.float32):
    return np.stack([values(key, peer, count, dtype) for peer in range(size())])


def total(key, count):
    return everyones(key, count).sum(0)


def poisoned(count, dtype=np.float32):
    return np.full(count, 111, dtype)


def expect(actual, expected):
    np.testing.assert_array_equal(np.ravel(actual), np.ravel(expected), strict=True)


def refused(pattern, kind=ringlet.ArgumentError):
    return pytest.raises(kind, match=pattern)

"""The array API: each call's values, the kinds of array, and what is refused."""

import array
import ctypes
import gc
import re
import sys

import ml_dtypes
import numpy as np
import pytest

import ringlet
from communicators import (
    connect,
    everyones,
    expect,
    mine,
    on_bare_ranks,
    poisoned,
    refused,
    shared_id,
    total,
    values,
)
from ranks import ROOT, python, rank, size


class OnlyDLPack:
    def __init__(self, wrapped):
        self.__dlpack__ = wrapped.__dlpack__
        self.__dlpack_device__ = wrapped.__dlpack_device__


class OldDLPack(OnlyDLPack):
    """From before DLPack had versions."""

    def __init__(self, wrapped):
        super().__init__(wrapped)
        self.__dlpack__ = lambda stream=None: wrapped.__dlpack__(stream=stream)


@pytest.fixture
def alone():
    with ringlet.Communicator.alone() as comm:
        yield comm


@pytest.mark.parametrize("async_op", [False, True])
@on_bare_ranks()
def test_the_even_collectives(async_op):
    comm, n, root, how = connect(), 1001, 1, {"async_op": async_op}
    at_root = rank() == root

    comm.all_reduce(data := mine("a", n), **how).wait()
    expect(data, total("a", n))
    comm.all_reduce(data := mine("b", n), op="max", out=(out := poisoned(n)), **how).wait()
    expect(out, everyones("b", n).max(0))
    expect(data, mine("b", n))
    comm.reduce(data := mine("c", n), root, **how).wait()
    expect(data, total("c", n) if at_root else mine("c", n))
    comm.broadcast(data := mine("d", n), root, **how).wait()
    expect(data, values("d", root, n))
    comm.broadcast(mine("e", n) if at_root else None, root, out=(out := poisoned(n)), **how).wait()
    expect(out, values("e", root, n))
    comm.gather(mine("f", n), out := poisoned((3, n)) if at_root else None, root, **how).wait()
    if at_root:
        expect(out, everyones("f", n))
    comm.scatter(everyones("g", n) if at_root else None, out := poisoned(n), root, **how).wait()
    expect(out, mine("g", n))
    comm.all_gather(mine("h", n), out := poisoned((3, n)), **how).wait()
    expect(out, everyones("h", n))
    comm.reduce_scatter(mine("i", 3 * n), out := poisoned(n), **how).wait()
    expect(out, total("i", 3 * n).reshape(3, n)[rank()])
    comm.all_to_all(mine("j", 3 * n), out := poisoned(3 * n), **how).wait()
    expect(out, everyones("j", 3 * n).reshape(3, 3, n)[:, rank()])
    comm.barrier(**how).wait()


@on_bare_ranks()
def test_blocks_in_place():
    comm, n = connect(), 5
    whole = poisoned((3, n))
    whole[rank()] = mine("a", n)
    comm.all_gather(whole[rank()], whole)
    expect(whole, everyones("a", n))
    whole = mine("b", 3 * n).reshape(3, n)
    comm.reduce_scatter(whole, whole[rank()])
    expect(whole[rank()], total("b", 3 * n).reshape(3, n)[rank()])
    comm.all_to_all(whole := mine("c", 3 * n))
    expect(whole, everyones("c", 3 * n).reshape(3, 3, n)[:, rank()])


@pytest.mark.parametrize("dtype", [np.int16, np.complex64])
@on_bare_ranks()
def test_the_uneven_collectives(dtype):
    comm, counts, root = connect(), np.array([4, 0, 7]), 2
    blocks = [values("a", peer, count, dtype) for peer, count in enumerate(counts)]
    own, packed = blocks[rank()], np.concatenate(blocks)

    comm.all_gatherv(own, out := poisoned(11, dtype), counts)
    expect(out, packed)
    comm.gatherv(own, out := poisoned(13, dtype), counts, root, offsets=[9, 0, 1])
    if rank() == root:
        expect(out, np.concatenate([poisoned(1, dtype), blocks[2], poisoned(1, dtype), blocks[0]]))
    source = (packed, counts) if rank() == root else (None, None)
    comm.scatterv(source[0], out := poisoned(len(own), dtype), source[1], root)
    expect(out, own)
    comm.reduce_scatterv(mine("b", 11, dtype), out := poisoned(len(own), dtype), counts)
    expect(out, np.split(total("b", 11).astype(dtype), [4, 4])[rank()])

    def block(sender, receiver):
        return values(f"to {receiver}", sender, sender + 2 * receiver, dtype)

    sent = [block(rank(), peer) for peer in range(3)]
    due = [block(peer, rank()) for peer in range(3)]
    out = poisoned(sum(map(len, due)), dtype)
    comm.all_to_allv(np.concatenate(sent), out, [*map(len, sent)], [*map(len, due)])
    expect(out, np.concatenate(due))


@on_bare_ranks(2)
def test_every_type_and_operator():
    comm = connect()
    for dtype in [*"bBhHiIlLqQefdFD?", ml_dtypes.bfloat16]:
        for wrap in [np.asarray] if dtype is ml_dtypes.bfloat16 else [np.asarray, OnlyDLPack]:
            # Signed and unsigned types differ in the order of these, and floats in their sum.
            first, second = np.array([[-1, 2, 0], [3, -7, 0]]).astype(dtype)
            own = (first, second)[rank()]
            comm.all_reduce(wrap(data := own.copy()))
            expect(data, first + second)
            if own.dtype.kind != "c":
                comm.all_reduce(wrap(data := own.copy()), op="max")
                expect(data, np.maximum(first, second))
    for dtype in (ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2):
        comm.all_reduce(data := np.array([[1, -2], [2, 8]], dtype)[rank()])
        assert data.tolist() == [3, 6]

    first, second = everyones("a", 9, np.int64) * 2
    for op, expected in {
        "product": first * second,
        "min": np.minimum(first, second),
        "average": (first + second) // 2,
        "bit_and": first & second,
        "bit_or": first | second,
        "bit_xor": first ^ second,
    }.items():
        comm.all_reduce(data := mine("a", 9, np.int64) * 2, op=op)
        expect(data, expected)
    comm.all_reduce(data := mine("a", 9, np.int64) * 2, op="premul_sum", scale=rank() + 2)
    expect(data, 2 * first + 3 * second)


@on_bare_ranks(2)
def test_arrays_of_the_standard_library_are_written_where_they_lie():
    comm, own = connect(), [rank() + 1, 10 * rank()]
    for data in (array.array("d", own), (ctypes.c_int32 * 2)(*own), bytearray(own)):
        comm.all_reduce(data)
        assert list(data) == [3, 10]
    comm.all_gather(b"ab" if rank() else b"cd", out := bytearray(4))
    assert out == b"cdab"
    comm.all_reduce(scalar := np.array(rank() + 1.5))
    assert scalar == 4
    comm.all_reduce(np.empty((0, 3)))


@on_bare_ranks(2)
def test_a_wire_format_narrows_each_reduction_that_takes_one():
    comm, n = connect(), 4096
    both = np.random.default_rng(0).standard_normal((2, n), np.float32)
    exact, half = both.sum(0), slice(rank() * n // 2, (rank() + 1) * n // 2)
    for wire, least, most in [("exact", 0, 0), ("int8", 1e-4, 0.1), ("int4", 0.1, 1.5)]:
        comm.all_reduce(both[rank()], out=(out := poisoned(n)), wire=wire)
        assert least <= abs(out - exact).max() <= most
        comm.reduce_scatter(both[rank()], out := poisoned(n // 2), wire=wire)
        assert least <= abs(out - exact[half]).max() <= most
        comm.reduce_scatterv(both[rank()], out := poisoned(n // 2), [n // 2] * 2, wire=wire)
        assert least <= abs(out - exact[half]).max() <= most


@on_bare_ranks(2)
def test_mappable_arrays():
    comm, n = connect(), 300_000
    data = ringlet.empty((2, n), np.float32)[1]  # the view alone keeps the memory
    gc.collect()
    data[:] = mine("a", n)
    comm.all_reduce(data)
    expect(data, total("a", n))
    assert bytes(ringlet.allocate(5)) == bytes(5)
    assert ringlet.empty(0).shape == (0,)
    assert ringlet.empty(()).shape == ()
    with refused("negative"):
        ringlet.empty((2, -1))
    with refused("Python objects"):
        ringlet.empty(2, object)


@on_bare_ranks(4)
def test_split_shrink_and_grow():
    comm = connect()
    assert (comm.rank, comm.size, comm.host_index(3)) == (rank(), size(), 0)
    part = comm.split(None if rank() == 1 else 7, key=-rank())
    if rank() == 1:
        assert part is None
        larger = ringlet.Communicator(shared_id("more"), 3, 4)
    else:
        part.all_gather(np.array([rank()]), order := np.zeros(3, int))
        assert order.tolist() == [3, 2, 0]
        smaller = comm.shrink([1])
        larger = smaller.grow(shared_id("more") if rank() == 0 else None, 4)
    larger.all_gather(np.array([rank()]), order := np.zeros(4, int))
    assert order.tolist() == [0, 2, 3, 1]


def read_only(data):
    data.flags.writeable = False
    return data


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack])
def test_an_unsuitable_array_is_refused_by_name(alone, wrap):
    good = np.zeros(4, np.float32)
    for bad, fault in [
        (np.zeros(8, np.float32)[::2], "is strided"),
        (np.zeros(4, np.float32)[::-1], "is strided"),
        (np.zeros((2, 2), np.float32).T, "is strided or transposed"),
        (read_only(np.zeros(4, np.float32)), "is read-only"),
        (np.frombuffer(bytearray(17), np.float32, 4, 1), "is not aligned"),
    ]:
        with refused(f"^array {fault}"):
            alone.all_reduce(wrap(bad))
        with refused(f"^out {fault}"):
            alone.all_reduce(good, out=wrap(bad))
    for dtype in (">f4", object, "datetime64[s]", "U1", "f4,f4", np.longdouble):
        with refused("^array (has elements of|cannot be shared)"):
            alone.all_reduce(wrap(np.zeros(4, dtype)))
    alone.all_reduce(wrap(read_only(np.arange(4, dtype=np.float32))), out=good)
    assert good.tolist() == [0, 1, 2, 3]


def test_old_dlpack_is_only_read_since_it_cannot_say_what_is_immutable(alone):
    alone.all_reduce(OldDLPack(np.arange(3.0)), out=(out := np.zeros(3)))
    assert out.tolist() == [0, 1, 2]
    with refused("array is read-only"):
        alone.all_reduce(OldDLPack(out))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("all_reduce(a, op='add')", "op is 'add', which is none of sum, product"),
        ("all_reduce(a, op='bit_or')", "bit_or"),
        ("all_reduce(a, scale=2)", "only op=.premul_sum. takes one"),
        ("all_reduce(a, op='premul_sum')", "scale is None"),
        ("all_reduce(a.astype(complex), op='min')", "complex numbers do not have"),
        ("all_reduce(a, wire='int3')", "wire is 'int3', which is none of exact, bf16"),
        ("all_reduce(a, wire='int8', op='max')", "not the max of float32"),
        ("all_reduce(a.astype(int), wire='int8')", "not the sum of int64"),
        ("all_reduce(a, out=a[:3].copy())", "out has 3 elements, but needs 4"),
        ("all_reduce(a, out=a.astype(float))", "array is float32, but out is float64"),
        ("all_reduce(a[:3], out=a[1:])", "overlap"),
        ("all_reduce(a, timeout=0)", "timeout is 0"),
        ("all_reduce(a, timeout=float('nan'))", "timeout is nan"),
        ("all_reduce(a, label=3)", "label is 3"),
        ("all_reduce(a, label='a\\0b')", "label has a null"),
        ("all_reduce(a, stream=0)", "host memory, where a stream has no meaning"),
        ("all_reduce(a, stream='fast')", "stream is 'fast'"),
        ("broadcast(a, 1)", "root is 1, but must be a whole number, from 0 to 0"),
        ("broadcast(a, 0.0)", "root is 0.0"),
        ("all_gather(a, np.zeros(5, 'f'))", "out has 5 elements, but needs 4"),
        ("reduce_scatter(a, np.zeros(5, 'f'))", "array has 4 elements, but needs 5"),
        ("all_gatherv(a, a.copy(), [4, 0])", "counts has 2 entries"),
        ("all_gatherv(a, a.copy(), [-4])", "an entry in counts is -4"),
        ("gatherv(a, a.copy(), None)", "counts is None"),
        ("all_gatherv(a, a.copy(), [4], offsets=[1])", "the block of rank 0 ends at 5"),
        ("all_gatherv(a[:3], a.copy(), [4])", "array has 3 elements, but needs 4"),
        ("all_to_allv(a, a.copy(), [4], [3])", "out has 4 elements, but needs 3"),
        ("send(a, 0, tag=-1)", "tag is -1"),
        ("recv(a, -1)", "peer is -1"),
        ("split(-1)", "color is -1"),
        ("split(0, settings={'RINGLET_ALGO': 'best'})", "RINGLET_ALGO"),
        ("grow(b'short', 2)", "id has 5 bytes"),
        ("host_index(1)", "rank is 1"),
    ],
)
def test_a_bad_argument_is_refused_and_does_no_harm(alone, call, cause):
    with refused(cause) as caught:
        eval(f"comm.{call}", {"comm": alone, "a": np.zeros(4, np.float32), "np": np})
    assert isinstance(caught.value, ValueError)
    assert caught.value.ranks == ()
    alone.barrier()


def test_what_is_no_array_is_a_type_error(alone):
    with refused("array is a list, which has neither the buffer protocol nor DLPack", TypeError):
        alone.all_reduce([1.0])


def test_the_manuals_first_program_needs_no_pytorch_and_no_compiler():
    program = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)[1]
    code = f"import sys; sys.modules['torch'] = None\n{program}"
    launcher = ["-m", "ringlet", "run", "-n", "2", sys.executable]
    result = python(*launcher, "-c", code, CXX="no-such-compiler")
    assert result.stdout == "[1. 3. 5. 7.]\n"

"""The checks that the package adds to `ringlet doctor`."""

import re

import torch

from ranks import python


def findings(*arguments, **environment):
    text = python(*arguments, "doctor", **environment).stdout
    return dict(re.findall(r"^(\w+) +(.*(?:\n +.*)*)", text, re.M))


def test_all_is_well():
    found = findings("-m", "ringlet")
    for name in ("shm", "arrays", "compiler", "cache"):
        assert found[name].startswith("works"), found
    assert found["pytorch"].startswith(f"works: PyTorch {torch.__version__}, with the backend in")


def test_a_backend_that_cannot_be_built_is_reported_with_the_cause(tmp_path):
    found = findings("-m", "ringlet", CXX="no-such-compiler", RINGLET_CACHE_DIR=str(tmp_path))
    assert found["cache"] == f"works: {tmp_path}"
    for name in ("compiler", "pytorch"):
        assert re.match(r"does not work: .*CXX=no-such-compiler is not found", found[name])


def test_no_pytorch_an_old_compiler_and_an_unwritable_cache(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "old").write_text('#!/bin/sh\nexec c++ "$@" -std=c++17\n')
    (tmp_path / "old").chmod(0o755)
    code = "import sys; sys.modules['torch'] = None; from ringlet.__main__ import main; main()"
    cache = str(tmp_path / "file/cache")
    found = findings("-c", code, CXX=str(tmp_path / "old"), RINGLET_CACHE_DIR=cache)
    assert found["arrays"].startswith("works")
    assert re.match(r"(?s)does not work: .*integral", found["compiler"])
    assert re.match(r"does not work: .*cannot write to its cache", found["cache"])
    assert found["pytorch"].startswith("is not installed")

"""Compiling on first use, and the cache. A tiny source stands in for the backend's."""

import ctypes
import dataclasses
import os
import signal
import tempfile
import time

import pytest
import torch

from ranks import announce, await_event, on_ranks, rank
from ringlet import _build, _cache, _extension


@pytest.fixture
def cache(tmp_path, monkeypatch):
    folder = tmp_path / "a cache [with] spaces"
    monkeypatch.setenv("RINGLET_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def recipe(tmp_path):
    sources = tmp_path / "sources with spaces"
    sources.mkdir()
    (sources / "module.cpp").write_text(
        '#include "ringlet/ringlet.h"\n'
        'extern "C" RINGLET_API int width() { return ringlet_type_size(RINGLET_FLOAT64); }\n'
    )
    return dataclasses.replace(_build.Recipe.for_running_pytorch(), sources=sources)


@pytest.fixture
def unwritable(tmp_path):
    """Below a file, because permissions do not stop root."""
    (tmp_path / "file").touch()
    return tmp_path / "file" / "cache"


def provide(recipe):
    return _cache.provide(recipe.file_name(), recipe.build)


def write(path):
    path.write_text("whole")


def test_compiles_once_and_says_so(cache, recipe, capsys, monkeypatch):
    path = provide(recipe)
    assert path.parent == cache
    assert ctypes.CDLL(str(path)).width() == 8
    assert "compiling the backend" in capsys.readouterr().err
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert provide(recipe) == path
    assert capsys.readouterr().err == ""


def test_the_name_follows_pytorch_and_the_sources(recipe, tmp_path):
    (tmp_path / "other.so").write_text("another build")
    names = [
        recipe.file_name(),
        dataclasses.replace(recipe, pytorch_version="9.9.9").file_name(),
        dataclasses.replace(recipe, pytorch_libraries=(tmp_path / "other.so",)).file_name(),
    ]
    (recipe.sources / "added.hpp").touch()
    names.append(recipe.file_name())
    assert len(set(names)) == 4
    assert dataclasses.replace(recipe, include_dirs=()).file_name() == names[-1]


def test_cxx_may_be_a_command_with_arguments(cache, recipe, monkeypatch):
    (recipe.sources / "module.cpp").write_text(
        '#include "ringlet/ringlet.h"\nextern "C" RINGLET_API int answer() { return ANSWER; }\n'
    )
    monkeypatch.setenv("CXX", "env c++ -DANSWER=42")
    assert ctypes.CDLL(str(provide(recipe))).answer() == 42


def test_the_full_headers_are_tried_when_the_slim_ones_fail(cache, recipe):
    (recipe.sources / "slim/ringlet").mkdir(parents=True)
    (recipe.sources / "slim/ringlet/ringlet.h").write_text("#error too slim\n")
    assert ctypes.CDLL(str(provide(recipe))).width() == 8


def test_a_failed_compile_shows_why_and_publishes_nothing(cache, recipe):
    (recipe.sources / "module.cpp").write_text("#error the reason\n")
    with pytest.raises(RuntimeError, match=r"(?s)cannot compile.*the reason"):
        provide(recipe)
    assert [path.suffix for path in cache.iterdir()] == [".lock"]


def test_missing_tools_are_named(cache, recipe, monkeypatch):
    with pytest.raises(RuntimeError, match=r"Python\.h.*python3-dev"):
        provide(dataclasses.replace(recipe, include_dirs=()))
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(RuntimeError, match="CXX=no-such-compiler is not found"):
        provide(recipe)
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(cache))
    with pytest.raises(RuntimeError, match=r"needs a C\+\+20 compiler"):
        provide(recipe)


def test_an_old_pytorch_is_refused(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1+cpu")
    with pytest.raises(RuntimeError, match=r"2\.11 or newer, but this is 2\.9\.1"):
        _build.Recipe.for_running_pytorch()


def test_a_backend_in_the_wheel_needs_no_compiler_and_no_cache(
    cache, recipe, tmp_path, monkeypatch
):
    monkeypatch.setattr(_extension, "COMPILED_BACKENDS", tmp_path)
    monkeypatch.setenv("CXX", "no-such-compiler")
    carried = dataclasses.replace(recipe, pytorch_version="2.99.0+cu130")
    write(tmp_path / carried.file_name())
    assert _extension.provide(carried) == tmp_path / carried.file_name()
    assert not cache.exists()
    with pytest.raises(RuntimeError, match=r"(?s)CXX=no-such.*builds of PyTorch: 2\.99\.0\+cu130"):
        _extension.provide(recipe)
    monkeypatch.delenv("CXX")
    assert _extension.provide(recipe).parent == cache


def test_a_damaged_file_is_named(cache, monkeypatch):
    monkeypatch.setattr(_extension, "COMPILED_BACKENDS", cache / "none")
    _cache.provide(_build.Recipe.for_running_pytorch().file_name(), write)
    with pytest.raises(RuntimeError, match=r"Delete .*spaces/backend-torch"):
        _extension._build_and_import()


def test_an_unwritable_chosen_cache_is_an_error(unwritable, monkeypatch):
    monkeypatch.setenv("RINGLET_CACHE_DIR", str(unwritable))
    with pytest.raises(RuntimeError, match=r"cannot write to its cache .*RINGLET_CACHE_DIR"):
        _cache.provide("name", write)


def test_the_default_cache_and_its_private_fallback(tmp_path, unwritable, monkeypatch, capsys):
    monkeypatch.delenv("RINGLET_CACHE_DIR", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert _cache.provide("name", write) == tmp_path / "ringlet/name"
    monkeypatch.setenv("XDG_CACHE_HOME", str(unwritable))
    fallback = tmp_path / f"ringlet-{os.getuid()}"
    assert _cache.provide("name", write) == fallback / "name"
    assert f"using {fallback}" in capsys.readouterr().err
    fallback.chmod(0o777)
    with pytest.raises(RuntimeError, match="cannot write to its cache"):
        _cache.provide("name", write)


@on_ranks(4, join=False, dying=[0])
def test_one_rank_takes_over_from_a_killed_builder(cache):
    os.environ["RINGLET_CACHE_DIR"] = str(cache)

    def die(path):
        path.write_text("half")
        announce("building")
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)

    def build(path):
        (cache.parent / "one builder").touch(exist_ok=False)
        path.write_text("half")
        time.sleep(0.1)
        write(path)

    if rank() != 0:
        await_event("building")
    assert _cache.provide("name", build if rank() else die).read_text() == "whole"
    assert sorted(path.name for path in cache.iterdir()) == ["name", "name.lock"]

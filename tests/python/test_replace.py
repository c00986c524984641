"""RINGLET_REPLACE: programs that know nothing of Ringlet."""

import importlib.metadata
import importlib.util
import json
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from forked import Job, run_jobs
from ranks import ROOT, join_as, on_ranks, python
from ringlet._names import replaced_names
from values import expect_same

HERE = Path(__file__).parent

ASK = """
import json, torch, torch.distributed as dist
dist.init_process_group("gloo")
report = {}
for asked in ["gloo", "nccl", "cpu:gloo,cuda:nccl", None]:
    group = dist.new_group(backend=asked)
    dist.all_reduce(tensor := torch.tensor([dist.get_rank() + 1, 5]), group=group)
    assert tensor.tolist() == [3, 10]
    dist.monitored_barrier(group)
    report[str(asked)] = dist.get_backend(group), group._get_backend(torch.device("cpu")).name()
if dist.get_rank() == 0:
    print(json.dumps(report))
"""


def launcher(replace):
    return ["-m", "ringlet", "run", "-n", "2", "--replace", replace, sys.executable]


def test_every_way_to_ask_gets_ringlet_under_the_name_that_was_asked_for():
    assert json.loads(python(*launcher("gloo,nccl"), "-c", ASK).stdout) == {
        "gloo": ["gloo", "ringlet"],
        "nccl": ["nccl", "ringlet"],
        "cpu:gloo,cuda:nccl": ["cpu:gloo,cuda:nccl", "ringlet"],
        "None": ["gloo", "ringlet"],
    }


@on_ranks(1, join=False)
def test_only_what_is_named_is_replaced():
    join_as("cpu:gloo,cuda:nccl", RINGLET_REPLACE="nccl")
    backends = [dist.group.WORLD._get_backend(torch.device(each)) for each in ("cpu", "cuda")]
    assert [backend.name() for backend in backends] == ["gloo", "ringlet"]


@on_ranks(1, join=False)
def test_each_of_pytorchs_backends_for_nccl_is_replaced():
    join_as("nccl")
    offered = importlib.metadata.entry_points(group="torch.distributed.backends").names
    for name in {"nccl", "nccl2", "nccl-lazy"} & {"nccl", *offered}:
        group = dist.new_group(backend=name)
        assert group._get_backend(torch.device("cuda")).name() == "ringlet"
        assert dist.get_backend(group) == name


def test_the_setting_is_read_as_people_type_it(monkeypatch):
    both = {"gloo", "nccl"}
    for text, names in {
        " 'NCCL; gloo'": both,
        "ON": both,
        "gloo,": {"gloo"},
        "none": set(),
    }.items():
        monkeypatch.setenv("RINGLET_REPLACE", text)
        assert replaced_names() == names
    monkeypatch.setenv("RINGLET_REPLACE", "glo")
    with pytest.raises(ValueError, match="RINGLET_REPLACE is 'glo'"):
        replaced_names()


@pytest.mark.parametrize("framework", ["accelerate", "lightning"])
def test_a_framework_learns_the_same_as_over_gloo(framework, tmp_path):
    if not importlib.util.find_spec(framework):
        pytest.skip(f"needs the package {framework}")
    script, ways = HERE / f"unchanged/{framework}_script.py", ("gloo", "none")
    run_jobs(jobs=[Job(script, (tmp_path / replace,), replace) for replace in ways])
    (ours, *values), (theirs, *expected) = (torch.load(tmp_path / replace) for replace in ways)
    assert (ours, theirs) == ("ringlet", "gloo")
    expect_same(values, expected)


def test_a_part_of_pytorchs_own_suite():
    output = python(ROOT / "scripts/pytorch-suite", "--quick").stdout
    assert "Ringlet fails 0 that it should pass" in output

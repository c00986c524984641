"""Runs the programs under "Recipes" in docs/pytorch.md, over Ringlet and over Gloo."""

import importlib.util
import os
import re
import sys

import pytest
import torch
import torch.distributed as dist
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from forked import Job, as_main, run_jobs
from ranks import ROOT, rank
from values import expect_same

SECTION = (ROOT / "docs/pytorch.md").read_text().partition("\n## Recipes\n")[2].split("\n## ")[0]
RECIPES = dict(re.findall(r"^### ([^\n]+)\n.*?^```python\n(.*?)^```", SECTION, re.M | re.S))


def local(tensor):
    """This rank's share, under DeepSpeed's stage 3 and as a DTensor."""
    tensor = getattr(tensor, "ds_tensor", tensor).detach()
    return (tensor.to_local() if hasattr(tensor, "to_local") else tensor).flatten().clone()


def run_and_save(program):
    """Saves the backend's name, whether an optimizer changed a weight, and `model`'s weights."""
    os.chdir(program.parent)
    if deepspeed := sys.modules.get("deepspeed"):
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # spares a minute's compile
    first_weights = []

    def look(optimizer, *_):
        first_weights.append(local(optimizer.param_groups[0]["params"][0]))

    register_optimizer_step_pre_hook(look)
    register_optimizer_step_post_hook(look)
    model = as_main(program)["model"]
    backend = dist.group.WORLD._get_backend(torch.device("cpu")).name()
    changed = not torch.equal(first_weights[0], first_weights[-1])
    weights = torch.cat([local(each) for each in model.parameters()])
    torch.save((backend, changed, weights), f"{program}.{rank()}")
    dist.barrier()
    dist.destroy_process_group()


def expect_gloos_weights(recipes, folder):
    programs = []
    for index, recipe in enumerate(recipes):
        for backend in ("ringlet", "gloo"):
            programs.append(folder / f"{index}-{backend}.py")
            programs[-1].write_text(recipe.replace('"ringlet"', f'"{backend}"'))
    run_jobs(jobs=[Job(program, run=run_and_save) for program in programs])
    for ours, theirs in zip(programs[::2], programs[1::2], strict=True):
        for each in range(2):
            (name, changed, weights), (other, _, expected) = (
                torch.load(f"{program}.{each}") for program in (ours, theirs)
            )
            assert (name, other, changed) == ("ringlet", "gloo", True)
            expect_same(weights, expected)


def test_each_recipe_has_a_test():
    assert list(RECIPES) == [
        "Hugging Face's Trainer",
        "DeepSpeed",
        "Pipelining",
        "Tensor parallelism",
    ]


@pytest.mark.skipif(not importlib.util.find_spec("transformers"), reason="needs transformers")
def test_the_trainer(tmp_path):
    expect_gloos_weights([RECIPES["Hugging Face's Trainer"]], tmp_path)


@pytest.mark.skipif(not importlib.util.find_spec("deepspeed"), reason="needs deepspeed")
def test_deepspeed(tmp_path):
    before, after = RECIPES["DeepSpeed"].split('"stage": 3')
    expect_gloos_weights([f'{before}"stage": {stage}{after}' for stage in (1, 2, 3)], tmp_path)


def test_pipelining_and_tensor_parallelism(tmp_path):
    expect_gloos_weights([RECIPES["Pipelining"], RECIPES["Tensor parallelism"]], tmp_path)

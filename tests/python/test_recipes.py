"""Runs the programs under "Recipes" in docs/pytorch.md, over Ringlet and over Gloo."""

import importlib.util
import re
from pathlib import Path

import pytest
import torch

from ranks import ROOT, python
from values import expect_same

SECTION = (ROOT / "docs/pytorch.md").read_text().partition("\n## Recipes\n")[2].split("\n## ")[0]
RECIPES = dict(re.findall(r"^### ([^\n]+)\n.*?^```python\n(.*?)^```", SECTION, re.M | re.S))
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


def expect_gloos_weights(recipes, folder):
    programs = []
    for index, recipe in enumerate(recipes):
        for backend in ("ringlet", "gloo"):
            programs.append(folder / f"{index}-{backend}.py")
            programs[-1].write_text(recipe.replace('"ringlet"', f'"{backend}"'))
    runner = Path(__file__).with_name("run_recipes.py")
    python(runner, *programs, **OFFLINE)
    for ours, theirs in zip(programs[::2], programs[1::2], strict=True):
        for rank in range(2):
            (name, changed, weights), (_, _, expected) = (
                torch.load(f"{program}.{rank}") for program in (ours, theirs)
            )
            assert (name, changed) == ("ringlet", True)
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

"""The transformer of 25 million parameters that elastic_steps.py and elastic_recovery.py train."""

import torch
from torch import nn

WORDS, WIDTH, LAYERS = 6000, 512, 6


def make() -> tuple[nn.Module, torch.optim.Optimizer]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    layers = (nn.TransformerEncoderLayer(WIDTH, 8, batch_first=True) for _ in range(LAYERS))
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *layers, nn.Linear(WIDTH, WORDS))
    return model, torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)


def loss_of(model: nn.Module, tokens: int) -> torch.Tensor:
    words = torch.randint(WORDS, (1, tokens))
    return nn.functional.cross_entropy(model(words)[0], words[0])

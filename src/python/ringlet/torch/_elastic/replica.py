"""What every member holds a copy of: the model, the optimizer and their companions."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from ringlet.torch._ddp import DistributedDataParallel

_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_OWN_KEYS = {"model", "optimizer", "scheduler", "steps_done", "seed"}


@dataclasses.dataclass
class Replica:
    model: nn.Module
    optimizer: torch.optim.Optimizer
    scheduler: Any
    extra_state: Mapping[str, Any]
    shards: int
    reproducible: bool
    steps_done: int = 0
    seed: int = dataclasses.field(default_factory=torch.initial_seed)

    def __post_init__(self) -> None:
        self._check_arguments()
        optional = {} if self.scheduler is None else {"scheduler": self.scheduler}
        self.parts = {
            "model": self.model,
            "optimizer": self.optimizer,
            **optional,
            **self.extra_state,
        }
        for name, part in self.parts.items():
            if not (hasattr(part, "state_dict") and hasattr(part, "load_state_dict")):
                raise TypeError(f"{name} is {part!r}, which lacks state_dict or load_state_dict")
        gpus = {each.device for each in self.trained().values()} - {torch.device("cpu")}
        if len(gpus) > 1 or any(each.type != "cuda" for each in gpus):
            names = ", ".join(sorted(map(str, gpus)))
            raise ValueError(f"the model is on {names}, but must be on the CPU or on one GPU")
        self.gpu = next(iter(gpus), None)

    def trained(self) -> dict[str, torch.Tensor]:
        """The parameters that need a gradient now. A program may freeze others between steps."""
        named = {name: each for name, each in self.model.named_parameters() if each.requires_grad}
        if not named:
            raise ValueError("the model has no parameter that requires a gradient")
        for name, each in named.items():
            if nn.parameter.is_lazy(each):
                raise ValueError(f"{name} is lazy; run the model once, so that it has a shape")
            if each.dtype not in _TYPES or each.layout != torch.strided:
                raise ValueError(f"{name} is {each.dtype}, but must be a dense, real float")
        known = set(map(id, self.model.parameters()))
        for group in self.optimizer.param_groups:
            if not known.issuperset(map(id, group["params"])):
                raise ValueError(
                    "the optimizer has a parameter that the model lacks, and whose gradient would "
                    "not be averaged; put all modules in one nn.ModuleList"
                )
        return named

    def position_of(self, shard: int) -> int:
        """Numbers the job's seeds. The update has the one after a step's last shard."""
        return self.steps_done * (self.shards + 1) + shard

    def description(self) -> dict[str, str]:
        """What must be equal on all members."""
        described = {
            "shards": str(self.shards),
            "reproducible": str(self.reproducible),
            "the state": ", ".join(sorted(self.parts)),
            "the optimizer": type(self.optimizer).__name__,
        }
        for name, each in self.model.named_parameters():
            described[name] = f"{each.dtype}{list(each.shape)} on {each.device.type}"
        if self.reproducible:
            described["PyTorch's version"] = str(torch.__version__)
            if self.gpu:
                described["the GPU's capability"] = str(torch.cuda.get_device_capability(self.gpu))
            else:
                described["the number of threads"] = str(torch.get_num_threads())
                described["the instruction set"] = torch.backends.cpu.get_cpu_capability()
        return described

    def state_dict(self) -> dict[str, Any]:
        state = {name: part.state_dict() for name, part in self.parts.items()}
        return state | {"steps_done": self.steps_done, "seed": self.seed}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        expected = {*self.parts, "steps_done", "seed"}
        if set(state) != expected:
            raise ValueError(
                f"the state has {sorted(state)}, but this job's has {sorted(expected)}"
            )
        for name, part in self.parts.items():
            part.load_state_dict(state[name])
        self.steps_done, self.seed = int(state["steps_done"]), int(state["seed"])

    def snapshot(self) -> Any:
        """For another member. It also says what is frozen, which no state_dict does."""
        return self.state_dict(), [each.requires_grad for each in self.model.parameters()]

    def restore(self, snapshot: Any) -> None:
        state, flags = snapshot
        self.load_state_dict(state)
        for parameter, flag in zip(self.model.parameters(), flags, strict=True):
            parameter.requires_grad_(flag)

    def _check_arguments(self) -> None:
        if not isinstance(self.model, nn.Module):
            raise TypeError(f"model is {self.model!r}, but must be a torch.nn.Module")
        if isinstance(self.model, (DistributedDataParallel, nn.parallel.DistributedDataParallel)):
            raise TypeError("model is a DistributedDataParallel; pass the module inside it")
        if not isinstance(self.optimizer, torch.optim.Optimizer):
            raise TypeError(f"optimizer is {self.optimizer!r}, but must be a torch.optim.Optimizer")
        if isinstance(self.optimizer, torch.optim.LBFGS):
            raise TypeError("the optimizer is LBFGS, which needs a closure that a step cannot give")
        if type(self.shards) is not int or self.shards < 1:
            raise ValueError(f"shards is {self.shards!r}, but must be a whole number from 1")
        if not isinstance(self.reproducible, bool):
            raise TypeError(f"reproducible is {self.reproducible!r}, but must be True or False")
        if isinstance(self.scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            raise TypeError(
                "the scheduler is a ReduceLROnPlateau, which needs a metric; put it in "
                "extra_state, and step it yourself"
            )
        if self.scheduler is not None and not hasattr(self.scheduler, "step"):
            raise TypeError(f"scheduler is {self.scheduler!r}, which has no step()")
        if not isinstance(self.extra_state, Mapping):
            raise TypeError(f"extra_state is {self.extra_state!r}, but must map names to objects")
        if taken := _OWN_KEYS & self.extra_state.keys():
            raise ValueError(f"extra_state has the name {min(taken)!r}, which the job itself uses")


def require_same(first: dict[str, str], other: dict[str, str], names: tuple[str, str]) -> None:
    for key in first | other:
        if first.get(key) != other.get(key):
            raise ValueError(
                f"{key} is {first.get(key, 'missing')} {names[0]}, but "
                f"{other.get(key, 'missing')} {names[1]}"
            )
    if list(first) != list(other):
        raise ValueError(f"the parameters have one order {names[0]}, and another {names[1]}")

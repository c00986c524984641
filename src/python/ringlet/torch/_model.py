"""Checks a model as it is wrapped, and that its parameters stay the ones that were wrapped."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn


def unsupported(what: str) -> NotImplementedError:
    return NotImplementedError(
        f"Ringlet's DistributedDataParallel lacks {what}; use PyTorch's own "
        'torch.nn.parallel.DistributedDataParallel over the "ringlet" backend'
    )


def replicated(module: nn.Module, named: Iterator[tuple[str, Any]]) -> dict[str, torch.Tensor]:
    """Leaves out the tensors that the module keeps to each rank."""
    ignored = getattr(module, "_ddp_params_and_buffers_to_ignore", ())
    return {key: tensor for key, tensor in named if key not in ignored}


def trained(module: nn.Module) -> dict[str, torch.Tensor]:
    parameters = replicated(module, module.named_parameters())
    return {key: parameter for key, parameter in parameters.items() if parameter.requires_grad}


def check_model(module: nn.Module, device_ids: Sequence[Any] | None) -> torch.device:
    """Gives its device."""
    parameters = trained(module)
    if not parameters:
        raise ValueError("the model has no parameter that requires a gradient")
    for key, part in module.named_modules():
        if isinstance(part, nn.Embedding | nn.EmbeddingBag) and part.sparse:
            raise unsupported(f"sparse gradients, which {key or 'the model'} has")
    first, device = next((key, tensor.device) for key, tensor in parameters.items())
    for key, parameter in parameters.items():
        if nn.parameter.is_lazy(parameter):
            raise ValueError(f"{key} has no shape yet; run a forward pass before wrapping")
        if hasattr(parameter, "placements"):
            raise unsupported(f"DTensor parameters, such as {key}")
        if parameter.device != device:
            raise unsupported(
                f"several devices: {first} is on {device}, {key} on {parameter.device}"
            )
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"the model is on {device}, but must be on the CPU or a CUDA device")
    for named in device_ids or ():
        wanted = torch.device("cuda", named) if isinstance(named, int) else torch.device(named)
        if wanted.type != device.type or wanted.index not in (None, device.index):
            raise ValueError(f"device_ids names {wanted}, but the model is on {device}")
    return device


def describe(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def gradient_type(parameter: torch.Tensor) -> torch.dtype:
    return getattr(parameter, "grad_dtype", None) or parameter.dtype


def _form(parameter: torch.Tensor) -> tuple[object, ...]:
    """torch.utils.swap_tensors keeps a parameter's Python object, but changes its _cdata."""
    kinds = parameter.dtype, gradient_type(parameter) if parameter.is_leaf else None
    return parameter._cdata, kinds, parameter.shape, parameter.device


def _describe_fully(parameter: torch.Tensor) -> str:
    text, kind = f"{describe(parameter)} on {parameter.device}", gradient_type(parameter)
    return text if kind == parameter.dtype else f"{text} with gradients of {kind}"


class Inventory:
    """The parameters that required a gradient when the model was wrapped."""

    def __init__(self, module: nn.Module) -> None:
        self.parameters = trained(module)
        self._forms = {id(each): _form(each) for each in self.parameters.values()}
        self._described = {id(each): _describe_fully(each) for each in self.parameters.values()}
        self._frozen = {key for key, each in module.named_parameters() if not each.requires_grad}

    def inspect(self, module: nn.Module) -> bool:
        """Raises if a gradient would not be averaged. Tells whether a module has backward hooks."""
        forms, hooked, changed = self._forms, False, False
        for part in module.modules():
            hooked = hooked or bool(part._backward_hooks or part._backward_pre_hooks)
            for each in part._parameters.values():
                if each is not None and each.requires_grad and forms.get(id(each)) != _form(each):
                    changed = True
        if changed:
            for key, parameter in trained(module).items():
                # torch.func.functional_call swaps in plain tensors for the length of a call.
                if isinstance(parameter, nn.Parameter) and (how := self._change(key, parameter)):
                    raise RuntimeError(f"{key} {how} the model was wrapped; wrap it again")
        return hooked

    def _change(self, key: str, parameter: torch.Tensor) -> str | None:
        if self._forms.get(id(parameter)) == _form(parameter):
            return None
        now = _describe_fully(parameter)
        if (before := self._described.get(id(parameter), now)) != now:
            return f"is {now}, but was {before} when"
        if key in self._frozen:
            return "was frozen when"
        return "has been replaced since" if key in self.parameters else "has been added since"

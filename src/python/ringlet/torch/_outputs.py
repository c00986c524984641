"""Finds the tensors in what a forward pass returns, and the parameters that they depend on."""

import types
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

# What these refer to is no part of a result.
_OPAQUE = (nn.Module, type, types.ModuleType, types.FunctionType, str, bytes, int, float)
_DEEPEST = 8


def tensors_in(result: object) -> list[torch.Tensor]:
    """Those that require a gradient, in containers and in the attributes of any object."""
    found, level, seen = [], [result], {}
    for _ in range(_DEEPEST):
        below = []
        for value in level:
            if isinstance(value, torch.Tensor):
                if value.requires_grad:
                    found.append(value)
            elif value is not None and not isinstance(value, _OPAQUE) and id(value) not in seen:
                seen[id(value)] = value
                below += _members(value)
        level = below
    return found


def _members(value: Any) -> list[object]:
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.values())
    slots = [name for each in type(value).__mro__ for name in getattr(each, "__slots__", ())]
    return [*getattr(value, "__dict__", {}).values(), *(getattr(value, n, None) for n in slots)]


def last_nodes(outputs: list[torch.Tensor]) -> set[Any]:
    """Changing a view in place takes its node out of the graph, but not its base's node."""
    tensors = [*outputs, *(each._base for each in outputs if each._base is not None)]
    return {each.grad_fn for each in tensors} - {None}


def leaves_of(outputs: list[torch.Tensor]) -> set[int]:
    """Their ids."""
    leaves = {id(output) for output in outputs}
    seen = last_nodes(outputs)
    pending = list(seen)
    while pending:
        node = pending.pop()
        if hasattr(node, "variable"):
            leaves.add(id(node.variable))
        following = {each for each, _ in node.next_functions if each is not None} - seen
        seen |= following
        pending += following
    return leaves

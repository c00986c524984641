"""Moves gradients between their parameters and their slots in a reducer's buckets."""

from typing import Any

import torch

from ringlet.torch._model import unsupported


class Gradients:
    """A gradient is *given* once it is in its slot, and the reducer's until the round finishes.

    With `as_views`, a parameter's ``grad`` is its slot, if they have the same type and layout.
    """

    def __init__(
        self,
        reducer: Any,
        named: dict[str, torch.Tensor],
        likes: list[torch.Tensor],
        as_views: bool,
    ) -> None:
        self.reducer = reducer
        self.names, self.parameters = list(named), list(named.values())
        self._slots = [
            flat.as_strided(like.shape, like.stride()).detach()
            for flat, like in zip(reducer.slots, likes, strict=True)
        ]
        self._addresses = [slot.data_ptr() for slot in self._slots]
        self._view_strides = [
            slot.stride() if as_views and slot.dtype == parameter.dtype else None
            for slot, parameter in zip(self._slots, self.parameters, strict=True)
        ]
        # By index: the parameter's grad when it was given, and the version that it had.
        self.given: dict[int, tuple[torch.Tensor | None, int]] = {}
        # By index: the parameter's version before autograd last added to its grad in this round.
        self.accumulated: dict[int, int] = {}
        # Why this round's averages would be wrong. The round goes on, so that all ranks learn it.
        self.refusal: Exception | None = None

    def give(self, index: int) -> None:
        parameter, slot = self.parameters[index], self._slots[index]
        gradient = parameter.grad
        if refusal := self._check(index, parameter, gradient):
            self.refusal, gradient = self.refusal or refusal, None
        if gradient is None:
            slot.zero_()
        elif gradient.data_ptr() != self._addresses[index]:
            slot.copy_(gradient)
            if parameter.stride() == self._view_strides[index]:
                # This frees autograd's tensor, whose memory the next layer then finds in the cache.
                parameter.grad = gradient = slot.detach()
        self.given[index] = gradient, 0 if gradient is None else gradient._version
        self.reducer.mark(index, gradient is not None)

    def _check(self, index: int, parameter: Any, gradient: Any) -> Exception | None:
        name, version = self.names[index], self.accumulated.get(index)
        if version is not None and (gradient is None or parameter._version != version):
            return RuntimeError(
                f"a hook changed {name}, or removed its gradient, before that was averaged; step "
                "the optimizer after the backward pass"
            )
        if gradient is None:
            return None
        if gradient.requires_grad:
            return RuntimeError(
                f"the gradient of {name} was made with create_graph=True, but an average has no "
                "graph; use torch.autograd.grad for a gradient penalty"
            )
        return unsupported(f"sparse gradients, which {name} has") if gradient.is_sparse else None

    def reopen(self, index: int) -> None:
        """Takes a given gradient back, so that autograd can add to it."""
        self._check_untouched(index)
        del self.given[index]
        if self.reducer.reopen(index):
            self._take(index)

    def _check_untouched(self, index: int) -> None:
        gradient, version = self.given[index]
        replaced = self.parameters[index].grad is not gradient
        if self.refusal is None and (
            replaced or (gradient is not None and gradient._version != version)
        ):
            self.refusal = RuntimeError(
                f"a hook changed the gradient of {self.names[index]} while it was being averaged; "
                "change gradients in register_post_accumulate_grad_hook, or after the backward pass"
            )

    def give_the_rest(self) -> None:
        for index in range(len(self.parameters)):
            if index in self.given:
                self._check_untouched(index)
            else:
                self.give(index)

    def finish(self, notes: list[int]) -> tuple[list[bool], list[int]]:
        """Collective. Gives whether any rank had each gradient, and the OR of the ranks' notes."""
        try:
            present, notes = self.reducer.finish(notes)
        finally:
            self._forget()
        return present, notes

    def _forget(self) -> None:
        self.given.clear()
        self.accumulated.clear()
        self.refusal = None

    def reset(self) -> None:
        self._forget()
        self.reducer.reset()

    def take_averages(self, present: list[bool], factor: float = 1) -> None:
        for index, parameter in enumerate(self.parameters):
            if present[index]:
                self._take(index)
                if factor != 1:
                    parameter.grad.mul_(factor)

    def _take(self, index: int) -> None:
        parameter, slot = self.parameters[index], self._slots[index]
        gradient = parameter.grad
        if gradient is not None and not gradient.is_sparse and not gradient.requires_grad:
            if gradient.data_ptr() != self._addresses[index]:
                gradient.copy_(slot)
        elif parameter.stride() == self._view_strides[index]:
            parameter.grad = slot.detach()
        else:
            parameter.grad = torch.empty_like(parameter).copy_(slot)

    def set_aside(self) -> list[torch.Tensor | None]:
        """Leaves every grad None, so that this rank contributes zeros. No bucket has started."""
        kept = [parameter.grad for parameter in self.parameters]
        for index, gradient in enumerate(kept):
            dense = gradient is not None and not gradient.is_sparse
            if dense and gradient.data_ptr() == self._addresses[index]:
                kept[index] = gradient.clone()
        self.reset()
        self.clear()
        return kept

    def put_back(self, kept: list[torch.Tensor | None]) -> None:
        """Adds what was set aside to what the parameters have now."""
        for parameter, gradient in zip(self.parameters, kept, strict=True):
            if gradient is not None:
                now = parameter.grad
                parameter.grad = gradient if now is None else gradient.add_(now)

    def clear(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

"""Moves gradients between their parameters and their slots in a reducer's buckets."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ringlet.torch._drift import checksum
from ringlet.torch._in_flight import in_flight
from ringlet.torch._model import gradient_type, unsupported
from ringlet.torch._wire import drop_if_overflowed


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
        self._mark: Callable[[int, bool], None] = reducer.mark
        self.names, self.parameters = list(named), list(named.values())
        self._slots = [
            flat.as_strided(like.shape, like.stride()).detach()
            for flat, like in zip(reducer.slots, likes, strict=True)
        ]
        # By name, of the gradients that travel narrow.
        self.residuals = {
            self.names[index]: _shaped_like(flat, likes[index])
            for index, flat in reducer.residuals.items()
        }
        self._addresses = [slot.data_ptr() for slot in self._slots]
        self._view_strides = [
            slot.stride() if as_views and slot.dtype == gradient_type(parameter) else None
            for slot, parameter in zip(self._slots, self.parameters, strict=True)
        ]
        # On one thread the reducer copies faster than PyTorch, which pays for large gradients.
        copies = hasattr(reducer, "copy_and_mark")
        self._direct_forms = [
            _memory_form(slot) if copies and slot.is_cpu and slot.nbytes >= 1 << 16 else None
            for slot in self._slots
        ]
        # By index: the gradient, its version, and the parameter's grad while it is given.
        self.given: dict[int, tuple[Any, int, torch.Tensor | None]] = {}
        # By index: the checksum of a given gradient that is no view, from a hook's first use of it.
        self._used: dict[int, int] = {}
        # The parameters' checksums from the start of the pass, in some passes with hooks.
        self.checksums: list[int] = []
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
            self.given[index] = None, 0, parameter.grad
            return self._mark(index, False)
        if gradient.data_ptr() == self._addresses[index]:
            self._show(index, gradient)
            return self._mark(index, True)
        form = self._direct_forms[index]
        direct = form and torch.get_num_threads() == 1 and _memory_form(gradient) == form
        if not direct:
            slot.copy_(gradient)
        # As a view it frees autograd's tensor, whose memory the next layer then finds in the cache.
        is_view = parameter.stride() == self._view_strides[index]
        self._show(index, slot.detach() if is_view else gradient)
        if direct:
            self.reducer.copy_and_mark(index, gradient)
        else:
            self._mark(index, True)

    def _show(self, index: int, gradient: torch.Tensor) -> None:
        proxy = in_flight(gradient, functools.partial(self._fetch, index, gradient))
        self.given[index] = gradient, gradient._version, proxy
        self.parameters[index].grad = proxy

    def _check(self, index: int, parameter: Any, gradient: Any) -> Exception | None:
        name, version = self.names[index], self.accumulated.get(index)
        if version is not None and (
            gradient is None
            or parameter._version != version
            or (self.checksums and checksum(parameter) != self.checksums[index])
        ):
            return stepped_early(name)
        if gradient is None:
            return None
        if gradient.requires_grad:
            return RuntimeError(
                f"the gradient of {name} was made with create_graph=True, but an average has no "
                "graph; use torch.autograd.grad for a gradient penalty"
            )
        return unsupported(f"sparse gradients, which {name} has") if gradient.is_sparse else None

    def _fetch(self, index: int, gradient: torch.Tensor) -> torch.Tensor:
        """The program is about to use a gradient that was given, and must find its own there."""
        # A communication hook, and its callbacks on other threads, are part of the averaging.
        if getattr(self.reducer, "is_in_hook", False) or torch._C._current_graph_task_id() == -1:
            return gradient
        if index in self.given and self.given[index][0] is gradient:
            with torch.no_grad():
                if gradient.data_ptr() != self._addresses[index]:
                    if index not in self._used:
                        self._used[index] = checksum(gradient)
                elif self.reopen(index):
                    self._refuse_use(index, "used")
        return gradient

    def reopen(self, index: int) -> bool:
        """Takes a given gradient back. True if that now holds the average so far."""
        self._check_untouched(index)
        gradient, _, proxy = self.given.pop(index)
        if gradient is not None and self.parameters[index].grad is proxy:
            self.parameters[index].grad = gradient
        if started := bool(self.reducer.reopen(index)):
            self._take(index)
        return started

    def _check_untouched(self, index: int) -> None:
        gradient, version, proxy = self.given[index]
        if (
            self.parameters[index].grad is not proxy
            or (gradient is not None and gradient._version != version)
            or (index in self._used and self._used.pop(index) != checksum(gradient))
        ):
            self._refuse_use(index, "changed")

    def _refuse_use(self, index: int, verb: str) -> None:
        self.refusal = self.refusal or RuntimeError(
            f"a hook {verb} the gradient of {self.names[index]} while it was being averaged; do "
            "that in register_post_accumulate_grad_hook, or after the backward pass"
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
        # On the host the reducer has done this.
        if self.residuals and not self._slots[0].is_cpu:
            sums = [_as_real(slot).sum(dtype=torch.float32) for slot in self._slots]
            drop_if_overflowed(self.residuals.values(), sums)
        return present, notes

    def _forget(self) -> None:
        for index, (gradient, _, proxy) in self.given.items():
            parameter = self.parameters[index]
            if gradient is not None and parameter.grad is proxy:
                parameter.grad = gradient
        self.given.clear()
        self._used.clear()
        self.checksums = []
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
            parameter.grad = torch.empty_like(parameter, dtype=gradient_type(parameter)).copy_(slot)

    def set_aside(self) -> list[torch.Tensor | None]:
        """Leaves every grad None, so that this rank contributes zeros. No bucket has started."""
        self._forget()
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


def stepped_early(name: str) -> Exception:
    return RuntimeError(
        f"a hook changed {name}, or removed its gradient, before that was averaged; step the "
        "optimizer after the backward pass"
    )


def _as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _shaped_like(flat: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    real = _as_real(like)
    return flat.as_strided(real.shape, real.stride())


def _memory_form(tensor: torch.Tensor) -> tuple[object, ...]:
    """Equal for tensors between which copying the bytes copies the values."""
    lazy = tensor.is_conj(), tensor.is_neg(), tensor.data_ptr() == 0
    return type(tensor), tensor.device, tensor.dtype, tensor.shape, tensor.stride(), lazy

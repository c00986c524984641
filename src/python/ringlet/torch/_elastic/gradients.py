"""Adds up the shards' gradients: this rank's own first, and then across the members.

The reproducible way follows the tree of ringlet/elastic.h. Its root holds all shards, and a node of
n shards is the sum of its first n // 2 and the rest. A rank adds up the largest nodes that lie
within its own shards, and the library adds those.
"""

import collections
import zlib
from collections.abc import Callable, Iterator, Sequence

import torch

from ringlet.torch._elastic.members import Members
from ringlet.torch._elastic.transfer import dense_strides
from ringlet.torch._memory import empty

# One for each parameter, or None where it has none.
GradientList = list[torch.Tensor | None]
# Runs a shard's forward and backward pass.
RunShard = Callable[[int], None]

_ALIGNMENT = 64  # elements


def deal(shards: int, rank: int, size: int) -> range:
    return range(rank * shards // size, (rank + 1) * shards // size)


def _halves(node: range) -> tuple[range, range]:
    return node[: len(node) // 2], node[len(node) // 2 :]


def nodes_within(own: range, node: range) -> Iterator[range]:
    if own.start <= node.start and node.stop <= own.stop:
        yield node
    elif own and own.start < node.stop and node.start < own.stop:
        for half in _halves(node):
            yield from nodes_within(own, half)


class PartialSum:
    """A gradient for each parameter, in one flat buffer for each device and type."""

    def __init__(self, parameters: Sequence[torch.Tensor]) -> None:
        lengths: dict[tuple[torch.device, torch.dtype], int] = collections.defaultdict(int)
        starts = []
        for each in parameters:
            starts.append(lengths[each.device, each.dtype])
            lengths[each.device, each.dtype] += -(-each.numel() // _ALIGNMENT) * _ALIGNMENT
        flats = {
            (device, dtype): empty(length, dtype=dtype)
            if device.type == "cpu"
            else torch.zeros(length, dtype=dtype, device=device)
            for (device, dtype), length in lengths.items()
        }
        self.flats = list(flats.values())
        self.views = [
            flats[each.device, each.dtype]
            .as_strided(each.shape, dense_strides(each), start)
            .detach()
            for each, start in zip(parameters, starts, strict=True)
        ]
        self.clear()

    def clear(self) -> None:
        self.gradients: GradientList = [None] * len(self.views)

    def add(self, terms: GradientList) -> None:
        first: dict[int, torch.Tensor] = {}
        later: dict[int, torch.Tensor] = {}
        for index, term in enumerate(terms):
            if term is not None:
                (first if self.gradients[index] is None else later)[index] = term
                self.gradients[index] = self.views[index]
        for operation, chosen in ((torch._foreach_copy_, first), (torch._foreach_add_, later)):
            if chosen:
                operation([self.views[index] for index in chosen], list(chosen.values()))

    def fill_gaps(self) -> None:
        """Adding -0.0 equals leaving the term out, whereas +0.0 would turn a -0.0 into +0.0."""
        for view, gradient in zip(self.views, self.gradients, strict=True):
            if gradient is None:
                view.fill_(-0.0)


class Gradients:
    """Keeps its buffers from step to step. It serves one set of parameters and of members."""

    def __init__(
        self, named: dict[str, torch.Tensor], members: Members, shards: int, reproducible: bool
    ) -> None:
        self._named, self._members = named, members
        self._parameters = list(named.values())
        self._shards, self._reproducible = shards, reproducible
        self._own = deal(shards, members.rank, members.size)
        self._nodes = list(nodes_within(self._own, range(shards))) if reproducible else []
        self._sums = [PartialSum(self._parameters) for _ in range(max(1, len(self._nodes)))]
        self._spares: dict[int, PartialSum] = {}  # by depth below a node
        views = zip(named, self._sums[0].views, strict=True)
        # Members that differ in this would add unrelated elements.
        self.layout = zlib.crc32(
            repr([(name, each.dtype, each.stride()) for name, each in views]).encode()
        )

    def add_own(self, run: RunShard) -> None:
        for each in self._sums:
            each.clear()
        if self._reproducible:
            for node, total in zip(self._nodes, self._sums, strict=False):
                self._add_node(node, total, run, 0)
        else:
            for shard in self._own:
                self._accumulate(shard, self._sums[0], run)

    def present(self) -> set[int]:
        """The parameters that have a gradient from some shard of this rank."""
        lists = (enumerate(each.gradients) for each in self._sums)
        return {index for each in lists for index, gradient in each if gradient is not None}

    def add_across_members(self) -> None:
        for each in self._sums:
            each.fill_gaps()
        if self._members.size == 1:
            return
        for kind, flat in enumerate(self._sums[0].flats):
            if not self._reproducible:
                self._members.all_reduce(flat)
                continue
            on_host = [each.flats[kind].cpu() for each in self._sums]
            inputs = [
                (data, node.start, len(node))
                for data, node in zip(on_host, self._nodes, strict=False)
            ]
            self._members.reproducible_sum(inputs, self._shards, on_host[0])
            if not flat.is_cpu:
                flat.copy_(on_host[0])

    def hand_over(self, present: set[int]) -> None:
        """A parameter that no shard used gets no gradient, so that the optimizer skips it."""
        views = enumerate(self._sums[0].views)
        self._show([view if index in present else None for index, view in views])

    def _accumulate(self, shard: int, total: PartialSum, run: RunShard) -> None:
        """Autograd adds in place to the gradients that there are already."""
        earlier = list(total.gradients)
        self._show(earlier)
        run(shard)
        terms = self._take()
        for index, name in enumerate(self._named):
            if earlier[index] is not None:
                if terms[index] is not earlier[index]:
                    raise RuntimeError(f"loss_of replaced or cleared the gradient of {name}")
                terms[index] = None
        total.add(terms)

    def _add_node(self, node: range, total: PartialSum, run: RunShard, depth: int) -> None:
        """`total` is empty, unless the node is one shard."""
        if len(node) == 1:
            # Not in place: a pass may add to a gradient twice, as reentrant checkpoints do.
            self._show([None] * len(self._parameters))
            run(node.start)
            return total.add(self._take())
        left, right = _halves(node)
        self._add_node(left, total, run, depth)
        if len(right) == 1:
            return self._add_node(right, total, run, depth)
        if depth not in self._spares:
            self._spares[depth] = PartialSum(self._parameters)
        spare = self._spares[depth]
        spare.clear()
        self._add_node(right, spare, run, depth + 1)
        total.add(spare.gradients)

    def _show(self, gradients: GradientList) -> None:
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient

    def _take(self) -> GradientList:
        gradients = [each.grad for each in self._parameters]
        self._show([None] * len(gradients))
        for name, gradient in zip(self._named, gradients, strict=True):
            if gradient is not None and gradient.layout != torch.strided:
                raise RuntimeError(f"the gradient of {name} is sparse; make it with sparse=False")
        return gradients

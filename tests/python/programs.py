"""Seeded random training programs, which run wrapped on every rank, or bare in one process."""

import contextlib
import random
import types

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.utils.checkpoint import checkpoint

WIDTH, STEPS = 3, 3
ONE_PASS = ["plain", "accumulate", "penalty", "checkpointed", "reentrant"]
TWO_PASSES = ["two forwards", "retained", "auxiliary"]
# Each of these may make a program raise, with these words. Any other must give the right weights.
REFUSALS = {
    "replace": "wrap it again",
    "retype": "wrap it again",
    "unfreeze": "wrap it again",
    "create_graph": "create_graph",
    "step in hook": "step the optimizer after",
    "late write": "while it was being averaged",
    "comm hook": "static_graph=True",
}


class MishapError(Exception):
    pass


def mishap(_=None):
    raise MishapError


class Network(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(layers))
        self.kept = types.SimpleNamespace()

    def forward(self, x, route, packing, failure=None):
        if failure == "forward":
            mishap()
        for place, (index, reentrant) in enumerate(route):

            def layer(x, own=self.layers[index]):
                return own(x.to(own.weight.dtype)).tanh().double()

            x = layer(x) if reentrant is None else checkpoint(layer, x, use_reentrant=reentrant)
            if place == 0:
                self.kept.auxiliary = x
            if place == failure:
                x.register_hook(mishap)
        if packing != "bare":
            x = (1.5 * x).view(-1)
        if packing == "hidden":
            self.kept.output = x
            return None
        return {"dict": {"y": [x]}, "object": types.SimpleNamespace(y=x)}.get(packing, x)


class Program:
    def __init__(self, seed):
        self.seed, draw = seed, random.Random(seed)
        chances = dict.fromkeys(REFUSALS, 0.025) | {
            "comm hook": 0.12,
            "late write": 0.1,
            "round trip": 0.1,
        }
        chances |= dict.fromkeys(["tie", "freeze", "clip", "clamp", "couple", "keep zeros"], 0.2)
        chances |= {"in place": 0.4, "mishaps": 0.4, "module hook": 0.05}
        self.has = {feature for feature, chance in chances.items() if draw.random() < chance}
        self.layers = draw.randint(2, 5)
        # What a hook does to an accumulated gradient depends on what has been averaged already.
        once = self.has & {"clip", "couple", "late write", "mishaps", "module hook"}
        self.schedules = draw.choices(ONE_PASS + ([] if once else 2 * TWO_PASSES), k=STEPS)
        self.options = {
            "bucket_cap_mb": draw.choice([0, 1e-4, 2e-4, None]),
            "find_unused_parameters": draw.random() < 0.4,
            "gradient_as_bucket_view": draw.random() < 0.6,
            "static_graph": draw.random() < 0.2,
        }

    def __repr__(self):
        return f"program {self.seed}: {sorted(self.has)}, {self.schedules}, {self.options}"

    def network(self):
        torch.manual_seed(self.seed)
        network = Network(self.layers).double()
        if "tie" in self.has:
            network.layers[-1].weight = network.layers[0].weight
        if self.has & {"freeze", "unfreeze"}:
            network.layers[1].bias.requires_grad_(False)
        return network

    def add_hooks(self, network):
        first, last = network.layers[0].weight, network.layers[-1].weight

        def clip(parameter):
            parameter.grad.data.clamp_(-0.1, 0.1)

        def halve_last(*_):
            if last.grad is not None:
                last.grad.data.mul_(0.5)

        def step(parameter):
            with torch.no_grad():
                parameter -= parameter.grad

        if "clamp" in self.has:
            first.register_hook(lambda gradient: gradient.clamp(-0.2, 0.2))
        if "module hook" in self.has:
            network.layers[0].register_full_backward_hook(halve_last)
        for feature, hook in {"clip": clip, "couple": halve_last}.items():
            if feature in self.has:
                first.register_post_accumulate_grad_hook(hook)
        if "step in hook" in self.has:
            network.layers[0].bias.register_post_accumulate_grad_hook(step)

    def change(self, network):
        if "replace" in self.has:
            network.layers[0].bias = nn.Parameter(network.layers[0].bias.detach() + 1)
        if "unfreeze" in self.has:
            network.requires_grad_()
        if "round trip" in self.has:
            network.float().double()
        if "retype" in self.has:
            network.float()

    def loss(self, model, step, rank, turn, may_fail=False):
        network, schedule = getattr(model, "module", model), self.schedules[step]
        draw = random.Random(f"{self.seed} {step} {rank} {turn}")
        outside = schedule in ("checkpointed", "reentrant")
        packings = ["bare", "view"] + ([] if outside else ["dict", "object", "hidden"])
        packing = draw.choice(packings)
        # PyTorch itself has no gradient penalty through a reentrant checkpoint.
        ways = [None, None, False] + ([] if schedule in ("penalty", "checkpointed") else [True])
        # A rank takes part in a pass if it uses a parameter, or returns a tensor of that pass.
        shortest = int(packing == "hidden" or schedule == "auxiliary")
        length = draw.randint(shortest, 4)
        route = [(draw.randrange(self.layers), draw.choice(ways)) for _ in range(length)]
        failure = draw.choice(["forward", None, *range(length)])
        failure = failure if may_fail and not outside else None
        values = [[draw.uniform(-1, 1) for _ in range(WIDTH)] for _ in range(2)]
        x = torch.tensor(values, dtype=torch.float64, requires_grad=True)
        if "late write" in self.has:
            used = [each for index, _ in route for each in network.layers[index].parameters()]
            x.register_hook(lambda _: scale_gradients(used, unseen=self.seed % 2 == 0))

        if outside:
            y = checkpoint(model, x, route, packing, use_reentrant=schedule == "reentrant")
        else:
            y = model(x, route, packing, failure)
        y = network.kept.output if y is None else y["y"][0] if packing == "dict" else y
        y = getattr(y, "y", y)
        if "in place" in self.has and packing != "bare" and not outside:
            y /= 2
        loss = (y - 0.3).square().sum()
        if schedule == "penalty":
            loss = loss + torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()
        return loss

    def passes(self, model, step, rank, may_fail=False):
        schedule = self.schedules[step]
        if schedule == "accumulate":
            with getattr(model, "no_sync", contextlib.nullcontext)():
                for turn in range(1, 1 + (self.seed + rank) % 3):
                    self.loss(model, step, rank, turn).backward()
        loss = self.loss(model, step, rank, 0, may_fail)
        second = None
        if schedule == "two forwards":
            second = self.loss(model, step, rank, 1)
        elif schedule == "retained":
            second = 2 * loss
        elif schedule == "auxiliary":
            second = getattr(model, "module", model).kept.auxiliary.sum()
        differentiable = "create_graph" in self.has and step == STEPS - 1
        loss.backward(retain_graph=second is not None, create_graph=differentiable)
        if second is not None:
            second.backward()

    def train(self, network, backward):
        self.add_hooks(network)
        for step in range(STEPS):
            if step == 1:
                self.change(network)
            backward(step)
            # Weight decay tells a gradient of zeros from none.
            decay = 0 if "keep zeros" in self.has else 0.1
            with torch.no_grad():
                for parameter in network.parameters():
                    if parameter.grad is not None:
                        parameter -= 0.1 * (parameter.grad + decay * parameter)
            network.zero_grad("keep zeros" not in self.has)
        return torch.cat([each.detach().flatten().double() for each in network.parameters()])

    def run_wrapped(self, wrapper, rank):
        network = self.network()
        model = wrapper(network, **self.options)
        if "comm hook" in self.has:
            model.register_comm_hook(None, allreduce_hook)

        def backward(step):
            may_fail = "mishaps" in self.has
            while True:
                try:
                    return self.passes(model, step, rank, may_fail)
                except MishapError:
                    pass
                except dist.DistBackendError as error:
                    if "met an exception in the backward pass" not in str(error):
                        raise
                may_fail = False
                network.zero_grad("keep zeros" not in self.has)

        return self.train(network, backward)

    def run_alone(self, ranks):
        """The whole batch, a share at a time, since hooks act on each share's gradient."""
        network = self.network()

        def backward(step):
            totals = {}
            for rank in range(ranks):
                network.zero_grad()
                self.passes(network, step, rank)
                for each in network.parameters():
                    if each.grad is not None:
                        totals[each] = totals.get(each, 0) + each.grad.detach() / ranks
            for each in network.parameters():
                each.grad = totals.get(each)

        return self.train(network, backward)


def scale_gradients(parameters, unseen):
    """With `unseen`, no version counter moves."""
    for parameter in parameters:
        if parameter.grad is not None:
            (parameter.grad.data if unseen else parameter.grad.detach()).mul_(0.5)

"""PyTorch's tools and other libraries take Ringlet's class for PyTorch's."""

import copy
import importlib.util
import io
import os

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.algorithms.join import Join
from torch.distributed.checkpoint import state_dict as states
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel.distributed import DistributedDataParallel as PyTorchDDP
from torch.optim.swa_utils import AveragedModel

from models import Transformer, text_loss, train, weights
from ranks import on_ranks, rank
from ringlet.torch import DistributedDataParallel, replace_ddp
from test_ddp import close, expect_alike_everywhere, seeded, share
from test_ddp_replicas import Counting, Repeated, chain, expect_usable, gradients, own_input


@on_ranks(2)
def test_distributed_checkpoints_have_the_bare_modules_keys():
    network, model = chain(device_mesh=init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
    saved, moments = states.get_state_dict(model, optimizer)
    assert list(saved) == list(moments["state"]) == ["0.weight", "1.weight"]
    expect_usable(network, model)
    states.set_model_state_dict(model, dict.fromkeys(saved, torch.full((1, 1), 7.0)))
    assert weights(network).tolist() == [7, 7]


@on_ranks(2)
def test_one_rank_may_keep_a_copy_and_all_may_train_one():
    network, model = chain(process_group=dist.new_group())
    expect_usable(network, model)
    if rank() == 0:
        average = AveragedModel(model)
        average.update_parameters(model)
        assert average(own_input()).item() == 2
    with pytest.raises(RuntimeError, match="default process group"):
        torch.save(model, io.BytesIO())
    torch.save(chain()[1], file := io.BytesIO())
    file.seek(0)
    for twin in (copy.deepcopy(model), torch.load(file, weights_only=False)):
        assert twin.module[0].weight is not network[0].weight
        expect_usable(twin.module, twin)
    expect_usable(network, model)


def train_unevenly(model, optimizer, context):
    with context:
        for step in range(1 + 2 * rank()):
            text_loss(model, step, share()).backward()
            optimizer.step()
            optimizer.zero_grad()
    assert all(each.grad is None for each in model.parameters())
    return weights(model)


@on_ranks(2)
def test_join_gives_what_pytorchs_does():
    results = {}
    for divide in (True, False):
        for wrapper in (PyTorchDDP, DistributedDataParallel):
            model = wrapper(seeded(Transformer), bucket_cap_mb=0.002)
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
            results[wrapper, divide] = train_unevenly(model, optimizer, model.join(divide))
        expect_alike_everywhere(results[DistributedDataParallel, divide])
        close(results[DistributedDataParallel, divide], results[PyTorchDDP, divide])

    model = DistributedDataParallel(seeded(Transformer))
    model.register_comm_hook(None, default_hooks.allreduce_hook)
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1)
    close(train_unevenly(model, optimizer, Join([model, optimizer])), results[PyTorchDDP, True])

    model = DistributedDataParallel(Counting())
    with model.join():
        for _ in range(3 * rank()):
            model(own_input()).sum().backward()
    assert model.module.total == 30

    model = DistributedDataParallel(seeded(Transformer))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with pytest.raises(RuntimeError, match="exhausted"):
        train_unevenly(model, optimizer, model.join(throw_on_early_termination=True))
    dist.barrier()


@on_ranks(2)
def test_communication_hooks_give_what_they_do_in_pytorchs():
    def power_sgd():
        # At a rank this high the approximation is exact, whatever the buckets.
        state = powerSGD_hook.PowerSGDState(None, 32, 2, 0, orthogonalization_epsilon=1e-8)
        return state, powerSGD_hook.powerSGD_hook

    hooks = [
        (lambda: (None, default_hooks.allreduce_hook), 1e-6),
        (lambda: (None, default_hooks.fp16_compress_hook), 1e-6),
        (power_sgd, 1e-3),
    ]
    results = []
    for make, tolerance in hooks:
        ours = DistributedDataParallel(seeded(Transformer), bucket_cap_mb=0.005)
        theirs = PyTorchDDP(seeded(Transformer))
        for model in (ours, theirs):
            model.register_comm_hook(*make())
            train(model, text_loss, 4, share())
        expect_alike_everywhere(weights(ours))
        close(weights(ours), weights(theirs), tolerance)
        results.append(weights(ours))
    assert not torch.equal(results[0], results[1])
    with pytest.raises(RuntimeError, match="has a communication hook already"):
        ours.register_comm_hook(*power_sgd())

    model = DistributedDataParallel(Repeated())
    model.register_comm_hook(None, default_hooks.allreduce_hook)
    with pytest.raises(RuntimeError, match=r"more gradient came for weight.*static_graph=True"):
        model(own_input(), 1 + rank()).sum().backward()
    model.static_graph = True
    model.zero_grad()
    model(own_input(), 1 + rank()).sum().backward()
    assert gradients(model) == [5]


class Wide(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(520, 520), nn.Linear(520, 520)

    def forward(self, x):
        return self.second(self.first(x).tanh())


@on_ranks(2)
def test_a_bucket_starts_before_a_compiled_backward_pass_ends():
    network = seeded(Wide)
    reference = copy.deepcopy(network)
    model = DistributedDataParallel(network, bucket_cap_mb=0.5)
    reducer, started = model.reducer.rounds().gradients.reducer, []
    graphs = []

    def compiler(graph, _):
        graphs.append(graph)
        return graph

    compiled = torch.compile(model, backend=compiler)
    network.first.bias.register_hook(lambda _: started.append(reducer.has_started()))
    compiled(torch.full((520,), rank() + 1.0)).sum().backward()
    assert (len(graphs), started) == (2, [True])
    reference(torch.tensor([[1.0], [2.0]]).expand(2, 520)).sum().div(2).backward()
    close([p.grad for p in network.parameters()], [p.grad for p in reference.parameters()])


@on_ranks(2)
def test_a_step_that_is_compiled_whole_leaves_the_hooks_untraced():
    network, model = chain()
    files = set()

    def compiler(graph, _):
        files.update(node.stack_trace or "" for node in graph.graph.nodes)
        return graph

    def step(x):
        model(x).sum().backward()

    for compiles_backward in (False, True):
        torch.compiler.reset()
        network.zero_grad()
        with torch._dynamo.config.patch(compiled_autograd=compiles_backward):
            torch.compile(step, backend=compiler)(own_input())
        assert gradients(network) == [3, 3]
    assert files
    assert not any("_gradients.py" in each for each in files)


def as_a_launcher_would():
    os.environ.update(LOCAL_RANK=str(rank()), LOCAL_WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
    os.environ.update(WORLD_SIZE="2", MASTER_PORT="0")
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")


def trained_alone(steps):
    network = seeded(Transformer)
    train(network, text_loss, steps, optimizer=torch.optim.SGD(network.parameters(), lr=0.1))
    return weights(network)


def check_accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    # PyTorch's class around Ringlet's
    network, inner = chain()
    model = accelerator.prepare(inner)
    assert accelerator.unwrap_model(model) is network
    expect_usable(network, model)

    replace_ddp()
    assert accelerator.unwrap_model(inner) is network
    network = seeded(Transformer, rank())
    model, optimizer = accelerator.prepare(network, torch.optim.SGD(network.parameters(), lr=0.1))
    assert isinstance(model, DistributedDataParallel)
    assert not model.gradient_as_bucket_view
    assert accelerator.unwrap_model(model) is network
    for step in range(3):
        optimizer.zero_grad()
        with accelerator.no_sync(model):
            losses = [text_loss(model, step, slice(rank() + i, None, 6)) / 3 for i in (0, 2, 4)]
        accelerator.backward(losses[0] + losses[1])
        with accelerator.trigger_sync_in_backward(model):
            accelerator.backward(losses[2])
        optimizer.step()
    close(weights(network), trained_alone(3))


class Scored(Transformer):
    def forward(self, step):
        return {"loss": text_loss(super().forward, int(step), share())}


def check_hugging_face_trainer(tmp_path):
    import transformers

    class InOrder(transformers.Trainer):
        def get_train_dataloader(self):
            return torch.utils.data.DataLoader([{"step": step} for step in range(3)])

    replace_ddp()
    plain = {"lr_scheduler_type": "constant", "optim": "sgd", "max_grad_norm": 0}
    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True}
    arguments = transformers.TrainingArguments(
        tmp_path, use_cpu=True, learning_rate=0.1, num_train_epochs=1, **plain, **quiet
    )
    trainer = InOrder(seeded(Scored), arguments)
    trainer.train()
    assert isinstance(trainer.model_wrapped, DistributedDataParallel)
    close(weights(trainer.model), trained_alone(3))


def check_lightning():
    import lightning

    from ringlet.torch.lightning import RingletStrategy

    class Learner(lightning.LightningModule):
        def __init__(self, automatic):
            super().__init__()
            self.network, self.automatic_optimization = seeded(Transformer, rank()), automatic

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

        def training_step(self, step, _):
            assert isinstance(self.trainer.model, DistributedDataParallel)
            loss = text_loss(self.network, int(step), share())
            if self.automatic_optimization:
                return loss
            self.zero_grad()
            self.manual_backward(loss)
            return self.optimizers().step()

    buckets = []

    def hook(state, bucket):
        buckets.append(bucket.index())
        return default_hooks.allreduce_hook(state, bucket)

    off = ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"]
    settings = dict.fromkeys([*off, "use_distributed_sampler"], False)
    for automatic, options in ((True, {"ddp_comm_hook": hook}), (False, {"static_graph": True})):
        as_a_launcher_would()  # Lightning removes WORLD_SIZE after each run
        strategy = RingletStrategy(**options)
        trainer = lightning.Trainer(
            accelerator="cpu", devices=2, strategy=strategy, max_epochs=1, **settings
        )
        trainer.fit(learner := Learner(automatic), torch.utils.data.DataLoader(range(3)))
        assert strategy.process_group_backend == "ringlet"
        close(weights(learner), trained_alone(3))
    assert buckets == [0, 0, 0]


LIBRARIES = ["accelerate", "transformers", "lightning"]


@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, LIBRARIES)), reason=f"needs the packages {LIBRARIES}"
)
@on_ranks(2)
def test_libraries_that_wrap_the_model_themselves(tmp_path):
    """They share processes, because importing them takes most of the time."""
    as_a_launcher_would()
    check_accelerate()
    check_hugging_face_trainer(tmp_path)
    check_lightning()

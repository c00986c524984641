"""Labels collectives by the module that they belong to.

A collective in a forward pass belongs to the module that is running. FSDP's belong to the module
whose parameters or gradients they carry, which is another when FSDP prefetches, and is not running
at all in the backward pass. So the functions of FSDP that make those calls are wrapped.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn

from ringlet import _labels

_NAME = "_ringlet_label"  # an attribute of each labelled module
# The attributes in which FSDP, activation checkpointing and torch.compile keep what they wrap.
_WRAPPERS = {"_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_orig_mod"}


def label_modules(model: nn.Module, name: str = "model") -> None:
    """Labels each collective with its module, such as "model.layers.0.experts.3".

    Ranks that gather or reduce different modules then get an error that names both, even if the
    sizes are equal. All ranks call it, before or after sharding the model. Give each model of a
    program its own ``name``.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}, but must be a torch.nn.Module")
    _labels.require_text(name, "name")
    _prepare_pytorch()
    for path, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            continue
        parts = [name, *(part for part in path.split(".") if part not in _WRAPPERS)]
        vars(module)[_NAME] = ".".join(filter(None, parts))
        # Module.__call__ takes this in place of _call_impl, and a copy of the module drops it.
        # Forward hooks would miss the calls of other hooks, and leave a label open after Ctrl-C.
        earlier = module._compiled_call_impl
        if getattr(earlier, "func", None) is not _call:
            module._compiled_call_impl = functools.partial(_call, module, earlier)


def _call(module: nn.Module, compiled: Any, /, *arguments: Any, **keywords: Any) -> Any:
    call = compiled or module._call_impl
    if torch.compiler.is_compiling():  # a graph cannot hold a label, and must not break for one
        return call(*arguments, **keywords)
    with _labels.Scope(_labels.current().blocks, vars(module)[_NAME]):
        return call(*arguments, **keywords)


def _names_of(modules: Iterable[nn.Module]) -> list[str]:
    """A module that was put round others after they were labelled goes by their names."""
    names: list[str] = []
    for module in modules:
        names += [vars(module)[_NAME]] if _NAME in vars(module) else _names_of(module.children())
    return names


def _wrap(owner: Any, attribute: str, modules_of: Callable[..., Iterable[nn.Module]]) -> None:
    """`modules_of` gets the function's positional arguments."""
    original = getattr(owner, attribute)

    @functools.wraps(original)
    def labelled(*arguments: Any, **keywords: Any) -> Any:
        if not torch.compiler.is_compiling() and (names := _names_of(modules_of(*arguments))):
            with _labels.Scope(_labels.current().blocks, ", ".join(names)):
                return original(*arguments, **keywords)
        return original(*arguments, **keywords)

    setattr(owner, attribute, labelled)


@functools.cache
def _prepare_pytorch() -> None:
    try:
        from torch._dynamo.eval_frame import skip_code
        from torch.distributed.fsdp import _flat_param, _runtime_utils
        from torch.distributed.fsdp._fully_shard._fsdp_param_group import FSDPParamGroup

        # All modules share this code, so compiling it for each would soon reach Dynamo's limit.
        skip_code(_call.__code__)
        for method in ("unshard", "post_backward"):
            _wrap(FSDPParamGroup, method, lambda group, *_: group.modules)
        for method in ("unshard", "unshard_grad"):
            _wrap(_flat_param.FlatParamHandle, method, lambda own: [own._fully_sharded_module])
        for function in ("_reduce_grad", "_reduce_grad_no_shard"):
            _wrap(_runtime_utils, function, lambda _, handle: [handle._fully_sharded_module])
    except (ImportError, AttributeError) as error:
        raise NotImplementedError(
            f"label_modules does not support PyTorch {torch.__version__}: {error}"
        ) from error

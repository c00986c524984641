"""Lets lazily negated and conjugated tensors reach Ringlet's backend as they are.

PyTorch's dispatcher would hand the backend a resolved copy. It does not know that a collective
writes its arguments, so the result would stay in that copy, and the tensor keep its old values.
"""

import functools
from typing import Any

from ringlet._process_groups import backends_of, is_own

_libraries: list[Any] = []  # a library's kernels last as long as it does


def pass_to_backend() -> None:
    import torch

    library = torch.library.Library("c10d", "IMPL")
    _libraries.append(library)
    for name in torch._C._dispatch_get_all_op_names():
        space, _, short_name = name.partition("::")
        if space != "c10d" or not short_name.endswith("_"):  # the others write nothing
            continue
        operator = getattr(torch.ops.c10d, short_name).default
        for key in (torch.DispatchKey.Negative, torch.DispatchKey.Conjugate):
            former = torch.library.get_kernel(operator, key)
            kernel = functools.partial(_kernel, operator, key, former)
            library.impl(operator, kernel, key.name, with_keyset=True)


def _kernel(operator: Any, key: Any, former: Any, keys: Any, *arguments: Any) -> Any:
    import torch

    boxed = next(each for each in arguments if isinstance(each, torch.ScriptObject))
    device = "cuda" if keys.has(torch.DispatchKey.CUDA) else "cpu"
    if is_own(backends_of(torch.distributed.ProcessGroup.unbox(boxed)).get(device)):
        return operator.redispatch(keys.remove(key), *arguments)
    return former.call_boxed(keys, *arguments)

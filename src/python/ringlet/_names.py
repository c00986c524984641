"""The backend's name, and which of a program's requests for a backend mean Ringlet."""

import os
import re
from typing import Any

NAME = "ringlet"


def replaced_names() -> set[str]:
    """The backends that RINGLET_REPLACE names."""
    text = os.environ.get("RINGLET_REPLACE", "")
    names = set(re.findall(r"[^\s,;\"']+", text.lower())) - {"none", "off", "no", "false", "0"}
    if names & {"all", "on", "yes", "true", "1"}:
        return {"gloo", "nccl"}
    if names - {"gloo", "nccl"}:
        raise ValueError(f"RINGLET_REPLACE is {text!r}, but must name gloo, nccl, both or none")
    return names


def family_of(name: str) -> str:
    """Newer releases have several backends for NCCL, and RINGLET_REPLACE=nccl names them all."""
    return "nccl" if name in ("nccl2", "nccl-lazy", "nccl-legacy", "nccl4py") else name


def backends_by_device(backend: Any) -> dict[str, str]:
    """What a request such as "gloo" or "cpu:gloo,cuda:nccl" asks for on each type of device."""
    from torch.distributed import BackendConfig

    return dict(BackendConfig(backend or "undefined").get_device_backend_map())

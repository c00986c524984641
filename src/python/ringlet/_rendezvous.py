"""Before PyTorch looks for a group's store: one rank needs none, and a bad address is named."""

import os
import re
from typing import Any

from ringlet._names import NAME, backends_by_device, family_of, replaced_names


def init_process_group(original: Any, arguments: dict[str, Any]) -> Any:
    if arguments.get("store") is None and _is_ringlet(arguments.get("backend")):
        method = arguments.get("init_method") or "env://"
        if method.startswith("tcp://"):
            _check_address(method)
        elif method == "env://":
            arguments |= _check_environment(arguments)
    return original(**arguments)


def _is_ringlet(backend: object) -> bool:
    replaced = replaced_names()
    if not replaced:
        return NAME in str(backend).lower()
    return not {NAME, *replaced}.isdisjoint(map(family_of, backends_by_device(backend).values()))


def _check_address(address: str) -> None:
    place = re.split(r"[/?]", address.removeprefix("tcp://"))[0]
    host, colon, port = place.rpartition(":")
    if not colon or place.endswith("]"):
        raise ValueError(f"init_method is {address!r}, which has no port; write tcp://HOST:PORT")
    if not host.strip():
        raise ValueError(
            f"init_method is {address!r}, which has no host; on one machine, write "
            f"tcp://127.0.0.1:{port}"
        )
    _check_host(host.removeprefix("[").removesuffix("]"), f"the host in {address!r}")
    _check_port(port, f"the port in {address!r}")


def _check_host(host: str, source: str) -> None:
    """PyTorch would try to reach a malformed one until its time is up."""
    if not re.fullmatch(r"[\w.:%-]+", host) or host.count(":") == 1:
        raise ValueError(
            f"{source} is {host!r}, but must be a host name or an address, with no spaces, "
            "quotes, brackets, scheme or port"
        )


def _check_port(port: str, source: str) -> None:
    if not (port.strip().isdecimal() and int(port) <= 65535):
        raise ValueError(f"{source} is {port!r}, but must be a number up to 65535")


def _check_environment(arguments: dict[str, Any]) -> dict[str, Any]:
    """Gives the arguments for a rank that is alone."""
    from torch.distributed import HashStore

    port = os.environ.get("MASTER_PORT", "")
    if port:
        _check_port(port, "MASTER_PORT")
    rank, size = (
        str(arguments[name]) if arguments.get(name, -1) != -1 else os.environ.get(name.upper())
        for name in ("rank", "world_size")
    )
    # With one of these, a missing WORLD_SIZE is a mistake.
    signs = {"MASTER_ADDR", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}
    launched = signs & os.environ.keys()
    alone = (size, rank or "0") == ("1", "0") or (size is None and rank is None and not launched)
    if not alone or (port and os.environ.get("MASTER_ADDR") and rank and size):
        if host := os.environ.get("MASTER_ADDR"):
            _check_host(host, "MASTER_ADDR")
        return {}
    return {"init_method": None, "store": HashStore(), "rank": 0, "world_size": 1}

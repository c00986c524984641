"""Adds Ringlet's calls to the dumps of PyTorch's flight recorder, which is closed to others."""

import functools
import json
import pickle
from collections.abc import Callable
from typing import Any

from ringlet._names import NAME

Entry = dict[str, Any]

recorded_calls: Callable[[], list[Entry]] = list  # the backend's, once that is loaded


def extend_dumps() -> None:
    """At once, because a program may import the functions by name before it makes a group."""
    import torch

    # Newer releases would record each call a second time, which takes longer than a small call.
    if hasattr(torch.distributed.distributed_c10d, "_FR_SELF_RECORDING_BACKENDS"):
        torch.distributed.distributed_c10d._FR_SELF_RECORDING_BACKENDS.add(NAME)
    c10d = torch._C._distributed_c10d
    for name, prefix in {"_dump_fr_trace": "", "_dump_nccl_trace": "nccl:"}.items():

        def calls(prefix: str = prefix) -> list[Entry]:
            return [each for each in recorded_calls() if each["profiling_name"].startswith(prefix)]

        dumps: dict[str, Callable[..., bytes]] = {name: _pickled, f"{name}_json": _as_json}
        for full_name, dump in dumps.items():
            if hasattr(c10d, full_name):
                setattr(c10d, full_name, functools.partial(dump, getattr(c10d, full_name), calls))


def _given(backend: str | None) -> list[str]:
    """Only newer releases take this argument."""
    return [] if backend is None else [backend]


def _of_backend(calls: list[Entry], backend: str | None) -> list[Entry]:
    prefix = "" if backend is None else f"{backend}:"
    return [call for call in calls if call["profiling_name"].startswith(prefix)]


def _pickled(
    original: Any,
    calls: Callable[[], list[Entry]],
    includeCollectives: bool | None = None,
    includeStackTraces: bool | None = None,
    onlyActive: bool | None = None,
    backend: str | None = None,
) -> bytes:
    theirs: bytes = original(includeCollectives, includeStackTraces, onlyActive, *_given(backend))
    if not (ours := _of_backend(calls(), backend)):
        return theirs
    dump = pickle.loads(theirs)
    _add(dump, ours, includeCollectives, includeStackTraces, onlyActive, int)
    return pickle.dumps(dump)


def _as_json(
    original: Any,
    calls: Callable[[], list[Entry]],
    includeCollectives: bool | None = None,
    onlyActive: bool | None = None,
    backend: str | None = None,
) -> bytes:
    theirs: bytes = original(includeCollectives, onlyActive, *_given(backend))
    if not (ours := _of_backend(calls(), backend)):
        return theirs
    dump = json.loads(theirs)
    _add(dump, ours, includeCollectives, False, onlyActive, str)
    return json.dumps(dump).encode()


def _add(
    dump: dict[str, Any],
    calls: list[Entry],
    with_calls: bool | None,
    with_frames: bool | None,
    only_active: bool | None,
    status_type: type,
) -> None:
    """The flags are PyTorch's, and None is its default. JSON has a group's status as text."""
    from torch.distributed.distributed_c10d import _world

    ranks = {name: list(_world.pg_group_ranks[group]) for group, name in _world.pg_names.items()}
    first_id = 1 + max(map(int, dump["pg_status"]), default=-1)
    for offset, group in enumerate(dict.fromkeys(call["process_group"] for call in calls)):
        own = [call for call in calls if call["process_group"] == group]
        for call in own:
            _complete(call, first_id + offset)
        completed = [call["collective_seq_id"] for call in own if call["state"] == "completed"]
        dump["pg_status"][str(first_id + offset)] = {
            "last_enqueued_collective": status_type(own[-1]["collective_seq_id"]),
            "last_started_collective": status_type(-1),  # as with Gloo, it is not known
            "last_completed_collective": status_type(max(completed, default=-1)),
        }
        if (name := group[0]) in ranks:
            dump["pg_config"][name] = {"name": name, "desc": group[1], "ranks": str(ranks[name])}
    if with_calls is False:
        return
    entries = dump.setdefault("entries", [])
    for call in calls:
        if with_frames is False:
            del call["frames"]
        if not (only_active and call["state"] == "completed"):
            entries.append(call)
    entries.sort(key=lambda entry: entry["time_created_ns"])
    for number, entry in enumerate(entries):
        entry["record_id"] = number


def _complete(call: Entry, group_id: int) -> None:
    """Adds the fields that follow from those that the backend keeps."""
    if ends := call.pop("ends"):
        sender, receiver = ends
        is_send = call["profiling_name"].endswith("send")
        call["profiling_name"] += f" {sender}->{receiver}" if is_send else f" {receiver}<-{sender}"
    call["is_p2p"] = ends is not None
    call["pg_id"] = group_id
    call["op_id"] = call["collective_seq_id"] + call["p2p_seq_id"]
    call["state"] = "completed" if call["time_discovered_completed_ns"] else "scheduled"
    call["time_discovered_completed_ns"] = call["time_discovered_completed_ns"] or None
    call["time_discovered_started_ns"] = None

"""The names of wire formats, and the care of the rounding errors that error feedback keeps."""

from collections.abc import Iterable, Mapping

import torch

# The values of ringlet_wire_t.
DEFAULT, EXACT, BF16 = 0, 1, 2
FORMATS = {"exact": EXACT, "bf16": BF16, "fp8": 3, "int8": 4, "int4": 5}
_NAME_OF_DTYPE = {
    torch.float32: "exact",
    torch.float8_e4m3fn: "fp8",
    torch.int8: "int8",
    torch.int4: "int4",
}


def wire_format(wire: object, argument: str, others: str = "") -> int:
    """`others` ends the message that lists what `argument` may be."""
    name = _NAME_OF_DTYPE.get(wire) if isinstance(wire, torch.dtype) else wire
    if not isinstance(name, str) or name.lower() not in FORMATS:
        names = ", ".join(map(repr, FORMATS))
        raise ValueError(f"{argument} is {wire!r}, but must be one of {names}{others}")
    return FORMATS[name.lower()]


def drop_if_overflowed(residuals: Iterable[torch.Tensor], sums: list[torch.Tensor]) -> None:
    """A step whose averages' sums are not finite is skipped, and must leave nothing behind.

    On a GPU this does not wait for the sums.
    """
    finite = torch.stack(sums).isfinite().all()
    if not (finite.is_cpu and finite):
        for residual in residuals:
            residual.mul_(finite)


def load_residuals(own: Mapping[str, torch.Tensor], saved: Mapping[str, torch.Tensor]) -> None:
    """What `saved` lacks becomes zero. Nothing changes if it is refused."""
    for name, value in saved.items():
        if name not in own:
            raise ValueError(f"there is a residual for {name}, which has no narrow gradient here")
        if value.shape != own[name].shape:
            raise ValueError(
                f"the residual for {name} has the shape {list(value.shape)}, but the gradient has "
                f"{list(own[name].shape)}"
            )
    for name, residual in own.items():
        residual.copy_(saved[name]) if name in saved else residual.zero_()

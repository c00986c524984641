"""Jobs of traffic.cpp that run while a test works on their network."""

import contextlib
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest
from jobs import BUILD, SECONDS, ranks
from shaped_hosts import TOOLS, Cluster, Host

needs_nft = pytest.mark.skipif(
    not shutil.which("nft", path=TOOLS["PATH"]), reason="nftables is not installed"
)
CAN_ENCRYPT = (BUILD / "src/api/libringlet-tls.so").exists()
ENCRYPTED = {"RINGLET_ENCRYPT": "1", "RINGLET_SECRET": "correct-horse-battery"}


class Traffic:
    def __init__(self, folder: Path, children: list[subprocess.Popen[bytes]]) -> None:
        self.folder = folder
        self.children = children

    def logs(self) -> list[str]:
        return [(self.folder / f"{rank}.err").read_text() for rank in range(len(self.children))]

    def await_calls(self, count: int) -> float:
        """Gives how long they took. Four calls in a row use every link."""
        start, dots = time.monotonic(), self.folder / "0.out"
        target = dots.stat().st_size + count
        while dots.stat().st_size < target:
            assert all(child.poll() is None for child in self.children), str(self.wait())
            assert time.monotonic() < start + SECONDS, str(self.logs())
            time.sleep(0.005)
        return time.monotonic() - start

    def wait(self) -> tuple[list[int], list[str]]:
        return [child.wait(SECONDS) for child in self.children], self.logs()

    def finish(self) -> list[str]:
        """Every rank must end well."""
        (self.folder / "stop").touch()
        codes, logs = self.wait()
        assert not any(codes), str((codes, logs))
        return logs


@contextlib.contextmanager
def traffic(homes: Sequence[Host], seed: int = 0, **variables: str) -> Iterator[Traffic]:
    """Gives the job as soon as it is set up, when it may not have all its links yet."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        words = [str(BUILD / "tests/hosts/traffic"), str(seed), str(folder / "stop")]
        children = []
        for rank, process in enumerate(ranks(homes, [], **variables)):
            output, errors = (
                stack.enter_context((folder / f"{rank}.{kind}").open("w"))
                for kind in ("out", "err")
            )
            child = subprocess.Popen(
                [*process.host.enter, *words], env=process.variables, stdout=output, stderr=errors
            )
            children.append(stack.enter_context(child))
            stack.callback(child.kill)
        job = Traffic(folder, children)
        job.await_calls(1)
        yield job


def connections(host: Host) -> list[tuple[str, str]]:
    """The ports at its own end and at the other."""
    return re.findall(r":(\d+) +\S+:(\d+)", host.shell("ss -tnH state established"))


def filter_at_switch(cluster: Cluster, rule: str) -> None:
    chain = "add chain bridge test cables { type filter hook forward priority 0; }"
    cluster.switch.shell(
        f"nft 'add table bridge test; {chain}; add rule bridge test cables {rule}'"
    )

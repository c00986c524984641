"""Runs commands within deadlines, logs what they print, and keeps the rows of one table."""

import contextlib
import math
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

OK, FAILED, NOT_RUN = "ok", "FAILED", "not run"
SHOWN_LINES = 15
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Outcome:
    status: int | None  # None: it ran out of time
    output: str

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def failure(self) -> str:
        return "out of time" if self.status is None else f"exit status {self.status}"


class Command:
    """Starts at once, in a process group of its own, which `finish` ends."""

    def __init__(self, words: list[str], folder: Path, variables: dict[str, str]) -> None:
        self.words = words
        self.start = time.monotonic()
        # A pipe would be held open by any process that outlives the command.
        self.output = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            words,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=self.output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def finish(self, deadline: float, on_line: Callable[[str], None]) -> Outcome:
        """Gives each line of the output to `on_line` soon after it is printed."""
        status, printed, given = None, b"", 0
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = self.process.wait(min(max(0, deadline - time.monotonic()), POLL_SECONDS))
            if ended := status is not None or time.monotonic() >= deadline:
                self.stop()
            # The command shares the file's position, which must stay at its end.
            while more := os.pread(self.output.fileno(), 1 << 20, len(printed)):
                printed += more
            whole = len(printed) if ended else printed.rfind(b"\n") + 1
            for line in printed[given:whole].decode(errors="replace").splitlines():
                on_line(line)
            given = whole
            if ended:
                self.output.close()
                return Outcome(status, printed.decode(errors="replace"))

    def stop(self) -> None:
        # SIGTERM first, which Ninja passes on to the groups of its compilers.
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(self.process.pid, ending)
                self.process.wait(1)


@dataclass
class Runner:
    folder: Path
    variables: dict[str, str]
    log: Path
    deadline: float = 0  # of the current stage
    rows: list[tuple[str, str, str]] = field(default_factory=list)
    running: set[Command] = field(default_factory=set)

    def start(self, *words: str | Path, **variables: str) -> Command:
        command = Command(list(map(str, words)), self.folder, self.variables | variables)
        self.running.add(command)
        return command

    def write(self, text: str) -> None:
        with self.log.open("a") as log:
            print(text, file=log)

    def finish(
        self,
        command: Command,
        deadline: float = math.inf,
        on_line: Callable[[str], None] = lambda _: None,
    ) -> Outcome:
        def log_line(line: str) -> None:
            self.write(line)
            on_line(line)

        title = f"$ {shlex.join(command.words)}"
        self.write(title)
        outcome = command.finish(min(self.deadline, deadline), log_line)
        self.running.remove(command)
        seconds = time.monotonic() - command.start
        self.write(f"# {seconds:.1f} s, {'ok' if outcome.ok else outcome.failure}\n")
        if not outcome.ok:
            last_lines = outcome.output.splitlines()[-SHOWN_LINES:]
            print(f"{title[:200]}: {outcome.failure}", *last_lines, sep="\n    ", flush=True)
        return outcome

    def run(self, *words: str | Path, **variables: str) -> Outcome:
        return self.finish(self.start(*words, **variables))

    def stop(self) -> None:
        for command in self.running:
            command.stop()

    def note(self, check: str, result: str, verdict: str) -> None:
        """Shows the row at once, in case the machine is lost before the table."""
        self.rows.append((check, result, verdict))
        self.write(f"{verdict}: {check}: {result}")
        print(f"    {verdict}: {check}: {result}", flush=True)

    def has_failed(self, first_row: int = 0) -> bool:
        return any(verdict == FAILED for _, _, verdict in self.rows[first_row:])

    def judge(self, check: str, outcome: Outcome, result: str) -> bool:
        self.note(check, result if outcome.ok else outcome.failure, OK if outcome.ok else FAILED)
        return outcome.ok

    def table(self) -> str:
        rows = [("Check", "Result", "Verdict"), *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        cells = [map(str.ljust, row, widths) for row in rows]
        lines = [f"| {' | '.join(row)} |" for row in cells]
        lines.insert(1, f"|{'|'.join('-' * (width + 2) for width in widths)}|")
        return "\n".join(lines)

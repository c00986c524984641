"""RINGLET_JOB_DIR: the folder through which newcomers find a job, whichever members are left.

=====================  ============================================================================
``job``                What the job trains. Every member holds a read lock on it.
``request-TOKEN``      A newcomer waits. It holds a write lock on this.
``invitation-TOKEN``   Rank 0's answer: where the newcomer meets the members, and as which rank.
=====================  ============================================================================

The kernel drops a dead process's locks, so they show who is alive with no clock. They are POSIX
locks, which a forked child such as a data loader does not inherit. A file gets its name only once
it is complete and locked. src/cli/run/job_folder.hpp reads ``job`` too.
"""

import contextlib
import errno
import fcntl
import json
import os
import secrets
import tempfile
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

VARIABLE = "RINGLET_JOB_DIR"
_POLL_SECONDS = 0.01
_holders: "weakref.WeakValueDictionary[tuple[int, Path], JobFolder]" = weakref.WeakValueDictionary()


class JobFolder:
    def __init__(self, path: str) -> None:
        self.path = Path(path).absolute()
        self._job: IO[str] | None = None
        try:
            self.path.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ValueError(f"{VARIABLE} is {path!r}, which cannot be made: {error}") from None
        status = self.path.stat()
        # Whoever can write an invitation can send a newcomer any pickle.
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise ValueError(
                f"{VARIABLE} is {path!r}, which others may write; name a new folder, or one of "
                "your own with mode 700"
            )

    def found(self, description: dict[str, str]) -> bool:
        """Starts a job here, as a member, unless the folder has had one."""
        # Closing a second descriptor of the file would drop the lock, so there is only ever one.
        holder = _holders.get(key := (os.getpid(), self.path.resolve()))
        if holder and holder._job:
            raise RuntimeError(
                f"this process is a member of the job in {self.path} already; a second Elastic "
                f"needs another {VARIABLE}"
            )
        _holders[key] = self
        with self._draft(description, fcntl.LOCK_SH) as (file, draft):
            try:
                os.link(draft, self.path / "job")
            except FileExistsError:
                file.close()
                return False
        self._job = file
        return True

    def description(self) -> dict[str, str]:
        file = self._job_file()
        file.seek(0)
        return dict(json.load(file))

    def enter(self) -> None:
        """From now on this process counts as a member."""
        _lock(self._job_file(), fcntl.LOCK_SH)

    def close(self) -> None:
        if self._job:
            self._job.close()
        self._job = None

    def waiting(self) -> list[str]:
        """The tokens of the newcomers that wait. It removes the requests of those that died."""
        tokens = []
        for name in sorted(os.listdir(self.path)):
            if name.startswith("request-"):
                with contextlib.suppress(FileNotFoundError), (self.path / name).open() as file:
                    if _lock(file, fcntl.LOCK_SH | fcntl.LOCK_NB):
                        (self.path / name).unlink()
                    else:
                        tokens.append(name.removeprefix("request-"))
        return tokens

    def invite(self, token: str, invitation: object) -> None:
        with self._draft(invitation) as (file, draft), file:
            draft.rename(self.path / f"invitation-{token}")
        (self.path / f"request-{token}").unlink(missing_ok=True)

    def await_invitation(self, seconds: float) -> Any:
        token, deadline = secrets.token_hex(8), time.monotonic() + seconds
        request, invitation = self.path / f"request-{token}", self.path / f"invitation-{token}"
        with self._draft(None, fcntl.LOCK_EX) as (file, draft):
            draft.rename(request)
        try:
            # Over NFS a listing is fresh, whereas a missing name is remembered as missing.
            while invitation.name not in os.listdir(self.path):
                self._require_members()
                if time.monotonic() > deadline:
                    raise TimeoutError(
                        f"the job in {self.path} has not let this newcomer in within {seconds:g} "
                        "s; its members do so as they start a step"
                    )
                time.sleep(_POLL_SECONDS)
            return json.loads(invitation.read_text())
        finally:
            file.close()
            request.unlink(missing_ok=True)
            invitation.unlink(missing_ok=True)

    def _require_members(self) -> None:
        if _lock(self._job_file(), fcntl.LOCK_EX | fcntl.LOCK_NB):
            self.close()
            raise RuntimeError(
                f"the job in {self.path} has ended, so there is nothing to join. A folder serves "
                f"one job: to start another, remove it or change {VARIABLE}"
            )

    def _job_file(self) -> IO[str]:
        if not self._job:
            if "job" not in os.listdir(self.path):
                raise ValueError(f"{VARIABLE} is {self.path} here, which is not rank 0's folder")
            self._job = (self.path / "job").open("r+")
        return self._job

    @contextlib.contextmanager
    def _draft(self, content: object, lock: int = 0) -> Iterator[tuple[IO[str], Path]]:
        """An open file that only this user can read, under a name that lasts for the block."""
        descriptor, name = tempfile.mkstemp(prefix="draft-", dir=self.path)
        try:
            file = os.fdopen(descriptor, "r+")
            json.dump(content, file)
            file.flush()
            os.fsync(descriptor)  # so that other hosts see it
            if lock:
                _lock(file, lock)
            yield file, Path(name)
        finally:
            Path(name).unlink(missing_ok=True)


def _lock(file: IO[str], kind: int) -> bool:
    """False if another process is in the way. Where there are no locks, all count as alive."""
    try:
        fcntl.lockf(file, kind)
    except OSError as error:
        if error.errno not in (errno.EAGAIN, errno.EACCES, errno.ENOLCK, errno.ENOSYS):
            raise
        return False
    return True

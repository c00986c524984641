"""The ``ringlet`` command: hands this process over to the native program."""

import os
import signal
import subprocess
import sys

from ringlet._files import COMMAND


def _run_doctor() -> int:
    """The native program's checks, and then those that need Python."""
    from ringlet import _doctor

    status = subprocess.call([COMMAND, "doctor"])
    _doctor.run()
    return status if status >= 0 else 128 - status


def main() -> None:
    # Python ignores these at start-up, and the ranks would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        if sys.argv[1:] == ["doctor"]:
            sys.exit(_run_doctor())
        os.execv(COMMAND, sys.argv)  # its name may be one such as all_reduce_perf
    except OSError as error:
        sys.exit(f"ringlet: cannot run {COMMAND}: {error.strerror}")


if __name__ == "__main__":
    main()

import os

import pytest

os.environ.update(RINGLET_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
for launcher_variable in ("RANK", "WORLD_SIZE"):
    os.environ.pop(launcher_variable, None)


@pytest.fixture(scope="session", autouse=True)
def compiled_backend():
    """Compiles before any test's time limit starts."""
    from ringlet._extension import load

    load()

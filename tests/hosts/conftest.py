import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench"))

from shaped_hosts import Cluster, NoNamespacesError

pytest.register_assert_rewrite("jobs", "traffic")


@pytest.fixture
def cluster() -> Iterator[Cluster]:
    try:
        made = Cluster()
    except NoNamespacesError as error:
        pytest.skip(f"cannot make network namespaces: {error}")
    with made:
        yield made

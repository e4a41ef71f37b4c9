import pytest

from tests.notebook.conftest import shell  # noqa: F401
from tests.undo.bench import Bench


@pytest.fixture
def bench(shell):  # noqa: F811
    bench = Bench(shell)
    yield bench
    bench.history.close()

from itertools import count

import pytest
from threadpoolctl import threadpool_limits

from tests.bench.audit.support import write_lines


@pytest.fixture(autouse=True, scope="module")
def one_blas_thread():
    """Its idle threads spin, which takes a core from the other tests."""
    with threadpool_limits(1):
        yield


@pytest.fixture
def saved(tmp_path):
    """Writes rows as JSON Lines, or text as CSV, to a new file."""
    numbers = count()

    def save(content, suffix=".csv"):
        if isinstance(content, list):
            return write_lines(tmp_path / f"{next(numbers)}.jsonl", content)
        path = tmp_path / f"{next(numbers)}{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save

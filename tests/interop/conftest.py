from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import BINARY, Workspace


def pytest_sessionstart() -> None:
    if not BINARY.is_file():
        raise pytest.UsageError(f"{BINARY} is missing: run `cargo build`, or set SCOPELEAK")


@pytest.fixture
def workspace(tmp_path: Path) -> Iterator[Workspace]:
    workspace = Workspace(tmp_path)
    yield workspace
    workspace.close()

"""pgvector's similarity search under row-level security."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import CondaEnv, Database, Workspace, get_template_path, start_database

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def bin_directory() -> Iterator[Path]:
    """Outside the cache, which the server's user cannot read if the tests run as root."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o755)
        yield CondaEnv.PGVECTOR.install_into(Path(directory))


@pytest.fixture
def database(workspace: Workspace, bin_directory: Path) -> Iterator[Database]:
    with start_database(workspace, HERE / "schema.sql", bin_directory) as database:
        yield database


def test_a_security_definer_search_function_leaks(workspace: Workspace, database: Database) -> None:
    database.execute("ALTER FUNCTION match_documents SECURITY DEFINER")
    env = {"DATABASE_URL": database.get_url()}
    run = workspace.run_scenario(get_template_path("pgvector"), env)
    run.assert_leak("cross-read")
    assert run.get_finding_values("path") == {"match"}


def test_the_policy_isolates_and_no_row_is_left(workspace: Workspace, database: Database) -> None:
    env = {"DATABASE_URL": database.get_url()}
    workspace.run_scenario(get_template_path("pgvector"), env).assert_isolated()
    assert database.execute("SELECT count(*) FROM documents") == "0"

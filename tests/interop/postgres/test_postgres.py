"""Row-level security in a real PostgreSQL: queried directly, and through an app's pool."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Database, PythonEnv, RunResult, Workspace, get_template_path, start_database

HERE = Path(__file__).parent


@pytest.fixture
def database(workspace: Workspace) -> Iterator[Database]:
    with start_database(workspace, HERE / "schema.sql") as database:
        yield database


@pytest.mark.parametrize(
    "faulty_sql",
    [
        "DROP POLICY own_tenant ON notes; ALTER TABLE notes DISABLE ROW LEVEL SECURITY",
        "ALTER ROLE app BYPASSRLS",
    ],
    ids=["missing-policy", "bypassing-role"],
)
def test_rows_outside_a_policy_leak(
    workspace: Workspace, database: Database, faulty_sql: str
) -> None:
    database.execute(faulty_sql)
    run = workspace.run_scenario(
        get_template_path("postgres"), {"DATABASE_URL": database.get_url()}
    )
    run.assert_leak("cross-read", "object-swap", "cross-write")
    assert run.get_finding_values("path") == {"search", "get", "delete"}


def test_the_policy_isolates_and_no_row_is_left(workspace: Workspace, database: Database) -> None:
    workspace.run_scenario(
        get_template_path("postgres"), {"DATABASE_URL": database.get_url()}
    ).assert_isolated()
    assert database.execute("SELECT count(*) FROM notes") == "0"


def test_set_preserves_case_and_json_quotes(workspace: Workspace, database: Database) -> None:
    database.execute((HERE / "schemas.sql").read_text())
    url = database.get_url().replace("postgresql:", "postgresql+psycopg:") + "?pgbouncer=true"
    workspace.run_scenario(HERE / "schemas.yaml", {"DATABASE_URL": url}).assert_isolated()
    database.execute('ALTER TABLE "North".drafts DISABLE ROW LEVEL SECURITY')
    workspace.run_scenario(HERE / "schemas.yaml", {"DATABASE_URL": url}).assert_leak(
        "cross-read", "cross-write"
    )


def run_pooled(workspace: Workspace, database: Database, fault: str = "") -> RunResult:
    bin_directory = PythonEnv.POSTGRES.install()
    url = workspace.start_asgi_server(
        bin_directory, HERE / "app.py", {"DATABASE_URL": database.get_url(), "FAULT": fault}
    )
    return workspace.run_scenario(HERE / "pooled.yaml", {"AGENT_URL": url})


def test_a_setting_that_outlives_its_transaction_leaks(
    workspace: Workspace, database: Database
) -> None:
    run_pooled(workspace, database, "setting-outlives-transaction").assert_leak("concurrency")


def test_a_setting_local_to_its_transaction_isolates(
    workspace: Workspace, database: Database
) -> None:
    run_pooled(workspace, database).assert_isolated()

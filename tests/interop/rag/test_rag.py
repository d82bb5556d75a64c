"""A RAG service with multipart upload and an asynchronous, zipped export."""

from pathlib import Path

from harness import PythonEnv, RunResult, Workspace, get_template_path


def run_against_server(workspace: Workspace, fault: str = "") -> RunResult:
    bin_directory = PythonEnv.RAG.install()
    url = workspace.start_asgi_server(
        bin_directory, Path(__file__).with_name("app.py"), {"FAULT": fault}
    )
    return workspace.run_scenario(get_template_path("rag"), {"RAG_URL": url})


def test_an_export_with_another_tenants_rows_leaks(workspace: Workspace) -> None:
    result = run_against_server(workspace, "export-ignores-tenant")
    result.assert_leak("cross-read")
    assert result.get_finding_values("path") == {"export"}


def test_chunks_that_survive_their_document_leak(workspace: Workspace) -> None:
    result = run_against_server(workspace, "chunks-survive-delete")
    result.assert_leak("erasure")
    assert result.get_finding_values("path") == {"retrieve"}


def test_the_fixed_service_is_isolated(workspace: Workspace) -> None:
    run_against_server(workspace).assert_isolated()

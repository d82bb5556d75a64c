"""Shared test support: pinned environments, servers on loopback, and runs of the binary."""

from harness.environments import CondaEnv, NodeEnv, PythonEnv, download_pytest_sources
from harness.postgres import Database, start_database
from harness.result import RunResult
from harness.workspace import BINARY, ROOT, Workspace, find_free_port, get_template_path

__all__ = [
    "BINARY",
    "ROOT",
    "CondaEnv",
    "Database",
    "NodeEnv",
    "PythonEnv",
    "RunResult",
    "Workspace",
    "download_pytest_sources",
    "find_free_port",
    "get_template_path",
    "start_database",
]

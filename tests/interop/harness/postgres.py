"""A temporary PostgreSQL server."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.workspace import Workspace, find_free_port


@dataclass
class Database:
    port: int
    bin_directory: Path

    def get_url(self, role: str = "app") -> str:
        return f"postgresql://{role}@127.0.0.1:{self.port}/postgres"

    def execute(self, sql: str) -> str:
        options = ["-XAtq", "--set=ON_ERROR_STOP=1", self.get_url("admin"), "-c", sql]
        return subprocess.check_output([self.bin_directory / "psql", *options], text=True).strip()


def _find_bin_directory() -> Path:
    """Debian installs the server's programs outside PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return (debian[-1] if debian else Path(shutil.which("initdb") or "initdb")).parent


@contextmanager
def start_database(
    workspace: Workspace, schema: Path, bin_directory: Path | None = None
) -> Iterator[Database]:
    """Starts a server and loads `schema`. `bin_directory` defaults to the system's."""
    database = Database(find_free_port(), bin_directory or _find_bin_directory())
    programs = database.bin_directory
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)
        options = ["--no-sync", "-E", "UTF8", "-A", "trust", "-U", "admin", data]
        subprocess.run([programs / "initdb", *options], user=user, cwd="/", env={}, check=True)
        options = ["-D", data, "-F", "-h", "127.0.0.1", "-k", "", "-p", str(database.port)]
        workspace.start_server([programs / "postgres", *options], database.port, user=user)
        while subprocess.call([programs / "pg_isready", "-d", database.get_url("admin")]) == 1:
            time.sleep(0.1)
        database.execute(schema.read_text())
        yield database
        workspace.close()

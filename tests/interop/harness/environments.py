"""Package environments, installed once outside the checkout and keyed by their pins."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from enum import Enum
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "scopeleak-interop"

# Direct dependencies are pinned by version, and transitive ones by this date.
RELEASED_BEFORE = "2027-01-09T00:00:00Z"

_JWT = "pyjwt==2.16.0"
# What an app needs to import every module in `glue/`.
_WEB = ("fastapi==0.172.0", "uvicorn==0.59.1", _JWT)
# LangGraph's SQLite store imports orjson without declaring it.
_ORJSON = "orjson==3.13.0"
# Chainlit imports a name that later releases of the OpenTelemetry SDK lack.
_CHAINLIT_EXTRAS = ("sqlalchemy[asyncio]==2.1.11", "aiosqlite==0.22.1", "opentelemetry-sdk==1.38.0")


class PythonEnv(Enum):
    """Virtual environments. A name with a version is a release just before or after a fix."""

    A2A = (*_WEB, "a2a-sdk[http-server]==1.4.1")
    ADK_2_3_0 = ("google-adk==2.3.0", _JWT)
    ADK_2_4_0 = ("google-adk==2.4.0", _JWT)
    AG_UI = (*_WEB, "ag-ui-protocol==1.0.1", "ag-ui-langgraph==0.0.47")
    AGENTCORE = ("bedrock-agentcore==1.31.0", _JWT)
    AGNO = (
        "agno[os,openai,sqlite]==3.3.11",
        "fastapi==0.171.0",
        "python-multipart==0.0.38",
        "uvicorn==0.59.1",
        _JWT,
    )
    BOTO3 = ("boto3==1.45.16",)
    CFN_LINT = ("cfn-lint==1.65.0", "python-hcl2==8.4.0")
    CHAINLIT_2_8_4 = ("chainlit==2.8.4", *_CHAINLIT_EXTRAS)
    CHAINLIT_2_8_5 = ("chainlit==2.8.5", *_CHAINLIT_EXTRAS)
    CHROMA = (*_WEB, "chromadb==1.5.9")
    GGUF = ("gguf==0.19.0",)
    LANGFLOW = ("langflow-base==1.13.0",)
    LANGGRAPH = ("langgraph-cli[inmem]==0.4.40", "langgraph-api[inmem]==0.20.8")
    LANGGRAPH_STORE_3_1_0 = (*_WEB, "langgraph-checkpoint-sqlite==3.1.0", _ORJSON)
    LANGGRAPH_STORE_3_1_1 = (*_WEB, "langgraph-checkpoint-sqlite==3.1.1", _ORJSON)
    # This release shares its response cache between users by default; 1.117.1 does not.
    LITELLM = ("litellm[proxy]==1.108.22",)
    MCP = ("mcp==2.4.1",)
    MINISTACK = ("ministack==1.6.4", "cbor2==6.4.1")
    OPENAI_AGENTS = (*_WEB, "openai-agents[encrypt]==0.32.0")
    OPENTELEMETRY = (*_WEB, "opentelemetry-exporter-otlp-proto-http==1.46.2")
    POSTGRES = (*_WEB, "psycopg[binary,pool]==3.3.11")
    RAG = (*_WEB, "python-multipart==0.0.38")
    REDIS = (*_WEB, "redis==8.2.1")
    REPORT_PARSERS = (
        "cmarkgfm==2025.10.22",
        "jsonschema==4.26.0",
        "junitparser==5.0.3",
        "playwright==1.66.1",
        "pyyaml==6.0.5",
        "xmlschema==4.3.2",
    )
    VERTEX = (*_WEB, "google-api-python-client==2.205.0")
    WEB = _WEB

    def install(self) -> Path:
        """Installs the environment unless it is cached, and returns its `bin` directory."""

        def create_venv(prefix: Path) -> None:
            _run_checked("uv", "venv", "--quiet", "--python", sys.executable, prefix)
            options = ["--quiet", "--exclude-newer", RELEASED_BEFORE]
            _run_checked("uv", "pip", "install", "--python", prefix, *options, *self.value)

        return _install_once(f"python{sys.version_info.minor}", self.value, create_venv) / "bin"


class NodeEnv(Enum):
    """npm packages. A name with a version is a release just before or after a fix."""

    AI_SDK = "ai@7.1.30"
    A2A_0_3 = "@a2a-js/sdk@0.3.14"
    MASTRA = (
        "@mastra/core@1.85.0 @mastra/hono@1.7.9 @mastra/libsql@1.31.1 @mastra/memory@1.41.2 "
        "@hono/node-server@2.2.0 hono@4.13.30 zod@4.7.4"
    )
    MCP_1_25_3 = "@modelcontextprotocol/sdk@1.25.3"
    MCP_1_26_0 = "@modelcontextprotocol/sdk@1.26.0"
    SARIF = "@microsoft/jest-sarif@1.0.0-beta.0"
    SOCKET_IO = "socket.io@4.8.4"

    def install(self) -> Path:
        """Installs the package unless it is cached, and returns its `node_modules` directory."""

        def install_package(prefix: Path) -> None:
            shutil.copy(Path(__file__).parents[1] / "package.json", prefix)
            options = ["--no-audit", "--no-fund", "--ignore-scripts", "--engine-strict"]
            options.append(f"--before={RELEASED_BEFORE}")
            _run_checked("npm", "install", "--prefix", prefix, *options, *self.value.split())

        return _install_once("node", (self.value,), install_package) / "node_modules"


class CondaEnv(Enum):
    """Programs from conda-forge."""

    LLAMA_CPP = ("llama.cpp=9222=cpu*",)
    PGVECTOR = ("pgvector=0.8.1", "postgresql=18")

    def install(self) -> Path:
        """Installs the programs unless they are cached, and returns their `bin` directory."""
        return _install_once("conda", self.value, self.install_into) / "env/bin"

    def install_into(self, directory: Path) -> Path:
        """Installs the programs under `directory`, and returns their `bin` directory."""
        options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        _run_checked("micromamba", "create", "--prefix", directory / "env", *options, *self.value)
        return directory / "env/bin"


def download_pytest_sources() -> Path:
    """Downloads pytest's source archive unless it is cached, and returns its path."""
    pin = "pytest==9.2.0"

    def download_archive(prefix: Path) -> None:
        options = ["--quiet", "--no-deps", "--no-binary", "pytest"]
        _run_checked(sys.executable, "-m", "pip", "download", "--dest", prefix, *options, pin)

    return next(_install_once("source", (pin,), download_archive).glob("*.tar.gz"))


def install_all() -> None:
    for python_env in PythonEnv:
        python_env.install()
    for node_env in NodeEnv:
        node_env.install()
    for conda_env in CondaEnv:
        conda_env.install()
    download_pytest_sources()


def _run_checked(*argv: str | Path) -> None:
    subprocess.run(argv, check=True)


def _install_once(kind: str, pins: tuple[str, ...], install: Callable[[Path], object]) -> Path:
    key = hashlib.sha256(" ".join([RELEASED_BEFORE, *sorted(pins)]).encode()).hexdigest()[:12]
    prefix = CACHE / f"{kind}-{key}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "ready").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            prefix.mkdir()
            install(prefix)
            (prefix / "ready").write_text("\n".join(pins) + "\n")
    return prefix

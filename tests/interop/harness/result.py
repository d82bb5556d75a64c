"""The result of one `scopeleak run`, and assertions on it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class RunResult:
    exit_code: int
    output: str
    output_directory: Path

    @property
    def report(self) -> Any:
        return json.loads((self.output_directory / "report.json").read_text())

    def get_finding_values(self, field: str) -> set[str]:
        """Returns the findings' values of `field`: `probe`, `store`, `path` or `boundary`."""
        return {finding[field] for finding in self.report["findings"]}

    def assert_coverage(self, stores: set[str], min_tested_count: int) -> None:
        """Asserts that the cases include `stores`, and that enough operations were tested."""
        assert stores <= {case["store"] for case in self.report["cases"]}, self.output
        assert self.report["coverage"]["tested"] >= min_tested_count, self.output

    def assert_leak(self, *probes: str) -> None:
        """Asserts a leak verdict whose findings are attributed to exactly `probes`."""
        self._assert_verdict(1, "leak")
        assert self.get_finding_values("probe") == set(probes), self._format_failure(
            f"findings of {sorted(probes)}"
        )

    def assert_isolated(self) -> None:
        self._assert_verdict(0, "isolated")
        assert self.report["counts"]["held"] > 0, self._format_failure("a held case")

    def assert_inconclusive(self) -> None:
        self._assert_verdict(3, "inconclusive")

    def _assert_verdict(self, exit_code: int, verdict: str) -> None:
        assert self.exit_code == exit_code, self._format_failure(f"exit {exit_code}")
        assert self.report["verdict"] == verdict, self._format_failure(f"the verdict {verdict}")

    def _format_failure(self, expected: str) -> str:
        return f"expected {expected}; exit {self.exit_code}, reports in {self.output_directory}\n{self.output}"

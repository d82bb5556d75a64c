"""Parses one report with third-party software, and prints the result as JSON."""

import json
import shutil
import sys
import tarfile
from pathlib import Path
from typing import Any

import cmarkgfm
import jsonschema
import junitparser
import xmlschema
import yaml
from cmarkgfm.cmark import Options
from playwright.sync_api import sync_playwright

INSPECT_PAGE_SCRIPT = """() => ({
  text: document.body.textContent,
  tags: [...new Set([...document.querySelectorAll("*")].map(e => e.localName))],
  deadLinks: [...document.links].filter(a => !document.querySelector(a.hash)).length,
  overflows: document.documentElement.scrollWidth > innerWidth,
  background: getComputedStyle(document.body).backgroundColor,
  leakCells: document.querySelectorAll("#coverage td.leak, #principals td.leak").length,
  diagrams: document.querySelectorAll("figure.sequence").length,
})"""


def parse_junit(path: str, pytest_sources: str) -> Any:
    with tarfile.open(pytest_sources) as archive:
        name = next(name for name in archive.getnames() if name.endswith("junit-10.xsd"))
        xmlschema.XMLSchema(archive.extractfile(name)).validate(path)
    return [
        {
            "name": f"{case.classname} {case.name}",
            "result": "".join(type(result).__name__ for result in case.result),
            "text": "".join(result.text or "" for result in case.result),
        }
        for suite in junitparser.JUnitXml.fromfile(path)
        for case in suite
    ]


def parse_sarif(path: str, schema: str) -> Any:
    log = json.loads(Path(path).read_text())
    jsonschema.validate(log, json.loads(Path(schema).read_text()))
    return log["runs"][0]


def parse_markdown(path: str) -> Any:
    text = Path(path).read_text()
    return cmarkgfm.github_flavored_markdown_to_html(text, options=Options.CMARK_OPT_UNSAFE)


def parse_action(path: str) -> Any:
    return yaml.safe_load(Path(path).read_text())


def parse_page(path: str, scheme: Any, width: str) -> Any:
    requests: list[str] = []
    console_messages: list[str] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(color_scheme=scheme, viewport={"width": int(width), "height": 900})
        tab.on("request", lambda request: requests.append(request.url))
        tab.on("console", lambda message: console_messages.append(message.text))
        tab.goto(Path(path).as_uri())
        return {
            **tab.evaluate(INSPECT_PAGE_SCRIPT),
            "requests": requests,
            "console_messages": console_messages,
        }


if __name__ == "__main__":
    print(json.dumps(globals()[f"parse_{sys.argv[1]}"](*sys.argv[2:])))

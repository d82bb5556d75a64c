"""A proxy to the lab that checks each AWS request against botocore's service models.

Usage: model_proxy.py PORT LAB_URL. GET /_models returns the operations seen and the violations.

Every request must have the route, field names and types of an operation. An attack may break a
length, range or pattern, but the lab must then not accept it.
"""

import gzip
import http.client
import json
import re
import sys
import threading
from collections.abc import Iterator
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import botocore.parsers
import botocore.session

SERVICES = (
    "bedrock-agentcore",
    "bedrock-agentcore-control",
    "bedrock-agent-runtime",
    "bedrock-agent",
    "s3vectors",
    "sts",
    "cloudwatch",
    "logs",
)
PYTHON_TYPES: dict[str, Any] = {
    "structure": dict,
    "map": dict,
    "list": list,
    "string": str,
    "boolean": bool,
    "integer": int,
    "long": int,
    "float": (int, float),
    "double": (int, float),
    "timestamp": (int, float),
}
HOP_HEADERS = {"connection", "content-length", "date", "server", "transfer-encoding"}

# Whether only a value's constraint is broken, and a description.
Violation = tuple[bool, str]

session = botocore.session.get_session()
models = [session.get_service_model(name) for name in SERVICES]
operations = [model.operation_model(name) for model in models for name in model.operation_names]
rpc_operations = {
    operation.name: operation
    for operation in operations
    if operation.metadata["protocol"] != "rest-json"
}
rest_routes = [
    (re.compile(re.sub(r"\{(\w+)\+?\}", r"(?P<\1>[^/]*)", uri.split("?")[0])), operation)
    for operation in operations
    if operation.metadata["protocol"] == "rest-json" and (uri := operation.http["requestUri"])
]
seen_operations: set[str] = set()
violations: set[str] = set()
connections = threading.local()


def check_constraints(value: Any, shape: Any, location: str) -> Iterator[Violation]:
    rules = shape.metadata
    size = len(value) if isinstance(value, str | list | dict) else value
    if not rules.get("min", size) <= size <= rules.get("max", size):
        yield True, f"{location} is out of range"
    if value not in rules.get("enum", [value]):
        yield False, f"{location} is not in the enum"
    # Python's `re` lacks Unicode categories.
    pattern = rules.get("pattern", "").replace(r"\p{L}\p{Z}\p{N}", r"\w\s")
    if pattern and r"\P{" not in pattern and not re.fullmatch(pattern, value):
        yield True, f"{location} does not match {pattern}"


def check_value(value: Any, shape: Any, location: str) -> Iterator[Violation]:
    kind = shape.type_name
    if kind == "blob" or shape.metadata.get("document"):
        return
    if not isinstance(value, PYTHON_TYPES[kind]):
        yield False, f"{location} is not a {kind}"
    elif kind == "structure":
        if shape.is_tagged_union and len(value) != 1:
            yield False, f"{location} is a union, but has {len(value)} members"
        for name in set(shape.required_members) - set(value):
            yield True, f"{location}.{name} is missing"
        for name, member in value.items():
            if name in shape.members:
                yield from check_value(member, shape.members[name], f"{location}.{name}")
            else:
                yield False, f"{location}.{name} is unknown"
    else:
        yield from check_constraints(value, shape, location)
        if kind == "list":
            for item in value:
                yield from check_value(item, shape.member, f"{location}[]")
        elif kind == "map":
            for key, item in value.items():
                yield from check_value(key, shape.key, f"{location} key")
                yield from check_value(item, shape.value, f"{location}[]")


def parse_form(body: bytes) -> dict[str, Any]:
    """Decodes the query protocol, in which a list item's field is `LIST.member.NUMBER.FIELD`."""
    fields: dict[str, Any] = {}
    for name, value in parse_qsl(body.decode(), keep_blank_values=True):
        if match := re.fullmatch(r"(\w+)\.member\.(\d+)\.(\w+)", name):
            items = fields.setdefault(match[1], [])
            items += [{}] * (int(match[2]) > len(items))
            items[-1][match[3]] = value
        elif name != "Version":
            fields[name] = value
    return fields


def parse_cbor(body: bytes) -> Any:
    parser = botocore.parsers.RpcV2CBORParser(timestamp_parser=float)
    return parser.parse_data_item(parser.get_peekable_stream_from_bytes(body))


def parse_rest_input(
    operation: Any, labels: dict[str, str], query: str, headers: Message, body: bytes
) -> dict[str, Any]:
    shape = operation.input_shape
    payload = shape.serialization.get("payload")
    is_opaque = payload and shape.members[payload].type_name == "blob"
    document: Any = body if is_opaque else json.loads(body or b"{}")
    fields: dict[str, Any] = {payload: document} if payload else document
    parameters = dict(parse_qsl(query, keep_blank_values=True))
    for name, member in shape.members.items():
        key = member.serialization.get("name", name)
        match member.serialization.get("location"):
            case "uri":
                value: str | None = unquote(labels[key])
            case "querystring":
                value = parameters.pop(key, None)
            case "header":
                value = headers[key]
            case _:
                continue
        if value is not None:
            fields[name] = int(value) if member.type_name == "integer" else value
    return fields | {f"?{name}": value for name, value in parameters.items()}


def parse_request(method: str, target: str, headers: Message, body: bytes) -> tuple[Any, Any]:
    """Returns the operation and its input. Raises KeyError if no model has the operation."""
    url = urlsplit(target)
    if headers["content-encoding"] == "gzip":
        body = gzip.decompress(body)
    if "smithy-protocol" in headers:
        return rpc_operations[url.path.split("/")[-1]], parse_cbor(body)
    if "x-amz-target" in headers:
        return rpc_operations[headers["x-amz-target"].split(".")[-1]], json.loads(body)
    if url.path == "/":
        fields = parse_form(body)
        return rpc_operations[fields.pop("Action")], fields
    for route, operation in rest_routes:
        if operation.http["method"] == method and (match := route.fullmatch(url.path)):
            fields = parse_rest_input(operation, match.groupdict(), url.query, headers, body)
            return operation, fields
    raise KeyError(f"{method} {url.path}")


class ProxyHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward_request(self) -> None:
        if self.path == "/_models":
            result = {"operations": sorted(seen_operations), "violations": sorted(violations)}
            self.send_body(200, [], json.dumps(result).encode())
            return
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if not hasattr(connections, "lab"):
            connections.lab = http.client.HTTPConnection(urlsplit(sys.argv[2]).netloc)
        connections.lab.request(self.command, self.path, body, dict(self.headers))
        response = connections.lab.getresponse()
        try:
            self.check_request(body, is_accepted=response.status < 400)
        except (KeyError, ValueError) as error:
            violations.add(f"a request could not be parsed: {error!r}")
        self.send_body(response.status, response.getheaders(), response.read())

    def check_request(self, body: bytes, *, is_accepted: bool) -> None:
        operation, fields = parse_request(self.command, self.path, self.headers, body)
        seen_operations.add(operation.name)
        for is_constraint, message in check_value(fields, operation.input_shape, operation.name):
            if is_accepted or not is_constraint:
                violations.add(message)

    def send_body(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in HOP_HEADERS:
                self.send_header(name, value)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = forward_request


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), ProxyHandler).serve_forever()

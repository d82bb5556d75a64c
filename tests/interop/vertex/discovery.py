"""Google's discovery document for Vertex AI, as shipped in google-api-python-client."""

import json
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from googleapiclient.discovery_cache import get_static_doc

DOCUMENT = json.loads(get_static_doc("aiplatform", "v1"))
TYPES: Any = {"object": dict, "array": list, "string": str, "integer": int, "boolean": bool}


def _iter_methods(resource: Any) -> Iterator[Any]:
    yield from resource.get("methods", {}).values()
    for child in resource.get("resources", {}).values():
        yield from _iter_methods(child)


ROUTES = [
    (re.compile("/" + re.sub(r"\{\w+\}", "[^/:]+", method["flatPath"])), method)
    for method in _iter_methods(DOCUMENT)
    if ".locations.reasoningEngines." in method["id"]
]


def find_method(verb: str, path: str) -> Any:
    for route, method in ROUTES:
        if method["httpMethod"] == verb and route.fullmatch(path):
            return method
    return None


def validate(value: Any, schema: Any) -> None:
    """Raises on an unknown field, a missing required one, or a wrong type."""
    if "$ref" in schema:
        schema = DOCUMENT["schemas"][schema["$ref"]]
    if not isinstance(value, TYPES.get(schema["type"], object)):
        raise TypeError(f"expected {schema['type']}")
    if schema.get("format") == "google-datetime":
        datetime.fromisoformat(value)
    if schema["type"] == "array":
        for item in value:
            validate(item, schema["items"])
    if schema["type"] == "object":
        fields = schema.get("properties", {})
        for name, field in fields.items():
            if field.get("description", "").startswith("Required.") and not value.get(name):
                raise ValueError(f"{name} is required")
        for name, member in value.items():
            if not (field := fields.get(name) or schema.get("additionalProperties")):
                raise ValueError(f"unknown field {name}")
            validate(member, field)

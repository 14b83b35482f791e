"""The rules of Google's Gemini API."""

from collections.abc import Mapping
from typing import Any

_KEYWORDS = ("type", "items")


def plain_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    """A flat tool schema without `additionalProperties`, which Gemini refuses, or any other optional keyword.

    Every provider takes this form, and it is the shortest, so memory's tools always have it.
    """
    properties = {
        name: {key: value for key, value in field.get("anyOf", [field])[0].items() if key in _KEYWORDS}
        for name, field in schema["properties"].items()
    }
    return {"type": "object", "properties": properties, "required": schema.get("required", [])}

"""The rules of Google's Gemini API."""

from collections.abc import Mapping
from typing import Any

_KEPT_KEYWORDS = ("type", "items")


def plain_schema(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a flat tool schema without `additionalProperties`, which Gemini refuses, or any other optional keyword.

    Every provider takes this form, and it is the shortest, so memory's tools always have it.
    """
    properties = {name: _plain_property(field) for name, field in schema["properties"].items()}
    return {"type": "object", "properties": properties, "required": schema.get("required", [])}


def _plain_property(field: Mapping[str, Any]) -> dict[str, Any]:
    if "anyOf" in field:  # This is how pydantic writes an optional field: its type first, and then null.
        field = field["anyOf"][0]
    return {key: value for key, value in field.items() if key in _KEPT_KEYWORDS}

"""The JSON Schema, for editors: the keys and their types. Names, and whether workloads agree, are the reader's."""

import json
from typing import Any

from provision.model.spec_file.fields import EXTENSION, TOP, WORKLOAD, Field
from provision.model.spec_reader import MAX_TAG_VALUE, MAX_TAGS


def schema_text() -> str:
    # Draft 7 is the newest that every editor knows.
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "provision.yaml"}
    return json.dumps(head | _schema(TOP) | {"patternProperties": {f"^{EXTENSION}": {}}}, indent=2) + "\n"


def _schema(field: Field) -> dict[str, Any]:
    schema: dict[str, Any] = {"description": field.description}
    if field.choices:
        return schema | {"enum": field.choices}
    if field.kind == "text":
        # To other readers of YAML, `key: 2024` is a number.
        return schema | {"type": ["string", "number"], "minLength": 1}
    if field.kind == "switch":
        return schema | {"type": "boolean"}
    if field.kind == "tags":
        value = {"type": ["string", "number", "boolean"], "maxLength": MAX_TAG_VALUE}
        return schema | {"type": "object", "maxProperties": MAX_TAGS, "additionalProperties": value}
    if field.item:
        schema |= {"type": ["array", "string"] if field.item.kind == "text" else "array", "items": _schema(field.item)}
        return schema | ({"minItems": 1} if field.required else {})
    schema |= {"type": "object", "additionalProperties": False}
    if required := [name for name, key in field.keys.items() if key.required]:
        schema["required"] = required
    if field is WORKLOAD:
        schema["anyOf"] = [{"required": ["service_account"]}, {"required": ["preset"]}]
    return schema | {"properties": {name: _schema(key) for name, key in field.keys.items()}}

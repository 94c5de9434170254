"""Pydantic's errors, in the terms of a study file."""

from typing import get_args

from pydantic import BaseModel, ValidationError

from prepsig.errors import suggest


def unknown_key(key: str, known: list[str]) -> str:
    return f"unknown key '{key}'. {suggest(key, known)}"


def explain(error: ValidationError, schema: type[BaseModel]) -> list[str]:
    """One line for each wrong key."""
    lines: dict[str, str] = {}
    for item in error.errors():
        model, tables, key = schema, "", ""
        for key in map(str, item["loc"]):
            kind = model.model_fields[key].annotation if key in model.model_fields else None
            inner = [t for t in (kind, *get_args(kind)) if hasattr(t, "model_fields")]
            if not inner or key == item["loc"][-1]:
                break
            model, tables = inner[0], f"[{key}] "  # type: ignore[assignment]
        if item["type"] == "extra_forbidden":
            text = unknown_key(key, list(model.model_fields))
        elif item["type"] == "missing":
            text = f"'{key}' is missing."
        else:
            reason = item["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            text = f"{key} = {item['input']!r}: {reason}."
        lines.setdefault(tables + key, tables + text)
    return list(lines.values())

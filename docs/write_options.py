"""Write options.md from the options' declarations: python docs/write_options.py"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from string import Formatter
from typing import Any

from pydantic import create_model

from prepsig.options import Declaration
from prepsig.study.choosing import choose, parameter_fields
from prepsig.study.extras import Extras, MapParameters, SamplingParameters
from prepsig.study.lookup import built_in
from prepsig.study.steps import ALIASES, KINETIC, MODELS, STEPS, Step

PAGE = Path(__file__).with_name("options.md")
OPENING = """\
# Options

Every built-in option, with the sentence that it adds to the methods text. Steps run in this order.
[Studies and commands](study.md#options) says how to write an option, and what the sentences leave
unsaid. Times are in seconds unless they [have a unit](kinetics.md#time-window), lengths in
millimetres, and rate constants per minute. In a sentence,
[a | b] reads a if the parameter is set, and b if not.

`python docs/write_options.py` writes this page from the options' declarations."""
MODALITIES = {"bold": "BOLD", "pet": "PET"}
SAMPLES = {"series": "time series", "scans": "scans"}
KINDS = {"number": "number", "integer": "integer", "boolean": "`true` or `false`", "string": "text"}
LIMITS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
COMPUTED = "Its sentence follows from its parameters."
ANATOMY = {"head": "It needs a T1w.", "warp": "It needs a T1w, and warps it to MNI space."}


def toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {toml(own)}" for key, own in value.items()) + " }"
    return f"{value:g}" if isinstance(value, float) else json.dumps(value)


def allowed(schema: dict[str, Any]) -> str:
    """The type and limits of a parameter, from its JSON schema."""
    if "anyOf" in schema:
        return "; or ".join(allowed(own) for own in schema["anyOf"] if own.get("type") != "null")
    if "const" in schema or "enum" in schema:
        return ", ".join(f"`{toml(own)}`" for own in schema.get("enum") or [schema["const"]])
    if schema["type"] == "array":
        items = schema.get("prefixItems") or [schema["items"]]
        count = f" of {schema['maxItems']}" if "maxItems" in schema else ""
        return f"a list{count} in double brackets (each {allowed(items[0])})"
    kind = "file" if schema.get("format") == "file-path" else KINDS[schema["type"]]
    limits = [f"{sign} {schema[key]:g}" for key, sign in LIMITS.items() if key in schema]
    return f"{kind} {' and '.join(limits)}".strip()


def parameters(fields: dict[str, Any]) -> str:
    rows = ["| Parameter | Values | Default |", "|---|---|---|"]
    schemas = create_model("Parameters", **fields).model_json_schema()["properties"]
    for name, own in schemas.items():
        default = own.get("default", ...)
        shown = "required" if default is ... else "unset" if default is None else None
        rows.append(f"| `{name}` | {allowed(own)} | {shown or f'`{toml(default)}`'} |")
    return "\n".join(rows)


def common(extras: type[Extras], of: str) -> Iterator[str]:
    yield f"Every {of} also takes:"
    yield parameters({name: (own.annotation, own) for name, own in extras.model_fields.items()})


def sentence(template: str) -> Iterator[str]:
    for text, name, spec, _ in Formatter().parse(template):
        yield text.replace("*", r"\*")
        given, bar, absent = (spec or "").partition("|")
        if bar:
            wordings = filter(None, (given.replace("%", f"`{name}`"), absent))
            yield f"{' ' * given.startswith(' ')}[{' | '.join(wordings).strip()}]"
        elif name:
            yield f"`{name}`"


def aliases(step: Step, name: str) -> Iterator[str]:
    """With their sentences and needs, which may be computed from the parameters."""
    rows = []
    for alias, table in ALIASES.get(step.name, {}).items():
        if table["method"] == name:
            (choice,) = choose(step, alias)
            text = f"{choice.methods} {ANATOMY.get(choice.anatomy, '')}".strip()
            rows.append(f"| `{alias}` | `{toml(table)}` | {text} |")
    if rows:
        yield "\n".join(["| Alias | Stands for | Method |", "|---|---|---|", *rows])


def option(step: Step, function: Callable[..., Any], note: str = "") -> Iterator[str]:
    declared: Declaration = function.declaration
    computed = callable(declared.methods)
    methods = COMPUTED if computed else "".join(sentence(declared.methods))
    parts = f"**`{declared.name}`**:", methods, ANATOMY.get(declared.anatomy), note
    yield " ".join(filter(None, parts))
    if fields := parameter_fields(function):
        yield parameters(fields)
    yield from aliases(step, declared.name)
    if declared.citation:
        yield f"Cite: {declared.citation}"


def section(step: Step, modality: str) -> Iterator[str]:
    yield f"### `{step.name}` ({MODALITIES[modality]})"
    notes = [
        "It runs only if the study names it."
        if step.default is None
        else f"The default is `{toml(step.default)}`."
    ]
    if step.shorthand:
        name, parameter = step.shorthand
        notes.append(f"A bare value is the `{parameter}` of `{name}`.")
    if step.neutral not in (None, "none"):
        notes.append(f'`"none"` means `{toml(step.neutral)}`.')
    yield " ".join(notes)
    if step is KINETIC:
        yield from common(MapParameters, "option")
    for function in built_in(step).values():
        yield from option(step, function)


def models() -> Iterator[str]:
    yield "## Models"
    yield "These go under `[evaluation] models`. [Models](models.md) has their methods."
    yield from common(SamplingParameters, "model of a time series")
    known = {samples: built_in(step) for samples, step in MODELS.items()}
    for name, function in (known["series"] | known["scans"]).items():
        reads = " and ".join(SAMPLES[samples] for samples, own in known.items() if name in own)
        declared = function.declaration
        targets = ["two classes or more"] * declared.many_classes
        targets += ["a continuous target"] * declared.continuous
        note = f"It reads {reads}, with {', or '.join(targets) or 'two classes'}."
        yield from option(MODELS["scans"], function, note)


def page() -> str:
    paragraphs = [OPENING]
    for modality, title in MODALITIES.items():
        paragraphs.append(f"## {title}")
        for step in STEPS[modality]:
            paragraphs += section(step, modality)
    return "\n\n".join([*paragraphs, *models()]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

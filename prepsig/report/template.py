"""Filling in a page. Every value is escaped."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from prepsig.results.files import replacing


@cache
def create_environment() -> Environment:
    """One per process, so that each template is compiled once."""
    return Environment(
        loader=PackageLoader("prepsig.data"), autoescape=True, undefined=StrictUndefined
    )


def render_html(template: str, **values: object) -> str:
    return create_environment().get_template(template).render(values)


def render(template: str, path: Path, **values: object) -> None:
    with replacing(path) as partial:
        partial.write_text(render_html(template, **values), "utf-8")

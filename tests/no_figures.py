"""Replacements that omit the report's figures, in the tests' process and in a command's workers."""

from functools import partial

from prepsig.report import page
from prepsig.report.figures import figures
from prepsig.workflows.pool import _start_worker


def create_figures_outside(directory, result):
    """No figures within ``directory``. A shared fixture, which lies outside it, keeps its own."""
    return {} if result.folder.is_relative_to(directory) else figures(result)


def start_worker(directory, *arguments):
    page.figures = partial(create_figures_outside, directory)
    _start_worker(*arguments)

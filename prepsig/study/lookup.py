"""From a name in a study file to an option's function: built in, registered, or by import path."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any

from prepsig.errors import InputError, suggest
from prepsig.options import Declaration
from prepsig.study.imports import folder_of, load, registered, registered_names
from prepsig.study.steps import ALIASES, MODELS, Step
from prepsig.study.unchanged import ANY_STEP

_ESTIMATOR_API = ("fit", "predict", "get_params", "set_params")


def built_in(step: Step) -> dict[str, Callable[..., Any]]:
    """The options that prepsig itself declares for a step, by name."""
    members = [member for name in step.modules for member in vars(import_module(name)).values()]
    declared = [(getattr(member, "declaration", None), member) for member in members]
    steps = step.name, ANY_STEP
    return {d.name: f for d, f in declared if isinstance(d, Declaration) and d.step in steps}


def _path_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__}:{function.__name__}"


def path_named(step: Step, name: str) -> str | None:
    """The import path of the one option that goes by this name: built in, or an entry point."""
    known, alias = built_in(step), ALIASES.get(step.name, {}).get(name, {})
    usual = known.get(str(alias.get("method", name)))
    paths = [_path_of(usual)] if usual else []
    paths += [path for path in registered(step.name, name) if path not in paths]
    if len(paths) > 1:
        raise InputError(
            f"'{name}' names {'a built-in option and ' * bool(usual)}the entry point of an "
            f"installed package{'' if usual else ', twice'}: {' and '.join(paths)}. Write the one "
            "that you mean by that import path, or rename the entry point."
        )
    return paths[0] if paths else None


def find(step: Step, method: object) -> tuple[Callable[..., Any], str]:
    """The option's function or an estimator's class, and its import path."""
    is_model, path = step.signature == "model", str(method)
    if ":" not in path:
        path = path_named(step, path) or (":".join(path.rsplit(".", 1)) if is_model else "")
    if not isinstance(method, str) or ":" not in path:
        if is_model and str(method) in built_in(MODELS["scans"]):
            raise InputError(
                f"'{method}' compares whole scans, and cannot read a time series. Use one of "
                f"{', '.join(built_in(step))}."
            )
        names = [*built_in(step), *ALIASES.get(step.name, ()), *registered_names(step.name)]
        raise InputError(f"there is no option '{method}'. {suggest(method, names)}")
    if step.name == "preprocessed" and path not in map(_path_of, built_in(step).values()):
        raise InputError(f"its options are folders, and '{method}' is code. Use another step.")
    function, method = load(path, folder_of(method)), path
    if is_model and inspect.isclass(function):
        if lacking := [name for name in _ESTIMATOR_API if not hasattr(function, name)]:
            raise InputError(f"'{method}' is no estimator: it has no {', '.join(lacking)}.")
    elif getattr(getattr(function, "declaration", None), "step", None) not in (step.name, ANY_STEP):
        raise InputError(f"'{method}' is not declared with @prepsig.option(\"{step.name}\", ...).")
    return function, method


def declaration_of(function: Any, method: str, import_path: str) -> Declaration:
    """An entry point's option goes by the entry point's name."""
    declaration: Declaration = function.declaration
    is_path = method.replace(":", ".") == import_path.replace(":", ".")
    return declaration if is_path else replace(declaration, name=str(method))

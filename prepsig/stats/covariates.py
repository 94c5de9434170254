"""Whether a covariate is a factor or continuous: as declared, or inferred where that is certain."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from prepsig.errors import InputError, Problems, some_of, suggest

CovariateType: TypeAlias = Literal["factor", "continuous"]
Syntax: TypeAlias = Literal["study", "command", "python"]

_FEW_LEVELS = 10
_ADULT_AGES = (16, 100)
_AGE_WORDS = {"age", "ages", "ageyears", "years", "yrs"}
_CODE_WORDS = {
    *("site", "siteid", "center", "centre", "scanner", "batch", "cohort", "family"),
    *("id", "code", "group", "category", "cat", "bin", "band", "bracket"),
}


def _may_be_codes(name: Hashable, values: Sequence[float], participants: Collection[Any]) -> bool:
    """Whether the numbers may name levels, so that fitting one slope would be a guess."""
    counts = Counter(value for value, _ in set(zip(values, participants, strict=True)))
    levels, sizes = np.sort(list(counts)), np.array(list(counts.values()))
    if len(levels) < 3 or (levels % 1).any():
        return False
    # The words of snake_case and camelCase names. The columns of an array have only an index.
    words = set(map(str.lower, re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))))
    if words & _CODE_WORDS:
        return True
    if words & _AGE_WORDS:
        return False
    span = levels[-1] - levels[0]
    is_enumeration = levels[0] in (0, 1) and span == len(levels) - 1
    if len(levels) > _FEW_LEVELS:
        # Measurements that many participants share fill most of the grid that they are rounded to.
        is_sparse = span > 4 * len(levels) * np.gcd.reduce(list(map(int, np.diff(levels))))
        return bool(np.median(sizes) >= 3 and (is_enumeration or is_sparse))
    in_age_range = _ADULT_AGES[0] <= levels[0] and levels[-1] <= _ADULT_AGES[1]
    if not words and in_age_range and span < 2 * len(levels):
        return False
    # In a small study, any measurement has few values, but they are seldom shared.
    return bool(is_enumeration or sizes.mean() >= 2 or (levels[0] <= 1 and sizes.max() > 1))


def is_same_partition(first: Collection[Any], second: Collection[Any]) -> bool:
    """Whether two sequences of one length group their entries alike, whatever the values."""
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def _format_setting(types: Mapping[Any, str], syntax: Syntax) -> str:
    if syntax == "python":
        return f"covariate_types={dict(types)!r}"
    if syntax == "command":
        return "--covariate-types " + shlex.join(f"{name}={kind}" for name, kind in types.items())
    entries = (f'{_format_toml_key(name)} = "{kind}"' for name, kind in types.items())
    return f"covariate_types = {{ {', '.join(entries)} }} under [design]"


def _format_toml_key(name: str) -> str:
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name, ensure_ascii=False)


def resolve_covariates(
    covariates: Mapping[Any, Sequence[Any]],
    declared_types: Mapping[Any, str],
    participants: Collection[Any],
    blocks: Collection[Any] | None,
    syntax: Syntax,
) -> dict[Any, list[Any]]:
    """Convert each factor to text, and refuse undeclared numbers that may be level codes.

    Parameters
    ----------
    covariates : mapping of name to sequence of length n_scans
        Numbers or text, with no missing value.
    declared_types : mapping of name to {"factor", "continuous"}
    participants, blocks : sequence of length n_scans
        Possible codes whose levels are exactly the blocks are a factor.
    syntax : {"study", "command", "python"}
        The interface in whose form an error prints the settings.

    Returns
    -------
    dict of name to list of length n_scans
        Text for a factor, and numbers for a continuous covariate.
    """
    problems, resolved = Problems(), {}
    for name, kind in declared_types.items():
        if name not in covariates:
            known = suggest(name, map(str, covariates))
            raise InputError(f"covariate_types has {name!r}, which is not a covariate. {known}")
        if kind not in get_args(CovariateType):
            raise InputError(
                f"covariate_types has {kind!r} for {name!r}; expected 'factor' or 'continuous'."
            )
    for name, values in covariates.items():
        declared, is_text = declared_types.get(name), any(isinstance(v, str) for v in values)
        resolved[name] = list(map(str, values) if declared == "factor" else values)
        if is_text and declared == "continuous":
            problems.add(
                f"the covariate {name!r} is declared continuous, but has the text values "
                f"{some_of(sorted(set(values)), 5)}."
            )
        elif not is_text and not declared and _may_be_codes(name, values, participants):
            if blocks is not None and is_same_partition(values, blocks):
                resolved[name] = list(map(str, values))
                continue
            factor, continuous = (
                _format_setting({**declared_types, name: kind}, syntax)
                for kind in get_args(CovariateType)
            )
            problems.add(
                f"the covariate {name!r} has the whole numbers "
                f"{some_of(map(int, sorted(set(values))), _FEW_LEVELS)}, which may be codes or "
                f"amounts. To fit a mean for each level, as for sites, give {factor}. To fit one "
                f"slope, give {continuous}."
            )
    problems.raise_any()
    return resolved

"""Checking what is given to ``multiverse_test``."""

import warnings
import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from prepsig.arrays import Floats, Ints
from prepsig.errors import InputError
from prepsig.stats.clusters import encode_units
from prepsig.stats.covariates import resolve_covariates
from prepsig.stats.design import ScanDesign, design_of, permuted
from prepsig.stats.duplicates import find_identical_rows
from prepsig.stats.limits import MAX_FOLDS
from prepsig.stats.session_order import find_session_order
from prepsig.stats.splits import Fold, nest, repeated_folds
from prepsig.study.schema import MAX_CLASSES, MAX_PERMUTATIONS
from prepsig.tables import is_missing


class Pipelines:
    """The caller's features, of which each pipeline is converted only when it is read."""

    def __init__(self, features: Any, participants: Ints) -> None:
        self._given = features if isinstance(features, Mapping) else dict(enumerate(features))
        self._participants, self._scans = participants, len(participants)
        self.names: list[Hashable] = list(self._given)
        self._checksums: dict[Hashable, int] = {}
        self.has_changed = False
        """Whether a pipeline had other values than when it was first read."""
        if not self.names:
            raise InputError("features holds no pipeline.")

    def __iter__(self) -> Iterator[Floats]:
        for name in self.names:
            values = np.asarray(self._given[name])
            if values.ndim != 2 or len(values) != self._scans or not values.size:
                raise InputError(
                    f"features should be pipelines × {self._scans} scans × features, but pipeline "
                    f"{name!r} has shape {values.shape}."
                )
            values = values if values.dtype == np.float32 else np.asarray(values, float)
            if pair := find_identical_rows(values, self._participants, len(self.names)):
                raise InputError(
                    f"scans {pair[0]} and {pair[1]} have identical features in pipeline {name!r}, "
                    "but are different participants, so one measurement would count twice. Remove "
                    "one, give both one value in groups, or use NaN for what was not measured."
                )
            checksum = zlib.crc32(np.ascontiguousarray(values).data)
            self.has_changed |= self._checksums.setdefault(name, checksum) != checksum
            yield values


def _encode(name: str, values: Any, scans: int | None = None) -> tuple[NDArray[Any], Ints]:
    """The distinct values, sorted, and each entry's number among them."""
    array = np.asarray(values)
    if array.ndim != 1:
        raise InputError(f"{name} should have one entry a scan, but has shape {array.shape}.")
    if scans not in (None, len(array)):
        raise InputError(f"{name} has {len(array)} entries, and y has {scans}.")
    try:
        if any(value is None or value != value or value in (np.inf, -np.inf) for value in values):
            raise TypeError
        distinct, numbers = np.unique(array, return_inverse=True)
    except TypeError:
        raise InputError(f"{name} holds missing values, or values of mixed types.") from None
    return np.array(distinct.tolist()) if distinct.dtype == object else distinct, numbers


def _read_covariates(
    covariates: Any, types: Any, participants: Ints, blocks: Ints | None
) -> list[list[Any]]:
    """Each covariate's values: text for a factor, which a pandas category is by default."""
    if not isinstance(types, Mapping | None):
        raise InputError(
            f"covariate_types is {types!r}; expected a mapping such as {{'site': 'factor'}}."
        )
    if covariates is None:
        covariates = {}
    elif getattr(covariates, "ndim", 0) == 1 and hasattr(covariates, "name"):  # a pandas Series
        covariates = {covariates.name or 0: covariates}
    elif not hasattr(covariates, "keys"):
        covariates = dict(enumerate(np.atleast_2d(np.asarray(covariates, object).T)))
    columns, declared_types = {}, dict(types or {})
    for name in covariates.keys():  # noqa: SIM118
        levels, codes = _encode(f"the covariate {name!r}", covariates[name], len(participants))
        columns[name] = (levels if levels.dtype.kind in "biuf" else levels.astype(str))[
            codes
        ].tolist()
        if str(getattr(covariates[name], "dtype", "")) == "category":
            declared_types.setdefault(name, "factor")
    return list(
        resolve_covariates(columns, declared_types, participants, blocks, "python").values()
    )


def _read_units(unit: Any, participants: Ints, names: NDArray[Any]) -> Ints:
    values = np.asarray(unit, object)
    if values.shape != participants.shape:
        raise InputError(
            f"unit has shape {values.shape}; expected {participants.shape}, one entry a scan."
        )
    is_absent = [str(value) in ("", "None", "<NA>") or is_missing(str(value)) for value in values]
    return encode_units(participants, np.where(is_absent, None, values).tolist(), names.tolist())  # type: ignore[call-overload]


def design(
    y: Any,
    groups: Any,
    covariates: Any,
    blocks: Any,
    regression: bool,
    covariate_types: Any = None,
    unit: Any = None,
    sessions: Any = None,
) -> tuple[NDArray[Any], ScanDesign]:
    """The distinct values of ``y``, and the design with its true labels.

    ``sessions`` are given only if their order may be a covariate.
    """
    values, codes = _encode("y", y)
    scans, numeric = len(codes), values.dtype.kind in "biuf"
    if len(values) < 2:
        raise InputError(f"y should hold at least two classes, but holds {len(values)}.")
    if regression and not numeric:
        raise InputError("y should be numbers, for a regression.")
    measured = numeric and len(values) > 2 and (len(values) > MAX_CLASSES or (values % 1).any())
    classes = 0 if regression or measured else len(values)
    if classes > MAX_CLASSES:
        raise InputError(f"y holds {classes} classes; the limit is {MAX_CLASSES}.")
    names, participants = _encode("groups", np.arange(scans) if groups is None else groups, scans)
    block_codes = np.zeros(scans, int) if blocks is None else _encode("blocks", blocks, scans)[1]
    target, order = codes if classes else values[codes], None
    if sessions is not None:
        labels, session_codes = _encode("sessions", sessions, scans)
        sources = {"sessions": [labels.astype(str)[session_codes].tolist()]}
        order = find_session_order(
            sources, participants, target.astype(float), classes, block_codes
        )
    return values, design_of(
        target,
        classes,
        participants,
        _read_covariates(covariates, covariate_types, participants, block_codes),
        block_codes,
        None if unit is None else _read_units(unit, participants, names),
        order.positions if order and order.status == "varied" else None,
    )


def with_permutations(given: ScanDesign, permutations: Any, seed: int, sessions: Any) -> ScanDesign:
    scan_count = len(given.participants)
    sessions = np.zeros(scan_count) if sessions is None else sessions
    session_codes = _encode("sessions", sessions, scan_count)[1]
    if isinstance(permutations, int | np.integer):
        if not 1 <= permutations <= MAX_PERMUTATIONS:
            raise InputError(
                f"permutations should be 1 to {MAX_PERMUTATIONS:,}, not {permutations}."
            )
        return permuted(given, int(permutations), seed, session_codes)
    rows, labels = np.asarray(permutations), given.labellings[0]
    shaped = rows.dtype.kind in "iu" and rows.shape[1:] == labels.shape and rows.size
    if not shaped or (np.sort(rows, axis=1) != np.arange(len(labels))).any():
        raise InputError(
            "permutations should be a count, or rows that each rearrange the indices "
            f"0 to {len(labels) - 1}."
        )
    if (given.blocks[rows] != given.blocks).any():
        raise InputError("permutations moves labels between blocks.")
    return replace(given, labellings=np.vstack([labels, labels[rows]]), sessions=session_codes)


def folds(
    cv: Any, npairs: bool, pipelines: Pipelines, y: Any, given: ScanDesign, seed: int
) -> list[Fold]:
    participants, counted = given.participants, isinstance(cv, int | np.integer)
    if npairs:
        if cv is not None and not (counted and 0 < cv <= MAX_FOLDS // 2):
            raise InputError(
                f"with NPAIRS, cv should be a number of splits, from 1 to {MAX_FOLDS // 2:,}."
            )
        return repeated_folds(participants, 2, cv or 10, seed, given.unit_noun)
    if cv is None or counted:
        return repeated_folds(participants, 5 if cv is None else int(cv), 10, seed, given.unit_noun)
    if hasattr(cv, "split"):
        if "Stratified" in type(cv).__name__:
            warnings.warn(
                "Stratified folds fit the true labels but not the permuted ones, which makes "
                "p-values too small. Use folds that are blind to the labels.",
                stacklevel=3,
            )
        with warnings.catch_warnings():
            # Whether a splitter respects the groups is checked below.
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            made = cv.split(next(iter(pipelines)), np.asarray(y), participants)
            cv = list(islice(made, MAX_FOLDS + 1))
    scans = np.arange(len(participants))
    try:
        listed = islice(cv, MAX_FOLDS + 1)
        splits = [(scans[np.asarray(train)], scans[np.asarray(test)]) for train, test in listed]
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"cv should give (train, test) indices of scans: {error}.") from error
    if len(splits) > MAX_FOLDS:
        raise InputError(f"cv gives more than {MAX_FOLDS:,} folds, which is the limit.")
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise InputError("cv should give at least one fold, each with training and test scans.")
    if any(np.isin(participants[test], participants[train]).any() for train, test in splits):
        raise InputError(
            "cv puts a participant in both training and test: split by group, or by unit if given."
        )
    return nest(splits, participants, seed)


def weights(given: ArrayLike | Mapping[Any, float] | None, names: list[Hashable]) -> Floats | None:
    if given is None:
        return None
    if isinstance(given, Mapping):
        if unknown := [name for name in given if name not in set(names)]:
            raise InputError(f"weights names {unknown[0]!r}, which is no pipeline.")
        given = [given.get(name, 1) for name in names]
    values = np.asarray(given, float)
    if values.shape != (len(names),) or not (np.isfinite(values) & (values > 0)).all():
        raise InputError(f"weights should be {len(names)} positive numbers, one a pipeline.")
    return values


def options(
    steps: Sequence[str] | Mapping[str, Sequence[Any]], names: Sequence[Any]
) -> dict[str, Sequence[Any]]:
    if hasattr(steps, "keys"):
        found = {step: list(own) for step, own in dict(steps).items()}  # type: ignore[arg-type]
    elif all(isinstance(name, tuple) and len(name) == len(steps) for name in names):
        found = dict(zip(steps, map(list, zip(*names, strict=True)), strict=True))
    else:
        raise InputError(f"each pipeline's name should be a tuple of {len(steps)} options.")
    if any(len(own) != len(names) for own in found.values()):
        raise InputError(f"each step should have an option for each of {len(names)} pipelines.")
    return dict(found)

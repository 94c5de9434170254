"""The cross-validation evaluator: folds and a score over the model protocol."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields

import numpy as np

from prepsig.arrays import Bools, Floats, Ints, Strings
from prepsig.errors import InputError
from prepsig.stats.design import ScanDesign
from prepsig.stats.fold_scores import NEED_ODDS, Scorer
from prepsig.stats.imputation import impute_fold
from prepsig.stats.preparation import prepare
from prepsig.stats.protocol import Model, labellings_of
from prepsig.stats.resampling import RESAMPLES, participant_counts
from prepsig.stats.scores import UNDECIDED, shared_votes
from prepsig.stats.splits import Fold, inner_folds

_STACK_VALUES = 500_000  # pipelines are stacked up to this many values, which stay in the cache
_HELD_VALUES = 4_000_000  # about the most that are held of features, or of labellings × features


@dataclass(frozen=True)
class Fitting:
    """A model, whether it is declared ``standardised``, and the score and seed that it is given."""

    model: Model
    standardised: bool
    score: str
    seed: int


@dataclass(frozen=True)
class Evaluation:
    """Every array has the pipelines first. ``scores`` then has the labellings, and so does
    ``secondary``, which is NaN for a pipeline without the second test of a ``ScoreMatrix``.

    The rest is of the true labels. ``votes`` has each scan's mean over its test folds of being
    given to the second class, or to each of many, or of its predicted value. ``imputed`` is the
    fraction of missing values, and ``omitted_fraction`` that of the features which they keep from
    being tested. ``suspect_reasons`` says why a pipeline has no valid test, or is "".

    ``parts`` has each fold's part of the score, ``inner`` the score within each fold's training
    scans, and ``resampled`` the score in each resample of the participants. They are NaN where
    they were not asked for, or do not exist.
    """

    scores: Floats
    votes: Floats
    imputed: Floats
    omitted_fraction: Floats
    suspect_reasons: Strings
    parts: Floats
    inner: Floats
    resampled: Floats
    secondary: Floats

    @property
    def suspect(self) -> Bools:
        return np.asarray(self.suspect_reasons != "")

    @classmethod
    def blank(cls, features: Sequence[Floats], design: ScanDesign, folds: int) -> "Evaluation":
        count, scans = design.labellings.shape
        votes = (scans, design.classes) if design.classes > 2 else (scans,)

        def empty(*shape: int) -> Floats:
            return np.full((len(features), *shape), np.nan)

        reasons = np.full(len(features), "", object)
        later = empty(folds), empty(folds), empty(RESAMPLES), empty(count)
        return cls(empty(count), empty(*votes), empty(), empty(), reasons, *later)

    @classmethod
    def joined(cls, evaluations: Iterable["Evaluation"]) -> "Evaluation":
        each = list(evaluations)
        return cls(*(np.concatenate([getattr(e, f.name) for e in each]) for f in fields(cls)))


def in_groups(features: Iterable[Floats]) -> Iterator[list[Floats]]:
    """As many pipelines as may be held at once. Each is asked for only when it is needed."""
    group: list[Floats] = []
    size = 0
    for values in features:
        group.append(values)
        if (size := size + values.size) > _HELD_VALUES:
            yield group
            group, size = [], 0
    if group:
        yield group


def chunks(labellings: int, features: int) -> list[slice]:
    """Of labellings, few enough for a model to hold a map of each."""
    step = max(16, _HELD_VALUES // features)
    return [slice(start, start + step) for start in range(0, labellings, step)]


def cross_validate(
    features: Sequence[Floats],
    design: ScanDesign,
    folds: Sequence[Fold],
    fitting: Fitting,
    thorough: bool = False,
    scaled: bool = False,
) -> Evaluation:
    """Score each pipeline's scans × features under every labelling.

    ``thorough`` asks for ``inner`` and ``resampled`` too. ``scaled`` is as in a ``Split``.
    """
    tests, result = [fold.test for fold in folds], Evaluation.blank(features, design, len(folds))
    scorer = Scorer(fitting.score, design.labellings, design.classes, tests)
    resampler = _resampler(design, tests, fitting) if thorough else None
    stacks = _stacks(features, len(design.labellings) * max(map(len, tests)))
    result.scores[:], result.votes[:] = scorer.constant, 0
    result.resampled[:] = scorer.constant if thorough else np.nan
    for number, fold in enumerate(folds):
        labels, training = design.labellings[:, fold.train], {}
        for members, stack in stacks:
            filled = impute_fold(stack, fold, design, fitting.seed)
            split = prepare(filled, fold, design.covariates, fitting.standardised, scaled)
            for rows in chunks(len(labels), split.train.shape[2]):
                if (key := (rows.start, rows.stop)) not in training:
                    training[key] = labellings_of(labels[rows], design.classes)
                decisions = fitting.model(
                    split, training[key], fitting.score in NEED_ODDS
                ).decisions
                part = scorer.part(decisions, fold.test, rows)
                result.scores[members, rows] += part
                if rows.start == 0:
                    truth = decisions[:, :, :1]
                    result.parts[members, number] = part[:, 0] + scorer.constant / len(folds)
            result.votes[np.ix_(members, fold.test)] += _votes(truth[:, :, 0], design.classes)
            if resampler:
                repeated = truth.repeat(RESAMPLES, axis=2)
                result.resampled[members] += resampler.part(repeated, fold.test)
                seen = split.train if split.scaled else filled[:, fold.train]
                result.inner[members, number] = _inner(seen, design, fold, fitting, split.scaled)
    tested = np.bincount(np.concatenate(tests), minlength=len(design.participants))
    np.moveaxis(result.votes, 1, -1)[:] /= np.where(tested, tested, np.nan)
    return result


def _resampler(design: ScanDesign, tests: Sequence[Ints], fitting: Fitting) -> Scorer:
    """Participants are resampled among those with the same classes, which keeps every class."""
    kinds = np.zeros((design.participants.max() + 1, max(design.classes, 1)), bool)
    kinds[design.participants, design.labellings[0].astype(int) if design.classes else 0] = True
    counts = participant_counts(np.unique(kinds, axis=0, return_inverse=True)[1], fitting.seed)
    labels = design.labellings[:1].repeat(RESAMPLES, axis=0)
    return Scorer(fitting.score, labels, design.classes, tests, counts[:, design.participants])


def _inner(seen: Floats, design: ScanDesign, fold: Fold, fitting: Fitting, scaled: bool) -> Floats:
    """The score that someone would see who had only this fold's training scans."""
    own = design.truth(fold.train)
    try:
        folds = inner_folds(fold, own.participants, fitting.seed)
        return cross_validate(list(seen), own, folds, fitting, scaled=scaled).scores[:, 0]
    except InputError:
        return np.full(len(seen), np.nan)


def _votes(decisions: Floats, classes: int) -> Floats:
    if classes == 2:
        return 0.5 + (decisions > UNDECIDED) / 2 - (decisions < -UNDECIDED) / 2
    return shared_votes(decisions) if classes else decisions


def _stacks(features: Sequence[Floats], decisions: int) -> list[tuple[Ints, Floats]]:
    """Stacks of pipelines of one size, and their numbers."""
    alike: dict[int, list[int]] = {}
    for number, values in enumerate(features):
        alike.setdefault(values.size, []).append(number)
    stacks = []
    for size, numbers in alike.items():
        step = max(1, _STACK_VALUES // (size + decisions))
        for start in range(0, len(numbers), step):
            members = np.array(numbers[start : start + step])
            stacks.append((members, np.array([features[i] for i in members])))
    return stacks

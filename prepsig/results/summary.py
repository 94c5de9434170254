"""``group/summary.json``: what was run, on whom, and what came of it."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from itertools import compress
from typing import Any

from prepsig import __version__
from prepsig.plan.identity import study_fingerprint
from prepsig.plan.types import Cohort
from prepsig.results.manifest import FORMAT
from prepsig.stats.corrections import ALPHA
from prepsig.stats.inference import PermutationTest
from prepsig.study.evaluation import unused
from prepsig.study.pipelines import choices_of

_LIBRARIES = ("nipype", "numpy", "scipy", "numba", "nibabel")


def summarise(cohort: Cohort, test: PermutationTest, design: Mapping[str, Any]) -> dict[str, Any]:
    """``design`` holds the keys that are particular to scans or to time series."""
    study, pipelines = cohort.study, cohort.pipelines
    assert study.design is not None
    options = {step: choices_of(pipelines, step) for step in pipelines[0].labels}
    choices = [choice for own in options.values() for choice in own]
    kinds = ("uncorrected", "corrected", "stepdown", "max", "minp", "weighted")
    p_by_kind = {kind: p for kind in kinds if (p := getattr(test, f"p_{kind}")) is not None}
    is_primary = test.matrix.is_primary
    suspects = list(compress(pipelines, test.suspect))
    return {
        "format": FORMAT,
        "key": cohort.key,
        "fingerprint": study_fingerprint(cohort),
        "versions": {
            "prepsig": __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in _LIBRARIES},
            **dict(program for choice in choices for program in choice.origin.programs),
        },
        "study": study.model_dump(mode="json", exclude=unused(study), exclude_none=True),
        "options": {step: [choice.label for choice in own] for step, own in options.items()},
        "seed": study.inference.seed,
        "classes": study.design.names,
        "participants": cohort.participants,
        "excluded": cohort.excluded,
        "pipelines": len(pipelines),
        "permutations": len(test.null),
        **design,
        "alpha": ALPHA,
        "correction": test.correction,
        "critical_score": test.critical_score,
        **{f"significant_{kind}": int((p <= ALPHA).sum()) for kind, p in p_by_kind.items()},
        **(
            {}
            if is_primary.all()
            else {"significant_distance": int((test.p_corrected[~is_primary] <= ALPHA).sum())}
        ),
        "best": None if test.best_score is None else pipelines[test.get_best_index()].id,
        "best_score": test.best_score,
        "suspect": {p.id: ", ".join(p.labels.values()) for p in suspects},
        "suspect_reasons": {
            p.id: reason
            for p, reason in zip(suspects, test.suspect_reasons[test.suspect], strict=True)
        },
        "notes": cohort.notes,
        "methods": {step: [choice.methods for choice in own] for step, own in options.items()},
        "input_methods": cohort.input_methods,
        "citations": sorted({choice.declaration.citation for choice in choices} - {""}),
    }

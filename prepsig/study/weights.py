"""How plausible the user finds each pipeline."""

from collections.abc import Mapping, Sequence
from math import prod

from prepsig.errors import InputError, Problems
from prepsig.study.choices import Choice
from prepsig.study.pipelines import Pipeline, named_by
from prepsig.study.schema import Study
from prepsig.study.steps import Step
from prepsig.study.validation import unknown_key


def weights_of(
    study: Study, options: Mapping[Step, list[Choice]], pipelines: Sequence[Pipeline]
) -> tuple[float, ...]:
    """The product of each pipeline's options' weights; empty if the study gives none."""
    steps, problems = {step.name: step for step in options}, Problems()
    found: dict[tuple[str, str], float] = {}
    for name, given in study.weights.items():
        with problems.collect("[weights]"):
            if name not in steps:
                raise InputError(unknown_key(name, list(steps)))
            choices = options[steps[name]]
            for written, weight in given.items():
                exact = {choice.label for choice in choices} & {written}
                for label in exact or named_by(steps[name], written, choices):
                    if (name, label) in found:
                        raise InputError(f"{name} gives '{label}' two weights.")
                    found[name, label] = weight
    problems.raise_any()
    weights = (prod(found.get(own, 1.0) for own in p.labels.items()) for p in pipelines)
    return tuple(weights) if found else ()

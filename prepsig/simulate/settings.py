"""Checking a phantom's arguments, and drawing its random numbers from the seed."""

from typing import Annotated, TypeVar

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from prepsig.errors import InputError

Voxels = Annotated[int, Field(ge=4)]
_Model = TypeVar("_Model", bound=BaseModel)


def checked(model: type[_Model], **arguments: object) -> _Model:
    try:
        return model.model_validate(arguments)
    except ValidationError as error:
        problems = {str(problem["loc"][0]): problem["msg"] for problem in error.errors()}
        raise InputError(
            *(f"{name} = {arguments[name]!r}: {why}." for name, why in problems.items())
        ) from None


def stream(seed: int, participant: int, part: int) -> np.random.Generator:
    """Random numbers for one part of a participant's data, independent of every other part."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(participant, part)))

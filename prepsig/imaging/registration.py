"""The result of a registration to the T1w, whether or not it passed its checks."""

from dataclasses import dataclass

from prepsig.arrays import Floats
from prepsig.errors import InputError


@dataclass(frozen=True, eq=False)
class Registration:
    """``transform`` (4, 4) maps RAS mm of the T1w to those of the functional image.

    ``method`` names the similarity measure that it maximizes.
    """

    transform: Floats
    method: str


class RegistrationError(InputError):
    """An estimate failed a check. It is kept as ``estimate``, for the user to inspect or accept."""

    # Unpickling passes only ``args``, and restores ``estimate`` afterwards.
    def __init__(self, problem: str, estimate: Registration | None = None) -> None:
        super().__init__(problem)
        self.estimate = estimate

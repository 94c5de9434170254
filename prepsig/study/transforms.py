"""The entries of ``[transforms]``: a study's decision on one scan's registration to the T1w."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from prepsig import fingerprint
from prepsig.arrays import Floats
from prepsig.fingerprint import Shared

ACCEPT = "accept"


@dataclass(frozen=True)
class TransformOverrides(Shared):
    """Of one participant, by scan name.

    ``supplied`` has the 16 entries of each matrix from the T1w's RAS mm to the scan's. For the
    scans in ``accepted``, the estimate is used even if it fails its checks.
    """

    supplied: tuple[tuple[str, tuple[float, ...]], ...] = ()
    accepted: tuple[str, ...] = ()

    @cached_property
    def key(self) -> str:
        return fingerprint.of_values(self)

    def get_supplied(self, scan: str) -> Floats | None:
        entries = dict(self.supplied).get(scan)
        return None if entries is None else np.reshape(entries, (4, 4))


def format_entry(scan: str, value: str) -> str:
    """Return the line of ``[transforms]`` that gives ``value`` for ``scan``, in TOML."""
    return f"{json.dumps(scan)} = {json.dumps(value, ensure_ascii=False)}"

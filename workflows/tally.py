"""The share of a graph's work that is done, with each node counted by the time it should take."""

from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from time import time
from typing import Any

from prepsig.interfaces.base import CPU_FILE

_LEAST_S = 0.01


def stage_of(node: Any) -> str:
    return str(node.name.strip("_0123456789"))


class Tally:
    """``seconds`` are by stage. What the cache had does not count, as it would flatter the pace."""

    def __init__(self, seconds: Mapping[str, float]) -> None:
        self._seconds, self._start = seconds, time()
        self._weights: dict[int, float] = {}
        self._left: dict[int, float] = {}
        self._done = self._to_do = 0.0

    def expect(self, nodes: Collection[Any]) -> None:
        counts = Counter(map(stage_of, nodes))
        for node in nodes:
            stage = stage_of(node)
            self._weights[id(node)] = max(self._seconds.get(stage, 0) / counts[stage], _LEAST_S)
        self._left, self._to_do = dict(self._weights), sum(self._weights.values())

    def finish(self, node: Any) -> None:
        """The pool marks the parts of a MapNode with ``part_of``: its id, and their number."""
        whole, parts = getattr(node, "part_of", (id(node), 0))
        if whole not in self._left:
            return
        weight = self._weights[whole] / parts if parts else self._left.pop(whole)
        if parts:
            self._left[whole] -= weight
        stamp = Path(node.output_dir(), CPU_FILE)
        self._to_do -= weight
        self._done += weight * (not stamp.exists() or stamp.stat().st_mtime > self._start - 1)

    @property
    def share(self) -> float:
        return self._done / (self._done + max(self._to_do, _LEAST_S)) if self._left else 1.0

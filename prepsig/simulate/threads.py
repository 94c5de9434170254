"""Making participants side by side."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

# Each thread holds one participant, which takes up to 300 MB.
MOST_THREADS = 8


def for_each_participant(write: Callable[[int, str], None], labels: list[str]) -> None:
    """Call ``write`` with each participant's number, counted from 0, and label."""
    with ThreadPoolExecutor(min(_cores(), MOST_THREADS)) as pool:
        list(pool.map(write, range(len(labels)), labels))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

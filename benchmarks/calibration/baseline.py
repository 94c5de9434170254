"""The baseline commit's code, which runs in a subprocess."""

import os
import pickle
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

BASELINE_COMMIT = "9467275"
_CPU_SECONDS: dict[Path, float] = {}


def extract_baseline(directory: Path) -> None:
    """Write the baseline's source to ``directory``. Raise ``CalledProcessError`` if git fails."""
    archive = subprocess.run(
        ["git", "-C", Path(__file__).parents[2], "archive", BASELINE_COMMIT],
        capture_output=True,
        check=True,
    )
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)


@cache
def _start_adapter(directory: Path) -> subprocess.Popen[bytes]:
    """Start one process a worker. It exits when its standard input closes."""
    return subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("baseline_adapter.py"), directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": str(directory)},
    )


def call_baseline(directory: Path, function_name: str, **arguments: Any) -> Any:
    """Call a function of ``baseline_adapter`` under the source in ``directory``."""
    process = _start_adapter(directory)
    pickle.dump((function_name, arguments), process.stdin)
    process.stdin.flush()
    if not process.stdout.peek(1):
        _start_adapter.cache_clear()
        raise RuntimeError(f"{function_name} at {BASELINE_COMMIT} exited with {process.wait()}.")
    result, cpu_seconds = pickle.load(process.stdout)
    _CPU_SECONDS[directory] = cpu_seconds
    return result


def get_baseline_cpu_seconds() -> float:
    """Return the CPU time that this process's adapter has used."""
    return sum(_CPU_SECONDS.values())

"""Follow a tutorial in an empty folder: python tests/run_tutorial.py docs/tutorial-pet.md

Each ``sh`` block is run by bash, with this Python's commands first on the path. A ``text`` block
quotes the ``sh`` block before it: its lines must be among those printed, in order. In a quotation,
"…" stands for any text, and the width of spaces does not count.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory


def run(commands: str, folder: str) -> str:
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    print(f"$ {commands}", end="", flush=True)
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", commands],
        cwd=folder,
        env=os.environ | {"PATH": path, "PYTHONUTF8": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    print(done.stdout, flush=True)
    if done.returncode:
        sys.exit(f"The commands above ended with status {done.returncode}.")
    return done.stdout


def check(quotation: str, output: str) -> None:
    printed = (" ".join(line.split()) for line in output.splitlines())
    for line in quotation.splitlines():
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("…")))
        if not any(re.fullmatch(pattern, own) for own in printed):
            sys.exit(f"The page quotes a line that was not printed there: {line}")


def follow(page: Path) -> None:
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    if not any(language == "text" for language, _ in blocks):
        sys.exit(f"{page} quotes no output, so there is nothing to check.")
    start, output = time.monotonic(), ""
    with TemporaryDirectory() as folder:
        for language, text in blocks:
            if language == "sh":
                output = run(text, folder)
            elif language == "text":
                check(text, output)
    print(f"{page.name} did what it says, in {time.monotonic() - start:.0f} s.")


if __name__ == "__main__":
    (name,) = sys.argv[1:]
    follow(Path(name))

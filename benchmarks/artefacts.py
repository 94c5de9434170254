"""Which step helps against which artefact, on phantoms that each have one.

python benchmarks/artefacts.py
"""

import contextlib
import io
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from prepsig.cli.bids import main
from prepsig.simulate.bold import simulate_bold

# The phantom's argument, its size, and the option that is meant for it.
ARTEFACTS = {
    "motion": (1.5, "rigid"),
    "drift": (6, "2"),
    "gain": (1.5, "global"),
    "physiology": (2.5, "acompcor"),
    "spikes": (0.1, "censor"),
}
STUDY = """
modality = "bold"
[steps]
motion = ["none", "rigid"]
smoothing = 8
normalization = ["none", "global"]
confounds = ["none", "censor"]
detrending = ["none", 2]
[inference]
permutations = 1
"""


def gains_of(folder, artefact, **phantom):
    """ΔM of each option alone, against a pipeline that has none of them."""
    sizes = dict.fromkeys(ARTEFACTS, 0) | {artefact: ARTEFACTS[artefact][0]}
    simulate_bold(folder / "raw", effect=2, **sizes, **phantom)
    with_tissues = STUDY.replace('"censor"', '"censor", "acompcor"')
    (folder / "study.toml").write_text(with_tissues if artefact == "physiology" else STUDY)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        arguments = [folder / "raw", folder / "out", "group", "--study", folder / "study.toml"]
        assert main(list(map(str, arguments))) == 0
    table = pd.read_csv(folder / "out/group/impact_levels.tsv", sep="\t", dtype=str)
    steps = table[["motion", "normalization", "confounds", "detrending"]]
    alone = table[(steps == "none").sum(axis=1) == 3]
    return {row[row.step]: float(row.delta_m) for _, row in alone.iterrows()}


if __name__ == "__main__":
    options = [option for _, option in ARTEFACTS.values()]
    print("| Artefact |", " | ".join(f"`{option}`" for option in options), "|")
    print("|---|" + "--:|" * len(options))
    for name, (size, _) in ARTEFACTS.items():
        with TemporaryDirectory() as scratch:
            gains = gains_of(Path(scratch), name, participants=4, seed=1)
        cells = [f"{gains[option]:.3f}" if option in gains else "" for option in options]
        print(f"| `--{name} {size}` |", " | ".join(cells), "|", flush=True)

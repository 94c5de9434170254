"""What --dry-run would estimate for the papers' studies of docs/benchmarks.md.

    python benchmarks/estimates.py

Small phantoms are planned, and then given the number and size of the papers' scans.
"""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from prepsig.bold.relabelling import settings_for
from prepsig.plan.costs import cost_of
from prepsig.plan.memory import MAIN_GB, node_gb
from prepsig.plan.planner import make_plan
from prepsig.simulate.bold import simulate_bold
from prepsig.simulate.pet import simulate_pet


def show(name, plan, count, shape, **changes):
    first = plan.participants[0]
    own = replace(first, scans=tuple(replace(s, shape=shape) for s in first.scans), **changes)
    cohort = replace(plan.cohort, samples=plan.cohort.samples[:2] * count)
    cost = cost_of([(own, cohort.pipelines)] * count, cohort)
    memory = MAIN_GB + 2 * node_gb(replace(plan, participants=(own,)))
    print(f"| {name} | {cost.total_seconds:.0f} | {memory:.1f} | {cost.megabytes / 1024:.1f} |")


def main():
    print("| Study | CPU s | Memory of two workers, GB | Disk, GB |\n|---|--:|--:|--:|")
    with TemporaryDirectory() as scratch:
        pet, bold = Path(scratch, "pet"), Path(scratch, "bold")
        simulate_pet(pet, participants=5, shape=(24, 24, 20), t1w_voxel=3)
        show("Nørgaard et al.", make_plan(pet, "norgaard2019"), 30, (128, 128, 100, 36))
        simulate_bold(bold, preset="zhang2008", participants=1, shape=(16, 16, 10))
        plan = make_plan(bold, Path(__file__).with_name("zhang_native.toml"))
        for count in (16, 2):
            segments = plan.participants[0].segments
            draw = settings_for(
                segments, "01", participants=count, permutations=1000, splits=10, seed=0
            )
            show(f"Zhang et al., {count} participants", plan, count, (64, 64, 30, 135), draw=draw)


if __name__ == "__main__":
    main()

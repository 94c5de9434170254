"""Entry point of ``python benchmarks/calibration``."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])
    from calibration.command import main

    sys.exit(main())

"""Runs the HMM, LBP, Boltzmann and SOM comparisons. Each checks that both sides' results agree.

taskset -c 0 python -m benchmarks.peers MODEL GRID
"""

import subprocess
import sys

from benchmarks import common


def main():
    flags = common.parse_flags(__doc__, "model", "grid")
    for name, *arguments in (["hmm", flags.model, flags.grid], ["lbp"], ["boltzmann"], ["som"]):
        subprocess.run([sys.executable, "-m", f"benchmarks.peers.{name}", *arguments], check=True)


if __name__ == "__main__":
    main()

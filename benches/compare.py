#!/usr/bin/env python3
"""Measures the release binary against its peers, side by side in one run, and prints a Markdown table.

Usage: benches/compare.py [GROUP...]

It needs hyperfine and jq, and first on the PATH the `frameworks` environment of .ci/install; for `logs` ../shared, and
for `ssh` root and sshd. It exits 1 if a target is missed.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import hangs
import launcher
import logs
import long_jobs
import pytorch
import roles
import tables
import waiting

GROUPS = {
    "tables": tables.figures,
    "launcher": launcher.figures,
    "pytorch": pytorch.figures,
    "logs": logs.figures,
    "history": long_jobs.figures,
    "coordinator": long_jobs.coordinator_figures,
    "hangs": hangs.figures,
    "roles": roles.figures,
    "machine": waiting.machine_figures,
    "ssh": waiting.ssh_figures,
}


def main() -> int:
    repository = Path(__file__).resolve().parent.parent
    subprocess.run(
        ["cargo", "build", "--release", "--locked", "--quiet"], cwd=repository, check=True
    )
    os.environ["PATH"] = f"{repository / 'target/release'}:{os.environ['PATH']}"
    print("| Figure | Measured | Target | Detail | |\n|---|---|---|---|---|")
    is_met = True
    for group in sys.argv[1:] or GROUPS:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ.update(XDG_STATE_HOME=folder, RANKTABLE_HOST_ROOT=folder)
            for figure in GROUPS[group]():
                print(figure.row(), flush=True)
                is_met &= figure.value <= figure.limit
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())

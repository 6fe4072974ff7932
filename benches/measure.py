"""Timing and memory of whole processes, and the table of ratios that the benchmarks print."""

import json
import os
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    """One measurement against its target. `value` is a ratio to the peer unless `unit` says otherwise."""

    name: str
    value: float
    limit: float
    detail: str
    unit: str = ""

    def row(self) -> str:
        verdict = "met" if self.value <= self.limit else "MISSED"
        return f"| {self.name} | {self.value:.2f}{self.unit} | {self.limit:g}{self.unit} | {self.detail} | {verdict} |"


def run(command: str) -> str:
    return subprocess.run(shlex.split(command), check=True, capture_output=True, text=True).stdout


def medians(*commands: str, runs: int = 15) -> list[float]:
    """The median wall time of each command in seconds, from one hyperfine run."""
    options = [
        "--shell=none",
        "--warmup=2",
        f"--runs={runs}",
        "--ignore-failure",
        "--export-json=times.json",
    ]
    subprocess.run(["hyperfine", *options, *commands], check=True, capture_output=True)
    return read_medians()


def read_medians(file: str = "times.json") -> list[float]:
    results = json.loads(Path(file).read_text())["results"]
    for result in results:
        # `diff` exits 1 for a difference. Anything higher means that the command did not do its work.
        if max(result["exit_codes"]) > 1:
            raise RuntimeError(f"{result['command']} failed")
    return [result["median"] for result in results]


def ratio(name: str, ours: str, peer: str, limit: float, runs: int = 15) -> Figure:
    own, other = medians(ours, peer, runs=runs)
    return Figure(name, own / other, limit, f"{own * 1000:.1f} ms against {other * 1000:.1f} ms")


def peak_memory(command: str) -> int:
    """The command's peak resident set in bytes."""
    child = subprocess.Popen(
        shlex.split(command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    return os.wait4(child.pid, 0)[2].ru_maxrss * 1024

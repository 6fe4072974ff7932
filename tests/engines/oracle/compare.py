"""Runs each scenario under the original and under ranktable, and holds the manual to the result.

It writes to the current folder, and needs a network namespace of its own: run it with oracle.sh.
"""

import argparse
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from observe import observe
from scenarios import ANY, SCENARIOS

MANUAL = Path(__file__).resolve().parents[3] / "docs/migrating.md"
HEADING = "### What a script can tell\n"
FIRST_PORT = 6100


def matches(value, expected):
    return value is not None if expected is ANY else value == expected


def brief(value):
    text = "any value" if value is ANY else repr(value)
    return text if len(text) < 200 else f"{text[:100]} ... {text[-60:]} ({len(value)} long)"


def original_faults(scenario, theirs):
    usual = {"status": [0] * len(scenario.launchers), "survivors": False}
    for name, expected in (usual | scenario.original).items():
        if not matches(theirs.get(name), expected):
            yield f"{name}: the original gave {brief(theirs.get(name))}, not {brief(expected)}"


def our_faults(scenario, theirs, ours):
    for name in sorted({*theirs, *ours, *scenario.differences}):
        own = ours.get(name)
        listed = scenario.differences.get(name)
        if own == theirs.get(name):
            if listed:
                yield f"{name}: both gave {brief(own)}, but `{listed.row}` says that they differ"
        elif not listed:
            yield f"{name}: we gave {brief(own)}, and the original {brief(theirs.get(name))}"
        elif not matches(own, listed.ours):
            yield f"{name}: we gave {brief(own)}, but `{listed.row}` says {brief(listed.ours)}"


def check(scenario, options):
    """Prints the scenario's faults, and returns whether it has none."""
    port = FIRST_PORT + SCENARIOS.index(scenario)
    theirs = observe(scenario, "theirs", port)
    faults = list(original_faults(scenario, theirs))
    if not options.originals:
        faults += our_faults(scenario, theirs, observe(scenario, "ours", port))
    report = [f"{'FAILED' if faults else 'ok'}: {scenario.name}", *faults]
    if faults:
        for file in sorted(Path(scenario.name).glob("*/stderr")):
            report.append(f"{file} ends in {file.read_bytes()[-500:]!r}")
    print("\n    ".join(report), flush=True)
    return not faults


def is_manual_current():
    section = MANUAL.read_text().split(HEADING)[1].split("\n#")[0]
    listed = {cell.strip("` ") for cell in re.findall(r"^\|([^|]*)\|", section, re.MULTILINE)[2:]}
    found = {differs.row for scenario in SCENARIOS for differs in scenario.differences.values()}
    for row in sorted(found - listed):
        print(f"FAILED: {MANUAL.name} has no row `{row}`")
    for row in sorted(listed - found):
        print(f"FAILED: no scenario finds the row `{row}` of {MANUAL.name}")
    return found == listed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run the scenarios whose names have one of these")
    parser.add_argument("--originals", action="store_true", help="check only the originals' side")
    options = parser.parse_args()
    names = options.names or [""]
    chosen = [scenario for scenario in SCENARIOS if any(name in scenario.name for name in names)]
    if not chosen:
        parser.error(f"the scenarios are {', '.join(scenario.name for scenario in SCENARIOS)}")
    # Some facts depend on these, and must not depend on the caller.
    os.umask(0o022)
    for name in ["LD_LIBRARY_PATH", "PYTHONUNBUFFERED", "JOB_ID"]:
        os.environ.pop(name, None)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda scenario: check(scenario, options), chosen))
    if not is_manual_current() or not all(results):
        return 1
    if not options.names and not options.originals:
        print("the manual lists every difference")
    return 0


if __name__ == "__main__":
    sys.exit(main())

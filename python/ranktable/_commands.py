"""The commands that return when their work is done."""

import json
import os
from pathlib import Path
from typing import Any, Dict, Optional, Sequence, Union

from ._binary import Error, Word, ask, pass_on_warnings, refusal, run
from ._results import Checkup, Devices, Diagnosis, Diff, Plan, Report, parse

File = Union[str, "os.PathLike[str]"]


def generate(*, output: File = "rank_table.json", **flags: object) -> Dict[str, Any]:
    """`ranktable gen`. It returns the table too; with `output="-"` it writes no file."""
    ran = run("gen", {"output": output, **flags})
    if ran.returncode != 0:
        raise refusal(ran.stderr, ran.returncode)
    pass_on_warnings(ran.stderr)
    table: Dict[str, Any] = json.loads(ran.stdout or Path(output).read_bytes())
    return table


def validate(table: Optional[File] = None, **flags: object) -> Report:
    """`ranktable validate`. With `strict=True`, a table with warnings is not `valid`."""
    ran = run("validate", {"table": table, **flags, "format": "json"})
    found = json.loads(ran.stdout)["files"][0] if ran.stdout else None
    if found is None or ran.returncode > 1:
        faults = found["diagnostics"] if found else []
        if faults:
            cure = faults[0]["help"]
            raise Error(f"{faults[0]['message']}; {cure}", cure, ran.returncode)
        raise refusal(ran.stderr, ran.returncode)
    return parse(Report, {**found, "valid": ran.returncode == 0})


def diff(before: File, after: File, **flags: object) -> Diff:
    """`ranktable diff`"""
    return parse(Diff, ask("diff", flags, [before, after]))


def plan(command: Sequence[Word] = (), **flags: object) -> Plan:
    """`ranktable env --format json`: what `launch` would run on one server."""
    return parse(Plan, ask("env", flags, command))


def devices(table: Optional[File] = None, **flags: object) -> Devices:
    """`ranktable devices`. A server that does not answer is a result."""
    return parse(Devices, ask("devices", {"table": table, **flags}))


def doctor(table: Optional[File] = None, **flags: object) -> Checkup:
    """`ranktable doctor`. A check that fails, or cannot run, is a result."""
    return parse(Checkup, ask("doctor", {"table": table, **flags}))


def diagnose(*targets: Word, **flags: object) -> Diagnosis:
    """`ranktable diagnose`, of logs, folders of them, or a job's id. By default of the last job."""
    return parse(Diagnosis, ask("diagnose", flags, targets))

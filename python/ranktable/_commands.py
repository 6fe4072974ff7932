"""The commands that return when their work is done.

Each function lists its common flags as typed keywords, and `**flags` takes all other flags.
"""

import json
from pathlib import Path
from typing import Any, Dict, List, Mapping, Optional, Sequence, Union

from ._binary import (
    Error,
    File,
    Ids,
    Names,
    Time,
    Word,
    ask,
    ask_all_servers,
    keywords,
    pass_on_warnings,
    refusal,
    run,
)
from ._results import Checkup, Devices, Diagnosis, Diff, JobStatus, Plan, Report, parse


def generate(
    *,
    output: File = "rank_table.json",
    servers: Optional[int] = None,
    devices: Optional[int] = None,
    device_ids: Optional[Ids] = None,
    device_subnet: Optional[Names] = None,
    inventory: Optional[File] = None,
    chip: Optional[str] = None,
    for_: Optional[str] = None,
    force: bool = False,
    hosts: Optional[Names] = None,
    hostfile: Optional[File] = None,
    ssh: bool = False,
    container: Optional[str] = None,
    **flags: object,
) -> Dict[str, Any]:
    """Writes a rank table to `output`, and returns the table. `output="-"` writes no file."""
    ran = run("gen", keywords(locals()))
    if ran.returncode != 0:
        raise refusal(ran.stderr, ran.returncode)
    pass_on_warnings(ran.stderr)
    table: Dict[str, Any] = json.loads(ran.stdout or Path(output).read_bytes())
    return table


def validate(
    table: Optional[File] = None,
    *,
    chip: Optional[str] = None,
    for_: Optional[str] = None,
    strict: bool = False,
    allow: Optional[Names] = None,
    fix: bool = False,
    **flags: object,
) -> Report:
    """Checks a rank table as HCCL would. With `strict=True`, a table with warnings is not `valid`."""
    ran = run("validate", {**keywords(locals()), "format": "json"})
    found = json.loads(ran.stdout)["files"][0] if ran.stdout else None
    if found is None or ran.returncode > 1:
        faults = found["diagnostics"] if found else []
        if faults:
            cure = faults[0]["help"]
            raise Error(f"{faults[0]['message']}; {cure}", cure, ran.returncode)
        raise refusal(ran.stderr, ran.returncode)
    return parse(Report, {**found, "valid": ran.returncode == 0})


def diff(before: File, after: File, *, topology_only: bool = False, **flags: object) -> Diff:
    """Compares two rank tables."""
    return parse(Diff, ask("diff", keywords(locals(), "before", "after"), [before, after]))


def plan(
    command: Sequence[Word] = (),
    *,
    profile: Optional[str] = None,
    table: Optional[File] = None,
    job: Optional[File] = None,
    job_id: Optional[Union[str, int]] = None,
    devices: Optional[int] = None,
    device_ids: Optional[Ids] = None,
    servers: Optional[int] = None,
    server_index: Optional[int] = None,
    master_addr: Optional[str] = None,
    master_port: Optional[int] = None,
    env: Optional[Mapping[str, Word]] = None,
    source: Optional[Union[File, Sequence[File]]] = None,
    chdir: Optional[File] = None,
    log_dir: Optional[File] = None,
    chip: Optional[str] = None,
    allow: Optional[Names] = None,
    **flags: object,
) -> Plan:
    """What `launch` would run on one server, as `ranktable env` shows it."""
    return parse(Plan, ask("env", keywords(locals(), "command"), command))


def devices(
    table: Optional[File] = None,
    *,
    hosts: Optional[Names] = None,
    hostfile: Optional[File] = None,
    ssh: bool = False,
    container: Optional[str] = None,
    **flags: object,
) -> Devices:
    """Each device, and who uses it. A server that does not answer is a result, not an error."""
    return parse(Devices, ask("devices", keywords(locals())))


def doctor(
    table: Optional[File] = None,
    *,
    hosts: Optional[Names] = None,
    hostfile: Optional[File] = None,
    ssh: bool = False,
    container: Optional[str] = None,
    chip: Optional[str] = None,
    ping: bool = False,
    all_reduce: bool = False,
    source: Optional[Union[File, Sequence[File]]] = None,
    timeout: Optional[Time] = None,
    allow: Optional[Names] = None,
    **flags: object,
) -> Checkup:
    """Checks the servers. A check that fails or cannot run is a result, not an error."""
    return parse(Checkup, ask("doctor", keywords(locals())))


def diagnose(
    *targets: Word,
    attempt: Optional[int] = None,
    table: Optional[File] = None,
    hosts: Optional[Names] = None,
    hostfile: Optional[File] = None,
    ssh: bool = False,
    container: Optional[str] = None,
    **flags: object,
) -> Diagnosis:
    """Finds the culprit from logs, folders of logs or a job's id. The default is the last job."""
    return parse(Diagnosis, ask("diagnose", keywords(locals(), "targets"), targets))


def status(
    job_id: Union[str, int, None] = None,
    *,
    hosts: Optional[Names] = None,
    hostfile: Optional[File] = None,
    ssh: bool = False,
    container: Optional[str] = None,
    **flags: object,
) -> List[JobStatus]:
    """Your jobs from the oldest to the newest, or all runs of one job."""
    options = keywords(locals(), "job_id")
    operands = [] if job_id is None else [job_id]
    return ask_all_servers("status", options, operands, read_jobs)


def read_jobs(data: Mapping[str, Any]) -> List[JobStatus]:
    return [parse(JobStatus, job) for job in data["jobs"]]

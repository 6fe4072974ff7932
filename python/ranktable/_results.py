"""The binary's JSON as typed objects. Each field is the key of its name."""

from dataclasses import dataclass, is_dataclass
from functools import lru_cache
from typing import Any, Callable, Dict, List, Mapping, Optional, Type, get_type_hints

from ._binary import Result

# `parse` runs for each event and each line of a log, and reading annotations is slow.
fields_of: Callable[[Any], Dict[str, Any]] = lru_cache(maxsize=None)(get_type_hints)


@dataclass(frozen=True)
class Diagnostic:
    """One fault of a table. `severity` is `error` or `warning`."""

    rule: str
    severity: str
    message: str
    help: str
    pointer: str
    line: int
    column: int
    occurrences: int
    fixable: bool


@dataclass(frozen=True)
class Report:
    """What `validate` found. `fixed` counts the edits of `fix=True` by rule."""

    path: str
    valid: bool
    dialect: Optional[str]
    servers: Optional[int]
    ranks: Optional[int]
    chips: List[str]
    errors: int
    warnings: int
    omitted: int
    diagnostics: List[Diagnostic]
    notes: List[str]
    fixed: Optional[Dict[str, int]]


@dataclass(frozen=True)
class Change:
    """One difference. `details` has the keys of its kind, such as `server_id`."""

    kind: str
    details: Dict[str, Any]


@dataclass(frozen=True)
class Diff:
    """What `diff` found."""

    same_topology: bool
    same_checksum: bool
    changes: List[Change]


@dataclass(frozen=True)
class Process:
    """What one process is given. It has a role and an instance only in a job with roles."""

    name: str
    rank: Optional[int]
    role: Optional[str]
    instance: Optional[int]
    physical_device_ids: List[int]
    user_device_ids: List[int]
    env: Dict[str, str]
    unset: List[str]
    argv: List[str]
    cwd: str
    cpus: Optional[List[int]]
    log: str
    listens_on: Optional[int]
    wait_for: Optional[List[str]]


@dataclass(frozen=True)
class Plan:
    """What one server runs."""

    job_id: str
    profile: str
    server_index: int
    server_id: str
    processes: List[Process]
    files: List[Dict[str, Any]]
    folders: List[str]
    locks: List[int]
    notes: List[str]


@dataclass(frozen=True)
class DeviceProcess:
    """A process that `npu-smi` lists on a device."""

    name: str
    pid: Optional[int]
    container_pid: Optional[int]
    user: Optional[str]


@dataclass(frozen=True)
class Device:
    """One device. `state` is `free`, `busy`, `broken`, `unavailable` or `unknown`."""

    device_id: int
    logical_id: Optional[int]
    user_device_id: Optional[int]
    chip: Optional[str]
    model: Optional[str]
    health: Optional[str]
    memory_used_mb: Optional[int]
    memory_total_mb: Optional[int]
    state: str
    reason: Optional[str]
    job_id: Optional[str]
    job_pid: Optional[int]
    job_uid: Optional[int]
    user: Optional[str]
    processes: List[DeviceProcess]


@dataclass(frozen=True)
class HostDevices:
    """One server's devices. `error` says why the list is incomplete."""

    host: str
    answered: bool
    error: Optional[str]
    warnings: List[str]
    devices: List[Device]


@dataclass(frozen=True)
class Devices:
    """What `devices` found."""

    servers: List[HostDevices]


@dataclass(frozen=True)
class Check:
    """One check of a machine. `status` is `passed`, `warning`, `failed`, `unknown` or `waived`."""

    check: str
    status: str
    server_index: Optional[int]
    server_id: Optional[str]
    device_ids: List[int]
    message: str
    help: Optional[str]


@dataclass(frozen=True)
class Checkup:
    """What `doctor` found."""

    healthy: bool
    checks: List[Check]


@dataclass(frozen=True)
class Participant:
    """One process of a job, as far as the logs tell."""

    rank: Optional[int]
    role: Optional[str]
    instance: Optional[int]
    server: Optional[str]
    device: Optional[int]
    pid: Optional[int]
    left_early: Optional[bool]


@dataclass(frozen=True)
class LogFinding:
    """One line of evidence. `blame` is `cause` or `victim`."""

    kind: str
    blame: str
    rank: Optional[int]
    role: Optional[str]
    instance: Optional[int]
    path: str
    line: Optional[int]
    text: str
    lines: Optional[List[str]]
    frame: Optional[Dict[str, Any]]


@dataclass(frozen=True)
class Diagnosis:
    """Who made a job fail. `kind` is a kind of fault, `stopped`, `undecided` or `none`."""

    kind: str
    ranks: List[int]
    processes: List[str]
    servers: List[str]
    help: str
    reason: str
    culprits: List[Participant]
    victims: int
    waits: List[Participant]
    notes: List[str]
    findings: List[LogFinding]


@dataclass(frozen=True)
class Frame:
    """A place in a Python program."""

    function: str
    file: str
    line: int


@dataclass(frozen=True)
class StackGroup:
    """Ranks that are in the same place. The innermost frame comes first."""

    ranks: List[int]
    role: Optional[str]
    instance: Optional[int]
    frames: List[Frame]
    is_suspect: bool
    is_waiting: bool
    state: str
    unread: Optional[str]
    members: List[Participant]


@dataclass(frozen=True)
class Stacks:
    """Where the ranks of a running job are. A healthy job may have suspects too."""

    suspects: List[int]
    processes: List[str]
    reason: str
    groups: List[StackGroup]


@dataclass(frozen=True)
class LogLine:
    """One line of a log, without its line end. `server` is the server's index."""

    server: int
    attempt: int
    name: str
    rank: Optional[int]
    role: Optional[str]
    instance: Optional[int]
    text: str


@dataclass(frozen=True)
class ProcessStatus:
    """One process of a job. The fields from `role` on are set only in a job with roles."""

    name: str
    rank: Optional[int]
    server_index: int
    physical_device_ids: List[int]
    pid: Optional[int]
    exit_status: Optional[int]
    log: str
    role: Optional[str]
    instance: Optional[int]
    waits_for: Optional[List[str]]
    restarts: Optional[int]
    instance_state: Optional[str]
    instance_cause: Optional[str]


@dataclass(frozen=True)
class Attempt:
    """When and why one attempt of a job ended."""

    attempt: int
    ended_at: str
    cause: Optional[str]
    server_index: Optional[int]
    host: Optional[str]
    diagnosis: Optional[str]


@dataclass(frozen=True)
class ServerStatus:
    """One server of a cluster job. If the server is silent, `no_answer` says why."""

    server_index: int
    host: str
    no_answer: Optional[str]
    may_run: bool


@dataclass(frozen=True)
class Replacement:
    """A server that a spare has replaced."""

    server_index: int
    host: str
    spare: str
    reason: str
    table: Optional[str]
    may_run: bool


@dataclass(frozen=True)
class JobStatus:
    """One run of a job. `state` is `running`, `succeeded`, `failed`, `stopped` or `lost`."""

    job_id: str
    run: str
    state: str
    exit_status: Optional[int]
    cause: Optional[str]
    program: Optional[str]
    command: List[str]
    started_at: str
    ended_at: Optional[str]
    last_output_at: Optional[str]
    stalled_since: Optional[str]
    restarts: int
    is_resumable: bool
    host: str
    pid: int
    server_index: int
    server_id: str
    format_version: int
    processes: List[ProcessStatus]
    attempts: List[Attempt]
    servers: List[ServerStatus]
    replaced: List[Replacement]


@dataclass(frozen=True)
class Event:
    """One thing that happened to a job. `details` has the keys of its kind, such as `exit_status`.

    Later releases add kinds.
    """

    at: str
    kind: str
    attempt: int
    server: Optional[int]
    rank: Optional[int]
    role: Optional[str]
    instance: Optional[int]
    details: Dict[str, Any]


def parse(kind: Type[Result], data: Mapping[str, Any]) -> Result:
    """An absent key gives `None`. A key with no field goes into `details`, if the class has that."""
    hints = fields_of(kind)
    values = {name: data.get(name) for name in hints}
    for name, hint in hints.items():
        item = getattr(hint, "__args__", [None])[0]
        if isinstance(item, type) and is_dataclass(item):
            values[name] = [parse(item, entry) for entry in data.get(name, [])]
    if "details" in hints:
        values["details"] = {key: value for key, value in data.items() if key not in hints}
    return kind(**values)

"""The binary's JSON as typed objects. Each field is the key of its name."""

from dataclasses import dataclass, is_dataclass
from typing import Any, Dict, List, Mapping, Optional, Type, TypeVar, get_type_hints

Result = TypeVar("Result")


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
    """A key that is absent gives `None`. One with no field goes in `details`, if there is that."""
    hints = get_type_hints(kind)
    values = {name: data.get(name) for name in hints}
    for name, hint in hints.items():
        item = getattr(hint, "__args__", [None])[0]
        if isinstance(item, type) and is_dataclass(item):
            values[name] = [parse(item, entry) for entry in data[name]]
    if "details" in hints:
        values["details"] = {key: value for key, value in data.items() if key not in hints}
    return kind(**values)

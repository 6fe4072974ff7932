"""Rank tables for Huawei Ascend NPUs, and a launcher for the processes that they describe.

Each function runs the command of its name. Its keyword arguments are that command's flags, with `_`
for `-` and `for_` for `--for`. If the command cannot do its work, the function raises `Error`. A
finding, such as an invalid table, is a result.
"""

from ._binary import Error
from ._commands import devices, diagnose, diff, doctor, generate, plan, status, validate
from ._job import Job
from ._launch import attach, launch
from ._results import (
    Attempt,
    Change,
    Check,
    Checkup,
    Device,
    DeviceProcess,
    Devices,
    Diagnosis,
    Diagnostic,
    Diff,
    Event,
    Frame,
    HostDevices,
    JobStatus,
    LogFinding,
    LogLine,
    Participant,
    Plan,
    Process,
    ProcessStatus,
    Replacement,
    Report,
    ServerStatus,
    StackGroup,
    Stacks,
)

__all__ = [
    "Attempt",
    "Change",
    "Check",
    "Checkup",
    "Device",
    "DeviceProcess",
    "Devices",
    "Diagnosis",
    "Diagnostic",
    "Diff",
    "Error",
    "Event",
    "Frame",
    "HostDevices",
    "Job",
    "JobStatus",
    "LogFinding",
    "LogLine",
    "Participant",
    "Plan",
    "Process",
    "ProcessStatus",
    "Replacement",
    "Report",
    "ServerStatus",
    "StackGroup",
    "Stacks",
    "attach",
    "devices",
    "diagnose",
    "diff",
    "doctor",
    "generate",
    "launch",
    "plan",
    "status",
    "validate",
]

"""Rank tables for Huawei Ascend NPUs, and a launcher for the processes that they describe.

Each function runs the command of its name. Its keyword arguments are that command's flags, with `_`
for `-` and `for_` for `--for`. A refusal raises `Error`; a finding is a result.
"""

from ._binary import Error
from ._commands import devices, diagnose, diff, doctor, generate, plan, validate
from ._job import Job, launch
from ._results import (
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
    HostDevices,
    LogFinding,
    Participant,
    Plan,
    Process,
    Report,
)

__all__ = [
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
    "HostDevices",
    "Job",
    "LogFinding",
    "Participant",
    "Plan",
    "Process",
    "Report",
    "devices",
    "diagnose",
    "diff",
    "doctor",
    "generate",
    "launch",
    "plan",
    "validate",
]

"""Writes what a launcher has given this process to a file in $REPORTS, for comparing launchers."""

import json
import os
import sys
from pathlib import Path

# What we add, and what belongs to the original's own process.
OURS = {"JOB_ID", "PYTHONUNBUFFERED", "RANKTABLE_RESTART_COUNT", "REPORTS", "_"}
THEIRS = {
    "TORCHELASTIC_SIGNALS_TO_HANDLE",
    # Each process that imports MindSpore sets these for itself.
    "LD_LIBRARY_PATH",
    "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION",
}
PICKED = {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"}

ignored = OURS | THEIRS | (PICKED if "ANY_MEETING_POINT" in os.environ else set())
variables = {name: value for name, value in os.environ.items() if name not in ignored}
# Each run has a new folder for this file, so only its use can be compared.
if error_file := variables.get("TORCHELASTIC_ERROR_FILE"):
    is_usable = os.access(Path(error_file).parent, os.W_OK)
    variables["TORCHELASTIC_ERROR_FILE"] = "can be written" if is_usable else error_file
report = {"python": sys.executable, "argv": sys.orig_argv[1:], "variables": variables}
name = "-".join(os.environ.get(key, "") for key in ["RANK", "MS_ROLE", "RANK_ID"])
Path(os.environ["REPORTS"], name).write_text(json.dumps(report, indent=1, sort_keys=True))

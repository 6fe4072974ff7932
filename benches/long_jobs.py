"""Long and wide jobs: commands beside a long event file, and the coordinator's memory on many servers."""

import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from measure import Figure, run

# The stand-in for ssh runs the agent here, with folders of its own for each host.
SSH = """#!/bin/bash
root=$XDG_STATE_HOME/hosts/${@: -2:1}
mkdir -p "$root"
XDG_STATE_HOME=$root RANKTABLE_HOST_ROOT=$root exec sh -c "exec ${@: -1}"
"""


def lengthen(path: Path, size: int, has_many_attempts: bool) -> None:
    """Repeats the job's one attempt, or the starts and exits within it, until the file has that size."""
    header, *lines = path.read_text().splitlines()
    events = [json.loads(line) for line in lines]
    kinds = {"started", "exited"}
    if has_many_attempts:
        kinds |= {"starting", "running", "stopping", "ended"}
    positions = [n for n, event in enumerate(events) if event["kind"] in kinds]
    first, last = positions[0], positions[-1] + 1
    repeated = "\n".join(lines[first:last])
    attempt = 0
    with path.open("w") as file:
        print(header, *lines[:last], sep="\n", file=file)
        while file.tell() < size:
            attempt += has_many_attempts
            print(repeated.replace('"attempt":0', f'"attempt":{attempt}'), file=file)
        for event in events[last:]:
            print(json.dumps({**event, "attempt": attempt}), file=file)
    record = path.with_suffix(".json")
    record.write_text(json.dumps({**json.loads(record.read_text()), "restarts": attempt}))


def cost(command: str, state: str) -> tuple[float, float]:
    """The median seconds and peak kilobytes. GNU time is used, since a child of Python starts with its peak."""
    environment = {**os.environ, "XDG_STATE_HOME": str(Path(state).resolve())}
    words = ["time", "-f", "%M", "ranktable", *command.split()]
    seconds, kilobytes = [], []
    for _ in range(15):
        began = time.perf_counter()
        done = subprocess.run(words, env=environment, check=True, capture_output=True)
        seconds.append(time.perf_counter() - began)
        kilobytes.append(int(done.stderr.split()[-1]))
    return statistics.median(seconds), statistics.median(kilobytes)


def figures(size: int = 270_000_000) -> Iterator[Figure]:
    """The first command makes the snapshot that a launcher would have kept. The medians leave that one out."""
    run(f"env XDG_STATE_HOME={Path.cwd()}/short ranktable launch --devices 8 -- echo line")
    for name, has_many_attempts in (("attempts", True), ("instance restarts", False)):
        shutil.copytree("short", "long")
        lengthen(next(Path("long/ranktable").glob("*.jsonl")), size, has_many_attempts)
        for command in ("status", "wait", "logs -f"):
            long_time, long_memory = cost(command, "long")
            short_time, short_memory = cost(command, "short")
            title = f"`{command}` after {size / 1e6:.0f} MB of {name}, to a short job"
            detail = f"{long_time * 1000:.1f} ms against {short_time * 1000:.1f} ms"
            yield Figure(title, long_time / short_time, 2, detail)
            detail = f"{long_memory / 1000:.1f} MB against {short_memory / 1000:.1f} MB"
            yield Figure("its memory", long_memory / short_memory, 1.25, detail)
        shutil.rmtree("long")


def coordinator_figures(counts: tuple[int, ...] = (30, 100, 300)) -> Iterator[Figure]:
    ssh = Path("ssh").resolve()
    ssh.write_text(SSH)
    ssh.chmod(0o755)
    for servers in counts:
        job = f"wide{servers}"
        run(f"ranktable gen --servers {servers} --devices 8 -o {job}.json")
        flags = f"--ssh --ssh-command {ssh} --detach --job-id {job}"
        run(f"ranktable launch {job}.json {flags} -- sleep 600")
        try:
            pid = json.loads(run(f"ranktable status {job} --format json"))["jobs"][0]["pid"]
            status = Path(f"/proc/{pid}/status").read_text()
        finally:
            run(f"ranktable stop {job}")
        peak = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
        name = f"the coordinator's memory on {servers} servers"
        yield Figure(name, peak, 50, "peak resident set, once all ranks are up", " MB")

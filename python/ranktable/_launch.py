"""The two ways to get a `Job`: `launch` starts a job, and `attach` finds one."""

import os
import tempfile
from typing import Any, Mapping, Optional, Sequence, Union

from ._binary import Error, File, Ids, Names, Time, Word, flag_words, keywords, operands
from ._commands import status
from ._job import Job
from ._launcher import Launcher
from ._watcher import Watcher


def launch(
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
    hosts: Optional[Names] = None,
    hostfile: Optional[File] = None,
    ssh: bool = False,
    container: Optional[str] = None,
    pick_free: bool = False,
    wait: Optional[Time] = None,
    show: Optional[str] = None,
    events: Optional[File] = None,
    detach: bool = False,
    max_restarts: Optional[int] = None,
    spares: Optional[Names] = None,
    timeout: Optional[Time] = None,
    hang_timeout: Optional[Time] = None,
    grace: Optional[Time] = None,
    notify: Optional[str] = None,
    forward_env: Optional[Names] = None,
    clean_env: bool = False,
    **flags: object,
) -> Job:
    """Starts one process for each device. Returns when the checks have passed and the job starts.

    The ranks' output goes to this process's standard output, unless you pass `show="none"`.
    """
    options = keywords(locals(), "command")
    if options.get("dry_run"):
        cure = "call `plan`"
        raise Error(f"a dry run starts no job; {cure}", cure, 125)
    with tempfile.NamedTemporaryFile(prefix="ranktable-", suffix=".jsonl") as event_file:
        options["callers_events"] = event_file.name
        launcher = Launcher(["launch", *flag_words(options), *operands(command)])
        watcher = Watcher(launcher, os.dup(event_file.fileno()))
        try:
            return wait_for_start(watcher)
        except KeyboardInterrupt:
            launcher.stop()
            raise


def wait_for_start(watcher: Watcher) -> Job:
    is_starting = False
    for event in watcher.events():
        if event.kind == "launched":
            launched = event.details
        elif event.kind == "starting":
            is_starting = True
        # The record that `status` and `logs` need is written just after the event `starting`.
        elif is_starting and event.kind in ("started", "awaiting", "finished"):
            break
    else:
        raise watcher.launcher.error()
    # A detached job runs by itself once the command has exited with 0.
    if launched["is_detached"] and watcher.wait() != 0:
        raise watcher.launcher.error()
    watcher.launcher.pass_on()
    owner = None if launched["is_detached"] else watcher
    return Job(launched["job_id"], launched["run"], {}, owner)


def attach(
    job_id: Union[str, int],
    *,
    hosts: Optional[Names] = None,
    hostfile: Optional[File] = None,
    ssh: bool = False,
    container: Optional[str] = None,
    **flags: object,
) -> Job:
    """The latest run of a job that any process of this user has launched.

    The job does not end with this interpreter. If another machine launched the job, name the
    job's servers in `hosts`.
    """
    place: Mapping[str, Any] = keywords(locals(), "job_id")
    try:
        runs = status(job_id, **place)
    except Error as error:
        # A job that has lost a server is the one that most needs looking after.
        if not error.partial:
            raise
        runs = error.partial
    if not runs:
        cure = "attach as the user who launched it"
        raise Error(f"job {job_id} belongs to another user; {cure}", cure, 2)
    latest = max(runs, key=lambda run: run.started_at)
    return Job(latest.job_id, latest.run, place)

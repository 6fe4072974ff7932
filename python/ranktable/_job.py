"""A job that runs or has run: waiting for it, reading it and stopping it."""

import json
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Iterator, List, Mapping, Optional

from ._binary import (
    Error,
    File,
    Ids,
    Time,
    ask,
    ask_all_servers,
    flag_words,
    keywords,
    refusal,
    run,
)
from ._commands import diagnose, read_jobs
from ._launcher import Launcher
from ._results import Diagnosis, Event, JobStatus, LogLine, Stacks, parse
from ._watcher import Watcher

# The exit code of `ranktable wait` if it cannot know the job's.
UNKNOWN = 125


class Job:
    """A job from `launch` or `attach`. Several threads may use it at once.

    A job from `launch` ends with its `with` block, on Ctrl-C and with the interpreter. A job from
    `attach`, or from `launch` with `detach=True`, runs on in all three cases.
    """

    job_id: str
    run: str
    """The id of this launch alone. Every command that takes a job's id takes it too."""

    def __init__(
        self, job_id: str, run: str, place: Mapping[str, object], owner: Optional[Watcher] = None
    ) -> None:
        self.job_id = job_id
        self.run = run
        # The flags that say where the job is, if this machine did not launch it.
        self._place = place
        # The launcher, if the job ends with this interpreter.
        self._owner = owner
        self._watcher = owner
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"Job(job_id={self.job_id!r}, run={self.run!r})"

    def __enter__(self) -> "Job":  # noqa: PYI034 (Python 3.7 has no Self)
        return self

    def __exit__(self, *_: object) -> None:
        if self._owner:
            self.stop()

    def status(self) -> JobStatus:
        """The job's state now. With `attach(hosts=...)`, the state on the first server."""
        return ask_all_servers("status", self._place, [self.run], lambda data: read_jobs(data)[0])

    def events(self) -> Iterator[Event]:
        """All events from the first one. It waits for new events until the job ends."""
        if any(self._place.get(name) for name in ("hosts", "hostfile", "ssh")):
            cure = "call `attach` there, without `hosts`, `hostfile` and `ssh`"
            raise Error(f"only the launching machine has a job's events; {cure}", cure, 2)
        with self._stopping_at_ctrl_c():
            yield from self._watch().events()

    def wait(self, timeout: Optional[float] = None) -> int:
        """Returns the job's exit code. Raises `TimeoutError` if it still runs after `timeout`."""
        with self._stopping_at_ctrl_c():
            code = self._watch().wait(timeout)
        if code is None:
            raise TimeoutError(f"job {self.job_id} is still running")
        if code == UNKNOWN and not self._owner:
            # A server that was unreachable may answer the next call.
            self._watcher = None
        return code

    def stop(self) -> None:
        """Sends SIGTERM, then SIGKILL after the grace period. Returns when no process is left."""
        if self._owner:
            self._owner.launcher.stop()
        else:
            ask_all_servers("stop", self._place, [self.run], read_jobs)

    def restart(self, role: str, *, timeout: Optional[Time] = None, **flags: object) -> None:
        """Restarts the instance `NAME.N`, or each instance of `NAME`, and waits until it is healthy."""
        for instance in ask("restart", keywords(locals()), [self.run])["restarted"]:
            if instance["problem"]:
                raise Error(instance["problem"], instance["problem"], 1)

    def resume(self) -> None:
        """Starts a new coordinator for a detached cluster job whose state is `lost`."""
        ran = run("resume", {}, [self.run])
        if ran.returncode != 0:
            raise refusal(ran.stderr, ran.returncode)

    def logs(
        self,
        *,
        rank: Optional[Ids] = None,
        role: Optional[str] = None,
        attempt: Optional[int] = None,
        tail: Optional[int] = None,
        **flags: object,
    ) -> List[LogLine]:
        """The lines that the logs have now. `tail` keeps only the last lines of each log."""
        options = keywords(locals())
        lines: List[LogLine] = []
        try:
            for line in self._read_logs(options):
                lines.append(line)  # noqa: PERF402 (an error must not lose the lines before it)
        except Error as error:
            error.partial = lines or None
            raise
        return lines

    def follow_logs(
        self,
        *,
        rank: Optional[Ids] = None,
        role: Optional[str] = None,
        tail: Optional[int] = None,
        **flags: object,
    ) -> Iterator[LogLine]:
        """The lines of `logs`, and then each new line until the job ends."""
        return self._read_logs({**keywords(locals()), "follow": True})

    def collect_logs(self, folder: File, *, force: bool = False, **flags: object) -> List[Path]:
        """Copies the logs of all servers into `folder`, and returns the copies."""
        options = {**keywords(locals(), "folder"), **self._place, "collect": folder}
        return ask_all_servers(
            "logs", options, [self.run], lambda data: [Path(file) for file in data["files"]]
        )

    def stacks(self) -> Stacks:
        """Where each rank of the running job is. No rank is paused."""
        return ask_all_servers("stacks", self._place, [self.run], lambda data: parse(Stacks, data))

    def diagnose(self, *, attempt: Optional[int] = None, **flags: object) -> Diagnosis:
        """Finds the culprit, from the logs as they are now."""
        options: Mapping[str, Any] = {**keywords(locals()), **self._place}
        return diagnose(self.run, **options)

    def _read_logs(self, flags: Mapping[str, object]) -> Iterator[LogLine]:
        options = flag_words({**flags, **self._place, "format": "json"})
        reader = Launcher(["logs", *options, "--", self.run], subprocess.PIPE)
        assert reader.process.stdout
        try:
            with self._stopping_at_ctrl_c(), reader.process.stdout as lines:
                for line in lines:
                    yield parse(LogLine, json.loads(line))
            reader.has_ended.wait()
        finally:
            reader.stop()
        if reader.process.returncode != 0:
            raise reader.error()

    def _watch(self) -> Watcher:
        with self._lock:
            watcher = self._watcher or Watcher.of_run(self.run, self._place)
            self._watcher = watcher
            return watcher

    @contextmanager
    def _stopping_at_ctrl_c(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if self._owner:
                self.stop()
            raise

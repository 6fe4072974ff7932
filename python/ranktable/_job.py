"""`launch`, and the job that it returns."""

import json
import os
import subprocess
import tempfile
import threading
import weakref
from contextlib import contextmanager
from typing import Iterator, Optional, Sequence

from ._binary import Error, Word, ask, flag_words, operands, refusal
from ._commands import diagnose
from ._launcher import Launcher
from ._results import Diagnosis, Event, parse

POLL_SECONDS = 0.02
PIECE_BYTES = 1 << 16


def launch(command: Sequence[Word] = (), **flags: object) -> "Job":
    """`ranktable launch`. It returns once the checks have passed and the job is starting.

    The ranks' output goes to this process's standard output, unless you pass `show="none"`.
    """
    if flags.get("dry_run"):
        cure = "call `plan`"
        raise Error(f"a dry run starts no job; {cure}", cure, 125)
    descriptor, path = tempfile.mkstemp(prefix="ranktable-", suffix=".jsonl")
    try:
        own_flags = {"callers_events": path, "format": "json"}
        words = ["launch", *flag_words({**flags, **own_flags}), *operands(command)]
        job = Job(Launcher(words), descriptor)
    except BaseException:
        os.close(descriptor)
        os.unlink(path)
        raise
    try:
        job._await_start()
    finally:
        os.unlink(path)
    return job


class Job:
    """A job that `launch` has started. Any thread may use it, and several at once.

    Unless it is detached, it ends with its `with` block, on Ctrl-C and with the interpreter.
    """

    job_id: str
    run: str
    """Names this launch alone, wherever a command takes a job's id."""

    def __init__(self, launcher: Launcher, event_file: int) -> None:
        self._launcher = launcher
        self._event_file = event_file
        self._is_detached = False
        self._waiter: Optional[Launcher] = None
        self._lock = threading.Lock()
        weakref.finalize(self, os.close, event_file).atexit = False

    def __enter__(self) -> "Job":  # noqa: PYI034 (Python 3.7 has no Self)
        return self

    def __exit__(self, *_: object) -> None:
        if not self._is_detached:
            self.stop()

    def events(self) -> Iterator[Event]:
        """Every event from the first on, waiting for each, until the job is over."""
        offset, rest = 0, b""
        with self._stopping_at_ctrl_c():
            while True:
                has_ended = self._watcher().has_ended
                was_over = has_ended.is_set()
                piece = os.pread(self._event_file, PIECE_BYTES, offset)
                offset += len(piece)
                *lines, rest = (rest + piece).split(b"\n")
                for line in lines:
                    yield parse(Event, json.loads(line))
                if not piece and was_over:
                    return
                if not piece:
                    has_ended.wait(POLL_SECONDS)

    def wait(self, timeout: Optional[float] = None) -> int:
        """Returns the exit status once the job is over, or raises `TimeoutError` while it runs on."""
        watcher = self._watcher()
        with self._stopping_at_ctrl_c():
            if not watcher.has_ended.wait(timeout):
                raise TimeoutError(f"job {self.job_id} is still running")
        status = watcher.process.returncode
        return 128 - status if status < 0 else status

    def stop(self) -> None:
        """SIGTERM, and SIGKILL after the grace period. It returns when nothing of the job is left."""
        if self._is_detached:
            ask("stop", {}, [self.run])
        else:
            self._launcher.stop()

    def restart(self, role: str, **flags: object) -> None:
        """Restarts the instance `NAME.N`, or each instance of `NAME`, and waits until it is healthy."""
        for instance in ask("restart", {**flags, "role": role}, [self.run])["restarted"]:
            if instance["problem"]:
                raise refusal(instance["problem"], 1)

    def diagnose(self, **flags: object) -> Diagnosis:
        """Names the culprit, from the logs as they are now."""
        return diagnose(self.run, **flags)

    def _watcher(self) -> Launcher:
        """A process that ends with the job, and with its status."""
        with self._lock:
            if self._is_detached and self._waiter is None:
                self._waiter = Launcher(["wait", "--", self.run], subprocess.DEVNULL)
            return self._waiter or self._launcher

    @contextmanager
    def _stopping_at_ctrl_c(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if not self._is_detached:
                self.stop()
            raise

    def _await_start(self) -> None:
        launcher = self._launcher
        for event in self.events():
            if event.kind == "launched":
                self.job_id, self.run = event.details["job_id"], event.details["run"]
                is_detached = event.details["is_detached"]
            elif event.kind == "starting":
                break
        else:
            raise refusal("".join(launcher.said), launcher.process.returncode)
        # With status 0, the command leaves the job to itself.
        if is_detached and self.wait() != 0:
            raise refusal("".join(launcher.said), launcher.process.returncode)
        self._is_detached = is_detached
        launcher.pass_on()

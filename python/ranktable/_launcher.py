"""A process of the binary that ends when this interpreter does, however that ends.

Its standard input is a pipe that only this process can write to, and it stops at the pipe's end.
"""

import atexit
import os
import subprocess
import threading
from contextlib import suppress
from typing import List, Optional, Set

from ._binary import REFUSAL_MARK, Error, command_line, environment, refusal, say


class Launcher:
    def __init__(self, words: List[str], stdout: Optional[int] = None) -> None:
        self.said: List[str] = []
        self.is_heard = threading.Event()
        self.has_ended = threading.Event()
        line = command_line("--lifeline", *words)
        # No other thread may fork between the making of the pipe and its registration.
        with _lock:
            self.process = subprocess.Popen(
                line,
                stdin=subprocess.PIPE,
                stdout=stdout,
                stderr=subprocess.PIPE,
                env=environment(),
            )
            _running.add(self)
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self.process.stderr
        with self.process.stderr as lines:
            for line in lines:
                with _lock:
                    self.said.append(line.decode(errors="replace"))
                if self.is_heard.is_set():
                    self.pass_on()
        self.process.wait()
        self.let_go()
        self.has_ended.set()

    def pass_on(self) -> None:
        """Sends its messages to `sys.stderr` from now on. Until now they could be a refusal."""
        with _lock:
            self.is_heard.set()
            lines, self.said = self.said, []
        with suppress(OSError, ValueError):
            say("".join(line for line in lines if not line.startswith(REFUSAL_MARK)))

    def error(self) -> Error:
        """Why the process has failed. Call this after its end."""
        return refusal("".join(self.said), self.process.returncode)

    def let_go(self) -> None:
        with _lock:
            _running.discard(self)
            assert self.process.stdin
            self.process.stdin.close()

    def stop(self) -> None:
        self.let_go()
        self.has_ended.wait()


_running: Set[Launcher] = set()
_lock = threading.RLock()


@atexit.register
def _stop_all() -> None:
    launchers = list(_running)
    for launcher in launchers:
        launcher.let_go()
    for launcher in launchers:
        launcher.has_ended.wait()


def _disown_all() -> None:
    """A forked child, such as a data loader's worker, must neither hold a job up nor stop it."""
    for launcher in list(_running):
        launcher.let_go()
        launcher.has_ended = threading.Event()
        launcher.has_ended.set()
    _lock.release()


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_disown_all)

"""A process of the binary that ends when a job ends, and the file that it fills with the events."""

import json
import os
import tempfile
import weakref
from typing import Iterator, Mapping, Optional

from ._binary import flag_words
from ._launcher import Launcher
from ._results import Event, parse

POLL_SECONDS = 0.02
PIECE_BYTES = 1 << 16


class Watcher:
    def __init__(self, launcher: Launcher, event_file: int) -> None:
        self.launcher = launcher
        self._event_file = event_file
        weakref.finalize(self, os.close, event_file).atexit = False

    @classmethod
    def of_run(cls, run: str, place: Mapping[str, object]) -> "Watcher":
        """Watches a job that does not belong to this interpreter."""
        with tempfile.TemporaryFile() as file:
            words = ["wait", "--print-events", *flag_words(place), "--", run]
            watcher = cls(Launcher(words, file.fileno()), os.dup(file.fileno()))
        watcher.launcher.pass_on()
        # Ending this process does nothing to the job, so it need not outlive the last reader.
        weakref.finalize(watcher, watcher.launcher.let_go)
        return watcher

    def events(self) -> Iterator[Event]:
        offset = 0
        rest = b""
        while True:
            was_over = self.launcher.has_ended.is_set()
            piece = os.pread(self._event_file, PIECE_BYTES, offset)
            offset += len(piece)
            *lines, rest = (rest + piece).split(b"\n")
            for line in lines:
                yield parse(Event, json.loads(line))
            if not piece and was_over:
                return
            if not piece:
                self.launcher.has_ended.wait(POLL_SECONDS)

    def wait(self, timeout: Optional[float] = None) -> Optional[int]:
        """The exit code, or `None` if the process still runs after `timeout`."""
        if not self.launcher.has_ended.wait(timeout):
            return None
        code = self.launcher.process.returncode
        return 128 - code if code < 0 else code

"""Finds the binary, words its flags, and turns its refusals into `Error`."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from datetime import timedelta
from pathlib import Path
from typing import Any, Iterable, List, Mapping, Sequence, Union

Word = Union[str, int, "os.PathLike[str]"]

# With `--format json`, a refusal ends standard error with a line that begins so.
REFUSAL_MARK = '{"refusal":'


class Error(Exception):
    """ranktable could not do what was asked.

    `message` says what is wrong and what to do, and `cure` is the latter part alone. If the
    command gives no separate cure, `cure` is the whole message. `exit_status` is that of the command.
    """

    def __init__(self, message: str, cure: str, exit_status: int) -> None:
        super().__init__(message, cure, exit_status)
        self.message = message
        self.cure = cure
        self.exit_status = exit_status

    def __str__(self) -> str:
        return self.message


def refusal(said: str, exit_status: int) -> Error:
    """From what a command wrote to standard error: its text, and then perhaps a line of JSON."""
    said, _, rest = said.partition("\n" + REFUSAL_MARK)
    data = json.loads(REFUSAL_MARK + rest.partition("\n")[0])["refusal"] if rest else {}
    start = re.search(r"^error(\[[\w-]+\])?: ", said, re.MULTILINE)
    message = said[start.start() :] if start else said
    message = re.sub("^error: ", "", message.partition("\nUsage: ")[0].strip())
    message = message or f"ranktable ended with status {exit_status}"
    return Error(message, data.get("cure", message), exit_status)


def binary() -> str:
    """The one that was installed with this package, else the one on the PATH."""
    site = Path(__file__).absolute().parent.parent
    # Under `pip install --target`, and under any prefix.
    folders: List[Union[str, Path]] = [
        site / "bin",
        site / "../../../bin",
        sysconfig.get_path("scripts"),
        *os.get_exec_path(),
    ]
    found = shutil.which("ranktable", path=os.pathsep.join(os.path.normpath(f) for f in folders))
    if found is None:
        cure = "install the wheel again, or put the binary on the PATH"
        raise Error(f"the ranktable binary is missing; {cure}", cure, 127)
    return found


def text(value: object) -> str:
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    if isinstance(value, (bytes, os.PathLike)):
        return os.fsdecode(value)
    return str(value)


def values_of(value: object) -> List[str]:
    """One for each time that the flag is given."""
    if isinstance(value, Mapping):
        return [f"{name}={text(item)}" for name, item in value.items()]
    if isinstance(value, (str, bytes)) or not isinstance(value, Iterable):
        return [text(value)]
    items = list(value)
    if items and all(isinstance(item, int) for item in items):
        return [",".join(map(str, items))]
    return [text(item) for item in items]


def flag_words(flags: Mapping[str, object]) -> List[str]:
    words = []
    for name, value in flags.items():
        flag = "--" + name.rstrip("_").replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words.extend(f"{flag}={item}" for item in values_of(value))
    return words


def operands(words: Sequence[Word]) -> List[str]:
    if isinstance(words, str):
        cure = 'pass a list, such as ["python3", "main.py"]'
        raise Error(f"the command is one string, and no shell splits it; {cure}", cure, 2)
    return ["--", *map(text, words)] if words else []


def run(
    command: str, flags: Mapping[str, object], words: Sequence[Word] = ()
) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        [binary(), command, *flag_words(flags), *operands(words)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=environment(),
        check=False,
    )


def environment() -> Mapping[str, str]:
    """Messages are read here, so they must have no colours."""
    return {name: value for name, value in os.environ.items() if name != "CLICOLOR_FORCE"}


def say(message: str) -> None:
    if sys.stderr is not None and not sys.stderr.closed:
        sys.stderr.write(message)


def pass_on_warnings(said: str) -> None:
    say("".join(line for line in said.splitlines(True) if line.startswith(("warning:", "error:"))))


def ask(command: str, flags: Mapping[str, object], words: Sequence[Word] = ()) -> Any:
    """The command's JSON. One that prints none has refused."""
    ran = run(command, {**flags, "format": "json"}, words)
    if not ran.stdout:
        raise refusal(ran.stderr, ran.returncode)
    pass_on_warnings(ran.stderr)
    return json.loads(ran.stdout)

"""Finds the binary, builds its command line, and turns its refusals into `Error`."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from datetime import timedelta
from pathlib import Path
from typing import Any, Callable, Dict, Iterable, List, Mapping, Optional, Sequence, TypeVar, Union

File = Union[str, "os.PathLike[str]"]
Word = Union[int, File]
# One name, a pattern such as "node[1-4]", or a list.
Names = Union[str, Sequence[str]]
# One id, a list, or text such as "0,4-7".
Ids = Union[int, str, Sequence[int]]
# Seconds, a `timedelta`, or text such as "15m".
Time = Union[float, str, timedelta]
Result = TypeVar("Result")

# A refusal ends standard error with a line of JSON that begins like this.
REFUSAL_MARK = '{"refusal":'


class Error(Exception):
    """ranktable could not do what was asked.

    `message` says what is wrong and how to fix it. `cure` is only the fix, or the whole message if
    the command has no separate fix. `exit_status` is the command's exit code. `check` is the name of
    the check or rule that failed, if there is one. If only some servers answered, `partial` is the
    result from those servers.
    """

    def __init__(
        self, message: str, cure: str, exit_status: int, check: Optional[str] = None
    ) -> None:
        super().__init__(message, cure, exit_status, check)
        self.message = message
        self.cure = cure
        self.exit_status = exit_status
        self.check = check
        self.partial: Any = None

    def __str__(self) -> str:
        return self.message


def refusal(stderr: str, exit_status: int) -> Error:
    """The error in the last line of JSON that a command wrote to standard error."""
    for line in reversed(stderr.split("\n")):
        if line.startswith(REFUSAL_MARK):
            data = json.loads(line)["refusal"]
            message = data["message"]
            return Error(message, data.get("cure", message), exit_status, data.get("check"))
    # The binary was killed, or it ended a job that had begun to start.
    message = f"ranktable ended with exit code {exit_status}\n{stderr}".strip()
    return Error(message, message, exit_status)


def binary() -> str:
    """The binary that was installed with this package, or else the binary on the PATH."""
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
    """The flag is given once for each of these values."""
    if isinstance(value, Mapping):
        return [f"{name}={text(item)}" for name, item in value.items()]
    if isinstance(value, (str, bytes)) or not isinstance(value, Iterable):
        return [text(value)]
    items = list(value)
    if items and all(isinstance(item, int) for item in items):
        return [",".join(map(str, items))]
    return [text(item) for item in items]


def keywords(arguments: Mapping[str, Any], *operand_names: str) -> Dict[str, object]:
    """A function's typed keywords and its `**flags` together, from its `locals()`."""
    left_out = {"self", "flags", *operand_names}
    typed = {name: value for name, value in arguments.items() if name not in left_out}
    return {**typed, **arguments["flags"]}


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


def command_line(*words: str) -> List[str]:
    return [binary(), "--json-refusal", *words]


def run(
    command: str, flags: Mapping[str, object], words: Sequence[Word] = ()
) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command_line(command, *flag_words(flags), *operands(words)),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=environment(),
        check=False,
    )


def environment() -> Mapping[str, str]:
    """Messages go to `sys.stderr`, which may be no terminal, so they must have no colours."""
    return {name: value for name, value in os.environ.items() if name != "CLICOLOR_FORCE"}


def say(message: str) -> None:
    if sys.stderr is not None and not sys.stderr.closed:
        sys.stderr.write(message)


def pass_on_warnings(stderr: str) -> None:
    lines = stderr.splitlines(keepends=True)
    say("".join(line for line in lines if line.startswith(("warning:", "error:"))))


def ask(command: str, flags: Mapping[str, object], words: Sequence[Word] = ()) -> Any:
    """The command's JSON. A command that prints none has refused."""
    ran = run(command, {**flags, "format": "json"}, words)
    if not ran.stdout:
        raise refusal(ran.stderr, ran.returncode)
    pass_on_warnings(ran.stderr)
    return json.loads(ran.stdout)


def ask_all_servers(
    command: str, flags: Mapping[str, object], words: Sequence[Word], read: Callable[[Any], Result]
) -> Result:
    """What `read` makes of the command's JSON. It is an error if a server did not answer."""
    ran = run(command, {**flags, "format": "json"}, words)
    if ran.returncode != 0:
        error = refusal(ran.stderr, ran.returncode)
        if ran.stdout:
            error.partial = read(json.loads(ran.stdout))
        raise error
    pass_on_warnings(ran.stderr)
    return read(json.loads(ran.stdout))

"""Runs one scenario under one launcher, and gathers its facts."""

import fcntl
import json
import os
import re
import signal
import stat
import subprocess
import termios
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import probes
from scenarios import INPUT

PATIENCE = 120
MARKED = re.compile(re.escape(probes.BEGIN) + b"(.*?)" + re.escape(probes.END), re.DOTALL)


def wait_until(has_happened, seconds):
    deadline = time.monotonic() + seconds
    while not has_happened():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def command(scenario, line, side, port):
    words = line.replace("PORT", str(port)).split()
    if side == "ours":
        words.insert(0, "ranktable")
    elif words[0].startswith("torch."):
        words = ["python3", "-m", *words]
    session = ["setsid", "--ctty"] if scenario.input == "terminal" else ["setsid"]
    return [*session, *words, probes.__file__, *scenario.probes.split()]


def type_at_prompt(terminal, screen):
    """Copies the terminal to a file, and answers the prompt once it is shown."""
    shown = b""
    # Reading fails once every process has closed the terminal.
    with open(terminal, "r+b", buffering=0) as keyboard, suppress(OSError):
        while chunk := keyboard.read(65536):
            shown += chunk
            screen.write_bytes(shown)
            if shown.endswith(b"name? "):
                keyboard.write(INPUT.splitlines(keepends=True)[0].encode())


def open_streams(kind, folder, stack):
    """The launchers' three streams, as arguments of Popen."""
    stdout = stack.enter_context((folder / "stdout").open("ab"))
    stderr = stack.enter_context((folder / "stderr").open("ab"))
    stdin = subprocess.DEVNULL
    if kind == "terminal":
        terminal, stdin = os.openpty()
        termios.tcsetwinsize(stdin, (31, 97))
        typist = threading.Thread(target=type_at_prompt, args=(terminal, folder / "stdout"))
        typist.start()
        stack.callback(typist.join)
        stdout = stderr = stdin
    elif kind == "file":
        (folder / "stdin").write_text(INPUT)
        stdin = os.open(folder / "stdin", os.O_RDONLY)
    elif kind == "pipe":
        stdin, writer = os.pipe()
        os.write(writer, INPUT.encode())
        os.close(writer)
    if kind != "null":
        stack.callback(os.close, stdin)
    return {"stdin": stdin, "stdout": stdout, "stderr": stderr}


def has_ended(launcher):
    """Leaves the launcher unreaped, so that no other process can get its group's id."""
    return os.waitid(os.P_PID, launcher.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def are_ranks_gone(folder):
    with (folder / "alive").open() as alive:
        try:
            fcntl.flock(alive, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def run(scenario, side, port, folder):
    facts = {}
    launchers = []
    with ExitStack() as stack:
        streams = open_streams(scenario.input, folder, stack)
        for index, line in enumerate(scenario.launchers):
            words = command(scenario, line, side, port)
            variables = {**os.environ, "LAUNCHER": str(index), "PWD": str(folder / "work")}
            launchers.append(subprocess.Popen(words, cwd=folder / "work", env=variables, **streams))
        if scenario.signal:
            wait_until(lambda: len(list(folder.glob("ready.*"))) == 2, PATIENCE)
            # msrun sets its handler only after it has started the workers.
            time.sleep(0.5)
            os.kill(launchers[0].pid, scenario.signal)
        wait_until(lambda: all(map(has_ended, launchers)), PATIENCE)
        facts["survivors"] = not wait_until(lambda: are_ranks_gone(folder), 3)
        (folder / "over").touch()
        wait_until(lambda: are_ranks_gone(folder), PATIENCE)
        # This ends a launcher that hangs, and the `tail -f` that a killed msrun leaves.
        for launcher in launchers:
            os.killpg(launcher.pid, signal.SIGKILL)
        facts["status"] = [launcher.wait() for launcher in launchers]
    return facts


def observe(scenario, side, port):
    folder = Path(scenario.name, side).absolute()
    (folder / "work").mkdir(parents=True)
    (folder / "facts").mkdir()
    (folder / "alive").touch()
    facts = run(scenario, side, port, folder)
    for file in (folder / "facts").iterdir():
        facts[file.name] = json.loads(file.read_text())
    output = {name: (folder / name).read_bytes() for name in ["stdout", "stderr"]}
    for name, text in output.items():
        facts[name] = b"".join(MARKED.findall(text)) or None
    # Only msrun prints messages of its own on standard output.
    if scenario.input != "terminal" and not scenario.launchers[0].startswith("msrun"):
        facts["unmarked stdout"] = MARKED.sub(b"", output["stdout"])
    facts["shows the error file"] = probes.RECORDED.encode() in output["stderr"]
    if "files" in scenario.original:
        files = sorted((folder / "work").iterdir())
        facts["files"] = [f"{file.name} {stat.filemode(file.stat().st_mode)}" for file in files]
    return facts

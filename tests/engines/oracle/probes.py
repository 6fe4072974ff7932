"""The scripts that the launchers run. Usage: probes.py PROBE...

A probe notes what it sees in ../facts, so that the facts do not depend on the launcher's output.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

# The launchers' own messages lie outside these marks.
BEGIN = b"<<<"
END = b">>>"
OUT = b"a line\n\r 10%\r 90%\x1b[K\r\n\xff\x00\xe4\xb8\xad\n\n" + b"x" * 200_000 + b"\nno newline"
ERR = b"a warning\n\rstep 1\rstep 2"
RECORDED = "only the error file has this"
SIGNALS = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1]

RANK = os.environ.get("RANK") or f"{os.environ.get('LAUNCHER')}.{os.environ.get('DEVICE_ID')}"
IS_FIRST = RANK in ("0", "0.0")


def note(name, value):
    Path("../facts", f"{RANK} {name}").write_text(json.dumps(value))


def wait_until(has_happened):
    deadline = time.monotonic() + 90
    while not has_happened():
        if time.monotonic() > deadline:
            sys.exit("the probe waited in vain")
        time.sleep(0.02)


def wait_for(name):
    wait_until(Path("..", name).exists)


def write(stream, payload):
    stream.buffer.write(BEGIN + payload + END)
    stream.buffer.flush()


def streams():
    write(sys.stdout, OUT)
    write(sys.stderr, ERR)


def lines():
    if IS_FIRST:
        for stream, text in [(sys.stdout, "out"), (sys.stderr, "err")]:
            print(f"{BEGIN.decode()}\n{text}\n{END.decode()}", file=stream, flush=True)


def pause():
    """msrun shows output through `tail -f`, which starts late and is killed at the end."""
    time.sleep(1.5)


def isatty():
    note("isatty", [os.isatty(descriptor) for descriptor in range(3)])


def read_all():
    note("input", sys.stdin.read())


def rank_1_reads():
    if RANK == "1":
        read_all()


def prompt():
    note("columns", os.get_terminal_size().columns if os.isatty(1) else None)
    sys.stdout.buffer.write(BEGIN + b"\r1%\r2%\n")
    note("input", input("name? "))
    sys.stdout.buffer.write(END)


def arguments():
    note("arguments", sys.argv[1:])


def variables():
    for name, value in os.environ.items():
        is_new_each_run = name in ("PWD", "TORCHELASTIC_ERROR_FILE")
        note(f"${name}", "set" if is_new_each_run else value)


def master():
    note("master", os.environ["MASTER_ADDR"])


def place():
    names = ["LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE", "WORLD_SIZE"]
    names += ["ROLE_RANK", "ROLE_WORLD_SIZE"]
    note("place", " ".join(os.environ[name] for name in names))


def worker_place():
    names = ["MS_WORKER_NUM", "RANK_SIZE", "MS_NODE_ID"]
    note("place", " ".join(os.environ.get(name, "-") for name in names))


def note_signal(number, _frame):
    note("signal", signal.Signals(number).name)
    os._exit(0)


def await_signal():
    for number in SIGNALS:
        signal.signal(number, note_signal)
    Path(f"../ready.{RANK}").touch()
    wait_for("over")


def await_first_failure():
    """Only the first rank returns, once the second is ready for a signal."""
    if not IS_FIRST:
        await_signal()
        sys.exit()
    wait_until(lambda: any(Path("..").glob("ready.*")))


def exit_3():
    await_first_failure()
    sys.exit(3)


def killed():
    await_first_failure()
    # No marks, since a launcher's report may quote these words.
    print("last words", end="")
    os.kill(os.getpid(), signal.SIGKILL)


def leave_child():
    wait = "import os, time\nwhile not os.path.exists('../over'): time.sleep(0.5)"
    subprocess.Popen([sys.executable, "-c", wait], close_fds=False)


def record():
    from torch.distributed.elastic.multiprocessing.errors import record

    @record
    def fail():
        raise ValueError(RECORDED)

    error_file = Path(os.environ["TORCHELASTIC_ERROR_FILE"])
    note("error file at the start", error_file.exists())
    try:
        fail()
    except ValueError:
        note("error file", json.loads(error_file.read_text())["message"]["message"])
        os._exit(1)


def open_store():
    """The store that `init_process_group` would use."""
    from datetime import timedelta

    from torch.distributed import rendezvous

    return next(rendezvous("env://", timeout=timedelta(seconds=60)))[0]


def store_outlives_rank_0():
    note("agent store", os.environ["TORCHELASTIC_USE_AGENT_STORE"])
    if IS_FIRST:
        open_store().set("left", "by rank 0")
        Path("../pid.new").write_text(str(os.getpid()))
        Path("../pid.new").rename("../pid")
    elif int(RANK) == int(os.environ["WORLD_SIZE"]) - 1:
        wait_for("pid")
        first = Path("/proc", Path("../pid").read_text())
        wait_until(lambda: not first.exists())
        # A launcher that would end the store with rank 0 gets the time to do so.
        time.sleep(1)
        note("key", open_store().get("left").decode())


def store_after_restart():
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        open_store().set("old", "1")
        sys.exit(1)
    store = open_store()
    note("old key", store.check(["old"]))
    note("new key", store.add("new", 1))


def all_reduce():
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    value = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(value)
    note("sum", value.item())
    dist.destroy_process_group()


def main():
    if os.environ.get("MS_ROLE") == "MS_SCHED":
        return
    # The lock is held until this process and its children have ended.
    alive = os.open("../alive", os.O_RDONLY)
    os.set_inheritable(alive, True)
    fcntl.flock(alive, fcntl.LOCK_SH)
    for name in sys.argv[1:]:
        if not name.startswith("--local"):
            globals()[name]()


if __name__ == "__main__":
    main()

"""Hosts PyTorch's store, as torchrun's agent does. Separate launchers meet through it.

This runs in the ranks' own Python, which may be as old as 3.7.
"""

import sys

# With -c, the job's folder comes first, and a file there could hide a module.
sys.path[:] = filter(None, sys.path)

import datetime
import fcntl
import importlib
import json
import os
import select
import signal
import time
from typing import Any

# store.rs knows NO_TORCH. Any other exit code means that the store failed.
NO_TORCH = 3
NO_STORE = 4
# The launcher keeps the time limits.
FOR_EVER = datetime.timedelta(days=7)
STDIN = 0
# Standard output is a socket, so the launcher's line arrives there too.
LAUNCHER = 1


def open_store(address: str, port: int, is_host: bool) -> Any:
    """Returns None if the port is in use, or the connection fails."""
    try:
        store_class = importlib.import_module("torch.distributed").TCPStore
    except (ImportError, AttributeError, OSError):
        os._exit(NO_TORCH)
    try:
        return store_class(address, port, is_master=is_host, timeout=FOR_EVER)
    except (RuntimeError, ValueError, OSError):
        return None


def host(port: int) -> None:
    store = open_store("127.0.0.1", port, is_host=True)
    if store is None:
        os._exit(NO_STORE)
    while True:
        signal.pause()


def die_with_launcher() -> None:
    """Has the kernel send SIGIO when standard input closes. That ends even a blocked process."""
    signal.signal(signal.SIGIO, signal.SIG_DFL)
    fcntl.fcntl(STDIN, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(STDIN, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([STDIN], [], [], 0)[0]:
        os._exit(0)


def tell(message: object) -> None:
    print("@ranktable", json.dumps(message), flush=True)


def meet(address: str, port: int, may_host: bool, claim: Any) -> None:
    die_with_launcher()
    hosted = open_store(address, port, is_host=True) if may_host else None
    store = open_store(address, port, is_host=False) if hosted is None else hosted
    if store is None:
        os._exit(NO_STORE)
    claim["has_endpoint"] &= hosted is not None
    arrival = store.add("ranktable/arrived", 1) - 1
    store.set(f"ranktable/claim/{arrival}", json.dumps(claim))
    tell({"Arrival": arrival})
    for other in range(claim["nodes"]):
        tell({"Claim": json.loads(store.get(f"ranktable/claim/{other}"))})

    os.read(LAUNCHER, 4096)
    if store.add("ranktable/ended", 1) == claim["nodes"]:
        store.set("ranktable/all-ended", "")
    elif hosted is not None:
        store.get("ranktable/all-ended")
        # The last node is still reading the store's reply.
        time.sleep(0.05)


# A rank that saves its work at one of these signals may need the store for that.
for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT:
    signal.signal(number, signal.SIG_IGN)
task = json.loads(os.environ["RANKTABLE_STORE_TASK"])
if "claim" in task:
    meet(**task)
else:
    host(**task)
os._exit(0)

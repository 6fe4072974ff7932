"""One rank of `doctor --all-reduce`: checks a sum, then times an all-reduce and a matrix product.

This runs in the ranks' own Python, which may be as old as 3.7.
"""

import sys

# With -c, the job's folder comes first, and a file there could hide a module.
sys.path[:] = filter(None, sys.path)

import datetime
import importlib
import json
import os
import time
import traceback
import zlib
from collections.abc import Callable
from typing import Any

# The exit codes that trial.rs knows.
NOT_INSTALLED = 3
WRONG_SUM = 4

# The launcher chooses HCCL wherever it finds NPUs, so a missing torch_npu cannot pass with gloo.
BACKEND = os.environ["RANKTABLE_PROBE_BACKEND"]
HAS_NPU = BACKEND == "hccl"
ROUND_SECONDS = float(os.environ["RANKTABLE_PROBE_SECONDS"])
# 32 MiB on an NPU, and 1 MiB on a CPU.
FLOATS = 1 << (23 if HAS_NPU else 18)
MATRIX_SIDE = 4096 if HAS_NPU else 128
PRODUCTS_PER_TURN = 8
TURNS = 5 if HAS_NPU else 20


def say(line: str) -> None:
    """The launcher takes output as progress, and stacks are read only after a silence."""
    print(line, flush=True)


def set_time_limits() -> datetime.timedelta:
    """Lets HCCL give up before the round ends, since its own error says the most."""
    if not HAS_NPU:
        return datetime.timedelta(seconds=max(30, ROUND_SECONDS / 5))
    # HCCL refuses a time to connect that is outside this range.
    seconds = min(max(120, int(ROUND_SECONDS * 0.4)), 7200)
    os.environ["HCCL_CONNECT_TIMEOUT"] = str(seconds)
    os.environ["HCCL_EXEC_TIMEOUT"] = str(seconds)
    # torch_npu warns unless its own limit is above HCCL's.
    return datetime.timedelta(seconds=seconds + 60)


def import_torch() -> Any:
    if not HAS_NPU:
        # An installed torch_npu would load itself, and fail for want of a driver.
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    try:
        torch = importlib.import_module("torch")
        importlib.import_module("torch.distributed")
        if HAS_NPU:
            importlib.import_module("torch_npu")
    except (ImportError, OSError, RuntimeError):
        traceback.print_exc()
        sys.exit(NOT_INSTALLED)
    return torch


def best_seconds(torch: Any, work: "Callable[[], object]") -> float:
    """The fastest turn. A fault slows every turn, but noise and warming up slow only some."""
    times = []
    for _ in range(TURNS):
        start = time.perf_counter()
        work()
        if HAS_NPU:
            torch.npu.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def check_sum(torch: Any, device: str) -> None:
    # Small terms keep the sum exact in 32 bits, for any number of ranks.
    terms = [rank % 16 + 1 for rank in range(torch.distributed.get_world_size())]
    # Tensors are filled and compared on the CPU, so that only the all-reduce is tested.
    values = torch.full((FLOATS,), float(terms[torch.distributed.get_rank()])).to(device)
    torch.distributed.all_reduce(values)
    if not bool((values.cpu() == sum(terms)).all()):
        say(f"the all-reduce did not give {sum(terms)}")
        sys.exit(WRONG_SUM)


def gigabytes_per_second(torch: Any, device: str) -> float:
    zeros = torch.zeros(FLOATS).to(device)
    return 4 * FLOATS / best_seconds(torch, lambda: torch.distributed.all_reduce(zeros)) / 1e9


def teraflops(torch: Any, device: str) -> float:
    dtype = torch.float16 if HAS_NPU else torch.float32
    matrix = torch.ones(MATRIX_SIDE, MATRIX_SIDE, dtype=dtype).to(device)
    seconds = best_seconds(torch, lambda: [matrix @ matrix for _ in range(PRODUCTS_PER_TURN)])
    return PRODUCTS_PER_TURN * 2 * MATRIX_SIDE**3 / seconds / 1e12


def port_space() -> int:
    """A number that is equal for servers that share their TCP ports, as on one machine."""
    try:
        with open("/proc/sys/kernel/random/boot_id", "rb") as boot_id:
            return zlib.crc32(boot_id.read() + os.readlink(b"/proc/self/ns/net"))
    except OSError:
        return 0


def main() -> None:
    # CANN writes files into the current folder. The launcher removes this one.
    os.chdir(os.environ["TMPDIR"])
    timeout = set_time_limits()
    torch = import_torch()
    say("imported torch")
    device = "npu" if HAS_NPU else "cpu"
    if HAS_NPU:
        torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
    else:
        # Threads would make the speed depend on how many cores are idle.
        torch.set_num_threads(1)
    torch.distributed.init_process_group(BACKEND, timeout=timeout)
    check_sum(torch, device)
    say("the sum is right")
    figures = {
        "rank": torch.distributed.get_rank(),
        "has_npu": HAS_NPU,
        "port_space": port_space(),
        "teraflops": teraflops(torch, device),
        "gigabytes_per_second": gigabytes_per_second(torch, device),
    }
    torch.distributed.destroy_process_group()
    say(f"probe: {json.dumps(figures)}")


main()

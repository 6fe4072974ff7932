"""`stacks` against py-spy, how soon a hang is reported, and what watching costs."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from launcher import cpu_nanoseconds, own_processes
from measure import Figure, ratio, run

RANK = """
import os, pathlib, time, torch.distributed as dist
dist.init_process_group("gloo")
pathlib.Path(f"up{dist.get_rank()}").write_text(str(os.getpid()))
time.sleep(600) if dist.get_rank() == 3 else dist.barrier()
"""
LAUNCH = ["ranktable", "launch", "--nproc-per-node", "8", "--show", "none"]


def stacks_figure() -> Figure:
    python = Path(shutil.which("torchrun") or "").with_name("python")
    launcher = subprocess.Popen([*LAUNCH, "--", str(python), "-c", RANK], stderr=subprocess.DEVNULL)
    try:
        while len(list(Path().glob("up?"))) < 8 and launcher.poll() is None:
            time.sleep(1)
        time.sleep(1)
        if json.loads(run("ranktable stacks --format json"))["suspects"] != [3]:
            raise RuntimeError("stacks did not name rank 3")
        pids = " ".join(path.read_text() for path in Path().glob("up?"))
        Path("dumps.sh").write_text(f"for p in {pids}; do py-spy dump --nonblocking -p $p; done")
        name = "`stacks` on 8 PyTorch ranks, to `py-spy dump --nonblocking` on each"
        return ratio(name, "ranktable stacks", "bash dumps.sh", 0.5)
    finally:
        launcher.terminate()
        launcher.wait()


def report_delay(limit: int) -> float:
    rank = "import pathlib, time; print(1); pathlib.Path('last').touch(); time.sleep(600)"
    command = [*LAUNCH, "--hang-timeout", str(limit), "--", "python3", "-uc", rank]
    subprocess.run(command, capture_output=True, check=False)
    return time.time() - Path("last").stat().st_mtime - limit


def watching_cpu(seconds: int) -> float:
    rank = f"for n in $(seq {seconds + 2}); do echo step; sleep 1; done"
    command = [*LAUNCH, "--hang-timeout", "5m", "--", "sh", "-c", rank]
    front = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    time.sleep(1)
    before = sum(map(cpu_nanoseconds, own_processes(front.pid)))
    time.sleep(seconds)
    after = sum(map(cpu_nanoseconds, own_processes(front.pid)))
    front.wait()
    return (after - before) / seconds


def figures() -> Iterator[Figure]:
    yield stacks_figure()
    delay = max(report_delay(4) for _ in range(3))
    yield Figure("from `--hang-timeout` to the job's end", delay, 2, "the worst of 3", " s")
    detail = "8 ranks that print each second, over 20 s"
    yield Figure("CPU time a second while watching", watching_cpu(20) / 1e6, 1, detail, " ms")

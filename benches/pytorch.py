"""`ranktable torchrun` against torchrun with real PyTorch, and what the store's helper costs."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from launcher import cpu_nanoseconds
from measure import Figure

RANKS = 2
RUNS = 7
# After the first all-reduce, rank 0 dies at a random point of torchrun's polling interval.
TIMED_JOB = """
import os, pathlib, random, sys, time
rank = os.environ["RANK"]
def note(name):
    pathlib.Path(sys.argv[1], name).write_text(str(time.monotonic()))
if os.environ["TORCHELASTIC_RESTART_COUNT"] == "1":
    note(f"restart{rank}")
    sys.exit()
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(torch.ones(1))
note(f"sum{rank}")
time.sleep(0.3 + random.random() / 10 if rank == "0" else 60)
note("death")
os._exit(1)
"""
# Both scripts print their pid when they are ready to be measured.
IDLE_JOB = """
import os, time, torch.distributed as dist
dist.init_process_group("gloo")
print("pids", os.getpid(), os.getppid(), flush=True)
time.sleep(60)
"""
BARE_IMPORT = "import os, time, torch; print('pids', os.getpid(), flush=True); time.sleep(60)"


@dataclass(frozen=True)
class Delays:
    """Seconds, each until the last rank."""

    first_sum: float
    restart: float


@dataclass(frozen=True)
class Cost:
    peak_megabytes: float
    cpu_seconds: float


def delays(launcher: list[str]) -> Delays:
    with tempfile.TemporaryDirectory(dir=".") as folder:
        flags = [f"--nproc-per-node={RANKS}", "--max-restarts=1"]
        start = time.monotonic()
        subprocess.run([*launcher, *flags, "timed.py", folder], capture_output=True, check=True)
        times = {file.name: float(file.read_text()) for file in Path(folder).iterdir()}
    return Delays(
        first_sum=max(times[f"sum{rank}"] for rank in range(RANKS)) - start,
        restart=max(times[f"restart{rank}"] for rank in range(RANKS)) - times["death"],
    )


def cost(process: Path) -> Cost:
    kilobytes = (process / "status").read_text().split("VmHWM:")[1].split()[0]
    return Cost(int(kilobytes) * 1024 / 1e6, cpu_nanoseconds(process) / 1e9)


@contextmanager
def printed_pids(*command: str) -> Iterator[list[str]]:
    """The pids that a command prints. The command runs until the block ends."""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        assert process.stdout
        try:
            yield next(line for line in process.stdout if line.startswith("pids")).split()[1:]
        finally:
            process.terminate()


def store_cost() -> Cost:
    with printed_pids("ranktable", "torchrun", "idle.py") as (rank, supervisor):
        for task in Path("/proc", supervisor, "task").iterdir():
            for child in (task / "children").read_text().split():
                if child != rank and "libtorch" in Path("/proc", child, "maps").read_text():
                    return cost(Path("/proc", child))
    raise RuntimeError("the job has no helper for its store")


def import_cost() -> Cost:
    with printed_pids("python3", "-c", BARE_IMPORT) as (pid,):
        return cost(Path("/proc", pid))


def median_ratio(name: str, pairs: list[tuple[float, float]], limit: float, unit: str) -> Figure:
    own, other = (statistics.median(values) for values in zip(*pairs, strict=True))
    return Figure(name, own / other, limit, f"{own:.3g} {unit} against {other:.3g} {unit}")


def figures() -> Iterator[Figure]:
    Path("timed.py").write_text(TIMED_JOB)
    Path("idle.py").write_text(IDLE_JOB)
    runs = [(delays(["ranktable", "torchrun"]), delays(["torchrun"])) for _ in range(RUNS)]
    pairs = [(own.first_sum, other.first_sum) for own, other in runs]
    yield median_ratio(f"to the first all-reduce of {RANKS} ranks, to torchrun", pairs, 1, "s")
    pairs = [(own.restart, other.restart) for own, other in runs]
    yield median_ratio("from a PyTorch rank's death to the restart, to torchrun", pairs, 0.5, "s")

    # The helper may cost what the import costs. The limits leave a tenth for noise.
    costs = [(store_cost(), import_cost()) for _ in range(RUNS)]
    pairs = [(own.peak_megabytes, other.peak_megabytes) for own, other in costs]
    yield median_ratio("the store helper's peak memory, to `import torch`", pairs, 1.1, "MB")
    pairs = [(own.cpu_seconds, other.cpu_seconds) for own, other in costs]
    yield median_ratio("the store helper's CPU time, to `import torch`", pairs, 1.1, "s")

"""What `launch` costs: start-up against a nohup loop, the delay before peers are signalled, memory and idle CPU."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from measure import Figure, ratio, run

LAUNCH = ["ranktable", "launch", "one.json", "--job-id", "bench", "--"]
NOHUP_LOOP = """
mkdir -p loop
for rank in 0 1 2 3 4 5 6 7; do
    RANK_ID=$rank ASCEND_DEVICE_ID=$rank nohup /bin/true > loop/train_$rank.log 2>&1 &
done
wait
"""
# Rank 0 notes the time and fails. The others note the time at which SIGTERM reaches them.
TIMED_FAILURE = """
if [ "$RANK_ID" = 0 ]; then sleep 0.3; echo "$EPOCHREALTIME"; exit 1; fi
trap 'echo "$EPOCHREALTIME"; exit' TERM
sleep 30 & wait
"""
# Rank 0 dies at a random point of torchrun's polling interval. $0 is a folder for the times.
TIMED_RESTART = """
if [ "$TORCHELASTIC_RESTART_COUNT" = 1 ]; then echo "$EPOCHREALTIME" > "$0/start$RANK"; exit; fi
[ "$RANK" = 0 ] || exec sleep 30
sleep "0.3$((RANDOM % 10))"; echo "$EPOCHREALTIME" > "$0/death"; exit 1
"""


def own_processes(front: int) -> list[Path]:
    children = Path(f"/proc/{front}/task/{front}/children").read_text().split()
    return [Path("/proc", pid) for pid in [str(front), *children]]


def proportional_memory(process: Path) -> int:
    lines = (process / "smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("Pss:"))


def cpu_nanoseconds(process: Path) -> int:
    return sum(
        int((task / "schedstat").read_text().split()[0]) for task in (process / "task").iterdir()
    )


def signal_delay() -> float:
    subprocess.run([*LAUNCH, "bash", "-c", TIMED_FAILURE], capture_output=True, check=False)
    times = [
        float(Path(f"logs/bench/train_{rank}.log").read_text().split()[-1]) for rank in range(8)
    ]
    return max(times[1:]) - times[0]


def restart_delay(launcher: list[str]) -> float:
    """From rank 0's death to the start of the last rank of the next attempt."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        command = [*launcher, "bash", "-c", TIMED_RESTART, folder]
        subprocess.run(command, capture_output=True, check=True)
        starts = [float(Path(folder, f"start{rank}").read_text()) for rank in range(8)]
        return max(starts) - float(Path(folder, "death").read_text())


def restart_figure() -> Figure:
    flags = ["--nproc-per-node", "8", "--max-restarts", "1"]
    ours = ["ranktable", "launch", *flags, "--"]
    theirs = ["torchrun", "--no-python", *flags]
    pairs = [(restart_delay(ours), restart_delay(theirs)) for _ in range(15)]
    own, other = (statistics.median(delays) for delays in zip(*pairs, strict=True))
    name = "from a rank's death to the last new rank's start, to `torchrun --no-python`"
    return Figure(name, own / other, 0.5, f"{own * 1000:.1f} ms against {other * 1000:.1f} ms")


def memory_under_flood() -> int:
    flood = "yes 'step 1000 loss 0.123456 lr 0.0001 tokens/s 123456.7' | head -c 125000000"
    front = subprocess.Popen(
        [*LAUNCH, "sh", "-c", flood], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    peak = 0
    while front.poll() is None:
        try:
            peak = max(peak, sum(map(proportional_memory, own_processes(front.pid))))
        except OSError:
            continue
        time.sleep(0.02)
    return peak


def idle_cpu(seconds: int) -> int:
    front = subprocess.Popen([*LAUNCH, "sleep", str(seconds + 2)], stderr=subprocess.DEVNULL)
    time.sleep(1)
    before = sum(map(cpu_nanoseconds, own_processes(front.pid)))
    time.sleep(seconds)
    after = sum(map(cpu_nanoseconds, own_processes(front.pid)))
    front.wait()
    return after - before


def figures() -> Iterator[Figure]:
    run("ranktable gen --servers 1 --devices 8 --force -o one.json")
    Path("loop.sh").write_text(NOHUP_LOOP)
    ours = " ".join([*LAUNCH, "/bin/true"])
    yield ratio("`launch` of 8 `/bin/true`, to a nohup loop", ours, "bash loop.sh", 0.9, runs=300)
    delays = [signal_delay() * 1000 for _ in range(20)]
    detail = f"the worst of 20; the median is {statistics.median(delays):.1f} ms"
    yield Figure("from a failure to the last peer's SIGTERM", max(delays), 50, detail, " ms")
    line = "torchrun --no-python --nproc-per-node 8 true"
    yield ratio(f"`ranktable {line}`, to torchrun", f"ranktable {line}", line, 0.02, runs=7)
    yield restart_figure()
    detail = "peak PSS of both processes"
    yield Figure("memory while ranks write 1 GB", memory_under_flood() / 1e6, 12, detail, " MB")
    yield Figure("CPU time while ranks are quiet", idle_cpu(5) / 1e6, 1, "over 5 s", " ms")

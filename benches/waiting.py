"""Work that waits for others: `gen` with slow driver tools, and `launch --ssh` through a real sshd on 32 hosts."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from measure import Figure, ratio, read_medians, run

REPOSITORY = Path(__file__).resolve().parent.parent


def machine_figures() -> Iterator[Figure]:
    Path("dev").mkdir()
    for device in range(16):
        Path(f"dev/davinci{device}").touch()
    Path("calls.sh").write_text("for device in 0 1 2 3 4; do hccn_tool -i $device -ip -g; done\n")
    tools = f"env PATH={REPOSITORY / 'fixtures/tools'}:{os.environ['PATH']} TOOL_DELAY=0.2 MODEL=Ascend910"
    gen = f"{tools} ranktable gen --host-ip 10.0.0.1 --force"
    yield ratio(
        "`gen` on 16 A3 devices, to 5 tool calls in a row", gen, f"{tools} bash calls.sh", 1, runs=5
    )
    delays = [[first_rank_delay(prefix) for prefix in (tools, "")] for _ in range(9)]
    slow, bare = (statistics.median(column) for column in zip(*delays, strict=True))
    detail = f"{slow:.1f} ms against {bare:.1f} ms"
    yield Figure(
        "the first rank's start on 16 devices, less that with no tools",
        slow - bare,
        50,
        detail,
        " ms",
    )


def first_rank_delay(prefix: str) -> float:
    launch = "ranktable launch --nnodes 2 --node-rank 0 --master-addr localhost --nproc-per-node 16"
    began = time.time()
    times = run(f"{prefix} {launch} -- bash -c 'echo $EPOCHREALTIME'").splitlines()
    return (min(float(line.split()[-1]) for line in times) - began) * 1000


def calls_figure() -> Figure:
    large, small = (len(Path(f"calls{hosts}").read_text().splitlines()) for hosts in (32, 4))
    name = "tool calls a host in `doctor --ping` on 32 hosts, to those on 4"
    return Figure(name, large / 32 / (small / 4), 1, f"{large // 32} against {small // 4}")


def ssh_figures() -> Iterator[Figure]:
    script = ["unshare", "--net", "--mount", "bash", str(REPOSITORY / "benches/ssh.sh")]
    subprocess.run(
        script, env={**os.environ, "REPOSITORY": str(REPOSITORY), "TOOLS": ""}, check=True
    )
    own, other = read_medians()
    detail = f"{own * 1000:.0f} ms against {other * 1000:.0f} ms"
    yield Figure(
        "`launch --ssh` of `true` on 32 hosts, to a parallel `ssh HOST true`",
        own / other,
        1.5,
        detail,
    )
    first, second, installed = read_medians("sending.json")
    yield Figure(
        "A second launch on 32 hosts that have only a login, to one with ranktable installed",
        second / installed,
        1.2,
        f"{second * 1000:.0f} ms against {installed * 1000:.0f} ms; "
        f"the first, which sends the binary, takes {first * 1000:.0f} ms",
    )
    own, other = read_medians("devices.json")
    yield Figure(
        "`devices` on 32 hosts, to a parallel `ssh HOST npu-smi info`",
        own / other,
        1.5,
        f"{own * 1000:.0f} ms against {other * 1000:.0f} ms",
    )
    yield calls_figure()

"""Work that waits for others: `gen` with slow driver tools, and `launch --ssh` through a real sshd on 32 hosts."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from measure import Figure, ratio, read_medians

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

"""Planning a deployment whose proxy lists every process."""

from collections.abc import Iterator
from pathlib import Path

from measure import Figure, ratio, run

JOB = """
profile = "none"
values = { PORT = "7100 + LOCAL_RANK" }
[role.model]
command = ["echo", "@PORT@", "@MASTER_ADDR@"]
[role.proxy]
on = ["0"]
devices-per-process = 0
command = ["echo", { each = "model", args = ["@HOST_IP@:@PORT@"] }]
"""


def figures() -> Iterator[Figure]:
    Path("ranktable.toml").write_text(JOB)
    for servers in (128, 13):
        run(f"ranktable gen --servers {servers} --devices 16 -o {servers}.json")
    large, small = (f"ranktable launch {n}.json --server-index 0 --dry-run" for n in (128, 13))
    yield ratio("planning 2,048 processes and their proxy, to 208", large, small, 12)

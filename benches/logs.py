"""`diagnose` on the made-up logs of ../shared/failures, against grep."""

from collections.abc import Iterator
from pathlib import Path

from measure import Figure, peak_memory, ratio, run

MAKER = Path(__file__).resolve().parents[2] / "shared/failures/make_jobs.py"


def figures() -> Iterator[Figure]:
    for folder, servers in (("small", 32), ("large", 320)):
        run(f"python3 {MAKER} {folder} --only hang --servers {servers} --noise 2000")
    ours = "ranktable diagnose small/hang/job"
    yield ratio("`diagnose`, 256 ranks and 192 MB", ours, "grep -rc ERROR small/hang/job", 3)
    yield Figure("its memory", peak_memory(ours) / 1e6, 100, "peak resident set", " MB")
    yield ratio("ten times the logs, to that", "ranktable diagnose large/hang/job", ours, 12, 5)

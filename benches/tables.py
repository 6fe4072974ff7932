"""`validate`, `gen`, `diff` and `env` against `jq empty` and Python on the same files."""

from collections.abc import Iterator
from pathlib import Path

from measure import Figure, peak_memory, ratio, run


def generate(servers: int, path: str, flags: str = "--device-subnet 10.0.0.0/8") -> str:
    command = f"ranktable gen --servers {servers} --devices 8 {flags} --force -o {path}"
    run(command)
    return command


def figures() -> Iterator[Figure]:
    generate(2, "small.json")
    generate(819, "tenth.json")
    generate(8191, "other.json")
    gen = generate(8192, "large.json")
    validate, peer = "ranktable validate large.json", "jq empty large.json"
    yield ratio("`validate`, 65,536 ranks", validate, peer, 0.12)
    loads = {
        "Python's `json.load`": 'import json; json.load(open("large.json"))',
        "orjson": 'import orjson; orjson.loads(open("large.json", "rb").read())',
    }
    for name, program in loads.items():
        yield ratio(f"the same, to {name}", validate, f"python3 -c '{program}'", 1)
    size, peak = Path("large.json").stat().st_size, peak_memory(validate)
    yield Figure(
        "its memory, to the file's size",
        peak / size,
        3,
        f"{peak / 1e6:.1f} MB against {size / 1e6:.1f} MB",
    )
    yield ratio("its time, to that for 6,552 ranks", validate, "ranktable validate tenth.json", 12)
    yield ratio(
        "`validate`, 16 ranks",
        "ranktable validate small.json",
        "jq empty small.json",
        0.25,
        runs=100,
    )
    yield ratio("`gen`, 65,536 ranks", gen, peer, 0.2)
    yield ratio(
        "`diff`, 65,536 ranks", "ranktable diff large.json other.json", f"{peer} other.json", 0.18
    )
    yield ratio(
        "`env` for one server of those", "ranktable env large.json --server-index 4000", peer, 0.18
    )

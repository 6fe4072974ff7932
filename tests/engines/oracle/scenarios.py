"""The table: what is run, what the original does, and where ranktable differs.

observe.py gathers facts such as `status`, `stdout` and `survivors`. What a probe notes is the fact
`RANK NAME`, where an msrun worker's RANK is LAUNCHER.DEVICE.
"""

from dataclasses import dataclass, field
from signal import SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, Signals

from probes import ERR, OUT, RECORDED

INPUT = "first\nsecond\n"
# A value that changes from run to run or from machine to machine, but is there.
ANY = object()


@dataclass(frozen=True)
class Differs:
    """The row of docs/migrating.md that tells of a difference, and our value. None is no value."""

    row: str
    ours: object


@dataclass(frozen=True)
class Scenario:
    name: str
    # One line for each launcher, up to the script. PORT is a port of the scenario's own.
    launchers: list[str]
    probes: str
    # What the original must show, so that two runs that both went wrong do not pass as equal.
    # The status is 0 and there are no survivors, unless this says otherwise.
    original: dict[str, object]
    # Every other fact must be equal.
    differences: dict[str, Differs] = field(default_factory=dict)
    # "null", "file", "pipe", or "terminal", which takes the output too.
    input: str = "null"
    # Goes to the launcher once two ranks are ready.
    signal: Signals | None = None


ONE = "torchrun --master-port PORT"
TWO = f"{ONE} --nproc-per-node 2"
NODES = f"{ONE} --nnodes 2"
C10D = "torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:PORT --rdzv-id job"
MSRUN = "msrun --join True --master_port PORT"
MSRUN_ONE = f"{MSRUN} --worker_num 1 --local_worker_num 1"
MSRUN_TWO = f"{MSRUN} --worker_num 2 --local_worker_num 2"
TORCH_RANKS = ["0", "1"]
WORKERS = ["0.0", "0.1"]


def signals(ranks, value):
    return {f"{rank} signal": value for rank in ranks}


def added_variables(rank):
    names = ["JOB_ID", "PYTHONUNBUFFERED"]
    return {f"{rank} ${name}": Differs("variables", ANY) for name in names}


SCENARIOS = [
    Scenario(
        "streams",
        [ONE],
        "streams isatty read_all variables",
        input="file",
        original={
            "stdout": OUT,
            "stderr": ERR,
            "0 input": INPUT,
            "0 isatty": [False, False, False],
            "0 $TORCHELASTIC_USE_AGENT_STORE": "True",
            "0 $TORCHELASTIC_ERROR_FILE": "set",
            "files": [],
        },
        differences={
            **added_variables("0"),
            "0 $TORCHELASTIC_SIGNALS_TO_HANDLE": Differs("variables", None),
            "files": Differs("logs", ["logs drwxr-xr-x"]),
        },
    ),
    Scenario(
        "launch-module",
        ["torch.distributed.launch --nproc_per_node 2"],
        "arguments rank_1_reads",
        input="pipe",
        original={"1 input": INPUT, "1 arguments": ["--local-rank=1", "arguments", "rank_1_reads"]},
    ),
    Scenario(
        "run-module",
        ["torch.distributed.run"],
        "arguments master",
        original={"0 arguments": ["arguments", "master"], "0 master": ANY},
        differences={"0 master": Differs("master-address", "127.0.0.1")},
    ),
    Scenario(
        "terminal",
        [ONE],
        "isatty prompt",
        input="terminal",
        original={
            "0 isatty": [True, True, True],
            "0 columns": 97,
            "0 input": "first",
            "stdout": b"\r1%\r2%\r\nname? first\r\n",
        },
    ),
    Scenario(
        "tee",
        [f"{TWO} --tee 3"],
        "lines",
        original={
            "stdout": b"\n[default0]:out\n[default0]:",
            "stderr": b"\n[default0]:err\n[default0]:",
        },
    ),
    Scenario(
        "redirects",
        [f"{ONE} --redirects 1"],
        "lines",
        original={"stdout": None, "stderr": b"\nerr\n"},
    ),
    Scenario(
        "rank-fails",
        [TWO],
        "exit_3",
        original={"status": [1], "1 signal": "SIGTERM"},
        differences={"status": Differs("status", [3])},
    ),
    Scenario(
        "rank-killed",
        [TWO],
        "killed",
        original={"status": [1], "1 signal": "SIGTERM", "unmarked stdout": b"last words"},
        differences={"status": Differs("status", [137])},
    ),
    Scenario(
        "sigterm",
        [TWO],
        "await_signal",
        signal=SIGTERM,
        original={"status": [1], **signals(TORCH_RANKS, "SIGTERM")},
        differences={"status": Differs("status", [143])},
    ),
    Scenario(
        "sigint",
        [TWO],
        "await_signal",
        signal=SIGINT,
        original={"status": [1], **signals(TORCH_RANKS, "SIGINT")},
        differences={"status": Differs("status", [130])},
    ),
    Scenario(
        "sighup",
        [TWO],
        "await_signal",
        signal=SIGHUP,
        original={"status": [1], **signals(TORCH_RANKS, "SIGHUP")},
        differences={
            "status": Differs("status", [129]),
            **signals(TORCH_RANKS, Differs("stop-signal", "SIGTERM")),
        },
    ),
    Scenario(
        "sigquit",
        [TWO],
        "await_signal",
        signal=SIGQUIT,
        original={"status": [1], **signals(TORCH_RANKS, "SIGQUIT")},
        differences={"status": Differs("status", [131])},
    ),
    Scenario(
        "sigusr1",
        [TWO],
        "await_signal",
        signal=SIGUSR1,
        original={"status": [-SIGUSR1], "survivors": True},
        differences={
            "status": Differs("user-signals", [0]),
            "survivors": Differs("user-signals", False),
            **signals(TORCH_RANKS, Differs("user-signals", "SIGUSR1")),
        },
    ),
    Scenario(
        "sigkill",
        [TWO],
        "await_signal",
        signal=SIGKILL,
        original={"status": [-SIGKILL], "survivors": True},
        differences={"survivors": Differs("launcher-killed", False)},
    ),
    Scenario(
        "leftover",
        [f"{ONE} --shutdown-timeout 1"],
        "leave_child",
        original={"survivors": True},
        differences={"survivors": Differs("leftovers", False)},
    ),
    Scenario(
        "record",
        [ONE],
        "record",
        original={
            "status": [1],
            "0 error file at the start": False,
            "0 error file": f"ValueError: {RECORDED}",
            "shows the error file": True,
        },
    ),
    Scenario(
        "store",
        [TWO],
        "store_outlives_rank_0",
        original={"1 agent store": "True", "1 key": "by rank 0"},
    ),
    Scenario(
        "store-restart",
        [f"{ONE} --max-restarts 1"],
        "store_after_restart",
        original={"0 old key": True, "0 new key": 1},
        differences={"0 old key": Differs("new-store", False)},
    ),
    Scenario(
        "unequal-nodes",
        [f"{NODES} --node-rank 0", f"{NODES} --node-rank 1 --nproc-per-node 2"],
        "place store_outlives_rank_0",
        original={"0 place": "0 1 0 2 3 0 3", "2 place": "1 2 1 2 3 2 3", "2 key": "by rank 0"},
    ),
    Scenario(
        "c10d-nodes",
        [C10D, f"{C10D} --nproc-per-node 2"],
        "all_reduce",
        original={"0 sum": 6, "1 sum": 6, "2 sum": 6},
    ),
    Scenario(
        "msrun-streams",
        [f"{MSRUN_ONE} --log_dir out"],
        "pause streams isatty read_all variables pause",
        input="file",
        original={
            "stdout": OUT + ERR,
            "stderr": None,
            "0.0 input": INPUT,
            "files": ["out drwx------"],
        },
        differences={
            **added_variables("0.0"),
            "0.0 $LD_LIBRARY_PATH": Differs("variables", None),
            "0.0 $PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": Differs("variables", None),
            "stdout": Differs("msrun-streams", OUT),
            "stderr": Differs("msrun-streams", ERR),
        },
    ),
    Scenario(
        "msrun-terminal",
        [MSRUN_ONE],
        "isatty",
        input="terminal",
        original={"0.0 isatty": [True, False, False]},
    ),
    Scenario(
        "msrun-worker-fails",
        [MSRUN_TWO],
        "exit_3",
        original={"status": [1], "0.1 signal": None},
        differences={
            "status": Differs("status", [3]),
            "0.1 signal": Differs("stop-signal", "SIGTERM"),
        },
    ),
    Scenario(
        "msrun-sigint",
        [MSRUN_TWO],
        "await_signal",
        signal=SIGINT,
        original=signals(WORKERS, None),
        differences={
            "status": Differs("status", [130]),
            **signals(WORKERS, Differs("stop-signal", "SIGINT")),
        },
    ),
    Scenario(
        "msrun-sigterm",
        [MSRUN_TWO],
        "await_signal",
        signal=SIGTERM,
        original={"status": [-SIGTERM], "survivors": True},
        differences={
            "status": Differs("status", [143]),
            "survivors": Differs("launcher-killed", False),
            **signals(WORKERS, Differs("launcher-killed", "SIGTERM")),
        },
    ),
    Scenario(
        "msrun-unequal-nodes",
        [f"{MSRUN} --worker_num 3 --local_worker_num {n} --log_dir out{n}" for n in (1, 2)],
        "worker_place",
        original={"0.0 place": "3 3 -", "1.0 place": "3 3 -", "1.1 place": "3 3 -"},
    ),
]

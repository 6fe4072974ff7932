"""All-reduces through torch_npu. With `oom` or `hang`, rank 1 runs out of memory or is stuck.

The stand-in for CANN has no operators, so each tensor gets its values on the CPU.
"""

import io
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch_npu  # noqa: F401


def branch_on(total):
    if total:
        return


WAITS = {
    "item": lambda total: total.item(),
    # Printing floats needs an operator, and printing integers does not.
    "print": lambda total: print(total.view(torch.int32)),
    "format": lambda total: f"{total[0]:.3f}",
    "synchronize": lambda total: torch.npu.synchronize(),
    "barrier": lambda total: dist.barrier(),
    "save": lambda total: torch.save(total, io.BytesIO()),
    "float": lambda total: float(total),
    "if": branch_on,
    "to-cpu": lambda total: total.to("cpu"),
    "to-npu": lambda total: torch.ones(1).to("npu"),
}


def all_reduce():
    total = torch.ones(1).npu()
    dist.all_reduce(total)
    return total


def load_batch(way):
    """Blocks until the test writes to a FIFO."""
    Path(f"release.{way}").read_text()


torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("hccl")
rank = dist.get_rank()
print(f"sum={all_reduce().item()}", flush=True)
if sys.argv[1] == "oom":
    if rank == 1:
        torch.empty(1 << 38, device="npu")
    all_reduce().item()
if sys.argv[1] == "hang":
    for way in sys.argv[2:]:
        if rank == 1:
            Path(f"reached.{way}.1").touch()
            load_batch(way)
        total = all_reduce()
        Path(f"reached.{way}.{rank}").touch()
        WAITS[way](total)
dist.destroy_process_group()

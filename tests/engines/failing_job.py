"""An all-reduce loop on the CPU, in which rank 1 raises, is killed or hangs at its third step."""

import atexit
import os
import signal
import sys
import time


def load_batch(fate):
    if fate == "raises":
        raise ValueError("corrupt sample")
    if fate == "is-killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if fate == "hangs" and os.environ.get("RANKTABLE_RESTART_COUNT", "0") == "0":
        time.sleep(3600)


def join_torch():
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    if sys.argv[2] in ("lives", "hangs"):
        atexit.register(dist.destroy_process_group)
    return dist.get_rank(), lambda: dist.all_reduce(torch.ones(1))


def join_mindspore():
    import mindspore as ms
    from mindspore.communication import get_rank, init

    class Total(ms.nn.Cell):
        def __init__(self):
            super().__init__()
            self.add_up = ms.ops.AllReduce()

        def construct(self, x):
            return self.add_up(x)

    ms.set_device("CPU")
    ms.set_context(mode=ms.GRAPH_MODE)
    init("mccl")
    if os.environ.get("MS_ROLE") == "MS_SCHED":
        sys.exit(0)
    total = Total()
    return get_rank(), lambda: total(ms.Tensor([1], ms.float32)).asnumpy()


rank, all_reduce = {"torch": join_torch, "mindspore": join_mindspore}[sys.argv[1]]()
for step in range(5):
    if (rank, step) == (1, 2):
        load_batch(sys.argv[2])
    all_reduce()
    print(f"rank {rank} step {step}", flush=True)

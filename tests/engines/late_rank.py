"""Rank 0 leaves a value in the store and ends. The other ranks connect only after that."""

import os
import time
from pathlib import Path

import torch.distributed as dist

rank = int(os.environ["RANK"])
gone = Path(f"gone.{os.environ['MASTER_PORT']}")
if rank > 0:
    while not gone.exists():
        time.sleep(0.1)
    time.sleep(3)
store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if rank == 0:
    store.set("word", "kept")
    gone.touch()
names = ["RANK", "WORLD_SIZE", "GROUP_RANK", "LOCAL_WORLD_SIZE"]
os.write(
    1, (" ".join([*map(os.environ.__getitem__, names), store.get("word").decode()]) + "\n").encode()
)

"""Prints each node of the Ray cluster, and what a task on it is given."""

import os

import ray


@ray.remote(num_cpus=0)
def surroundings():
    return os.environ["HCCL_IF_IP"], os.environ["ASCEND_RT_VISIBLE_DEVICES"]


ray.init()
for node in ray.nodes():
    address, npus = node["NodeManagerAddress"], node["Resources"]["NPU"]
    task = surroundings.options(resources={"NPU": npus, f"node:{address}": 1}).remote()
    print("node", address, npus, *ray.get(task))

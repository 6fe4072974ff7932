#!/usr/bin/env bash
# MPICH takes our hostfile, and its ranks outrank the variables of the Slurm job around it.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
export SLURM_NODEID=0 SLURM_PROCID=0 SLURM_NNODES=2
mpiexec=(mpiexec.mpich -launcher fork)
# shellcheck disable=SC2016
report=(sh -c 'echo "mpi=${PMI_RANK-clean} rank=$RANK_ID device=$ASCEND_DEVICE_ID"')

ranktable gen --servers 2 --devices 2
ranktable convert --to mpich -o hosts
"${mpiexec[@]}" -f hosts -n 4 ranktable exec -- "${report[@]}" >exec.out
for rank in {0..3}; do expect_lines 1 "^mpi=$rank rank=$rank device=$((rank % 2))$" exec.out; done

"${mpiexec[@]}" -f hosts -ppn 1 -n 2 ranktable launch -- "${report[@]}" >launch.out
for rank in {0..3}; do expect_lines 1 "mpi=clean rank=$rank " launch.out; done
echo "MPICH ran each rank once"

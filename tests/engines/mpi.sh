#!/usr/bin/env bash
# Under a real mpirun, `exec` binds each process and leaves MPI working in it.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
mpirun=(mpirun --allow-run-as-root --oversubscribe --bind-to none)
cat >allreduce.py <<'END'
import os, sys
from mpi4py import MPI
world = MPI.COMM_WORLD
total = world.allreduce(int(os.environ["RANK_ID"]) + 1)
sys.stdout.write(f"mpi={world.rank} rank={os.environ['RANK_ID']} device={os.environ['ASCEND_DEVICE_ID']} sum={total}\n")
END
ranktable gen --servers 2 --devices 8
"${mpirun[@]}" -n 16 ranktable exec -- /usr/bin/python3 allreduce.py >exec.out 2>exec.err || fail "$(cat exec.err)"
for rank in {0..15}; do expect_lines 1 "^mpi=$rank rank=$rank device=$((rank % 8)) sum=136$" exec.out; done

# shellcheck disable=SC2016
"${mpirun[@]}" -n 2 ranktable launch -- sh -c 'echo "$RANK_ID ${OMPI_COMM_WORLD_RANK-clean}"' >launch.out
expect_lines 16 '^\[rank \([0-9]*\)\] \1 clean$' launch.out
echo "mpirun ran one exec for each rank, and one launch for each server"

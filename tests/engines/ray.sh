#!/usr/bin/env bash
# The Ray example, through real sshd on two hosts that have no route out.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
PATH=$PATH:$TOOLS/frameworks/bin
start_hosts 2
touch root{1,2}/dev/davinci{0..7}
openssl rand -hex 32 >token

# What Ray needs where there are no NPUs, few cores and no network. Its sockets need a short path.
small='"--num-cpus=1", "--object-store-memory=80000000", '\''--resources={"NPU":8}'\'', "--disable-usage-stats"'
sed -e "s|\"--block\",|& $small,|" -e 's|"--head",|& "--include-dashboard=false", "--temp-dir=/run/ray",|' \
    -e "s|\"python3\", \"driver.py\"|\"$PYTHON\", \"$REPOSITORY/tests/engines/ray_driver.py\"|" \
    "$REPOSITORY/examples/serving/ray.toml" >ray.toml
timeout 300 ranktable launch --job ray.toml --hosts '10.77.0.[1-2]' --ssh-command "ssh -F $PWD/ssh_config" \
    -e RAY_USAGE_STATS_ENABLED=0 -e "RAY_AUTH_TOKEN_PATH=$PWD/token" >ray.out 2>&1 || fail "$(cat ray.out)"
for n in 1 2; do expect_lines 1 "node 10.77.0.$n 8.0 10.77.0.$n 0,1,2,3,4,5,6,7" ray.out; done
has_only_sshd() { [[ $(ip netns pids "$1" | wc -l) == 1 ]]; }
for host in h1 h2; do await 10 has_only_sshd "$host"; done
echo "the driver saw both nodes"

#!/usr/bin/env bash
# Times `launch --ssh` and a parallel ssh on 32 hosts, into times.json, launches that send the binary,
# into sending.json, and `devices`, into devices.json. It runs in namespaces of its own.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
# The logins find ranktable through a link, which is taken away to time its sending.
mkdir installed
ln -s "$(command -v ranktable)" installed/ranktable
LOGIN_PATH=$PWD/installed:/usr/sbin:/usr/bin:/sbin:/bin start_hosts 32
ranktable gen --hosts '10.77.0.[1-32]' --devices 8 --device-subnet 10.1.0.0/16 2>/dev/null
seq -f 10.77.0.%g 32 >hosts
hyperfine --shell=none --warmup=1 --runs=7 --export-json=times.json \
    "ranktable launch --ssh --ssh-command 'ssh -F ssh_config' -- true" \
    "xargs -a hosts -P 32 -I HOST ssh -F ssh_config HOST true" >/dev/null 2>&1
# Each host has a cache of its own, as with separate homes.
echo "export XDG_CACHE_HOME=$PWD/home/cache\$SERVER" >home/.bashrc
launch="ranktable launch --ssh --ssh-command 'ssh -F ssh_config'"
rm installed/ranktable
hyperfine --warmup=1 --runs=7 --export-json=sending.json \
    --prepare 'rm -rf home/cache*' "$launch -- true" \
    --prepare true "$launch -- true " \
    --prepare true "$launch --remote-command $(command -v ranktable) -- true" >/dev/null 2>&1
ln -s "$(command -v ranktable)" installed/ranktable
for n in $(seq 32); do fake_npus "$n"; done
ln -s "$REPOSITORY/fixtures/tools/npu-smi" installed/npu-smi
echo 'export TOOL_DELAY=0.2' >home/.bashrc
hyperfine --shell=none --warmup=1 --runs=7 --export-json=devices.json \
    "ranktable devices --hostfile hosts --ssh-command 'ssh -F ssh_config'" \
    "xargs -a hosts -P 32 -I HOST ssh -F ssh_config HOST npu-smi info" >/dev/null 2>&1
rm home/.bashrc
for hosts in 4 32; do
    ranktable doctor --hosts "10.77.0.[1-$hosts]" --ping --ssh-command 'ssh -F ssh_config' \
        --remote-command "CALLS=$PWD/calls$hosts ranktable" >/dev/null
done

#!/usr/bin/env bash
# Jobs in real containers that have no ranktable, through a real sshd on each of two hosts.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
# The logins have Podman, and neither docker nor ranktable.
mkdir login
for tool in sh env head ls id uname mkdir chmod mktemp wc ln mv rm; do ln -s "$(type -P $tool)" login/; done
LOGIN_PATH=$PWD/login start_hosts 2
cat >login/podman <<END
#!/bin/sh
PATH=/usr/sbin:/usr/bin:/sbin:/bin exec podman --root $PWD/store\$SERVER --runroot /run/pod\$SERVER --tmpdir /run/pod-tmp\$SERVER \\
    --storage-driver vfs --cgroup-manager cgroupfs --events-backend none --runtime crun "\$@"
END
chmod +x login/podman
# shellcheck disable=SC2029
on() { ssh -F ssh_config "10.77.0.$1" "${@:2}"; }
# crun refuses a machine that has both kinds of cgroup. Each host has a mount namespace of its own.
for n in 1 2; do on $n "$(type -P mount)" -t tmpfs none /sys/fs/cgroup; done
remove_containers() {
    for n in 1 2; do on $n podman rm --all --force --time 0 >/dev/null || true; done
    stop_daemons
}
trap remove_containers EXIT

# start_container HOST NAME NETWORK
start_container() {
    local root=$PWD/image-$1-$2 python_home
    python_home=$("$PYTHON" -c 'import sys; print(sys.base_prefix)')
    mkdir -p "$root"/{usr,etc,tmp,root}
    for folder in bin sbin lib lib64; do ln -s usr/$folder "$root/$folder"; done
    echo 'root:x:0:0::/root:/bin/bash' >"$root/etc/passwd"
    local mounts=()
    for folder in $(printf '%s\n' /usr "$python_home" "$TOOLS" "$JOBS" | sort -u); do mounts+=(-v "$folder:$folder:ro"); done
    on "$1" podman run --detach --name "$2" --network "$3" --cgroups disabled --ulimit nofile=1024:1024 --ulimit nproc=4096:4096 \
        "${mounts[@]}" -v "$PWD/job:$PWD/job" -e GLOO_SOCKET_IFNAME=eth0 --rootfs "$root" sleep 900 >/dev/null
}
mkdir job
for n in 1 2; do start_container $n box host; done
start_container 1 apart none
top=$PWD
reach=(--hosts '10.77.0.[1-2]' --ssh-command "ssh -F $top/ssh_config")
launch() { (cd job && exec ranktable launch "${reach[@]}" --nproc-per-node 1 "$@"); }

# Zombies count too. An empty container has its `sleep`, and the shell that counts.
processes() { on "$1" "podman exec box sh -c 'set -- /proc/[0-9]*; echo \$#'"; }
are_empty() { [[ $(processes 1) == 2 && $(processes 2) == 2 ]]; }
are_up() { [[ -e job/up0 && -e job/up1 ]] && rm job/up?; }
# shellcheck disable=SC2016
sleeper=(sh -c 'setsid sleep 600 & touch up$RANK; exec sleep 600')

launch --container box -- "$PYTHON" "$JOBS/allreduce_torch.py" >torch.out
expect_lines 2 'size=2 sum=3$' torch.out
await 20 are_empty

# shellcheck disable=SC2016
launch --container box --max-restarts 1 -- sh -c 'setsid sleep 600 & [ $RANKTABLE_RESTART_COUNT = 1 ] && kill $!'
await 20 are_empty

launch --container box --detach -- "${sleeper[@]}"
await 30 are_up
ranktable stop
await 20 are_empty

(cd job && exec ranktable launch "${reach[@]}" --nproc-per-node 1 --container box -- "${sleeper[@]}") &
await 30 are_up
kill -KILL $!
await 20 are_empty

launch --container box --lost-after 5 -- "${sleeper[@]}" &
await 30 are_up
ip link set port2 down
if wait $!; then fail "a job with a lost server succeeded"; fi
sleep 5
ip link set port2 up
await 30 are_empty

if launch --container apart -- true 2>refusal.err; then fail "a job ran in containers that cannot serve"; fi
expect_lines 1 '10.77.0.1: .*--net=host' refusal.err
expect_lines 1 '10.77.0.2: there is no container apart' refusal.err
on 1 podman stop --time 0 apart
if launch --container apart -- true 2>refusal.err; then fail "a job ran in a stopped container"; fi
expect_lines 1 '10.77.0.1: container apart is not running' refusal.err

# Any login shell takes the command, with a container or without.
for shell in tcsh fish zsh; do
    cat >other-shell <<END
#!/bin/bash
HOME=$top/home SERVER=1 PATH=$top/login exec $(type -P $shell) -c "\${@: -1}"
END
    chmod +x other-shell
    ranktable status --hosts far --ssh-command ./other-shell
    ranktable status --hosts far --ssh-command ./other-shell --container box >/dev/null
done

for n in 1 2; do on $n "$(type -P mount)" -t tmpfs -o noexec none "$top/home"; done
if ranktable status "${reach[@]}" 2>refusal.err; then fail "a program ran from a noexec home"; fi
expect_lines 2 'noexec.*install ranktable-.*-linux.tar.gz' refusal.err
echo "the containers were left empty"

# What the engine tests share. They run in an empty folder, in network and mount namespaces of their own.
# shellcheck shell=bash
set -euo pipefail
ip link set lo up

export PYTHON=$TOOLS/frameworks/bin/python JOBS=$REPOSITORY/fixtures/jobs
daemons=()
hosts_made=()
# In the reverse order of their starting, and each gone before the next.
stop_daemons() {
    for ((i = ${#daemons[@]} - 1; i >= 0; i--)); do
        kill "${daemons[i]}" 2>/dev/null || true
        wait "${daemons[i]}" 2>/dev/null || true
    done
    # An sshd whose client was cut off would wait for it for ever.
    for host in "${hosts_made[@]}"; do ip netns pids "$host" | xargs -r kill 2>/dev/null || true; done
}
trap stop_daemons EXIT

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# expect_lines COUNT PATTERN FILE...
expect_lines() {
    local found
    found=$(cat "${@:3}" | grep -c -e "$2" || true)
    [[ $found == "$1" ]] || fail "$found lines, not $1, match '$2' in: $(cat "${@:3}")"
}

# await SECONDS COMMAND...
await() {
    local deadline=$((SECONDS + $1))
    until "${@:2}" 2>/dev/null; do
        ((SECONDS < deadline)) || fail "waited $1 s for: ${*:2}"
        sleep 0.1
    done
}

# start_hosts COUNT: hosts h1, h2, ... at 10.77.0.N, each with a real sshd, and ./ssh_config to reach them.
# The logins have $LOGIN_PATH as their PATH, if that is set.
start_hosts() {
    mount -t tmpfs tmpfs /run
    mkdir /run/sshd home
    ssh-keygen -qt ed25519 -N '' -f host_key
    ssh-keygen -qt ed25519 -N '' -f user_key
    ip link add switch type bridge
    ip addr add 10.77.0.254/24 dev switch
    ip link set switch up
    for n in $(seq "$1"); do
        ip netns add "h$n"
        hosts_made+=("h$n")
        ip link add "port$n" master switch type veth peer name eth0 netns "h$n"
        ip link set "port$n" up
        ip -n "h$n" addr add "10.77.0.$n/24" dev eth0
        ip -n "h$n" link set eth0 up
        ip -n "h$n" link set lo up
        mkdir -p "root$n/dev"
        # A home of its own keeps the login's start-up files out of it.
        local variables="PATH=${LOGIN_PATH:-$PATH} HOME=$PWD/home XDG_STATE_HOME=$XDG_STATE_HOME RANKTABLE_HOST_ROOT=$PWD/root$n SERVER=$n"
        ip netns exec "h$n" unshare --uts sh -c "hostname h$n; exec /usr/sbin/sshd -De -f /dev/null -h $PWD/host_key \
            -o ListenAddress=10.77.0.$n -o PidFile=none -o StrictModes=no -o AuthorizedKeysFile=$PWD/user_key.pub \
            -o 'SetEnv $variables'" 2>"sshd$n.log" &
        daemons+=($!)
    done
    for n in $(seq "$1"); do await 30 grep -q listening "sshd$n.log"; done
    printf '%s\n' "IdentityFile $PWD/user_key" "UserKnownHostsFile $PWD/known_hosts" 'IdentitiesOnly yes' \
        'StrictHostKeyChecking accept-new' 'LogLevel ERROR' >ssh_config
}

# fake_npus N: two devices on host N, with the stand-ins for the driver's tools.
fake_npus() {
    touch "root$1"/dev/davinci{0,1}
    mkdir -p "root$1"/usr/local/Ascend/{driver,cann}
    ln -s "$REPOSITORY/fixtures/tools" "root$1/usr/local/Ascend/driver/tools"
    echo Version=24.1.0 | tee "root$1"/usr/local/Ascend/{driver,cann}/version.info >/dev/null
}

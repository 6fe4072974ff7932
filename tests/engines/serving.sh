#!/usr/bin/env bash
# HTTP servers behind a proxy, through real sshd. They get steady requests while one fault follows another.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
start_hosts 3
touch root{1,2,3}/dev/davinci{0,1}
cat >ranktable.toml <<END
hosts = "10.77.0.[1-3]"
ssh-command = "ssh -F $PWD/ssh_config"
profile = "none"
grace = 1
lost-after = 4
values = { PORT = "7100 + INSTANCE" }

[role.model]
on = ["0:0", "0-1:1", "1:0", "2:0"]
max-restarts = 3
health = ["curl", "-sf", "--noproxy", "*", "@HOST_IP@:@PORT@"]
health-timeout = 4
command = ["$PYTHON", "-S", "$REPOSITORY/tests/engines/stub_server.py", "@PORT@", "model.@INSTANCE@.@RANK_ID@ old"]

[role.proxy]
on = ["0"]
devices-per-process = 0
wait-for = ["curl", "-sf", "--fail-early", { each = "model", args = ["@HOST_IP@:@PORT@"] }]
command = ["$PYTHON", "-S", "$REPOSITORY/tests/engines/stub_server.py", "1999", "proxy", { each = "model", args = ["@HOST_IP@:@PORT@"] }]
END
# The proxy answers with a line for each of the five processes: NAME VERSION PID, or ADDRESS is down.
ask() { curl -sf --noproxy '*' 10.77.0.1:1999; }
all_answer() { ask >answers && [[ $(grep -c ^model answers) == 5 ]]; }
all_healthy() { [[ $(ranktable status stub | grep -c ' healthy') == 5 ]]; }
pid_of() { awk -v name="$1" '$1 == name { print $3 }' answers; }
was_replaced() { all_answer && [[ $(pid_of "$1") != "$2" ]]; }
status_says() { ranktable status stub | grep "$1" >/dev/null; }

# One line for each request.
send_requests() {
    while [[ ! -e enough ]]; do
        { ask || echo "the proxy is down"; } | paste -sd ' ' >>requests
        sleep 0.1
    done
}

# under_requests UNTOUCHED COMMAND...: every request meanwhile is answered by the same processes of those instances.
under_requests() {
    await 30 all_healthy
    await 30 all_answer
    sed -n "/^model\.$1\./p" answers >untouched
    rm -f enough requests
    send_requests &
    local sender=$!
    daemons+=("$sender")
    await 10 test -s requests
    "${@:2}"
    touch enough
    wait "$sender"
    unset 'daemons[-1]'
    while read -r answer; do
        if grep -vF "$answer" requests; then fail "$answer missed those requests during: ${*:2}"; fi
    done <untouched
}

signal_process() {
    local old
    old=$(pid_of "$2")
    kill "-$1" "$old"
    await 30 was_replaced "$2" "$old"
}

cut_off_a_server() {
    ip link set port3 down
    await 30 status_says 'model.3 is down'
    ip link set port3 up
    await 30 all_healthy
}

lose_the_coordinator() {
    kill -KILL "$(ranktable status stub --format json | jq '.jobs[0].pid')"
    signal_process KILL model.2.0
    ranktable resume stub
}

update_the_role() {
    sed -i 's/ old"/ new"/' ranktable.toml
    ranktable restart stub --role model --timeout 30
    await 10 all_answer
    expect_lines 5 ' new ' answers
}

ranktable launch --detach --job-id stub
under_requests '[023]' signal_process KILL model.1.1
under_requests '[013]' signal_process STOP model.2.0
grep -q model.2.0 logs/stub/stacks_model.2_server_1.txt
under_requests '[012]' cut_off_a_server
under_requests '[013]' lose_the_coordinator
under_requests none update_the_role
# One instance is down at a time, and a slow request may see the next one go down too.
awk 'gsub(/model\./, "") < 2 { print; exit 1 }' requests || fail "the update was an outage"
ranktable stop stub
has_only_sshd() { [[ $(ip netns pids "$1" | wc -l) == 1 ]]; }
for host in h1 h2; do await 10 has_only_sshd "$host"; done
echo "the others answered every request"

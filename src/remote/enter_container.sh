#!/bin/sh
# shellcheck disable=SC2093  # The loop ends at the first engine that has the container.
# Runs the other arguments in the container that the first one names, with the engine that has it.
# The rules at the top of find_agent.sh hold here too.
rt_name=$1
shift
say() { echo "@ranktable {\"Setup\":\"$1\"}"; }
rt_fault=NoEngine
for rt_engine in docker podman; do
    command -v $rt_engine >/dev/null || continue
    [ $rt_fault = NoEngine ] && rt_fault=NoContainer
    rt_state=$($rt_engine container inspect --format "{{.State.Running}} {{.HostConfig.NetworkMode}}" "$rt_name" </dev/null) || continue
    case $rt_state in false*) rt_fault=Stopped; continue ;; *" host") ;; *) say OwnNetwork ;; esac
    set -- "$rt_name" env "SSH_CONNECTION=$SSH_CONNECTION" "RANKTABLE_CONTAINER=$rt_name" "$@"
    # Podman looks for its detach keys in the input even with no terminal.
    [ $rt_engine = podman ] && set -- --detach-keys= "$@"
    exec $rt_engine exec -i "$@"
done
say $rt_fault
exit 1

#!/bin/sh
# shellcheck disable=SC2015,SC3067  # fail is meant for either test; dash, bash and BusyBox have -O.
# Becomes an agent of this build: the server's own ranktable, else the cached copy, else a new copy
# that is read from standard input.
#
# bootstrap.rs joins these lines into one, which any login shell must take in single quotes. So use
# no single quote, no exclamation mark and no double backslash. The variables have a prefix, because
# a change to an exported variable would reach the ranks.
rt_own=$1 rt_greeting=$2 rt_prefix=$3 rt_suffix=$4 rt_machine=$5 rt_size=$6
say() { echo "@ranktable {\"Setup\":$1}"; }
fail() { say "\"$1\""; exit 1; }
is_ours() { case $("$1" agent </dev/null) in *"$rt_greeting"*) return 0 ;; esac; return 1; }
is_owned() { [ -h "$1" ] && return 1; [ -O "$1" ]; }
is_private() { is_owned "$1" && case $(ls -ld "$1") in drwx--[-S]---*) ;; *) false ;; esac; }
run_cached() {
    is_private "$1" || return
    for rt_copy in "$1/$rt_prefix"$rt_suffix/ranktable; do
        is_owned "${rt_copy%/*}" && is_owned "$rt_copy" && is_ours "$rt_copy" && exec "$rt_copy" agent
    done
}
make_part() {
    rt_folder=$1/$rt_prefix$rt_suffix
    (umask 077; mkdir -p "$1" && is_owned "$1" && chmod 700 "$1" && mkdir -p "$rt_folder") || return
    is_owned "$rt_folder" && rt_part=$(mktemp "$rt_folder/part.XXXXXXXX")
}
command -v "$rt_own" >/dev/null && is_ours "$rt_own" && exec "$rt_own" agent
case $XDG_CACHE_HOME in /*) rt_cache=$XDG_CACHE_HOME ;; *) rt_cache=${HOME:-/dev/null}/.cache ;; esac
run_cached "$rt_cache/ranktable"
rt_spare=${TMPDIR:-/tmp}/ranktable-$(id -u)
run_cached "$rt_spare"

rt_found=$(uname -m)
say "{\"Machine\":\"$rt_found\"}"
[ "$rt_size" = 0 ] && fail NoBinary
[ "$rt_found" = "$rt_machine" ] || fail OtherMachine
# A missing home is not created, since that would hide a mount that has failed.
[ -d "${rt_cache%/*}/" ] && make_part "$rt_cache/ranktable" || make_part "$rt_spare" || fail NoFolder
trap "rm -f \"\$rt_part\"" EXIT
trap "exit 1" HUP INT PIPE TERM
# No file is executable on a noexec mount, so this test saves a useless transfer.
chmod 700 "$rt_part" && [ -x "$rt_part" ] && chmod 600 "$rt_part" || { echo "$rt_folder" >&2; fail NoExec; }
say \"Send\"
head -c "$rt_size" >"$rt_part" || fail NotWritten
[ "$(wc -c <"$rt_part")" -eq "$rt_size" ] || fail Cut
chmod 700 "$rt_part" && is_ours "$rt_part" || fail DoesNotRun
# On a shared home, another server may run its copy already. To replace that file would break the
# running program, so only a broken copy is replaced.
rt_copy=$rt_folder/ranktable
ln "$rt_part" "$rt_copy" 2>/dev/null || { is_owned "$rt_copy" && is_ours "$rt_copy"; } || mv -f "$rt_part" "$rt_copy" || fail NotWritten
rm -f "$rt_part"
exec "$rt_copy" agent

#!/usr/bin/env bash
# Real jobs in which rank 1 raises, is killed or does neither, under launch, torchrun and msrun.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
export PATH=$TOOLS/frameworks/bin:$PATH
cp "$REPOSITORY/tests/engines/failing_job.py" .

# blames EXPECTED ARGUMENT...
blames() {
    local verdict
    verdict=$(ranktable diagnose --format json "${@:2}" | jq -c '[.kind, .ranks]') || true
    [[ $verdict == "$1" ]] || fail "${*:2}: $verdict in place of $1: $(ranktable diagnose "${@:2}")"
}

declare -A verdicts=([raises]='["python-exception",[1]]' [is-killed]='["killed",[1]]' [lives]='["none",[]]')
for fate in raises is-killed lives; do
    for pair in torch:torch mindspore:mindspore-dynamic; do
        [[ $fate != lives ]] || break
        job=${pair%:*}-$fate
        ranktable launch --devices 3 --profile "${pair#*:}" --job-id "$job" --grace 3 \
            -- python failing_job.py "${pair%:*}" "$fate" >"$job.out" 2>&1 || expect_lines 1 '^cause: rank 1 ' "$job.out"
        blames "${verdicts[$fate]}" "$job"
    done
    torchrun --nproc-per-node 3 failing_job.py torch "$fate" >"torchrun-$fate.log" 2>&1 || true
    blames "${verdicts[$fate]}" "torchrun-$fate.log"
    mkdir "msrun-$fate"
    msrun --worker_num 3 --local_worker_num 3 --join True --log_dir "msrun-$fate" \
        failing_job.py mindspore "$fate" >"msrun-$fate/msrun.out" 2>&1 || true
    blames "${verdicts[$fate]}" "msrun-$fate"
done
echo "each culprit was named"

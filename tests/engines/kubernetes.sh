#!/usr/bin/env bash
# A real kube-apiserver checks the example manifests, and the Job's command is then run as its pod would run it.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
export PATH=$TOOLS/kubernetes/bin:$PATH HOME=$PWD
examples=$REPOSITORY/examples/kubernetes
openssl genrsa -out account.key 2048
token=$(openssl rand -hex 16)
echo "$token,admin,1,system:masters" >tokens
etcd --data-dir data 2>etcd.log &
daemons+=($!)
kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=certs --bind-address=127.0.0.1 \
    --advertise-address=10.79.0.1 --endpoint-reconciler-type=none --token-auth-file=tokens \
    --service-cluster-ip-range=10.96.0.0/24 --service-account-issuer=test \
    --service-account-key-file=account.key --service-account-signing-key-file=account.key 2>api.log &
daemons+=($!)
kubectl=(kubectl -s https://127.0.0.1:6443 --certificate-authority=certs/apiserver.crt --token="$token")
await 120 "${kubectl[@]}" get --raw /readyz
await 60 "${kubectl[@]}" get namespace default

"${kubectl[@]}" apply --dry-run=server -f "$examples/indexed-job.yaml"
sed 's/completionMode: Indexed/completionMode: indexed/' "$examples/indexed-job.yaml" >broken.yaml
"${kubectl[@]}" apply --dry-run=server -f broken.yaml 2>/dev/null && fail "the server took a broken Job"

# AscendJob needs MindCluster's own definition, so only its pod template is checked, as that of a plain Job.
{
    printf 'apiVersion: batch/v1\nkind: Job\nmetadata: {name: template}\nspec:\n'
    sed -n '/^      template:/,/^    Worker:/{/Worker/!p}' "$examples/mindcluster-job.yaml"
} >template.yaml
"${kubectl[@]}" apply --dry-run=server -f template.yaml

mapfile -t command < <("${kubectl[@]}" apply --dry-run=server -f "$examples/indexed-job.yaml" \
    -o 'jsonpath={range .spec.template.spec.containers[0].command[*]}{@}{"\n"}{end}')
echo 'print("up")' >main.py
touch set_env.sh
command=("${command[@]/\/usr\/local\/Ascend\/ascend-toolkit\//}")
RANK_TABLE_FILE=$PWD/late.json JOB_COMPLETION_INDEX=1 "${command[@]}" >pod.out &
sleep 1
ranktable gen --servers 2 --devices 8 -o late.json
wait $!
expect_lines 8 '^\[rank \([89]\|1[0-5]\)\] up$' pod.out
echo "the Job's own command ran"

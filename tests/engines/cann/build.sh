#!/usr/bin/env bash
# Builds the stand-in for CANN that a torch_npu needs.
# Usage: build.sh TORCH_NPU_FOLDER OUTPUT_FOLDER
set -euo pipefail
package=$1
output=$2
mkdir -p "$output"/{lib64,opp,runtime,compiler}
g++ -O2 -fPIC -c "$(dirname "$0")/stand_in.cc" -o "$output/written.o"

# The functions that torch_npu links, and those that it looks up by name.
needed_functions() {
    nm -D --undefined-only "$package"/lib/lib{torch_npu,npu_profiler}.so "$package"/_C*.so |
        awk '$2 ~ /^(acl|rt[A-Z]|Hccl|Msprof)/ { print $2 }'
    strings "$package/lib/libtorch_npu.so" | grep -E '^(aclrt[A-Za-z0-9]+|aclSetCompileopt|HcclCommDestroy|HcclSetConfig)$'
}

# A function that stand_in.cc does not have succeeds and does nothing.
nm "$output/written.o" | awk '$2 == "T" { print $3 }' | sort >"$output/written.txt"
needed_functions | sort -u | comm -23 - "$output/written.txt" | sed 's/.*/int &() { return 0; }/' |
    gcc -fPIC -x c -c - -o "$output/empty.o"
g++ -shared "$output"/{written,empty}.o -o "$output/lib64/libascendcl.so" -Wl,-soname,libascendcl.so -lpthread

# CANN's other libraries are empty, and lead to libascendcl.so.
for name in hccl acl_tdt_channel acl_op_compiler ge_runner graph; do
    gcc -shared -o "$output/lib64/lib$name.so" -Wl,--no-as-needed -L"$output/lib64" -lascendcl
done

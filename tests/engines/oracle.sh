#!/usr/bin/env bash
# Small scripts run under the real launchers and under ours, and docs/migrating.md lists what differs.
# Usage: oracle.sh [--originals] [NAME...]. See oracle/compare.py.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"
export PATH=$TOOLS/frameworks/bin:$PATH
python3 -B "$REPOSITORY/tests/engines/oracle/compare.py" "$@"

#!/usr/bin/env bash
# One rank under pdb beside the others, and one under debugpy, started from the VS Code configuration.
# shellcheck source=tests/engines/common.sh
source "$REPOSITORY/tests/engines/common.sh"

printf 'import os\nrank = os.environ["RANK_ID"]\nprint("ran", rank)\n' >main.py
ranktable gen --servers 2 --devices 8
ranktable launch --server-index 1 --skip-rank 9 -- "$PYTHON" main.py >others.out
expect_lines 7 '] ran ' others.out
printf 'next\nnext\np rank\nquit\n' | ranktable exec --rank 9 -- "$PYTHON" -m pdb main.py >pdb.out
expect_lines 1 "(Pdb) '9'" pdb.out

ranktable env --server-index 1 --format vscode -o launch.json -- "$PYTHON" main.py
"$PYTHON" "$REPOSITORY/tests/engines/debug_client.py" launch.json "rank 9" 3 rank >debugpy.out
expect_lines 1 "^'9'$" debugpy.out

awkward=$'it\'s "a" \\ #\nb'
ranktable env --rank 9 --format dotenv -e "NOTE=$awkward" -o rank.env
[[ $("$PYTHON" -c 'import dotenv; print(dotenv.dotenv_values("rank.env")["NOTE"])') == "$awkward" ]]
ranktable env --rank 9 --format pycharm -e "NOTE=$awkward" -o .run -- python3 main.py
read_note='import xml.etree.ElementTree as x; print(x.parse(".run/rank_9.run.xml").find(".//env[@name=\"NOTE\"]").get("value"))'
[[ $("$PYTHON" -c "$read_note") == "$awkward" ]]
echo "both debuggers stopped"

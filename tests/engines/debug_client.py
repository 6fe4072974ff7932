"""Does what VS Code does with a run configuration: launches it under debugpy, stops at a line and evaluates a name.

Usage: debug_client.py LAUNCH.json CONFIGURATION LINE EXPRESSION
"""

import itertools
import json
import subprocess
import sys

adapter = subprocess.Popen(
    [sys.executable, "-m", "debugpy.adapter"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
)
sequence = itertools.count(1)


def send(command, **arguments):
    body = json.dumps(
        {"seq": next(sequence), "type": "request", "command": command, "arguments": arguments}
    ).encode()
    adapter.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
    adapter.stdin.flush()


def receive(name):
    while True:
        length = int(adapter.stdout.readline().split(b":")[1])
        adapter.stdout.readline()
        message = json.loads(adapter.stdout.read(length))
        assert message.get("success", True), message
        if name in (message.get("event"), message.get("command")):
            return message.get("body")


path, name, line, expression = sys.argv[1:]
with open(path) as file:
    configuration = next(
        entry for entry in json.load(file)["configurations"] if entry["name"] == name
    )
send("initialize", adapterID="debugpy")
receive("initialize")
# There is no editor here to lend a terminal.
send("launch", **{**configuration, "console": "internalConsole"})
receive("initialized")
send("setBreakpoints", source={"path": configuration["program"]}, breakpoints=[{"line": int(line)}])
send("configurationDone")
send("stackTrace", threadId=receive("stopped")["threadId"])
send("evaluate", expression=expression, frameId=receive("stackTrace")["stackFrames"][0]["id"])
print(receive("evaluate")["result"])
send("disconnect", terminateDebuggee=True)
adapter.stdin.close()
adapter.wait()

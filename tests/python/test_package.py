"""The Python package against the real binary. .ci/wheels runs this on the installed wheel."""

import dataclasses
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import typing
import unittest
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import ranktable

SLEEPER = ["sh", "-c", "echo $$ > new$RANK_ID; mv new$RANK_ID pid$RANK_ID; exec sleep 100"]
OUT_OF_MEMORY = (
    "[ $RANK_ID = 9 ] || exec sleep 100; echo 'RuntimeError: NPU out of memory.'; exit 3"
)
ROLES = "profile = 'none'\n[role.a]\ncommand = ['true']\nwait-for = ['true']\nmax-restarts = 1"


def eventually(has_happened):
    deadline = time.monotonic() + 60
    while not has_happened():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def rank_runs():
    eventually(Path("pid0").exists)
    try:
        stat = Path("/proc", Path("pid0").read_text().strip(), "stat").read_text()
    except OSError:
        return False
    return ") Z " not in stat


def printed(*words):
    command = [sys.executable, "-m", "ranktable", words[0], "--format=json", *words[1:]]
    return json.loads(subprocess.run(command, capture_output=True, check=False).stdout)


class Package(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(folder.name)
        os.environ.update(XDG_STATE_HOME=folder.name, RANKTABLE_HOST_ROOT=folder.name)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        ranktable.generate(servers=2, devices=8, output="t.json")

    def assert_mirrors(self, result, data):
        """Each key of the JSON is a field of the right type, and only optional fields may be absent."""
        hints = typing.get_type_hints(type(result))
        details = getattr(result, "details", {})
        self.assertLessEqual(set(data), set(hints) | set(details), type(result))
        for name, hint in hints.items():
            value = getattr(result, name)
            self.assertTrue(self.fits(value, hint), (type(result), name, value))
            if isinstance(value, list) and value and dataclasses.is_dataclass(value[0]):
                for item, entry in zip(value, data[name]):
                    self.assert_mirrors(item, entry)
            elif name != "details":
                self.assertEqual(value, data.get(name))

    def fits(self, value, hint):
        origin = getattr(hint, "__origin__", hint)
        if origin is typing.Union:
            return any(self.fits(value, choice) for choice in hint.__args__)
        if origin is list and isinstance(value, list):
            return all(self.fits(item, hint.__args__[0]) for item in value)
        return isinstance(value, origin)

    def test_results_mirror_the_binarys_json(self):
        Path("bad.json").write_text(Path("t.json").read_text().replace('"9"', '"8"'))
        Path("roles.toml").write_text(ROLES)
        Path("worker_3.log").write_text(
            'Traceback (most recent call last):\n  File "a.py", line 1, in f\nValueError: no\n'
        )
        report = ranktable.validate("bad.json", fix=True)
        self.assertEqual((report.valid, report.diagnostics[0].rule), (False, "rank-id-unique"))
        self.assert_mirrors(report, printed("validate", "--fix", "bad.json")["files"][0])
        self.assert_mirrors(
            ranktable.diff("t.json", "bad.json"), printed("diff", "t.json", "bad.json")
        )
        self.assert_mirrors(ranktable.plan(devices=2), printed("env", "--devices=2"))
        with_roles = ranktable.plan(devices=2, job="roles.toml")
        self.assert_mirrors(with_roles, printed("env", "--devices=2", "--job=roles.toml"))
        self.assert_mirrors(ranktable.doctor(), printed("doctor"))
        self.assert_mirrors(ranktable.devices(), printed("devices"))
        self.assert_mirrors(ranktable.diagnose("worker_3.log"), printed("diagnose", "worker_3.log"))

    def test_keywords_become_flags(self):
        table = ranktable.generate(hosts=["10.0.0.1", "10.0.0.2"], for_="mindie", output="-")
        self.assertEqual(table["server_list"][1]["container_ip"], "10.0.0.2")
        self.assertFalse(ranktable.validate(Path("t.json"), strict=True).valid)
        flags = {"device_ids": range(4, 6), "env": {"A": "-b c"}, "grace": timedelta(minutes=1)}
        last = ranktable.plan(["echo", "@RANK_ID@", 7], bind_cpus=False, **flags).processes[-1]
        self.assertEqual((last.argv, last.env["A"]), (["echo", "1", "7"], "-b c"))
        self.assertEqual(last.physical_device_ids, [5])

    def test_a_refusal_raises_error_with_the_cure(self):
        Path("bad.json").write_text(Path("t.json").read_text().replace('"9"', '"8"'))
        refusals = [
            (lambda: ranktable.validate("none.json"), "none.json", "check the path"),
            (lambda: ranktable.generate(servers=3, output="t.json"), "exists", "--force"),
            (lambda: ranktable.plan(devics=2), "--devics", "--devices"),
            (lambda: ranktable.launch(table="t.json", server_index=5), "server index 5", "0 to 1"),
            (lambda: ranktable.launch(table="bad.json", server_index=0), "rank 8", "9 is unused"),
            (lambda: ranktable.launch(["no-such"], devices=1, detach=True), "no-such", ""),
            (lambda: ranktable.launch("python3 main.py"), "one string", "list"),
        ]
        for call, message, cure in refusals:
            with self.assertRaises(ranktable.Error) as raised:
                call()
            error = pickle.loads(pickle.dumps(raised.exception))
            self.assertIn(message, str(error))
            self.assertIn(cure, error.cure)
            self.assertNotIn('{"refusal"', str(error))

    def test_the_cure_is_the_binarys_own_or_else_the_whole_message(self):
        with self.assertRaises(ranktable.Error) as raised:
            ranktable.launch(devices=1, spares="a")
        self.assertEqual(raised.exception.cure, "pass --ssh or --hosts, or leave --spares out")
        with self.assertRaises(ranktable.Error) as raised:
            ranktable.generate(servers=3, output="t.json")
        self.assertEqual(raised.exception.cure, raised.exception.message)

    def test_a_failed_job_has_events_a_status_and_a_culprit(self):
        job = ranktable.launch(
            ["sh", "-c", OUT_OF_MEMORY], table="t.json", server_index=1, events="e"
        )
        events = list(job.events())
        self.assertEqual(job.wait(), 3)
        self.assertEqual(sum(event.kind == "started" for event in events), 8)
        self.assertEqual((events[-1].kind, events[-1].details["exit_status"]), ("finished", 3))
        for event, line in zip(job.events(), Path("e").read_text().splitlines()):
            self.assert_mirrors(event, json.loads(line))
        self.assertEqual(ranktable.launch(["true"], table="t.json", server_index=0).wait(), 0)
        self.assertEqual(job.diagnose().ranks, [9])

    def test_a_job_outlives_its_thread_and_ends_with_its_block(self):
        with ThreadPoolExecutor() as threads:
            job = threads.submit(ranktable.launch, SLEEPER, devices=1).result()
        with job:
            self.assertRaises(TimeoutError, job.wait, 0.2)
            self.assertTrue(rank_runs())
        self.assertFalse(rank_runs())
        self.assertEqual(job.wait(), 143)

    def interpreter(self, then, detach=False):
        start = f"job = ranktable.launch({SLEEPER}, devices=1, job_id='j', detach={detach})"
        program = f"import os, time, ranktable\n{start}\n{then}"
        child = subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL)
        eventually(Path("ready").exists)
        self.assertTrue(rank_runs())
        return child

    def test_ctrl_c_ends_a_job_though_the_program_goes_on(self):
        child = self.interpreter(
            "try: open('ready', 'w'); job.wait()\nexcept KeyboardInterrupt: exit(job.wait(0) - 100)"
        )
        time.sleep(0.5)
        child.send_signal(signal.SIGINT)
        self.assertEqual(child.wait(60), 43)
        self.assertFalse(rank_runs())

    def test_a_killed_interpreter_ends_its_job_though_a_fork_lives_on(self):
        fork = "if os.fork() == 0:\n  while os.path.exists('ready'): time.sleep(0.1)\n  os._exit(0)"
        child = self.interpreter(
            f"open('ready', 'w')\n{fork}\nopen('forked', 'w'); time.sleep(100)"
        )
        eventually(Path("forked").exists)
        child.kill()
        child.wait()
        eventually(lambda: not rank_runs())

    def test_a_detached_job_outlives_the_interpreter(self):
        self.assertEqual(self.interpreter("with job: open('ready', 'w')", detach=True).wait(60), 0)
        self.assertTrue(rank_runs())
        self.assertEqual(printed("stop", "j")["jobs"][0]["state"], "stopped")

    def test_a_detached_job_is_followed_and_stopped_like_any_other(self):
        job = ranktable.launch(SLEEPER, devices=1, detach=True)
        self.assertTrue(rank_runs())
        job.stop()
        self.assertEqual((job.wait(), list(job.events())[-1].kind), (143, "finished"))


if __name__ == "__main__":
    unittest.main()

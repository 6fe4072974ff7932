"""The Python package against the real binary. .ci/wheels runs this on the installed wheel."""

import dataclasses
import inspect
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
            elif name == "members" and name not in data:
                self.assertEqual(value, [])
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
        Path("text.json").write_text("no table")
        refusals = [
            (lambda: ranktable.validate("none.json"), "none.json", "check the path"),
            (lambda: ranktable.generate(servers=3, output="t.json"), "exists", "--force"),
            (lambda: ranktable.plan(devics=2), "--devics", "--devices"),
            (lambda: ranktable.launch(table="t.json", server_index=5), "server index 5", "0 to 1"),
            (lambda: ranktable.launch(table="bad.json", server_index=0), "rank 8", "9 is unused"),
            (lambda: ranktable.launch(["no-such"], devices=1, detach=True), "no-such", ""),
            (lambda: ranktable.plan(table="bad.json", server_index=0), "rank 8", "9 is unused"),
            (lambda: ranktable.diff("t.json", "text.json"), "text.json:1:1", ""),
            (lambda: ranktable.generate(servers="many"), "--servers", ""),
            (lambda: ranktable.attach("nobody"), "nobody", "ranktable status"),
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
            ranktable.generate(servers="many")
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

    def test_another_process_lists_reads_and_stops_a_job(self):
        owner = self.interpreter("open('ready', 'w'); exit(job.wait() - 100)")
        eventually(lambda: ranktable.status()[0].processes[0].pid)
        attaching = "import ranktable\nwith ranktable.attach('j') as job: next(job.events())"
        subprocess.run([sys.executable, "-c", attaching], check=True)
        self.assertTrue(rank_runs())
        job = ranktable.attach("j")
        self.assertEqual((job.status().state, job.run), ("running", ranktable.status()[0].run))
        self.assertRaises(TimeoutError, job.wait, 0.2)
        self.assert_mirrors(job.stacks(), printed("stacks", "j"))
        job.stop()
        self.assertFalse(rank_runs())
        self.assertEqual((job.wait(), owner.wait(60)), (143, 43))
        self.assert_mirrors(ranktable.status("j")[0], printed("status", "j")["jobs"][0])
        self.assertRaises(ranktable.Error, job.stacks)

    def test_an_attached_job_has_the_events_and_logs_of_the_launched_job(self):
        speaker = ["sh", "-c", "echo first; echo attempt $RANKTABLE_RESTART_COUNT; exit 3"]
        launched = ranktable.launch(speaker, devices=1, max_restarts=1, job_id=7)
        events = list(launched.events())
        job = ranktable.attach(7)
        self.assertEqual(list(job.events()), events)
        self.assertEqual(job.wait(), 3)
        self.assertEqual([line.text for line in job.logs()], ["first", "attempt 1"])
        last = job.logs(rank=0, attempt=0, tail=1)
        self.assertEqual([line.text for line in last], ["attempt 0"])
        self.assert_mirrors(last[0], printed("logs", "--attempt=0", "--tail=1"))
        self.assertEqual(len(job.collect_logs("copies")), 2)
        self.assert_mirrors(job.status(), printed("status")["jobs"][0])
        with self.assertRaisesRegex(ranktable.Error, "no rank 5"):
            job.logs(rank=5)

    def test_logs_are_followed_and_stacks_have_the_line_of_each_rank(self):
        Path("a.py").write_text("import time\nprint('up')\ntime.sleep(100)\n")
        with ranktable.launch([sys.executable, "a.py"], devices=1) as job:
            eventually(lambda: job.status().processes[0].pid)
            self.assertEqual(next(job.follow_logs()).text, "up")
            eventually(lambda: job.stacks().groups[0].frames[0].line == 3)
            self.assertEqual(job.status().state, "running")

    def test_a_server_that_does_not_answer_is_an_error_with_the_rest_of_the_result(self):
        Path("ssh").write_text('[[ ${@: -2:1} == 127.0.0.1 ]] && exec bash -c "${@: -1}"; exit 255')
        ranktable.launch(["echo", "done"], devices=1, job_id="j").wait()
        place = {"hosts": "127.0.0.[1-2]", "ssh_command": "bash ssh"}
        for call in [lambda: ranktable.status(**place), ranktable.attach("j", **place).logs]:
            with self.assertRaisesRegex(ranktable.Error, "127.0.0.2") as raised:
                call()
            self.assertEqual(len(raised.exception.partial), 1)

    def test_an_instance_is_restarted_and_a_running_job_is_not_resumed(self):
        Path("roles.toml").write_text(ROLES.replace("['true']", "['sleep', '100']", 1))
        with ranktable.launch(job="roles.toml", devices=1) as job:
            eventually(lambda: job.status().processes[0].pid)
            job.restart("a.0")
            eventually(lambda: job.status().processes[0].restarts == 1)
            self.assertRaises(ranktable.Error, job.restart, "b")
            self.assertRaises(ranktable.Error, job.resume)

    def test_each_typed_keyword_is_a_flag_of_its_command(self):
        commands = {
            name: getattr(ranktable, name)
            for name in ["validate", "diff", "devices", "doctor", "diagnose", "status", "launch"]
        }
        commands.update(gen=ranktable.generate, env=ranktable.plan, logs=ranktable.Job.logs)
        for command, function in commands.items():
            line = [sys.executable, "-m", "ranktable", command, "--help"]
            flags = subprocess.check_output(line, encoding="utf-8").split()
            for name, parameter in inspect.signature(function).parameters.items():
                if parameter.kind == parameter.KEYWORD_ONLY:
                    self.assertIn("--" + name.rstrip("_").replace("_", "-"), flags, command)


if __name__ == "__main__":
    unittest.main()

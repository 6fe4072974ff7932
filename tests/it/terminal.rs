//! The ranks' standard streams: under the original launchers' names, and with rank prefixes.

use std::io::Write;
use std::process::Stdio;

use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::{Sandbox, eventually, signal};

const HERE: &str = "ranktable torchrun --job-id j --no-python";
const THERE: &str = "ranktable torchrun --job-id j --ssh --table rank_table.json --no-python";
const FIRST_LOG: &str = "logs/j/train_0.log";

/// Runs a shell line on a terminal of 33 by 111, and types an answer at each `Name? `.
const ON_TERMINAL: &str = r#"
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execvp("bash", ["bash", "-c", "stty rows 33 cols 111; " + sys.argv[1]])
seen = b""
try:
    while piece := os.read(terminal, 4096):
        seen += piece
        if seen.endswith(b"Name? "):
            os.write(terminal, b"Bo\n")
except OSError:
    pass
sys.stdout.buffer.write(seen)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#;

fn with_rank(sandbox: Sandbox, script: &str) -> Sandbox {
    sandbox.write("rank.sh", script);
    sandbox
}

fn two_servers(script: &str) -> Sandbox {
    with_rank(with_ssh(cluster()), script)
}

#[test]
fn streams_stay_apart_and_unchanged_and_the_log_has_both() {
    let script = r"printf 'a\377\r'; sleep 0.7; printf 'warning\n' >&2; sleep 0.2; printf b";
    let sandbox = with_rank(Sandbox::new(), script);
    let ran = sandbox.shell(&format!("{HERE} sh rank.sh >out")).ok();
    assert!(ran.err.contains("\nwarning\n"), "{}", ran.err);
    assert_eq!(std::fs::read(sandbox.path("out")).unwrap(), b"a\xff\rb");
    assert_eq!(std::fs::read(sandbox.path(FIRST_LOG)).unwrap(), b"a\xff\rwarning\nb");
}

#[test]
fn streams_that_lead_to_one_place_keep_their_order() {
    let script = "for n in $(seq 200); do echo $n; echo $n >&2; done";
    let ran = with_rank(Sandbox::new(), script).shell(&format!("{HERE} sh rank.sh 2>&1")).ok();
    let expected: String = (1..=200).map(|number| format!("{number}\n{number}\n")).collect();
    assert!(ran.out.contains(&expected), "{}", ran.out);
}

#[test]
fn redirects_and_tee_go_by_stream_and_rank() {
    let sandbox = with_rank(Sandbox::new(), "echo out$RANK; echo err$RANK >&2");
    let flags = "--nproc-per-node 2 --redirects 0:1,1:2 --tee 1:1";
    let ran = sandbox.shell(&format!("{HERE} {flags} sh rank.sh")).ok();
    assert_eq!(ran.out, "[default1]:out1\n");
    assert!(ran.err.contains("\nerr0\n") && !ran.err.contains("err1"), "{}", ran.err);
    assert!(sandbox.read(FIRST_LOG).contains("out0"));
}

#[test]
fn a_stalled_reader_stalls_no_rank_and_later_gets_every_byte() {
    let sandbox = with_rank(Sandbox::new(), "seq 500000; touch written");
    let reader = "until [ -e written ]; do sleep 0.05; done; cat >out";
    sandbox.shell(&format!("{HERE} sh rank.sh | ({reader}); seq 500000 | cmp - out")).ok();
    sandbox.shell(&format!("cmp out {FIRST_LOG}")).ok();
}

#[test]
fn each_attempts_last_words_are_shown_though_a_child_holds_the_streams() {
    let script = "sleep 600 & printf last$TORCHELASTIC_RESTART_COUNT; kill -9 $$";
    let sandbox = with_rank(Sandbox::new(), script);
    let ran = sandbox.shell(&format!("{HERE} --max-restarts 1 sh rank.sh")).exits(137);
    assert_eq!(ran.out, "last0last1");
    assert_eq!(sandbox.read(FIRST_LOG), "last1");
}

#[test]
fn a_closed_pipe_reaches_the_rank() {
    let line = format!("{HERE} yes | head -1; exit ${{PIPESTATUS[0]}}");
    assert_eq!(Sandbox::new().shell(&line).exits(141).out, "y\n");
}

#[test]
fn output_is_shown_when_the_log_has_no_room() {
    let ran = Sandbox::new().shell(&format!("ulimit -f 64; {HERE} seq 100000 | tail -1")).ok();
    assert_eq!(ran.says("missing from the logs").out, "100000\n");
}

#[test]
fn output_that_cannot_be_written_is_a_failure() {
    Sandbox::new().shell(&format!("{HERE} echo result >/dev/full")).exits(1).says("no space left");
}

#[test]
fn a_rank_sees_the_terminal_and_reads_from_it() {
    let script = "[ -t 2 ] || echo pipe; stty size <&1; printf 'Name? '; read name; echo hi $name";
    let sandbox = with_rank(Sandbox::new(), script);
    sandbox.write("terminal.py", ON_TERMINAL);
    let ran = sandbox.shell(&format!("python3 terminal.py '{HERE} sh rank.sh 2>err'")).ok();
    assert_eq!(ran.out, "pipe\r\n33 111\r\nName? Bo\r\nhi Bo\r\n");
}

#[test]
fn rank_0_reads_the_input_and_what_it_leaves_stays_for_the_next_command() {
    let script = r#"if [ $RANK = 0 ]; then read line; echo "got $line"; fi"#;
    for (sandbox, launcher) in
        [(with_rank(Sandbox::new(), script), HERE), (two_servers(script), THERE)]
    {
        sandbox.write("list", "a\nb\n");
        let job = format!("({launcher} sh rank.sh; cat)");
        assert_eq!(sandbox.shell(&format!("{job} <list")).ok().out, "got a\nb\n");
        assert_eq!(sandbox.shell(&format!("cat list | {job}")).ok().out, "got a\nb\n");
    }
}

#[test]
fn over_ssh_only_rank_0_gets_a_long_input_and_its_end() {
    let sandbox = two_servers("cat >in$RANK");
    sandbox.shell(&format!("seq 100000 | {THERE} sh rank.sh && seq 100000 | cmp - in0")).ok();
    assert_eq!(sandbox.read("in1") + &sandbox.read("in2"), "");
}

#[test]
fn launch_and_a_detached_job_have_no_input() {
    let sandbox = with_rank(Sandbox::new(), "cat >in; touch done");
    sandbox.shell(&format!("echo a | {HERE} --detach sh rank.sh")).ok();
    sandbox.wait_for("done");
    sandbox.wait_for_no_survivors();
    assert_eq!(sandbox.read("in"), "");
    assert_eq!(cluster().shell("echo a | ranktable launch --server-index 0 -- cat").ok().out, "");
}

#[test]
fn several_servers_give_whole_lines_on_each_stream() {
    let sandbox = two_servers("printf 'one '; sleep 1; echo line; printf warning$RANK >&2");
    let ran = sandbox.shell(&format!("{THERE} sh rank.sh")).ok();
    assert_eq!(ran.out, "one line\n".repeat(4));
    assert!(ran.err.contains("\nwarning3\n"), "{}", ran.err);
}

#[test]
fn input_and_output_go_on_after_a_broken_connection() {
    let script = "[ $TORCHELASTIC_RESTART_COUNT = 1 ] || { touch up$RANK; exec sleep 600; }
        touch again$RANK; echo $RANK; cat";
    let sandbox = two_servers(script);
    let mut command = sandbox.program("sh");
    command.args(["-c", &format!("{THERE} --max-restarts 1 sh rank.sh")]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut job = command.spawn().unwrap();
    for rank in 0..4 {
        sandbox.wait_for(&format!("up{rank}"));
    }
    let mut input = job.stdin.take().unwrap();
    input.write_all(b"before\n").unwrap();
    signal(sandbox.pid_in("../10.0.0.1.agent"), libc::SIGKILL);
    sandbox.wait_for("again0");
    input.write_all(b"after\n").unwrap();
    drop(input);
    assert_eq!(sandbox.finish(job).ok().sorted_lines(), ["0", "1", "2", "3", "after", "before"]);
}

#[test]
fn with_prefixes_a_bar_shows_at_once_and_stays_on_its_line() {
    let script = r"printf '\r1%%'; until [ -e go ]; do sleep 0.05; done; printf '\r2%%'";
    let sandbox = two_servers(script);
    let shell = |line: &str| sandbox.program("sh").args(["-c", line]).spawn().unwrap();
    let has_bar =
        |name: &str| std::fs::read(sandbox.path(name)).is_ok_and(|text| text.ends_with(b"1%"));
    let job = shell("ranktable launch --ssh --show 3 -- sh rank.sh >launched 2>err");
    eventually("launch shows the bar", || has_bar("launched"));
    let follower = shell("ranktable logs -f --rank 3 >followed");
    eventually("logs shows the bar", || has_bar("followed"));
    sandbox.write("go", "");
    for (child, name) in [(job, "launched"), (follower, "followed")] {
        sandbox.finish(child).ok();
        assert_eq!(sandbox.read(name), "[rank 3] 1%\r[rank 3] 2%\n");
    }
}

//! `--notify`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::Value;

use crate::launch::two_ranks;
use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::{Sandbox, repository};

const RECORD: &str = r#"--notify "sh -c 'cat >> heard; echo \"\$1\" >> summaries' -""#;
const FAIL_ONCE: &str = "-- sh -c '[ $RANKTABLE_RESTART_COUNT$RANK_ID != 01 ] || exit 7'";

fn kinds(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.events("heard").iter().map(|event| event["kind"].clone()).collect()
}

#[test]
fn a_restart_and_the_end_are_told_once_here_and_on_a_cluster() {
    for (sandbox, flag) in [(two_ranks(), ""), (with_ssh(cluster()), "--ssh")] {
        sandbox
            .run(&format!("launch {flag} --job-id j --max-restarts 2 {RECORD} {FAIL_ONCE}"))
            .ok();
        assert_eq!(kinds(&sandbox), ["restarting", "finished"]);
        let summaries = sandbox.read("summaries");
        assert!(
            summaries.starts_with("job j restarts (1 of 2): rank 1 exited with code 7 on server 0")
        );
        assert!(summaries.contains("\njob j ended with exit code 0 after "), "{summaries}");
    }
}

#[test]
fn a_detached_job_tells_of_a_stall() {
    let sandbox = two_ranks();
    sandbox.run(&format!("launch --detach --hang-timeout 0.5 {RECORD} -- sleep 600")).ok();
    sandbox.wait_for_no_survivors();
    assert_eq!(kinds(&sandbox), ["stalled", "finished"]);
}

#[test]
fn an_instance_tells_of_its_restart_and_gets_its_log_back() {
    let sandbox = two_ranks();
    let job = r#"
profile = "none"
notify = "sh -c 'cat >> heard'"
[role.service]
on = ["0"]
devices-per-process = "all"
max-restarts = 1
command = ["sh", "-c", "echo run $RANKTABLE_RESTART_COUNT; rm -r logs/$RANKTABLE_RESTART_COUNT; exit 3"]
"#;
    sandbox.write("ranktable.toml", job);
    sandbox.run("launch --log-dir logs/0").exits(3).says("] run 1");
    assert_eq!(kinds(&sandbox), ["instance_restarting", "finished"]);
    assert!(sandbox.path("logs/0").exists());
}

#[test]
fn a_missing_program_is_refused_and_a_failing_one_gives_one_warning() {
    let sandbox = two_ranks();
    sandbox.run("launch --notify ./absent -- touch ran").exits(125).says("./absent is not found");
    sandbox.run("launch --notify '' -- touch ran").exits(125).says("empty");
    assert!(!sandbox.path("ran").exists());
    for command in [FAIL_ONCE, "-- true"] {
        let ran = sandbox.run(&format!("launch --max-restarts 1 --notify false {command}")).ok();
        assert_eq!(ran.err.matches("--notify program false exited with code 1").count(), 1);
    }
}

#[test]
fn a_stuck_program_holds_up_nothing_and_leaves_nothing() {
    let sandbox = two_ranks().with_npus(0..2);
    sandbox.write("stuck.sh", "cat >> heard; setsid sleep 600 & exec sleep 600");
    let front =
        sandbox.start(&format!("launch --max-restarts 1 --notify 'sh stuck.sh' {FAIL_ONCE}"));
    sandbox.wait_for_event("heard", "finished");
    sandbox.run("wait demo").ok();
    sandbox.run("launch -- true").ok();
    sandbox.finish(front).ok().says("took too long");
    assert_eq!(sandbox.survivors(), [""; 0]);
}

#[test]
#[ignore = "needs curl and jq"]
fn the_manuals_webhook_keeps_text_as_text() {
    let page = std::fs::read_to_string(repository("docs/notify.md")).unwrap();
    let script = page.split_once("```bash\n").unwrap().1.split_once("```").unwrap().0;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let sandbox = two_ranks();
    sandbox.write("notify.sh", script);
    sandbox.write("webhook.conf", format!("url = \"http://{}\"", listener.local_addr().unwrap()));
    let launcher = sandbox.start("launch --notify 'sh notify.sh' -- true");
    assert!(posted_text(&listener).starts_with("job demo ended with exit code 0"));
    sandbox.finish(launcher).ok();

    let text = r#"@file "a" \n it's $(touch ran) <!channel> &quot;"#;
    let mut script = sandbox.program("sh").args(["notify.sh", text]).spawn().unwrap();
    assert_eq!(
        posted_text(&listener),
        r#"@file "a" \n it's $(touch ran) &lt;!channel&gt; &amp;quot;"#
    );
    assert!(script.wait().unwrap().success());
}

fn posted_text(listener: &TcpListener) -> String {
    let mut request = BufReader::new(listener.accept().unwrap().0);
    let mut length = 0;
    for line in request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()) {
        if let Some(number) = line.strip_prefix("Content-Length: ") {
            length = number.parse().unwrap();
        }
    }
    let body: Value = serde_json::from_reader(request.by_ref().take(length)).unwrap();
    request.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    body["text"].as_str().unwrap().to_owned()
}
